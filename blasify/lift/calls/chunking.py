"""Cuts assignments into chunks, so that a temporary that they need has room.

for i < 8192: y[i] = f(t[i, :])    ->    for i < 4096: y[i] = ...;  for i < 4096: y[i + 4096] = ...

Each chunk is an assignment like any other, and they use the same temporaries in turn.
"""

from collections.abc import Sequence
from typing import NamedTuple

from blasify.lift.calls.builder import NoRoom
from blasify.lift.effects.assignments import Assignment
from blasify.lift.symbolic import assumptions, indices, values
from blasify.lift.symbolic.assumptions import example
from blasify.lift.symbolic.terms import Term, extent, place_of, variable
from blasify.problems.layout import ceil_div

_MOST_CHUNKS = 32


class Cut(NamedTuple):
    axis: int  # its position in the first assignment
    parts: int


def cut_for(error: NoRoom, group: Sequence[Assignment], before: Cut | None) -> Cut | None:
    """Gives the cut that makes room, if there is one. The group had been cut as `before`."""
    count = error.parts * (before.parts if before else 1)
    places = {place_of(v) for v in error.axes}
    for position, axis in enumerate(group[0].axes):
        is_common = all(axis in member.axes for member in group)
        if is_common and place_of(axis) in places and count <= _MOST_CHUNKS:
            size = example(extent(axis))
            if size >= count and (before is None or before.axis == position):
                return Cut(position, ceil_div(size, ceil_div(size, count)))  # none is empty
    return None


def chunks(group: Sequence[Assignment], cut: Cut) -> list[list[Assignment]]:
    """All but the last have one length."""
    axis = group[0].axes[cut.axis]
    length = assumptions.quotient(extent(axis) + cut.parts - 1, cut.parts)
    last = extent(axis) - (cut.parts - 1) * length
    assumptions.assume(last - 1)
    found = []
    for number in range(cut.parts):
        part = variable("axis", length if number < cut.parts - 1 else last, place_of(axis))
        moved = indices.linear([(1, part)], number * length)
        found.append([_moved(member, axis, part, moved) for member in group])
    return found


def _moved(assignment: Assignment, axis: Term, part: Term, moved: Term) -> Assignment:
    change = values.substitution({axis: moved})
    return assignment._replace(
        axes=tuple(part if v is axis else v for v in assignment.axes),
        address=change(assignment.address),
        value=change(assignment.value),
    )
