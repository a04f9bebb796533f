"""The adjoint of each operation, in PyTorch's convention: gradient times conjugate derivative.

They are written with blasify's operations and PyTorch's, so they can be differentiated again, and
traced with symbolic sizes. Each returns a gradient for the operands in `wanted`, by number; it may
still be complex, or broadcast, where the operand is not.
"""

from collections.abc import Sequence
from typing import Any

import torch

from blasify.frameworks import requests
from blasify.frameworks.gradients import algebra, signals
from blasify.frameworks.gradients.values import Gradients, Rule, conjugate, value_of
from blasify.operations import elementwise
from blasify.operations.request import Request


def _ceil(request: Request, operands: Sequence[Any], grad: Any, wanted: set[int]) -> Gradients:
    return {0: torch.zeros_like(grad)}


def _abs(request: Request, operands: Sequence[Any], grad: Any, wanted: set[int]) -> Gradients:
    return {0: grad * operands[0].sgn()}


def _add(request: Request, operands: Sequence[Any], grad: Any, wanted: set[int]) -> Gradients:
    return dict.fromkeys(wanted, grad)


def _multiply(request: Request, operands: Sequence[Any], grad: Any, wanted: set[int]) -> Gradients:
    return {n: grad * conjugate(value_of(operands[1 - n], grad)) for n in wanted}


_UFUNCS: dict[Any, Rule] = {
    elementwise.CEIL[2]: _ceil,
    elementwise.ABS[2]: _abs,
    elementwise.ADD[2]: _add,
    elementwise.MULTIPLY[2]: _multiply,
}
_OTHERS: dict[str | None, Rule] = {
    "einsum": algebra.einsum,
    "leaky_contract": algebra.leaky_contract,
    "solve_triangular": algebra.solve_triangular,
    "fft": signals.transform,
    "correlate": signals.correlate,
    "fft_filter": signals.fft_filter,
    "pulse_compress": signals.pulse_compress,
}


def rule_for(request: Request) -> Rule | None:
    name, function = requests.name_of(request), requests.function_of(request)
    if name == "elementwise":
        return _UFUNCS.get(function)
    return _OTHERS.get(name) if function is None else None


def reads_operands(rule: Rule) -> bool:
    return rule not in (_add, _ceil)
