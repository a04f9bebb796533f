"""A kernel as typed, structured statements on scalars: what the front end gives.

Calls are inlined, templates instantiated, and structs taken apart into their fields. Expressions
have no side effects. Every conversion is written out, so an operator's arguments have one type.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from blasify.problems.dtypes import DType

# The type of every pointer. Its offsets count bytes.
POINTER: DType = np.dtype("V8")
WARP = 32


@dataclass(frozen=True, eq=False)
class Variable:
    """One scalar or pointer of one thread. Its name need not be unique."""

    name: str
    dtype: DType


@dataclass(frozen=True)
class Constant:
    value: bool | int | float  # exact in `dtype`; the null pointer is 0
    dtype: DType


@dataclass(frozen=True)
class Builtin:
    name: Literal["threadIdx", "blockIdx", "blockDim", "gridDim"]
    axis: int

    dtype = np.dtype("uint32")


@dataclass(frozen=True, eq=False)
class Array:
    """A pointer to the start of a declared array. It holds nothing until it is stored to.

    A constant table is a local array, and stores at the start of the kernel fill it.
    """

    name: str
    space: Literal["shared", "local"]
    nbytes: int | None  # None for the one array that all `extern __shared__` names stand for

    dtype = POINTER


@dataclass(frozen=True)
class Apply:
    """An operator. Integers wrap, and a comparison gives bool.

    It is the NumPy ufunc of that name, from `problems.operators.KINDS`, or one of these:

    - "cast": C's conversion to `dtype`, which truncates a float. A pointer casts only to bool.
    - "quotient": C's division of integers. Their remainder is "fmod".
    - "offset": a pointer, and an int64 number of bytes to add to it.
    - "distance": the int64 bytes from the second pointer to the first. Pointers are compared so.
    - "reinterpret": the same bits, as `dtype`.
    - "fma", "sinpi" and "cospi": CUDA's functions. "power" is C's `pow`.
    """

    operator: str
    dtype: DType
    arguments: tuple["Expression", ...]


@dataclass(frozen=True)
class Choose:
    """`?:`, and also `&&` and `||`. Only the chosen side is evaluated."""

    condition: "Expression"
    then: "Expression"
    otherwise: "Expression"
    dtype: DType


@dataclass(frozen=True)
class Load:
    pointer: "Expression"
    dtype: DType
    line: int
    alignment: int = 1  # more than the item size for the first field of a vector moved whole


Expression: TypeAlias = Variable | Constant | Builtin | Array | Apply | Choose | Load


@dataclass(frozen=True)
class Assign:
    variable: Variable
    value: Expression
    line: int


@dataclass(frozen=True)
class Store:
    pointer: Expression
    value: Expression
    line: int
    alignment: int = 1


@dataclass(frozen=True)
class Atomic:
    """`*pointer = operator(*pointer, value)`. `result` gets the old value, if that is used."""

    operator: str  # a ufunc, or "exchange", or "swap_if_equal", which has `expected`
    pointer: Expression
    value: Expression
    result: Variable | None
    line: int
    expected: Expression | None = None


@dataclass(frozen=True)
class Shuffle:
    """`result` gets `value` from another lane, as `__shfl_sync` and its kin define."""

    kind: Literal["index", "up", "down", "xor"]
    result: Variable
    value: Variable
    amount: Expression  # int32, as is `width`
    width: Expression
    line: int


@dataclass(frozen=True)
class Barrier:
    scope: Literal["block", "warp"]
    line: int


@dataclass(frozen=True)
class If:
    condition: Expression
    then: "Body"
    otherwise: "Body"
    line: int


@dataclass(frozen=True)
class While:
    """The only loop. Side effects of a condition stand before it, and at the end of `body`."""

    condition: Expression
    body: "Body"
    line: int


@dataclass(frozen=True)
class Block:
    """What `Exit` leaves: a loop for break, its body for continue, a function for return."""

    label: int  # differs from that of every block around it
    body: "Body"
    line: int


@dataclass(frozen=True)
class Exit:
    label: int
    line: int


Statement: TypeAlias = Assign | Store | Atomic | Shuffle | Barrier | If | While | Block | Exit
Body: TypeAlias = tuple[Statement, ...]


@dataclass(frozen=True)
class Field:
    """A scalar inside a parameter that is passed by value."""

    variable: Variable
    offset_bytes: int


class Layout(NamedTuple):
    """Of a pointer that is passed as an N-d array. "A" is any order but C's and Fortran's."""

    ndim: int
    order: Literal["C", "F", "A"]


class Extent(NamedTuple):
    """An integer that is read from an array argument. Strides count elements. The pointer of an
    array of order "A" is its lowest address, and its first element is "start" elements on."""

    parameter: int
    kind: Literal["shape", "stride", "start"]
    axis: int = 0


class Member(NamedTuple):
    """A scalar of a struct that holds a pointer. The struct's own parameter is a null pointer,
    whose `pointee_bytes` is the struct's size."""

    parameter: int
    offset_bytes: int


class Pointee(NamedTuple):
    """An integer that a launch fetches from behind a pointer, whose memory it does not write."""

    parameter: int
    offset_bytes: int


class Global(NamedTuple):
    """A `__constant__` or `__device__` variable, which the caller passes after the kernel's own
    arguments. `name` has its namespaces."""

    name: str
    nbytes: int


@dataclass(frozen=True)
class Result:
    """Room for the number that a plain function returns. Each launch makes its own."""


@dataclass(frozen=True)
class Parameter:
    """A pointer or a number has one field. A struct, such as float2, has one for each scalar."""

    name: str
    declared: str  # its type, as C spells it
    nbytes: int
    fields: tuple[Field, ...]
    # For a pointer, the type of the scalars that it points at: float32 for float4. It is None if
    # they differ, or for void.
    points_at: DType | None = None
    pointee_bytes: int = 1  # the size of what it points at
    layout: Layout | None = None
    # What it stands for, if the kernel does not declare it. Such parameters come last.
    origin: Global | Extent | Member | Result | Pointee | None = None

    @property
    def is_passed(self) -> bool:
        """Whether the caller gives it. The others are derived from those."""
        return self.origin is None or isinstance(self.origin, Global)

    @property
    def is_pointer(self) -> bool:
        return len(self.fields) == 1 and self.fields[0].variable.dtype == POINTER


@dataclass(frozen=True, eq=False)
class Kernel:
    name: str  # with no namespace or template arguments
    parameters: tuple[Parameter, ...]
    body: Body
    is_global: bool  # if not, it is a plain function, which runs once whatever the launch
    ftz: bool = False  # whether float32 arithmetic flushes subnormals to zero


def result_of(parameters: Sequence[Parameter]) -> int | None:
    """Gives the number of the parameter that a returned value is stored through."""
    return next((n for n, p in enumerate(parameters) if isinstance(p.origin, Result)), None)


def walk(body: Body) -> Iterator[Statement]:
    """Every statement, with those inside it after it."""
    for statement in body:
        yield statement
        if isinstance(statement, If):
            yield from walk(statement.then + statement.otherwise)
        elif isinstance(statement, While | Block):
            yield from walk(statement.body)


def parts(node: Statement | Expression) -> list[Expression]:
    """The expressions directly inside it."""
    if isinstance(node, Apply):
        return list(node.arguments)
    return [value for value in vars(node).values() if isinstance(value, Expression)]


def nodes(node: Any) -> Iterator[Any]:
    """A statement or an expression, and every expression inside it."""
    pending = [node]
    while pending:
        yield (found := pending.pop())
        pending += parts(found)


def every_node(body: Body) -> Iterator[Any]:
    """Every statement, and every expression inside each."""
    return (node for statement in walk(body) for node in nodes(statement))
