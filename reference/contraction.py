"""The contractions."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from .results import deliver, doubled, finish


def _result_dtype(arrays: Sequence[Any]) -> Any:
    if any(array.dtype.name == "bfloat16" for array in arrays):  # numpy.result_type refuses it
        return reduce(np.multiply, (np.ones(1, array.dtype) for array in arrays)).dtype
    return np.result_type(*arrays)


def einsum(
    subscripts: str,
    *operands: Any,
    out: Any = None,
    epilogue: Callable[[Any], Any] | None = None,
    precision: str = "highest",
    route: str | None = None,
    dtype: Any = None,
    optimize: Any = True,
) -> Any:
    arrays = [np.asarray(operand) for operand in operands]
    dtype = _result_dtype(arrays) if dtype is None else np.dtype(dtype)
    wide = [doubled(array, dtype) for array in arrays]
    # NumPy's optimised path is needed for large products, and fails on some degenerate ones.
    optimize = sum(array.size for array in arrays) > 20_000 and all(a.size for a in arrays)
    with np.errstate(all="ignore"):
        return finish(np.einsum(subscripts, *wide, optimize=optimize), dtype, epilogue, out)


def conj(x: Any) -> Any:
    x = np.asarray(x)
    return x.conj()[()]


def leaky_contract(a: Any, b: Any, slope: Any, *, out: Any = None, route: str | None = None) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    slope = slope if isinstance(slope, int | float) else np.asarray(slope)
    dtype = _result_dtype([a, b])
    with np.errstate(all="ignore"):
        sums = np.einsum("kij,kj->ij", doubled(a, dtype), doubled(b, dtype))
    return finish(sums, dtype, lambda s: np.where(s < 0, s * slope, s), out)


def tensordot(a: Any, b: Any, axes: Any = 2, *, out: Any = None) -> Any:
    dtype = _result_dtype([np.asarray(a), np.asarray(b)])
    return finish(np.tensordot(doubled(a, dtype), doubled(b, dtype), axes), dtype, None, out)


def transpose(a: Any, axes: Sequence[int] | None = None, *, out: Any = None) -> Any:
    return deliver(np.transpose(np.asarray(a), axes).copy(), out)
