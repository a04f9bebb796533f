"""Whether two strided views share any byte, when their spans alone do not tell."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blasify.problems.layout import View

# NumPy solves a Diophantine equation, and gives up after this many candidates.
_MOST_WORK = 100_000
_ORIGIN = 1 << 56


def _hollow(view: View, address: int) -> NDArray[Any]:
    """An array with the layout of `view` and no memory behind it. It must never be read."""
    size = view.dtype.itemsize
    interface = {
        "version": 3,
        "typestr": f"|S{size}",  # "V" without a "descr" crashes NumPy 2.1.0
        "shape": view.shape,
        "strides": tuple(stride * size for stride in view.strides),
        "data": (address + view.offset_bytes, True),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def share_bytes(first: View, second: View, gap: int) -> bool | None:
    """With the buffer of `second` starting `gap` bytes after that of `first`. None if unsure."""
    pair = _hollow(first.compact(), _ORIGIN), _hollow(second.compact(), _ORIGIN + gap)
    try:
        return bool(np.shares_memory(*pair, max_work=_MOST_WORK))  # type: ignore[arg-type]
    except (np.exceptions.TooHardError, OverflowError):
        return None


def coincide(first: View, second: View, gap: int) -> bool:
    """Whether each element of one lies exactly on the same element of the other."""
    starts_alike = first.offset_bytes == second.offset_bytes + gap
    same_size = first.dtype.itemsize == second.dtype.itemsize
    same_layout = (first.shape, first.strides) == (second.shape, second.strides)
    return starts_alike and same_size and same_layout
