"""Finds the row of a packed triangle in the floating square root that a kernel takes for it.

(int)((sqrtf(8.0f * p + 1) - 1) / 2)    ->    row(p)

However it is spelled, it is monotone in p, so bisection finds each place at which it steps. Those
are compared with the triangular numbers, and a float that has gone inexact does not pass.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from blasify.lift.symbolic import assumptions, facts, indices, triangular, values
from blasify.lift.symbolic.terms import Index, Term
from blasify.problems import operators

_MONOTONE = "cast", "sqrt", "floor", "ceil", "trunc", "negative", "add", "subtract", "multiply"
_MOST_ROWS = 1 << 16


def as_row(value: Term, given: Term) -> Term | None:
    """Gives a float, once it has been cut to an integer, exactly where `given` holds."""
    steps, leaf = _chain(value)
    if assumptions.has_symbols() or not isinstance(leaf, Index) or not leaf.free:
        return None
    if not any(step.op == "sqrt" for step in steps):
        return None
    weights = indices.weights_of(leaf.exact)
    scale = int(np.gcd.reduce(list(weights.values())))
    for sign in (1, -1):
        place = indices.affine({v: sign * a // scale for v, a in weights.items()})
        low, high = facts.span(place, given)
        offset = assumptions.example(indices.offset(leaf.exact))
        limits = np.iinfo(leaf.dtype)
        if not all(limits.min <= sign * scale * x + offset <= limits.max for x in (low, high)):
            return None

        def evaluate(places: Any, step: int = sign * scale, offset: int = offset) -> Any:
            return np.trunc(_evaluate(steps, (step * places + offset).astype(leaf.dtype)))

        if high - low < _MOST_ROWS**2 and (found := _fit(evaluate, place, low, high)):
            return found
    return None


def _chain(value: Term) -> tuple[list[Term], Term]:
    """Gives the monotone steps, innermost first, by which it is made of one operand."""
    steps: list[Term] = []
    while value.op in (*_MONOTONE, "divide") and values.is_float(value.dtype):
        inner = [x for x in value.args if values.value_of(x) is None]
        if len(inner) != 1 or (value.op == "divide" and inner[0] is not value.args[0]):
            break
        steps, value = [value, *steps], inner[0]
    return steps, value


def _evaluate(steps: list[Term], numbers: Any) -> Any:
    with np.errstate(all="ignore"):
        for step in steps:
            given = ((x, values.value_of(x)) for x in step.args)
            args = [numbers if value is None else x.dtype.type(value) for x, value in given]
            is_cast = step.op == "cast"
            numbers = args[0] if is_cast else operators.ufunc_named(step.op)(*args)
            numbers = numbers.astype(step.dtype)
    return numbers


def _fit(evaluate: Callable[[Any], Any], place: Term, low: int, high: int) -> Term | None:
    """Gives it as a row, if it steps by 1 after runs that each are 1 longer than the last."""
    first, last = evaluate(np.array([low, high])).tolist()
    if not (0 <= first <= _MOST_ROWS and 0 <= last <= _MOST_ROWS and abs(last - first) >= 2):
        return None
    sign, counts = 1 if last > first else -1, np.arange(1, int(abs(last - first)) + 1)
    before, starts = np.full_like(counts, low), np.full_like(counts, high)
    for _ in range((high - low).bit_length()):
        middle = (before + starts) // 2
        has_stepped = sign * (evaluate(middle) - first) >= counts
        before, starts = np.where(has_stepped, (before, middle), (middle, starts))
    row = int(starts[1] - starts[0]) - 2  # at `low`
    rows = np.arange(row, row + len(counts) + 2)
    shift = (row + 1) * (row + 2) // 2 - int(starts[0])
    bounds = rows * (rows + 1) // 2 - shift
    if row < 0 or not (bounds[0] <= low and high < bounds[-1] and (bounds[1:-1] == starts).all()):
        return None
    found = triangular.row_of(indices.plus(place, shift))
    return indices.linear([(sign, found)], int(first) - sign * row)
