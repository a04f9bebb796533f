"""Makes a store to a packed triangle one to a plain run of elements.

for r < n, c <= r: y[T(r) + c] = f(r, c)    ->    for p < T(n): y[p] = f(row(p), p - T(row(p)))
"""

import itertools

from blasify.lift.symbolic import facts, indices, triangular
from blasify.lift.symbolic.indices import (
    both,
    coefficients,
    conjuncts,
    has_only_variables,
    linear,
    number,
    of,
)
from blasify.lift.symbolic.regions import Region, normalise
from blasify.lift.symbolic.terms import Nonneg, Term, extent, find, variable


def unflatten(region: Region) -> Region:
    """The reverse of `flatten`, for a kernel that decodes a packed place and stores by rows."""
    found = normalise(region) if find(region.terms[:1], triangular.Row) else None
    for row in find(found.terms[:1], triangular.Row) if found else ():
        r, c = variable("part", row.high - row.low + 1), variable("part", row.high + 1)
        if found and (changes := triangular.unpacking(row, r, c)):
            (packed,) = row.free
            place = changes[packed]
            square = found.changed(changes, [r, c])
            ends = indices.nonneg(place), indices.below(place, extent(packed))
            inside = both(square.guard, indices.at_least(changes[row], of(c)))
            # Whole rows need no test of the place.
            return square._replace(guard=both(inside, *(facts.decide(x, inside) for x in ends)))
    return region


def flatten(region: Region) -> Region:
    """Gives it as it is unless its address is that of a packed triangle, by rows or by columns."""
    for atom in (x for x in region.terms[0].args if isinstance(x, triangular.Triangular)):
        weights = coefficients(atom.count)
        if [*weights.values()] == [1, 1] and atom.free == {*weights}:  # T(j), for j from i
            first, second = atom.count.args
            upright = normalise(region.shift(second, of(first), of(first)))
            if upright and len(upright.variables) == len(region.variables):
                return flatten(upright)
        for test in conjuncts(region.guard):
            if not isinstance(test, Nonneg) or len(test.free) != 2:
                continue
            rest = both(*(x for x in conjuncts(region.guard) if x is not test))
            for rows, is_reversed in itertools.product(atom.free & test.free, (False, True)):
                found = _along_rows(region._replace(guard=rest), test.gap, rows, is_reversed)
                if found and has_only_variables(found.terms[0]):
                    return found
    return region


def _along_rows(region: Region, gap: Term, rows: Term, is_reversed: bool) -> Region | None:
    """Numbers the points where `gap` is at least 0, from the shortest row to the longest."""
    weights, (columns,) = coefficients(gap), gap.free - {rows}
    if not {weights.get(rows), weights.get(columns)} <= {1, -1}:
        return None
    longest = gap.high
    shortest = longest - rows.high  # both are 1 less than the rows' lengths
    if not (
        isinstance(shortest, int) and isinstance(longest, int) and isinstance(columns.high, int)
    ):
        return None
    if shortest < 0 or longest > columns.high:
        return None
    start, stop = (indices.offset(triangular.triangle(number(x))) for x in (shortest, longest + 1))
    new = variable("packed", stop - start)
    place = indices.plus(of(new), start)
    row = triangular.row_of(place)
    column = indices.minus(place, triangular.triangle(row))
    column = indices.minus(row, column) if is_reversed else column
    changes = {
        v: x if weights[v] == sign else linear([(-1, x)], v.high)
        for v, x, sign in ((rows, indices.minus(row, shortest), 1), (columns, column, -1))
    }
    return region.changed(changes, [new])
