"""Finds complex arithmetic that is written out in real and imaginary parts.

y[2 * i]     = sum(a[2 * k] * b[2 * k]     + a[2 * k + 1] * b[2 * k + 1] for k)
y[2 * i + 1] = sum(a[2 * k + 1] * b[2 * k] - a[2 * k] * b[2 * k + 1] for k)
->  y[i] = sum(a[k] * conjugate(b[k]) for k),  over complex views

Each of the two sums becomes a part of one complex sum, which the routines take as any other.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from blasify.lift.calls import correlation, masking, packed, transform
from blasify.lift.calls.products import (
    conjugate,
    factors_of,
    has_reuse,
    is_view,
    products,
    signed,
    with_sign,
)
from blasify.lift.effects import reductions
from blasify.lift.effects.assignments import Assignment, collide
from blasify.lift.launch.shape import Launch
from blasify.lift.symbolic import indices, rerolling, sizes, terms, values
from blasify.lift.symbolic.assumptions import example, is_worthwhile
from blasify.lift.symbolic.boxes import Boxes
from blasify.lift.symbolic.terms import Apply, Current, Load, Reduce, Select, Term
from blasify.operations.frame import precision
from blasify.problems import dtypes
from blasify.problems.dtypes import FLOAT32, FLOAT64

NOTE = "a complex sum that meets an infinity may give NaN where the original gives an infinity"

_LEAST_PAIRED_TAPS = 128  # with fewer, direct sums of each part are as quick

Parts = tuple[Term, Term]


class _Product(NamedTuple):
    """A sum's term is `sign` times one `part` of a * b, or of a * conjugate(b)."""

    a: Parts
    b: Parts
    is_conjugated: bool
    part: str
    sign: int


def _core(term: Term) -> Term:
    while term.op in ("cast", "negative") or isinstance(term, Select):
        term = term.then if isinstance(term, Select) else term.args[0]
    return term


def _in_order(first: Term, second: Term) -> Parts:
    """Puts the likelier real part first. Either order gives the right sums."""

    def rank(term: Term) -> tuple[int, ...]:
        core = _core(term)
        if isinstance(core, Load):
            return 0, core.memory.group, example(indices.offset(core.address))
        return 1 + core.op.startswith("sin"), term.serial

    return (first, second) if rank(first) <= rank(second) else (second, first)


def _read(total: Reduce) -> _Product | None:
    both = products(total.body) if total.operator == "add" else []
    if [len(factors) for _, factors in both] != [2, 2] or total.dtype not in (FLOAT32, FLOAT64):
        return None
    (sign, (p, q)), (other, (r, t)) = both

    def likeness(x: Term, y: Term) -> int:
        x, y = _core(x), _core(y)
        return 2 * (x.free == y.free) + (getattr(x, "memory", 0) is getattr(y, "memory", 0))

    if likeness(p, t) + likeness(q, r) > likeness(p, r) + likeness(q, t):
        r, t = t, r
    if p.free != r.free or q.free != t.free or p is r or q is t:
        return None
    a, b = _in_order(p, r), _in_order(q, t)
    if a[0].serial > b[0].serial:
        a, b, p, q = b, a, q, p
    if p is not a[0]:  # so that `sign` is that of the product with a's real part
        sign, other, q = other, sign, b[q is b[0]]
    if q is b[0]:
        return _Product(a, b, sign == other, "real", sign)
    return _Product(a, b, sign != other, "imag", other)


def _unrolled(total: Reduce) -> Reduce:
    """Writes out the two products of a sum in which they were rolled up into one."""
    for v in total.variables:
        if v.high == 1 and v not in total.guard.free and total.variables[1:]:
            parts = (values.substitute(total.body, {v: indices.number(n)}) for n in (0, 1))
            body = values.combine("add", parts, total.dtype)
            rest = tuple(x for x in total.variables if x is not v)
            return Reduce(total.dtype, total.operator, total.guard, body, rest)
    return total


def _spellings(total: Reduce, found: _Product) -> Iterator[Term]:
    """Gives what the other part may have become if its two products, of one sign, were rolled up
    into one."""
    (ar, ai), (br, bi) = found.a, found.b
    pairs = [(ar, br), (ai, bi)] if found.is_conjugated else [(ar, bi), (ai, br)]
    if (found.part == "imag") == found.is_conjugated and len(
        {x.dtype for x in (ar, ai, br, bi)}
    ) == 1:
        for step in (1, -1):
            parts = (values.apply("multiply", ar.dtype, *pair[::step]) for pair in pairs)
            body = values.cast(values.combine("add", parts, ar.dtype), total.dtype)
            other = values.reduce("add", total.variables, total.guard, body)
            yield reductions.canonical(Boxes().within(rerolling.reroll_reductions(other)))


def has_routine(total: Reduce) -> bool:
    """Whether some routine would do a sum of one product quicker than a pass."""
    return bool(
        has_reuse(total, factors_of(total))
        or masking.match(total)
        or packed.match(total)
        or transform.read(total)
        or correlation.read(total)
    )


class ComplexSums:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch

    def whole(self, total: Reduce) -> Reduce | None:
        """Gives the complex sum that `total` may be a part of."""
        found = _read(total) or _read(total := _unrolled(total))
        return found and self._sum(total, found.a, found.b, found.is_conjugated)

    def _sum(self, total: Reduce, a: Parts, b: Parts, is_conjugated: bool) -> Reduce:
        dtype = max((x.dtype for x in (total, *a, *b)), key=lambda dtype: dtype.itemsize)
        first, second = (self._number(*(values.cast(x, dtype) for x in each)) for each in (a, b))
        second = conjugate(second) if is_conjugated else second
        body = Apply(first.dtype, "multiply", (first, second))
        return Reduce(body.dtype, "add", total.guard, body, total.variables)

    def _number(self, real: Term, imag: Term) -> Term:
        whole = self.pair(real, imag, False)
        return whole or Apply(precision(real.dtype), "complex", (real, imag))

    def parts(self, sums: Sequence[Reduce]) -> dict[Term, Term]:
        """Gives, for those of `sums` that are best taken so, the parts of complex sums."""
        families: dict[object, dict[Reduce, _Product]] = {}
        for total in sums:
            if (found := _read(total)) is not None:
                family = families.setdefault((*found[:3], total.guard, total.variables), {})
                family[total] = found
                for other in set(_spellings(total, found)).intersection(sums):
                    assert isinstance(other, Reduce)
                    part = "real" if found.part == "imag" else "imag"
                    family[other] = found._replace(part=part, sign=1)
        changes: dict[Term, Term] = {}
        for family in families.values():
            total, (a, b, is_conjugated, _, _) = next(iter(family.items()))
            signs = {found.part: found.sign for found in family.values()}
            turn = -1 if is_conjugated and signs.get("imag") == -1 else 1  # it is conjugate(a) * b
            a, b = (a, b) if turn > 0 else (b, a)
            whole = self._sum(total, a, b, is_conjugated)
            is_one_pass = any(factors := factors_of(whole)) and all(map(is_view, factors))
            if is_one_pass or has_routine(whole) if len(signs) == 2 else transform.read(whole):
                for each, found in family.items():
                    value = Apply(dtypes.real_part(whole.dtype), found.part, (whole,))
                    sign = found.sign * (turn if found.part == "imag" else 1)
                    changes[each] = with_sign(sign, values.cast(value, each.dtype))
        return changes

    def joined(
        self, assignments: Sequence[Assignment], is_noisy: Callable[[Reduce], bool]
    ) -> list[Assignment]:
        """Makes one assignment of those that store the two parts of a complex result."""
        result = [self._with_real_taps(x, is_noisy) or x for x in assignments]
        sums = {
            x: [s for s in terms.find([x.value], Reduce) if s.dtype.kind == "c"] for x in result
        }
        for real, imag in itertools.permutations([x for x in result if sums[x]], 2):
            if real not in result or imag not in result or real.axes != imag.axes:
                continue
            target = self._adjacent(real.current, imag.current)
            value = target and self.pair(real.value, imag.value, all(map(is_noisy, sums[real])))
            others = (x for x in assignments if x is not real and x is not imag)
            if value and not any(collide(x, real) or collide(x, imag) for x in others):
                result[result.index(real)] = real._replace(value=value)
                result.remove(imag)
        return result

    def _with_real_taps(
        self, assignment: Assignment, is_noisy: Callable[[Reduce], bool]
    ) -> Assignment | None:
        """The two parts of a signal that pass through one long filter take one transform."""
        sums = terms.find([assignment.value], Reduce)
        if not assignment.axes or len(sums) != 1 or len(sums[0].variables) != 1:
            return None
        if not is_worthwhile(terms.extent(sums[0].variables[0]) - _LEAST_PAIRED_TAPS):
            return None
        *axes, last = assignment.axes  # it counts both parts of one sample, or of each in a line
        if (count := sizes.ratio(terms.extent(last), 2)) is None:
            return None
        axes += [terms.variable("axis", count, terms.place_of(last))] * (count != 1)
        first = [(2, axes[-1])] if count != 1 else []
        real, imag = (values.substitution({last: indices.linear(first, n)}) for n in (0, 1))
        target = self._adjacent(real(assignment.current), imag(assignment.current))
        value = target and self.pair(real(assignment.value), imag(assignment.value), True)
        if value is None or not all(map(is_noisy, terms.find([value], Reduce))):
            return None
        return assignment._replace(axes=tuple(axes), address=real(assignment.address), value=value)

    def _adjacent(self, real: Term, imag: Term) -> Term | None:
        """Gives the two elements as one, if they lie as a complex array's parts do."""
        if not isinstance(real, Load | Current) or real.dtype not in (FLOAT32, FLOAT64):
            return None
        size, address = real.dtype.itemsize, real.address
        if imag is not type(real)(real.dtype, real.memory, indices.plus(address, size)):
            return None
        starts = (x.start for x in self._launch.buffers.values() if x.group == real.memory.group)
        steps = *indices.coefficients(address).values(), indices.offset(address), *starts
        is_aligned = sizes.content(*steps) % (2 * size) == 0
        return type(real)(precision(real.dtype), real.memory, address) if is_aligned else None

    def pair(self, real: Term, imag: Term, may_scale: bool) -> Term | None:
        """Gives real + i * imag with no step that joins them, since a formula has none.

        A complex product with a real number turns an infinity in one part into a NaN in the other.
        """
        terms.spend(1)
        if real.dtype not in (FLOAT32, FLOAT64) or real.dtype != imag.dtype:
            return None
        dtype, op = precision(real.dtype), real.op
        if found := self._adjacent(real, imag):
            return found
        if real is imag:
            return values.constant(0, dtype) if values.value_of(real) == 0 else None
        (sign, first), (other, second) = signed(real), signed(imag)
        if (first.op, second.op) == ("real", "imag") and first.args == second.args:
            return with_sign(sign, first.args[0] if sign == other else conjugate(first.args[0]))
        if (
            isinstance(real, Select)
            and isinstance(imag, Select)
            and real.condition is imag.condition
        ):
            then, otherwise = (self.pair(real.args[n], imag.args[n], may_scale) for n in (1, 2))
            return then and otherwise and values.select(real.condition, then, otherwise)
        if values.is_reduction(real, "add") and values.is_reduction(imag, "add") and may_scale:
            is_alike = (real.guard, real.variables) == (imag.guard, imag.variables)
            body = self.pair(real.body, imag.body, True) if is_alike else None
            return body and Reduce(dtype, "add", real.guard, body, real.variables)
        if op != imag.op:
            return None
        if op == "cast":
            inner = self.pair(real.args[0], imag.args[0], may_scale)
            return inner and Apply(dtype, op, (inner,))
        orders = [imag.args, imag.args[::-1]][: 1 + (op in ("add", "multiply"))]
        for args in orders if op in ("add", "subtract") else ():
            parts = [self.pair(x, y, may_scale) for x, y in zip(real.args, args, strict=True)]
            if parts[0] and parts[1]:
                return Apply(dtype, op, (parts[0], parts[1]))
        if may_scale and op in ("multiply", "divide"):
            for (x, scale), (y, same) in itertools.product(
                [real.args, real.args[::-1]][: len(orders)], orders
            ):
                if scale is same and (inner := self.pair(x, y, True)):
                    return Apply(dtype, op, (inner, values.cast(scale, dtype)))
        return None
