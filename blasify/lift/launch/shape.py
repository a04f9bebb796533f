"""What a kernel is specialised on: its launch, its integer arguments, and where its buffers lie."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from blasify.lift.symbolic.assumptions import Length, size_for
from blasify.lift.symbolic.indices import ranked
from blasify.lift.symbolic.sizes import Size
from blasify.lift.symbolic.terms import variable
from blasify.problems.dtypes import DType

Dim3: TypeAlias = tuple[int, int, int]


class Buffer(NamedTuple):
    """A pointer argument. Those that overlap have one `group`, and `start` bytes into it.

    A group starts at a multiple of 16 bytes.
    """

    nbytes: int
    group: int
    start: int
    dtype: DType  # of the array that was passed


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

    def nbytes(self, parameter: int) -> Size:
        """Gives the size of a buffer, as the analysis is to see it."""
        buffer = self.buffers[parameter]
        count, left = divmod(buffer.nbytes, buffer.dtype.itemsize)
        return size_for(Length(parameter), count) * buffer.dtype.itemsize + left


class Threads:
    """The variables that say which thread is meant."""

    def __init__(self, grid: Sequence[Size], block: Dim3) -> None:
        self.blocks = tuple(variable("block", size) for size in grid)
        self.within = tuple(variable("thread", size) for size in block)
        self.rank = ranked(self.within)
        self.count = math.prod(block)
