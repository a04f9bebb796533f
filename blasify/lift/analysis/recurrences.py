"""Closed forms for what a loop carries from one pass to the next, in variables and in memory."""

from collections.abc import Callable
from typing import NamedTuple

from blasify.lift.analysis.dataflow import Carried, Location, Log, LoopStart, Recurrent, Write
from blasify.lift.symbolic import assumptions, facts, indices, values
from blasify.lift.symbolic.assumptions import example
from blasify.lift.symbolic.indices import both, conjuncts, copies, of
from blasify.lift.symbolic.terms import (
    And,
    Or,
    Select,
    Term,
    Unknown,
    extent,
    spend,
    subterms,
    volume,
)
from blasify.problems.dtypes import BOOL, FLOAT64, SUPPORTED

MOST_UNROLLED = 64
_COUNT = SUPPORTED["int32"]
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


class Cell(NamedTuple):
    initial: Term
    end: Term  # at the end of a pass, in terms of what the pass started with
    runs: Term  # which passes there are


class _Increment:
    """Finds g in `end` = operator(start, g)."""

    def __init__(self, start: Term, end: Term, operator: str) -> None:
        self.start, self.operator = start, operator
        self.users: set[Term] = set()
        for term in subterms([end], lambda term: not term.is_index):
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


class Recurrences:
    """Made when a loop's body has been executed once, for any value of its counter."""

    def __init__(
        self, log: Log, start: LoopStart, last: Term, any_thread: bool, note: Callable[[str], None]
    ) -> None:
        self.log, self.start, self.counter, self.last, self.note = (
            log,
            start,
            start.counter,
            last,
            note,
        )
        self.any_thread = any_thread
        position = log.entries.index(start)
        self.writes = [entry for entry in log.entries[position:] if isinstance(entry, Write)]
        del log.entries[position:]
        self.cells: dict[Carried, Cell] = {}
        self._before: dict[Carried, Term] = {}
        self.resolved = values.rewriting(self._rule)

    def _rule(self, term: Term) -> Term | None:
        cell = term.cell if isinstance(term, Recurrent) else None
        if cell is None or not (cell in self.cells or cell in self.start.cells.values()):
            return None
        if cell not in self._before:
            self._before[cell] = Unknown(cell.dtype, cell.error)  # if it depends on itself
            self._before[cell] = (
                self._value(cell, False) if cell in self.cells else self._value_before(cell)
            )
        moved = {v: x for v, x in zip(cell.variables, term.args, strict=True) if x is not of(v)}
        return values.substitute(self._before[cell], moved)

    def after(self, cell: Carried) -> Term:
        return self._value(cell, True)

    def _value(self, carried: Carried, at_end: bool) -> Term:
        """After the loop, or at the start of the pass that the counter stands for."""
        (initial, end, runs), start, k = self.cells[carried], carried.term, self.counter
        if end is start:
            return initial
        if at_end and (flag := _flag(start, end, k)):
            raised = values.cast(self.resolved(flag[0]), _COUNT)
            ever = values.apply(
                "greater",
                BOOL,
                values.reduce("maximum", [k], runs, raised),
                values.constant(0, _COUNT),
            )
            return values.select(ever, self.resolved(flag[1]), initial)
        is_float = values.is_float(end.dtype)
        operators = [
            op
            for op in values.REDUCERS
            if op.startswith("f") == is_float or op in ("add", "multiply")
        ]
        for operator in operators if end.dtype.kind in "iu" or is_float else ():
            finder = _Increment(start, end, operator)
            if end not in finder.users:
                break
            if (step := finder.of(end)) is None:
                continue
            step, counters = self.resolved(step), [k]
            if is_float and operator == "multiply":
                # Unrolled, it keeps its order. A power might overflow where the steps do not.
                if k not in step.free or example(extent(k)) <= MOST_UNROLLED:
                    return Unknown(end.dtype, carried.error)
                self.note(PRODUCT_NOTE)
            if not at_end:
                twins = copies([k])
                counters = [twin.args[0] for twin in twins.values()]
                step, runs = map(values.substitution(twins), (step, runs))
                runs = both(runs, indices.below(twins.get(k, of(k)), of(k)))
            if is_float and finder.compares:
                self.note(NAN_NOTE)
            total = _closed_form(operator, initial, counters, runs, step)
            if is_float and finder.keeps_nan:
                total = values.select(values.apply("isnan", BOOL, initial), initial, total)
            return total
        if start in subterms([end]):
            return Unknown(end.dtype, carried.error)
        which = self.last if at_end else indices.minus(of(k), 1)
        moved = values.substitution({k: which})
        return values.select(indices.nonneg(which), moved(self.resolved(end)), initial)

    def _clashes(self, write: Write, cell: Carried) -> bool:
        assert cell.place is not None
        return write.memory is cell.place[0] and any(
            self._earlier_touches(write, cell.place[1], cell.dtype.itemsize, guard)
            for guard in dict.fromkeys(cell.guards)
        )

    def _earlier_touches(self, write: Write, address: Term, size: int, guard: Term) -> bool:
        any_thread = self.any_thread and write.memory.space != "local"
        return self.log.may_touch(write, address, size, guard, any_thread, self.counter)

    def _outside(self, cell: Carried, given: Term) -> Term:
        assert cell.place is not None
        place = Location(*cell.place, cell.dtype, self.start.line)
        return self.log.read(place, given, self.log.entries)

    def _value_before(self, cell: Carried) -> Term:
        """An element that no earlier pass writes holds what it did before the loop."""
        if any(self._clashes(write, cell) for write in self.writes):
            return Unknown(cell.dtype, cell.error)
        return self._outside(cell, indices.common(cell.guards))

    def close(self) -> None:
        """Puts the loop's writes back in the log, as they stand once it has ended."""
        k, sums = self.counter, {}
        for write in self.writes:
            cell = self.start.cells.get((write.memory, write.address, write.value.dtype))
            if (
                cell is not None
                and write.operator is None
                and k not in write.address.free
                and self._owns(write, cell)
            ):
                steady = both(*(part for part in conjuncts(write.guard) if k not in part.free))
                varying = both(*(part for part in conjuncts(write.guard) if k in part.free))
                if _mentions(write.value, cell):
                    initial = self._outside(cell, indices.common([steady, *cell.guards]))
                    self.cells[cell] = Cell(initial, write.value, varying)
                    sums[write] = cell, steady
        closed = []
        for write in self.writes:
            if write in sums:
                cell, steady = sums[write]
                closed.append(write._replace(guard=steady, value=self.after(cell)))
            else:
                closed.append(self._after_loop(write))
        for position, write in enumerate(self.writes):
            is_final = k not in closed[position].counters
            for earlier, done in zip(self.writes[: position + 1], closed, strict=False):
                commutes = write.operator is not None and write.operator == earlier.operator
                if (
                    earlier.memory is not write.memory
                    or commutes
                    or (
                        is_final
                        and k not in done.counters
                        and (
                            earlier is write
                            or not self.any_thread
                            or earlier.address is write.address
                        )
                    )
                ):
                    continue
                size = earlier.value.dtype.itemsize
                if self._earlier_touches(write, earlier.address, size, earlier.guard):
                    lost = Unknown(write.value.dtype, self.start.error)
                    closed[position] = write._replace(value=lost, counters=(*write.counters, k))
        for write in closed:
            self.log.add(write)

    def _owns(self, write: Write, cell: Carried) -> bool:
        """Whether each element that `write` updates is changed by it alone, in one thread."""
        if any(other is not write and self._clashes(other, cell) for other in self.writes):
            return False
        own = [*write.counters]
        own += self.log.threads.within if self.any_thread and write.memory.space != "local" else ()
        twins = copies([*own, self.counter])
        twin = values.substitution(twins)
        differ = indices.either(*(indices.below(of(v), twins[v]) for v in own if v.high))
        meet = indices.same(write.address, twin(write.address))
        return facts.exclude(both(meet, write.guard, twin(write.guard), differ))

    def _after_loop(self, write: Write) -> Write:
        k, value = self.counter, self.resolved(write.value)
        if write.operator is None and k not in write.address.free:
            at_last = values.substitution({k: self.last})
            guard = both(indices.nonneg(self.last), at_last(write.guard))
            if facts.implies(write.guard, guard := indices.settle(guard)):
                return write._replace(guard=guard, value=at_last(value))
        return write._replace(value=value, counters=(*write.counters, k))


def _closed_form(
    operator: str, initial: Term, counters: list[Term], runs: Term, step: Term
) -> Term:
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


def _flag(start: Term, end: Term, k: Term) -> tuple[Term, Term] | None:
    """When a pass sets the variable, and to what, if that is always the same."""
    others = [part for part in end.args if part is not start]
    if isinstance(end, Or | And) and start in end.args:
        is_any = isinstance(end, Or)
        found = (
            indices.either(*(x if is_any else indices.negation(x) for x in others)),
            values.constant(is_any, BOOL),
        )
    elif isinstance(end, Select) and start in end.args[1:] and len(others) == 2:
        found = others[0] if end.args[2] is start else indices.negation(others[0]), others[1]
    else:
        return None
    return None if k in found[1].free or start in subterms(found) else found


def _mentions(term: Term, cell: Carried) -> bool:
    return cell.term in subterms([term], lambda part: not part.is_index)
