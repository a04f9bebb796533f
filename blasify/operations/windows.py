"""Turns a window's name into weights on the replica's device."""

from functools import lru_cache
from typing import Any

import numpy as np

from blasify import arrays
from blasify.arrays.kind import Kind, Spec
from blasify.errors import ArgumentError


def weights(window: Any, replica: Any, axis: int) -> Any:
    is_named = isinstance(window, str | float | int) or (
        isinstance(window, tuple) and len(window) > 0 and isinstance(window[0], str)
    )
    if not is_named and not isinstance(window, np.ndarray | list | tuple):
        return window
    spec = arrays.spec_of(arrays.addressable(replica))
    rank = len(spec.shape) if isinstance(spec, Spec) else 0
    if not isinstance(spec, Spec) or not rank or (rank > 1 and not -rank <= axis < rank):
        return window if not is_named else np.ones(1)  # the replica's own error comes first
    if is_named:
        frozen = (
            tuple(tuple(p) if np.ndim(p) else p for p in window)
            if isinstance(window, tuple)
            else window
        )
        return _named(frozen, spec.shape[axis if rank > 1 else 0], spec.kind, spec.device)
    given = arrays.addressable(np.asarray(window))
    return _uploaded(given.tobytes(), given.dtype, given.shape, spec.kind, spec.device)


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
