"""Runs a kernel once on a graph of values, and notes what it writes, when, and in which loops.

for (e = first[r]; e < first[r + 1]; e++)    ->    e: Carried from first[r], by e + 1
    s += v[e];                                     s: Carried from 0, by s + v[e]
total[r] = s;                                      Write to total[r] of s
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from blasify.lift import ir
from blasify.lift.advice.values import (
    Carried,
    Input,
    Loop,
    Number,
    Operation,
    Polynomial,
    Read,
    Value,
    alternatives,
    arguments_of,
    parts,
    summands,
)
from blasify.problems import dtypes

_Variables: TypeAlias = dict[ir.Variable, Value]


@dataclass(frozen=True, eq=False)
class Write:
    """An atomic's `value` is what it leaves, and its `ticket` what it gives back."""

    target: Read
    value: Value
    guards: tuple[Value, ...]  # the conditions that it depends on, whether they hold or fail
    loops: tuple[Loop, ...]
    line: int
    ticket: Value | None = None


class Sum(NamedTuple):
    """Terms that are added to a variable in a loop, or to an element."""

    total: Carried | Read
    terms: list[tuple[int, Value]]
    loops: tuple[Loop, ...]
    line: int


class Sketch:
    def __init__(self, kernel: ir.Kernel) -> None:
        run = _Run()
        run.body(kernel.body, {}, ())
        self.writes, self.loops, self.lines = run.writes, run.every_loop, run.lines
        self.reads = list(run.reads)
        self._is_data: dict[Value, bool] = {}

    def writes_to(self, array: Value) -> list[Write]:
        return [x for x in self.writes if x.target.source is array]

    def writes_in(self, loop: Loop) -> list[Write]:
        return [x for x in self.writes if loop in x.loops]

    @cached_property
    def sums(self) -> list[Sum]:
        updates: list[tuple[Carried | Read, Value, tuple[Loop, ...], int]] = [
            (x, x.next, (*loop.outer, loop), self.lines.get(x.next, loop.line))
            for loop in self.loops
            for x in loop.carried
            if x.is_float or step_of(x) is None
        ]
        updates += [(x.target, x.value, x.loops, x.line) for x in self.writes]
        found = (
            Sum(total, added_to(total, value), loops, line) for total, value, loops, line in updates
        )
        return [x for x in found if x.terms]

    def is_data(self, *values: Value) -> bool:
        """Whether any depends on an array's contents. A size at a fixed place does not count."""
        return any(self._holds_data(x) for x in parts(values) if isinstance(x, Read | Input))

    def _holds_data(self, value: Read | Input) -> bool:
        if isinstance(value, Input):
            return value.kind == "ticket"
        if value not in self._is_data:
            self._is_data[value] = False
            if space_of(value) == "global":
                self._is_data[value] = value.is_float or varies(*value.index.atoms)
            else:
                self._is_data[value] = self.is_data(*self.stored_in(value.source))
        return self._is_data[value]

    def is_indirect(self, element: Read) -> bool:
        return self.is_data(*element.index.atoms)

    def stored_in(self, array: Value) -> list[Value]:
        return [x.value for x in self.writes_to(array)]

    def origins(self, *values: Value) -> list[Value]:
        """Gives their parts, and those of what is stored in the block's arrays that they read."""
        found, followed = parts(values), set[Value]()
        while arrays := {
            x.source for x in found if isinstance(x, Read) and space_of(x) != "global"
        }.difference(followed):
            followed |= arrays
            found = parts([*found, *(x.value for x in self.writes if x.target.source in arrays)])
        return found

    @cached_property
    def ragged(self) -> list[Loop]:
        """The loops whose ends depend on data."""
        return [loop for loop in self.loops if self.is_data(*loop.tests)]


def added_to(total: Value, value: Value) -> list[tuple[int, Value]]:
    """Gives the signed terms by which `value` may differ from `total`."""
    sides = [terms for x in alternatives(value) if (1, total) in (terms := summands(x))]
    return list(dict.fromkeys(x for terms in sides for x in terms if x[1] is not total))


def space_of(element: Read) -> str:
    return element.source.kind if isinstance(element.source, Input) else "global"


def varies(*values: Value) -> bool:
    """Whether any differs between threads, or between passes of a loop."""
    return any(
        isinstance(x, Carried) or (isinstance(x, Input) and x.kind in ("thread", "ticket"))
        for x in parts(values, addresses=True)
    )


def changes_in(loop: Loop, *values: Value) -> bool:
    return any(isinstance(x, Carried) and x.loop is loop for x in parts(values, addresses=True))


def step_of(variable: Value) -> Polynomial | None:
    """Gives None unless it is an induction variable."""
    if not isinstance(variable, Carried) or variable.is_float:
        return None
    step = variable.next.polynomial - variable.polynomial
    return step if step and not changes_in(variable.loop, *step.atoms) else None


def counters(loop: Loop) -> list[Carried]:
    return [x for x in loop.carried if step_of(x) is not None]


def advance(index: Polynomial, loop: Loop) -> Polynomial:
    """Gives how far it moves in one pass."""
    steps = (index.coefficient(x) * step for x in loop.carried if (step := step_of(x)))
    return sum(steps, Polynomial())


def first_index(element: Read, loop: Loop) -> Polynomial:
    """Gives its index in the first pass."""
    index = element.index
    for x in counters(loop):
        index += element.index.coefficient(x) * (x.start.polynomial - x.polynomial)
    return index


class _Run:
    def __init__(self) -> None:
        self.writes: list[Write] = []
        self.every_loop: list[Loop] = []
        self.reads: dict[Read, None] = {}
        self.lines: dict[Value, int] = {}  # where each is first computed
        self._made: dict[Any, Any] = {}
        self._loops: tuple[Loop, ...] = ()
        # For each open Block: how many loops are around it, and the ways out that were taken.
        self._exits: dict[int, tuple[int, list[tuple[_Variables, tuple[Value, ...]]]]] = {}
        self._line = 0

    def _one(self, kind: Any, *fields: Any, key: Any = None) -> Any:
        if (found := self._made.get((kind, key, *fields))) is None:
            found = self._made[kind, key, *fields] = kind(*fields)
            self.lines[found] = self._line
        return found

    def _operation(self, operator: str, is_float: bool, *arguments: Value) -> Value:
        if operator == "fma":
            product = self._operation("multiply", True, *arguments[:2])
            operator, arguments = "add", (product, arguments[2])
        elif operator == "power" and arguments[1].polynomial.number == 2:
            operator, arguments = "multiply", arguments[:1] * 2
        return self._one(Operation, is_float, operator, arguments)  # type: ignore[no-any-return]

    def _select(self, condition: Value, then: Value, otherwise: Value) -> Value:
        tested = arguments_of(condition, "less")
        wraps = tested[:1] == (otherwise,) == arguments_of(then, "add")[:1]
        if then is otherwise or (wraps and not tested[1].polynomial):  # Python's negative index
            return otherwise
        return self._operation("select", then.is_float, condition, then, otherwise)

    def _element(self, pointer: ir.Expression, dtype: dtypes.DType, known: _Variables) -> Read:
        address = self._value(pointer, known)
        array = address.array or address
        index = (address.polynomial - array.polynomial) * Polynomial.of(1 / dtype.itemsize)
        element: Read = self._one(Read, _is_float(dtype), array, index)
        if dtype == ir.POINTER:
            element.array = element
        return element

    def _value(self, node: ir.Expression, known: _Variables) -> Value:
        is_float = _is_float(node.dtype)
        match node:
            case ir.Variable() if node in known:
                return known[node]
            case ir.Variable() | ir.Array():
                space = node.space if isinstance(node, ir.Array) else "global"
                is_pointer = node.dtype == ir.POINTER
                found = self._one(Input, is_float, space if is_pointer else "uniform", key=node)
                found.array = found if is_pointer else None
            case ir.Constant():
                found = self._one(Number, is_float, node.value)
            case ir.Builtin():
                kind = {"gridDim": "grid", "blockDim": "uniform"}.get(node.name, "thread")
                found = self._one(Input, False, kind, key=node)
            case ir.Load():
                found = self._element(node.pointer, node.dtype, known)
                self.reads[found] = None
            case ir.Choose():
                found = self._select(*(self._value(x, known) for x in ir.parts(node)))
            case ir.Apply("cast"):
                found = self._value(node.arguments[0], known)
                if found.is_float and not is_float:
                    found = self._operation("truncate", False, found)
            case ir.Apply():
                arguments = (self._value(x, known) for x in node.arguments)
                found = self._operation(node.operator, is_float, *arguments)
        return found  # type: ignore[no-any-return]

    def body(self, body: ir.Body, known: _Variables, guards: tuple[Value, ...]) -> bool:
        """Updates `known`. Gives False if every way through it leaves by an Exit."""
        for statement in body:
            self._line = statement.line
            match statement:
                case ir.Assign(variable, value):
                    known[variable] = self._value(value, known)
                case ir.Store() | ir.Atomic():
                    self._write(statement, known, guards)
                case ir.Shuffle(kind, result, value, amount):
                    both = self._value(value, known), self._value(amount, known)
                    known[result] = self._operation(f"shuffle_{kind}", both[0].is_float, *both)
                case ir.If(condition, then, otherwise):
                    inner, other = (*guards, self._value(condition, known)), dict(known)
                    goes_on = self.body(then, other, inner), self.body(otherwise, known, inner)
                    if all(goes_on):
                        self._merge(inner[-1], other, known)
                    elif not any(goes_on):
                        return False
                    else:
                        known.update(other if goes_on[0] else {})
                        guards = inner
                case ir.While():
                    self._loop(statement, known, guards)
                case ir.Block():
                    if not self._block(statement, known, guards):
                        return False
                case ir.Exit(label):
                    depth, taken = self._exits[label]
                    taken.append((dict(known), guards))
                    for loop in self._loops[depth:]:
                        loop.tests += guards[-1:]
                    return False
        return True

    def _merge(self, condition: Value, other: _Variables, known: _Variables) -> None:
        for variable, value in other.items():
            if value is not known.setdefault(variable, value):
                known[variable] = self._select(condition, value, known[variable])

    def _write(
        self, node: ir.Store | ir.Atomic, known: _Variables, guards: tuple[Value, ...]
    ) -> None:
        target = self._element(node.pointer, node.value.dtype, known)
        value, ticket = self._value(node.value, known), None
        if isinstance(node, ir.Atomic):
            value = self._operation(node.operator, target.is_float, target, value)
            if node.result is not None:
                known[node.result] = ticket = Input(target.is_float, "ticket")
        self.writes.append(Write(target, value, guards, self._loops, node.line, ticket))

    def _block(self, block: ir.Block, known: _Variables, guards: tuple[Value, ...]) -> bool:
        _, taken = self._exits[block.label] = len(self._loops), []
        goes_on = self.body(block.body, known, guards)
        for other, tested in reversed(taken):
            if goes_on and tested:
                self._merge(tested[-1], other, known)
            else:
                known.update(other)
            goes_on = True
        return goes_on

    def _loop(self, node: ir.While, known: _Variables, guards: tuple[Value, ...]) -> None:
        loop = Loop(node.line, self._loops)
        assigned = dict.fromkeys(x.variable for x in ir.walk(node.body) if isinstance(x, ir.Assign))
        carried = {x: Carried(_is_float(x.dtype), loop, self._value(x, known)) for x in assigned}
        known.update(carried)
        loop.tests.append(self._value(node.condition, known))
        self.every_loop.append(loop)
        self._loops, inside = (*loop.outer, loop), dict(known)
        self.body(node.body, inside, guards)
        self._loops = loop.outer
        for variable, value in carried.items():
            value.next = inside[variable]
        loop.carried = [
            x for x in carried.values() if x.next is not x and x in parts([x.next], addresses=True)
        ]


def _is_float(dtype: dtypes.DType) -> bool:
    return dtype != ir.POINTER and dtypes.kind(dtype) == "f"
