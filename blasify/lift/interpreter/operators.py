"""The IR's operators, on a NumPy scalar that all threads share or on an array with one each."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from blasify.lift import ir
from blasify.problems.dtypes import BOOL, INT64, DType, kind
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


def function(applied: ir.Apply) -> Callable[..., Any]:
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
    return _QUICK.get(name) or ufunc_named(name)


def _converted(dtype: DType, value: Any) -> Any:
    return value.astype(dtype) if type(value) is np.ndarray else dtype.type(value)


def _truncated(dtype: DType, value: Any) -> Any:
    """Out of range, C leaves this open. A GPU saturates, at 32 bits or more."""
    wide = np.dtype(f"{dtype.kind}{max(dtype.itemsize, 4)}")
    limits, real = np.iinfo(wide), np.asarray(value).astype(np.float64)
    inside = np.where((real > limits.min) & (real < limits.max), real, 0).astype(wide)
    inside[real <= limits.min] = limits.min
    inside[real >= limits.max] = limits.max
    return inside.astype(dtype)[()]


def _quotient(top: Any, bottom: Any) -> Any:
    floor = top // bottom
    signs = top ^ bottom
    if (signs.min() if type(signs) is np.ndarray else signs) >= 0:
        return floor
    return floor + ((signs < 0) & (floor * bottom != top))
