"""Checks the arguments of NumPy's reductions and scans, and makes instructions of them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from blasify.errors import ArgumentError, ArgumentTypeError
from blasify.problems import dtypes, operators
from blasify.problems.shapes import checked_axis

# The parameters after the array, in NumPy's order. `out` is there only for its place.
_PARAMETERS = {
    name: tuple(parameters.split())
    for names, parameters in {
        "sum prod mean": "axis dtype out keepdims",
        "max min nanmax nanmin any all argmax argmin": "axis out keepdims",
        "var std": "axis dtype out ddof keepdims correction",
        "cumsum cumprod": "axis dtype out",
    }.items()
    for name in names.split()
}
METHODS = frozenset(name for name in _PARAMETERS if hasattr(np.ndarray, name))
FUNCTIONS = {name: name for name in (*METHODS, "cumulative_sum", "cumulative_prod")}
FUNCTIONS |= {"amax": "max", "amin": "min"}
# By a ufunc and its method.
UFUNCS = {(getattr(np, ufunc), "reduce"): name for name, ufunc in operators.REDUCTIONS.items()}
UFUNCS |= {(np.logical_or, "reduce"): "any", (np.logical_and, "reduce"): "all"}
UFUNCS |= {
    (getattr(np, name.removesuffix(".accumulate")), "accumulate"): name
    for name in operators.SCAN_FUNCTIONS
    if name.endswith(".accumulate")
}


def instruction(
    name: str, position: int, rest: Sequence[Any], options: Mapping[str, Any]
) -> tuple[Any, ...]:
    """For the function `name` of the value at `position`, with these further arguments."""
    parameters = _PARAMETERS.get(name, _PARAMETERS["cumsum"])
    given = dict(zip(parameters, rest, strict=False), **options)
    if name.startswith("cumulative") and given.pop("include_initial", False):
        raise ArgumentError(
            f"{name} with include_initial=True cannot be fused, since it makes the axis longer; "
            "set y[..., 0] yourself, and pass out=y[..., 1:]"
        )
    allowed = [key for key in parameters if key != "out"]
    refused = [key for key, value in given.items() if key not in allowed and value is not None]
    if refused or len(rest) > len(parameters) or options.keys() & parameters[: len(rest)]:
        raise ArgumentTypeError(
            f"{name} with {refused or 'these arguments'} cannot be fused; pass only "
            f"{'=, '.join(allowed)}="
        )
    axis, dtype = checked_axis(given.get("axis")), given.get("dtype")
    if isinstance(axis, tuple) and name in ("argmax", "argmin", "cumsum", "cumprod"):
        raise ArgumentTypeError(f"{name} takes one axis, not axis={axis}; pass an integer or None")
    # By name, since formulas are compared, and NumPy takes float64 to equal None.
    named = None if dtype is None else dtypes.checked(np.dtype(dtype)).name
    if name in operators.SCAN_FUNCTIONS:
        return "scan", position, name, axis, named
    ddof = [_ddof(given)] if name in ("var", "std") else []
    return "reduce", position, name, axis, bool(given.get("keepdims")), named, *ddof


def _ddof(given: Mapping[str, Any]) -> float:
    ddof, correction = given.get("ddof", 0), given.get("correction", 0)
    for value in (ddof, correction):
        if not isinstance(value, int | float | np.integer | np.floating) or math.isnan(value):
            raise ArgumentTypeError(
                f"ddof and correction must be real numbers, not {value!r}; pass one such as 1"
            )
    if ddof and "correction" in given:
        raise ArgumentError(f"ddof={ddof} and correction={correction} are both given; pass one")
    return float(ddof or correction)
