"""What the adapters need to know about a request."""

from collections.abc import Sequence
from typing import Any

from blasify import arrays
from blasify.operations import recipes
from blasify.operations.adapters import is_number, raw
from blasify.operations.call import check_bounds, operand_of
from blasify.operations.request import Operand, Posed, Request
from blasify.problems import dtypes
from blasify.problems.formula import Formula
from blasify.problems.layout import Shape, View, dense_strides

POSES = {name: pose for name, pose in recipes.POSES.items() if name != "fused"}


def name_of(request: Request) -> str | None:
    for name, pose in POSES.items():
        if pose is request[0]:
            return name
    return None


def function_of(request: Request) -> Formula | None:
    """The epilogue, or the function of `elementwise`."""
    name = name_of(request)
    if name is None or name in ("leaky_contract", "solve_triangular"):
        return None
    formula: Formula | None = request[2] if name == "elementwise" else request[4]
    return formula


def stand_in(number: int, operand: Any, shape: Shape | None = None) -> Operand:
    """A dense view of an array of which only the dtype and the shape are known."""
    if is_number(operand):
        return operand_of(number, arrays.spec_of(arrays.addressable(operand)))
    native = raw(operand).dtype
    name = getattr(native, "name", None) or str(native).removeprefix("torch.")
    if name not in dtypes.SUPPORTED:
        raise dtypes.unsupported(native)
    dtype = arrays.stored_dtype(operand, dtypes.SUPPORTED[name])
    shape = tuple(map(int, operand.shape)) if shape is None else shape
    return View(number, dtype, shape, dense_strides(shape))


def posed(request: Request, operands: Sequence[Any]) -> Posed:
    """Makes every check that a call would, without touching the arrays."""
    pose, _, *settings = request
    result = pose([stand_in(*pair) for pair in enumerate(operands)], None, *settings)
    check_bounds(result.bounds, operands)
    return result
