"""Closed forms for what a loop carries from one pass to the next, in variables and in memory.

Each carried value becomes a cell, with its value at the end of a pass in terms of those at the
start. The first of `idioms` that knows that recurrence gives its value after the loop, or so far.

    for (k = 0; k < n; k++) y[k + 1] = y[k] + x[k];    ->    y[k + 1] = y[0] + sum(x[j] for j <= k)
"""

from collections.abc import Callable, Iterator

from blasify.lift.analysis import forwarding, triangular
from blasify.lift.analysis.dataflow import Carried, Location, Log, LoopStart, Recurrent, Write
from blasify.lift.analysis.idioms import (
    compensated,
    delay,
    latch,
    linear,
    peeling,
    reduction,
    softmax,
    welford,
)
from blasify.lift.analysis.idioms import extremum as extrema
from blasify.lift.analysis.idioms.loop import MOST_UNROLLED as MOST_UNROLLED
from blasify.lift.analysis.idioms.loop import Cell as Cell
from blasify.lift.analysis.idioms.loop import Idiom, Loop, Span, mentions
from blasify.lift.analysis.idioms.reduction import NAN_NOTE as NAN_NOTE
from blasify.lift.analysis.idioms.reduction import PRODUCT_NOTE as PRODUCT_NOTE
from blasify.lift.analysis.idioms.reduction import extremum as extremum
from blasify.lift.symbolic import facts, indices, values
from blasify.lift.symbolic.indices import TRUE, both, conjuncts, copies, number, of
from blasify.lift.symbolic.terms import Iterate, Term, Unknown, data_in, find

# With any of these, NaNs and infinities may give other results than in the loop.
SPECIAL_VALUE_NOTES = frozenset(
    (NAN_NOTE, PRODUCT_NOTE, compensated.NOTE, softmax.NOTE, welford.NOTE, triangular.NOTE)
) | {linear.NOTE}
_IDIOMS: tuple[Idiom, ...] = (
    compensated.closed_form,
    welford.closed_form,
    reduction.closed_form,
    extrema.closed_form,
    extrema.payload,
    softmax.closed_form,
    peeling.closed_form,
    latch.closed_form,
    delay.closed_form,
    linear.closed_form,
    linear.nested,
)


class Recurrences(Loop):
    """Made when a loop's body has been executed once, for any value of its counter."""

    def __init__(
        self, log: Log, start: LoopStart, last: Term, any_thread: bool, note: Callable[[str], None]
    ) -> None:
        super().__init__(start.counter, last, _IDIOMS, note, self._in_memory)
        self.log, self.start, self.any_thread = log, start, any_thread
        position = log.entries.index(start)
        self.writes = [entry for entry in log.entries[position:] if isinstance(entry, Write)]
        del log.entries[position:]
        self.has_outputs = any(
            x.memory.space == "global" and self.counter in x.address.free for x in self.writes
        )
        self.earlier = Log(log.threads)  # as it stands where the loop starts
        self.earlier.entries, self.earlier.epoch = list(log.entries), log.epoch
        self._before: dict[Carried, Term] = {}

    def after(self, cell: Carried) -> Term:
        return self.value(cell, Span.ALL)

    def clashes(self, write: Write, cell: Carried) -> bool:
        """Whether `write` may have changed the cell's element in an earlier pass."""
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
        return self.earlier.read(place, given, self.earlier.entries)

    def _in_memory(self, cell: Carried) -> Term | None:
        if cell not in self.start.cells.values():
            return None
        if cell not in self._before and (found := self._forward(cell)):
            self._before[cell] = found
        return self._before.get(cell) or self.value(cell, Span.BEFORE)

    def _forward(self, cell: Carried) -> Term | None:
        """An element that no earlier pass writes holds what it did before the loop. One that the
        last passes have stored becomes a cell, and then it gives None."""
        assert cell.place is not None
        k, given, memory = self.counter, indices.common(cell.guards), cell.place[0]
        if not any(self.clashes(write, cell) for write in self.writes):
            return self._outside(cell, given)
        held = forwarding.before_pass(
            self.earlier,
            k,
            [write for write in self.writes if write.memory is memory],
            Location(*cell.place, cell.dtype, self.start.line),
            given,
            self.any_thread and memory.space != "local",
        )
        if held is None:
            return Unknown(cell.dtype, cell.error)
        at_first = values.substitution({k: number(0)})
        later = facts.simplify(held, both(given, indices.at_least(of(k), 1)))
        end = values.substitute(later, {k: indices.plus(of(k), 1)})
        self.cells[cell] = Cell(at_first(held), end, TRUE, at_first(given))
        if cell.term in data_in(end):
            self.ends[end] = cell
        return None

    def close(self) -> None:
        """Puts the loop's writes back in the log, as they stand once it has ended."""
        k, sums = self.counter, {}
        self.runs = next((x.runs for x in self.cells.values()), indices.at_least(self.last, of(k)))
        peeling.replace_sentinels(self)
        triangular.solve(self)
        self.ends |= {x.end: cell for cell, x in self.cells.items() if mentions(x.end, cell)}
        self.writes = list(map(self._with_own_cell, self.writes))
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
                if cell.term in data_in(write.value) and self._accumulate(
                    write, cell, steady, varying
                ):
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
        for write in (*closed, *self._last_buffers()):
            self.log.add(write)

    def _with_own_cell(self, write: Write) -> Write:
        """An element that one inner loop reads and the next one stores is still one cell."""
        place = Location(write.memory, write.address, write.value.dtype, write.line)
        if self.counter in write.address.free or write.operator:
            return write
        aliases = [
            x
            for x in data_in(write.value)
            if isinstance(x, Recurrent)
            and x.cell.place
            and self.start.cells.get((write.memory, x.cell.place[1], place.dtype)) is x.cell
            and x.cell.place[1] is not write.address
            and x.moved(x.cell.place[1]) is write.address
        ]
        if not aliases:
            return write
        own = self.log.carried(self.start, place, write.guard)
        return write._replace(value=values.replace(write.value, dict.fromkeys(aliases, own)))

    def _accumulate(self, write: Write, cell: Carried, steady: Term, varying: Term) -> bool:
        """Makes a cell of the element that `write` updates, as if it were a variable."""
        end, given, size = write.value, steady, cell.dtype.itemsize
        for guard in dict.fromkeys(cell.guards):
            if not facts.implies(guard, steady):  # it is also read where it is not updated
                idle = both(guard, indices.negation(steady))
                is_hidden = not steady.free.intersection(write.counters) <= set(cell.variables)
                if is_hidden or self._earlier_touches(write, write.address, size, idle):
                    return False
                end, given = values.select(steady, write.value, cell.term), TRUE
        initial = self._outside(cell, indices.common([steady, *cell.guards]))
        self.cells[cell] = Cell(initial, end, varying, given)
        return True

    def _last_buffers(self) -> Iterator[Write]:
        """Of buffers that are filled in turn, it gives the writes of the last round."""
        k = self.counter
        for memory in dict.fromkeys(x.memory for x in self.writes if x.memory.space != "global"):
            own = [write for write in self.writes if write.memory is memory]
            count = max(forwarding.period(x.address, k) or 0 for x in own)
            for back in () if any(write.operator for write in own) else reversed(range(count)):
                for write in own:
                    done = write._replace(value=self.resolved(write.value))
                    yield forwarding.in_pass(done, k, indices.minus(self.last, back))

    def _owns(self, write: Write, cell: Carried) -> bool:
        """Whether each element that `write` updates is changed by it alone, in one thread."""
        if any(other is not write and self.clashes(other, cell) for other in self.writes):
            return False
        own = [*write.counters]
        own += self.log.threads.within if self.any_thread and write.memory.space != "local" else ()
        twins = copies([*own, self.counter])
        twin = values.substitution(twins)
        differ = indices.either(*(indices.below(of(v), twins[v]) for v in own if v.high))
        meet = indices.same(write.address, twin(write.address))
        return facts.exclude(both(meet, write.guard, twin(write.guard), differ))

    def _with_new_states(self, write: Write) -> Term:
        """Resolves its value again, now that all cells are known. What a recurrence has just been
        given is then its state, and not a further step from the one before."""
        states = {}
        for cell in self.partners(write.value):
            when, value = self.update(cell)
            if mentions(value, cell) and facts.implies(write.guard, when):
                states[value] = self.value(cell, Span.THROUGH)
        states = {x: state for x, state in states.items() if isinstance(state, Iterate)}
        return values.rewriting(lambda x: states.get(x) or self._resolve(x))(write.value)

    def _after_loop(self, write: Write) -> Write:
        k, value = self.counter, self.resolved(write.value)
        if find([value], Iterate):
            value = self._with_new_states(write)
        if write.operator is None and k not in write.address.free:
            at_last = values.substitution({k: self.last})
            guard = both(indices.nonneg(self.last), at_last(write.guard))
            if facts.implies(write.guard, guard := indices.settle(guard)):
                return write._replace(guard=guard, value=at_last(value))
        return write._replace(value=value, counters=(*write.counters, k))
