"""A delay line in an array, whose elements move along by one place in each pass.

for (i = 7; i > 0; i--) z[i] = z[i - 1];  z[0] = x[k];
->    z[i] = i <= k ? x[k - i] : z[i - k - 1]
"""

from blasify.lift.analysis.dataflow import Carried, Recurrent
from blasify.lift.analysis.idioms.loop import Loop, Span
from blasify.lift.symbolic import facts, indices, values
from blasify.lift.symbolic.indices import FALSE, TRUE, both, conjuncts, either, negation, of
from blasify.lift.symbolic.terms import Nonneg, Select, Term, Unknown, data_in


def closed_form(loop: Loop, carried: Carried, span: Span) -> Term | None:
    cell, k = loop.cells[carried], loop.counter
    if span is not Span.BEFORE or cell.runs is not TRUE or not carried.guards:
        return None
    earlier = values.substitute(cell.end, {k: indices.minus(of(k), 1)})
    held = values.select(indices.at_least(of(k), 1), earlier, cell.initial)
    copies = [x for x in data_in(held) if isinstance(x, Recurrent) and x.cell is carried]
    if len(copies) != 1 or (is_copy := _path_to(copies[0], held)) is None:
        return None
    steps = {
        v: indices.known(indices.minus(x, of(v)))
        for v, x in zip(carried.variables, copies[0].args, strict=True)
    }
    given = indices.common(carried.guards)
    is_copy = facts.as_conjunction(is_copy, given) or is_copy
    if None in steps.values() or not all(isinstance(x, Nonneg) for x in conjuncts(is_copy)):
        return None

    def back(term: Term, count: Term) -> Term:
        moves = {v: indices.plus(of(v), count, step) for v, step in steps.items() if step}
        return values.substitute(term, moves)

    # The chain of copies ends where the first of the conditions that fall along it fails.
    lengths = []
    for gap in (part.args[0] for part in conjuncts(is_copy)):
        slope = indices.known(indices.minus(back(gap, indices.number(1)), gap))
        if slope is None:
            return None
        if slope < 0:
            lengths.append(indices.plus(indices.floor(gap, -slope), 1))
    source = values.replace(held, {copies[0]: Unknown(carried.dtype, carried.error)})
    value = None
    for place, length in enumerate(lengths):
        is_least = both(*(indices.at_least(other, length) for other in lengths[:place]))
        value = (
            values.select(is_least, back(source, length), value) if value else back(source, length)
        )
    if value is None:
        return None
    if not all(indices.nonneg(length) is TRUE for length in lengths) or len(lengths) < len(
        conjuncts(is_copy)
    ):
        value = values.select(is_copy, value, source)
    return facts.simplify(loop.resolved(facts.simplify(value, given)), given)


def _path_to(leaf: Term, term: Term) -> Term | None:
    """Gives the condition on indices under which `term` is `leaf`, unless it computes with it."""
    if term is leaf or leaf not in data_in(term):
        return TRUE if term is leaf else FALSE
    if not isinstance(term, Select) or not term.condition.is_index:
        return None
    then, otherwise = (_path_to(leaf, side) for side in term.args[1:])
    if then is None or otherwise is None:
        return None
    return either(both(term.condition, then), both(negation(term.condition), otherwise))
