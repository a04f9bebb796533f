"""A loop whose first pass only starts its cells off.

if (k == 0 || x[k] < low) low = x[k];    ->    low = x[0], and a minimum over 1 <= k
if (at < 0 || x[k] < low) at = k;        ->    the same, since only the first pass sees `at` < 0
"""

import numpy as np

from blasify.lift.analysis.dataflow import Carried, Recurrent
from blasify.lift.analysis.idioms.loop import Loop, Span, update_in
from blasify.lift.symbolic import assumptions, facts, indices, values
from blasify.lift.symbolic.indices import TRUE, both, number, of
from blasify.lift.symbolic.terms import (
    Constant,
    Index,
    Nonneg,
    Term,
    Unknown,
    data_in,
    memoised,
    subterms,
)
from blasify.problems.dtypes import BOOL

_TESTS = "less", "less_equal", "greater", "greater_equal", "equal", "not_equal"


def replace_sentinels(loop: Loop) -> None:
    """Turns each test that only tells the first pass from the others into one of the counter."""
    is_first, changes = indices.below(of(loop.counter), 1), {}
    for carried, cell in loop.cells.items():
        if carried.dtype.kind not in "bi" or values.value_of(cell.initial) is None:
            continue
        start = carried.term
        for test in data_in(*(x.end for x in loop.cells.values())):
            is_test = (
                test.op in _TESTS and test.args[0] is start and isinstance(test.args[1], Constant)
            )
            if not (is_test or (test is start and start.dtype == BOOL)):
                continue
            first = values.replace(test, {start: cell.initial})
            is_set, second = update_in(values.replace(cell.end, {test: first}), start)
            is_spent = all(
                {values.replace(test, {start: x}) for x in _samples(test, value)}
                == {indices.negation(first)}
                for value in (second, loop.update(carried).value)
            )
            if is_set is TRUE and is_spent and loop.is_falling(cell.runs):
                changes[test] = is_first if first is TRUE else indices.negation(is_first)
    for carried, cell in loop.cells.items() if changes else ():
        loop.cells[carried] = cell._replace(end=values.replace(cell.end, changes))


def _samples(test: Term, value: Term) -> list[Term]:
    """Gives constants such that, if `test` agrees on those, it does on all that `value` may be."""
    if not isinstance(value, Index):
        return [value] if values.value_of(value) is not None else []
    low, most = value.exact.low, int(np.iinfo(value.dtype).max)
    if not isinstance(low, int) or values.value_of(test.args[1]) > low:
        return []
    fits = assumptions.assume(most - value.exact.high)
    return [values.constant(x, value.dtype) for x in (low, most)] if fits else []


def closed_form(loop: Loop, carried: Carried, span: Span) -> Term | None:
    cell, k = loop.cells[carried], loop.counter
    is_later = indices.at_least(of(k), 1)
    tests = {x for x in subterms([cell.end]) if isinstance(x, Nonneg) and x.free == {k}}
    if span is Span.THROUGH or all(facts.decide(x, is_later) is x for x in tests):
        return None
    if not loop.assume_a_pass():
        return None
    if isinstance(value := _rest(loop, len(loop.cells)).value(carried, span), Unknown):
        return None if value.error is carried.error else value
    return value if span is Span.ALL else values.select(is_later, value, cell.initial)


@memoised
def _rest(loop: Loop, count: int) -> Loop:
    """Gives the loop from its second pass on, once it has `count` cells."""
    k, is_later = loop.counter, indices.at_least(of(loop.counter), 1)
    at_first, later = values.substitution({k: number(0)}), facts.simplifier(is_later)

    def initial(term: Term) -> Term | None:
        if isinstance(term, Recurrent) and term.cell in loop.cells:
            return term.moved(loop.cells[term.cell].initial)
        return None

    idioms = [idiom for idiom in loop.idioms if idiom is not closed_form]
    rest = Loop(k, loop.last, idioms, loop.note, loop.elsewhere)
    rest.runs, started = loop.runs, values.rewriting(initial)
    for carried, cell in list(loop.cells.items()):
        first = loop.resolved(started(at_first(cell.end)))
        rest.cells[carried] = cell._replace(
            initial=values.select(at_first(cell.runs), first, cell.initial),
            end=later(cell.end),
            runs=both(cell.runs, is_later),
        )
    return rest
