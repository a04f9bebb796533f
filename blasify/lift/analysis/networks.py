"""Scans and irregular trees that the threads of a block make together, in any order of steps.

A block is small, so each thread's value is followed as the set of first values that it combines.
Where such a value is used, the sets must be ranges, and they become one reduction.

    for (d = 1; d < n; d *= 2) s[t] += t >= d ? s[t - d] : 0;    ->    sum(s[j] for j <= t)

Plain trees are left to `shuffles`. The analysis starts again with networks at the first step that
is none of theirs, and once more without them if the sets turn out to be no ranges.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from blasify.errors import CannotRewrite
from blasify.lift.analysis.dataflow import Location, Log, LoopStart, Write
from blasify.lift.analysis.loops import Recurrence
from blasify.lift.analysis.shuffles import Reading, Trees, at_rank
from blasify.lift.symbolic import facts, indices, values
from blasify.lift.symbolic.assumptions import example
from blasify.lift.symbolic.indices import both, conjuncts, count_of, minus, negation, of
from blasify.lift.symbolic.tables import Points
from blasify.lift.symbolic.terms import Memory, Pointer, Select, Term, Unknown, spend, variable
from blasify.problems.dtypes import DType

_ON, _OFF = -1, -2  # among the ids of the loops to unroll
_MOST_POINTS = 1 << 14
_MOST_IN_GROUP = 4
_NO_SET = -1  # which stays so in any union


@dataclass(frozen=True, eq=False)
class _Sets:
    masks: Any  # an array of Python's integers, with a bit for each slot
    operator: str | None = None  # that combines the members, if a set has none or several


class Partial(Unknown):
    """`first` at each value of `slot` that is in one of `sets`, combined. It is unknown to all
    other code, so a use that is not seen here turns networks off."""

    dtype: DType
    error: CannotRewrite
    sets: _Sets
    first: Term
    slot: Term
    row: Term

    def __init__(self, *fields: Any) -> None:
        super().__init__(*fields)
        self.has_choice = False  # `first` must stay one term, whatever is known where it is read

    def at(self, sets: _Sets, row: Term) -> "Partial":
        return Partial(self.dtype, self.error, sets, self.first, self.slot, row)


def _leaves(term: Term) -> list[Term]:
    found, pending = dict[Term, None](), [term]
    while pending:
        if (part := pending.pop()) not in found:
            found[part] = None
            pending += part.args[1:] if isinstance(part, Select) else ()
    return list(found)


class Networks:
    def __init__(self, log: Log, trees: Trees, unrolled: dict[int, CannotRewrite]) -> None:
        self.log, self.trees, self.unrolled = log, trees, unrolled
        self.is_on = _ON in unrolled and _OFF not in unrolled
        self._is_watching = bool(unrolled) and _ON not in unrolled
        self._threads = Points(log.threads.within if self.is_on else ())
        self._off = self._retry(_OFF) if self.is_on else CannotRewrite("")
        self._firsts: dict[Term, tuple[Partial, Term]] = {}  # what a term is, and where
        self._arrays: dict[Memory, Write] = {}  # that give all the elements as sets
        self.lengths: dict[Memory, int] = {}  # of the shared arrays, in bytes
        self._choices: dict[
            Term, tuple[Term, Term, Term]
        ] = {}  # as written, where a select has merged two
        self._last_step: list[Reading] = []

    def _retry(self, key: int) -> Recurrence:
        error = Recurrence(*next(reversed(self.unrolled.values())).args)
        error.loop = key
        return error

    def _readings(self, args: Sequence[Term]) -> dict[Term, Reading]:
        """Gives the elements of one shared array that the operands of a step are chosen from."""
        found = {}
        for term in args:
            if term not in self.trees.readings and term in self._choices:
                sides = self._choices[term][1:]
                term = sides[values.value_of(sides[0]) is not None]
            if (reading := self.trees.readings.get(term)) and isinstance(reading.source, Write):
                found[term] = reading
        sources = {reading.source for reading in found.values()}
        return found if len(found) == 2 and len(sources) == 1 else {}

    def apply(self, operator: str, args: list[Term], given: Term) -> Term | None:
        """Gives the result of a step of a network. For any other, it makes `args` plain values."""
        if self._is_watching and operator in values.REDUCERS:
            self._last_step = list(self._readings(args).values()) or self._last_step
        if not self.is_on:
            return None
        if operator in values.REDUCERS:
            if not self._partial_in(*args):
                self._start_array(self._readings(args), given)
            if (like := self._partial_in(*args)) is not None:
                a, b = (self._masks(x, like, operator, self._threads, given) for x in args)
                if a is not None and b is not None:
                    is_twice = (a & b != 0) & (operator in ("add", "multiply"))
                    if not (is_twice & (a >= 0) & (b >= 0) & self._threads.allow(given)).any():
                        sets = _Sets(np.where(is_twice, _NO_SET, a | b), operator)
                        return like.at(sets, self.log.threads.rank)
        args[:] = [self.plain(x, given) for x in args]
        return None

    def note_choice(self, picked: Term, condition: Term, then: Term, otherwise: Term) -> None:
        if (self.is_on or self._is_watching) and isinstance(picked, Select):
            then, otherwise = (values.typed(x, picked.dtype) for x in (then, otherwise))
            if picked not in (then, otherwise):
                self._choices.setdefault(picked, (condition, then, otherwise))

    def may_hold(self, pointer: Term) -> bool:
        """Whether sets may be stored there, which they may not in a result."""
        allocation = pointer.allocation if isinstance(pointer, Pointer) else None
        return allocation is not None and allocation.memory.space != "global"

    def before_store(self, place: Location) -> None:
        """A tree adds to an element one that lies a fixed distance above it."""
        for reading in self._last_step:
            gap = indices.known(minus(reading.position, place.address))
            is_own = isinstance(reading.source, Write) and reading.source.memory is place.memory
            if is_own and place.memory.space == "shared" and (gap is None or gap < 0):
                raise self._retry(_ON)
        self._last_step = []

    def before_shuffle(self, kind: str, value: Term, given: Term) -> Term:
        """Gives the same value, as sets if it belongs to a network."""
        if self._is_watching and kind == "up":
            raise self._retry(_ON)
        if not self.is_on:
            return value
        rank = self.log.threads.rank
        if (like := self._partial_in(value)) is not None:
            operator = _operator_in(value)
            masks = self._masks(value, like, operator, self._threads, given)
            if masks is not None:
                return like.at(_Sets(masks, operator), rank)
            value = self.plain(value, given)
        if kind != "up" or isinstance(value, Unknown):
            return value
        slot = variable("slot", self.log.threads.count)
        first = values.substitute(value, at_rank(self.log.threads, of(slot)))
        self._firsts[value] = self._singles(first, slot, rank), indices.TRUE
        return self._firsts[value][0]

    def _singles(self, first: Term, slot: Term, row: Term) -> Partial:
        masks = np.array([1 << n for n in range(count_of([slot]))], object)
        return Partial(first.dtype, self._off, _Sets(masks), first, slot, row)

    def _start_array(self, readings: dict[Term, Reading], given: Term) -> None:
        """Stores in each element of the array the set of itself, which changes no value."""
        term, last = next(((x, y.source) for x, y in readings.items()), (None, None))
        if term is None or not isinstance(last, Write) or last.epoch == self.log.epoch:
            return
        memory, size = last.memory, term.dtype.itemsize
        latest = [x for x in self.log.entries if isinstance(x, Write) and x.memory is memory][-1:]
        count = self.lengths.get(memory, 0) // size
        if latest != [last] or not 1 < count <= _MOST_POINTS:
            return
        slot, element = variable("slot", count), variable("element", count)
        guard = both(*(x for x in conjuncts(given) if x.free.isdisjoint(self._threads.variables)))
        place = Location(memory, indices.scaled(slot, size), term.dtype, last.line)
        first = self.log.read(place, guard, self.log.entries)
        if not first.free.isdisjoint(self._threads.variables):
            return
        singles = self._singles(first, slot, of(element))
        address, epoch = indices.scaled(element, size), self.log.epoch
        self._arrays[memory] = Write(memory, address, guard, singles, last.line, epoch, (element,))
        self.log.entries.append(self._arrays[memory])
        for term, reading in readings.items():
            own = singles.at(singles.sets, indices.floor(reading.position, size))
            self._firsts[term] = own, both(reading.given, guard)

    def before_barrier(self) -> None:
        """Takes the latest stores into the sets of their array, so that no read inverts them."""
        entries, threads = self.log.entries, self._threads
        for memory, whole in self._arrays.items():
            start = entries.index(whole) if whole in entries else len(entries)
            for write in entries[start + 1 :]:
                if isinstance(write, LoopStart):
                    break
                if write.memory is not memory:
                    continue
                like, shared = (
                    whole.value,
                    {x for x in conjuncts(write.guard) if not threads.decide(x)},
                )
                assert isinstance(like, Partial)
                operator = like.sets.operator or _operator_in(write.value)
                is_plain = (
                    not (write.counters or write.operator) and write.value.dtype == like.dtype
                )
                if not (is_plain and threads.decide(write.address)) or shared != {
                    *conjuncts(whole.guard)
                }:
                    break
                if (new := self._masks(write.value, like, operator, threads, write.guard)) is None:
                    break
                masks, active = like.sets.masks.copy(), threads.allow(write.guard)
                rows = threads.table(write.address)[active] // like.dtype.itemsize
                if not np.isin(rows, range(len(masks))).all():
                    break
                masks[rows] = new[active]
                whole = whole._replace(value=like.at(_Sets(masks, operator), like.row))
                entries[start] = self._arrays[memory] = whole
                entries.remove(write)

    def _partial_in(self, *roots: Term) -> Partial | None:
        leaves = [x for root in roots for x in _leaves(root)]
        partials = [x for x in leaves if isinstance(x, Partial)]
        return next(
            iter(partials + [self._firsts[x][0] for x in leaves if x in self._firsts]), None
        )

    def _masks(
        self, term: Term, like: Partial, operator: str | None, points: Points, given: Term
    ) -> Any:
        """Gives the set at each point, or None if `term` is no choice among sets of `like`."""
        spend(1)
        own, valid = self._firsts.get(term, (term, indices.TRUE))
        if isinstance(own, Partial):
            is_alike = own.first is like.first and own.slot is like.slot
            if is_alike and own.sets.operator in (None, operator) and points.decide(own.row):
                rest = both(*(x for x in conjuncts(valid) if not points.decide(x)))
                rows, masks = points.table(own.row), own.sets.masks
                is_set = points.allow(valid) & (rows >= 0) & (rows < len(masks))
                if facts.implies(given, rest):
                    return np.where(is_set, masks.take(rows, mode="clip"), _NO_SET)
            if own is term:
                return None
        choice = term.args if isinstance(term, Select) else ()
        for condition, *sides in filter(None, (self._choices.get(term), choice)):
            if points.decide(condition):
                a, b = (self._masks(x, like, operator, points, given) for x in sides)
                return None if a is None or b is None else np.where(points.table(condition), a, b)
        if operator and term is values.identity(operator, like.dtype):
            return np.full(points.count, 0, object)
        return np.full(points.count, _NO_SET, object) if isinstance(term, Unknown) else None

    def plain(self, term: Term, given: Term) -> Term:
        """Gives the same value with no sets in it, where `given` holds."""
        leaves = _leaves(term) if self.is_on else []
        like = next((x for x in leaves if isinstance(x, Partial)), None)
        if like is None:
            return term
        tests = [x.condition for x in leaves if isinstance(x, Select) and x.condition.is_index]
        rows = [x.row for x in leaves if isinstance(x, Partial)]
        free = {v for x in (*tests, *rows) if not x.has_sizes for v in x.free}
        variables = dict.fromkeys([*self._threads.variables, *sorted(free, key=lambda v: v.serial)])
        points = Points(variables) if count_of(variables) <= _MOST_POINTS else self._threads
        operator = _operator_in(term)
        masks = self._masks(term, like, operator, points, given)
        if masks is not None and (found := self._ranges(masks, like, operator, points, given)):
            return found
        if not isinstance(term, Select):
            raise self._off
        sides = term.condition, negation(term.condition)
        then, otherwise = (
            self.plain(x, both(given, indices.on_indices(side)))
            for x, side in zip(term.args[1:], sides, strict=True)
        )
        return values.select(term.condition, then, otherwise)

    def _ranges(
        self, masks: Any, like: Partial, operator: str | None, points: Points, given: Term
    ) -> Term | None:
        spend(points.count // 64)
        used, lowest = points.allow(given), masks & -masks
        if (masks[used] < 0).any() or ((masks + lowest) & masks)[used].any():
            return None
        starts, stops = (np.array([x.bit_length() for x in each]) for each in (lowest, masks))
        filled, atoms = used & (stops > 0), list(points.variables)
        if not filled.any():
            return values.identity(operator, like.dtype) if operator else None
        if (length := int((stops - starts)[filled].max()) + 1) > 1:
            atoms.append(
                indices.floor(self.log.threads.rank, length + (~filled & used).any().item())
            )
        start, stop = (points.fit(x, filled, atoms) for x in (starts - 1, stops))
        if not (start and stop) or (points.table(minus(stop, start)) > 0)[used & ~filled].any():
            return None
        return _over_range(like, operator, start, minus(stop, start), length)


def _over_range(like: Partial, operator: str | None, start: Term, count: Term, most: int) -> Term:
    """Where each thread has a few more than the one before, it goes through them in groups."""

    def first(position: Term) -> Term:
        return values.substitute(like.first, {like.slot: indices.plus(start, position)})

    if operator is None:
        return first(indices.number(0))
    size = math.gcd(*indices.weights_of(count).values())
    size = size if 1 < size <= _MOST_IN_GROUP and example(count.low) >= 0 else 1
    step, groups = variable("step", max(most // size, 1)), indices.floor(count, size)

    def group(number: Term, length: int) -> list[Term]:
        return [first(indices.linear([(size, number)], place)) for place in range(length)]

    body = values.combine(operator, group(of(step), size), like.dtype)
    total = values.reduce(operator, [step], indices.below(of(step), groups), body)
    rest = group(groups, example(indices.offset(count)) % size)
    return values.combine(operator, (total, *rest), like.dtype)


def _operator_in(term: Term) -> str | None:
    operators = (x.sets.operator for x in _leaves(term) if isinstance(x, Partial))
    return next(filter(None, operators), None)
