"""What every idiom is given: the cells that a loop carries, and reductions over its passes."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import NamedTuple, TypeAlias

from blasify.lift.analysis.dataflow import Carried, Recurrent
from blasify.lift.symbolic import assumptions, facts, indices, values
from blasify.lift.symbolic.assumptions import example
from blasify.lift.symbolic.indices import FALSE, TRUE, both, conjuncts, either, negation, of
from blasify.lift.symbolic.terms import (
    And,
    Iterate,
    Or,
    Select,
    Term,
    Unknown,
    data_in,
    extent,
    memoised,
    spend,
)
from blasify.problems.dtypes import BOOL, INT64, SUPPORTED

MOST_UNROLLED = 64
COUNT = SUPPORTED["int32"]


class Span(Enum):
    """Which passes have run, beside the one that the counter stands for."""

    ALL = auto()
    BEFORE = auto()
    THROUGH = auto()


class Cell(NamedTuple):
    initial: Term
    end: Term  # at the end of a pass, in terms of what the pass started with
    runs: Term  # which passes there are
    given: Term = TRUE  # which threads update it


class Update(NamedTuple):
    """A pass gives a cell `value` where `when` holds, and otherwise leaves it alone."""

    when: Term
    value: Term


Idiom: TypeAlias = Callable[["Loop", Carried, Span], Term | None]


class Loop:
    """`elsewhere` gives what a cell that is not among `cells` holds at the start of a pass, or
    None if it belongs to another loop."""

    def __init__(
        self,
        counter: Term,
        last: Term,
        idioms: Sequence[Idiom],
        note: Callable[[str], None],
        elsewhere: Callable[[Carried], Term | None],
    ) -> None:
        self.counter, self.last, self.idioms = counter, last, idioms
        self.note, self.elsewhere = note, elsewhere
        self.runs = TRUE  # which passes there are
        self.has_outputs = False  # whether each pass stores in other elements of a buffer
        self.cells: dict[Carried, Cell] = {}
        self.ends: dict[Term, Carried] = {}  # of the cells that every pass updates
        self._values: dict[tuple[Carried, Span], Term | None] = {}
        self.resolved = values.rewriting(self._resolve)

    @property
    def is_long(self) -> bool:
        return example(extent(self.counter)) > MOST_UNROLLED

    def _resolve(self, term: Term) -> Term | None:
        if isinstance(term, Iterate):
            return self._continued(term)
        if not isinstance(term, Recurrent):
            return self._closed_form(self.ends[term], Span.THROUGH) if term in self.ends else None
        cell = term.cell
        found = self.value(cell, Span.BEFORE) if cell in self.cells else self.elsewhere(cell)
        return found and term.moved(found)

    def _continued(self, state: Iterate) -> Term | None:
        """Gives a state of an inner loop as one of the recurrence that runs through all passes."""
        last = indices.number(state.recurrence.variables[0].high)
        cell = self.ends.get(Iterate(state.dtype, state.recurrence, last))
        whole = cell and self._closed_form(cell, Span.THROUGH)
        if not isinstance(whole, Iterate):
            return None
        position = indices.linear([(1, whole.position), (-1, last), (1, state.position)])
        return Iterate(state.dtype, whole.recurrence, position)

    def value(self, carried: Carried, span: Span) -> Term:
        return self._closed_form(carried, span) or Unknown(carried.dtype, carried.error)

    def _closed_form(self, carried: Carried, span: Span) -> Term | None:
        key = carried, span
        if self.cells[carried].end is carried.term:
            return self.cells[carried].initial
        if key not in self._values:
            self._values[key] = None  # if it depends on itself
            forms = (idiom(self, carried, span) for idiom in self.idioms)
            self._values[key] = next(filter(None, forms), None)
        return self._values[key]

    def partners(self, term: Term) -> list[Carried]:
        """Gives the cells of this loop whose values `term` uses."""
        parts = set(data_in(term))
        return [carried for carried in self.cells if carried.term in parts]

    def update(self, carried: Carried, change: Callable[[Term], Term] = lambda x: x) -> Update:
        """What a pass does to a cell, once `change` has been applied to it."""
        cell = self.cells[carried]
        when, value = update_in(change(cell.end), carried.term)
        return Update(both(cell.runs, when), value)

    def shared_guard(self, a: Carried, when: Term, b: Carried, other: Term) -> Term | None:
        """Gives a guard for `a`, if it is updated `when` just as `b` is updated at `other`."""
        given, needed = self.cells[a].given, self.cells[b].given
        if not is_equivalent(when, both(other, needed), given):
            return None
        return other if facts.implies(given, needed) else when

    def passes(self, when: Term, span: Span) -> tuple[list[Term], Term, Callable[[Term], Term]]:
        """Gives the variables of a reduction, its guard, and what puts a step in their terms."""
        k, guard = self.counter, index_part(when)
        if span is Span.ALL:
            return [k], guard, self.resolved
        twins = indices.copies([k])
        twin = values.substitution(twins)
        is_done = indices.below(twin(of(k)), indices.plus(of(k), int(span is Span.THROUGH)))
        counters = [x.args[0] for x in twins.values()]
        return counters, both(twin(guard), is_done), lambda step: twin(self.resolved(step))

    def reduce(self, operator: str, step: Term, when: Term, span: Span = Span.ALL) -> Term:
        counters, guard, place = self.passes(when, span)
        step = values.select(indices.on_data(when), step, values.identity(operator, step.dtype))
        return values.reduce(operator, counters, guard, place(step))

    def ever(self, when: Term, span: Span = Span.ALL) -> Term:
        """Whether `when` holds in any of the passes."""
        k, zero = self.counter, values.constant(0, COUNT)
        if when.is_index and self.is_falling(when) and self.assume_a_pass():
            has_begun = indices.at_least(of(k), 1) if span is Span.BEFORE else TRUE
            return both(has_begun, values.substitute(when, {k: indices.number(0)}))
        test = indices.on_data(when)
        is_nested = test.op == "greater" and test.args[1] is zero and test.args[0].dtype == COUNT
        raised = test.args[0] if is_nested else values.cast(test, COUNT)
        most = self.reduce("maximum", raised, index_part(when), span)
        return values.apply("greater", BOOL, most, zero)

    def assume_a_pass(self) -> bool:
        """No guard says that there is a first pass where the counter's extent does, and that may
        be a size of 0."""
        return assumptions.assume(self.counter.high)

    def count(self, when: Term, span: Span = Span.ALL) -> Term:
        """Gives the number of passes in which `when` holds."""
        if when is not self.runs:
            return self.reduce("add", values.constant(1, INT64), when, span)
        done = self.last if span is Span.ALL else of(self.counter)
        return values.typed(indices.plus(done, int(span is not Span.BEFORE)), INT64)

    def is_falling(self, condition: Term) -> bool:
        """Whether a condition on indices, once false, stays false in the later passes."""
        k = self.counter
        following = values.substitute(condition, {k: indices.plus(of(k), 1)})
        return facts.implies(both(following, indices.below(of(k), k.high)), condition)


def index_part(condition: Term) -> Term:
    return both(*(part for part in conjuncts(condition) if part.is_index))


def is_equivalent(a: Term, b: Term, given: Term) -> bool:
    return a is b or (facts.implies(both(given, a), b) and facts.implies(both(given, b), a))


def mentions(term: Term, *cells: Carried) -> bool:
    return any(isinstance(x, Recurrent) and x.cell in cells for x in data_in(term))


@memoised
def update_in(end: Term, start: Term) -> Update:
    """Takes apart the branches of `end` that only keep `start`."""
    spend(1)
    if end is start:
        return Update(FALSE, start)
    if isinstance(end, And | Or) and start in end.args:
        others = [part for part in end.args if part is not start]
        if isinstance(end, Or):
            return Update(either(*others), TRUE)
        return Update(negation(both(*others)), FALSE)
    if not isinstance(end, Select):
        return Update(TRUE, end)
    test, (a, then), (b, otherwise) = end.condition, *(update_in(x, start) for x in end.args[1:])
    when = a if a is b else either(both(test, a), both(negation(test), b))
    if a is FALSE or b is FALSE:
        return Update(when, otherwise if a is FALSE else then)
    return Update(when, values.select(test, then, otherwise))
