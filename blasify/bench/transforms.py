"""Fourier transforms beside their peers: plain ones, power spectra, and a range-Doppler map."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import cupy
import numpy as np

import blasify
from blasify.bench.harness import Case
from blasify.bench.peers import noise, peers

_SAMPLES = 1 << 25


def cases() -> Iterator[Case]:
    found = [
        *(_power_spectra(length) for length in (256, 1024, 4096, 1000, 1021)),
        _power_spectra(2048, is_real=True),
        _range_doppler(256, 1024, 128, transposed=False),
        _range_doppler(256, 1024, 128, transposed=True),
        _range_doppler(250, 2048, 60, transposed=True),
        _plain("fft", (32768, 1024), (1,)),
        _plain("fft", (32771, 1021), (1,)),
        _plain("ifft", (32768, 1024), (1,)),
        _plain("rfft", (33001, 1001), (1,)),
        _plain("irfft", (32768, 513), (1,)),
        _plain("fft", (4096, 4096), (0, 1)),
        _plain("rfft", (31, 999, 1000), (1, 2)),
    ]
    with ThreadPoolExecutor(8) as pool:  # each fused kernel takes seconds to build
        list(pool.map(lambda case: case.contestants["blasify"]().shape, found))
    yield from found


def _power(s: Any) -> Any:
    return abs(s) ** 2


def _as_floats(raw: Any, like: Any) -> Any:
    return raw.to(like.dtype) if hasattr(raw, "to") else raw.astype(like.dtype)


def _as_complex(xp: Any, raw: Any, like: Any) -> Any:
    real = _as_floats(raw, like)
    return xp.view_as_complex(real) if hasattr(raw, "to") else real[..., 0] + 1j * real[..., 1]


def _case(
    name: str, ours: Callable[[], Any], formula: Callable[..., Any], nbytes: int, *arrays: Any
) -> Case:
    def expected() -> Any:
        wide = (a * cupy.float64(1) if a.dtype.kind in "fc" else a for a in arrays)
        return formula(cupy, *wide)

    contestants = {"blasify": ours} | peers(formula, *arrays, compiled=False)
    return Case(name, contestants, expected, nbytes)


def _power_spectra(length: int, is_real: bool = False) -> Case:
    raw = noise((_SAMPLES // length, length, *[2] * (not is_real)), np.int16)

    def formula(xp: Any, raw: Any, window: Any) -> Any:
        if is_real:
            return _power(xp.fft.rfft(_as_floats(raw, window) * window))
        return _power(xp.fft.fft(_as_complex(xp, raw, window) * window))

    transform, x = (blasify.rfft, raw) if is_real else (blasify.fft, blasify.iq(raw))
    ours = partial(transform, x, window="hann", epilogue=_power)
    nbytes = raw.nbytes + 4 * len(raw) * (length // 2 + 1 if is_real else length)
    name = f"power spectra of {'real' if is_real else 'I/Q'} int16, {len(raw)} x {length}"
    return _case(name, ours, formula, nbytes, raw, cupy.asarray(np.hanning(length), np.float32))


def _range_doppler(pulses: int, samples: int, channels: int, transposed: bool) -> Case:
    """A circular matched filter along the samples, and then a Doppler spectrum."""
    raw = noise((pulses, samples, channels, 2), np.int16)
    replica, order = noise((samples // 8,), np.complex64), (2, 1, 0) if transposed else (0, 1, 2)
    compress = partial(blasify.pulse_compress, axis=1, mode="circular", transpose=order)

    def ours() -> Any:
        echoes = compress(blasify.iq(raw), replica)
        return blasify.fft(echoes, axis=order.index(0), window="hann", shift=True, epilogue=_power)

    def formula(xp: Any, raw: Any, replica: Any, window: Any) -> Any:
        lines = xp.fft.fft(xp.moveaxis(_as_complex(xp, raw, window), 1, 2))
        echoes = xp.fft.ifft(lines * xp.conj(xp.fft.fft(replica, samples)))
        power = xp.fft.fftshift(_power(xp.fft.fft(xp.moveaxis(echoes, 0, 2) * window)), 2)
        return power if transposed else xp.swapaxes(power, 0, 2)

    name = f"range-Doppler map, {pulses} x {samples} x {channels}{', transposed' * transposed}"
    window = cupy.asarray(np.hanning(pulses), np.float32)
    return _case(name, ours, formula, 2 * raw.nbytes, raw, replica, window)


def _plain(name: str, shape: tuple[int, ...], axes: tuple[int, ...]) -> Case:
    x = noise(shape, np.float32 if name == "rfft" else np.complex64).copy()  # or CuPy copies it
    if name == "irfft":  # the peers' results are undefined unless it is a real signal's spectrum
        x[..., :: shape[-1] - 1].imag = 0

    def formula(xp: Any, x: Any) -> Any:
        return getattr(xp.fft, name if len(axes) == 1 else name + "2")(x)

    ours = partial(getattr(blasify, name), x, axis=axes)
    title = f"{len(axes)}-D {name} of {' x '.join(map(str, shape))}"
    return _case(title, ours, formula, 2 * x.nbytes, x)
