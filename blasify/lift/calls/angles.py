"""Reads the argument of a sine or a cosine as a sum of products of indices.

2 * pi * (u * x / (float)w + v * y / (float)h)    ->    6.28 * u * x / w,  6.28 * v * y / h
"""

import math
from typing import NamedTuple

import numpy as np

from blasify.lift.symbolic import assumptions, indices, sizes, terms, values, zeros
from blasify.lift.symbolic.assumptions import example
from blasify.lift.symbolic.indices import coefficients
from blasify.lift.symbolic.sizes import Size
from blasify.lift.symbolic.terms import Apply, Index, Term, Variable

_MOST_MONOMIALS = 3
_OPERATORS = "add", "subtract", "negative", "cast", "multiply", "divide", "fmod"


class Monomial(NamedTuple):
    scale: float
    variables: tuple[Term, ...]  # each is one variable plus a size
    rounding: float = 0.0  # the coarsest precision of its constants
    times: Size = 1  # the sizes that multiply `scale`, and that divide it
    over: Size = 1
    modulus: Size = 0  # a remainder that the variables' product was reduced by

    @property
    def is_small(self) -> bool:
        """Whether it can be a part of a DFT's angle. Repeated squares would grow without end."""
        numbers = self.scale, example(self.times), example(self.over)
        return len(self.variables) <= 2 and all(abs(x) < 2**63 for x in numbers)

    @property
    def most(self) -> Size:
        reaches = (assumptions.upper_bound(x.high, -x.low) for x in self.variables)
        return int(abs(self.scale)) * self.times * sizes.product(reaches)


def monomials(angle: Term, is_in_half_turns: bool = False) -> list[Monomial]:
    """Gives those that `angle` is the sum of, or none."""
    found = _expanded(angle)
    if is_in_half_turns:
        return [x._replace(scale=x.scale * math.pi, rounding=x.rounding or 1e-15) for x in found]
    return found


@terms.memoised
def _expanded(term: Term) -> list[Monomial]:
    terms.spend(1)
    is_float = values.is_float(term.dtype)
    if (value := values.value_of(term)) is not None:
        is_rounded = is_float and term.dtype.itemsize > 2
        return [Monomial(value, (), float(np.finfo(term.dtype).eps) if is_rounded else 0.0)]
    if is_float and term.op in ("add", "subtract") and zeros.is_zero(term.args[1]):
        return _expanded(term.args[0])
    if is_float and term.op == "add" and zeros.is_zero(term.args[0]):
        return _expanded(term.args[1])
    found = _of_index(term.exact) if isinstance(term, Index) else _of_operation(term)
    if not 0 < len(found) <= _MOST_MONOMIALS or not all(x.is_small for x in found):
        return []
    if is_float:
        return found if term.dtype.itemsize > 2 else []
    limits = np.iinfo(term.dtype)
    fits = assumptions.assume(int(limits.max) - sum(x.most for x in found))
    signs = (size for x in found for size in (int(x.scale), *(v.low for v in x.variables)))
    return found if fits and (limits.min or all(map(assumptions.assume, signs))) else []


def _of_index(index: Term) -> list[Monomial]:
    if (size := indices.uniform(index)) is not None:
        return [Monomial(1, (), times=size)]
    (atom, a), *others = coefficients(index).items()
    if others or not isinstance(atom, Variable) or not isinstance(a, int):
        return []
    shift, left = sizes.divide(indices.offset(index), a)
    return [] if left else [Monomial(a, (indices.plus(indices.of(atom), shift),))]


def _of_mask(term: Term) -> list[Monomial]:
    """Reads `k * n & (size - 1)` as the remainder that it is, for a power of two."""
    product, mask = term.args
    bits = indices.uniform(mask.exact) if isinstance(mask, Index) else values.value_of(mask)
    if bits is None or example(bits) < 1 or example(bits) & example(bits + 1):
        return []
    found = _of_operation(
        Apply(term.dtype, "fmod", (product, values.constant(example(bits) + 1, term.dtype)))
    )
    if found and not isinstance(bits, int):
        assumptions.pin(bits)
    return found if all(assumptions.assume(v.low) for x in found for v in x.variables) else []


def _of_operation(term: Term) -> list[Monomial]:
    op, is_float = term.op, values.is_float(term.dtype)
    if op == "bitwise_and":
        return _of_mask(term)
    if op not in _OPERATORS or (not is_float and values.is_float(term.args[0].dtype)):
        return []
    first, *others = map(_expanded, term.args)
    second = others[0] if others else [Monomial(-1 if op == "negative" else 1, ())]
    if not first or not second or len(first) + len(second) > _MOST_MONOMIALS + 1:
        return []
    if op in ("add", "subtract"):
        return first + [x._replace(scale=x.scale if op == "add" else -x.scale) for x in second]
    if op in ("divide", "fmod") and (second[1:] or second[0].variables or not second[0].scale):
        return []
    if op == "fmod":
        is_plain = all(
            (x.scale, len(x.variables), x.modulus, x.times) == (1, 2, 0, 1) for x in first
        )
        modulus = int(second[0].scale) * second[0].times
        return [x._replace(modulus=modulus) for x in first if is_plain and not is_float]
    return [
        Monomial(
            a.scale / b.scale if op == "divide" else a.scale * b.scale,
            a.variables + b.variables,
            max(a.rounding, b.rounding),
            a.times * (b.over if op == "divide" else b.times),
            a.over * (b.times if op == "divide" else b.over),
            a.modulus or b.modulus,
        )
        for a in first
        for b in second
    ]
