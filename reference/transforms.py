"""`fft`, `ifft`, `rfft` and `irfft`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .filtering import weights
from .results import doubled, finish


def _transform(
    name: str, x: Any, n: Any, axis: Any, norm: Any, window: Any, shift: bool, transpose: Any
) -> tuple[Any, Any]:
    """The result in double precision, and its dtype."""
    import scipy.fft

    x, is_inverse = np.asarray(x), name in ("ifft", "irfft")
    dtype = (np.ones(1, x.dtype) * np.complex64(1)).dtype
    axes = [int(a) % x.ndim for a in np.atleast_1d(axis)]
    half = axes[-1] if name in ("rfft", "irfft") else None
    centred = [a for a in axes if shift and a != half]
    x, lengths, pads = doubled(x, dtype if x.dtype.kind == "c" else np.dtype(float)), [], {}
    for a, length in zip(axes, [None] * len(axes) if n is None else np.atleast_1d(n), strict=True):
        size = x.shape[a]
        if length in (None, -1):
            length = 2 * (size - 1) if a == half and is_inverse else size
        room = length // 2 + 1 if a == half and is_inverse else length
        # Zero frequency stays in the middle of a centred spectrum.
        lead = room // 2 - size // 2 if a in centred and is_inverse else 0
        x = x.take(np.arange(min(size, room)) + max(-lead, 0), a)
        pads[a] = max(lead, 0), room - x.shape[a] - max(lead, 0)
        lengths.append(length)
    if window is not None:
        moved = np.moveaxis(x, axes, range(-len(axes), 0))
        x = np.moveaxis(
            moved * weights(window, moved.shape[-len(axes) :]), range(-len(axes), 0), axes
        )
    x = np.pad(x, [pads.get(a, (0, 0)) for a in range(x.ndim)])
    if centred and is_inverse:
        x = scipy.fft.ifftshift(x, centred)
    result = getattr(scipy.fft, name + "n")(x, lengths, axes, norm)
    if centred and not is_inverse:
        result = scipy.fft.fftshift(result, centred)
    result = result if transpose is None else result.transpose(transpose)
    return result, np.finfo(dtype).dtype if name == "irfft" else dtype


def fft(
    x: Any,
    n: int | Sequence[int | None] | None = None,
    axis: int | Sequence[int] = -1,
    norm: str | None = None,
    *,
    window: Any = None,
    shift: bool = False,
    transpose: Sequence[int] | None = None,
    out: Any = None,
    epilogue: Callable[[Any], Any] | None = None,
    route: str | None = None,
) -> Any:
    return finish(*_transform("fft", x, n, axis, norm, window, shift, transpose), epilogue, out)


def ifft(
    x: Any,
    n: int | Sequence[int | None] | None = None,
    axis: int | Sequence[int] = -1,
    norm: str | None = None,
    *,
    window: Any = None,
    shift: bool = False,
    transpose: Sequence[int] | None = None,
    out: Any = None,
    epilogue: Callable[[Any], Any] | None = None,
    route: str | None = None,
) -> Any:
    return finish(*_transform("ifft", x, n, axis, norm, window, shift, transpose), epilogue, out)


def rfft(
    x: Any,
    n: int | Sequence[int | None] | None = None,
    axis: int | Sequence[int] = -1,
    norm: str | None = None,
    *,
    window: Any = None,
    shift: bool = False,
    transpose: Sequence[int] | None = None,
    out: Any = None,
    epilogue: Callable[[Any], Any] | None = None,
    route: str | None = None,
) -> Any:
    return finish(*_transform("rfft", x, n, axis, norm, window, shift, transpose), epilogue, out)


def irfft(
    x: Any,
    n: int | Sequence[int | None] | None = None,
    axis: int | Sequence[int] = -1,
    norm: str | None = None,
    *,
    window: Any = None,
    shift: bool = False,
    transpose: Sequence[int] | None = None,
    out: Any = None,
    epilogue: Callable[[Any], Any] | None = None,
    route: str | None = None,
) -> Any:
    return finish(*_transform("irfft", x, n, axis, norm, window, shift, transpose), epilogue, out)
