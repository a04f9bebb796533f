"""CUDA's functions that NumPy lacks. The runner traces them, and kept modules copy them."""

from collections.abc import Callable
from typing import Any

import numpy as np


def truncate(x: Any, dtype: Any, nan: int = 0) -> Any:
    """Converts a float to an integer as a GPU does: saturating, and with `nan` for NaN."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    whole = np.where(x == x, np.fmax(x, float(low)), 0).astype(dtype)
    return np.where(x >= high + 1.0, dtype(high), np.where(x == x, whole, dtype(nan)))


def c_pow(x: Any, y: Any) -> Any:
    """NumPy takes a power of 0.5 as a root, which differs from C's at -0 and -inf."""
    return np.power(np.where((y == 0.5) & ((x == 0) | (x == -np.inf)), np.abs(x), x), y)


def sinpi(x: Any) -> Any:
    """This is sin(pi * x), with the whole turns taken off exactly."""
    rest = x - 2 * np.rint(x * 0.5)
    nearest = np.fmin(np.abs(rest), 1 - np.abs(rest))
    return np.where(nearest == 0, 0 * x, np.copysign(np.sin(np.pi * nearest), rest))


def cospi(x: Any) -> Any:
    """This is cos(pi * x), with the whole turns taken off exactly."""
    return np.sin(np.pi * (0.5 - np.abs(x - 2 * np.rint(x * 0.5))))


OWN: dict[str, Callable[..., Any]] = {f.__name__: f for f in (truncate, c_pow, sinpi, cospi)}


def integer_of_nan(real: np.dtype[Any], whole: np.dtype[Any]) -> int:
    """It is the sign bit if either type has 64 bits."""
    sign_bit = int(np.iinfo(whole).min) or 1 << 8 * whole.itemsize - 1
    return sign_bit if 8 in (real.itemsize, whole.itemsize) else 0
