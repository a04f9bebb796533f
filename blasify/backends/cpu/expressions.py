"""Evaluates expressions with NumPy, a block at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from blasify.backends.cpu import floats
from blasify.backends.cpu.memory import Memory
from blasify.problems import dtypes, operators
from blasify.problems.dtypes import DType
from blasify.problems.expression import Expression, Node
from blasify.problems.layout import Scalar, View, block_shape, blocks
from blasify.problems.problem import Map

# Intermediate results of this many elements stay in the processor's cache.
BLOCK_ELEMENTS = 1 << 16
_OWN = "power", "fmax", "fmin"  # ufuncs that `apply` amends


def run_map(step: Map, memory: Memory) -> None:
    views = [step.out, *step.inputs]
    arrays = {view: memory.array(view) for view in views if type(view) is View}
    block = block_shape(views, range(step.out.rank), BLOCK_ELEMENTS)
    for part in blocks(step.out.shape, block):
        index = tuple(slice(cut.start, cut.stop) for cut in part)
        pieces = {view: array[index] for view, array in arrays.items()}
        pieces |= {view: memory.array(view.cut(part)) for view in views if view not in arrays}
        _evaluate(step.expression, pieces, memory.values, None, pieces[step.out])


def store(expression: Expression, value: NDArray[Any], out: View, memory: Memory) -> None:
    """Applies an epilogue to `value`."""
    arrays = {view: memory.array(view) for view in expression.views}
    _evaluate(expression, arrays, memory.values, value, memory.array(out))


def loaded(array: NDArray[Any]) -> NDArray[Any]:
    """With pairs, such as I/Q, turned into complex numbers."""
    if not (names := array.dtype.names):
        return array
    result, is_conjugated = np.empty_like(array, dtypes.value_dtype(array.dtype)), "n" in names
    result.real, result.imag = array["i"], array["n" if is_conjugated else "q"]
    return np.conjugate(result, out=result) if is_conjugated else result


def cast(array: NDArray[Any], dtype: DType) -> NDArray[Any]:
    if array.dtype.kind == "c" and dtype.kind not in "cb":
        array = array.real
    return array.astype(dtype, copy=False)


def _evaluate(
    expression: Expression,
    arrays: dict[View, NDArray[Any]],
    values: list[Any],
    value: NDArray[Any] | None,
    out: NDArray[Any],
) -> None:
    results: list[Any] = []
    for node in expression.nodes:
        arguments = [results[position] for position in node.arguments]
        is_last = len(results) == len(expression.nodes) - 1
        if node.operator == "value":
            result = value
        elif isinstance(node.source, View):
            result = loaded(arrays[node.source])
        elif isinstance(node.source, Scalar):
            result = np.array(values[node.source.buffer], node.dtype)
        elif node.operator == "constant":
            result = np.array(node.source)
        elif is_last and not expression.ftz and _writes_directly(node, arguments, out):
            name = "multiply" if node.operator == "scale" else node.operator
            operators.ufunc_named(name)(*arguments, out=out)
            return
        else:
            result = np.asarray(apply(node, arguments, expression.ftz))
        results.append(result)
    result = results[-1]
    np.copyto(out, result.real if out.dtype.kind not in "cb" else result, "unsafe")


def _writes_directly(node: Node, arguments: list[Any], out: NDArray[Any]) -> bool:
    plain = all(argument.dtype not in dtypes.HALVES for argument in arguments)
    is_ufunc = node.operator == "scale" or node.operator in operators.KINDS
    return plain and is_ufunc and node.dtype == out.dtype and node.operator not in _OWN


def apply(node: Node, arguments: list[Any], ftz: bool = False) -> Any:
    if ftz and floats.flushes(node.operator, arguments[0].dtype, node.dtype):
        return floats.flushed(apply(node, [floats.flushed(argument) for argument in arguments]))
    match node.operator:
        case "cast":
            return cast(arguments[0], node.dtype)
        case "where":
            return np.where(*arguments)
        case "real" | "imag":
            return getattr(arguments[0], node.operator)
        case "scale":
            return arguments[0] * arguments[1]
        case "fma":
            return floats.fma(*arguments)
        case "fmax" | "fmin":
            return floats.extremum(operators.ufunc_named(node.operator), *arguments)
        case "power" if node.dtype.kind == "i":
            return _integer_power(*arguments)
    wide = [argument.astype(dtypes.widened(argument.dtype), copy=False) for argument in arguments]
    return cast(np.asarray(operators.ufunc_named(node.operator)(*wide)), node.dtype)


def _integer_power(base: NDArray[Any], exponent: NDArray[Any]) -> Any:
    """A kernel cannot raise, as NumPy does, at a negative exponent: the result is truncated."""
    negative = exponent < 0
    return np.where(
        negative & (abs(base) != 1), 0, base ** np.where(negative, exponent & 1, exponent)
    )
