"""Python and NumPy numbers, which travel by value."""

from typing import Any, NamedTuple

import numpy as np

from blasify.arrays.kind import Signature
from blasify.problems import dtypes
from blasify.problems.dtypes import DType


class ScalarSpec(NamedTuple):
    dtype: DType
    weak: type | None


class _Scalars:
    @staticmethod
    def describe(signature: Signature) -> ScalarSpec:
        return ScalarSpec(dtypes.checked(np.dtype(signature[1])), signature[2])


_BOOL = (_Scalars, "bool", None)
_INT64 = (_Scalars, "int64", int)
_UINT64 = (_Scalars, "uint64", int)
_HUGE = (_Scalars, "float64", int)
_FLOAT = (_Scalars, "float64", float)
_COMPLEX = (_Scalars, "complex128", complex)


def read_bool(value: bool) -> tuple[Signature, Any]:
    return _BOOL, value


def read_int(value: int) -> tuple[Signature, Any]:
    if -(2**63) <= value < 2**63:
        return _INT64, value
    return (_UINT64, value) if 0 <= value < 2**64 else (_HUGE, float(value))


def read_float(value: float) -> tuple[Signature, Any]:
    return _FLOAT, value


def read_complex(value: complex) -> tuple[Signature, Any]:
    return _COMPLEX, value


def read_numpy(value: Any) -> tuple[Signature, Any]:
    return (_Scalars, value.dtype, None), value.item()
