"""The element types that blasify computes with, and NumPy's promotion rules over them."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from blasify.errors import ArgumentTypeError

DType: TypeAlias = np.dtype[Any]
# Python's int, float and complex stand for scalars that adapt to the array they meet.
Promotable: TypeAlias = DType | type

BOOL: DType = np.dtype(np.bool_)
UINT8: DType = np.dtype(np.uint8)
INT8: DType = np.dtype(np.int8)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT64: DType = np.dtype(np.uint64)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
COMPLEX64: DType = np.dtype(np.complex64)
COMPLEX128: DType = np.dtype(np.complex128)

HALVES = (FLOAT16, BFLOAT16)
INTEGERS: tuple[DType, ...] = tuple(np.dtype(f"{sign}{size}") for sign in "iu" for size in "1248")
INEXACT = (*HALVES, FLOAT32, FLOAT64, COMPLEX64, COMPLEX128)
SUPPORTED = {dtype.name: dtype for dtype in (BOOL, *INTEGERS, *INEXACT)}


# NumPy works out a dtype's name, and a promotion, anew each time.
_remembered = lru_cache(1024, typed=True)


@_remembered
def checked(dtype: DType) -> DType:
    """The canonical object for `dtype`, or an error if blasify does not compute with it."""
    if dtype.name not in SUPPORTED:
        raise unsupported(dtype)
    return SUPPORTED[dtype.name]


def unsupported(dtype: object) -> ArgumentTypeError:
    return ArgumentTypeError(
        f"dtype {dtype} is not supported; convert the array to one of {', '.join(SUPPORTED)}"
    )


def iq_pair(component: DType, swap: bool) -> DType:
    """Two adjacent integers that are read as one complex64."""
    return np.dtype([(field, component) for field in ("qi" if swap else "iq")])


def conjugated(stored: DType) -> DType:
    """The same bytes, read as their conjugate. In a pair, the field "n" is the negative of "q"."""
    if not stored.names:
        return np.dtype([(f, real_part(stored)) for f in "in"]) if stored.kind == "c" else stored
    if stored[0].kind == "f":
        return value_dtype(stored)
    return np.dtype([({"q": "n", "n": "q"}.get(f, f), stored[0]) for f in stored.names])


def is_conjugated(stored: DType) -> bool:
    return "n" in (stored.names or ())


def unconjugated(stored: DType) -> DType:
    return conjugated(stored) if is_conjugated(stored) else stored


def value_dtype(stored: DType) -> DType:
    """The dtype that an element has once it is loaded."""
    return (COMPLEX128 if stored[0] == FLOAT64 else COMPLEX64) if stored.names else stored


def kind(dtype: DType) -> str:
    """NumPy's kind letter, with bfloat16 counted among the floats."""
    return "f" if dtype == BFLOAT16 else value_dtype(dtype).kind


def name(dtype: DType) -> str:
    if is_conjugated(dtype):
        return f"conjugated {name(conjugated(dtype))}"
    return f"{dtype[0].name} {'/'.join(dtype.names).upper()}" if dtype.names else dtype.name


def widened(dtype: DType) -> DType:
    """The dtype in which sums of `dtype` are accumulated."""
    return FLOAT32 if dtype in HALVES else dtype


def real_part(dtype: DType) -> DType:
    return dtype if dtype.kind != "c" else FLOAT32 if dtype.itemsize == 8 else FLOAT64


def limits_of(dtype: DType) -> Any:
    """`numpy.finfo`, for bfloat16 too."""
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def promote(types: Sequence[Promotable]) -> DType:
    """`numpy.result_type`."""
    return _promoted(*types)


@_remembered
def _promoted(*types: Promotable) -> DType:
    stand_ins, half = _without_bfloat16(types)
    result = np.result_type(*(t(0) if isinstance(t, type) else t for t in stand_ins))
    return half if result == FLOAT16 else result


def resolve(ufunc: np.ufunc, types: Sequence[Promotable]) -> tuple[DType, ...]:
    """The input and output dtypes of the loop that NumPy would run."""
    return _resolved(ufunc, *types)


@_remembered
def _resolved(ufunc: np.ufunc, *types: Promotable) -> tuple[DType, ...]:
    stand_ins, half = _without_bfloat16(types)
    return tuple(half if t == FLOAT16 else t for t in ufunc.resolve_dtypes((*stand_ins, None)))


def _without_bfloat16(types: Sequence[Promotable]) -> tuple[list[Promotable], DType]:
    """bfloat16 promotes as float16 does, and the two together give float32."""
    present = {t for t in types if isinstance(t, np.dtype)}
    stand_in = FLOAT32 if FLOAT16 in present else FLOAT16
    replaced = [stand_in if isinstance(t, np.dtype) and t == BFLOAT16 else t for t in types]
    return replaced, BFLOAT16 if BFLOAT16 in present else FLOAT16
