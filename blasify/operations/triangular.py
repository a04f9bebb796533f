"""`solve_triangular`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from blasify.errors import ArgumentError
from blasify.operations.dispatch import run
from blasify.operations.request import Operand, Posed, result
from blasify.problems import dtypes
from blasify.problems.layout import View
from blasify.problems.triangular import TriangularSystem

_TRANSPOSES = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C"}


def pose_triangular(
    operands: Sequence[Operand], out: View | None, trans: str, lower: bool, unit_diagonal: bool
) -> Posed:
    a, b = operands
    if not isinstance(a, View) or a.rank < 2 or a.shape[-1] != a.shape[-2]:
        raise ArgumentError(
            f"a has shape {getattr(a, 'shape', ())}; its last two axes must be a square matrix"
        )
    if not isinstance(b, View) or b.shape[-2:][:1] != a.shape[-1:]:
        raise ArgumentError(
            f"a has shape {a.shape} and b has shape {getattr(b, 'shape', ())}; b must be a vector "
            f"of {a.shape[-1]}, or matrices of {a.shape[-1]} rows. For a batch of vectors pass "
            "b[..., None]"
        )
    try:
        batch = tuple(np.broadcast_shapes(a.shape[:-2], b.shape[:-2]))
    except ValueError:
        raise ArgumentError(
            f"a has shape {a.shape} and b has shape {b.shape}; before the last two axes, their "
            "sizes must be equal or 1"
        ) from None
    dtype = dtypes.promote([*(dtypes.value_dtype(x.dtype) for x in (a, b)), dtypes.FLOAT32])
    shape = (*batch, *b.shape[-2:])
    out = result(out, shape, dtype)
    if b.rank == 1:
        b, out = b.extended((1,)), out.extended((1,))
    if trans != "N":
        a, lower = a.transpose([*range(a.rank - 2), a.rank - 1, a.rank - 2]), not lower
        a = a.conjugated() if trans == "C" else a
    a, b = a.broadcast((*batch, *a.shape[-2:])), b.broadcast(out.shape)
    return Posed(TriangularSystem(a, b, out, lower, unit_diagonal), "solve_triangular", (), shape)


def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    *,
    out: Any = None,
) -> Any:
    """The x for which `a @ x` is `b`, as `scipy.linalg.solve_triangular` gives it.

    Leading axes are a batch. Nothing waits to look at the diagonal, so a zero there gives
    infinities or NaNs where SciPy would raise.
    """
    if not isinstance(trans, (int, str, np.integer)) or trans not in _TRANSPOSES:
        raise ArgumentError(f"trans={trans!r} is unknown; use 0, 1 or 2, or 'N', 'T' or 'C'")
    request = pose_triangular, None, _TRANSPOSES[trans], bool(lower), bool(unit_diagonal)
    return run(request, (a, b), out)
