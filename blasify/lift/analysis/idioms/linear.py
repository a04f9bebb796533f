"""A first-order linear recurrence: each pass scales a float and adds to it.

for (k = 0; k < n; k++) y[k] = s += rate * (x[k] - s);
->    y[k] = Iterate(FirstOrder(gain = 1 - rate, term = rate * x[j], initial = s), k)
"""

from typing import NamedTuple

from blasify.lift.analysis.dataflow import Carried
from blasify.lift.analysis.idioms.loop import Loop, Span
from blasify.lift.symbolic import facts, indices, values
from blasify.lift.symbolic.assumptions import example
from blasify.lift.symbolic.indices import FALSE, TRUE, either, number, of
from blasify.lift.symbolic.sizes import Size
from blasify.lift.symbolic.terms import (
    FirstOrder,
    Iterate,
    Select,
    Term,
    Unknown,
    data_in,
    extent,
    find,
    memoised,
    spend,
    variable,
)
from blasify.problems.dtypes import FLOAT32, FLOAT64, DType

NOTE = (
    "a recurrence is multiplied out as `gain * state + term` and may run as a scan, so its errors "
    "go by the terms times the gains since; a state that overflows or underflows may come back "
    "into range, and an infinity may be NaN or the reverse"
)
RESET_NOTE = (
    "where a recurrence starts afresh its state is multiplied by 0, so a NaN or an infinity lasts"
)
_MOST_STORES = 8  # of a loop that is better unrolled, since one pass then makes them all


class _Linear(NamedTuple):
    """It is gain * state + term. None is a part that is absent, which is not multiplied by 0."""

    gain: Term | None
    term: Term | None
    keeps: Term  # whether the state is used at all


def closed_form(loop: Loop, carried: Carried, span: Span) -> Term | None:
    k, dtype = loop.counter, carried.dtype
    is_stored = loop.has_outputs and example(extent(k)) > _MOST_STORES
    if dtype not in (FLOAT32, FLOAT64) or not (loop.is_long or is_stored):
        return None
    initial, end, runs, _ = loop.cells[carried]
    found = _linear(values.select(runs, end, carried.term), carried.term)
    if found is None or found.gain is None or not loop.assume_a_pass():
        return None
    is_fresh = facts.implies(indices.same(of(k), 0), indices.negation(found.keeps))
    first = values.constant(0, dtype) if is_fresh else initial  # which may be unset, or a NaN
    j = _step_of(carried, extent(k))
    gain, term = (
        values.substitute(loop.resolved(x), {k: of(j)})
        for x in (found.gain, values.cast(found.term or _nothing(dtype), dtype))
    )
    if find([gain, term], Unknown):
        return None
    loop.note(NOTE)
    if not facts.implies(indices.at_least(of(k), int(is_fresh)), found.keeps):
        loop.note(RESET_NOTE)
    return _state(FirstOrder(dtype, gain, term, first, (j,)), initial, k, 1, span)


def nested(loop: Loop, carried: Carried, span: Span) -> Term | None:
    """Each pass goes on with the state through an inner loop, so the two are one longer loop."""
    (initial, end, runs, _), k, dtype = loop.cells[carried], loop.counter, carried.dtype
    if not isinstance(end, Iterate) or end.recurrence.initial is not carried.term:
        return None
    inner = end.recurrence
    (j,), length = inner.variables, extent(inner.variables[0])
    if end.position is not number(j.high) or not loop.assume_a_pass():
        return None
    step = of(_step_of(carried, extent(k) * length))
    place = values.substitution(
        {k: indices.floor(step, length), j: indices.remainder(step, length)}
    )
    gain, term = (
        place(loop.resolved(values.select(runs, x, idle)))
        for x, idle in (
            (inner.gain, values.constant(1, inner.gain.dtype)),
            (inner.term, _nothing(dtype)),
        )
    )
    if find([gain, term], Unknown):
        return None
    return _state(FirstOrder(dtype, gain, term, initial, step.args), initial, k, length, span)


def _state(recurrence: FirstOrder, initial: Term, k: Term, steps: Size, span: Span) -> Term:
    """Gives a cell's value, where each pass takes so many `steps` of the recurrence."""
    done = number(extent(k)) if span is Span.ALL else indices.plus(of(k), int(span is Span.THROUGH))
    state = Iterate(recurrence.dtype, recurrence, indices.minus(indices.scaled(done, steps), 1))
    return (
        values.select(indices.at_least(of(k), 1), state, initial) if span is Span.BEFORE else state
    )


@memoised
def _step_of(carried: Carried, steps: Size) -> Term:
    """Each cell has one variable, so that all its values are of one recurrence."""
    return variable("step", steps)


def _nothing(dtype: DType) -> Term:
    return values.constant(-0.0, dtype)


def _linear(value: Term, state: Term) -> _Linear | None:
    """Gives None unless `value` is linear in `state`."""
    forms: dict[Term, _Linear] = {}
    for term in data_in(value):
        if term is state:
            forms[term] = _Linear(values.constant(1, state.dtype), None, TRUE)
        elif not forms.keys().isdisjoint(term.args):
            spend(1)
            parts = [forms.get(x) or _Linear(None, x, FALSE) for x in term.args]
            is_wide = term.dtype in (state.dtype, FLOAT64)
            if not is_wide or (form := _applied(term, parts)) is None:
                return None
            forms[term] = form
    return forms.get(value)


def _applied(term: Term, parts: list[_Linear]) -> _Linear | None:
    dtype, first = term.dtype, parts[0]
    if isinstance(term, Select):  # its condition is no float, so it does not use the state
        test, (then, otherwise) = term.condition, parts[1:]
        gains = [x.gain or values.constant(0, dtype) for x in (then, otherwise)]
        widest = max((x.dtype for x in gains), key=lambda x: x.itemsize)
        return _Linear(
            values.select(test, *(values.cast(x, widest) for x in gains)),
            values.select(test, *(x.term or _nothing(dtype) for x in (then, otherwise))),
            values.select(test, then.keeps, otherwise.keeps),
        )
    match term.op:
        case "cast":
            return first._replace(term=first.term and values.cast(first.term, dtype))
        case "negative":
            return _negative(first)
        case "add" | "subtract":
            return _sum(first, parts[1] if term.op == "add" else _negative(parts[1]))
        case "divide" if parts[1].gain is None:
            return _scaled(first, "divide", term.args[1])
        case "multiply" | "fma" if first.gain is None or parts[1].gain is None:
            other = int(first.gain is not None)
            product = _scaled(parts[1 - other], "multiply", term.args[other])
            return _sum(product, parts[2]) if term.op == "fma" else product
    return None


def _of_gains(operator: str, a: Term, b: Term) -> Term:
    """The loop never rounds this. In float32, 1 - rate would lose most of a small rate."""
    if operator == "multiply" and abs(values.value_of(a) or 0) == 1:
        return values.apply(operator, b.dtype, values.cast(a, b.dtype), b)
    return values.apply(operator, FLOAT64, values.cast(a, FLOAT64), values.cast(b, FLOAT64))


def _negative(x: _Linear) -> _Linear:
    gain, term = (part and values.apply("negative", part.dtype, part) for part in (x.gain, x.term))
    return _Linear(gain, term, x.keeps)


def _scaled(x: _Linear, operator: str, factor: Term) -> _Linear:
    term = x.term and values.apply(operator, factor.dtype, x.term, factor)
    return _Linear(x.gain and _of_gains(operator, x.gain, factor), term, x.keeps)


def _sum(x: _Linear, y: _Linear) -> _Linear:
    gain = _of_gains("add", x.gain, y.gain) if x.gain and y.gain else x.gain or y.gain
    term = values.apply("add", x.term.dtype, x.term, y.term) if x.term and y.term else None
    return _Linear(gain, term or x.term or y.term, either(x.keeps, y.keeps))
