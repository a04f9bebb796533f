"""An index that marks the best element so far, where the loop reads that element through it.

    if (x[k] > x[best]) best = k;    ->    if (x[k] > held) { best = k;  held = x[k]; }

The address depends on data, but the element can be carried beside the index, for as long as
nothing is stored in its array.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from blasify.errors import CannotRewrite
from blasify.lift import ir
from blasify.lift.analysis.dataflow import LoopStart, Write
from blasify.lift.analysis.hazards import OutOfBounds
from blasify.lift.symbolic.terms import Memory, Pointer, Term, Unknown

if TYPE_CHECKING:
    from blasify.lift.analysis.execution import Execution


class _Cursor(NamedTuple):
    load: ir.Load
    inputs: frozenset[ir.Variable]  # of its address
    held: ir.Variable
    memory: Memory
    history: tuple[object, ...]  # of the memory, when the loop started


class Cursors:
    def __init__(self, execution: "Execution", kernel: ir.Kernel) -> None:
        self._execution = execution
        others = (x for x in ir.walk(kernel.body) if isinstance(x, ir.Atomic | ir.Shuffle))
        self._results = {x.result for x in others}  # they change with no assignment
        self._open: dict[tuple[ir.Expression, object], _Cursor] = {}

    def _history(self, memory: Memory) -> tuple[object, ...]:
        log = self._execution.log
        return log.epoch, *(x for x in log.entries if _may_change(x, memory))

    def start(self, loop: ir.While) -> None:
        """Reads the elements that `loop` is about to compare with."""
        execution = self._execution
        for load, inputs, index in _marked_loads(loop):
            if index not in execution.uses[id(loop)].inside or inputs & self._results:
                continue
            pointer = None if self.held(load) else execution.evaluate(load.pointer)
            if isinstance(pointer, Pointer) and pointer.allocation:
                memory, held = pointer.allocation.memory, ir.Variable(index.name, load.dtype)
                cursor = _Cursor(load, inputs, held, memory, self._history(memory))
                self._open[load.pointer, load.dtype] = cursor
                execution.variables[held] = self._read(cursor)

    def held(self, load: ir.Load) -> Term | None:
        """Gives what it loads, if that has been carried."""
        cursor = self._open.get((load.pointer, load.dtype)) if self._open else None
        if cursor is None or cursor.history != self._history(cursor.memory):
            return None
        value = self._execution.variables.get(cursor.held)
        return None if isinstance(value, Unknown) else value

    def followers(self, variables: list[ir.Variable]) -> list[ir.Variable]:
        """Gives the elements that change when one of these does."""
        return [x.held for x in self._open.values() if not x.inputs.isdisjoint(variables)]

    def before_assignment(self, variable: ir.Variable, value: ir.Expression) -> None:
        for cursor in self._open.values():
            if variable in cursor.inputs:
                self._execution.variables[cursor.held] = self._moved(cursor, variable, value)

    def _moved(self, cursor: _Cursor, variable: ir.Variable, value: ir.Expression) -> Term:
        execution = self._execution
        if value is variable:
            return execution.value(cursor.held)
        if isinstance(value, ir.Choose):
            test, moved = (
                execution.evaluate(value.condition),
                partial(self._moved, cursor, variable),
            )
            return execution.either(test, moved, value.then, value.otherwise, cursor.held.dtype)
        variables = execution.variables
        execution.variables = variables | {variable: execution.evaluate(value)}
        element, execution.variables = self._read(cursor), variables
        return element

    def _read(self, cursor: _Cursor) -> Term:
        """The kernel need not make this read, so a fault in it is none of the kernel's."""
        execution, load = self._execution, cursor.load
        pointer = execution.evaluate(load.pointer)
        array = pointer.allocation if isinstance(pointer, Pointer) else None
        if array and array.memory is cursor.memory:
            with suppress(OutOfBounds):
                return execution.load(pointer, load.dtype, 1)
        reason = "an address depends on the contents of an array, so no fixed view describes it"
        return Unknown(load.dtype, CannotRewrite(reason, load.line))


def _may_change(entry: Write | LoopStart, memory: Memory) -> bool:
    if isinstance(entry, Write):
        return entry.memory is memory
    return entry.memories is None or memory in entry.memories


def _marked_loads(loop: ir.While) -> Iterator[tuple[ir.Load, frozenset[ir.Variable], ir.Variable]]:
    """Gives the loads in a test that decides whether their address changes, each with the
    variables of that address, and the one of those that the loop assigns."""
    assigned = {x.variable for x in ir.walk(loop.body) if isinstance(x, ir.Assign)}
    for statement in ir.walk(loop.body):
        if isinstance(statement, ir.If):
            test = statement.condition
            inside = ir.walk(statement.then + statement.otherwise)
            changed = {x.variable for x in inside if isinstance(x, ir.Assign)}
        elif isinstance(statement, ir.Assign) and isinstance(statement.value, ir.Choose):
            test, changed = statement.value.condition, {statement.variable}
        else:
            continue
        for load in (x for x in ir.nodes(test) if isinstance(x, ir.Load)) if changed else ():
            parts = list(ir.nodes(load.pointer))
            inputs = frozenset(x for x in parts if isinstance(x, ir.Variable))
            is_direct = not any(isinstance(x, ir.Load) for x in parts)
            if is_direct and len(moving := inputs & assigned) == 1 and moving <= changed:
                yield load, inputs, next(iter(moving))
