"""Executes a loop's body once, with its counter as a variable.

Scalar evolution guesses the induction variables, which advance by a constant, and how many passes
there are. The real execution then proves both. A short loop with no such form is unrolled.

    for (p = x; p < x + n; p += 2) s += *p;    ->    s + sum(x[2 * k] for k < (n + 1) / 2)
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from blasify.errors import CannotRewrite
from blasify.lift import ir
from blasify.lift.analysis.arithmetic import DRIFT, Nonlinear, blame
from blasify.lift.analysis.dataflow import Carried, LoopStart
from blasify.lift.analysis.hazards import Access, skipped_when
from blasify.lift.analysis.induction import Transition, address_of, advance, distance, guess
from blasify.lift.analysis.recurrences import MOST_UNROLLED, Cell, Recurrences
from blasify.lift.symbolic import assumptions, facts, indices, values
from blasify.lift.symbolic.indices import (
    FALSE,
    TRUE,
    both,
    conjuncts,
    either,
    negation,
    number,
    of,
    on_indices,
    plus,
)
from blasify.lift.symbolic.terms import Memory, Nonneg, Or, Pointer, Term, Unknown, variable
from blasify.problems.dtypes import BOOL

if TYPE_CHECKING:
    from blasify.lift.analysis.execution import Execution

_ENDLESS = 1 << 62
_FEW_PASSES = 2, 4, 8, 16


class Recurrence(CannotRewrite):
    """A loop has no closed form. The analysis starts again, and unrolls it."""

    loop = 0

    @classmethod
    def of(cls, loop: ir.While, *args: Any) -> Self:
        error = cls(*args)
        error.loop = id(loop)
        return error


def _recurrence(loop: ir.While, what: str) -> Recurrence:
    return Recurrence.of(loop, what, loop.line)


def with_reason(cause: CannotRewrite, limit: str) -> CannotRewrite:
    """The refusal for a loop that has no closed form, and could not be unrolled either."""
    return CannotRewrite(f"{cause.reason}. {limit}", *cause.args[1:])


class _Passes(NamedTuple):
    """Conditions that, once false, stay false as the counter grows."""

    counter: Term
    condition: Term

    def at(self, position: Term) -> Term:
        return values.substitute(self.condition, {self.counter: position})


def _total(condition: Term, k: Term) -> Term | None:
    """For how many values of `k` a falling condition holds, or None if that may be all."""
    if k not in condition.free:
        return None
    if isinstance(condition, Nonneg):
        step = -indices.coefficients(condition.gap)[k]
        last = indices.floor(plus(condition.gap, k, step), step)
        return indices.greatest(plus(last, 1), number(0))
    totals = [_total(part, k) for part in condition.args]
    known_totals = [total for total in totals if total is not None]
    if isinstance(condition, Or):
        return None if None in totals else reduce(indices.greatest, known_totals)
    steady = both(*(part for part in condition.args if k not in part.free))
    if not known_totals:
        return None
    return indices.choice(steady, reduce(indices.least, known_totals), number(0))


def _passes(condition: Term, k: Term) -> _Passes:
    """A guess, which takes `k != n` as `k < n`."""

    def falls(part: Term) -> bool:
        weights = indices.coefficients(part.gap) if isinstance(part, Nonneg) else {}
        return sum(k in atom.free for atom in weights) == 1 and assumptions.assume(
            -weights.get(k, 0) - 1
        )

    kept, either_way = [], []
    for part in conjuncts(on_indices(condition)):
        sides = part.args if isinstance(part, Or) else (part,)
        steady = either(*(side for side in sides if k not in side.free))
        falling = [side for side in sides if falls(side)][:1]
        if k not in part.free:
            kept.append(part)
        elif falling and steady is not FALSE:
            either_way.append((steady, falling[0]))
        else:
            kept += falling
    if len(either_way) == 2 and _agree(either_way[0][0], negation(either_way[1][0]), TRUE):
        (first, bound), (second, other) = either_way  # the bound is one of two, by the thread
        return _Passes(k, both(*kept, either(both(second, bound), both(first, other))))
    return _Passes(k, both(*kept, *(bound for _, bound in either_way)))


class _Loop:
    def __init__(self, execution: "Execution", loop: ir.While) -> None:
        self.execution, self.loop, self.entry = execution, loop, execution.state
        self.given = on_indices(execution.path)
        statements = list(ir.walk(loop.body))
        self.assigned = list(dict.fromkeys(_assigned(statements)))
        self.assigned += execution.cursors.followers(self.assigned)
        labels = {s.label for s in statements if isinstance(s, ir.Block)}
        self.escapes = {s.label for s in statements if isinstance(s, ir.Exit)} - labels
        self.has_barrier = any(isinstance(s, ir.Barrier) for s in statements)
        self.uses = execution.uses[id(loop)]
        used = {*execution.variables, *self.uses.inside, *self.uses.after}
        self.initial = {v: execution.value(v) for v in self.assigned if v in used}
        self.error = _recurrence(loop, "a value depends on earlier passes of this loop")
        self.stored: set[Memory | None] = set()
        self.counter = variable("pass", _ENDLESS)
        self.forms: dict[ir.Variable, Term] = {}  # values at the start of a pass, by `counter`
        transitions = self._find_induction_variables()
        if any(x in self.initial and x not in self.forms for x in _variables(loop.condition)):
            self._find_followers()
        self.irregular = guess(self.counter, transitions, self.forms)
        self.forms |= self.irregular

    @contextmanager
    def _evolving(self) -> Iterator[None]:
        execution = self.execution
        outer, exits, unmet = execution.stored_to, len(execution.exits), execution.races.open
        execution.stored_to = self.stored
        if outer is None:
            execution.evolving = self.loop
        try:
            yield
        finally:
            execution.stored_to, execution.races.open = outer, unmet
            del execution.exits[exits:]
            execution.restore(self.entry)

    def _at(self, v: ir.Variable, position: Term) -> Term:
        return values.substitute(self.forms[v], {self.counter: position})

    def _enter(self, position: Term, others: dict[ir.Variable, Term] | None = None) -> None:
        """Sets the variables as they are at the start of a pass."""
        self.execution.restore(self.entry)
        for v in self.initial:
            if v in self.forms:
                self.execution.variables[v] = self._at(v, position)
            else:
                self.execution.variables[v] = others[v] if others else Unknown(v.dtype, self.error)

    def _find_induction_variables(self) -> dict[ir.Variable, Transition]:
        execution, starts, transitions = self.execution, {}, {}
        with self._evolving():
            execution.restore(self.entry)
            for v, term in self.initial.items():
                anything = plus(of(variable(DRIFT, 2 * _ENDLESS)), -_ENDLESS)
                is_integer = address_of(term) is not None
                starts[v] = (
                    advance(term, anything, 1) if is_integer else Unknown(v.dtype, self.error)
                )
            execution.variables.update(starts)
            exits = len(execution.exits)
            execution.run(self.loop.body)
            if len(execution.exits) == exits:  # as for a test of sizes; `execute` makes sure
                self.escapes = set()
            for v, start in starts.items():
                end = execution.value(v) if execution.path is not FALSE else start
                change = distance(start, end)
                if change and (step := indices.uniform(change)) is not None:
                    self.forms[v] = advance(self.initial[v], of(self.counter), step)
                if drift := distance(self.initial[v], start):
                    change = distance(self.initial[v], end) if v in self.uses.inside else None
                    transitions[v] = Transition(self.initial[v], drift, change)
        return transitions

    def _find_followers(self) -> None:
        """Variables that each pass sets from those that step, as the test in `while (n--)` is."""
        with self._evolving():
            self._enter(of(self.counter))
            self.execution.run(self.loop.body)
            for v, initial in self.initial.items() if self.execution.path is not FALSE else ():
                end = self.execution.value(v)
                if v not in self.forms and (end.is_index or isinstance(end, Pointer)):
                    self.forms[v] = values.substitute(
                        end, {self.counter: plus(of(self.counter), -1)}
                    )
                    if self._at(v, number(0)) is not initial:
                        del self.forms[v]

    def guess_passes(self) -> tuple[_Passes, _Passes]:
        """When the condition holds, and when a pass also runs to its end."""
        execution, k = self.execution, self.counter
        with self._evolving():
            self._enter(of(k))
            condition = through = execution.evaluate(self.loop.condition)
            if self.escapes:
                execution.path = both(execution.path, condition)
                execution.run(self.loop.body)
                through = both(
                    *(p for p in conjuncts(execution.path) if p not in conjuncts(self.entry.path))
                )
        if not through.is_index:
            error = blame([through], "the number of passes of this loop", self.loop.line)
            is_own = isinstance(error, Nonlinear) and k in error.free
            raise Recurrence.of(self.loop, *error.args) if is_own else error
        return _passes(condition, k), _passes(through, k)

    def count(self, passes: _Passes) -> Term:
        count = number(0) if passes.condition is FALSE else _total(passes.condition, passes.counter)
        if count is None:
            raise _recurrence(self.loop, "the number of passes has no closed form")
        return count

    def leave(self, count: Term | None, others: dict[ir.Variable, Term]) -> None:
        execution = self.execution
        self._enter(number(0) if count is None else count)
        for v in self.assigned:
            if count is None or v not in self.forms:
                execution.variables[v] = others.get(v) or Unknown(v.dtype, self.error)
        for label in sorted(self.escapes):  # which threads left early is not followed
            left = Unknown(
                BOOL, _recurrence(self.loop, "what follows depends on where the loop was left")
            )
            execution.exits.append(
                (label, execution.state._replace(path=both(execution.path, left)))
            )
            execution.restore(execution.state._replace(path=both(execution.path, negation(left))))

    def skim(self) -> None:
        """Its effect on integers and pointers, for the scalar evolution of a loop around it."""
        assert self.execution.stored_to is not None
        self.execution.stored_to |= self.stored
        try:
            count = None if self.escapes else self.count(self.guess_passes()[0])
        except CannotRewrite:
            count = None
        if id(self.loop) in self.execution.unrolled and self.execution.evolving is not None:
            # What it leaves unknown here is known once the loop around it is unrolled too.
            self.error = Recurrence.of(self.execution.evolving, *self.error.args)
        self.leave(count, {})

    def execute(self) -> None:
        execution, loop, given = self.execution, self.loop, self.given
        holds, completes = self.guess_passes()
        count = facts.simplify(self.count(completes), given)
        most = facts.bounds(count, given)[1] + bool(self.escapes)
        if isinstance(most, int) or not assumptions.assume(most):
            most = assumptions.greatest(most, 1)
        if isinstance(most, int) and count.has_choice and not self.escapes:
            # The bounds of quotients are loose, and a window's few passes may look like hundreds.
            few = (n for n in _FEW_PASSES if 2 * n < most)
            most = next(
                (n for n in few if facts.implies(given, negation(holds.at(number(n))))), most
            )

        def starts(position: Term) -> Term:
            """Whether the condition is tested for this pass."""
            reached = either(indices.below(position, 1), completes.at(plus(position, -1)))
            return facts.as_conjunction(reached, given) or reached

        k, test = variable("pass", most), variable("pass", most + 1)
        execution.counters[k] = loop
        self._enter(of(test))
        execution.path = both(execution.path, starts(of(test)))
        actual, guess = execution.evaluate(loop.condition), holds.at(of(test))
        self._require(_agree(actual, guess, on_indices(execution.path)))
        runs = both(holds.at(of(k)), starts(of(k)) if self.escapes else TRUE)

        threads = tuple(v for v in (*execution.threads.within, k) if v.high)
        carried = {
            v: Carried(
                v.dtype,
                threads,
                _recurrence(loop, f"`{v.name}` depends on its value in the pass before"),
            )
            for v in self.initial
            if v not in self.forms
        }
        memories = None if None in self.stored else {m for m in self.stored if m}
        error = _recurrence(loop, "a pass uses or overwrites what an earlier pass has stored")
        start = LoopStart(k, memories, error, loop.line)
        execution.log.entries.append(start)
        execution.log.epoch += self.has_barrier
        self._enter(of(k), {v: cell.term for v, cell in carried.items()})
        execution.path = inside = both(execution.path, runs)
        first_exit = len(execution.exits)
        execution.nest += ((id(loop), k.high + 1),)
        self._run_body(k, values.substitute(runs, {k: number(0)}))
        execution.nest = execution.nest[:-1]

        self._require(bool(self.escapes) or len(execution.exits) == first_exit)
        if self.escapes:
            self._require(_agree(execution.path, both(inside, completes.at(of(k))), TRUE))
        lost = []  # the last pass may leave a buffer unswitched, if there is no more to load
        for v in self.forms if execution.path is not FALSE else ():
            pair = execution.value(v), self._at(v, plus(of(k), 1))
            if not _equal(*pair, execution.path):
                self._require(v in self.irregular and v not in _variables(loop.condition))
                self._require(_equal(*pair, both(execution.path, holds.at(plus(of(k), 1)))))
                lost.append(v)
        execution.join(
            [*(state for _, state in execution.exits[first_exit:]), execution.state], inside
        )
        del execution.exits[first_exit:]
        ends = {
            v: values.typed(execution.value(v), v.dtype)
            for v in self.assigned
            if v not in self.forms
        }

        if (passes := indices.uniform(count)) is not None:
            execution.passes[id(loop)] = assumptions.example(passes)
        last = plus(count, -1)
        if self.escapes:
            last = plus(last, indices.choice(holds.at(count), number(1), number(0)))
        solver = Recurrences(
            execution.log, start, last, self.has_barrier, partial(execution.note, line=loop.line)
        )
        for v, end in ends.items():
            cell = carried.setdefault(v, Carried(v.dtype, threads, self.error))
            initial = values.typed(self.initial.get(v) or execution.unset(v), v.dtype)
            solver.cells[cell] = Cell(initial, end, runs, given)
        solver.close()
        self.leave(
            None if self.escapes else count,
            {v: solver.after(carried[v]) for v in self.initial if v in ends},
        )
        execution.variables |= {v: Unknown(v.dtype, self.error) for v in lost}

    def _run_body(self, k: Term, is_entered: Term) -> None:
        """With barriers, what follows one pass's last meets what precedes the next's first."""
        execution, races = self.execution, self.execution.races
        if not self.has_barrier:
            return execution.run(self.loop.body)
        before, races.open, outer_heads = races.open, [], races.heads
        races.in_step.append(k)
        heads: list[Access | str] = []
        races.heads = heads
        execution.run(self.loop.body)
        races.heads = outer_heads
        races.across_passes(k, before, heads)
        races.in_step.pop()
        races.open += skipped_when(before, both(self.given, is_entered))

    def _require(self, holds: bool) -> None:
        if not holds:
            raise _recurrence(
                self.loop,
                "an integer that steps through the loop overflows its type, or passes its bound",
            )


def _agree(a: Term, b: Term, given: Term) -> bool:
    return facts.require(both(given, a), b) and facts.require(both(given, b), a)


def _equal(a: Term, b: Term, given: Term) -> bool:
    if isinstance(a, Pointer) and isinstance(b, Pointer) and a.allocation is b.allocation:
        a, b = a.offset, b.offset
    if a is b or a.dtype != b.dtype or not (a.is_index and b.is_index):
        return a is b
    return _agree(a, b, given) if a.dtype == BOOL else facts.require(given, indices.same(a, b))


def _variables(expression: ir.Expression) -> list[ir.Variable]:
    return [node for node in ir.nodes(expression) if isinstance(node, ir.Variable)]


def _assigned(statements: list[ir.Statement]) -> Iterator[ir.Variable]:
    for statement in statements:
        if isinstance(statement, ir.Assign):
            yield statement.variable
        elif isinstance(statement, ir.Atomic | ir.Shuffle) and statement.result is not None:
            yield statement.result


def run(execution: "Execution", loop: ir.While) -> None:
    if execution.stored_to is not None:
        return _Loop(execution, loop).skim()
    execution.cursors.start(loop)
    if id(loop) in execution.unrolled:
        return _unroll(execution, loop, 0)
    if facts.decide(execution.evaluate(loop.condition), on_indices(execution.path)) is not FALSE:
        _Loop(execution, loop).execute()


def _unroll(execution: "Execution", loop: ir.While, done: int) -> None:
    for passes in range(done, MOST_UNROLLED + 1):
        if execution.path is FALSE:
            return
        condition = indices.settle(execution.evaluate(loop.condition))
        condition = facts.decide(condition, on_indices(execution.path))
        if condition is not TRUE:

            def rest(passes: int = passes) -> None:
                execution.run(loop.body)
                _unroll(execution, loop, passes + 1)

            return execution.branch(condition, rest, lambda: None)
        with execution.merges.in_pass():
            execution.run(loop.body)
    limit = f"The loop may have more than {MOST_UNROLLED} passes, and is too long to unroll"
    raise with_reason(execution.unrolled[id(loop)], limit)
