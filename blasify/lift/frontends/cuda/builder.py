"""The state of one lowering: the statements so far, and reads and writes of objects."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count

from blasify.errors import CannotRewrite
from blasify.lift import ir
from blasify.lift.frontends import arithmetic
from blasify.lift.frontends.cuda import limits
from blasify.lift.frontends.cuda.layout import Type, Types
from blasify.lift.frontends.cuda.syntax import Node
from blasify.lift.frontends.cuda.values import (
    Closure,
    Escaped,
    Fork,
    Place,
    Result,
    Scalar,
    Slot,
    Storage,
    Value,
)
from blasify.problems.dtypes import BOOL, INT64, DType


@dataclass
class Frame:
    """One inlined call."""

    function: Node
    label: int
    places: dict[Node, Place] = field(default_factory=dict)
    this: Place | None = None
    result: Place | None = None
    break_label: int = 0
    continue_label: int = 0


class Builder:
    def __init__(self, types: Types, escaped: set[Node], steps: int) -> None:
        self.types, self.escaped, self.steps = types, escaped, steps
        self.statements: list[ir.Statement] = []
        self.tables: list[ir.Statement] = []
        self.statics: dict[Node, Place] = {}
        self.filled: frozenset[str] = frozenset()  # variables whose initializers do not hold
        self.frames: list[Frame] = []
        self.masks: list[tuple[ir.Expression, int, bool]] = []  # lines, and if for a barrier
        self.inputs: list[ir.Variable] = []
        self.dynamic_shared = ir.Array("shared", "shared", None)
        self.labels = count(1)
        self.line = self.depth = 0

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    def type_of(self, node: Node) -> Type:
        return self.types.of(node.type)

    def spend(self, steps: int = 1) -> None:
        self.steps += steps
        if self.steps > limits.STEPS:
            raise CannotRewrite(
                f"with its calls inlined, the kernel has more than {limits.STEPS} operations; "
                "use loops in place of repeated code"
            )

    def descend(self) -> None:
        self.spend()
        self.depth += 1
        if self.depth > limits.DEPTH:
            raise limits.too_deep()

    def emit(self, statement: ir.Statement) -> None:
        self.spend()
        self.statements.append(statement)

    @contextmanager
    def aside(self, into: list[ir.Statement] | None = None) -> Iterator[list[ir.Statement]]:
        """Collects statements in a list of their own."""
        outer, self.statements = self.statements, [] if into is None else into
        yield self.statements
        self.statements = outer

    def allocate(self, origin: Node, type: Type, name: str = "temporary") -> Place:
        if type.kind == "array" or origin in self.escaped:
            return Place(type, ir.Array(name, "local", type.nbytes))
        variables = {at: ir.Variable(name + suffix(type, at), dtype) for at, dtype in type.scalars}
        return Place(type, Slot(Storage(origin, variables), 0))

    def expression(self, scalar: Scalar) -> ir.Expression:
        """`scalar` as something that exists at run time."""
        if isinstance(scalar, Slot):
            raise Escaped(scalar.storage)
        if isinstance(scalar, Fork):
            then, otherwise = self.expression(scalar.then), self.expression(scalar.otherwise)
            return arithmetic.choose(scalar.condition, then, otherwise)
        if isinstance(scalar, Closure):
            raise CannotRewrite("a function is chosen or stored at run time; call it by name")
        return scalar

    def pinned(self, value: ir.Expression) -> ir.Expression:
        """`value` as it is now, whatever is assigned or stored later."""
        if isinstance(value, ir.Constant | ir.Builtin | ir.Array):
            return value
        variable = ir.Variable("temporary", value.dtype)
        self.emit(ir.Assign(variable, value, self.line))
        return variable

    def frozen(self, scalar: Scalar) -> Scalar:
        if isinstance(scalar, Fork):
            condition = self.pinned(scalar.condition)
            with self.aside() as first:
                then = self.frozen(scalar.then)
            with self.aside() as second:
                otherwise = self.frozen(scalar.otherwise)
            self.branch(condition, first, second)
            return Fork(condition, then, otherwise)
        return scalar if isinstance(scalar, Slot | Closure) else self.pinned(scalar)

    def held(self, place: Place) -> Place:
        return Place(place.type, self.frozen(place.address))

    def branch(
        self, condition: ir.Expression, then: Sequence[ir.Statement], other: Sequence[ir.Statement]
    ) -> None:
        if then or other:
            self.emit(ir.If(condition, tuple(then), tuple(other), self.line))

    def in_order(self, *evaluations: Callable[[], Result]) -> list[Result]:
        """Results that the side effects of later ones do not change."""
        results, ends = [], []
        for evaluation in evaluations:
            results.append(evaluation())
            ends.append(len(self.statements))
        for index, end in reversed(list(enumerate(ends))):
            result = results[index]
            scalar = result.scalar if isinstance(result, Value) else result.address
            if end < len(self.statements) and _disturbed(scalar, self.statements[end:]):
                with self.aside() as saving:
                    results[index] = type(result)(result.type, self.frozen(scalar))
                self.statements[end:end] = saving
        return results

    def moved(self, address: Scalar, nbytes: int | ir.Expression) -> Scalar:
        if isinstance(nbytes, int):
            nbytes = ir.Constant(nbytes, INT64)
        if isinstance(address, Slot) and isinstance(nbytes, ir.Constant):
            return Slot(address.storage, address.offset_bytes + int(nbytes.value))
        if isinstance(address, Fork) and isinstance(nbytes, ir.Constant):
            sides = (self.moved(side, nbytes) for side in (address.then, address.otherwise))
            return Fork(address.condition, *sides)
        return arithmetic.offset(self.expression(address), nbytes)

    def part(self, whole: Place, offset_bytes: int, type: Type) -> Place:
        return Place(type, self.moved(whole.address, offset_bytes))

    def load(self, address: Scalar, dtype: DType, alignment: int = 1) -> Scalar:
        if isinstance(address, Fork):
            then, other = (
                self.expression(self.load(side, dtype, alignment))
                for side in (address.then, address.otherwise)
            )
            return arithmetic.choose(address.condition, then, other)
        if not isinstance(address, Slot):
            return ir.Load(self.expression(address), dtype, self.line, alignment)
        variable = _variable(address, dtype)
        held = address.storage.known.get(address.offset_bytes, variable)
        if variable.dtype == dtype:
            return held
        return arithmetic.reinterpret(self.expression(held), dtype)

    def store(
        self, address: Scalar, value: Scalar, alignment: int = 1, is_first: bool = False
    ) -> None:
        """`is_first` says that this is the one statement that initializes the scalar."""
        if isinstance(address, Fork):
            with self.aside() as then:
                self.store(address.then, value, alignment)
            with self.aside() as otherwise:
                self.store(address.otherwise, value, alignment)
            self.branch(address.condition, then, otherwise)
        elif not isinstance(address, Slot):
            pointer = self.expression(address)
            self.emit(ir.Store(pointer, self.expression(value), self.line, alignment))
        elif is_first and isinstance(value, Slot | Closure):
            address.storage.known[address.offset_bytes] = value
        else:
            if (known := address.storage.known.get(address.offset_bytes)) is not None:
                self.expression(known)
                raise CannotRewrite("a constant is assigned to; declare it without const")
            value = self.expression(value)
            variable = _variable(address, value.dtype)
            self.emit(ir.Assign(variable, arithmetic.reinterpret(value, variable.dtype), self.line))

    def read(self, result: Result) -> Value:
        if isinstance(result, Value):
            return result
        if result.type.kind == "array":
            return Value(self.types.decayed(result.type), result.address)
        if not result.type.is_scalar:
            raise CannotRewrite(f"{result.type.spelling} is used as a number; use its fields")
        return Value(result.type, self.load(result.address, result.type.dtype))

    def copy(self, target: Place, source: Place, is_first: bool = False) -> None:
        """Reads every scalar before it writes one, since the two may overlap."""
        scalars, whole = target.type.scalars, target.type.alignment
        target, source = self.held(target), self.held(source)
        ends = [end.storage for end in (target.address, source.address) if isinstance(end, Slot)]
        are_apart = len(set(ends)) == 2 or (len(ends) == 1 and not isinstance(source.address, Fork))
        alignments = [whole if at == 0 and whole > dtype.itemsize else 1 for at, dtype in scalars]
        values = []
        for (at, dtype), alignment in zip(scalars, alignments, strict=True):
            value = self.load(self.moved(source.address, at), dtype, alignment)
            values.append(value if are_apart else self.frozen(value))
        for (at, _), value, alignment in zip(scalars, values, alignments, strict=True):
            self.store(self.moved(target.address, at), value, alignment, is_first)


def suffix(type: Type, offset_bytes: int) -> str:
    """The path to a scalar inside a struct, such as ".x"."""
    if type.kind == "array":
        index, rest = divmod(offset_bytes, type.target.nbytes)
        return f"[{index}]{suffix(type.target, rest)}"
    for member in reversed(type.members):
        if 0 <= (rest := offset_bytes - member.offset_bytes) < member.type.nbytes:
            name = member.declaration.name if member.declaration else ""
            return (f".{name}" if name.isidentifier() else "") + suffix(member.type, rest)
    return ""


def _variable(slot: Slot, dtype: DType) -> ir.Variable:
    variable = slot.storage.variables.get(slot.offset_bytes)
    if variable is None or variable.dtype.itemsize != dtype.itemsize:
        raise Escaped(slot.storage)
    if variable.dtype != dtype and {ir.POINTER, BOOL} & {variable.dtype, dtype}:
        raise CannotRewrite("a pointer or a bool is read as another type; convert it with a cast")
    return variable


def _disturbed(scalar: Scalar, later: list[ir.Statement]) -> bool:
    if isinstance(scalar, Slot | Closure | Fork):
        return isinstance(scalar, Fork)
    assigned, touches_memory = set(), False
    for statement in ir.walk(tuple(later)):
        if isinstance(statement, ir.Assign):
            assigned.add(statement.variable)
        touches_memory |= isinstance(statement, ir.Store | ir.Atomic | ir.Barrier)
    return any(
        (isinstance(part, ir.Load) and touches_memory)
        or (isinstance(part, ir.Variable) and part in assigned)
        for part in ir.nodes(scalar)
    )
