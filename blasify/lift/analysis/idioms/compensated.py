"""A sum that carries its rounding error beside it, as Kahan's, Neumaier's and Knuth's do.

    y = x[k] - c;  t = s + y;  c = (t - s) - y;  s = t;    ->    s = sum((double)x[k] for k)

In exact arithmetic `c` gains nothing, and with `t` as it is rounded, s - c or s + c is a plain sum.
"""

from contextlib import suppress
from typing import NamedTuple

from blasify.lift.analysis.dataflow import Carried
from blasify.lift.analysis.idioms import algebra
from blasify.lift.analysis.idioms.algebra import Expansion, TooLarge, number, symbol
from blasify.lift.analysis.idioms.loop import Loop, Span
from blasify.lift.symbolic import values
from blasify.lift.symbolic.terms import Term, data_in, memoised
from blasify.problems.dtypes import FLOAT32, FLOAT64

NOTE = (
    "a compensated sum is taken as a plain sum in float64. That is no less accurate for float32, "
    "but for float64 it loses the compensation; with an infinity it may give that in place of NaN"
)


class _Pair(NamedTuple):
    total: Carried
    error: Carried
    sign: int  # with which the error adds to the total
    feeds_back: bool  # each pass takes the error into the total, as in Kahan's
    step: Term
    when: Term


def closed_form(loop: Loop, carried: Carried, span: Span) -> Term | None:
    if carried.dtype not in (FLOAT32, FLOAT64) or not (pair := _pairs(loop).get(carried)):
        return None
    loop.note(NOTE)
    dtype, first, lost = carried.dtype, *(loop.cells[x].initial for x in pair[:2])
    parts = [values.cast(first, FLOAT64), loop.reduce("add", pair.step, pair.when, span)]
    if pair.feeds_back and values.value_of(lost) != 0:
        parts.insert(1, _signed(values.cast(lost, FLOAT64), pair.sign))
    whole = values.combine("add", parts, FLOAT64)
    value = values.cast(whole, dtype)
    if carried is pair.error:
        # An outer loop sees the same idiom in this, and s + c keeps all that was summed.
        rest = values.apply("subtract", FLOAT64, whole, values.cast(value, FLOAT64))
        rest = values.cast(_signed(rest, pair.sign), dtype)
        rest = values.constant(0, dtype) if dtype == FLOAT64 else rest
        value = rest if pair.feeds_back else values.combine("add", (lost, rest), dtype)
    if pair.feeds_back and values.value_of(lost) != 0:
        return values.select(loop.ever(pair.when, span), value, loop.cells[carried].initial)
    return value


def _signed(term: Term, sign: int) -> Term:
    return term if sign > 0 else values.apply("negative", term.dtype, term)


@memoised
def _pairs(loop: Loop) -> dict[Carried, _Pair]:
    found = {}
    for error in list(loop.cells):
        for total in loop.partners(loop.cells[error].end):
            if total is not error and total.dtype == error.dtype in (FLOAT32, FLOAT64):
                with suppress(TooLarge):
                    if pair := _match(loop, total, error):
                        found[total] = found[error] = pair
    return found


def _match(loop: Loop, total: Carried, error: Carried) -> _Pair | None:
    (when, rounded), (other, lost) = loop.update(total), loop.update(error)
    if not any(part.op in ("subtract", "negative") for part in data_in(lost)):
        return None
    s, c, exact = total.term, error.term, Expansion.over(total.term, error.term)
    gain = exact(lost)
    if gain and gain != symbol(c):
        return None
    feedback, step = (exact(rounded) - symbol(s)).split(c)
    guard = loop.shared_guard(total, when, error, other)
    if guard is None or step.uses(s, c) or loop.shared_guard(error, other, total, when) is None:
        return None
    if any(x is s or x is c for x in data_in(guard)):
        return None
    share, _ = Expansion.over(s, c, rounded)(lost).split(rounded)
    sign = -int(share.value or 0)
    if sign not in (1, -1) or feedback != number(0 if gain else sign):
        return None
    term = algebra.as_term(step, values.constant(0, FLOAT64))
    return _Pair(total, error, sign, not gain, term, guard) if term else None
