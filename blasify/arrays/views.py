"""`view`: a kernel's index arithmetic, as an array."""

import math
import mmap
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from blasify import arrays
from blasify.arrays.computed import Padded, checked_layout
from blasify.errors import ArgumentError, ArgumentTypeError
from blasify.problems.layout import Shape

_MAP_NORESERVE = 0x4000  # Linux's, which Python names only from 3.13 on


def view(
    buffer: Any,
    shape: Sequence[int],
    strides: Sequence[int] | None = None,
    *,
    start: int = 0,
    dtype: Any = None,
    padded: bool = False,
) -> Any:
    """The array whose element (i, j) is `buffer[start + i * strides[0] + j * strides[1]]`.

    `buffer` is a NumPy or CuPy array, taken as the memory that a pointer to it would reach, in
    elements of `dtype`. Nothing is copied. The default strides are those of C order. With
    `padded` it may pass either end of the buffer and is zero there. It is then no array, but an
    operand of expressions.
    """
    kind = arrays.kind_of_type(type(buffer))
    if kind is None or kind.name == "PyTorch":
        raise ArgumentTypeError(
            f"the buffer is a {type(buffer).__name__}; pass a NumPy or CuPy array"
        )
    nbytes = reach(buffer)
    dtype = buffer.dtype if dtype is None else np.dtype(dtype)
    if not buffer.dtype.isnative and dtype.isnative and dtype.kind in "fc":
        raise ArgumentTypeError(
            f"the buffer is {buffer.dtype}, whose bytes are swapped, and would be misread as "
            f"{dtype}; convert it with .astype()"
        )
    shape, strides, start, covered = checked_layout("view", shape, strides, start)
    length = nbytes // max(dtype.itemsize, 1)
    if padded:
        return Padded(view(buffer, (length,), dtype=dtype), shape, strides, start)
    start *= bool(covered)  # a view with no elements is nowhere
    if covered and (covered.start < 0 or covered.stop > length):
        raise ArgumentError(
            f"a view of shape {shape}, with strides {strides}, covers elements {covered.start} to "
            f"{covered.stop - 1} and the buffer has {length}; pass a larger buffer, a smaller "
            "view, or padded=True"
        )
    steps = tuple(stride * dtype.itemsize for stride in strides)
    if not isinstance(buffer, np.ndarray):
        return sys.modules["cupy"].ndarray(
            shape, dtype, buffer.data + start * dtype.itemsize, steps
        )
    if buffer.dtype.hasobject or dtype.hasobject:
        raise ArgumentTypeError("view cannot take Python objects as memory; pass numbers")
    first = buffer[(*[slice(1)] * buffer.ndim, None)].reshape(-1).view(np.uint8)
    memory = np.lib.stride_tricks.as_strided(first, (nbytes,), (1,))
    return np.ndarray(shape, dtype, memory, start * dtype.itemsize, steps)


def untouched(shape: Shape, dtype: Any) -> Any:
    """A NumPy array of zeros that takes addresses, and no memory until it is written."""
    nbytes = math.prod(shape) * dtype.itemsize
    if sys.platform != "linux" or not nbytes:
        return np.zeros(shape, dtype)
    try:
        memory = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE | _MAP_NORESERVE)
    except (OSError, OverflowError) as error:
        raise MemoryError(f"{nbytes:,} bytes cannot be addressed") from error
    return np.ndarray(shape, dtype, memory)


def address(buffer: Any) -> int:
    return int(buffer.ctypes.data if isinstance(buffer, np.ndarray) else buffer.data.ptr)


def reach(buffer: Any) -> int:
    """The bytes from an array's first element to the end of its last."""
    if buffer.flags.c_contiguous:
        return int(buffer.nbytes)
    spans = [(size - 1) * stride for size, stride in zip(buffer.shape, buffer.strides, strict=True)]
    if min(spans) < 0:
        raise ArgumentError(
            f"a buffer has strides {buffer.strides}, and none may be negative; pass a copy"
        )
    return int(sum(spans) + buffer.itemsize)
