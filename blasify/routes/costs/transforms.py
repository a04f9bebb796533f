"""The cost of the steps that take Fourier transforms."""

import math
from collections.abc import Sequence

from blasify.problems.layout import View, run_bytes
from blasify.routes.costs.machine import (
    BUILD_SECONDS,
    HOST_CALL_SECONDS,
    LAUNCH_SECONDS,
    LIBRARY_CALL_SECONDS,
    overlapped,
    scatter,
    waste,
)
from blasify.steps import Step
from blasify.steps.transforms import BlockFft, Fft, FusedFilter, TransformStep
from blasify.target import Target

_HOST_FFT_FLOPS = 10e9


def gpu_seconds(step: TransformStep, target: Target) -> float:
    match step:
        case Fft():
            return LIBRARY_CALL_SECONDS + _fft(step, target)
        case FusedFilter():
            return LAUNCH_SECONDS + _fused_filter(step, target)


def cpu_seconds(step: TransformStep, target: Target) -> float:
    match step:
        case Fft():
            flops = 5 * step.signal.size * math.log2(math.prod(step.lengths))
            return HOST_CALL_SECONDS + flops / _HOST_FFT_FLOPS
        case FusedFilter():
            samples = math.prod(step.out.shape[:-1]) * step.segments * step.fft.length
            # It is cuFFTDx's algorithm on SciPy, for checking: never the first choice.
            return 1 + samples * math.log2(step.fft.length) / _HOST_FFT_FLOPS


def build_seconds(steps: Sequence[Step]) -> float:
    builds = (isinstance(s, FusedFilter) or (isinstance(s, Fft) and s.gain) for s in steps)
    return BUILD_SECONDS if any(builds) else 0


def _passes(length: int, itemsize: int, is_strided: bool) -> float:
    """How many times cuFFT moves the data for one axis."""
    rough, slowdown = length, 3.0  # by Bluestein's algorithm
    for factor in range(2, 128):
        while rough % factor == 0:
            rough //= factor
        if rough == 1:
            slowdown = 1 if factor <= 7 else 1.5 if factor <= 23 else 2.2
            break
    if length * itemsize <= (32 if is_strided else 128) << 10:
        return slowdown
    return slowdown * (2.2 if length & (length - 1) == 0 else 2.4)


def _fft(step: Fft, target: Target) -> float:
    *others, length = step.lengths
    passes = _passes(length, step.dtype.itemsize, step.result.strides[-1] > 1)
    passes += sum(_passes(other, step.dtype.itemsize, True) for other in others)
    # cuFFT's kernels with callbacks are good only for short powers of two.
    if step.gain is not None:
        passes *= (
            1.25 if length <= 4096 and length & (length - 1) == 0 else 1.7 if length < 8192 else 2.4
        )
    return passes * (step.data.nbytes + step.result.nbytes) / target.bytes_per_second


def fft_instructions(fft: BlockFft) -> float:
    """The issue slots that one block transform takes for each of its points."""
    unevenness = (1 + 0.23 * (fft.radix - 1)) * (1 if fft.size & (fft.size - 1) == 0 else 1.25)
    return 6.5 * math.log2(fft.length) * unevenness


def _fused_filter(step: FusedFilter, target: Target) -> float:
    fft = step.fft
    lines = math.prod(step.out.shape[:-1]) * step.segments
    transforms = 1 if step.spectrum is None else 1 + 1 / step.out.shape[0] if step.bank else 2
    instructions = transforms * fft_instructions(fft) + 8 * (fft.gathers + fft.scatters)
    instructions *= 1 + 0.4 * (fft.cluster > 1) * (1.2 if fft.lines > 1 else 1)
    # Two blocks on a multiprocessor do not hide the barriers of a transform in three passes.
    is_one_of_two = fft.lines * fft.length * step.dtype.itemsize == 64 << 10 and fft.lines > 1
    instructions *= 1.3 if is_one_of_two and fft.size > fft.per_thread**2 else 1
    instructions *= 1.35 if step.spectrum and step.window else 1  # three tables to read
    arithmetic = 2 * lines * fft.length * instructions / target.plain_flops(step.dtype)

    def wasted(view: View, shared: bool) -> float:
        if abs(view.strides[-1]) <= 1:
            return waste(fft.size // fft.per_thread * step.dtype.itemsize)
        return scatter(run_bytes(view, range(view.rank - 1), fft.group if shared else 1))

    memory = step.x.nbytes * wasted(step.x, fft.gathers) + (
        step.spectrum.nbytes if step.spectrum else 0
    )
    memory += step.out.nbytes * math.pow(wasted(step.out, fft.scatters), 1.5)
    seconds = memory / target.bytes_per_second
    # A block that has a multiprocessor to itself cannot hide its loads behind another's sums.
    if fft.fills_multiprocessor(step.dtype):
        return arithmetic + 0.7 * seconds
    return overlapped(arithmetic, seconds)
