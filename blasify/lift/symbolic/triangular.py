"""Triangular numbers, the one kind of square that an address may have, for packed matrices.

r * (r + 1) / 2 + c    ->    T(r) + c,    where T(r) = 0 + 1 + ... + r
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from blasify.lift.symbolic import assumptions, indices, sizes, values
from blasify.lift.symbolic.assumptions import example
from blasify.lift.symbolic.indices import at_least, both, coefficients, either, linear, number
from blasify.lift.symbolic.terms import Term, Variable, find, memoised, subterms
from blasify.problems.dtypes import FLOAT64, INT64


class Triangular(Term):
    """T(count). The count has no constant or common factor, and its first weight is positive."""

    count: Term
    is_exact = True

    def with_args(self, args: Sequence[Term]) -> Any:
        return triangle(args[0])

    def as_value(self) -> Term:
        count, more = (values.typed(indices.plus(self.count, x), INT64) for x in (0, 1))
        twice = values.apply("multiply", INT64, count, more)
        return values.apply("floor_divide", INT64, twice, values.constant(2, INT64))


class Row(Term):
    """The largest r for which T(r) is at most `place`, which is the row of a packed element."""

    place: Term
    is_exact = True

    def with_args(self, args: Sequence[Term]) -> Any:
        return row_of(args[0])

    def as_value(self) -> Term:
        square = values.cast(values.typed(linear([(8, self.place)], 1), INT64), FLOAT64)
        root = values.cast(values.apply("sqrt", FLOAT64, square), INT64)
        even = values.apply("subtract", INT64, root, values.constant(1, INT64))
        return values.apply("floor_divide", INT64, even, values.constant(2, INT64))


def _up_to(count: int) -> int:
    return count * (count + 1) // 2


def _row(place: Any) -> int:
    return (math.isqrt(8 * max(place, 0) + 1) - 1) // 2


def row_of(place: Term) -> Term:
    if not place.args:
        return number(_row(indices.offset(place)))
    atom = Row(place)
    atom.low, atom.high = _row(place.low), _row(place.high)
    return indices.of(atom)


def triangle(count: Term) -> Term:
    square = product(count, indices.plus(count, 1))
    assert square is not None
    return indices.floor(square, 2)


def product(a: Term, b: Term) -> Term | None:
    """Gives a * b, if both are multiples of one affine but for constants, and sizes are numbers."""
    if assumptions.has_symbols():
        return None
    p, q = indices.offset(a), indices.offset(b)
    if not (a.args and b.args):
        return indices.scaled(b, p) if b.args else indices.scaled(a, q)
    weights = indices.weights_of(a)
    first = sizes.content(*weights.values()) * (1 if weights[a.args[0]] > 0 else -1)
    x = indices.affine({atom: weight // first for atom, weight in weights.items()})
    second = sizes.ratio(coefficients(b).get(x.args[0], 0), coefficients(x)[x.args[0]])
    if not second or linear([(second, x)], q) is not b:
        return None
    atom, ends = Triangular(x), (x.low, x.high)
    assert isinstance(ends[0], int) and isinstance(ends[1], int)
    atom.high = max(_up_to(ends[0]), _up_to(ends[1]))
    both_ways = first * second  # and x * x is 2 * T(x) - x
    return linear([(2 * both_ways, atom), (first * q + second * p - both_ways, x)], p * q)


def with_lemmas(condition: Term, span: Callable[[Term], tuple[int, int]]) -> Term:
    """Adds linear facts about its rows and triangular numbers. `span` bounds a linear affine."""
    known, spans = [condition], {}
    for row in find([condition], Row):
        low, high = (row.place.low, row.place.high) if has_triangle(row.place) else span(row.place)
        at = indices.of(row)
        spans[at] = first, last = _row(low), _row(high)
        column = indices.minus(row.place, triangle(at))
        inside = both(indices.nonneg(column), at_least(at, column))
        known += [at_least(at, first), indices.below(at, last + 1)]
        known.append(inside if example(low) >= 0 else either(inside, indices.below(row.place, 0)))
    ranges = {}
    for atom in find(known, Triangular):
        loose = example(atom.count.low), example(atom.count.high)
        ranges[atom] = (
            spans.get(atom.count, loose) if has_triangle(atom.count) else span(atom.count)
        )
    return both(*known, *_lemmas(ranges))


def _lemmas(ranges: Mapping[Triangular, tuple[int, int]]) -> Iterator[Term]:
    """Gives linear facts about triangular numbers whose counts lie in these ranges.

    From a to b, T grows by b - a numbers, the least of which is a + 1 and the greatest b.
    """
    points = [(x.count, indices.of(x), *span) for x, span in ranges.items()]
    pairs = list(itertools.combinations(points, 2))
    for point in points:
        pairs += [(point, (number(x), number(_up_to(x)), x, x)) for x in point[2:]]
    for first, second in pairs:
        cases = [both(indices.same(first[0], second[0]), indices.same(first[1], second[1]))]
        for (a, lower, low, _), (b, upper, _, high) in ((first, second), (second, first)):
            growth, others = indices.minus(upper, lower), linear([(1, b), (-1, a)], -1)
            least = indices.plus(b, others, low + 1)
            most = indices.plus(indices.plus(a, 1), others, high)
            cases.append(
                both(indices.nonneg(others), at_least(growth, least), at_least(most, growth))
            )
        yield either(*cases)


@memoised
def has_triangle(term: Term) -> bool:
    return any(isinstance(x, Triangular | Row) for x in subterms([term]))


def unpacking(row: Row, r: Term, c: Term) -> dict[Term, Term] | None:
    """Gives the substitution that puts row `r`, counted from the least, and column `c` for the one
    variable of a packed place."""
    (packed, sign), *others = coefficients(row.place).items()
    if others or sign not in (1, -1) or not isinstance(packed, Variable):
        return None
    length = linear([(1, r)], row.low)
    place = linear([(1, triangle(length)), (1, c)], -indices.offset(row.place))
    return {row: length, packed: indices.scaled(place, sign)}
