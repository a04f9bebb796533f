"""What a C++ expression stands for while it is lowered.

A local object is a `Storage` of variables, one for each scalar, and its address is a `Slot` that
exists only here. When such an address is needed at run time, `Escaped` starts the lowering again
with that object in a local array.
"""

from dataclasses import dataclass, field
from typing import TypeAlias

from blasify.lift import ir
from blasify.lift.frontends.cuda.layout import Type
from blasify.lift.frontends.cuda.syntax import Node


@dataclass(eq=False)
class Storage:
    origin: Node
    variables: dict[int, ir.Variable]
    # Scalars that are settled here and now: constants, and addresses of other local objects.
    known: dict[int, "Scalar"] = field(default_factory=dict)


@dataclass(frozen=True)
class Slot:
    storage: Storage
    offset_bytes: int


@dataclass(frozen=True)
class Fork:
    """One of two addresses, as in `c ? a : b` where both sides can be assigned to."""

    condition: ir.Expression
    then: "Scalar"
    otherwise: "Scalar"


@dataclass(frozen=True, eq=False)
class Closure:
    """A lambda with what it captured, or a named function."""

    function: Node | None
    captured: dict[Node, "Place"]
    this: "Place | None" = None


Scalar: TypeAlias = ir.Expression | Slot | Fork | Closure


@dataclass(frozen=True)
class Value:
    type: Type
    scalar: Scalar


@dataclass(frozen=True)
class Place:
    """An object. Every struct and array is one, even a temporary."""

    type: Type
    address: Scalar


Result: TypeAlias = Value | Place


class Escaped(Exception):
    def __init__(self, storage: Storage) -> None:
        self.origin = storage.origin
