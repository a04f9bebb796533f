"""Fft and FusedFilter through `scipy.fft`."""

from operator import methodcaller
from typing import Any

import numpy as np
import scipy.fft
from numpy.typing import NDArray

from blasify.backends.cpu import expressions
from blasify.backends.cpu.memory import Memory
from blasify.errors import BlasifyError
from blasify.problems import dtypes
from blasify.problems.layout import WORKSPACE, View, block_shape, blocks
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
    batch, count = step.out.shape[:-1], step.out.shape[-1]
    block = block_shape([step.out], range(len(batch)), _BLOCK_SAMPLES // step.fft.length)
    for part in blocks(batch, block[:-1]):
        piece = step.with_views(methodcaller("cut", part))
        for start in range(0, count, step.hop):
            outputs = methodcaller("cut_last", range(start, min(start + step.hop, count)))
            out = outputs(piece.out)
            value = _transformed(piece, start, memory)[..., step.skip : step.skip + out.shape[-1]]
            expressions.store(piece.expression.with_views(outputs), value, out, memory)


def _transformed(step: FusedFilter, start: int, memory: Memory) -> NDArray[Any]:
    def load(view: View, index: Any = ...) -> NDArray[Any]:
        return expressions.loaded(memory.array(view)[index]).astype(step.dtype, order="C")

    samples = step.x.shape[-1]
    positions = step.first + start + np.arange(step.fft.length)
    lanes = dtypes.real_part(step.dtype) if step.fft.real else step.dtype
    segment = load(step.x, (..., positions % samples))
    if step.window is not None:
        segment.view(lanes)[...] *= load(step.window, (..., positions % samples)).view(lanes)
    if not step.circular:
        segment[..., (positions < 0) | (positions >= samples)] = 0
    segment = scipy.fft.ifftshift(segment, -1) if step.shifts_x else segment
    if step.inverse:
        value = scipy.fft.ifft(segment, norm="forward")
    else:
        value = (scipy.fft.rfft if step.fft.real else scipy.fft.fft)(segment.view(lanes))
    if step.spectrum is not None:
        gain = load(step.spectrum)
        value = scipy.fft.ifft(value * (gain.conj() if step.conjugate else gain), norm="forward")
    return np.asarray(scipy.fft.fftshift(value, -1) if step.shifts_out else value)
