"""The NumPy and SciPy functions that an expression may use, and on which kinds of number."""

from typing import cast

import numpy as np

COMPARISONS = frozenset(("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"))
LOGICAL = frozenset(("logical_and", "logical_or", "logical_xor", "logical_not"))
SPECIAL = frozenset(("erf", "erfc", "expit"))
# Each reduction that a Fusion may hold, and the ufunc that it repeats.
REDUCTIONS = {
    "sum": "add",
    "prod": "multiply",
    "max": "maximum",
    "min": "minimum",
    "nanmax": "fmax",
    "nanmin": "fmin",
}
# The ufuncs that give the greater or the lesser of two arguments.
EXTREMA = "maximum", "minimum", "fmax", "fmin"
# Reductions of a value and an index. Each gives the least index at which the value is its extreme.
ARG_REDUCTIONS = {"argmax": "max", "argmin": "min"}
TOTALS = frozenset((*REDUCTIONS, *ARG_REDUCTIONS))
# Each scan, which gives the total of the terms so far, and the ufunc that it repeats.
SCANS = {
    "cumsum": "add",
    "cumprod": "multiply",
    "cummax": "maximum",
    "cummin": "minimum",
    "nancummax": "fmax",
    "nancummin": "fmin",
    "logcumsumexp": "logaddexp",
}
# The scan of a gain, a term and an initial state: state = gain * state + term.
RECURRENCE = "recurrence"
RUNNING = frozenset((*SCANS, RECURRENCE))
# The scan that each of NumPy's functions is.
SCAN_FUNCTIONS = {
    **{f"{ufunc}.accumulate": name for name, ufunc in SCANS.items()},
    "logical_or.accumulate": "cummax",
    "logical_and.accumulate": "cummin",
    "cumsum": "cumsum",
    "cumprod": "cumprod",
    "cumulative_sum": "cumsum",
    "cumulative_prod": "cumprod",
}

_NAMES_BY_KINDS = {
    "biufc": """add subtract multiply negative positive absolute conjugate square power equal
        not_equal isnan isinf isfinite logical_and logical_or logical_xor logical_not""",
    "biuf": """floor_divide remainder fmod sign ceil floor trunc maximum minimum fmax fmin less
        less_equal greater greater_equal""",
    "biu": "bitwise_and bitwise_or bitwise_xor invert left_shift right_shift",
    "fc": "divide reciprocal sqrt exp log log10 rint",
    "f": """fabs cbrt exp2 expm1 log2 log1p sin cos tan arcsin arccos arctan arctan2 sinh cosh
        tanh arcsinh arccosh arctanh hypot copysign signbit logaddexp deg2rad rad2deg erf erfc
        expit""",
}
KINDS = {name: kinds for kinds, names in _NAMES_BY_KINDS.items() for name in names.split()}


def ufunc_named(name: str) -> np.ufunc:
    if name in SPECIAL:
        import scipy.special

        return cast(np.ufunc, getattr(scipy.special, name))
    return cast(np.ufunc, getattr(np, name))
