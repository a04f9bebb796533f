"""A minimum or maximum, and what is carried along with it: its position, or any other payload.

    if (d[k] < low) { low = d[k]; at = k; }

    ->    m = fmin(d[k] for k);  at = m < low ? minimum(k for k if d[k] == m) : at

Ties, NaNs and the initial values give what they give in the loop.
"""

from collections.abc import Callable

from blasify.lift.analysis.dataflow import Carried
from blasify.lift.analysis.idioms import ordering, positions
from blasify.lift.analysis.idioms.loop import Loop, Span, index_part, mentions
from blasify.lift.analysis.idioms.ordering import Extremum, Order
from blasify.lift.analysis.idioms.reduction import NAN_NOTE
from blasify.lift.symbolic import indices, values
from blasify.lift.symbolic.indices import FALSE, both, conjuncts, either, negation
from blasify.lift.symbolic.terms import Reduce, Term, data_in
from blasify.problems.dtypes import BOOL

_NANS = Order.NEW_NAN, Order.HELD_NAN, Order.BOTH_NAN


def closed_form(loop: Loop, carried: Carried, span: Span) -> Term | None:
    """Gives the extremum itself."""
    found = ordering.find(loop, carried)
    if found is None:
        return None
    if {Order.NEW_NAN, Order.HELD_NAN} <= found.takes and not _forgive_nans(loop, carried):
        return None
    initial, best = (
        loop.cells[carried].initial,
        loop.reduce(found.operator, found.candidate, found.when, span),
    )
    total = values.combine(found.operator, (initial, best), carried.dtype)
    keeps_nan = found.operator.startswith("f") and Order.HELD_NAN not in found.takes
    return values.select(_is_nan(initial), initial, total) if keeps_nan else total


def payload(loop: Loop, carried: Carried, span: Span) -> Term | None:
    """Gives what is set in the passes that find a better value."""
    if span is not Span.ALL or not positions.can_pick(carried.dtype):
        return None
    for partner in loop.partners(loop.cells[carried].end):
        found = None if partner is carried else ordering.find(loop, partner)
        if found and (result := _payload(loop, carried, found)):
            return result
    return None


def _payload(loop: Loop, carried: Carried, found: Extremum) -> Term | None:
    updates = {order: loop.update(carried, found.under(order)) for order in found.orders}
    taken = {order: x for order, x in updates.items() if x.when is not FALSE}
    if Order.BETTER not in taken or Order.WORSE in taken:
        return None
    guards = {loop.shared_guard(carried, x.when, found.carried, found.when) for x in taken.values()}
    when, first = guards.pop(), loop.cells[found.carried].initial
    if (
        when is None
        or guards
        or any(mentions(x.value, carried, found.carried) for x in taken.values())
    ):
        return None
    value, if_nan = taken[Order.BETTER].value, taken.get(Order.NEW_NAN, taken[Order.BETTER]).value
    for order, update in taken.items():
        if update.value is not (if_nan if order in (Order.NEW_NAN, Order.BOTH_NAN) else value):
            return None
    if not _nans_are_plain(found, set(taken), first) and (
        found.spreads_nan or not _forgive_nans(loop, carried, found.carried)
    ):
        return None

    best = loop.reduce(found.operator, found.candidate, when)
    wanted, is_last = indices.on_data(when), Order.TIED in taken
    masked = values.select(wanted, found.candidate, values.identity(found.operator, best.dtype))
    masked, wanted = loop.resolved(masked), loop.resolved(wanted)
    beats = values.apply(
        ("less", "greater")[found.is_greatest] + "_equal" * is_last, BOOL, best, first
    )
    hits = values.apply("equal", BOOL, masked, best)
    if not found.operator.startswith("f"):  # a candidate may equal the identity
        hits, beats = both(wanted, hits), both(beats, loop.ever(when)) if is_last else beats
    elif Order.HELD_NAN in taken:
        beats = either(beats, both(_is_nan(first), negation(_is_nan(best))))

    def pick(value: Term, hits: Term, is_last: bool, test: Callable[[Term, Term], Term]) -> Term:
        value, guard = loop.resolved(value), index_part(when)
        for inner in data_in(value):
            if whole := _hits_within(inner, masked, best, found.operator, is_last, test):
                assert isinstance(inner, Reduce)
                return positions.pick_nested(loop.counter, guard, whole, value, inner)
        return positions.pick(loop.counter, guard, hits, value, is_last)

    equal = pick(value, hits, is_last, lambda x, m: values.apply("equal", BOOL, x, m))
    result = values.select(beats, equal, loop.cells[carried].initial)
    if not found.spreads_nan:
        return result
    is_last = Order.BOTH_NAN in taken
    has_nan = _is_nan(best) if is_last else both(_is_nan(best), negation(_is_nan(first)))
    return values.select(
        has_nan, pick(if_nan, _is_nan(masked), is_last, lambda x, _: _is_nan(x)), result
    )


def _hits_within(
    inner: Term,
    candidate: Term,
    best: Term,
    operator: str,
    is_last: bool,
    test: Callable[[Term, Term], Term],
) -> Term | None:
    """If `inner` is where an inner loop found `candidate`, gives its test for `best`."""
    hits = positions.hits_of(inner, is_last)
    if hits is None or not isinstance(inner, Reduce):
        return None
    for part in conjuncts(hits):
        own = part.args[0] if part.op else part
        is_test = own.dtype == best.dtype and part is test(own, candidate)
        if is_test and values.reduce(operator, inner.variables, inner.guard, own) is candidate:
            return both(*(test(own, best) if x is part else x for x in conjuncts(hits)))
    return None


def _is_nan(term: Term) -> Term:
    return values.apply("isnan", BOOL, term)


def _nans_are_plain(found: Extremum, taken: set[Order], first: Term) -> bool:
    """Whether the payload goes with the extremum where there are NaNs."""
    own, others = taken.intersection(_NANS), found.takes.intersection(_NANS)
    if found.spreads_nan:
        return Order.NEW_NAN in own and Order.HELD_NAN not in own
    if Order.NEW_NAN in own | others:
        return False
    return own == others - {Order.BOTH_NAN} or _is_nan(first) is FALSE


def _forgive_nans(loop: Loop, *cells: Carried) -> bool:
    """Declares that NaNs are skipped, unless the source has given them a thought."""
    parts = data_in(*(loop.cells[carried].end for carried in cells))
    if any(
        x.op == "isnan" or (x.dtype == BOOL and x.op and len(set(x.args)) < len(x.args))
        for x in parts
    ):
        return False
    if any(repr(values.value_of(loop.cells[carried].initial)) == "nan" for carried in cells):
        return False
    loop.note(NAN_NOTE)
    return True
