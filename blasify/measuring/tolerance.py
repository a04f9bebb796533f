"""The one policy for how far a result may be from the expected one."""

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


class Tolerance(NamedTuple):
    """An element agrees when |actual - expected| <= atol + rtol * |expected|."""

    rtol: float
    atol: float


def default(dtype: DType, sizes: NDArray[Any], errors: NDArray[Any]) -> Tolerance:
    """For finite expected magnitudes `sizes`, and the `errors` beside them.

    A sum that cancels keeps the error of its terms, so `atol` follows the median size. A transform
    spreads the rounding of its peak over all the outputs, so where errors are everywhere, that is
    allowed too. One huge element therefore does not excuse a wrong small one.
    """
    real = dtypes.real_part(dtype)
    if real not in _RELATIVE or not sizes.size:
        return Tolerance(0.0, 0.0)
    rtol, limits = _RELATIVE[real], np.finfo(dtypes.widened(real))
    spread = 1000 * float(np.quantile(errors, 0.9, method="lower"))
    noise = min(8 * float(limits.eps) * float(sizes.max()), spread)
    typical = rtol * float(np.quantile(sizes, 0.5, method="lower"))
    return Tolerance(rtol, max(typical, noise, float(np.nextafter(real.type(0), real.type(1)))))
