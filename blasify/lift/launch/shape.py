"""What a kernel is specialised on: its launch, its integer arguments, and where its buffers lie."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from blasify.lift.symbolic import indices
from blasify.lift.symbolic.terms import Term, extent, variable

Dim3: TypeAlias = tuple[int, int, int]


class Buffer(NamedTuple):
    """A pointer argument. Those that overlap have one `group`, and `start` bytes into it.

    A group starts at a multiple of 16 bytes.
    """

    nbytes: int
    group: int
    start: int


class Launch(NamedTuple):
    """`arguments` has a Buffer or None for a pointer. For any other parameter it has a tuple of
    its fields: the value of an integer, and None for a floating number."""

    grid: Dim3
    block: Dim3
    shared_bytes: int
    arguments: tuple[Buffer | tuple[int | None, ...] | None, ...]

    @property
    def buffers(self) -> dict[int, Buffer]:
        return {n: given for n, given in enumerate(self.arguments) if isinstance(given, Buffer)}


@dataclass(frozen=True, eq=False)
class Memory:
    """Bytes that addresses count from: a declared array, or a group of arguments."""

    name: str
    space: str  # "global", "shared" or "local"
    group: int = -1

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Window:
    """What a pointer may reach: the part of a memory that is one array or argument."""

    name: str
    memory: Memory
    start: int
    nbytes: int


class Threads:
    """The variables that say which thread is meant."""

    def __init__(self, grid: Dim3, block: Dim3) -> None:
        self.blocks = tuple(variable("block", size) for size in grid)
        self.within = tuple(variable("thread", size) for size in block)
        self.rank = ranked(self.within)
        self.count = math.prod(block)


def ranked(variables: Sequence[Term]) -> Term:
    """One number for each value of `variables`, the first of which runs fastest."""
    weights = [math.prod(map(extent, variables[:axis])) for axis in range(len(variables))]
    return indices.linear(zip(weights, variables, strict=True))


def copies(variables: Sequence[Term] | frozenset[Term]) -> dict[Term, Term]:
    """A substitution that gives each variable a twin."""
    ordered = sorted(variables, key=lambda v: v.serial)
    return {v: indices.of(variable("other", extent(v))) for v in ordered if v.high}
