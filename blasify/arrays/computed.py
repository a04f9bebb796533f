"""Read-only operands whose elements are more than a load: indices, and zero-padded windows.

Each has a plain, hashable spec, from which a call is planned with no array at hand.

- `iota(shape, strides, dtype=dtype)` is `IotaSpec(dtype, shape, strides)`. Its value in a call
  is 0.
- `view(buffer, shape, strides, start=start, padded=True)` is `Spec(kind, device, dtype, shape,
  strides, address % 16, False, Padding(start, length))`, where the buffer lies at `address` and
  has `length` elements. Its value in a call is `address`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import index
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from blasify.arrays.kind import Signature
from blasify.errors import ArgumentError, ArgumentTypeError
from blasify.problems.dtypes import DType
from blasify.problems.layout import IotaView, PaddedView, Shape, dense_strides, reach

# Offsets stay this small, so that they fit 64 bits as bytes too.
_MOST_OFFSET = 1 << 58


class IotaSpec(NamedTuple):
    dtype: DType
    shape: Shape
    strides: Shape

    def view(self, buffer: int) -> IotaView:
        return IotaView(buffer, *self)


@dataclass(frozen=True)
class Iota:
    """What `iota` returns: an operand of expressions, which `numpy.asarray` converts."""

    dtype: DType
    shape: Shape
    strides: Shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def read(self) -> tuple[Signature, int]:
        return (Iota, self.dtype, self.shape, self.strides), 0

    @staticmethod
    def describe(signature: Signature) -> IotaSpec:
        return IotaSpec(*signature[1:])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(IotaView(0, self.dtype, self.shape, self.strides).elements(), dtype)


@dataclass(frozen=True, eq=False)
class Padded:
    """What `view(..., padded=True)` returns. `memory` is the buffer as a dense vector."""

    memory: Any
    shape: Shape
    strides: Shape
    start: int

    @property
    def dtype(self) -> Any:
        return self.memory.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def copy(self) -> "Padded":
        return replace(self, memory=self.memory.copy())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        memory = self.memory if isinstance(self.memory, np.ndarray) else self.memory.get()
        window = PaddedView(0, self.dtype, self.shape, self.strides, self.start * memory.itemsize)
        return np.array(window.elements(memory, 0), dtype)


def checked_layout(
    name: str, shape: Any, strides: Any, start: Any
) -> tuple[Shape, Shape, int, range]:
    """The arguments of `view` or `iota` as plain integers, and the offsets that they cover."""
    try:
        shape, start = tuple(map(index, shape)), index(start)
        strides = dense_strides(shape) if strides is None else tuple(map(index, strides))
    except TypeError:
        raise ArgumentTypeError(
            f"{name} got shape={shape!r}, strides={strides!r} and start={start!r}; give two "
            "sequences of integers and an integer"
        ) from None
    if len(strides) != len(shape) or min(shape, default=0) < 0:
        raise ArgumentError(
            f"{name} got shape {shape} and strides {strides}; give one stride for each size, and "
            "no negative size"
        )
    low, high = (start + end for end in reach(shape, strides))
    if max(-low, high) > _MOST_OFFSET:
        raise ArgumentError(
            f"{name} of shape {shape}, with strides {strides}, covers {low} to {high - 1}, and "
            "offsets must lie within 2**58 of zero; give smaller strides"
        )
    return shape, strides, start, range(low, high)


def iota(
    shape: Sequence[int], strides: Sequence[int] | None = None, *, dtype: Any = np.int64
) -> Iota:
    """The integers whose element (i, j) is `i * strides[0] + j * strides[1]`, with no memory.

    The default strides are those of C order, so `iota((m, 1))` is the index of the row.
    """
    shape, strides, _, covered = checked_layout("iota", shape, strides, 0)
    if dtype not in (np.int32, np.int64, "int32", "int64", int):
        raise ArgumentTypeError(
            f"iota got dtype={dtype!r}; give int32 or int64, and use .astype() in the function"
        )
    dtype = np.dtype(dtype)
    if dtype.itemsize == 4 and max(-covered.start, covered.stop) > 1 << 31:
        raise ArgumentError(
            f"iota of shape {shape}, with strides {strides}, covers {covered.start} to "
            f"{covered.stop - 1}, which int32 cannot hold; use int64"
        )
    return Iota(dtype, shape, strides)
