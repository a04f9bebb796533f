"""A store that reads the mirror image of what it writes, as a reversal or an fftshift in place.

for i < 8: x[i] = x[7 - i]    ->    for i < 4: x[i], x[7 - i] = x[7 - i], x[i]

A pass reads all of its inputs at an index before it writes there, so it then needs no copy.
"""

from collections.abc import Sequence

from blasify.lift.calls.builder import flipping
from blasify.lift.symbolic import sizes, values
from blasify.lift.symbolic.indices import coefficients, of
from blasify.lift.symbolic.terms import Current, Load, Term, extent, find, place_of, variable

Results = Sequence[tuple[Term, Term]]


def in_pairs(results: Results, axes: Sequence[Term]) -> tuple[Results, Sequence[Term]]:
    """Gives targets and values over half of the box, if they exchange elements with the other."""
    target, loads = results[0][0], find((value for _, value in results), Load)
    if not isinstance(target, Current) or any(x.free != set(axes) for x, _ in results):
        return results, axes
    steps = coefficients(target.address)
    for load in loads:
        mirrored = [v for v in axes if coefficients(load.address).get(v) == -steps[v]]
        flip = flipping(mirrored)
        if (load.memory, load.dtype) != (target.memory, target.dtype):
            continue
        for v in mirrored if flip(target.address) is load.address else ():
            if half := sizes.ratio(extent(v), 2):
                new = variable("axis", half, place_of(v))
                first = values.substitution({v: of(new)})
                both = [*results, *((flip(x), flip(value)) for x, value in results)]
                kept = [new if x is v else x for x in axes if x is not v or new.high]
                return [(first(x), first(value)) for x, value in both], kept
    return results, axes
