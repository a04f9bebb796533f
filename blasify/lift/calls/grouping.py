"""Finds the results and the reductions that one pass can take together.

m[i] = max(x[i, k] for k);  y[i, j] = x[i, j] - max(x[i, k] for k)    ->    one pass over the rows
"""

from collections.abc import Callable, Sequence

from blasify.lift.calls import recurrence, scan
from blasify.lift.calls.complex_sums import has_routine
from blasify.lift.calls.products import sums_in
from blasify.lift.effects.assignments import Assignment, collide
from blasify.lift.symbolic import indices, terms, values
from blasify.lift.symbolic.terms import Load, Reduce, Solved, Term, extents

_MOST_RESULTS = 8


def groups_of(assignments: Sequence[Assignment]) -> list[list[Assignment]]:
    """Statements that one call can do, having read their inputs once. The widest comes first."""
    alone = {
        s
        for s in assignments
        if s.value.free != set(s.axes)
        or isinstance(s.value, Solved)
        or any(o is not s and collide(o, s) for o in assignments)
    }
    groups: dict[Assignment, list[Assignment]] = {s: [s] for s in alone}
    for assignment in sorted(assignments, key=lambda s: -len(s.axes)):
        if assignment in alone:
            continue
        sums = set(sums_in([assignment.value]))
        loads = {load.memory for load in terms.find([assignment.value], Load)}
        for first, group in groups.items():
            roots = [member.value for member in group]
            shares_sum = set(assignment.axes) <= set(first.axes) and sums.intersection(
                sums_in(roots)
            )
            shares_input = assignment.axes == first.axes and loads.intersection(
                x.memory for x in terms.find(roots, Load)
            )
            if (
                first not in alone
                and len(group) < _MOST_RESULTS
                and (shares_sum or shares_input)
                # A routine writes straight to a result that is alone.
                and not any(has_routine(x) or scan.read(x) for x in sums ^ {*sums_in(roots)})
            ):
                group.append(assignment)
                break
        else:
            groups[assignment] = [assignment]
    return recurrence.with_last_states([groups[x] for x in assignments if x in groups])


def rows(
    sums: list[Reduce], axes: Sequence[Term], targets: Sequence[Term]
) -> tuple[list[Term], list[Term], list[Reduce]]:
    """The axes of one call, with the reduced ones last; the variables that stand for those inside
    a reduction; and the reductions that do not fit that call."""
    nested = [total for total in sums if not total.free <= set(axes)]
    if nested or not sums:
        return list(axes), [], nested
    for first in reversed(sums):
        summed, across = list(first.variables), [v for v in axes if v not in first.free]
        kept = [v for v in axes if v in first.free]
        fits = all(target.free in (set(kept), set(axes)) for target in targets)
        if fits and (not across or extents(across) == extents(summed)):
            left = [
                t for t in sums if t.free != first.free or extents(t.variables) != extents(summed)
            ]
            return kept + (across or summed), summed, left
    return list(axes), [], sums


def along(summed: Sequence[Term]) -> Callable[[Term], Term]:
    """Gives every reduction the variables `summed`."""

    def rule(term: Term) -> Term | None:
        if not isinstance(term, Reduce):
            return None
        rename = values.substitution(
            dict(zip(term.variables, map(indices.of, summed), strict=True))
        )
        guard, body = (rename(change(x)) for x in (term.guard, term.body))
        return Reduce(term.dtype, term.operator, guard, body, tuple(summed))

    change = values.rewriting(rule)
    return change
