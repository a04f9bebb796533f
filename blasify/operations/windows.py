"""Turns a window's name into weights on the replica's device."""

from functools import lru_cache
from typing import Any

import numpy as np

from blasify import arrays
from blasify.arrays import numpy_kind
from blasify.arrays.iq import IQ
from blasify.arrays.kind import Kind
from blasify.backends import HOST
from blasify.errors import ArgumentError


def weights(window: Any, replica: Any, axis: int) -> Any:
    is_named = isinstance(window, str | float | int) or (
        isinstance(window, tuple) and len(window) > 0 and isinstance(window[0], str)
    )
    if not is_named and not isinstance(window, np.ndarray | list | tuple):
        return window
    raw = replica.raw if isinstance(replica, IQ) else replica
    kind = arrays.kind_of_type(type(raw))
    device = kind.device_of(raw) if kind else HOST
    kind = numpy_kind.KIND if kind is None or device == HOST else kind
    if not is_named:
        if device == HOST:
            return window
        given = arrays.addressable(np.asarray(window))
        return _uploaded(given.tobytes(), given.dtype, given.shape, kind, device)
    shape = tuple(np.shape(replica))
    # Where the replica has no such axis, its own error comes later.
    length = shape[0] if len(shape) == 1 else shape[axis] if -len(shape) <= axis < len(shape) else 1
    if isinstance(window, tuple):
        window = tuple(tuple(part) if np.ndim(part) else part for part in window)
    return _named(window, length, kind, device)


@lru_cache(maxsize=32)
def _named(window: Any, length: int, kind: Kind, device: int) -> Any:
    import scipy.signal

    try:
        values = scipy.signal.get_window(window, max(length, 1), fftbins=False)
    except (ValueError, TypeError) as error:
        raise ArgumentError(
            f"window={window!r} is unusable ({error}); give an array, or what "
            "scipy.signal.get_window takes, such as 'hamming' or ('taylor', 4, 35)"
        ) from error
    return kind.from_host(values, device)


@lru_cache(maxsize=32)
def _uploaded(content: bytes, dtype: Any, shape: Any, kind: Kind, device: int) -> Any:
    """Keyed by content, so that a host window is copied once, and again if it changes."""
    return kind.from_host(np.frombuffer(content, dtype).reshape(shape), device)


def clear() -> None:
    _named.cache_clear()
    _uploaded.cache_clear()
