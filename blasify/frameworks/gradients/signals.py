"""The rules of the transforms and the filters."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from blasify.frameworks.gradients.values import Gradients, conjugate, value_of
from blasify.operations import contraction, correlation, filtering, transforms
from blasify.operations.request import Request

_ADJOINTS = {
    "fft": transforms.ifft,
    "ifft": transforms.fft,
    "rfft": transforms.irfft,
    "irfft": transforms.rfft,
}
_ADJOINT_NORMS = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


class _Lines:
    """A filter's arrays in the order of the axes of x, with the filtered axis last."""

    def __init__(self, request: Request, operands: Sequence[Any], grad: Any) -> None:
        self._operands, self._rank = operands, grad.ndim
        self._axis = request[2] % grad.ndim
        order = [axis % grad.ndim for axis in request[3] or range(grad.ndim)]
        self.grad = grad.permute([order.index(a) for a in range(grad.ndim)]).movedim(self._axis, -1)
        self.length = operands[0].shape[self._axis]

    def operand(self, number: int) -> Any:
        value = value_of(self._operands[number], self.grad)
        return value.movedim(self._axis, -1) if value.ndim == self._rank else value

    def restored(self, gradients: Gradients) -> Gradients:
        return {
            number: g.movedim(-1, self._axis) if number < 2 and g.ndim == self._rank else g
            for number, g in gradients.items()
        }


def fft_filter(request: Request, operands: Sequence[Any], grad: Any, wanted: set[int]) -> Gradients:
    lines, gradients = _Lines(request, operands, grad), {}
    spectrum, scale = lines.operand(1), conjugate(value_of(operands[2], grad))
    scale = scale.reshape(()) if isinstance(scale, torch.Tensor) else scale
    if 0 in wanted:
        gradients[0] = filtering.fft_filter(
            lines.grad, spectrum.conj(), scale=scale, route=request[1]
        )
    if wanted - {0}:
        cross = torch.fft.fft(lines.operand(0)).conj() * torch.fft.fft(lines.grad, norm="forward")
        cross = cross.sum_to_size(spectrum.shape)
        gradients[1] = cross * scale
        if 2 in wanted:
            gradients[2] = (cross * spectrum.conj()).sum().reshape(operands[2].shape)
    return lines.restored(gradients)


def pulse_compress(
    request: Request, operands: Sequence[Any], grad: Any, wanted: set[int]
) -> Gradients:
    _, _, _, _, _, mode, has_window, normalize = request
    lines, gradients = _Lines(request, operands, grad), {}
    replica = lines.operand(1)
    window = value_of(operands[2], grad) if has_window else 1
    length, taps = lines.length, replica.shape[-1]
    early = {"full": taps - 1, "same": taps // 2}.get(mode, 0)  # lags below zero
    weighted = replica * window
    norm = torch.linalg.vector_norm(weighted, dim=-1, keepdim=True) if normalize else 1
    matched = weighted / norm
    if 0 in wanted:  # the convolution of the gradient with the replica
        back = filtering.pulse_compress(
            lines.grad,
            matched.flip(-1).conj(),
            mode="circular" if mode == "circular" else "full",
            route=request[1],
        )
        gradients[0] = (
            back.roll(taps - 1, -1) if mode == "circular" else back.narrow(-1, early, length)
        )
    if wanted - {0}:  # the correlation of x with the gradient, summed before it is transformed back
        size = length if mode == "circular" else _fast_length(length + taps - 1)
        cross = torch.fft.fft(lines.operand(0), size) * torch.fft.fft(lines.grad, size).conj()
        part = torch.fft.ifft(cross.sum_to_size(*replica.shape[:-1], size))
        part = part.roll(early, -1)[..., :taps]
        if normalize:
            part = (part - matched * (matched.conj() * part).real.sum(-1, keepdim=True)) / norm
        gradients[1] = part * conjugate(window)
        if 2 in wanted:
            gradients[2] = part * replica.conj()
    return lines.restored(gradients)


def _fast_length(least: Any) -> Any:
    import scipy.fft

    return scipy.fft.next_fast_len(least, real=True) if isinstance(least, int) else least


def _window_of(tensor: Any, axis: int, first: Any, count: Any) -> Any:
    """Gives `count` elements from `first` on, with zeros where those lie outside."""
    margins = -first, first + count - tensor.shape[axis]
    return torch.nn.functional.pad(tensor.movedim(axis, -1), margins).movedim(-1, axis)


def transform(request: Request, operands: Sequence[Any], grad: Any, wanted: set[int]) -> Gradients:
    _, _, axes, transpose, _, name, n, norm, shift, _ = request
    rank, shape = grad.ndim, operands[0].shape
    axes, order = ([axis % rank for axis in each] for each in (axes, transpose or range(rank)))
    grad, half = grad.permute([order.index(axis) for axis in range(rank)]), axes[-1]
    lengths = [grad.shape[axis] for axis in axes]
    if name == "rfft":
        lengths[-1] = n[-1] or shape[half]
        grad = grad / _multiplicities(lengths[-1], half, grad)
    sizes = lengths if name == "rfft" else None
    back = _ADJOINTS[name](grad, sizes, axes, _ADJOINT_NORMS[norm], shift=shift)
    if name == "irfft":
        back = back * _multiplicities(lengths[-1], half, back)

    firsts = []
    for axis in axes:  # the padding goes, and what is left of x lines up with the windows
        room, taken = back.shape[axis], torch.sym_min(back.shape[axis], shape[axis])
        is_centred = shift and name[0] == "i" and not (name == "irfft" and axis == half)
        back = back.narrow(axis, room // 2 - taken // 2 if is_centred else 0, taken)
        firsts.append(shape[axis] // 2 - taken // 2 if is_centred else 0)
    last = list(range(rank - len(axes), rank))
    back, x = back.movedim(axes, last), operands[0]
    like = back.new_empty((), dtype=torch.promote_types(back.dtype, grad.dtype))
    windows = [value_of(window, like).conj() for window in operands[1:]]
    if len(windows) > 1:
        windows = [w.reshape(-1, *[1] * (len(axes) - 1 - i)) for i, w in enumerate(windows)]
    gradients = {}
    if wanted - {0}:
        x = value_of(x, like).movedim(axes, last)
        for axis, first in zip(last, firsts, strict=True):
            x = x.narrow(axis, first, back.shape[axis])
        for i, window in enumerate(windows):
            whole = math.prod([*windows[:i], *windows[i + 1 :]], start=back * x.conj())
            gradients[1 + i] = whole.sum_to_size(window.shape).reshape(operands[1 + i].shape)
    back = math.prod(windows, start=back).movedim(last, axes)
    for axis, first in zip(axes, firsts, strict=True):
        back = _window_of(back, axis, -first, shape[axis])
    return gradients | {0: back}


def _multiplicities(length: Any, axis: int, like: Any) -> Any:
    """How often each frequency of a real transform occurs in the whole spectrum."""
    frequencies = torch.arange(length // 2 + 1, device=like.device)
    counts = 2 - (2 * frequencies % length == 0).int()
    return counts.reshape(-1, *[1] * (like.ndim - 1 - axis))


def correlate(request: Request, operands: Sequence[Any], grad: Any, wanted: set[int]) -> Gradients:
    _, route, mode, _, _ = request
    shape, taps = operands[0].shape, operands[1].shape
    axes, gradients = list(range(-len(taps), 0)), {}
    firsts = [correlation.lags_of(shape[axis], taps[axis], mode)[0] for axis in axes]
    if 0 in wanted:  # the convolution of the gradient with the weights
        weights = value_of(operands[1], grad).flip(axes).conj()
        back = correlation.correlate(grad, weights, "full", route=route)
        for axis, first in zip(axes, firsts, strict=True):
            back = _window_of(back, axis, -first, shape[axis])
        gradients[0] = back
    if 1 in wanted:  # the correlation of x with the gradient, summed over the batch
        windows = value_of(operands[0], grad)
        for axis, first in zip(axes, firsts, strict=True):
            windows = _window_of(windows, axis, first, grad.shape[axis] + taps[axis] - 1)
        for axis in axes:
            windows = windows.unfold(grad.ndim + axis, taps[axis], 1)
        labels = list(range(windows.ndim))
        summed, kept = labels[: grad.ndim], labels[grad.ndim :]
        gradients[1] = contraction.einsum(windows, labels, grad.conj(), summed, kept)
    return gradients
