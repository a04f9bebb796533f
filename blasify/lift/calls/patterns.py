"""Reads a sum as a contraction, a correlation or a Fourier transform."""

import math
from typing import NamedTuple

import numpy as np

from blasify.lift.symbolic import indices, terms, values
from blasify.lift.symbolic.indices import TRUE, coefficients
from blasify.lift.symbolic.terms import Term, extent, volume
from blasify.problems import dtypes

_MOST_PRODUCTS = 8
_LEAST_REUSE = 8  # of each factor's elements, for it to be worth computing and storing them
_LEAST_TAPS, _LEAST_FILTER_WORK = 64, 1 << 24
_LEAST_TRANSFORM = 8
_WAVES = "cos", "sin", "cospi", "sinpi"


def products(term: Term, room: int = _MOST_PRODUCTS) -> list[tuple[int, list[Term]]]:
    """`term` as a sum of signed products of one or two factors, which keep their own grouping.
    Conversions between floating types are looked through. Past `room` products it stops early."""
    is_rounding = term.op == "cast" and all(values.is_float(x.dtype) for x in (term, *term.args))
    if is_rounding and term.args[0].op in ("add", "subtract", "multiply", "negative"):
        return products(term.args[0], room)
    if term.op == "negative":
        return [(-sign, factors) for sign, factors in products(term.args[0], room)]
    if term.op in ("add", "subtract") and room > 0:
        sign, first = 1 if term.op == "add" else -1, products(term.args[0], room - 1)
        return first + [(sign * s, f) for s, f in products(term.args[1], room - len(first))]
    if term.op != "multiply":
        return [(1, [term])]
    negated = [factor.op == "negative" for factor in term.args]
    factors = [x.args[0] if flip else x for x, flip in zip(term.args, negated, strict=True)]
    return [((-1) ** sum(negated), factors)]


def is_view(term: Term) -> bool:
    if term.op == "stored":
        return True
    return term.op == "load" and all(atom.op == "variable" for atom in term.args[0].args)


def has_reuse(total: Term, factors: list[Term]) -> bool:
    """Whether it is like a matrix product, in which each element meets many others."""
    work = volume(total.free) * volume(total.args[2:])
    return len(factors) > 1 and all(_LEAST_REUSE * volume(x.free) <= work for x in factors)


def footprint(term: Term) -> int:
    """How many distinct values it has, at most."""
    if term.op != "load":
        return volume(term.free)
    address = term.args[0]
    return min(volume(term.free), (address.high - address.low) // term.dtype.itemsize + 1)


def separated(total: Term) -> Term | None:
    """A sum of several products as several sums, if a library call then does each."""
    guard, body, *variables = total.args
    parts = products(body) if total.data == "add" and guard is TRUE else []
    if not parts or len(parts) > _MOST_PRODUCTS or parts == [(1, _factors(body))]:
        return None
    result = None
    for sign, factors in parts:
        dtype = max((x.dtype for x in [total, *factors]), key=lambda dtype: dtype.itemsize)
        product = values.combine("multiply", (values.cast(x, dtype) for x in factors), dtype)
        part = values.reduce("add", variables, TRUE, product)
        if part.op != "reduce" or not (
            has_reuse(part, factors_of(part)) or transform(part) or correlation(part)
        ):
            return None
        part = values.cast(part, total.dtype)
        if result is None and sign > 0:
            result = part
        else:  # from 0, as the loop starts, so that a sum of zeros is +0
            start = result or values.constant(0, total.dtype)
            result = values.apply("add" if sign > 0 else "subtract", total.dtype, start, part)
    return result


def _factors(body: Term) -> list[Term]:
    return list(body.args) if body.op == "multiply" else [body]


def factors_of(total: Term) -> list[Term]:
    """The one or two that each term of a plain sum is the product of. There are none if one of
    them lacks a summed index, since `einsum` would then move it out of the sum."""
    guard, body, *variables = total.args
    is_plain = total.data == "add" and guard is TRUE
    factors = _factors(body) if is_plain else []
    return factors if all(factor.free.issuperset(variables) for factor in factors) else []


def needs_regrouping(total: Term) -> bool:
    """Whether only the grouping of its factors keeps it from being a matrix product."""
    factors = values.operands_of(total.args[1], "multiply")
    is_plain = total.data == "add" and total.args[0] is TRUE and len(factors) > 2
    varying = [factor for factor in factors if factor.free.intersection(total.args[2:])]
    return is_plain and has_reuse(total, varying) and not has_reuse(total, factors_of(total))


class Correlation(NamedTuple):
    """The sum over `tap` of signal[`output` + `tap`] * taps[`tap`]."""

    signal: Term
    taps: Term
    output: Term
    tap: Term


def correlation(total: Term) -> Correlation | None:
    """Only where transforms are quicker than the sums."""
    factors, tap = factors_of(total), total.args[2]
    is_long = extent(tap) >= _LEAST_TAPS and extent(tap) * volume(total.free) >= _LEAST_FILTER_WORK
    if (
        len(factors) != 2
        or len(total.args) != 3
        or not is_long
        or total.dtype not in (dtypes.FLOAT32, dtypes.FLOAT64)
    ):
        return None
    backwards = values.substitution({tap: indices.linear([(-1, tap)], tap.high)})
    orders = [factors, factors[::-1]]
    if not terms.find(factors, "stored"):  # a temporary is read only forwards
        orders += [list(map(backwards, order)) for order in orders]
    for signal, taps in orders:
        weights = coefficients(signal.args[0]) if signal.op == "load" and is_view(signal) else {}
        for output, weight in weights.items():
            slides = weight == weights.get(tap) and output is not tap and output not in taps.free
            if slides and extent(output) >= _LEAST_TAPS:
                return Correlation(signal, taps, output, tap)
    return None


class Transform(NamedTuple):
    """The sum over `time` of `signal` * wave(`sign` * 2 pi * `frequency` * `time` / `length`)."""

    signal: Term
    wave: str
    sign: int
    frequency: Term
    time: Term
    length: int


def transform(total: Term) -> Transform | None:
    factors, time = factors_of(total), total.args[2]
    if len(total.args) != 3 or not values.is_float(total.dtype) or total.dtype.itemsize < 4:
        return None
    for place, wave in enumerate(factors):
        while wave.op == "cast" and values.is_float(wave.dtype):
            wave = wave.args[0]
        angle = _monomial(wave.args[0]) if wave.op in _WAVES else None
        if angle is not None and wave.op.endswith("pi"):
            angle = angle._replace(scale=angle.scale * math.pi, rounding=angle.rounding or 1e-15)
        if (
            angle is None
            or len(angle.variables) != 2
            or angle.variables.count(time) != 1
            or not 0 < abs(angle.scale) < 1
        ):
            continue
        frequency = angle.variables[angle.variables[0] is time]
        length = round(2 * math.pi / abs(angle.scale))
        signal = values.combine("multiply", factors[:place] + factors[place + 1 :], total.dtype)
        # Only the rounding of the constants may separate the angle from a whole fraction of a turn.
        is_exact = abs(abs(angle.scale) * length / (2 * math.pi) - 1) <= 2 * angle.rounding
        fits = (
            _LEAST_TRANSFORM <= extent(time) <= length <= 16 * extent(time)
            and extent(frequency) <= length
        )
        if (
            is_exact
            and fits
            and angle.modulus % length == 0
            and frequency not in signal.free
            and time in signal.free
        ):
            sign = 1 if angle.scale > 0 else -1
            return Transform(signal, wave.op[:3], sign, frequency, time, length)
    return None


class _Monomial(NamedTuple):
    scale: float
    variables: tuple[Term, ...]
    rounding: float = 0.0  # the coarsest precision of its constants
    modulus: int = 0  # a remainder that the variables' product was reduced by

    @property
    def most(self) -> float:
        return abs(self.scale) * math.prod(v.high for v in self.variables)


def _monomial(term: Term) -> _Monomial | None:
    terms.spend(1)
    is_float = values.is_float(term.dtype)
    if (value := values.value_of(term)) is not None:
        return _Monomial(
            value,
            (),
            float(np.finfo(term.dtype).eps) if is_float and term.dtype.itemsize > 2 else 0.0,
        )
    if term.op == "index":
        (inner,) = term.args
        if len(inner.args) != 1 or inner.args[0].op != "variable" or indices.offset(inner):
            return None
        found = _Monomial(inner.data[0][0], inner.args)
    elif term.op in ("cast", "negative", "multiply", "divide", "fmod"):
        first, *others = map(_monomial, term.args)
        second = others[0] if others else _Monomial(-1 if term.op == "negative" else 1, ())
        if (
            first is None
            or second is None
            or (not is_float and values.is_float(term.args[0].dtype))
        ):
            return None
        if term.op in ("divide", "fmod") and (second.variables or not second.scale):
            return None
        if term.op == "fmod":
            is_plain = (
                not is_float
                and first.scale == 1
                and len(first.variables) == 2
                and not first.modulus
            )
            return first._replace(modulus=int(second.scale)) if is_plain else None
        found = _Monomial(
            first.scale / second.scale if term.op == "divide" else first.scale * second.scale,
            first.variables + second.variables,
            max(first.rounding, second.rounding),
            first.modulus or second.modulus,
        )
    else:
        return None
    if is_float:
        return found if term.dtype.itemsize > 2 else None
    limits = np.iinfo(term.dtype)
    return found if found.most <= limits.max and (found.scale > 0 or limits.min) else None
