"""Finds a running minimum or maximum, however it is spelled, by what a pass does in each order of
the new value and the held one.

    low = fminf(low, d);  if (low == d) at = k;    where d < low    ->    low = d;  at = k;
"""

import math
from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

import numpy as np

from blasify.lift.analysis.dataflow import Carried
from blasify.lift.analysis.idioms.loop import Loop, is_equivalent, mentions
from blasify.lift.symbolic import values
from blasify.lift.symbolic.indices import FALSE
from blasify.lift.symbolic.terms import Term, data_in, memoised
from blasify.problems.dtypes import BOOL, DType

_TESTS = "less", "less_equal", "greater", "greater_equal", "equal", "not_equal", "isnan"
_PICKS = "fmin", "fmax", "minimum", "maximum"


class Order(Enum):
    """Numbers that stand for the new value and the held one, where the least is sought."""

    BETTER = 0, 1
    TIED = 1, 1
    WORSE = 2, 1
    NEW_NAN = math.nan, 1
    HELD_NAN = 1, math.nan
    BOTH_NAN = math.nan, math.nan


class Extremum(NamedTuple):
    """In each pass where `when` holds, `carried` takes `candidate` if that is better."""

    carried: Carried
    candidate: Term
    is_greatest: bool
    when: Term
    takes: frozenset[Order] = frozenset()

    @property
    def orders(self) -> list[Order]:
        return list(Order)[: 6 if values.is_float(self.carried.dtype) else 3]

    @property
    def spreads_nan(self) -> bool:
        return Order.NEW_NAN in self.takes and Order.HELD_NAN not in self.takes

    @property
    def operator(self) -> str:
        skips_nan = values.is_float(self.carried.dtype) and not self.spreads_nan
        return _PICKS[self.is_greatest + 2 * (not skips_nan)]

    def under(self, order: Order) -> Callable[[Term], Term]:
        return deciding(self.candidate, self.carried.term, self.is_greatest, order)


def deciding(new: Term, held: Term, is_greatest: bool, order: Order) -> Callable[[Term], Term]:
    """Gives a function that decides every comparison of the two."""
    sign = -1 if is_greatest else 1
    numbers = {new: sign * order.value[0], held: sign * order.value[1]}

    def rule(term: Term) -> Term | None:
        if term.op not in _TESTS + _PICKS:
            return None
        args = [change(argument) for argument in term.args]
        pair = [_narrow(argument, held.dtype) for argument in args]
        if not numbers.keys() >= set(pair):
            return None
        result = getattr(np, term.op)(*(numbers[x] for x in pair))
        if term.op in _TESTS:
            return values.constant(result, BOOL)
        is_held = held in pair and np.array_equal(result, numbers[held], equal_nan=True)
        return args[pair.index(held if is_held else new)]

    change = values.rewriting(rule)
    return change


def _narrow(term: Term, dtype: DType) -> Term:
    """Undoes conversions from `dtype` that change no value."""
    while (
        term.dtype != dtype and term.op == "cast" and values.holds(term.dtype, term.args[0].dtype)
    ):
        term = term.args[0]
    return term


@memoised
def find(loop: Loop, carried: Carried) -> Extremum | None:
    start, end = carried.term, loop.cells[carried].end
    pairs = (
        {_narrow(argument, start.dtype) for argument in term.args}
        for term in data_in(end)
        if term.op in _TESTS + _PICKS
    )
    rivals = {x for pair in pairs if start in pair for x in pair if not mentions(x, carried)}
    if len(rivals) != 1 or (candidate := rivals.pop()).dtype != start.dtype or start.dtype == BOOL:
        return None
    for is_greatest in (False, True):
        found = Extremum(carried, candidate, is_greatest, FALSE)
        updates = {order: loop.update(carried, found.under(order)) for order in found.orders}
        when = updates[Order.BETTER].when
        taken = {order: x for order, x in updates.items() if x.when is not FALSE}
        if Order.BETTER not in taken or Order.WORSE in taken or mentions(when, carried):
            continue
        given = loop.cells[carried].given
        if all(x.value is candidate and is_equivalent(x.when, when, given) for x in taken.values()):
            return found._replace(when=when, takes=frozenset(taken))
    return None
