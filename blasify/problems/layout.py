"""Strided views of numbered buffers, and the algebra of their axes."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from blasify.problems import dtypes
from blasify.problems.dtypes import DType

# A call's values are its operands, numbered from 0, followed by these two.
OUT = -2
WORKSPACE = -1

VECTOR_BYTES = 16
SECTOR_BYTES = 32
# Temporaries and work areas start at multiples of this within the workspace.
ALIGNMENT_BYTES = 256

Shape: TypeAlias = tuple[int, ...]
Block: TypeAlias = tuple[range, ...]


class Axis(NamedTuple):
    """A new axis of `extent` positions, each `step` positions along the old axis `source`."""

    source: int
    extent: int
    step: int = 1


@dataclass(frozen=True)
class View:
    """An array without its data. Strides count elements; an axis of extent 1 has stride 0."""

    buffer: int
    dtype: DType
    shape: Shape
    strides: Shape
    offset_bytes: int = 0
    base_residue: int = 0  # the buffer's address modulo VECTOR_BYTES

    def __post_init__(self) -> None:
        object.__setattr__(self, "strides", _canonical(self.shape, self.strides))

    def with_layout(self, shape: Shape, strides: Shape, **changes: int) -> Self:
        """Does what `dataclasses.replace` does, in a fraction of its time."""
        view = object.__new__(type(self))
        view.__dict__.update(self.__dict__, shape=shape, strides=_canonical(shape, strides))
        view.__dict__.update(changes)
        return view

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def varying(self) -> list[int]:
        """The axes along which the view is not broadcast, slowest in memory first."""
        return [a for _, a in sorted([(-abs(s), a) for a, s in enumerate(self.strides) if s])]

    @property
    def nbytes(self) -> int:
        """The bytes of its distinct elements: broadcasts and overlaps count once."""
        low, high = self.span
        count = math.prod(itertools.compress(self.shape, self.strides))
        return min(count * self.dtype.itemsize, high - low)

    @property
    def residue(self) -> int:
        """The first element's address modulo VECTOR_BYTES."""
        return (self.base_residue + self.offset_bytes) % VECTOR_BYTES

    @property
    def span(self) -> tuple[int, int]:
        """The half-open range of bytes that it touches, from the buffer's address."""
        if 0 in self.shape:
            return 0, 0
        low, high = reach(self.shape, self.strides)
        itemsize = self.dtype.itemsize
        return self.offset_bytes + low * itemsize, self.offset_bytes + high * itemsize

    @property
    def load_bytes(self) -> int:
        """The bytes that are read for one element."""
        return self.dtype.itemsize

    def offsets(self) -> NDArray[np.int64]:
        """Each element's distance in elements from the buffer's address, before broadcasting."""
        steps = (np.arange(n) * s for n, s in zip(self.compact().shape, self.strides, strict=True))
        return np.asarray(sum(np.ix_(*steps), self.offset_bytes // self.dtype.itemsize))

    def compact(self) -> "View":
        """With every broadcast axis cut to extent 1."""
        pairs = zip(self.shape, self.strides, strict=True)
        return self.with_layout(tuple([n if s or not n else 1 for n, s in pairs]), self.strides)

    def broadcast(self, shape: Shape) -> "View":
        """Stretched to `shape`, aligning the last axes as NumPy does."""
        return self.with_layout(shape, (0,) * (len(shape) - len(self.shape)) + self.strides)

    def extended(self, extents: Shape) -> "View":
        """With broadcast axes added at the end."""
        return self.with_layout(self.shape + extents, self.strides + (0,) * len(extents))

    def regroup(self, axes: Sequence[Axis]) -> "View":
        """With its axes reordered, split, merged or dropped."""
        shape, strides = [], []
        for source, extent, step in axes:
            shape.append(extent)
            strides.append(self.strides[source] * step if extent > 1 else 0)
        return self.with_layout(tuple(shape), tuple(strides))

    def transpose(self, order: Iterable[int]) -> "View":
        return self.regroup([Axis(axis, self.shape[axis]) for axis in order])

    def flipped(self, axes: Sequence[int]) -> "View":
        last = sum((self.shape[axis] - 1) * self.strides[axis] for axis in axes)
        strides = tuple(-s if axis in axes else s for axis, s in enumerate(self.strides))
        offset_bytes = self.offset_bytes + last * self.dtype.itemsize
        return self.with_layout(self.shape, strides, offset_bytes=offset_bytes)

    def conjugated(self) -> "View":
        return replace(self, dtype=dtypes.conjugated(self.dtype))

    def cut(self, block: Block) -> "View":
        """The part whose leading axes lie in `block`."""
        start = sum(part.start * s for part, s in zip(block, self.strides, strict=False))
        return self.with_layout(
            tuple(map(len, block)) + self.shape[len(block) :],
            self.strides,
            offset_bytes=self.offset_bytes + start * self.dtype.itemsize,
        )

    def cut_last(self, part: range) -> "View":
        return self.cut((*map(range, self.shape[:-1]), part))

    def widest_vector(self, axis: int, most: int) -> int:
        """The most elements, up to `most`, that aligned accesses along `axis` can take."""
        others = self.strides[:axis] + self.strides[axis + 1 :]
        if self.strides[axis] != 1 or self.residue % self.dtype.itemsize:
            return 1
        limit = min(most, VECTOR_BYTES // self.dtype.itemsize)
        return math.gcd(limit, self.shape[axis], self.residue // self.dtype.itemsize, *others)

    def __str__(self) -> str:
        role = {OUT: "out", WORKSPACE: "work"}.get(self.buffer, f"arg{self.buffer}")
        return f"{role}+{self.offset_bytes}" if self.offset_bytes else role

    def describe(self) -> str:
        return f"{self} {dtypes.name(self.dtype)}{list(self.shape)} strides {self.strides}"


@dataclass(frozen=True)
class IotaView(View):
    """A view with no memory behind it: each element is its own offset."""

    @property
    def varying(self) -> list[int]:
        return []

    @property
    def span(self) -> tuple[int, int]:
        return 0, 0

    @property
    def load_bytes(self) -> int:
        return 0

    def elements(self) -> NDArray[Any]:
        return np.broadcast_to(self.offsets().astype(self.dtype, copy=False), self.shape)


@dataclass(frozen=True)
class PaddedView(View):
    """A view that may pass either end of a buffer of `buffer_bytes`, and is zero there."""

    buffer_bytes: int = 0

    @property
    def span(self) -> tuple[int, int]:
        low, high = super().span
        low, high = max(low, 0), min(high, self.buffer_bytes)
        return (low, high) if low < high else (0, 0)

    @property
    def is_inside(self) -> bool:
        return self.span == super().span

    def elements(self, memory: NDArray[Any], first: int) -> NDArray[Any]:
        """Its values, given the elements of the buffer from number `first` on."""
        offsets = self.offsets() - first
        inside = (offsets >= 0) & (offsets < len(memory))
        values = np.zeros(offsets.shape, self.dtype)
        values[inside] = memory[offsets[inside]]
        return np.broadcast_to(values, self.shape)


@dataclass(frozen=True)
class Scalar:
    """A number that is passed by value with each call."""

    buffer: int
    dtype: DType
    weak: type | None = None  # int, float or complex for a Python number

    def __str__(self) -> str:
        return f"arg{self.buffer}"


def _canonical(shape: Shape, strides: Shape) -> Shape:
    if 1 in shape or 0 in shape or len(shape) != len(strides):
        return tuple([s if n > 1 else 0 for n, s in zip(shape, strides, strict=True)])
    return tuple(strides)


def reach(shape: Shape, strides: Shape) -> tuple[int, int]:
    """The half-open range of the elements' offsets from the first."""
    if 0 in shape:
        return 0, 0
    low, high = 0, 1
    for axis, stride in enumerate(strides):
        if stride < 0:
            low += stride * (shape[axis] - 1)
        else:
            high += stride * (shape[axis] - 1)
    return low, high


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """The strides of a gapless array whose axes lie in `order`, slowest first."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


def by_stride(view: View, axes: Iterable[int]) -> list[int]:
    """`axes` slowest in `view` first; those along which it is broadcast lead."""
    return sorted(axes, key=lambda axis: -abs(view.strides[axis] or math.inf))


def merge(views: Sequence[View], order: Iterable[int]) -> list[Axis]:
    """The axes `order`, without those of extent 1, and joined where every view allows."""
    axes: list[Axis] = []
    for axis in order:
        extent = views[0].shape[axis]
        if extent == 1:
            continue
        if axes:
            before = axes[-1].source
            for view in views:
                if view.strides[before] != view.strides[axis] * extent:
                    break
            else:
                extent *= axes.pop().extent
        axes.append(Axis(axis, extent))
    return axes


def run_bytes(view: View, axes: Iterable[int], positions: int) -> int:
    """The contiguous bytes of `view` among the first `positions` of `axes`, taken in C order."""
    covered = []
    for axis in reversed(list(axes)):
        extent = min(view.shape[axis], positions)
        positions = max(positions // view.shape[axis], 1)
        if view.strides[axis]:
            covered.append((abs(view.strides[axis]), extent))
    run = 1
    for stride, extent in sorted(covered):
        if stride <= run:
            run += stride * (extent - 1)
    return run * view.dtype.itemsize


def block_shape(views: Sequence[View], axes: Sequence[int], most: int) -> Shape:
    """A block of at most `most` positions along `axes` that keeps long runs in every view."""
    shape = list(views[0].shape)

    def run_bytes(axis: int) -> float:
        steps = [step for v in views if (step := abs(v.strides[axis]) * v.load_bytes)]
        return shape[axis] * min(steps, default=math.inf)

    while (size := math.prod(shape[axis] for axis in axes)) > max(most, 1):
        axis = max((axis for axis in axes if shape[axis] > 1), key=run_bytes)
        enough = shape[axis] * most // size
        shape[axis] = max(ceil_div(shape[axis], 2), enough - enough % 16)
    return tuple(shape)


def blocks(shape: Shape, block: Shape) -> Iterator[Block]:
    """Blocks that cover `shape`, in C order."""
    cuts = (
        [range(start, min(start + step, extent)) for start in range(0, extent, max(step, 1))]
        for extent, step in zip(shape, block, strict=True)
    )
    return itertools.product(*cuts)


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def power_of_two_above(value: int) -> int:
    """The least power of two that is at least `value`."""
    return 1 << max(value - 1, 0).bit_length()
