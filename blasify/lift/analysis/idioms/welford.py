"""Welford's running mean, variance and covariance, which become two passes.

    d = x[k] - mean;  mean += d / (k + 1);  m2 += d * (x[k] - mean);
    ->    mean = sum(x[k] for k) / n;  m2 = sum((x[k] - mean) ** 2 for k)

With N for the new count, N * mean gains x, and m2 gains (x - mean)^2 * (N - 1) / N.
"""

from contextlib import suppress
from itertools import combinations_with_replacement
from typing import NamedTuple

from blasify.lift.analysis.dataflow import Carried
from blasify.lift.analysis.idioms import algebra
from blasify.lift.analysis.idioms.algebra import Expansion, Polynomial, TooLarge, number, symbol
from blasify.lift.analysis.idioms.loop import Loop, Span, mentions
from blasify.lift.symbolic import indices, values
from blasify.lift.symbolic.terms import Index, Term, data_in, memoised
from blasify.problems.dtypes import FLOAT32, FLOAT64

NOTE = (
    "Welford's mean and variance are taken in two passes, with the mean summed in float64; an "
    "infinity may give an infinite mean in place of NaN"
)
_NEW = symbol("count")
_OLD = _NEW - number(1)


class _Mean(NamedTuple):
    carried: Carried
    sample: Term
    when: Term
    counter: Term  # an index that steps by 1, or the cell that counts
    lead: int  # of the new count over `counter`


def closed_form(loop: Loop, carried: Carried, span: Span) -> Term | None:
    end = loop.cells[carried].end
    if carried.dtype not in (FLOAT32, FLOAT64) or not _divisors(end):
        return None
    found = None
    with suppress(TooLarge):
        if mean := _mean(loop, carried):
            found = _mean_value(loop, mean, span)
        elif span is Span.ALL:
            means = filter(None, (_mean(loop, x) for x in loop.partners(end) if x is not carried))
            pairs = combinations_with_replacement(list(means), 2)
            found = next(filter(None, (_moment(loop, carried, *pair) for pair in pairs)), None)
    if found is not None:
        loop.note(NOTE)
    return found


def _divisors(term: Term) -> list[Term]:
    return [x.args[-1] for x in data_in(term) if x.op in ("divide", "reciprocal")]


def _expansion(roots: list[Term], counter: Term, count: Polynomial, *cells: Carried) -> Expansion:
    """`count` is what `counter` stands for."""
    known = {cell.term: symbol(cell.term) for cell in cells} | {counter: count}
    for part in data_in(*roots):
        if isinstance(part, Index) and isinstance(counter, Index) and part.dtype.itemsize >= 4:
            if (gap := indices.known(indices.minus(part.exact, counter.exact))) is not None:
                known[part] = count + number(gap)
        elif part.op == "add" and part.dtype.kind in "iu" and counter in part.args:
            steps = [values.value_of(x) for x in part.args if x is not counter]
            if steps == [1]:
                known[part] = count + number(1)
    return Expansion(known)


def _counts(loop: Loop, counter: Term, carried: Carried, when: Term) -> bool:
    """Whether `counter` grows by 1 from each pass in which `when` holds to the next."""
    k = loop.counter
    if isinstance(counter, Index):
        rest = indices.minus(counter.exact, indices.of(k))
        is_wide = counter.dtype.itemsize >= 4
        return is_wide and k not in rest.free and when.is_index and loop.is_falling(when)
    cell = next((x for x in loop.cells if x.term is counter), None)
    if cell is None or cell.dtype.itemsize < 4:
        return False
    other, value = loop.update(cell)
    steps = _expansion([value], counter, symbol(counter))(value) == symbol(counter) + number(1)
    return steps and loop.shared_guard(carried, when, cell, other) is not None


@memoised
def _mean(loop: Loop, carried: Carried) -> _Mean | None:
    (when, value), start = loop.update(carried), carried.term
    if (
        carried.dtype not in (FLOAT32, FLOAT64)
        or not mentions(value, carried)
        or mentions(when, carried)
    ):
        return None
    for divisor in _divisors(value):
        for counter in (x for x in data_in(divisor) if x is not start):
            if not _counts(loop, counter, carried, when):
                continue
            lead = (
                _expansion([divisor], counter, symbol(counter))(divisor) - symbol(counter)
            ).value
            if lead is None or lead.denominator != 1:
                continue
            expand = _expansion([value], counter, _NEW - number(int(lead)), carried)
            gain = _NEW * expand(value) - _OLD * symbol(start)
            sample = None if gain.uses(start, "count") else algebra.as_term(gain, start)
            if sample is not None:
                return _Mean(carried, sample, when, counter, int(lead))
    return None


def _counts_of(loop: Loop, mean: _Mean, span: Span) -> tuple[Term, Term]:
    """Gives how many samples there were before the loop, and how many there are now."""
    if isinstance(mean.counter, Index):
        first = values.substitute(mean.counter.exact, {loop.counter: indices.number(0)})
        before = values.cast(
            values.typed(indices.plus(first, mean.lead - 1), mean.counter.dtype), FLOAT64
        )
    else:
        first = next(x.initial for cell, x in loop.cells.items() if cell.term is mean.counter)
        before = _add(values.cast(first, FLOAT64), values.constant(mean.lead - 1, FLOAT64))
    return before, _add(before, values.cast(loop.count(mean.when, span), FLOAT64))


def _add(a: Term, b: Term) -> Term:
    return values.combine("add", (a, b), a.dtype)


def _times(count: Term, term: Term) -> Term:
    return (
        count if values.value_of(count) == 0 else values.apply("multiply", term.dtype, count, term)
    )


def _mean_value(loop: Loop, mean: _Mean, span: Span) -> Term | None:
    initial, (before, count) = loop.cells[mean.carried].initial, _counts_of(loop, mean, span)
    if (values.value_of(before) or 0) < 0:
        return None
    total = loop.reduce("add", values.cast(mean.sample, FLOAT64), mean.when, span)
    total = _add(_times(before, values.cast(initial, FLOAT64)), total)
    value = values.cast(values.apply("divide", FLOAT64, total, count), initial.dtype)
    return values.select(loop.ever(mean.when, span), value, initial)


def _moment(loop: Loop, carried: Carried, a: _Mean, b: _Mean) -> Term | None:
    """Gives a sum of products of deviations, or their mean."""
    (when, value), start, dtype = loop.update(carried), carried.term, carried.dtype
    guard = loop.shared_guard(carried, when, a.carried, a.when)
    if guard is None or a[2:] != b[2:] or not a.carried.dtype == b.carried.dtype == dtype:
        return None
    expand = _expansion([value], a.counter, _NEW - number(a.lead), carried, a.carried, b.carried)
    first, second = (expand(x.sample) - symbol(x.carried.term) for x in (a, b))
    gain, new = first * second * _OLD, _NEW * expand(value)
    is_sum = new - _NEW * symbol(start) == gain
    if not is_sum and _NEW * (new - _OLD * symbol(start)) != gain:
        return None
    centres = [_mean_value(loop, x, Span.ALL) for x in (a, b)]

    def product(terms: list[Term]) -> Term:
        pairs = zip(terms, filter(None, centres), strict=True)
        return values.apply(
            "multiply", dtype, *(values.apply("subtract", dtype, *x) for x in pairs)
        )

    if None in centres:
        return None
    initial = loop.cells[carried].initial
    before, count = (values.cast(x, dtype) for x in _counts_of(loop, a, Span.ALL))
    shift = _times(before, product([loop.cells[x.carried].initial for x in (a, b)]))
    total = _add(shift, loop.reduce("add", product([a.sample, b.sample]), guard))
    if is_sum:
        return _add(initial, total)
    total = values.apply("divide", dtype, _add(_times(before, initial), total), count)
    return values.select(loop.ever(guard), total, initial)
