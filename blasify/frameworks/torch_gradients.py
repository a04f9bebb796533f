"""The adjoint of each operation, in PyTorch's convention: gradient times conjugate derivative.

They are written with blasify's operations and PyTorch's, so they can be differentiated again, and
traced with symbolic sizes. Each returns a gradient for the operands in `wanted`, by number; it may
still be complex, or broadcast, where the operand is not.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch

from blasify.arrays.iq import IQ
from blasify.frameworks import requests
from blasify.operations import contraction, elementwise, filtering
from blasify.operations.request import Request
from blasify.problems import subscripts

Gradients: TypeAlias = dict[int, Any]
Rule: TypeAlias = Callable[[Request, Sequence[Any], Any, set[int]], Gradients]


def _value(operand: Any, like: Any) -> Any:
    """A tensor of the dtype of `like`, or a Python number."""
    if isinstance(operand, IQ):
        parts = operand.raw.to(torch.float32).unbind(-1)
        operand = torch.complex(*(parts[::-1] if operand.swap else parts))
    if isinstance(operand, torch.Tensor):
        return operand.to(like.dtype)
    return operand.item() if hasattr(operand, "item") else operand


def _conjugate(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.conj()
    return value.conjugate() if isinstance(value, complex) else value


def _ceil(request: Request, operands: Sequence[Any], grad: Any, wanted: set[int]) -> Gradients:
    return {0: torch.zeros_like(grad)}


def _abs(request: Request, operands: Sequence[Any], grad: Any, wanted: set[int]) -> Gradients:
    return {0: grad * operands[0].sgn()}


def _add(request: Request, operands: Sequence[Any], grad: Any, wanted: set[int]) -> Gradients:
    return dict.fromkeys(wanted, grad)


def _multiply(request: Request, operands: Sequence[Any], grad: Any, wanted: set[int]) -> Gradients:
    return {n: grad * _conjugate(_value(operands[1 - n], grad)) for n in wanted}


def _einsum(request: Request, operands: Sequence[Any], grad: Any, wanted: set[int]) -> Gradients:
    _, _, text, _, _, precision = request
    indexing = subscripts.parse(text, [tuple(getattr(x, "shape", ())) for x in operands])
    letters = {label: chr(0x100 + number) for number, label in enumerate(indexing.extents)}
    terms = ["".join(map(letters.__getitem__, own)) for own in indexing.operands]
    output = "".join(map(letters.__getitem__, indexing.output))

    def gradient(number: int) -> Any:
        own, shape = terms[number], operands[number].shape
        others = [n for n in range(len(operands)) if n != number]
        given = ",".join([output, *(terms[n] for n in others)])
        extents = dict(zip(own, shape, strict=True))
        # It is constant along a label that only this operand has, and sums one that it broadcasts.
        kept = [label for label, extent in extents.items() if label in given and extent != 1]
        tensors = [_value(operands[n], grad) for n in others]
        tensors = [t if isinstance(t, torch.Tensor) else grad.new_full((), t) for t in tensors]
        part = contraction.einsum(
            f"{given}->{''.join(kept)}", grad, *map(_conjugate, tensors), precision=precision
        )
        part = part[tuple(slice(None) if label in kept else None for label in extents)]
        part = part.expand(*extents.values()) if extents else part
        if len(extents) == len(own):
            return part
        ranges = (torch.arange(extent, device=grad.device) for extent in extents.values())
        grids = dict(zip(extents, torch.meshgrid(*ranges, indexing="ij"), strict=True))
        return part.new_zeros(shape).index_put(tuple(grids[label] for label in own), part)

    return {number: gradient(number) for number in wanted}


def _leaky(request: Request, operands: Sequence[Any], grad: Any, wanted: set[int]) -> Gradients:
    a, b, _, slope = operands
    plain = (contraction.pose_einsum, request[1], "kij,kj->ij", 2, None, "highest")
    # The result cannot tell which sums were negative unless the slope is positive.
    sums = contraction.einsum(plain[2], a, b, route=request[1])
    is_negative = sums < 0
    inner = torch.where(is_negative, grad * _conjugate(_value(slope, grad)), grad)
    gradients = _einsum(plain, (a, b), inner, wanted - {3})
    if 3 in wanted:
        gradients[3] = torch.where(is_negative, grad * _value(sums, grad), 0)
    return gradients


class _Lines:
    """A filter's arrays in the order of the axes of x, with the filtered axis last."""

    def __init__(self, request: Request, operands: Sequence[Any], grad: Any) -> None:
        self._operands, self._rank = operands, grad.ndim
        self._axis = request[2] % grad.ndim
        order = [axis % grad.ndim for axis in request[3] or range(grad.ndim)]
        self.grad = grad.permute([order.index(a) for a in range(grad.ndim)]).movedim(self._axis, -1)
        self.length = operands[0].shape[self._axis]

    def operand(self, number: int) -> Any:
        value = _value(self._operands[number], self.grad)
        return value.movedim(self._axis, -1) if value.ndim == self._rank else value

    def restored(self, gradients: Gradients) -> Gradients:
        return {
            number: g.movedim(-1, self._axis) if number < 2 and g.ndim == self._rank else g
            for number, g in gradients.items()
        }


def _fft_filter(
    request: Request, operands: Sequence[Any], grad: Any, wanted: set[int]
) -> Gradients:
    lines, gradients = _Lines(request, operands, grad), {}
    spectrum, scale = lines.operand(1), _conjugate(_value(operands[2], grad))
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


def _pulse_compress(
    request: Request, operands: Sequence[Any], grad: Any, wanted: set[int]
) -> Gradients:
    _, _, _, _, _, mode, has_window, normalize = request
    lines, gradients = _Lines(request, operands, grad), {}
    replica = lines.operand(1)
    window = _value(operands[2], grad) if has_window else 1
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
        gradients[1] = part * _conjugate(window)
        if 2 in wanted:
            gradients[2] = part * replica.conj()
    return lines.restored(gradients)


def _fast_length(least: Any) -> Any:
    import scipy.fft

    return scipy.fft.next_fast_len(least, real=True) if isinstance(least, int) else least


_UFUNCS: dict[Any, Rule] = {
    elementwise.CEIL[2]: _ceil,
    elementwise.ABS[2]: _abs,
    elementwise.ADD[2]: _add,
    elementwise.MULTIPLY[2]: _multiply,
}
_OTHERS: dict[str | None, Rule] = {
    "einsum": _einsum,
    "leaky_contract": _leaky,
    "fft_filter": _fft_filter,
    "pulse_compress": _pulse_compress,
}


def rule_for(request: Request) -> Rule | None:
    name, function = requests.name_of(request), requests.function_of(request)
    if name == "elementwise":
        return _UFUNCS.get(function)
    return _OTHERS.get(name) if function is None else None


def reads_operands(rule: Rule) -> bool:
    return rule not in (_add, _ceil)
