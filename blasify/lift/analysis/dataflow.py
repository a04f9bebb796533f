"""Array dataflow: a log of symbolic writes, and reads that solve for the write they see.

    tile[t] = x[32 * b + t];  __syncthreads();  tile[31 - t]    ->    x[32 * b + 31 - t]

The kernel is race-free, or is refused, so any order of its threads gives the same values. The log
is the order in which all threads take each statement together.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from blasify.errors import CannotRewrite, where
from blasify.lift.analysis.hazards import overlap
from blasify.lift.launch.shape import Threads
from blasify.lift.symbolic import assumptions, bits, facts, indices, values
from blasify.lift.symbolic.assumptions import example
from blasify.lift.symbolic.indices import FALSE, TRUE, both, copies, either, negation, of
from blasify.lift.symbolic.regions import Region, normalise
from blasify.lift.symbolic.rerolling import reroll
from blasify.lift.symbolic.terms import (
    Load,
    Memory,
    Term,
    Unknown,
    Variable,
    extent,
    extents,
    memoised,
    variable,
)
from blasify.problems.dtypes import DType

_LANES = 4


class Write(NamedTuple):
    """Each thread, for each value of `counters` where `guard` holds, stores `value`."""

    memory: Memory
    address: Term
    guard: Term
    value: Term
    line: int
    epoch: int  # how many barriers came before it
    counters: tuple[Term, ...] = ()  # of the loops around it that have ended
    operator: str | None = None  # of an atomic


@dataclass(eq=False)
class Carried:
    """What a variable, or an element of memory, holds when a pass of a loop starts."""

    dtype: DType
    variables: tuple[Term, ...]  # those that it may depend on
    error: CannotRewrite  # why the loop fails, if nothing explains this value
    place: tuple[Memory, Term] | None = None
    guards: list[Term] = field(default_factory=list)  # under which it is read

    @cached_property
    def term(self) -> Term:
        return Recurrent(self.dtype, self, tuple(map(of, self.variables)))


class Recurrent(Term):
    """The value of a cell, at these values of its variables."""

    dtype: DType
    cell: Carried
    subscripts: tuple[Term, ...]

    def moved(self, term: Term) -> Term:
        """Gives a term in the cell's variables, at these subscripts."""
        pairs = zip(self.cell.variables, self.subscripts, strict=True)
        return values.substitute(term, {v: x for v, x in pairs if x is not of(v)})


@dataclass(eq=False)
class LoopStart:
    """In the log, it hides earlier writes to what the loop may change."""

    counter: Term
    memories: set[Memory] | None  # None for any
    error: CannotRewrite
    line: int
    cells: dict[tuple[Memory, Term, DType], Carried] = field(default_factory=dict)


class Location(NamedTuple):
    memory: Memory
    address: Term
    dtype: DType
    line: int


class _Vector(NamedTuple):
    state: tuple[object, ...]  # all that its value depends on, beside its address
    address: Term
    lane: Term
    value: Term


class Log:
    def __init__(self, threads: Threads) -> None:
        self.threads = threads
        self.entries: list[Write | LoopStart] = []
        self.epoch = 0
        self._vector: _Vector | None = None  # the last that was read

    def add(self, new: Write) -> None:
        """It absorbs a write just before it to the same address, and the loops' that it covers."""
        for position in reversed(range(len(self.entries))) if new.counters else ():
            old = self.entries[position]
            if isinstance(old, LoopStart):
                break
            if _covers(new, old):
                del self.entries[position]
        for position in () if new.counters else reversed(range(len(self.entries))):
            old = self.entries[position]
            if isinstance(old, LoopStart) or old.epoch != new.epoch:
                break
            if old.memory is not new.memory:
                continue
            is_alike = (old.address, old.counters, old.value.dtype) == (
                new.address,
                (),
                new.value.dtype,
            )
            if is_alike and old.operator is new.operator is None:
                if (guard := _union(old.guard, new.guard)) is not None:
                    mine = facts.prune(new.guard, guard)
                    new = new._replace(guard=guard, value=values.select(mine, new.value, old.value))
                    del self.entries[position]
                break
            if self.may_touch(old, new.address, new.value.dtype.itemsize, new.guard, False):
                break
        self.entries.append(new)
        if new.memory.space != "global" and not new.counters:
            self._join_lanes(new)

    def _join_lanes(self, new: Write) -> None:
        """Makes one write of the like stores of a vector, so that a read has one to match."""
        stores = [x for x in self.entries[-_LANES:] if isinstance(x, Write)]
        alike = {x._replace(address=new.address, value=new.value, line=new.line) for x in stores}
        if len(stores) < _LANES or alike != {new} or new.operator or not new.value.free:
            return
        if any(indices.known(indices.minus(x.address, new.address)) is None for x in stores):
            return
        run, lane, (address, value) = next(reroll([(x.address, x.value) for x in stores]))
        if lane and len(run) == _LANES and lane in address.free:
            self.entries[-_LANES:] = [new._replace(address=address, value=value, counters=(lane,))]

    def read_lane(self, place: Location, given: Term, alignment: int) -> Term:
        """As `read`. The parts of a vector are read together, so that they are alike."""
        size, state = (
            place.dtype.itemsize,
            (place.memory, place.dtype, given, self.epoch, *self.entries),
        )
        if alignment == _LANES * size and place.memory.space != "global":
            lane = variable("lane", _LANES)
            whole = place._replace(address=indices.plus(place.address, lane, size))
            self._vector = _Vector(
                state, place.address, lane, self.read(whole, given, self.entries)
            )
        if self._vector and self._vector.state == state:
            _, start, lane, value = self._vector
            gap = indices.known(indices.minus(place.address, start))
            if gap is not None and gap in range(0, _LANES * size, size):
                return values.substitute(value, {lane: indices.number(gap // size)})
        return self.read(place, given, self.entries)

    def may_touch(
        self,
        write: Write,
        address: Term,
        size: int,
        guard: Term,
        any_thread: bool,
        before: Term | None = None,
    ) -> bool:
        """Whether `write` reaches `address`; with `before`, in an earlier pass of that counter."""
        twins = indices.twins([*write.counters, *(self.threads.within if any_thread else ())])
        earlier = TRUE
        if before is not None:
            twins |= indices.twins([before])
            earlier = indices.below(twins.get(before, of(before)), of(before))
        twin = values.substitution(twins)
        meet = overlap(twin(write.address), write.value.dtype.itemsize, address, size)
        return meet is not FALSE and not facts.exclude(
            both(meet, earlier, twin(write.guard), guard)
        )

    def read(self, place: Location, given: Term, entries: Sequence[Write | LoopStart]) -> Term:
        """What a thread for which `given` holds finds at `place` after `entries`."""
        memory, address, dtype, line = place
        layers: list[tuple[str | None, Term, Term]] = []
        for position in reversed(range(len(entries))):
            if isinstance(entry := entries[position], LoopStart):
                if entry.memories is None or memory in entry.memories:
                    value = self.carried(entry, place, given)
                    break
            elif entry.memory is memory:
                part = entry.value.dtype
                if part.itemsize < dtype.itemsize and self.may_touch(
                    entry, address, dtype.itemsize, given, self._is_from_others(entry)
                ):
                    starts = range(0, dtype.itemsize, part.itemsize)
                    parts = (Location(memory, indices.plus(address, n), part, line) for n in starts)
                    so_far = entries[: position + 1]
                    value = bits.pack(dtype, [self.read(x, given, so_far) for x in parts])
                    break
                condition, value = self.match(_retyped(entry, dtype), place, given)
                if entry.operator is None and condition is TRUE:
                    break
                layers.append((entry.operator, condition, value))
                given = given if entry.operator else both(given, negation(condition))
        else:
            reason = f"it uses an element of `{memory.name}` that nothing has been stored in"
            is_global = memory.space == "global"
            value = (
                Load(dtype, memory, address)
                if is_global
                else Unknown(dtype, CannotRewrite(reason, line))
            )
        for operator, condition, newer in reversed(layers):
            if operator is not None:
                newer = values.combine(operator, (value, newer), dtype)
            value = values.select(condition, newer, value)
        return value

    def carried(self, start: LoopStart, place: Location, given: Term) -> Term:
        if place[:3] not in start.cells:
            own = {*self.threads.within, start.counter} | place.address.free
            variables = tuple(sorted((v for v in own if v.high), key=lambda v: v.serial))
            start.cells[place[:3]] = Carried(place.dtype, variables, start.error, place[:2])
        cell = start.cells[place[:3]]
        cell.guards.append(given)
        return cell.term

    def _is_from_others(self, write: Write) -> bool:
        """Whether a thread may see what other threads have stored by it."""
        return write.memory.space != "local" and write.epoch < self.epoch

    def match(self, write: Write, place: Location, given: Term) -> tuple[Term, Term]:
        """When `write` reaches `place`, and what it puts there."""
        _, address, dtype, line = place
        any_thread = self._is_from_others(write)
        is_plain = write.operator is None and write.value.dtype == dtype
        if is_plain and write.address is address and not write.counters:
            condition = facts.decide(write.guard, given)
            if condition is TRUE or not any_thread:
                return facts.prune(condition, given), write.value
        if not self.may_touch(write, address, dtype.itemsize, given, any_thread):
            return FALSE, write.value
        writers = (*write.counters, *(self.threads.within if any_thread else ()))
        if write.operator is not None and write.value.dtype == dtype:
            twins = copies(writers)
            twin = values.substitution(twins)
            hits = both(twin(write.guard), indices.same(twin(write.address), address))
            counters = [term.args[0] for term in twins.values()]
            return TRUE, values.reduce(write.operator, counters, hits, twin(write.value))
        found = _writer(writers, write.guard, write.address, address) if is_plain else None
        if found is None:
            if isinstance(write.value, Unknown):
                return TRUE, Unknown(dtype, write.value.error)
            how = (
                "under another type"
                if write.operator is None and not is_plain
                else "in a pattern that cannot be inverted"
            )
            reason = f"it reads what {where(write.line)} stored in `{write.memory.name}` {how}"
            return TRUE, Unknown(dtype, CannotRewrite(reason, line))
        condition = facts.simplify(found[0], given)
        simpler = facts.simplifier(both(given, condition))
        return condition, values.substitute(
            write.value, {v: simpler(x) for v, x in found[1].items()}
        )


def _retyped(write: Write, dtype: DType) -> Write:
    """Gives a write of the same bytes as `dtype`, if there is one."""
    count = write.value.dtype.itemsize // dtype.itemsize
    if write.operator is not None or write.value.dtype == dtype or not count:
        return write
    if count == 1:
        return write._replace(value=bits.reinterpret(write.value, dtype))
    part = variable("part", count)
    offset = indices.scaled(of(part), dtype.itemsize)
    if (value := bits.extract(write.value, dtype, offset)) is None:
        return write
    address = indices.plus(write.address, offset)
    return write._replace(address=address, value=value, counters=(*write.counters, part))


def _covers(new: Write, old: Write) -> bool:
    """Whether each thread overwrites all that it stored, by a loop of the same shape."""
    if new.memory is not old.memory or new.operator or new.value.dtype != old.value.dtype:
        return False
    weights, others = indices.coefficients(new.address), indices.coefficients(old.address)
    digits = {(weights.get(v), extent(v)): v for v in new.counters if v.high}
    pairs = {v: digits.get((others.get(v), extent(v))) for v in old.counters if v.high}
    if len(pairs) != len(digits) or set(pairs.values()) != {v for v in new.counters if v.high}:
        return False
    rename = values.substitution({v: of(twin) for v, twin in pairs.items() if twin})
    return rename(old.address) is new.address and facts.implies(rename(old.guard), new.guard)


def _union(a: Term, b: Term) -> Term | None:
    for candidate in (b, a, indices.common([a, b])):
        if (
            facts.implies(a, candidate)
            and facts.implies(b, candidate)
            and facts.implies(candidate, either(a, b))
        ):
            return candidate
    return None


@memoised
def _digits(
    writers: tuple[Term, ...], guard: Term, address: Term
) -> tuple[Region, list[Term]] | None:
    """The write in variables that are the digits of its address, most significant first."""
    region = normalise(Region(writers, guard, (address,), tuple(map(of, writers))))
    if region is None:
        return None
    for v in region.variables:
        if indices.weights_of(region.terms[0]).get(v, 0) < 0:
            region = region.flip(v)
    weights = indices.coefficients(region.terms[0])
    hidden = frozenset().union(*(atom.free for atom in weights if not isinstance(atom, Variable)))
    idle = [v for v in region.variables if v not in weights]
    if hidden.intersection(region.variables) or region.guard.free.intersection(idle):
        return None
    steps = [weights[v] for v in region.variables if v in weights]
    if not all(assumptions.assume(size - 1) for size in (*extents(idle), *steps)):
        return None
    region = region.changed({v: indices.number(0) for v in idle})  # they all write the same
    digits = sorted(region.variables, key=lambda v: -example(weights[v]))
    for place, digit in enumerate(digits):
        lower = indices.affine({v: weights[v] for v in digits[place + 1 :]})
        if not facts.require(region.guard, indices.below(lower, weights[digit])):
            return None
    return region, digits


def _writer(
    writers: tuple[Term, ...], guard: Term, address: Term, target: Term
) -> tuple[Term, dict[Term, Term]] | None:
    """Whether some value of `writers` makes `address` equal `target`, and that value."""
    found = _digits(writers, guard, address)
    if found is None:
        return None
    region, digits = found
    weights = indices.coefficients(region.terms[0])
    rest = indices.linear([(1, target), (-1, region.terms[0]), *((weights[v], v) for v in digits)])
    solution, within = {}, []
    for digit in digits:
        solution[digit] = value = indices.floor(rest, weights[digit])
        within += [indices.nonneg(value), indices.below(value, extent(digit))]
        rest = indices.plus(rest, value, -weights[digit])
    solved = region.changed(solution)
    condition = both(*within, indices.same(rest, 0), solved.guard)
    return condition, dict(zip(writers, solved.tracked, strict=True))
