"""The IR's operators, on a NumPy scalar that all threads share or on an array with one each."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from blasify.backends.cpu import floats
from blasify.lift import ir
from blasify.problems.dtypes import BOOL, FLOAT32, INT64, DType, kind
from blasify.problems.operators import ufunc_named

# On scalars, Python's operators take a tenth of the time that the ufuncs do.
_QUICK: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "offset": operator.add,
}


def held_as(dtype: DType) -> DType:
    return INT64 if dtype == ir.POINTER else dtype


def undefined(dtype: DType) -> Any:
    """What is read where nothing was written: NaN for a float, so that using it shows."""
    return np.full(8, 0xFF, np.uint8).view(held_as(dtype))[0] if dtype != BOOL else np.True_


def function(applied: ir.Apply, ftz: bool) -> Callable[..., Any]:
    plain, flushed = _function(applied), floats.flushed
    types = applied.arguments[0].dtype, applied.dtype
    if ftz and FLOAT32 in types and floats.flushes(applied.operator, *types):
        return lambda *arguments: flushed(plain(*map(flushed, arguments)))
    return plain


def _function(applied: ir.Apply) -> Callable[..., Any]:
    name, dtype, given = applied.operator, applied.dtype, applied.arguments[0].dtype
    if name == "cast":
        is_truncated = kind(given) == "f" and dtype.kind in "iu"
        return partial(_truncated, dtype) if is_truncated else partial(_converted, dtype)
    if name == "reinterpret":
        return lambda value: np.asarray(value).view(dtype)[()]
    if name == "quotient":
        return _quotient
    if name == "fmod" and dtype.kind in "iu":
        return lambda top, bottom: top - _quotient(top, bottom) * bottom
    if name in ("fmax", "fmin"):
        return partial(floats.extremum, ufunc_named(name))
    if name in ("sinpi", "cospi"):
        return partial(_of_half_turns, name == "cospi")
    if name in ("fma", "power"):
        return floats.fma if name == "fma" else _power
    return _QUICK.get(name) or ufunc_named(name)


def _power(base: Any, exponent: Any) -> Any:
    """NumPy may take a power of 0.5 as a root. C's is never -0, and of -inf it is inf."""
    is_edge = (exponent == 0.5) & (np.isinf(base) | (base == 0))
    return np.where(is_edge, abs(base), np.power(base, exponent))[()]


def _of_half_turns(is_cosine: bool, x: Any) -> Any:
    rest = np.fmod(x, 2).astype(np.float64)
    quarters = np.rint(2 * rest)
    angle, quarters = np.pi * (rest - quarters / 2), quarters + is_cosine
    size = np.where(quarters % 2 == 0, np.sin(angle), np.cos(angle))
    value = np.where(quarters % 4 < 2, size, -size)
    return np.where(value == 0, 0.0 if is_cosine else 0 * x, value).astype(x.dtype)[()]


def _converted(dtype: DType, value: Any) -> Any:
    return value.astype(dtype) if type(value) is np.ndarray else dtype.type(value)


def _truncated(dtype: DType, value: Any) -> Any:
    """Out of range, C leaves this open. A GPU saturates, at 32 bits or more."""
    wide = np.dtype(f"{dtype.kind}{max(dtype.itemsize, 4)}")
    limits, real = np.iinfo(wide), np.asarray(value).astype(np.float64)
    inside = np.where((real > limits.min) & (real < limits.max), real, 0).astype(wide)
    inside[real <= limits.min] = limits.min
    inside[real >= limits.max] = limits.max
    if 8 in (wide.itemsize, value.dtype.itemsize):  # any other NaN gives 0
        inside[np.isnan(real)] = limits.min or 1 << limits.bits - 1
    return inside.astype(dtype)[()]


def _quotient(top: Any, bottom: Any) -> Any:
    floor = top // bottom
    signs = top ^ bottom
    if (signs.min() if type(signs) is np.ndarray else signs) >= 0:
        return floor
    return floor + ((signs < 0) & (floor * bottom != top))
