"""Pulse compression beside its peers, on the GPU and through the host link."""

import tempfile
import threading
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cupy
import cupyx
import numpy as np

import blasify
from blasify import backends, reference
from blasify.bench.harness import Case
from blasify.bench.peers import hand_source, noise, peers
from blasify.problems import dtypes
from blasify.steps.transforms import BlockFft

_FORUM: dict[str, Any] = {"axis": 1, "transpose": (2, 1, 0)}


def forum_layout() -> Iterator[Case]:
    for sizes in [
        (256, 1024, 128),
        (128, 4096, 64),
        (64, 16384, 32),
        (128, 3000, 64),
        (250, 2048, 60),
    ]:
        yield _forum_case(*sizes)


def _forum_case(ny: int, nx: int, nz: int) -> Case:
    raw, spectrum = noise((ny, nx, nz, 2), np.int16), noise((nx,), np.complex64)

    def formula(xp: Any, raw: Any, spectrum: Any) -> Any:
        real = raw.to(xp.float32) if hasattr(raw, "to") else raw.astype(spectrum.real.dtype)
        x = xp.view_as_complex(real) if hasattr(raw, "to") else real[..., 0] + 1j * real[..., 1]
        lines = xp.fft.fft(xp.moveaxis(x, (2, 0, 1), (0, 1, 2))) * spectrum
        return xp.swapaxes(xp.fft.ifft(lines, norm="forward"), 1, 2)

    ours = partial(blasify.fft_filter, blasify.iq(raw), spectrum, scale=nx, **_FORUM)
    contestants: dict[str, Callable[[], Any]] = {"blasify": ours}
    if backends.device(0).target.has_cufftdx:
        contestants["blasify fused"] = partial(ours, route="fused")
        if hand := _by_hand(raw, spectrum):
            contestants["hand"] = hand
    contestants["blasify cufft"] = partial(ours, route="cufft")
    contestants |= peers(formula, raw, spectrum)
    expected = partial(formula, cupy, raw, spectrum.astype(complex))
    return Case(f"{ny}, {nx}, {nz}", contestants, expected, 12 * ny * nx * nz)


def _by_hand(raw: Any, spectrum: Any) -> Callable[[], Any] | None:
    """None where it cannot be built: at a length for which cuFFTDx needs a workspace."""
    from blasify.backends.cuda import cufftdx

    ny, nx, nz, _ = raw.shape
    if nx & (nx - 1):
        return None
    target, fft = backends.device(0).target, BlockFft(nx, 32 if nx > 4096 else 16)
    transform = fft, dtypes.COMPLEX64, target.capability
    channels = min(max(8192 // nx, 1), 4)
    shared = 8 * channels * nx + cufftdx.shared_bytes(*transform)
    if shared > target.shared_bytes:
        return None
    source = (
        f"#define LENGTH {nx}\n#define PER_THREAD {fft.per_thread}\n#define CHANNELS {channels}\n"
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "by_hand.cubin"
        path.write_bytes(
            cufftdx.cubin("pulse_by_hand", source + hand_source("pulse_by_hand"), *transform)
        )
        kernel = cupy.RawModule(path=str(path)).get_function("pulse_by_hand")
    kernel.max_dynamic_shared_size_bytes = shared
    out = cupy.empty((nz, nx, ny), np.complex64)

    def run() -> Any:
        args = (raw, out, spectrum, np.int32(nz), np.int32(ny))
        kernel((nz // channels, ny), (fft.threads,), args, shared_mem=shared)
        return out

    return run


def last_axis() -> Iterator[Case]:
    for length in (256, 512, 1024, 2048, 4096):
        yield _correlation(((1 << 25) // length, length), length // 4, "circular")
    yield _correlation((16, 128, 9000), 1000, "valid")


def _correlation(shape: tuple[int, ...], taps: int, mode: str) -> Case:
    import cupyx.signal

    x, replica = noise(shape, np.complex64), noise((taps,), np.complex64)
    count = len(blasify.lags(shape[-1], taps, mode))

    def formula(xp: Any, x: Any, replica: Any) -> Any:
        spectrum = xp.conj(xp.fft.fft(replica, shape[-1]))
        return xp.fft.ifft(xp.fft.fft(x) * spectrum)[..., :count]

    def by_cupyx() -> Any:
        lines = cupyx.signal.pulse_compression(x.reshape(-1, shape[-1]), replica)
        return lines.reshape(shape)[..., :count]

    contestants: dict[str, Callable[[], Any]] = {
        "blasify": partial(blasify.pulse_compress, x, replica, mode=mode)
    }
    if mode == "circular":
        spectrum = cupy.fft.fft(replica, shape[-1]).conj()
        contestants["blasify fft_filter"] = partial(blasify.fft_filter, x, spectrum)
    contestants |= peers(formula, x, replica, compiled=False)
    contestants["cupy"] = by_cupyx
    return Case(
        f"{' x '.join(map(str, shape))}, replica {taps}, {mode}",
        contestants,
        partial(formula, cupy, x.astype(complex), replica.astype(complex)),
        x.nbytes + x.nbytes // shape[-1] * count,
    )


def many_shapes() -> Iterator[Case]:
    """GPU memory in use, by the driver's count, as cuFFT plans come and go."""
    x, used = noise((64, 3000), np.complex64), []
    blasify.clear_caches()
    for number, length in enumerate(range(3000, 2800, -1), 1):
        call = partial(blasify.fft_filter, x[:, :length], x[0, :length], route="cufft")
        call()
        if number == 1 or number % 50 == 0:
            free, total = cupy.cuda.runtime.memGetInfo()
            used.append((total - free) / 1e6)
    growth = ", ".join(f"{megabytes - used[0]:+.0f}" for megabytes in used[1:])
    expected = partial(reference.fft_filter, *(array.get() for array in call.args))
    yield Case(
        "the last of 200 lengths",
        {"blasify cufft": call},
        lambda: cupy.asarray(expected()),
        note=f"MB after 50, 100, 150 and 200: {growth}",
    )


def streamed() -> Iterator[Case]:
    """4 GiB of input. The floor is plain copies of the same bytes, both ways at once."""
    source, target = (cupyx.empty_pinned(nbytes, np.uint8) for nbytes in (4 << 30, 8 << 30))
    replica = noise((500,), np.complex64).get()

    x = source.view(np.complex64).reshape(-1, 4096)
    x.reshape(64, -1)[...] = noise((x.size // 64,), np.complex64).get()
    x[:, 0] = np.arange(len(x)) % 7  # so that no two chunks are alike
    out = target[: x.nbytes].view(np.complex64).reshape(x.shape)
    call = partial(blasify.pulse_compress, x, replica, out=out, device="cuda")
    expected = partial(reference.pulse_compress, x[::997], replica)
    yield _streamed_case(
        "complex64, last axis", call, expected, lambda out: out[::997], source, target[: x.nbytes]
    )

    raw = source.view(np.int16).reshape(4096, 4096, 64, 2)
    cube = target.view(np.complex64).reshape(64, 4096, 4096)
    call = partial(
        blasify.pulse_compress, blasify.iq(raw), replica, out=cube, device="cuda", **_FORUM
    )
    expected = partial(reference.pulse_compress, blasify.iq(raw[::97]), replica, **_FORUM)
    yield _streamed_case(
        "int16, forum layout", call, expected, lambda out: out[..., ::97], source, target
    )


def _streamed_case(
    name: str, call: Callable[[], Any], expected: Any, sample: Any, source: Any, target: Any
) -> Case:
    call()
    note = f"{_peak_device_bytes(call) / 1e6:.0f} MB of GPU memory"
    piece = 1 << 30
    inward, outward = (
        (cupy.empty(piece, np.uint8), cupy.cuda.Stream(non_blocking=True)) for _ in range(2)
    )

    def copies() -> None:
        for start in range(0, len(source), piece):
            inward[0].set(source[start : start + piece], inward[1])
        for start in range(0, len(target), piece):
            outward[0].get(outward[1], out=target[start : start + piece], blocking=False)
        inward[1].synchronize()
        outward[1].synchronize()

    return Case(name, {"blasify": call}, expected, floor=copies, sample=sample, note=note)


def _peak_device_bytes(call: Callable[[], Any]) -> int:
    """The fall in the driver's free memory, sampled while the call runs."""
    free = [cupy.cuda.runtime.memGetInfo()[0]]
    worker = threading.Thread(target=call)
    worker.start()
    while worker.is_alive():
        free.append(cupy.cuda.runtime.memGetInfo()[0])
        worker.join(0.002)
    return int(free[0] - min(free))
