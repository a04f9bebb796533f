"""The one policy for how far a result may be from the expected one."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from blasify.problems import dtypes
from blasify.problems.dtypes import DType

# Half types round once. The others leave room for sums of many terms in another order.
_RELATIVE = {
    dtypes.FLOAT16: 2e-3,
    dtypes.BFLOAT16: 1.6e-2,
    dtypes.FLOAT32: 3e-5,
    dtypes.FLOAT64: 1e-12,
}
# Sorted sizes part at a step this large, if chance would make it less often than once in this many.
_LEAST_GAP, _ODDS = 30.0, 1e6
# Below this share of the largest, an expected value is the rounding of a sum in double precision.
_ZERO = 1e-13


class Tolerance(NamedTuple):
    """An element agrees when |actual - expected| <= atol + rtol * |expected|."""

    rtol: float
    atol: Any  # one number, or one for each element


def default(dtype: DType, sizes: NDArray[Any], errors: NDArray[Any]) -> Tolerance:
    """For expected magnitudes `sizes`, and the `errors` beside them, which may be infinite.

    A sum that cancels keeps the error of its terms, so `atol` follows the elements of like size.
    Those far larger, such as a mask or a sentinel, are a group of their own and excuse nothing.
    """
    real = dtypes.real_part(dtype)
    if real not in _RELATIVE:
        return Tolerance(0.0, 0.0)
    rtol, epsilon = _RELATIVE[real], float(np.finfo(dtypes.widened(real)).eps)
    atol = np.full(sizes.shape, float(np.nextafter(real.type(0), real.type(1))))
    errors = np.where(np.isfinite(errors), errors, 0)
    peak = sizes.max(initial=0, where=errors > 0)
    # What is zero but for rounding goes with the smallest group, if its errors are rounding too.
    is_zero = (sizes <= _ZERO * peak) & ((sizes == 0) | _is_noise(errors, sizes, peak, epsilon))
    floors = _group_floors(np.sort(sizes[~is_zero]))
    for low, high in itertools.pairwise([0, *floors, np.inf]):
        group = (sizes >= low) & (sizes < high)
        own = group & ~is_zero
        if errors[own].any():
            # A transform spreads the rounding of its peak, so errors everywhere may reach that.
            spread = 1000 * np.quantile(errors[group], 0.9, method="lower")
            noise = min(8 * epsilon * sizes[own].max(), spread)
            typical = rtol * np.quantile(sizes[own], 0.5, method="lower")
            atol[group] = max(typical, noise, atol[group][0])
            if _is_the_bulk(sizes[own], sizes.size):
                below = sizes < low
                rounding = min(8 * epsilon * np.median(sizes[own]), 8 * errors[own].max())
                atol[below] = np.maximum(atol[below], rounding)
    return Tolerance(rtol, atol)


def _is_the_bulk(sizes: NDArray[Any], count: int) -> bool:
    """Most of the elements, and of many sizes, as no mask is. Far below them lie sums that have
    cancelled, with nothing left but their rounding."""
    low, high = np.quantile(sizes, (0.25, 0.75), method="lower")
    return bool(2 * sizes.size > count and high > 1.1 * low)


def _is_noise(errors: NDArray[Any], sizes: NDArray[Any], peak: float, epsilon: float) -> bool:
    """Whether the elements that are next to nothing beside `peak` err as its rounding would."""
    small = errors[sizes <= _ZERO * peak]
    return bool(small.size and small.max() >= 1e-4 * epsilon * peak)


def _group_floors(ordered: NDArray[Any]) -> NDArray[Any]:
    """The sizes at which a new group starts. Where values cross zero, the chance that the next is
    `gap` times the r-th smallest is `gap ** -r`."""
    gaps = np.diff(np.log(ordered))
    ranks = np.arange(1, len(ordered))
    return np.extract((gaps > np.log(_LEAST_GAP)) & (gaps * ranks > np.log(_ODDS)), ordered[1:])
