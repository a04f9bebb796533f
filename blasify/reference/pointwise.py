"""The elementwise operations."""

from collections.abc import Callable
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
