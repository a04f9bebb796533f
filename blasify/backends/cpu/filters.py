"""Fft and FusedFilter through `scipy.fft`."""

from operator import methodcaller

import numpy as np
import scipy.fft

from blasify.backends.cpu import expressions
from blasify.backends.cpu.memory import Memory
from blasify.errors import BlasifyError
from blasify.problems.layout import WORKSPACE, block_shape, blocks
from blasify.steps.transforms import MOST_CUFFT_AXES, Fft, FusedFilter, TransformStep, cufft_layout

_BLOCK_SAMPLES = 1 << 18


def run(step: TransformStep, memory: Memory) -> None:
    if isinstance(step, Fft):
        run_fft(step, memory)
    else:
        run_fused_filter(step, memory)


def run_fft(step: Fft, memory: Memory) -> None:
    is_real, axes = step.signal.dtype.kind != "c", range(1, step.data.rank)
    for view in (step.data, step.result):
        if not view.size or len(axes) > MOST_CUFFT_AXES or not cufft_layout(view):
            raise BlasifyError(f"cuFFT would refuse {view.describe()}")
    if is_real and step.inverse and step.data.buffer != WORKSPACE:
        raise BlasifyError(f"cuFFT would overwrite {step.data.describe()}")
    forward, inverse = (
        (scipy.fft.rfftn, scipy.fft.irfftn) if is_real else (scipy.fft.fftn, scipy.fft.ifftn)
    )
    transform, norm = (inverse, "forward") if step.inverse else (forward, "backward")
    data = memory.array(step.result)
    result = transform(memory.array(step.data), step.lengths, axes, norm, step.out is None)
    if not np.may_share_memory(result, data):
        data[...] = result
    if step.gain is not None:
        data *= memory.array(step.gain)


def run_fused_filter(step: FusedFilter, memory: Memory) -> None:
    length, samples, count = step.fft.length, step.x.shape[-1], step.out.shape[-1]
    batch, dtype = step.out.shape[:-1], step.dtype
    block = block_shape([step.out], range(len(batch)), _BLOCK_SAMPLES // length)
    for part in blocks(batch, block[:-1]):
        x = memory.array(step.x.cut(part))
        if step.spectrum is not None:
            gain = expressions.loaded(memory.array(step.spectrum.cut(part))).astype(dtype)
            gain = gain.conj() if step.conjugate else gain
        for start in range(0, count, step.hop):
            positions = step.first + start + np.arange(length)
            segment = expressions.loaded(x[..., positions % samples]).astype(dtype)
            if not step.circular:
                segment[..., (positions < 0) | (positions >= samples)] = 0
            value = scipy.fft.fft(segment)
            if step.spectrum is not None:
                value *= gain
                value = scipy.fft.ifft(value, norm="forward")
            outputs = (*part, range(start, min(start + step.hop, count)))
            value = value[..., : len(outputs[-1])]
            epilogue = step.expression.with_views(methodcaller("cut", outputs))
            expressions.store(epilogue, value, step.out.cut(outputs), memory)
