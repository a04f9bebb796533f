"""Triangular systems."""

from typing import Any

import numpy as np

from .results import doubled, finish


def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    *,
    out: Any = None,
) -> Any:
    import scipy.linalg

    a, b = np.asarray(a), np.asarray(b)
    dtype = np.result_type(*((np.ones(1, x.dtype) * np.ones(1, "f4")).dtype for x in (a, b)))
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (np.broadcast_to(doubled(x, dtype), batch + x.shape[-2:]) for x in (a, b))
    x = np.empty_like(b)
    for index in np.ndindex(batch) if x.size else ():
        x[index] = scipy.linalg.solve_triangular(
            a[index], b[index], trans, lower, unit_diagonal, check_finite=False
        )
    return finish(x, dtype, None, out)
