"""Turns atomic updates into sums, with one for each element that is updated.

for i, k: y[i + k] += x[i, k]    ->    for j: y[j] += sum(x[j - k, k] for k if 0 <= j - k < n)
"""

import itertools
from collections.abc import Iterator

from blasify.lift.symbolic import assumptions, indices, sizes, values
from blasify.lift.symbolic.assumptions import example
from blasify.lift.symbolic.boxes import Boxes
from blasify.lift.symbolic.indices import both, coefficients, conjuncts, has_only_variables, linear
from blasify.lift.symbolic.regions import Region, normalise, tighten
from blasify.lift.symbolic.terms import Nonneg, Term, extent, variable


def gathered(region: Region, operator: str) -> Iterator[Region]:
    """Gives regions whose variables are all in the address, and whose values are the totals."""
    found = normalise(region)
    if found is None:
        return
    is_plain = has_only_variables(found.terms[0])
    for piece in [found] if is_plain else Boxes().of_store(found):
        while (merged := _merge_overlap(piece)) is not None:
            piece = merged
        address, value = piece.terms
        summed = [v for v in piece.variables if v not in address.free]
        inner = [part for part in conjuncts(piece.guard) if part.free.intersection(summed)]
        outer = both(*(part for part in conjuncts(piece.guard) if part not in inner))
        total = values.reduce(operator, summed, both(*inner), value)
        yield Region(tuple(v for v in piece.variables if v not in summed), outer, (address, total))


def _merge_overlap(region: Region) -> Region | None:
    """Two indices that reach the same elements become the element, and the shorter of the two."""
    weights = coefficients(region.terms[0])
    if not has_only_variables(region.terms[0]):
        return None
    steps = {v: a if example(a) > 0 else -a for v, a in weights.items()}
    for low, high in itertools.pairwise(sorted(steps, key=lambda v: example(steps[v]))):
        if example(steps[high] - steps[low] * low.high) > 0:
            continue
        units = steps[low], sizes.content(steps[low], steps[high])
        unit = next(x for x in units if sizes.ratio(steps[high], x))
        rates = {v: sizes.divide(weights[v], unit)[0] for v in (low, high)}
        position = linear((a, v) for v, a in rates.items())
        kept, gone = sorted(rates, key=lambda v: example(extent(v)))
        sign = 1 if example(rates[gone]) > 0 else -1
        step = sign * rates[gone]
        if not all(map(assumptions.assume, (step - 1, unit - 1, low.high, high.high))):
            return None
        new = variable("part", position.high - position.low + 1)
        rest = linear([(sign, new), (-sign * rates[kept], kept)], sign * position.low)
        place = indices.plus(indices.of(new), position.low)
        # The address and the tests of the position have it as it is, and need no quotient.
        guard = both(*(_along(test, position, place) for test in conjuncts(region.guard)))
        address = linear([(1, region.terms[0]), (-unit, position), (unit, place)])
        is_exact = indices.same(indices.remainder(rest, step), 0)
        moved = Region(region.variables, both(guard, is_exact), (address, region.terms[1]))
        return tighten(moved.replace(gone, indices.floor(rest, step), [new]))
    return None


def _along(test: Term, position: Term, place: Term) -> Term:
    """Gives `test` in terms of `place`, if it bounds `position`, which equals that."""
    for sign in (1, -1) if isinstance(test, Nonneg) else ():
        if not (rest := indices.plus(test.args[0], position, -sign)).args:
            return indices.nonneg(indices.plus(rest, place, sign))
    return test
