"""Scales for a kernel's inputs under which its own arithmetic stays in range, and only just.

In `(g * m) * d`, scales of 2^-70, 2^70 and 2^70 keep every step finite, and `m * d` is not. So data
like that shows a rewrite that groups the factors in another way. Sizes are followed as exponents,
for many candidates at once.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from blasify.lift.symbolic import values
from blasify.lift.symbolic.indices import count_of
from blasify.lift.symbolic.terms import (
    Constant,
    Load,
    Reduce,
    Scalar,
    Select,
    Term,
    data_in,
    subterms,
)
from blasify.problems import dtypes
from blasify.problems.dtypes import DType

_CANDIDATES = 2048
# Of a type's exponents: what a step may reach, which leaves room for the data's own spread.
_USABLE = 0.78
_ABSORBED = 16  # bits by which a sum may pass what is added to it
_AS_LARGE = "add", "subtract", "fmax", "fmin", "hypot", "negative", "fabs", "cast"
_ROOTS = {"sqrt": 2, "cbrt": 3}
_LOGARITHMS = "log", "log2", "log10"


def _limit(dtype: DType) -> float:
    return _USABLE * int(dtypes.limits_of(dtype).maxexp)


def input_of(term: Term) -> object:
    """The group of a buffer, or the parameter and field of a number."""
    return term.memory.group if isinstance(term, Load) else tuple(term.fields[1:])


def extremes(roots: Sequence[Term]) -> list[dict[object, int]]:
    """The exponent of each input: for the largest part of a product, for the smallest, and for the
    furthest that a term of a sum goes without its constant factors."""
    parts = [x for x in data_in(*roots) if values.is_float(x.dtype)]
    if not any(part.op in ("multiply", "divide", "fma") for part in parts):
        return []
    rng, scales = np.random.default_rng(0), dict[object, Any]()
    share = rng.random(_CANDIDATES)  # of the inputs that are scaled at all
    for leaf in (part for part in parts if isinstance(part, Load | Scalar)):
        drawn = rng.uniform(-1, 1, _CANDIDATES) * _limit(leaf.dtype)
        scales.setdefault(input_of(leaf), np.trunc(drawn) * (rng.random(_CANDIDATES) < share))
    sizes: dict[Term, Any] = {}
    fits, reaches = np.ones(_CANDIDATES, np.bool_), np.zeros((3, _CANDIDATES))
    for part in parts:
        sizes[part], is_tame = _exponent(part, sizes, scales)
        fits &= is_tame & ((abs(sizes[part]) <= _limit(part.dtype)) | ~np.isfinite(sizes[part]))
        if part.op == "multiply":
            each = [sizes[x] for x in values.operands_of(part, "multiply") if x in sizes]
            for reach, sign in zip(reaches[:2], (1, -1), strict=True):
                total = sum(np.clip(np.nan_to_num(sign * x, posinf=0), 0, None) for x in each)
                np.maximum(reach, total * (len(each) > 2) / _limit(part.dtype), out=reach)
        elif isinstance(part, Reduce):
            factors = values.operands_of(part.body, "multiply")
            varying = [
                sizes[x] for x in factors if x in sizes and x.free.intersection(part.variables)
            ]
            if len(varying) < len(factors):
                total = abs(np.nan_to_num(sum(varying), posinf=0, neginf=0))
                np.maximum(reaches[2], total / _limit(part.dtype), out=reaches[2])
    if not scales or not fits.any():
        return []
    scores = [reach for reach in reaches if reach[fits].any()] or [sum(map(abs, scales.values()))]
    best = dict.fromkeys(int(np.argmax(np.where(fits, score, -1))) for score in scores)
    return [{key: int(scale[n]) for key, scale in scales.items()} for n in best]


def _may_cancel(term: Term) -> bool:
    """Whether it is a sum of terms of both signs. One of equal terms has become a product."""
    is_repeated = term.op == "multiply" and {x.op or type(x) for x in term.args} == {
        "add",
        Constant,
    }
    is_sum = is_repeated or values.is_reduction(term, "add")
    return is_sum and any(x.op in ("negative", "subtract") for x in subterms([term]))


def _exponent(term: Term, sizes: dict[Term, Any], scales: dict[object, Any]) -> tuple[Any, Any]:
    """About the log2 of its size, and whether its function is tame for arguments of that size."""
    op, given = term.op, [sizes[argument] for argument in term.args if argument in sizes]
    if isinstance(term, Load | Scalar):
        return scales[input_of(term)], True
    if isinstance(term, Constant):
        size = abs(values.value_of(term))
        return (math.log2(size) if 0 < size < 1e30 else -math.inf), True  # others are sentinels
    if not given:
        return 0.0, True
    if op in ("multiply", "fma"):
        return np.maximum(given[0] + given[1], given[2] if op == "fma" else -np.inf), True
    if op == "divide":
        return given[0] - np.nan_to_num(given[1], neginf=0), True
    if op == "add" and len(given) == 2 and any(map(_may_cancel, term.args)):
        # What a running sum has rounded away is all that is left once the sum has cancelled.
        total, other = given if _may_cancel(term.args[0]) else given[::-1]
        return np.maximum(total, other), np.less_equal(total, other + _ABSORBED) | np.isinf(other)
    if op in _AS_LARGE or isinstance(term, Select):
        return functools.reduce(np.maximum, given), True
    if isinstance(term, Reduce) and term.operator != "multiply":
        return given[0] + math.log2(count_of(term.variables)) * (term.operator == "add"), True
    if op in _ROOTS:
        return given[0] / _ROOTS[op], True
    if op in _LOGARITHMS:
        return 3.0, True
    # Any other function is only tried on arguments that are near the usual size.
    return 0.0, functools.reduce(
        np.logical_and, (abs(np.nan_to_num(x, neginf=0)) <= 8 for x in given)
    )
