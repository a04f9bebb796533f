"""Evaluates conditions at a fixed sample of points, to find a solution with no search.

Most conditions that the analysis asks about can hold, and to show that one point is enough. The
sample says nothing of a condition that it misses, so it changes the cost and not the answer.
"""

import operator
from functools import reduce
from typing import Any

import numpy as np

from blasify.lift.symbolic.assumptions import example
from blasify.lift.symbolic.indices import coefficients, offset
from blasify.lift.symbolic.terms import (
    FALSE,
    And,
    Floor,
    Nonneg,
    Or,
    Select,
    Term,
    Variable,
    memoised,
)
from blasify.lift.symbolic.triangular import Row, Triangular

_POINTS = 1024
_LARGEST = 1 << 62


class _Unsuited(Exception):
    """A number is too large for NumPy, or a variable has no values."""


def has_witness(condition: Term) -> bool:
    """Whether it holds at one of the points, in the example. Tests of data are tossed for."""
    return has_counterexample(condition, FALSE)


def has_counterexample(facts: Term, claim: Term) -> bool:
    try:
        return bool((_holds(facts) > _holds(claim)).any())
    except _Unsuited:
        return False


@memoised
def _generator() -> np.random.Generator:
    return np.random.default_rng(0)


@memoised
def _holds(condition: Term) -> Any:
    match condition:
        case Nonneg():
            return _values(condition.gap)[0] >= 0
        case And() | Or():
            is_all = isinstance(condition, And)
            join = operator.and_ if is_all else operator.or_
            return reduce(join, map(_holds, condition.args), np.bool_(is_all))
        case Select() if condition.is_index:
            return np.where(*map(_holds, condition.args))
    if condition.op == "logical_not":
        return ~_holds(condition.args[0])
    return _generator().random(_POINTS) < 0.5


def _values(term: Term) -> tuple[Any, int]:
    """Gives those of an affine, with a bound of their magnitudes. Affines are too many to keep."""
    parts = [(example(a), *_of_atom(x)) for x, a in coefficients(term).items()]
    constant = example(offset(term))
    most = sum((abs(a) * max(size, 1) for a, _, size in parts), abs(constant))
    if most >= _LARGEST:
        raise _Unsuited
    return sum((a * x for a, x, _ in parts), np.int64(constant)), most


@memoised
def _of_atom(term: Term) -> tuple[Any, int]:
    match term:
        case Variable() if 0 <= (high := example(term.high)) < _LARGEST:
            return _draw(high), high
        case Floor() if 0 < (divisor := example(term.divisor)) < _LARGEST:
            numbers, most = _values(term.numerator)
            return numbers // divisor, most // divisor + 1
        case Row():
            numbers, most = _values(term.place)
            if most < 1 << 48:
                return (np.sqrt(8.0 * np.maximum(numbers, 0) + 1).astype(np.int64) - 1) // 2, most
        case Triangular():
            numbers, most = _values(term.count)
            if most * most < _LARGEST:
                return numbers * (numbers + 1) // 2, most * most
        case Select():
            (then, first), (otherwise, second) = map(_values, term.args[1:])
            return np.where(_holds(term.condition), then, otherwise), max(first, second)
    raise _Unsuited


def _draw(high: int) -> Any:
    """Small values and the last ones are favoured, since guards decide at the edges."""
    kind, share = _generator().random((2, _POINTS))
    near = np.minimum((float(high + 2) ** (share * share)).astype(np.int64) - 1, high)
    anywhere = np.minimum((share * (high + 1)).astype(np.int64), high)
    return np.where(kind < 0.5, near, np.where(kind < 0.7, high - near, anywhere))
