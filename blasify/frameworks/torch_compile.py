"""The operations as one PyTorch operator, which torch.compile and torch.export can hold.

The request travels as text, so a compiled graph means the same in any process.
"""

import ast
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch

from blasify.arrays.iq import IQ
from blasify.frameworks import requests, torch_autograd
from blasify.frameworks.torch_autograd import Recipe
from blasify.operations import correlation, dispatch, elementwise, windows
from blasify.operations.adapters import Run
from blasify.operations.request import Request
from blasify.problems import subscripts

_NUMPY = (np.ndarray, np.generic)  # a tuple, since torch.compile cannot trace a union
_UFUNCS = (elementwise.CEIL[2], elementwise.ABS[2], elementwise.ADD[2], elementwise.MULTIPLY[2])


@lru_cache(maxsize=256)
def _parsed(text: str) -> tuple[Request, tuple[str, ...]]:
    name, settings, forms = ast.literal_eval(text)
    return (requests.POSES[name], *settings), forms


def _recipe(text: str, numbers: Sequence[Any]) -> Recipe:
    return Recipe(*_parsed(text), tuple(numbers))


def _compute(text: str, tensors: list[Any], numbers: list[Any]) -> Any:
    recipe = _recipe(text, numbers)
    operands = recipe.operands([tensor.detach() for tensor in tensors])
    is_map = requests.name_of(recipe.request) == "elementwise"
    # The graph was told that the result is C-contiguous.
    return dispatch.run(
        recipe.request, operands, _empty(text, tensors, numbers) if is_map else None
    )


def _shape(request: Request, operands: Sequence[Any]) -> Sequence[Any]:
    """Sizes may be symbolic here, and posing the problem would fix them."""
    name, shapes = requests.name_of(request), [tuple(getattr(x, "shape", ())) for x in operands]
    if name == "elementwise":
        return tuple(torch.broadcast_shapes(*shapes))
    if name == "leaky_contract":
        return shapes[0][1:]
    if name == "einsum":
        indexing = subscripts.parse(request[2], shapes)
        return [indexing.extents[label] for label in indexing.output]
    if name == "solve_triangular":
        a, b = shapes
        return (*torch.broadcast_shapes(a[:-2], b[:-2]), *b[-2:])
    if name == "correlate":
        x, taps = list(shapes[0]), shapes[1]
        for axis in range(-len(taps), 0):
            x[axis] = correlation.lags_of(x[axis], taps[axis], request[2])[1]
        return x
    if name == "fft":
        return _transformed(request, list(shapes[0]))
    x, response = list(shapes[0]), list(shapes[1])
    axis = request[2] % len(x)
    length, taps = x.pop(axis), response.pop(axis if len(response) > 1 else 0)
    if name == "pulse_compress" and length != 0:
        length = length + {"full": taps - 1, "valid": 1 - taps}.get(request[5], 0)
    shape = list(torch.broadcast_shapes(x, response))
    shape.insert(axis, length)
    return [shape[a] for a in request[3] or range(len(shape))]


def _transformed(request: Request, shape: list[Any]) -> list[Any]:
    _, _, axes, transpose, _, name, n, *_ = request
    default = {"irfft": 2 * (shape[axes[-1]] - 1)}.get(name)
    for axis, length in zip(axes, n, strict=True):
        shape[axis] = length or (
            default if axis == axes[-1] and default is not None else shape[axis]
        )
    if name == "rfft":
        shape[axes[-1]] = shape[axes[-1]] // 2 + 1
    return [shape[axis] for axis in transpose or range(len(shape))]


def _empty(text: str, tensors: list[Any], numbers: list[Any]) -> Any:
    examples = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}
    recipe = _recipe(text, [examples.get(type(number), number) for number in numbers])
    operands = recipe.operands(tensors)
    units = tuple(
        requests.stand_in(number, x, (1,) * getattr(x, "ndim", 0))
        for number, x in enumerate(operands)
    )
    devices = [tensor.device for tensor in tensors]
    return torch.empty(
        _shape(recipe.request, operands),
        dtype=_dtype(recipe.request, units),
        device=next((device for device in devices if device.type != "cpu"), devices[0]),
    )


@lru_cache(maxsize=256)
def _dtype(request: Request, units: tuple[Any, ...]) -> Any:
    pose, _, *settings = request
    if requests.name_of(request) == "fft":  # one frequency gives irfft no length of its own
        settings[4] = (1,) * len(settings[4])
    return getattr(torch, pose(units, None, *settings).problem.out.dtype.name)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    text, tensors, numbers = inputs
    torch_autograd.save(ctx, _recipe(text, numbers), tensors)


def _backward(context: Any, grad: Any) -> tuple[Any, ...]:
    _, needed, numbers = context.needs_input_grad
    nothing = [None] * len(numbers) if isinstance(numbers, list) else None
    return None, torch_autograd.gradients(context, grad, needed), nothing


_run = torch.library.custom_op(
    "blasify::run",
    _compute,
    mutates_args=(),
    schema="(str text, Tensor[] tensors, Scalar[] numbers) -> Tensor",
)
_run.register_fake(_empty)
_run.register_autograd(_backward, setup_context=_save)


@cache  # never evicted: a CUDA graph may copy from it
def _host_window(text: str, length: int, is_pinned: bool) -> Any:
    values = torch.from_numpy(windows.named(ast.literal_eval(text), length))
    return values.pin_memory() if is_pinned else values


def _fill_window(text: str, length: int, device: Any) -> Any:
    host = _host_window(text, length, device.type == "cuda")
    return host.to(device, non_blocking=True, copy=True)


_window = torch.library.custom_op(
    "blasify::window",
    _fill_window,
    mutates_args=(),
    schema="(str text, SymInt length, Device device) -> Tensor",
)
_window.register_fake(
    lambda text, length, device: torch.empty(length, dtype=torch.float64, device=device)
)


def window(given: Any, is_named: bool, replica: Any, length: Any) -> Any:
    if is_named:
        return _window(repr(given), length, replica.device)
    if isinstance(given, (list, tuple)):
        return torch.tensor(given, dtype=torch.float64, device=replica.device)
    return torch.as_tensor(given, device=replica.device) if isinstance(given, np.ndarray) else given


def operator(request: Request, operands: Sequence[Any]) -> Any:
    plain = [torch.as_tensor(x) if isinstance(x, _NUMPY) else x for x in operands]
    forms, tensors, numbers = torch_autograd.taken_apart(plain)
    return _run(repr((requests.name_of(request), request[1:], forms)), tensors, numbers)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def eagerly(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)


def _fits(request: Request, operands: Sequence[Any]) -> bool:
    """Whether the operator can stand for the call."""
    function = requests.function_of(request)
    if requests.name_of(request) is None or not (function is None or function in _UFUNCS):
        return False
    has_tensor = False
    for operand in operands:
        if isinstance(operand.raw if isinstance(operand, IQ) else operand, torch.Tensor):
            has_tensor = True
        elif not isinstance(operand, (int, float, complex, *_NUMPY)):
            return False
    return has_tensor


def run(plain: Run, request: Request, operands: Sequence[Any], out: Any) -> Any:
    """What torch.compile traces in place of a call."""
    if _fits(request, operands) and (out is None or isinstance(out, torch.Tensor)):
        result = operator(request, operands)
        if out is None:
            return result
        is_alike = (out.shape, out.dtype, out.device) == (result.shape, result.dtype, result.device)
        if is_alike and not (result.requires_grad or out.requires_grad):
            return out.copy_(result)
    return eagerly(plain, request, operands, out)
