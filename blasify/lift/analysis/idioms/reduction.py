"""A sum, a product, a maximum or a minimum, after the loop or so far.

for (k = 0; k < n; k++) y[k] = s += x[k];    ->    y[k] = s + sum(x[j] for j <= k)
"""

from blasify.lift.analysis.dataflow import Carried
from blasify.lift.analysis.idioms.loop import Loop, Span
from blasify.lift.symbolic import assumptions, values
from blasify.lift.symbolic.indices import both
from blasify.lift.symbolic.terms import And, Select, Term, data_in, spend, volume
from blasify.problems.dtypes import BOOL, FLOAT64

NAN_NOTE = (
    "a maximum or minimum is taken by comparing, so with a NaN the original's answer depends on "
    "where the NaN lies; the rewrite skips NaNs"
)
PRODUCT_NOTE = (
    "a long product is taken in another order, so it may stay in range where a partial product of "
    "the original leaves it, and in double precision the reverse"
)


def extremum(condition: Term, then: Term, otherwise: Term) -> str | None:
    """The operator, if the select picks the greater or the lesser of its two sides."""
    if condition.op.removesuffix("_equal") not in ("less", "greater") or set(condition.args) != {
        then,
        otherwise,
    }:
        return None
    is_greatest = condition.op.startswith("greater") == (condition.args[0] is then)
    names = ("fmin", "fmax") if values.is_float(then.dtype) else ("minimum", "maximum")
    return names[is_greatest]


class _Increment:
    """Finds g in `end` = operator(start, g)."""

    def __init__(self, start: Term, end: Term, operator: str) -> None:
        self.start, self.operator = start, operator
        self.users: set[Term] = set()
        for term in data_in(end):
            if term is start or self.users.intersection(term.args):
                self.users.add(term)
        self.compares = self.keeps_nan = False

    def of(self, term: Term) -> Term | None:
        spend(1)
        operator, dtype = self.operator, term.dtype
        if term is self.start:
            return values.identity(operator, dtype)
        used = [argument in self.users for argument in term.args]
        if term.op == "cast" and BOOL not in (dtype, term.args[0].dtype):
            kinds = {values.is_float(dtype), values.is_float(term.args[0].dtype)}
            if kinds == {True} or (kinds == {False} and operator in ("add", "multiply")):
                if min(dtype.itemsize, term.args[0].dtype.itemsize) < self.start.dtype.itemsize:
                    return None
                inner = self.of(term.args[0])
                return None if inner is None else values.cast(inner, dtype)
        if isinstance(term, Select) and not used[0] and all(used[1:]):
            then, otherwise = map(self.of, term.args[1:])
            return (
                None
                if then is None or otherwise is None
                else values.select(term.args[0], then, otherwise)
            )
        op, args = term.op, term.args
        if isinstance(term, Select) and isinstance(
            args[0], And
        ):  # if (wanted && x > most) most = x
            tests = [part for part in args[0].args if part in self.users]
            inner = values.select(both(*tests), *args[1:])
            self.users.add(inner)
            step = self.of(inner) if len(tests) == 1 and args[2] is self.start else None
            wanted = both(*(part for part in args[0].args if part not in tests))
            return step and values.select(wanted, step, values.identity(operator, dtype))
        if isinstance(term, Select) and extremum(*args) == operator:
            op, args, used = operator, args[1:], used[1:]
            self.keeps_nan |= used[1]
            self.compares |= used[0]
        elif op == "fma" and used == [False, False, True]:  # a step of a sum like any other
            op, args, used = (
                "add",
                (args[2], values.apply("multiply", dtype, *args[:2])),
                [True, False],
            )
        elif op == "subtract" and used == [True, False]:
            op, args = "add", (args[0], values.apply("negative", dtype, args[1]))
        if op == operator and sum(used) == 1:
            inner = self.of(args[used[1]])
            return (
                None if inner is None else values.combine(operator, (inner, args[used[0]]), dtype)
            )
        return None


def closed_form(loop: Loop, carried: Carried, span: Span) -> Term | None:
    initial, end, runs, _ = loop.cells[carried]
    is_float = values.is_float(end.dtype)
    operators = [
        op for op in values.REDUCERS if op.startswith("f") == is_float or op in ("add", "multiply")
    ]
    for operator in operators if end.dtype.kind in "iu" or is_float else ():
        finder = _Increment(carried.term, end, operator)
        if end not in finder.users:
            break
        if (step := finder.of(end)) is None:
            continue
        if is_float and operator == "multiply":
            # Unrolled, it keeps its order. A power might overflow where the steps do not.
            if loop.counter not in loop.resolved(step).free or not loop.is_long:
                return None
            loop.note(PRODUCT_NOTE)
        if is_float and finder.compares:
            loop.note(NAN_NOTE)
        counters, guard, place = loop.passes(runs, span)
        total = _total(operator, initial, counters, guard, place(step))
        if is_float and finder.keeps_nan:
            total = values.select(values.apply("isnan", BOOL, initial), initial, total)
        return total
    return None


def _total(operator: str, initial: Term, counters: list[Term], runs: Term, step: Term) -> Term:
    dtype = step.dtype
    if operator == "multiply" and values.is_float(dtype) and dtype != FLOAT64:
        # No part of a sum of logarithms leaves the range, whatever the order.
        one = values.constant(1, dtype)
        size = values.apply(
            "log", FLOAT64, values.apply("fabs", FLOAT64, values.cast(step, FLOAT64))
        )
        sign = values.reduce(operator, counters, runs, values.apply("copysign", dtype, one, step))
        whole = values.apply("exp", FLOAT64, values.reduce("add", counters, runs, size))
        factors = values.cast(initial, FLOAT64), values.cast(sign, FLOAT64), whole
        return values.cast(values.combine(operator, factors, FLOAT64), dtype)
    total = values.reduce(operator, counters, runs, step)
    is_from_zero = operator == "add" and values.is_float(dtype) and values.value_of(initial) == 0
    count = volume(total.variables if values.is_reduction(total, operator) else counters)
    if is_from_zero and not assumptions.is_worthwhile(count - values.SHORT - 1):
        return values.apply(operator, dtype, initial, total)  # a start of 0 turns -0 into +0
    return values.combine(operator, (initial, total), dtype)
