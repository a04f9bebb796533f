"""`view`: a kernel's index arithmetic, as an array."""

import math
import mmap
import sys
from collections.abc import Sequence
from functools import lru_cache
from operator import index
from typing import Any

import numpy as np

from blasify import arrays
from blasify.errors import ArgumentError, ArgumentTypeError
from blasify.problems.layout import Shape, dense_strides

_MAP_NORESERVE = 0x4000  # Linux's, which Python names only from 3.13 on


def view(
    buffer: Any,
    shape: Sequence[int],
    strides: Sequence[int] | None = None,
    *,
    start: int = 0,
    dtype: Any = None,
) -> Any:
    """The array whose element (i, j) is `buffer[start + i * strides[0] + j * strides[1]]`.

    `buffer` is a NumPy or CuPy array, taken as the memory that a pointer to it would reach, in
    elements of `dtype`. Nothing is copied. The default strides are those of C order.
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
    try:
        layout = tuple(shape), None if strides is None else tuple(strides), start
        steps = _byte_strides(*layout, dtype.itemsize, nbytes)
    except TypeError:
        raise ArgumentTypeError(
            f"view got shape={shape!r}, strides={strides!r} and start={start!r}; give two "
            "sequences of integers and an integer"
        ) from None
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


@lru_cache(maxsize=1024)
def _byte_strides(shape: Shape, strides: Shape | None, start: int, size: int, nbytes: int) -> Shape:
    strides = dense_strides(shape) if strides is None else strides
    if len(strides) != len(shape) or min(shape, default=0) < 0:
        raise ArgumentError(
            f"view got shape {shape} and strides {strides}; give one stride for each size, and "
            "no negative size"
        )
    spans = [
        (index(n) - 1) * index(s) for n, s in zip(shape, strides, strict=True) if 0 not in shape
    ]
    low, high = (index(start) + sum(pick(span, 0) for span in spans) for pick in (min, max))
    if low < 0 or (high + (0 not in shape)) * size > nbytes:
        raise ArgumentError(
            f"a view of shape {shape}, with strides {strides}, covers elements {low} to {high} "
            f"and the buffer has {nbytes // size}; pass a larger buffer, or a smaller view"
        )
    return tuple(stride * size for stride in strides)
