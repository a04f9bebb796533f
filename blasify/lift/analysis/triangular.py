"""Forward and back substitution, in which each pass finds one unknown of a triangular system.

    by rows:     x[k] = (b[k] - sum(a[k, j] * x[j] for j < k)) / a[k, k]
    by columns:  x[k] /= a[k, k];  for i > k: x[i] -= a[i, k] * x[k]

    ->    x[k] = Solved(System(a[row, column], b[row]), k)

Rows and columns count the passes, so the matrix is lower until it is turned to match its memory.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from blasify.lift.analysis.dataflow import Location, Recurrent, Write
from blasify.lift.analysis.idioms.algebra import constant_part, linear_part
from blasify.lift.symbolic import assumptions, facts, indices, values
from blasify.lift.symbolic.assumptions import example
from blasify.lift.symbolic.indices import TRUE, below, both, conjuncts, number, of
from blasify.lift.symbolic.terms import (
    Current,
    Reduce,
    Solved,
    System,
    Term,
    Unknown,
    data_in,
    extent,
    variable,
)
from blasify.problems.dtypes import FLOAT32, FLOAT64, DType

if TYPE_CHECKING:
    from blasify.lift.analysis.recurrences import Recurrences

NOTE = (
    "a triangular system is solved in another order, so the results differ by rounding times its "
    "condition number; a zero on the diagonal, an infinity or a NaN may spoil other unknowns"
)
_MOST_WRITTEN_OUT = 8  # unknowns, up to which one pass over the unrolled loop is faster
_FLOATS = FLOAT32, FLOAT64


class _Equation(NamedTuple):
    """`diagonal` * x[k] + sum(`factor` * x[column] for column < k) = `right`"""

    factor: Term
    diagonal: Term
    right: Term


class _Earlier(Term):
    """What the pass at `position` has stored, for the right-hand side that `others` pick."""

    dtype: DType
    position: Term
    others: tuple[Term, ...]


def solve(loop: "Recurrences") -> None:
    """Puts the solutions in place of the values that the loop's passes work out."""
    for memory in dict.fromkeys(write.memory for write in loop.writes):
        writes = [x for x in loop.writes if x.memory is memory]
        if any(x.operator or x.value.dtype != writes[0].value.dtype for x in writes):
            continue
        for write in writes if writes[0].value.dtype in _FLOATS else ():
            if _reads_others(loop, write) and (_by_rows(loop, write) or _by_columns(loop, write)):
                loop.note(NOTE)
                break


def _reads(loop: "Recurrences", write: Write, value: Term) -> dict[Recurrent, Term]:
    """Gives the elements of the memory of `write` that `value` reads, and their addresses."""
    own = set(loop.start.cells.values())
    return {
        x: x.moved(x.cell.place[1])
        for x in data_in(value)
        if isinstance(x, Recurrent) and x.cell in own and x.cell.place
        if x.cell.place[0] is write.memory
    }


def _reads_others(loop: "Recurrences", write: Write) -> bool:
    return any(x is not write.address for x in _reads(loop, write, write.value).values())


def _is_worthwhile(k: Term) -> bool:
    return assumptions.is_worthwhile(extent(k) - _MOST_WRITTEN_OUT - 1)


def _shares(loop: "Recurrences", write: Write) -> bool:
    return loop.any_thread and write.memory.space != "local"


def _writers(loop: "Recurrences", write: Write) -> tuple[Term, ...]:
    return *write.counters, *(loop.log.threads.within if _shares(loop, write) else ())


def _match(loop: "Recurrences", write: Write, address: Term, given: Term) -> tuple[Term, Term]:
    place = Location(write.memory, address, write.value.dtype, write.line)
    epoch = -1 if _shares(loop, write) else loop.log.epoch
    return loop.log.match(write._replace(epoch=epoch), place, given)


def _replace(loop: "Recurrences", changes: Mapping[Term, Term], given: Term) -> None:
    """Changes what the threads for which `given` holds store, and carry on."""
    change = values.rewriting(changes.get)
    for position, write in enumerate(loop.writes):
        if facts.implies(write.guard, given):
            loop.writes[position] = write._replace(value=change(write.value))
    for carried, cell in loop.cells.items():
        if facts.implies(cell.given, given):
            loop.cells[carried] = cell._replace(end=change(cell.end))


def _by_rows(loop: "Recurrences", write: Write) -> bool:
    k, dtype = loop.counter, write.value.dtype
    sums = [x for x in data_in(write.value) if isinstance(x, Reduce)]
    summed = [x for total in sums for x in _reads(loop, write, total)]
    steady = both(*(x for x in conjuncts(write.guard) if k not in x.free))
    if k not in write.address.free or not summed or not facts.require(steady, write.guard):
        return False
    others = tuple(of(v) for v in _writers(loop, write) if v in write.address.free)
    probe = write._replace(
        guard=steady, value=_Earlier(dtype, of(k), others), counters=(*write.counters, k)
    )
    changes: dict[Term, Term] = {}
    for read in summed:
        cell = read.cell
        clashing = [x for x in loop.writes if loop.clashes(x, cell)]
        if not clashing:
            continue
        if clashing != [write] or cell.dtype != dtype or not cell.place:
            return False
        given = indices.common(cell.guards)
        is_stored, earlier = _match(loop, probe, cell.place[1], given)
        if not isinstance(earlier, _Earlier):
            return False
        place = Location(*cell.place, dtype, write.line)
        first = loop.earlier.read(place, given, loop.earlier.entries)
        is_stored = facts.simplify(both(is_stored, below(earlier.position, of(k))), given)
        changes[read] = read.moved(values.select(is_stored, earlier, first))
    if not changes or not _is_worthwhile(k):
        return False
    value = facts.simplify(values.replace(write.value, changes), steady)
    unknowns = [x for x in data_in(value) if isinstance(x, _Earlier)]
    if len(unknowns) != 1 or unknowns[0].others != others:
        return False
    column = variable("column", extent(k))
    equation = _Row(k, column, unknowns[0], steady, _widest(value, unknowns[0])).equation(value)
    if equation is None or any(isinstance(x, _Earlier) for x in data_in(*equation)):
        return False
    solved = _solution(equation, k, column, write.address)
    _replace(loop, {write.value: values.cast(solved, dtype)}, steady)
    return True


def _widest(value: Term, unknown: Term) -> DType:
    is_wide = any(x.dtype == FLOAT64 and unknown in data_in(x) for x in data_in(value))
    return FLOAT64 if is_wide else FLOAT32


class _Row:
    """Reads the equation that x[k] = a value stands for, where that is linear in `unknown`."""

    def __init__(self, k: Term, column: Term, unknown: _Earlier, given: Term, dtype: DType) -> None:
        self.k, self.column, self.unknown, self.given, self.dtype = k, column, unknown, given, dtype

    def equation(self, term: Term) -> _Equation | None:
        op, dtype = term.op, self.dtype
        if term.dtype not in _FLOATS:
            return None
        if isinstance(term, Reduce):
            return self._of_sum(term)
        uses = [self.unknown in data_in(x) for x in term.args]
        if sum(uses) != 1 or not op or not (inner := self.equation(term.args[uses.index(True)])):
            return None
        if op == "cast":
            return inner
        factor, diagonal, right = inner
        if op == "negative" or (op == "subtract" and uses[1]):
            factor, right = _negated(factor), _negated(right)
        if op == "negative":
            return _Equation(factor, diagonal, right)
        if op not in ("add", "subtract", "multiply", "divide") or (op == "divide" and uses[1]):
            return None
        other = values.cast(term.args[uses[0]], dtype)
        if divisor := _divisor(term, term.args[uses[1]]):
            return _Equation(factor, _times(diagonal, values.cast(divisor, dtype)), right)
        if op == "multiply":
            return _Equation(_times(factor, other), diagonal, _times(right, other))
        other = _times(_negated(other) if op == "subtract" and uses[0] else other, diagonal)
        return _Equation(factor, diagonal, values.combine("add", (other, right), dtype))

    def _of_sum(self, total: Reduce) -> _Equation | None:
        position, (counter, *more) = self.unknown.position, total.variables
        sign = indices.coefficients(position).get(counter)
        rest, part = (split(total.body, self.unknown) for split in (constant_part, linear_part))
        if total.operator != "add" or more or sign not in (1, -1) or not rest or not part:
            return None
        start = indices.plus(position, counter, -sign)
        step = indices.scaled(indices.minus(of(self.column), start), sign)
        own = values.reduce("add", total.variables, total.guard, part)
        if counter in start.free or not isinstance(own, Reduce) or own.variables != (counter,):
            return None
        moved, wanted = values.substitution({counter: step}), below(of(self.column), of(self.k))
        taken = both(moved(own.guard), indices.nonneg(step), below(step, extent(counter)))
        given = self.given
        if not (
            facts.require(both(given, taken), wanted) and facts.require(both(given, wanted), taken)
        ):
            return None
        factor = moved(
            values.replace(own.body, {self.unknown: values.constant(1, self.unknown.dtype)})
        )
        right = values.reduce("add", total.variables, total.guard, rest)
        return _Equation(
            _negated(values.cast(facts.simplify(factor, both(given, wanted)), self.dtype)),
            values.constant(1, self.dtype),
            values.cast(right, self.dtype),
        )


def _by_columns(loop: "Recurrences", write: Write) -> bool:
    k, reads = loop.counter, _reads(loop, write, write.value)
    if write.address not in reads.values() or not (write.counters or _shares(loop, write)):
        return False
    writes = [x for x in loop.writes if x.memory is write.memory]
    pivots = {
        address
        for read, address in reads.items()
        if address is not write.address and any(loop.clashes(x, read.cell) for x in writes)
    }
    if len(pivots) != 1 or k not in (pivot := pivots.pop()).args or not _is_worthwhile(k):
        return False
    row = _rows(write, pivot, k)
    return row is not None and _Sweep(loop, write, pivot, row).solve()


class _Sweep:
    """Reads what a pass does to any element in line with the pivots. `Current` stands for what an
    element holds when the pass starts."""

    def __init__(self, loop: "Recurrences", update: Write, pivot: Term, row: Term) -> None:
        self.loop, self.pivot, self.row = loop, pivot, row
        self.writes = [x for x in loop.writes if x.memory is update.memory]
        cells = loop.start.cells.values()
        self.changing = {x for x in cells if any(loop.clashes(w, x) for w in self.writes)}
        hidden = {*_writers(loop, update), loop.counter} - (pivot.free - {loop.counter})
        self.whole = update._replace(  # one store to all the elements
            address=values.substitute(pivot, {loop.counter: of(row)}),
            guard=both(*(x for x in conjuncts(update.guard) if hidden.isdisjoint(x.free))),
            value=values.constant(0, update.value.dtype),
            counters=(*(v for v in update.counters if v in pivot.free), row),
        )
        self.as_current = values.rewriting(self._current)

    def _current(self, term: Term) -> Term | None:
        if isinstance(term, Recurrent) and term.cell in self.changing and term.cell.place:
            return Current(term.dtype, term.cell.place[0], term.moved(term.cell.place[1]))
        return None

    def _held(self, address: Term) -> Term:
        return Current(self.whole.value.dtype, self.whole.memory, address)

    def _after_pass(self, address: Term, given: Term = TRUE) -> Term:
        value, given = self._held(address), both(self.whole.guard, given)
        for write in self.writes:
            write = write._replace(value=self.as_current(write.value))
            is_stored, stored = _match(self.loop, write, address, given)
            is_sure = is_stored.has_sizes and facts.require(given, is_stored)
            value = stored if is_sure else values.select(is_stored, stored, value)
        return facts.simplify(value, given)

    def _stays_in_line(self, write: Write) -> bool:
        is_inside, found = _match(self.loop, self.whole, write.address, write.guard)
        return not isinstance(found, Unknown) and facts.require(write.guard, is_inside)

    def solve(self) -> bool:
        loop, k, row, whole = self.loop, self.loop.counter, self.row, self.whole
        own, head, dtype = self._held(whole.address), self._held(self.pivot), whole.value.dtype
        if not all(map(self._stays_in_line, self.writes)):
            return False
        if self._after_pass(whole.address, below(of(row), of(k))) is not own:
            return False
        update = self._after_pass(whole.address, below(of(k), of(row)))
        gain, one = constant_part(update, own), values.constant(1, dtype)
        if gain is None or linear_part(update, own) is not own:
            return False
        steps = ((x, _divisor(x, head)) for x in data_in(gain) if row not in x.free)
        unknown, diagonal = next(((x, d) for x, d in steps if d), (head, one))
        factor, final = _negated(values.replace(gain, {unknown: one})), self._after_pass(self.pivot)
        if (
            constant_part(gain, head) is not values.constant(0, dtype)
            or any(isinstance(x, Current) for x in data_in(factor, diagonal))
            or (extent(row) != extent(k) and not unknown is final is head)
        ):
            return False

        column, as_row = variable("column", extent(row)), values.substitution({k: of(row)})
        place = Location(whole.memory, whole.address, dtype, whole.line)
        first = loop.earlier.read(place, whole.guard, loop.earlier.entries)
        equation = _Equation(values.substitute(factor, {k: of(column)}), as_row(diagonal), first)
        now = values.substitute(_solution(equation, row, column, whole.address), {row: of(k)})
        known = {head: _times(now, diagonal), unknown: now}
        final = values.replace(final, known)
        if any(isinstance(x, Current) for x in data_in(final)):
            return False
        loop.writes[:] = [x for x in loop.writes if x.memory is not whole.memory]
        parts = data_in(*(x.value for x in loop.writes), *(x.end for x in loop.cells.values()))
        _replace(
            loop, {x: known[y] for x in parts if (y := self.as_current(x)) in known}, whole.guard
        )
        lost = Unknown(dtype, loop.start.error)
        _replace(loop, {x: lost for x in parts if self._current(x)}, TRUE)
        loop.writes.append(whole._replace(value=as_row(final)))
        return True


def _rows(write: Write, pivot: Term, k: Term) -> Term | None:
    """Gives a variable for the elements in line with the pivots, as far as `write` reaches.
    The last needs no pass if there is nothing to divide it by."""
    stride = indices.coefficients(pivot)[k]
    sign = 1 if example(stride) > 0 else -1
    if not assumptions.assume(sign * stride - 1):
        return None
    gap = indices.minus(write.address, values.substitute(pivot, {k: number(0)}))
    last = facts.greatest(indices.floor(indices.scaled(gap, sign), sign * stride), write.guard)
    spare = last - example(k.high)
    if spare not in (0, 1) or not assumptions.assume(extent(k) - 2):
        return None
    return variable("row", extent(k) + spare)


def _divisor(term: Term, top: Term) -> Term | None:
    """Gives d, if `term` is `top` / d or `top` * (1 / d)."""
    if term.op == "divide" and term.args[0] is top:
        return term.args[1]
    if term.op != "multiply" or top not in term.args:
        return None
    other = term.args[term.args[0] is top]
    if other.op == "reciprocal" or (other.op == "divide" and values.value_of(other.args[0]) == 1):
        return other.args[-1]
    return None


def _solution(equation: _Equation, k: Term, column: Term, address: Term) -> Term:
    """Gives x[k]. The system's rows run the way that `address` rises."""
    row, dtype = variable("row", extent(column)), equation.right.dtype
    is_lower = indices.weights_of(address).get(k, 0) >= 0

    def turned(v: Term) -> Term:
        return of(v) if is_lower else indices.linear([(-1, v)], v.high)

    change = values.substitution({k: turned(row), column: turned(column)})
    matrix, diagonal, right = map(change, equation)
    is_unit = values.value_of(diagonal) == 1
    if not is_unit and values.substitute(matrix, {column: of(row)}) is not diagonal:
        matrix = values.select(indices.same(of(row), of(column)), diagonal, matrix)
    return Solved(dtype, System(dtype, is_lower, is_unit, matrix, right, (row, column)), turned(k))


def _negated(term: Term) -> Term:
    if values.value_of(term) == 0:
        return term
    if term.op == "cast" and term.args[0].op == "negative" and values.is_float(term.args[0].dtype):
        return values.cast(term.args[0].args[0], term.dtype)
    return values.apply("negative", term.dtype, term)


def _times(a: Term, b: Term) -> Term:
    return a if values.value_of(a) == 0 else values.apply("multiply", a.dtype, a, b)
