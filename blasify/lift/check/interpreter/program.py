"""Turns the IR into closures that run a batch of threads in lock-step.

Every thread finishes a statement before any starts the next, so a barrier has nothing to do. A
statement takes the mask of the threads that reach it, and gives that of those that go on.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from blasify.errors import CannotRewrite
from blasify.lift import ir
from blasify.lift.check.interpreter import operators, scopes
from blasify.lift.check.interpreter.memory import ALIGNMENT, Mask, Memory, among
from blasify.problems.operators import ufunc_named

Getter: TypeAlias = Callable[[Mask], Any]
Step: TypeAlias = Callable[[Mask], Mask]

_NOBODY: NDArray[np.bool_] = np.zeros(0, np.bool_)
# For each node of an expression.
_SCALAR_SECONDS, _ARRAY_SECONDS, _LANE_SECONDS = 3e-7, 1e-6, 6e-10
_SERIAL_ATOMIC_SECONDS = 2e-6


class OverBudget(CannotRewrite):
    """Running the kernel would take more work than was allowed."""


class Cell:
    """A value, and the mask outside which it will not be read."""

    __slots__ = ("owner", "value")

    def __init__(self) -> None:
        self.value: Any = None
        self.owner: Mask = None


class Program:
    def __init__(self, kernel: ir.Kernel, memory: Memory, budget_seconds: float) -> None:
        self.cells: dict[ir.Variable | ir.Builtin | ir.Array, Cell] = {}
        self._memory, self._seconds_left = memory, budget_seconds
        self._ftz = kernel.ftz
        self._definitions = scopes.definitions(kernel)
        self._exits: dict[int, list[Mask]] = {}
        self._lanes = self._threads = 1
        self._node_seconds = _SCALAR_SECONDS
        self._run, self._nodes = self._body(kernel.body), _nodes(kernel.body)

    def run(self, blocks: int, threads: int) -> None:
        """The cells must hold the arguments, the indices and the arrays' addresses."""
        self._lanes, self._threads = blocks * threads, threads
        many = _ARRAY_SECONDS + self._lanes * _LANE_SECONDS
        self._node_seconds = _SCALAR_SECONDS if self._lanes == 1 else many
        self._spend((self._nodes + len(self.cells)) * self._node_seconds)
        self._run(None)

    def _spend(self, seconds: float) -> None:
        self._seconds_left -= seconds
        if self._seconds_left < 0:
            raise OverBudget(
                "the original runs far longer than its analysis says, so it cannot be checked"
            )

    def _cell(self, key: ir.Variable | ir.Builtin | ir.Array) -> Cell:
        return self.cells.setdefault(key, Cell())

    def _expression(self, node: ir.Expression) -> Getter:
        if isinstance(node, ir.Constant):
            constant = operators.held_as(node.dtype).type(node.value)
            return lambda mask: constant
        if isinstance(node, ir.Apply):
            return self._apply(node)
        if isinstance(node, ir.Choose):
            return self._choose(node)
        if isinstance(node, ir.Load):
            load, pointer, line = self._memory.load, self._expression(node.pointer), node.line
            dtype, alignment = operators.held_as(node.dtype), _alignment(node.alignment, node)
            return lambda mask: load(pointer(mask), mask, dtype, alignment, line)
        cell = self._cell(node)
        return lambda mask: cell.value

    def _apply(self, node: ir.Apply) -> Getter:
        is_distance = node.operator == "distance"
        function: Any = (
            self._memory.distance if is_distance else operators.function(node, self._ftz)
        )
        first, *others = map(self._expression, node.arguments)
        if not others:
            return lambda mask: function(first(mask))
        if len(others) > 1:
            return lambda mask: function(first(mask), *[other(mask) for other in others])
        (second,) = others
        return lambda mask: function(first(mask), second(mask))

    def _choose(self, node: ir.Choose) -> Getter:
        test, then, otherwise = map(self._expression, (node.condition, node.then, node.otherwise))

        def choose(mask: Mask) -> Any:
            condition = test(mask)
            yes, no = _split(mask, condition)
            if no is _NOBODY or yes is _NOBODY:
                return then(mask) if no is _NOBODY else otherwise(mask)
            return np.where(condition, then(yes), otherwise(no))

        return choose

    def _body(self, body: ir.Body) -> Step:
        steps = [self._statement(one) for one in body if not isinstance(one, ir.Barrier)]

        def run(mask: Mask) -> Mask:
            for step in steps:
                if (mask := step(mask)) is _NOBODY:
                    break
            return mask

        return steps[0] if len(steps) == 1 else run

    def _statement(self, node: ir.Statement) -> Step:
        makers: dict[type, Callable[[Any], Step]] = {
            ir.Assign: self._assign,
            ir.Store: self._store,
            ir.Atomic: self._atomic,
            ir.Shuffle: self._shuffle,
            ir.If: self._if,
            ir.While: self._while,
            ir.Block: self._block,
            ir.Exit: self._exit,
        }
        return makers[type(node)](node)

    def _assign(self, node: ir.Assign) -> Step:
        cell, value = self._cell(node.variable), self._expression(node.value)

        def define(mask: Mask) -> Mask:
            cell.value, cell.owner = value(mask), mask
            return mask

        def assign(mask: Mask) -> Mask:
            if mask is None or mask is cell.owner:
                cell.value = value(mask)
            else:
                cell.value = np.where(mask, value(mask), cell.value)
            return mask

        return define if id(node) in self._definitions else assign

    def _store(self, node: ir.Store) -> Step:
        pointer, value = self._expression(node.pointer), self._expression(node.value)
        store, alignment = self._memory.store, _alignment(node.alignment, node.value)

        def run(mask: Mask) -> Mask:
            store(pointer(mask), value(mask), mask, alignment, node.line)
            return mask

        return run

    def _atomic(self, node: ir.Atomic) -> Step:
        pointer, value = self._expression(node.pointer), self._expression(node.value)
        expected = self._expression(node.expected or node.value)
        result, dtype = self._cell(node.result) if node.result else None, node.value.dtype
        is_ufunc = node.operator not in ("exchange", "swap_if_equal")
        ufunc = ufunc_named(node.operator) if is_ufunc else None

        def updated(old: Any, new: Any, wanted: Any) -> Any:
            if ufunc:
                return ufunc(old, new)
            return new if node.operator == "exchange" else np.where(old == wanted, new, old)

        def run(mask: Mask) -> Mask:
            size, given, wanted = dtype.itemsize, value(mask), expected(mask)
            found = list(self._memory.accesses(pointer(mask), mask, size, size, node.line))
            for region, index, lanes in found:
                count = self._lanes if lanes is None else int(np.count_nonzero(lanes))
                where, new, compared = (
                    np.broadcast_to(one, count)
                    for one in (index, among(given, lanes), among(wanted, lanes))
                )
                if region.address:
                    region.mark(where, size, node.line)
                data = region.view(dtype)
                if ufunc and result is None:
                    ufunc.at(data, where, new)
                    continue
                old = data[where]
                if np.unique(where).size == count:
                    data[where] = updated(old, new, compared)
                else:
                    self._spend(count * _SERIAL_ATOMIC_SECONDS)
                    for lane, at in enumerate(where.tolist()):
                        old[lane] = data[at]
                        data[at] = updated(old[lane], new[lane], compared[lane])
                if result is not None:
                    result.value = np.array(np.broadcast_to(result.value, self._lanes))
                    result.value[... if lanes is None else lanes] = old
            return mask

        return run

    def _shuffle(self, node: ir.Shuffle) -> Step:
        value, amount, width = map(self._expression, (node.value, node.amount, node.width))
        result, undefined = self._cell(node.result), operators.undefined(node.result.dtype)

        def run(mask: Mask) -> Mask:
            me = np.arange(self._lanes)
            thread = me % self._threads
            lane = thread % ir.WARP
            move = _source_lane(node.kind, lane, amount(mask) & (ir.WARP - 1), width(mask)) - lane
            is_there = thread + move < self._threads
            source = np.where(is_there, me + move, me)
            if mask is not None:
                is_there &= mask[source]
            got = np.where(is_there, np.broadcast_to(value(mask), me.shape)[source], undefined)
            result.value = got if mask is None else np.where(mask, got, result.value)
            return mask

        return run

    def _if(self, node: ir.If) -> Step:
        test = self._expression(node.condition)
        then, otherwise = self._body(node.then), self._body(node.otherwise)

        def run(mask: Mask) -> Mask:
            yes, no = _split(mask, test(mask))
            if no is _NOBODY or yes is _NOBODY:
                return then(mask) if no is _NOBODY else otherwise(mask)
            first, second = then(yes), otherwise(no)
            return mask if first is yes and second is no else _union([first, second])

        return run

    def _while(self, node: ir.While) -> Step:
        test, body = self._expression(node.condition), self._body(node.body)
        nodes = _nodes((node,)) + _nodes(node.body)

        def run(mask: Mask) -> Mask:
            done: Mask = _NOBODY
            inside, has_exit = mask, False
            while True:
                inside, leaving = _split(inside, test(inside))
                if leaving is not _NOBODY:
                    done = _union([done, leaving])
                if inside is _NOBODY:
                    return done if has_exit else mask
                self._spend(nodes * self._node_seconds)
                before, inside = inside, body(inside)
                has_exit |= inside is not before
                if inside is _NOBODY:
                    return done

        return run

    def _block(self, node: ir.Block) -> Step:
        left = self._exits.setdefault(node.label, [])
        body = self._body(node.body)

        def run(mask: Mask) -> Mask:
            after = _union([body(mask), *left])
            left.clear()
            if after is None or after is mask or after is _NOBODY:
                return after
            is_all = after.all() if mask is None else np.array_equal(after, mask)
            return mask if is_all else after

        return run

    def _exit(self, node: ir.Exit) -> Step:
        left = self._exits[node.label]

        def run(mask: Mask) -> Mask:
            left[:] = [_union([*left, mask])]
            return _NOBODY

        return run


def _nodes(body: ir.Body) -> int:
    """The work of one pass over `body`, without the turns of its loops."""
    total = 0
    for statement in body:
        total += sum(1 + 6 * isinstance(x, ir.Load) for x in ir.nodes(statement))
        total += 20 * isinstance(statement, ir.Atomic | ir.Shuffle)
        total += 8 * isinstance(statement, ir.Store)
        if isinstance(statement, ir.If):
            total += _nodes(statement.then + statement.otherwise)
        elif isinstance(statement, ir.Block):
            total += _nodes(statement.body)
    return total


def _alignment(stated: int, value: ir.Expression) -> int:
    return min(max(stated, value.dtype.itemsize), ALIGNMENT)


def _split(mask: Mask, condition: Any) -> tuple[Mask, Mask]:
    """The threads for which it holds, and the others. If all agree, they keep their very mask."""
    if type(condition) is not np.ndarray:
        return (mask, _NOBODY) if condition else (_NOBODY, mask)
    yes = condition if mask is None else condition & mask
    if not yes.any():
        return _NOBODY, mask
    no = ~condition if mask is None else mask ^ yes
    return (yes, no) if no.any() else (mask, _NOBODY)


def _union(masks: list[Mask]) -> Mask:
    total = _NOBODY
    for mask in masks:
        if mask is None:
            return None
        if mask is not _NOBODY:
            total = mask if total is _NOBODY else total | mask
    return total


def _source_lane(kind: str, lane: NDArray[np.int64], amount: Any, width: Any) -> Any:
    """As PTX defines shfl: a lane whose source is out of its group keeps its own value."""
    first = lane & -width
    last = first + width - 1
    if kind == "index":
        return first + (amount & (width - 1))
    if kind == "up":
        return np.where(lane - amount >= first, lane - amount, lane)
    source = lane + amount if kind == "down" else lane ^ amount
    return np.where(source <= last, source, lane)
