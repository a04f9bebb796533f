"""`correlate`, and window views in `fused` and `einsum`, beside cupyx.scipy."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cupy
import cupyx.scipy.ndimage
import cupyx.scipy.signal
import numpy as np

import blasify
from blasify.bench.harness import Case
from blasify.bench.peers import noise
from blasify.problems.layout import Shape

# Past this many taps, cupyx's direct sums are not worth timing. Below it, its transforms are not.
_MOST_DIRECT, _LEAST_SPECTRAL = 1000, 300


def cases() -> Iterator[Case]:
    yield from _window_sums((4096, 8192), (13, 5))
    yield from _window_sums((4099, 8191), (13, 5))
    for shape, taps in [
        ((4096, 4096), (31, 31)),
        ((4093, 4099), (31, 31)),
        ((4096, 8192), (3, 3)),
        ((4099, 8191), (3, 3)),
        ((4099, 8191), (5, 5)),
        ((256, 256, 512), (3, 3, 3)),
        ((255, 257, 511), (3, 3, 3)),
        ((255, 257, 511), (7, 7, 7)),
        ((1 << 25,), (5,)),
        ((4099, 8191), (17,)),
        ((4099, 8191), (64,)),
        ((32768, 32, 32), (3, 3)),
        ((40001, 28, 28), (5, 5)),
        ((4096, 4096), (127, 127)),
        ((200, 201, 202), (21, 21, 21)),
    ]:
        yield _correlation(shape, taps)
    yield _correlation((2047, 8191), (16,), np.complex64)


def _by_transforms(x: Any, weights: Any, mode: str) -> Any:
    kernel = cupy.flip(weights).conj().reshape((1,) * (x.ndim - weights.ndim) + weights.shape)
    axes = tuple(range(x.ndim - weights.ndim, x.ndim))
    return cupyx.scipy.signal.fftconvolve(x, kernel, mode, axes)


def _exact(x: Any, weights: Any, mode: str) -> Any:
    """By transforms whose lengths are powers of two, which cuFFT is quick to plan."""
    axes, wide = tuple(range(-weights.ndim, 0)), np.result_type(x.dtype, np.float64)
    pairs = list(zip(x.shape[axes[0] :], weights.shape, strict=True))
    lengths = [1 << (n + k - 2).bit_length() for n, k in pairs]
    forward, back = (
        (cupy.fft.fftn, cupy.fft.ifftn) if wide.kind == "c" else (cupy.fft.rfftn, cupy.fft.irfftn)
    )
    spectrum = forward(x.astype(wide), lengths, axes)
    spectrum *= forward(cupy.flip(weights).conj().astype(wide), lengths, axes)
    same = [slice((k - 1) // 2, (k - 1) // 2 + n) for n, k in pairs]
    kept = same if mode == "same" else [slice(k - 1, n) for n, k in pairs]
    return back(spectrum, lengths, axes)[..., *kept]


def _correlation(shape: Shape, taps: Shape, dtype: Any = np.float32) -> Case:
    x, weights = noise(shape, dtype), noise(taps, dtype)
    is_direct = "Stencil" in str(blasify.plan(blasify.correlate, x, weights, "same"))
    out = cupy.empty_like(x)
    contestants: dict[str, Callable[[], Any]] = {
        "blasify": partial(blasify.correlate, x, weights, "same", out=out)
    }
    if weights.size <= _MOST_DIRECT:
        kernel = weights.reshape((1,) * (x.ndim - weights.ndim) + taps)
        direct = partial(cupyx.scipy.ndimage.correlate, x, kernel, mode="constant")
        contestants["cupyx.ndimage"] = direct
    if weights.size >= _LEAST_SPECTRAL:
        contestants["cupyx.signal"] = partial(_by_transforms, x, weights, "same")
    flops = 2 * x.size * weights.size * (4 if x.dtype.kind == "c" else 1)
    return Case(
        f"{x.dtype}{list(shape)} with {' x '.join(map(str, taps))} taps",
        contestants,
        partial(_exact, x, weights, "same"),
        2 * x.nbytes,
        flops if is_direct else 0,
        note="direct sums" if is_direct else "transforms",
    )


def _sums(windows: Any) -> Any:
    return windows.sum(axis=(2, 3))


def _window_sums(shape: Shape, taps: Shape) -> Iterator[Case]:
    x, ones = noise(shape), cupy.ones(taps, np.float32)
    kept = tuple(n - k + 1 for n, k in zip(shape, taps, strict=True))
    windows = cupy.lib.stride_tricks.as_strided(x, (*kept, *taps), x.strides * 2)
    out = cupy.empty(kept, np.float32)
    inside = tuple(slice(k // 2, k // 2 + n) for n, k in zip(kept, taps, strict=True))
    for name, call in {
        "fused": partial(blasify.fused, _sums, windows, out=out),
        "einsum": partial(blasify.einsum, "ijkl->ij", windows, out=out),
        "correlate": partial(blasify.correlate, x, ones, "valid", out=out),
    }.items():
        out.fill(math.nan)
        yield Case(
            f"{taps[0]} x {taps[1]} window sums of {list(shape)} by {name}",
            {
                "blasify": call,
                "cupyx.ndimage": lambda: cupyx.scipy.ndimage.correlate(x, ones)[inside],
            },
            partial(_exact, x, ones, "valid"),
            x.nbytes + out.nbytes,
        )
