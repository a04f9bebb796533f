"""Operands as the rules compute with them."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch

from blasify.arrays.iq import IQ
from blasify.operations.request import Request

Gradients: TypeAlias = dict[int, Any]
Rule: TypeAlias = Callable[[Request, Sequence[Any], Any, set[int]], Gradients]


def value_of(operand: Any, like: Any) -> Any:
    """A tensor of the dtype of `like`, or a Python number."""
    if isinstance(operand, IQ):
        parts = operand.raw.to(torch.float32).unbind(-1)
        real, imag = parts[::-1] if operand.swap else parts
        operand = torch.complex(real, -imag if operand.conjugated else imag)
    if isinstance(operand, torch.Tensor):
        return operand.to(like.dtype)
    return operand.item() if hasattr(operand, "item") else operand


def conjugate(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.conj()
    return value.conjugate() if isinstance(value, complex) else value
