"""Numba's rules for the types of numbers: which conversions it prefers, and what two unify to.

They are not NumPy's. Integers meet in 64 bits, and int32 with float32 gives float64.
"""

from collections.abc import Sequence
from enum import IntEnum
from functools import cache
from typing import TypeAlias

import numpy as np

from blasify.problems.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType

Case: TypeAlias = tuple[DType, ...]

SIGNED: Case = tuple(np.dtype(f"i{size}") for size in (1, 2, 4, 8))
UNSIGNED: Case = tuple(np.dtype(f"u{size}") for size in (1, 2, 4, 8))
REAL: Case = (FLOAT32, FLOAT64)
COMPLEX: Case = (np.dtype("c8"), np.dtype("c16"))
FLOAT16: DType = np.dtype("f2")
INT32, UINT64 = SIGNED[2], UNSIGNED[3]
NUMBERS = (BOOL, *SIGNED, *UNSIGNED, FLOAT16, *REAL, *COMPLEX)


class Conversion(IntEnum):
    EXACT = 0
    PROMOTION = 1  # to a wider type of the same kind
    SAFE = 2
    UNSAFE = 3
    NONE = 4


def conversion(given: DType, wanted: DType) -> Conversion:
    if given == wanted:
        return Conversion.EXACT
    if given.kind == "c" and wanted.kind != "c":
        return Conversion.NONE
    # An unsigned integer reaches a float only by way of the signed one of twice its size.
    is_detour = given.kind == "u" and given.itemsize < 8 and wanted.kind in "fc"
    if not np.can_cast(np.dtype(f"i{2 * given.itemsize}") if is_detour else given, wanted):
        return Conversion.UNSAFE
    return Conversion.PROMOTION if given.kind == wanted.kind else Conversion.SAFE


def alike(dtypes: Sequence[DType], count: int = 2) -> tuple[Case, ...]:
    """Gives the cases in which all arguments have one of `dtypes`."""
    return tuple((dtype,) * count for dtype in dtypes)


@cache
def resolve(cases: tuple[Case, ...], given: Case, may_lose: bool = True) -> Case | None:
    """Gives the first case with the fewest unsafe conversions, then safe ones, then promotions."""
    worst = Conversion.UNSAFE if may_lose else Conversion.SAFE
    rated = []
    for position, case in enumerate(cases):
        needed = list(map(conversion, given, case))
        if len(case) == len(given) and all(one <= worst for one in needed):
            kinds = Conversion.UNSAFE, Conversion.SAFE, Conversion.PROMOTION
            rated.append((*map(needed.count, kinds), position))
    return cases[min(rated)[-1]] if rated else None


def unify(first: DType, second: DType) -> DType:
    """Gives the type of a variable that may have been given either."""
    return np.promote_types(first, second)


INTEGER_PAIRS: tuple[Case, ...] = tuple((a, b) for a in (INT64, UINT64) for b in (INT64, UINT64))
