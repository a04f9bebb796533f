"""Reads a result back from where it was stored, so that its sums are not computed again.

h[i, j] = relu(sum(w[i, k] * x[k, j] for k))
y[i, j] = sum(w[i, l] * relu(sum(w[l, k] * x[k, j] for k)) for l)
->  y[i, j] = sum(w[i, l] * h[l, j] for l)
"""

import itertools
from collections.abc import Iterable

from blasify.lift.effects.assignments import Assignment
from blasify.lift.symbolic import values
from blasify.lift.symbolic.indices import of
from blasify.lift.symbolic.terms import Term, extents, in_order

_MOST_AXES = 5


class Results:
    """Holds assignments that have been made, and that no later one overwrites."""

    def __init__(self, assignments: Iterable[Assignment] = ()) -> None:
        self.assignments: list[Assignment] = []
        self._by_outline: dict[object, list[Assignment]] = {}
        self.add(assignments)

    def add(self, assignments: Iterable[Assignment]) -> None:
        for each in assignments:
            if each.value.free == set(each.axes) and len(each.axes) <= _MOST_AXES:
                self.assignments.append(each)
                self._by_outline.setdefault(_outline(each.value), []).append(each)

    def find(self, value: Term) -> Term | None:
        """Gives the elements that hold `value`."""
        for done in self._by_outline.get(_outline(value), ()) if self._by_outline else ():
            for order in itertools.permutations(in_order(value.free)):
                if extents(order) == extents(done.axes):
                    rename = values.substitution(dict(zip(done.axes, map(of, order), strict=True)))
                    if rename(done.value) is value:
                        return rename(done.current)
        return None


def _outline(value: Term) -> object:
    return value.label, value.depth, len(value.free)
