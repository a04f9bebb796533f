"""`elementwise`, and the named operations that are one ufunc."""

from collections.abc import Callable
from functools import partial
from typing import Any

from blasify.operations.adapters import outside_graph
from blasify.operations.dispatch import run
from blasify.operations.maps import pose_map as pose_map  # where stored plans look for it
from blasify.operations.request import Request
from blasify.problems import tracing


def elementwise(function: Callable[..., Any], *operands: Any, out: Any = None) -> Any:
    """`function(*operands)` in one pass. `function` is plain elementwise NumPy."""
    for operand in operands:
        if type(operand) is tracing.Traced and out is None:  # inside an epilogue, so it joins that
            return function(*map(operand.tape.traced, operands))
    formula, traced, _, _ = outside_graph(tracing.trace, function, operands, "elementwise")
    return run((pose_map, None, formula), traced, out)


def _ufunc(name: str, count: int) -> Request:
    loads = (("operand", number) for number in range(count))
    return pose_map, None, (*loads, (name, *range(count)))


CEIL, ABS = _ufunc("ceil", 1), _ufunc("absolute", 1)
ADD, MULTIPLY = _ufunc("add", 2), _ufunc("multiply", 2)
FMA = _ufunc("fma", 3)


def ceil(x: Any, *, out: Any = None) -> Any:
    """The least whole number that is not below each element."""
    return run(CEIL, (x,), out)


def add(x: Any, y: Any, *, out: Any = None) -> Any:
    """`x + y`, with NumPy's broadcasting and promotion. Integers wrap."""
    return run(ADD, (x, y), out)


def multiply(x: Any, y: Any, *, out: Any = None) -> Any:
    """`x * y`, with NumPy's broadcasting and promotion. Integers wrap."""
    return run(MULTIPLY, (x, y), out)


def abs(x: Any, *, out: Any = None) -> Any:
    """The magnitude. For complex numbers it overflows only if the magnitude itself does."""
    return run(ABS, (x,), out)


def fma(a: Any, b: Any, c: Any, *, out: Any = None) -> Any:
    """`a * b + c` for real floats, rounded once. A traced function may call it too."""
    for operand in (a, b, c):
        if type(operand) is tracing.Traced and out is None:
            return operand.tape.apply("fma", a, b, c)
    return run(FMA, (a, b, c), out)


class _Flushing(partial[Any]):
    def __reduce__(self) -> tuple[Any, ...]:
        return ftz, self.args


def ftz(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with float32 subnormals flushed to zero, as in a kernel that CuPy compiles.

    Pass the result to `elementwise` or `fused`, or as an epilogue.
    """
    tracing.check_callable(function)
    return _Flushing(tracing.call_flushing, function)
