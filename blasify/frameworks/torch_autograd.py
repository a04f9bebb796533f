"""Tensors that PyTorch is recording: for a gradient, or for a graph of its operators."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from blasify import arrays
from blasify.arrays import torch_kind
from blasify.arrays.iq import IQ
from blasify.backends import HOST
from blasify.errors import ArgumentError, ArgumentTypeError
from blasify.frameworks import gradients as rules
from blasify.operations.adapters import Run, changed, is_number, lazily_conjugated, raw
from blasify.operations.request import Request


class Recipe(NamedTuple):
    """A call without its tensors. A form is "tensor", "number", or the fields of an I/Q pair."""

    request: Request
    forms: tuple[str, ...]
    numbers: tuple[Any, ...]

    def operands(self, tensors: Sequence[Any]) -> list[Any]:
        left, numbers = iter(tensors), iter(self.numbers)
        plain = [next(numbers if form == "number" else left) for form in self.forms]
        return [
            IQ(x, form[1] == "i", "n" in form) if len(form) == 2 else x
            for x, form in zip(plain, self.forms, strict=True)
        ]


def taken_apart(operands: Sequence[Any]) -> tuple[tuple[str, ...], list[Any], list[Any]]:
    """The forms, the tensors and the numbers."""
    forms, tensors, numbers = [], [], []
    for operand in operands:
        if isinstance(operand, IQ):
            second = "n" if operand.conjugated else "q"
            forms.append(f"{second}i" if operand.swap else f"i{second}")
            tensors.append(operand.raw)
        elif isinstance(operand, torch.Tensor):
            forms.append("tensor")
            tensors.append(operand)
        else:
            forms.append("number")
            numbers.append(operand)
    return tuple(forms), tensors, numbers


def save(context: Any, recipe: Recipe, tensors: Sequence[Any]) -> None:
    rule = rules.rule_for(recipe.request)
    assert rule is not None
    context.recipe, context.rule = recipe, rule
    context.likes = [(tensor.shape, tensor.dtype, tensor.device) for tensor in tensors]
    if rules.reads_operands(rule):
        context.save_for_backward(*tensors)


def gradients(context: Any, grad: Any, needed: Sequence[bool]) -> list[Any]:
    """One for each tensor, or None."""
    recipe = context.recipe
    numbers = [number for number, form in enumerate(recipe.forms) if form != "number"]
    wanted = {number for number, need in zip(numbers, needed, strict=True) if need}
    saved = context.saved_tensors
    is_empty = grad.numel() == 0 or any(tensor.numel() == 0 for tensor in saved)
    found = {}
    if not is_empty:
        found = context.rule(recipe.request, recipe.operands(saved) if saved else (), grad, wanted)

    def fitted(number: int, shape: Any, dtype: Any, device: Any) -> Any:
        if is_empty:
            return torch.zeros(shape, dtype=dtype, device=device)
        gradient = found[number]
        if gradient.is_complex() and not dtype.is_complex:
            gradient = gradient.real
        return gradient.sum_to_size(shape).to(device, dtype)

    return [
        fitted(number, *like) if number in wanted else None
        for number, like in zip(numbers, context.likes, strict=True)
    ]


class Blasify(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(call: Any, *tensors: Any) -> Any:
        plain, recipe = call()
        return plain(recipe.request, recipe.operands(tensors), None)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Any) -> None:
        save(context, inputs[0]()[1], inputs[1:])

    @staticmethod
    def backward(context: Any, grad: Any) -> tuple[Any, ...]:
        return None, *gradients(context, grad, context.needs_input_grad[1:])

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], *inputs: Any) -> Any:
        raise ArgumentError(
            "blasify cannot run under torch.vmap; every operation takes batch axes itself, so "
            "pass it the whole batch"
        )


def _as_tensor(operand: Any) -> Any:
    if isinstance(operand, torch.Tensor):
        return operand
    operand = arrays.addressable(operand)
    if isinstance(operand, np.ndarray):
        return torch_kind.KIND.from_host(operand, HOST) if operand.ndim else operand[()]
    if not is_number(operand):
        raise ArgumentTypeError(
            f"a {type(operand).__module__}.{type(operand).__name__} is beside tensors that "
            "PyTorch is recording; convert it with torch.from_dlpack, which does not copy"
        )
    return operand


def run(plain: Run, request: Request, operands: Sequence[Any], out: Any) -> Any:
    present = [x for x in map(raw, [*operands, out]) if isinstance(x, torch.Tensor)]
    if any(map(torch_kind.has_tangent, present)):
        raise ArgumentError(
            "a tensor carries a forward-mode tangent, and blasify computes only reverse-mode "
            "gradients; use backward(), torch.autograd.grad or torch.func.vjp"
        )
    if out is not None:
        raise ArgumentError(
            "out cannot be used where a tensor requires a gradient or is being traced, since "
            "PyTorch would not record the write; use the result, or call under torch.no_grad()"
        )
    if rules.rule_for(request) is None:
        raise ArgumentError(
            "a tensor requires a gradient or is being traced, and an epilogue or an elementwise "
            "function has no gradient; apply that part with PyTorch's own operations, or pass "
            "tensor.detach()"
        )
    operands = [lazily_conjugated(changed(operand, _as_tensor)) for operand in operands]
    if any(map(torch_kind.is_traced, present)):
        from blasify.frameworks import torch_compile

        return torch_compile.operator(request, operands)
    forms, tensors, numbers = taken_apart(operands)
    # torch.func would take a tuple apart, and leaves a function whole.
    return Blasify.apply(lambda: (plain, Recipe(request, forms, tuple(numbers))), *tensors)
