"""Takes the edges of a stencil as a frame round its middle, with one box for each axis.

y[i] = x[max(i - 1, 0)] + x[min(i + 1, n - 1)]
->  y[i] = x[i - 1] + x[i + 1] in the middle, and at i = (n - 1) * e for e < 2:
    y[i] = select(i >= 1, x[i - 1], x[0]) + select(i < n - 1, x[i + 1], x[n - 1])

A box for each edge and corner would need no tests, but a stencil in three axes has 27 of them.
"""

from functools import reduce

from blasify.lift.symbolic import assumptions, indices, values
from blasify.lift.symbolic.assumptions import example
from blasify.lift.symbolic.indices import has_only_variables
from blasify.lift.symbolic.regions import Region
from blasify.lift.symbolic.sizes import Size
from blasify.lift.symbolic.terms import (
    Floor,
    Load,
    Select,
    Term,
    Variable,
    extent,
    find,
    memoised,
    spend,
    variable,
)

_MOST_LOADS = 56  # each takes up to 64 of the 4,096 bytes that a kernel's parameters may have
_MOST_QUOTIENTS = 3  # as for an index that wraps round at both ends

Zone = tuple[Size, Size]  # the values of a variable for which some test is not decided


def frame(region: Region, v: Term, zones: list[Zone]) -> tuple[Region, Region] | None:
    """Gives the middle along `v` and its edges, if all `zones` lie near its ends."""
    size = extent(v)
    first = [stop for _, stop in zones if example(3 * stop - size) < 0]
    last = [size - start for start, _ in zones if example(3 * start - 2 * size) > 0]
    if len(first) + len(last) < len(zones):
        return None
    width = reduce(assumptions.greatest, first + last)
    if not (assumptions.assume(width - 1) and assumptions.assume(size - 2 * width)):
        return None
    low, end = width * bool(first), size - width * bool(last)
    middle = region.narrow(v, low, end - 1)
    if not (first and last):
        return middle, region.narrow(v, 0, low - 1) if first else region.narrow(v, end, v.high)
    side, depth = variable("side", 2), variable("part", width)
    return middle, region.changed({v: indices.linear([(end, side), (1, depth)])}, [side, depth])


def without_gathers(value: Term) -> Term | None:
    """Gives each load that is clamped or wraps round as a choice between strided loads, unless
    there would be too many."""
    loads: set[Term] = set()

    def rule(term: Term) -> Term | None:
        if not isinstance(term, Load):
            return None
        spend(1)
        atom = next((x for x in term.address.args if not isinstance(x, Variable)), None)
        if atom is None or len(loads) > _MOST_LOADS:
            loads.add(term)
            return term
        found: Term = term
        for place, (test, case) in enumerate(_cases(atom)):
            weight = indices.coefficients(term.address)[atom]
            address = indices.linear([(1, term.address), (-weight, atom), (weight, case)])
            load = change(Load(term.dtype, term.memory, address))
            found = values.select(test, load, found) if place else load
        return found

    change = values.rewriting(rule)
    changed = change(value)
    return changed if len(loads) <= _MOST_LOADS and is_strided(changed) else None


def _cases(atom: Term) -> list[tuple[Term, Term]]:
    """Gives its values, each with a test that overrules those before it."""
    if isinstance(atom, Select):
        return [(indices.TRUE, atom.otherwise), (atom.condition, atom.then)]
    count = atom.high - atom.low + 1
    if not (isinstance(atom, Floor) and isinstance(count, int) and count <= _MOST_QUOTIENTS):
        return []
    quotients = (atom.low + step for step in range(count))
    return [
        (indices.at_least(atom.numerator, q * atom.divisor), indices.number(q)) for q in quotients
    ]


@memoised
def is_strided(term: Term) -> bool:
    return all(has_only_variables(load.address) for load in find([term], Load))
