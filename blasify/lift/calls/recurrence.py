"""A first-order recurrence, which becomes a scan in the pass that uses its states.

y[i, t] = tanh(Iterate(FirstOrder(a[i, j], b[i, j], s[i]), t))
->  fused(lambda a, b, s: tanh(recurrence(a, b, s)), ...)
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from blasify.errors import CannotRewrite
from blasify.lift.analysis.recurrences import MOST_UNROLLED
from blasify.lift.calls.builder import flipping
from blasify.lift.calls.formulas import States
from blasify.lift.calls.products import is_view
from blasify.lift.effects.assignments import Assignment, collide
from blasify.lift.symbolic import assumptions, indices, values
from blasify.lift.symbolic.assumptions import example
from blasify.lift.symbolic.indices import coefficients, number, of
from blasify.lift.symbolic.terms import (
    Iterate,
    Load,
    Nonneg,
    Place,
    Reduce,
    Select,
    Term,
    extent,
    extents,
    find,
    place_of,
    subterms,
    variable,
    volume,
)

if TYPE_CHECKING:
    from blasify.lift.calls.scheduling import Schedule

_INNERMOST = 1 << 60  # as the number of a `Place`
_MOST_AXES = 5


def with_last_states(groups: list[list[Assignment]]) -> list[list[Assignment]]:
    """Moves each store of a last state to the group that runs the same recurrence, unless that
    stores the states themselves, from where the last can be read."""
    for short, long in itertools.permutations(groups, 2):
        if len(short) == 1 and long and not any(isinstance(x.value, Iterate) for x in long):
            is_free = not any(
                collide(short[0], x) for other in groups for x in other if other is not short
            )
            if is_free and (moved := _beside(short[0], long[0])):
                long.append(moved)
                short.clear()
    return [group for group in groups if group]


def _beside(short: Assignment, long: Assignment) -> Assignment | None:
    """Gives `short` in the axes of `long`, if it needs only the last of the states of that."""
    if len(short.axes) + 1 != len(long.axes) or len(long.axes) > _MOST_AXES:
        return None
    needed, running = _outermost([short.value]), _outermost([long.value])
    if not needed or not all(isinstance(x, Iterate) and not x.position.free for x in needed):
        return None
    for axes in itertools.permutations(long.axes, len(short.axes)):
        (t,) = set(long.axes).difference(axes)
        if extents(axes) == extents(short.axes):
            rename = values.substitution(dict(zip(short.axes, map(of, axes), strict=True)))
            if _last_states(running, t).keys() >= set(map(rename, needed)):
                address, value = rename(short.address), rename(short.value)
                return short._replace(axes=axes, address=address, value=value)
    return None


def _last_states(parts: Sequence[Term], t: Term) -> dict[Term, Iterate]:
    """Gives those of `parts` that run along `t`, each by the last state that it reaches."""
    return {
        values.substitute(x, {t: number(t.high if _is_forwards(x, t) else 0)}): x
        for x in parts
        if isinstance(x, Iterate) and _axis_of(x) is t
    }


def store(
    schedule: "Schedule", results: Sequence[tuple[Term, Term]], axes: Sequence[Term]
) -> dict[Term, Term]:
    """Adds the pass for `results`. Or else it gives simpler terms for some of their parts."""
    outer = _outermost([value for _, value in results])
    states = [x for x in outer if isinstance(x, Iterate)]
    is_whole = all(target.free == value.free for target, value in results)
    if state := next((x for x in states if x.position.free), None):
        if not is_whole or (t := _axis_of(state)) is None:
            return {state: _stored(schedule, state)}
        flip = flipping([] if _is_forwards(state, t) else [t])
        lasts = _last_states([flip(x) for x in states], t)
        lasts = {x: each for x, each in lasts.items() if x in states and _is_forwards(each, t)}
        scanned = _scanning(schedule, t, lasts)
        results = [(flip(target), scanned(flip(value))) for target, value in results]
        schedule.builder.compute(results, [*(v for v in axes if v is not t), t], [t] * bool(lasts))
        return {}
    if states:
        return {states[0]: _at_one_place(schedule, states[0])}

    total = next(x for x in outer if isinstance(x, Reduce) and find([x], Iterate))
    state = find(_outermost(total.args), Iterate)[-1]
    t = _axis_of(state)
    if t is None or total.variables != (t,) or state.free != total.free | {t}:
        return {state: _stored(schedule, state)}
    if not is_whole or len(outer) > 1 or any(x.free != total.free for x, _ in results):
        return {total: schedule.in_memory(total)}
    flip = flipping([] if _is_forwards(state, t) else [t])
    guard, body = map(_scanning(schedule, t, {}), (flip(total.guard), flip(total.body)))
    fused = Reduce(total.dtype, total.operator, guard, body, (t,))
    results = [(target, values.replace(value, {total: fused})) for target, value in results]
    schedule.builder.compute(results, [*axes, t], [t])
    return {}


def _outermost(roots: Sequence[Term]) -> list[Term]:
    """Gives the states and the reductions that lie inside no other."""
    around = subterms(roots, lambda x: not isinstance(x, Iterate | Reduce))
    parts = dict.fromkeys([*roots, *(argument for x in around for argument in x.args)])
    return [x for x in parts if isinstance(x, Iterate | Reduce)]


def _axis_of(state: Iterate) -> Term | None:
    """Gives the variable along which it takes one step at a time, forwards or backwards."""
    for t in state.position.free - state.recurrence.free:
        if coefficients(state.position) in ({t: 1}, {t: -1}):
            return t
    return None


def _is_forwards(state: Iterate, t: Term) -> bool:
    return coefficients(state.position)[t] == 1


def _last(states: Term, t: Term) -> Term:
    """Picks it out as a sum of one term, which a GPU adds at twice the rate of a maximum."""
    return Reduce(states.dtype, "add", indices.at_least(of(t), t.high), states, (t,))


def _scanning(
    schedule: "Schedule", t: Term, lasts: Mapping[Term, Iterate]
) -> Callable[[Term], Term]:
    """Gives a function that makes scans of the states along `t`, and picks out the `lasts` of
    those. It reads other states, and all reductions, from memory."""

    def rule(term: Term) -> Term | None:
        if isinstance(term, Reduce):
            return schedule.in_memory(term)
        if not isinstance(term, Iterate):
            return None
        if term in lasts:
            return _last(change(lasts[term]), t)
        if not term.position.free:
            return change(_at_one_place(schedule, term))
        if _axis_of(term) is not t or not _is_forwards(term, t):
            return _stored(schedule, term)
        lead, (gain, added) = indices.offset(term.position), _step(term)
        initial = term.recurrence.initial
        if assumptions.decide(lead - 1):
            initial = Iterate(term.dtype, term.recurrence, number(lead - 1))
        elif assumptions.decide(-lead - 1):
            has_begun = indices.nonneg(term.position)
            gain = values.select(has_begun, gain, values.constant(1, gain.dtype))
            added = values.select(has_begun, added, values.constant(-0.0, added.dtype))
        gain, added, initial = (change(schedule.known(x)) for x in (gain, added, initial))
        if t not in gain.free | added.free:  # nothing else would say how many steps there are
            added = Select(added.dtype, Nonneg(of(t)), added, added)
        return States(term.dtype, gain, added, initial)

    change = values.rewriting(rule)
    return change


def _step(state: Iterate) -> tuple[Term, Term]:
    """Gives the gain and the term of the step that leads to it."""
    place = values.substitution({state.recurrence.variables[0]: state.position})
    return place(state.recurrence.gain), place(state.recurrence.term)


def _at_one_place(schedule: "Schedule", state: Iterate) -> Term:
    """Gives one state of each line: from where all have been stored, or by picking it out."""
    place, dtype = indices.offset(state.position), state.dtype
    if place == 0:
        gain, term = _step(state)
        wide = max(gain.dtype, dtype, key=lambda x: x.itemsize)
        parts = (values.cast(x, wide) for x in (gain, state.recurrence.initial, term))
        return values.cast(values.apply("fma", wide, *parts), dtype)
    (j,) = state.recurrence.variables
    t = variable("step", extent(j))
    for step in (of(t), flipping([t])(of(t))):
        if is_view(held := schedule.known(Iterate(dtype, state.recurrence, step))):
            return values.substitute(held, {t: values.substitute(step, {t: state.position})})
    if not assumptions.assume(place):
        raise CannotRewrite("it uses a state of a recurrence that has taken no step")
    t = variable("sum", place + 1, Place(place_of(j).number, 1))
    return _last(Iterate(dtype, state.recurrence, of(t)), t)


def _stored(schedule: "Schedule", state: Iterate) -> Term:
    """Gives the element, of a temporary that holds every state that may be meant."""
    if not state.position.free:
        return schedule.in_memory(state)
    recurrence, launch = state.recurrence, schedule.builder.launch
    (j,) = recurrence.variables
    nbytes = volume([j, *recurrence.free]) * state.dtype.itemsize
    is_large = assumptions.is_worthwhile(nbytes - 2 * sum(map(launch.nbytes, launch.buffers)) - 1)
    if is_large and example(extent(j)) > MOST_UNROLLED:
        raise CannotRewrite(
            f"as a scan, its recurrence would store {example(nbytes):,} bytes of states that the "
            "kernel only sums or samples, which is over twice its arguments and would be slower"
        )
    loads = (x for x in find([recurrence], Load) if j in x.free and len(x.free) > 1)
    weights = next(
        ({v: abs(a) for v, a in indices.weights_of(x.address).items()} for x in loads), {}
    )
    is_innermost = weights.get(j) == min(weights.values(), default=0)
    t = variable("step", extent(j), Place(_INNERMOST if is_innermost else -1))
    whole = schedule.in_memory(Iterate(state.dtype, recurrence, of(t)))
    return values.substitute(whole, {t: state.position})
