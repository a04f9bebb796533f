"""The filters."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .results import finish


def iq(raw: Any, *, swap: bool = False) -> Any:
    raw = np.asarray(raw)
    i, q = (raw[..., 1], raw[..., 0]) if swap else (raw[..., 0], raw[..., 1])
    return (i + 1j * q).astype(np.complex64)


def lags(length: int, replica_length: int, mode: str = "aligned") -> Any:
    first, stop = {
        "aligned": (0, length),
        "circular": (0, length),
        "full": (1 - replica_length, length),
        "same": (-(replica_length // 2), length - replica_length // 2),
        "valid": (0, length - replica_length + 1),
    }[mode]
    return np.arange(first, stop if length else first, dtype=np.int64)


def weights(window: Any, shape: tuple[int, ...]) -> Any:
    """An array as it is. A name or a function gives the outer product of one for each axis."""
    import scipy.signal

    is_named = isinstance(window, str | float | int) or (
        isinstance(window, tuple) and isinstance(window[0], str)
    )
    if not is_named and not callable(window):
        return np.asarray(window)
    result = np.ones(())
    for n in shape:
        own = scipy.signal.get_window(window, max(n, 1), fftbins=False) if is_named else window(n)
        result = np.multiply.outer(result, np.asarray(own)[:n])
    return result


def _lines(x: Any, response: Any, axis: int) -> tuple[Any, Any, Any]:
    """Both in double precision with `axis` last, and the result's dtype."""
    x, response = np.asarray(x), np.asarray(response)
    dtype = np.result_type(*((np.ones(1, a.dtype) * np.complex64(1)).dtype for a in (x, response)))
    response = response if response.ndim == 1 else np.moveaxis(response, axis, -1)
    return np.moveaxis(x, axis, -1).astype(np.complex128), response.astype(np.complex128), dtype


def _arranged(lines: Any, axis: int, transpose: Sequence[int] | None) -> Any:
    result = np.moveaxis(lines, -1, axis)
    return result if transpose is None else result.transpose(transpose)


def fft_filter(
    x: Any,
    spectrum: Any,
    *,
    axis: int = -1,
    scale: Any = 1.0,
    transpose: Sequence[int] | None = None,
    out: Any = None,
    epilogue: Callable[[Any], Any] | None = None,
    route: str | None = None,
    device: str | None = None,
    progress: bool = False,
) -> Any:
    import scipy.fft

    x, spectrum, dtype = _lines(x, spectrum, axis)
    lines = scipy.fft.ifft(scipy.fft.fft(x) * spectrum) if x.shape[-1] else x * spectrum
    return finish(
        _arranged(np.asarray(scale).item() * lines, axis, transpose), dtype, epilogue, out
    )


def pulse_compress(
    x: Any,
    replica: Any,
    *,
    axis: int = -1,
    mode: str = "aligned",
    window: Any = None,
    normalize: bool = False,
    transpose: Sequence[int] | None = None,
    out: Any = None,
    epilogue: Callable[[Any], Any] | None = None,
    route: str | None = None,
    device: str | None = None,
    progress: bool = False,
) -> Any:
    import scipy.fft

    x, replica, dtype = _lines(x, replica, axis)
    length, taps = x.shape[-1], replica.shape[-1]
    if window is not None:
        replica = replica * weights(window, (taps,))
    if normalize:
        replica = replica / np.linalg.norm(replica, axis=-1, keepdims=True)
    # With this much padding nothing wraps, and a negative lag indexes from the end.
    size = length if mode == "circular" else length + taps
    lines = scipy.fft.ifft(scipy.fft.fft(x, size) * scipy.fft.fft(replica, size).conj())
    lines = lines[..., lags(length, taps, mode)]
    return finish(_arranged(lines, axis, transpose), dtype, epilogue, out)
