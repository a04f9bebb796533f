"""Precision and delivery, as all the definitions share them."""

from collections.abc import Callable
from typing import Any

import numpy as np


def is_inexact(dtype: Any) -> bool:
    return bool(dtype.kind in "fc" or dtype.name == "bfloat16")


def doubled(array: Any, dtype: Any) -> Any:
    """`array` in the type in which sums of `dtype` are checked. Integers stay as they are."""
    wide = (np.complex128 if dtype.kind == "c" else np.float64) if is_inexact(dtype) else dtype
    return np.asarray(array).astype(wide)


def deliver(result: Any, out: Any) -> Any:
    if out is None:
        return result[()] if np.ndim(result) == 0 and isinstance(result, np.ndarray) else result
    np.asarray(out)[...] = result
    return out


def finish(exact: Any, dtype: Any, epilogue: Callable[[Any], Any] | None, out: Any) -> Any:
    """The epilogue of `exact`, in the dtype that it would have on `exact` rounded to `dtype`."""
    exact = np.asarray(exact)
    with np.errstate(all="ignore"):
        if epilogue is not None:
            # Older ml_dtypes widen bfloat16 at a Python float, where float16 stays narrow.
            is_bfloat16 = dtype.name == "bfloat16"
            if not (is_bfloat16 and np.asarray(epilogue(exact.astype("f2"))).dtype == "f2"):
                dtype = np.asarray(epilogue(exact.astype(dtype))).dtype
            exact = np.broadcast_to(epilogue(exact), exact.shape)
        return deliver(exact.astype(dtype, order="C"), out)
