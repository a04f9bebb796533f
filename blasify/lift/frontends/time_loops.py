"""Splits a plain function with a time loop into passes, each of which is a kernel of its own.

c = dt / 2;                            pass 1:  c = dt / 2;  for (i...) b[i] = c * a[i - 1];
for (t = 0; t < steps; t++) {    ->    pass 2:  for (t = 0, k = 0; k < step; k++) t++;
    for (i...) b[i] = c * a[i - 1];             for (i...) a[i] = b[i] + source[t];
    for (i...) a[i] = b[i] + source[t];
}

Only the buffers carry data from one pass to the next. Each pass computes again the scalars that it
needs, from the arguments and the number of the step, and the analysis finds their closed forms.
Where pointers are swapped, a pass has a kernel for each phase, in which they stand still.
"""

import dataclasses
import math
from collections.abc import Collection, Iterator, Sequence, Set
from typing import Any, Literal, NamedTuple

from blasify.lift import ir
from blasify.lift.frontends import arithmetic
from blasify.lift.frontends.arithmetic import apply
from blasify.lift.frontends.liveness import Held, Liveness, Part, backward_slice, live_before
from blasify.problems.dtypes import INT64, UINT8

_MOST_PERIOD, _MOST_KERNELS = 6, 48
_TOGGLES = "bitwise_xor", "logical_not", "negative"


class Pass(NamedTuple):
    """Its kernels have the function's parameters, and then the number of steps that are done.
    That number, modulo the number of kernels, says which runs."""

    when: Literal["before", "inside", "after"]
    kernels: tuple[ir.Kernel, ...]
    line: int


class TimeLoop(NamedTuple):
    passes: list[Pass]
    counting: ir.Kernel  # it has one more pointer still, and stores a byte there for each step
    line: int
    is_certain: bool  # if not, the loop may as well be an axis of a sum or a scan


class _Unsplittable(Exception):
    """A value that was read from a changing buffer is carried into a step, or decides an exit."""


def find(kernel: ir.Kernel, changing: Collection[int]) -> TimeLoop | None:
    """`changing` are the parameters whose memory the function may write."""
    body, labels = _opened(kernel.body)
    for place, loop in enumerate(body):
        if isinstance(loop, ir.While) and _is_time_loop(loop):
            try:
                return _Splitter(
                    kernel, changing, labels, body[:place], loop, body[place + 1 :]
                ).split()
            except _Unsplittable:
                continue
    return None


def _opened(body: ir.Body) -> tuple[ir.Body, list[int]]:
    """Opens any Block or If that ends it. Gives also the labels that its statements leave."""
    labels: list[int] = []
    while True:
        match body[-1] if body else None:
            case ir.Block(label, inner):
                body = *body[:-1], *inner
            case ir.If(condition, then, (), line) if any(map(_is_time_loop, ir.walk(then))):
                label = -1 - len(labels)
                body = *body[:-1], ir.If(condition, (), (ir.Exit(label, line),), line), *then
            case _:
                return body, labels
        labels.append(label)


def _is_time_loop(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.While) and any(map(_is_sweep, ir.walk(statement.body)))


def _is_sweep(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.While) and any(
        isinstance(x, ir.Store) for x in ir.walk(statement.body)
    )


class _Splitter:
    def __init__(
        self,
        kernel: ir.Kernel,
        changing: Collection[int],
        labels: Sequence[int],
        before: ir.Body,
        loop: ir.While,
        after: ir.Body,
    ) -> None:
        self._kernel, self._changing, self._labels, self._loop = kernel, changing, labels, loop
        liveness = Liveness(kernel)
        self._before, self._inside, self._after = (
            [liveness.part(x) for x in body] for body in (before, loop.body, after)
        )
        self._test = liveness.part(ir.If(loop.condition, (), (), loop.line))
        self._flow, self._step = liveness.flow, ir.Variable("step", INT64)
        self._assigned = frozenset[Held]().union(*(x.assigned for x in self._inside))
        # A step may use a local array as scratch. What it finds there counts as unset.
        self._scratch = {x for x in self._assigned if isinstance(x, ir.Array)}
        needed = [live_before(x, set()) for x in ([self._test], self._inside, self._after)]
        self._live = set[Held]().union(*needed) - self._scratch
        self._cycles = _cycles(self._inside, self._live & self._assigned)
        self._counters = self._live & self._assigned - self._cycles.keys()
        self._period = math.lcm(*self._cycles.values(), *self._moduli())

    def split(self) -> TimeLoop:
        loop = self._loop
        nodes = list(ir.every_node(loop.body))
        inner = [x for x in nodes if isinstance(x, ir.While)]
        indices = {x.variable for each in inner for x in each.body if isinstance(x, ir.Assign)}
        trace = self._flow.tracer(
            lambda x: [x] if isinstance(x, ir.Variable) and x in self._counters | indices else ()
        )
        # Sweeps that shrink are those of a factorisation or a solve, where one call is better.
        if (
            any(trace(x.condition) & self._counters for x in inner)
            or any(x.leaves for x in self._inside)
            or not self._test.loaded.isdisjoint(self._changing)
            or self._period > _MOST_PERIOD
            or self._revives_scratch()
        ):
            raise _Unsplittable
        passes = list(self._passes())
        if sum(len(x.kernels) for x in passes) > _MOST_KERNELS:
            raise _Unsplittable
        addresses = (trace(x.pointer) for x in nodes if isinstance(x, ir.Load | ir.Store))
        is_axis = any(x & self._counters and x & indices for x in addresses)
        is_several = sum(x.when == "inside" for x in passes) > 1
        is_certain = self._period > 1 or (is_several and not is_axis)
        return TimeLoop(passes, self._counting(), loop.line, is_certain)

    def _revives_scratch(self) -> bool:
        """Whether a pass would find an earlier content there, in computing its scalars again."""
        step, live = self._step_for(self._live)
        again = {id(x) for x in (*step, *backward_slice(self._before, live)[0])}
        parts = (x for x in (*self._before, *self._inside) if id(x.statement) in again)
        return any(x.assigned & self._scratch for x in parts)

    def _moduli(self) -> Iterator[int]:
        """Finds `t % 2`, `t & 1` and flags that are turned over. Any period gives right passes."""
        trace = self._flow.tracer(
            lambda x: [x] if isinstance(x, ir.Variable) and x in self._counters else ()
        )
        for node in ir.every_node(self._loop.body):
            match node:
                case ir.Apply("fmod", _, (x, ir.Constant(2 | 3 | 4 as count))) if trace(x):
                    yield int(count)
                case ir.Apply("bitwise_and", _, (x, ir.Constant(1))) if trace(x):
                    yield 2
                case ir.Apply("subtract", _, (ir.Constant(1), x)) if trace(x):
                    yield 2
                case ir.Apply(name, dtype) if (
                    name in _TOGGLES and dtype.kind != "f" and trace(node)
                ):
                    yield 2

    def _passes(self) -> Iterator[Pass]:
        sequences: list[tuple[Any, list[Part], Set[Held]]] = [
            ("before", self._before, self._live),
            ("inside", self._inside, self._live),
            ("after", self._after, set()),
        ]
        for when, parts, live in sequences:
            for start, end in self._cuts(parts, live):
                own, needed = backward_slice(parts[start:end], set(), with_stores=True)
                lead, needed = backward_slice(parts[:start], needed)
                leads = [()] if when == "before" else list(self._histories(needed))
                kernels = tuple(self._made((*x, *lead, *own)) for x in leads)
                yield Pass(when, kernels, parts[end - 1].statement.line)

    def _cuts(self, parts: Sequence[Part], live: Set[Held]) -> Iterator[tuple[int, int]]:
        """Gives the shortest ranges that store, and that leave no data in a live variable."""
        data, start, has_stored = set[Held](), 0, False
        early = {ir.result_of(self._kernel.parameters)}  # every pass may repeat an early return
        for end, part in enumerate(parts, 1):
            stores = bool(part.stored - early if part.leaves else part.stored)
            if stores or part.exposed & data or not part.loaded.isdisjoint(self._changing):
                if part.leaves:
                    raise _Unsplittable
                data |= part.assigned
            else:
                data -= part.killed
            has_stored |= stores
            if data.isdisjoint(live_before(parts[end:], live)):
                yield from [(start, end)] * has_stored
                start, has_stored = end, False
        if start < len(parts):
            raise _Unsplittable

    def _step_for(self, live: Set[Held]) -> tuple[ir.Body, Set[Held]]:
        """Gives the part of a step that `live` depends on, however many steps there are."""
        while True:
            body, needed = backward_slice(self._inside, live)
            if (needed := needed - self._scratch) <= live:
                return body, live
            live = live | needed

    def _histories(self, live: Set[Held]) -> Iterator[ir.Body]:
        """Gives, for each phase, what brings `live` to the values that they have at a step."""
        step, live = self._step_for(live - self._scratch)
        start = backward_slice(self._before, live)[0]
        if live & self._counters:
            done, line = ir.Variable("done", INT64), self._loop.line
            periods = apply("quotient", self._step, ir.Constant(self._period, INT64))
            body = (*step * self._period, _increment(done, line))
            start += (
                ir.Assign(done, ir.Constant(0, INT64), line),
                ir.While(apply("less", done, periods), body, line),
            )
        return (start + step * phase for phase in range(self._period if step else 1))

    def _counting(self) -> ir.Kernel:
        step, live = self._step_for(self._test.exposed - self._scratch)
        marks, done = ir.Variable("marks", ir.POINTER), ir.Variable("done", INT64)
        line = self._loop.line
        mark = ir.Store(arithmetic.offset(marks, done), ir.Constant(1, UINT8), line)
        loop = ir.While(self._loop.condition, (*step, mark, _increment(done, line)), line)
        start = backward_slice(self._before, live)[0]
        kernel = self._made((*start, ir.Assign(done, ir.Constant(0, INT64), line), loop))
        parameter = ir.Parameter("marks", "char *", 8, (ir.Field(marks, 0),), UINT8)
        return dataclasses.replace(kernel, parameters=(*kernel.parameters, parameter))

    def _made(self, body: ir.Body) -> ir.Kernel:
        for label in self._labels:
            body = (ir.Block(label, body, self._loop.line),)
        step = ir.Parameter("step", "long long", 8, (ir.Field(self._step, 0),))
        parameters = *self._kernel.parameters, step
        return dataclasses.replace(self._kernel, parameters=parameters, body=body)


def _increment(variable: ir.Variable, line: int) -> ir.Assign:
    return ir.Assign(variable, apply("add", variable, ir.Constant(1, INT64)), line)


def _cycles(parts: Sequence[Part], carried: Set[Held]) -> dict[Held, int]:
    """Gives the variables that a step only exchanges, and after how many steps each is back."""
    source: dict[Held | None, Held | None] = {}
    for part in parts:
        match part.statement:
            case ir.Assign(variable, ir.Variable() as other):
                source[variable] = source.get(other, other)
            case _:
                source |= dict.fromkeys(part.assigned)
    found = {}
    for first in carried:
        reached, length = source[first], 1
        while reached in carried and reached is not first and length <= len(carried):
            reached, length = source[reached], length + 1
        if reached is first:
            found[first] = length
    return found
