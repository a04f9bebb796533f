"""The elementwise operations."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from .results import deliver


def elementwise(function: Callable[..., Any], *operands: Any, out: Any = None) -> Any:
    values = [x if isinstance(x, int | float | complex) else np.asarray(x) for x in operands]
    with np.errstate(all="ignore"):
        return deliver(np.array(function(*values)), out)


def ceil(x: Any, *, out: Any = None) -> Any:
    return elementwise(np.ceil, x, out=out)


def add(x: Any, y: Any, *, out: Any = None) -> Any:
    return elementwise(np.add, x, y, out=out)


def multiply(x: Any, y: Any, *, out: Any = None) -> Any:
    return elementwise(np.multiply, x, y, out=out)


def abs(x: Any, *, out: Any = None) -> Any:
    return elementwise(np.abs, x, out=out)


def fma(a: Any, b: Any, c: Any, *, out: Any = None) -> Any:
    """In exact fractions, an element at a time."""

    def exact(x: float, y: float, z: float) -> float:
        if not (np.isfinite([x, y]).all() and x and y):
            return x * y + z
        if not np.isfinite(z):
            return z
        total = Fraction(x) * Fraction(y) + Fraction(z)
        try:
            return float(total)
        except OverflowError:
            return np.inf if total > 0 else -np.inf

    def function(*values: Any) -> Any:
        dtype = np.result_type(*values)
        wide = (np.asarray(value, dtype).astype(np.float64) for value in values)
        return np.vectorize(exact, otypes=[np.float64])(*wide).astype(dtype)

    return elementwise(function, a, b, c, out=out)
