"""What a GPU's floating-point unit does and NumPy does not: fused multiply-add, and flushing."""

from typing import Any

import numpy as np

from blasify.problems import dtypes
from blasify.problems.dtypes import DType

# NumPy adds along a strided axis one term after another, which float32 is too short for.
SUMMED_AS = {dtypes.FLOAT32: dtypes.FLOAT64, dtypes.COMPLEX64: dtypes.COMPLEX128}
_SMALLEST_NORMAL = np.finfo(np.float32).smallest_normal
_SPLITTER = 2.0**27 + 1
# An addend this many binary places above a product is the sum, whatever the product.
_OUT_OF_REACH = 120
# These move bits, and leave a subnormal as it is.
_UNFLUSHED = frozenset(("where", "copysign", "signbit", "positive", "reinterpret", "real", "imag"))


def flushed(x: Any) -> Any:
    """With each float32 subnormal as a zero of its sign."""
    if x.dtype != dtypes.FLOAT32:
        return x
    if not x.ndim:
        return x * np.float32(0) if abs(x) < _SMALLEST_NORMAL else x
    is_tiny = abs(x) < _SMALLEST_NORMAL
    return x * ~is_tiny if is_tiny.any() else x


def flushes(operator: str, given: DType, result: DType) -> bool:
    """Whether -ftz=true flushes the arguments and the result of this operator."""
    return operator not in _UNFLUSHED and dtypes.BFLOAT16 not in (given, result)


def extremum(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    """`numpy.fmax` or `fmin`, with -0 below +0, which NumPy leaves to the processor."""
    result = ufunc(a, b)
    if dtypes.kind(result.dtype) != "f" or result.all():
        return result
    zero = a + b if ufunc is np.fmax else -(-a - b)
    return np.where((a == 0) & (b == 0), zero, result)[()]


def fma(a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once. The three have one floating type."""
    if a.dtype != dtypes.FLOAT64:  # the product is exact in double precision
        wide = _sum_rounded_to_odd(a.astype(np.float64) * b.astype(np.float64), c.astype(float))
        return wide.astype(a.dtype)[()]
    # As Boldo and Melquiond emulate it, on mantissas so that no step leaves the range.
    (left, left_exponent), (right, right_exponent) = np.frexp(a), np.frexp(b)
    exponent = left_exponent + right_exponent
    product, lost = _two_product(left, right)
    total, more = _two_sum(product, np.ldexp(c, -exponent))
    exact = np.ldexp(total + _sum_rounded_to_odd(more, lost), exponent)
    is_plain = ~np.isfinite(product) | (product == 0)
    is_addend = ~np.isfinite(c) | ((np.frexp(c)[1] > exponent + _OUT_OF_REACH) & (c != 0))
    return np.where(is_plain, a * b + c, np.where(is_addend, c, exact))[()]


def _two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """The rounded sum, and exactly what it lost."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _two_product(a: Any, b: Any) -> tuple[Any, Any]:
    a_high, b_high = (x * _SPLITTER - (x * _SPLITTER - x) for x in (a, b))
    a_low, b_low, product = a - a_high, b - b_high, a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _sum_rounded_to_odd(a: Any, b: Any) -> Any:
    """An inexact sum gets an odd last bit, so that rounding it again gives what once would."""
    total, lost = _two_sum(a, b)
    is_even = np.asarray(total).view(np.int64) & 1 == 0
    is_moved = is_even & (lost != 0) & np.isfinite(total)
    return np.where(is_moved, np.nextafter(total, np.copysign(np.inf, lost)), total)
