"""Turns a window's name into weights on the replica's device."""

import weakref
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blasify import arrays, backends
from blasify.arrays import numpy_kind
from blasify.arrays.kind import Kind
from blasify.backends import HOST
from blasify.backends.shelf import Shelf
from blasify.errors import ArgumentError, CaptureError
from blasify.operations import adapters

_windows: Shelf[Any] = Shelf(64, lambda window: 1)


def weights(window: Any, replica: Any, axis: int) -> Any:
    is_named = isinstance(window, (str, float, int)) or (
        isinstance(window, tuple) and len(window) > 0 and isinstance(window[0], str)
    )
    raw = adapters.raw(replica)
    if adapters.is_compiling():
        return adapters.hooks.compiler().window(window, is_named, raw, _length(replica.shape, axis))
    if not is_named and not isinstance(window, np.ndarray | list | tuple):
        return window
    kind = arrays.kind_of_type(type(raw))
    device = kind.device_of(raw) if kind else HOST
    kind = numpy_kind.KIND if kind is None or device == HOST else kind
    if not is_named:
        if device == HOST:
            return window
        # Keyed by content, so that a host window is copied once, and again if it changes.
        given = arrays.addressable(np.asarray(window))
        return _kept((given.tobytes(), given.dtype, given.shape), lambda: given, kind, device)
    has_shape = hasattr(replica, "shape")
    shape = replica.shape if has_shape else np.shape(adapters.hooks.for_planning(replica))
    length = _length(shape, axis)
    if isinstance(window, tuple):
        window = tuple(tuple(part) if np.ndim(part) else part for part in window)
    return _kept((window, length), partial(named, window, length), kind, device)


def _length(shape: Any, axis: int) -> Any:
    """Where the replica has no such axis, its own error comes later."""
    return shape[0] if len(shape) == 1 else shape[axis] if -len(shape) <= axis < len(shape) else 1


def named(window: Any, length: int) -> NDArray[Any]:
    import scipy.signal

    try:
        return np.asarray(scipy.signal.get_window(window, max(length, 1), fftbins=False))
    except (ValueError, TypeError) as error:
        raise ArgumentError(
            f"window={window!r} is unusable ({error}); give an array, or what "
            "scipy.signal.get_window takes, such as 'hamming' or ('taylor', 4, 35)"
        ) from error


def _kept(key: Hashable, make: Callable[[], NDArray[Any]], kind: Kind, index: int) -> Any:
    key, device = (key, kind, index), backends.device(index)
    window, capture = _windows.find(key), device.capture(kind.stream_getter(index)())
    if window is None:
        if capture is not None:
            raise CaptureError("the window has to be copied to the GPU")
        with backends.current(device):
            memory = kind.from_host(make(), index)
            # Any stream may be reading it, and an allocator orders reuse only on its own.
            view = memory[...]
            weakref.finalize(view, device.retire, memory).atexit = False
            window = _windows.add(key, view)
            device.sweep()
    if capture is not None:
        capture.keep(window)
    return window


clear = _windows.clear
