"""Turns a window's name or function into weights on the device of the array that it weights."""

import re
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
from blasify.errors import ArgumentError, ArgumentTypeError, CaptureError
from blasify.operations import adapters

_windows: Shelf[Any] = Shelf(64, lambda window: 1)
# These libraries' window functions depend on the length alone. Any other is called every time.
_PURE = re.compile(r"numpy\.\w+|(scipy|cupy|cupyx|torch)\..*window.*")


def weights(window: Any, array: Any, axis: int, most: int | None = None) -> Any:
    """A name or a function gives a weight for each sample along `axis`, up to `most`."""
    is_named = is_name(window)
    raw = adapters.raw(array)
    if adapters.is_compiling():
        length = _length(array.shape, axis, most)
        window = window(length) if callable(window) else window
        return adapters.hooks.compiler().window(window, is_named, raw, length)
    if not is_named and not callable(window) and not isinstance(window, np.ndarray | list | tuple):
        return window
    kind = arrays.kind_of_type(type(raw))
    device = kind.device_of(raw) if kind else HOST
    kind = numpy_kind.KIND if kind is None or device == HOST else kind
    if is_named or callable(window):
        has_shape = hasattr(array, "shape")
        shape = array.shape if has_shape else np.shape(adapters.hooks.for_planning(array))
        length = _length(shape, axis, most)
        if is_named:
            if isinstance(window, tuple):
                window = tuple(tuple(part) if np.ndim(part) else part for part in window)
            return _kept((window, length), partial(named, window, length), kind, device)
        name = f"{getattr(window, '__module__', '')}.{getattr(window, '__name__', '')}"
        if _PURE.fullmatch(name):
            make = partial(_called, window, length)
            return _kept((window, length), lambda: arrays.to_host(make()), kind, device)
        window = _called(window, length)
        if own := arrays.kind_of_type(type(window)):
            if own is kind and own.device_of(window) == device != HOST:
                return window
            window = arrays.to_host(window)
    if device == HOST:
        return window
    # Keyed by content, so that a host window is copied once, and again if it changes.
    given = arrays.addressable(np.asarray(window))
    return _kept((given.tobytes(), given.dtype, given.shape), lambda: given, kind, device)


def is_name(window: Any) -> bool:
    return isinstance(window, (str, float, int)) or (
        isinstance(window, tuple) and len(window) > 0 and isinstance(window[0], str)
    )


def _length(shape: Any, axis: int, most: int | None) -> Any:
    """Where the array has no such axis, its own error comes later."""
    rank = len(shape)
    length = shape[0] if rank == 1 else shape[axis] if -rank <= axis < rank else 1
    return length if most is None else min(length, most)


def _called(function: Callable[[int], Any], length: int) -> Any:
    try:
        return function(length)
    except TypeError as error:
        raise ArgumentTypeError(
            f"window={function!r} cannot be called with a length alone ({error}); bind its other "
            "arguments, as in lambda n: numpy.kaiser(n, 8)"
        ) from error


def named(window: Any, length: int) -> NDArray[Any]:
    import scipy.signal

    try:
        return np.asarray(scipy.signal.get_window(window, max(length, 1), fftbins=False))[:length]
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
