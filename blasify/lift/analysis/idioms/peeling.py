"""A loop whose first pass only starts its cells off.

if (k == 0 || x[k] < low) low = x[k];    ->    low = x[0], and a minimum over 1 <= k
"""

from blasify.lift.analysis.dataflow import Carried, Recurrent
from blasify.lift.analysis.idioms.loop import Loop, Span
from blasify.lift.symbolic import facts, indices, values
from blasify.lift.symbolic.indices import both, number, of
from blasify.lift.symbolic.terms import Nonneg, Term, Unknown, memoised, subterms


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
