"""A value that some passes overwrite: a flag, the last match, or what the pass before has loaded.

if (x[k] > 0) any = 1;                ->    maximum(x[k] > 0 for k) ? 1 : any
now = next;  next = x[k + 1];         ->    now = x[k]
"""

from functools import partial

from blasify.lift.analysis.dataflow import Carried
from blasify.lift.analysis.forwarding import MOST_BUFFERS
from blasify.lift.analysis.idioms import positions
from blasify.lift.analysis.idioms.loop import COUNT, Loop, Span, Update, index_part, mentions
from blasify.lift.symbolic import facts, indices, values
from blasify.lift.symbolic.indices import FALSE, TRUE, both, conjuncts, negation, number, of
from blasify.lift.symbolic.terms import Select, Term, Unknown
from blasify.problems.dtypes import BOOL


def closed_form(loop: Loop, carried: Carried, span: Span) -> Term | None:
    cell, k = loop.cells[carried], loop.counter
    when, value = loop.update(carried)
    if when is FALSE:
        return cell.initial
    if span is Span.THROUGH:
        return None
    if mentions(when, carried) or mentions(value, carried):
        return _bitwise_flag(loop, carried, Update(when, value), span)
    if when.is_index and (k in value.free or loop.is_falling(when)):
        return _previous(loop, carried, Update(when, value), span)
    if k not in value.free and (span is Span.ALL or loop.is_long):
        return values.select(loop.ever(when, span), loop.resolved(value), cell.initial)
    return _last_match(loop, carried, Update(when, value), span)


def _previous(loop: Loop, carried: Carried, update: Update, span: Span) -> Term:
    """The indices alone say which passes set it, and mostly the one before does."""
    cell, k = loop.cells[carried], loop.counter
    own = [x for x in conjuncts(update.when) if x not in conjuncts(loop.runs)]
    steady, varying = (
        both(*(x for x in own if (k in x.free) == wanted)) for wanted in (False, True)
    )
    which = loop.last if span is Span.ALL else indices.minus(of(k), 1)
    moved, has_begun = values.substitution({k: which}), indices.nonneg(which)
    given = both(steady, has_begun, TRUE if span is Span.ALL else loop.runs)
    value = moved(loop.resolved(update.value))
    if (is_set := facts.decide(moved(varying), given)) is not TRUE:
        is_first = loop.is_falling(negation(varying))
        older = cell.initial if is_first else _last_match(loop, carried, update, span)
        value = values.select(is_set, value, older or Unknown(value.dtype, carried.error))
    if span is Span.BEFORE:
        value = _join_prologue(value, cell.initial, k, both(steady, cell.given))
        return values.select(steady, value, cell.initial)
    return values.select(both(has_begun, steady), value, cell.initial)


def _join_prologue(later: Term, initial: Term, k: Term, given: Term) -> Term:
    """Gives one formula for all passes, where the code before the loop has done what one or a
    few more passes would have, as with a prefetch."""
    whole = values.select(indices.at_least(of(k), 1), later, initial)
    start, last = 1, later
    while isinstance(last, Select) and last.condition.free == {k}:
        firsts = (
            n for n in range(2, MOST_BUFFERS + 1) if last.condition is indices.at_least(of(k), n)
        )
        if (first := next(firsts, None)) is None:
            break
        start, last = max(start, first), last.then
    for position in range(start):
        at = values.substitution({k: number(position)})
        known = given if position == 0 else TRUE
        ours, theirs = at(last), at(whole)
        if ours is not theirs and facts.simplify(ours, known) is not facts.simplify(theirs, known):
            return whole
    return last


def _last_match(loop: Loop, carried: Carried, update: Update, span: Span) -> Term | None:
    """A short loop is better unrolled."""
    when, value = update
    if span is not Span.ALL or not loop.is_long or not positions.can_pick(carried.dtype):
        return None
    hits = loop.resolved(indices.on_data(when))
    found = positions.pick(loop.counter, index_part(when), hits, loop.resolved(value), True)
    return values.select(loop.ever(when), found, loop.cells[carried].initial)


def _bitwise_flag(loop: Loop, carried: Carried, update: Update, span: Span) -> Term | None:
    """An integer that is used as a bool, as in `any |= x > 0`, `all = all && x` or `odd = !odd`."""
    (when, value), start, dtype = update, carried.term, carried.dtype
    if span is not Span.ALL or dtype.kind not in "biu" or mentions(when, carried):
        return None
    initial, inner = loop.cells[carried].initial, _uncast(value)
    if inner.op in ("bitwise_or", "bitwise_and", "bitwise_xor") and start in map(
        _uncast, inner.args
    ):
        test = _truth(next((x for x in inner.args if _uncast(x) is not start), start))
        if test is None or mentions(test, carried):
            return None
        if inner.op != "bitwise_and":
            tally = loop.ever if inner.op == "bitwise_or" else partial(_is_odd, loop)
            bit = values.cast(tally(both(when, test)), dtype)
            return values.apply(inner.op, dtype, initial, bit)
        bit = values.cast(negation(loop.ever(both(when, negation(test)))), dtype)
        return values.select(loop.ever(when), values.apply(inner.op, dtype, initial, bit), initial)
    if (test := value if dtype == BOOL else _truth(value)) is None:
        return None
    held = values.cast(start, BOOL)
    zero = values.constant(0, dtype)
    tests = {values.apply("equal", BOOL, start, zero): negation(held)}
    tests[values.apply("not_equal", BOOL, start, zero)] = held
    on, off = (values.replace(values.replace(test, tests), {held: x}) for x in (TRUE, FALSE))
    if mentions(on, carried) or mentions(off, carried):
        return None
    if on is TRUE:
        flag = indices.either(values.cast(initial, BOOL), loop.ever(both(when, off)))
    elif off is FALSE:
        flag = both(values.cast(initial, BOOL), negation(loop.ever(both(when, negation(on)))))
    elif on is negation(off):
        first = values.cast(initial, BOOL)
        flag = values.select(_is_odd(loop, both(when, off)), negation(first), first)
    else:
        return None
    return values.select(loop.ever(when), values.cast(flag, dtype), initial)


def _is_odd(loop: Loop, when: Term) -> Term:
    count = loop.reduce("add", values.constant(1, COUNT), when)
    return values.cast(values.apply("bitwise_and", COUNT, count, values.constant(1, COUNT)), BOOL)


def _uncast(term: Term) -> Term:
    """Without conversions between integer types that keep the bits of the narrowest end."""
    inner, least = term, term.dtype.itemsize
    while inner.op == "cast" and inner.args[0].dtype.kind in "iu":
        inner = inner.args[0]
        least = min(least, inner.dtype.itemsize)
    return inner if least == min(term.dtype.itemsize, inner.dtype.itemsize) else term


def _truth(term: Term) -> Term | None:
    """Gives the test, if an integer is 1 where that holds and 0 elsewhere."""
    term = _uncast(term)
    if term.op == "cast" and term.args[0].dtype == BOOL:
        return term.args[0]
    if isinstance(term, Select):
        then, otherwise = map(_truth, term.args[1:])
        return then and otherwise and values.select(term.condition, then, otherwise)
    return {0: FALSE, 1: TRUE}.get(values.value_of(term))
