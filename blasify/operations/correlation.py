"""`correlate`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from blasify.errors import ArgumentError
from blasify.operations.dispatch import run
from blasify.operations.request import Operand, Posed, result, traced, typed_epilogue
from blasify.problems import dtypes
from blasify.problems.correlation import Correlation
from blasify.problems.expression import Builder, Node
from blasify.problems.formula import Formula
from blasify.problems.layout import Shape, View

MODES = ("full", "same", "valid")
MOST_AXES = 3
# Up to this many, taps that fall on padding cost less than a filter for each member of the batch.
_FEW_TAPS = 256


def lag_ranges(lengths: Shape, taps: Shape, mode: str) -> list[range]:
    """Along each axis, where in x the first weight lies for each output."""
    if mode not in MODES:
        raise ArgumentError(f"mode={mode!r} is unknown; use one of {', '.join(map(repr, MODES))}")
    if 0 in taps:
        raise ArgumentError(f"the weights have shape {taps}; give at least one along each axis")
    pairs = list(zip(lengths, taps, strict=True))
    spare = [n - k for n, k in pairs]
    if mode == "valid" and min(spare) < 0 < max(spare) and 0 not in lengths:
        raise ArgumentError(
            f"the weights have shape {taps} and the last axes of x have {lengths}; mode='valid' "
            "needs one to be at least as large as the other along every axis, so use 'same' or "
            "'full'"
        )
    found = (lags_of(n, k, mode) for n, k in pairs)
    return [range(first, first + count) for first, count in found]


def lags_of(n: int, k: int, mode: str) -> tuple[int, int]:
    """The first lag and the count, for `n` samples and `k` weights. Both may be symbols."""
    if n == 0:
        return 0, 0
    if mode == "same":
        return -(k // 2), n
    if mode == "full":
        return 1 - k, n + k - 1
    return (0, n - k + 1) if n >= k else (n - k, k - n + 1)


def pose_correlation(
    operands: Sequence[Operand], out: View | None, mode: str, _: None, formula: Formula | None
) -> Posed:
    """The spare setting keeps the formula where the other requests have it."""
    x, weights = operands[:2]
    if not isinstance(weights, View) or not 1 <= weights.rank <= MOST_AXES:
        raise ArgumentError(
            f"the weights have shape {getattr(weights, 'shape', ())}; they must have 1 to "
            f"{MOST_AXES} axes, so leave out those of the batch"
        )
    if not isinstance(x, View) or x.rank < weights.rank:
        raise ArgumentError(
            f"x has shape {getattr(x, 'shape', ())} and the weights have shape {weights.shape}; x "
            "needs at least as many axes, so add axes of size 1"
        )
    batch, lengths = x.shape[: -weights.rank], x.shape[-weights.rank :]
    lags = lag_ranges(lengths, weights.shape, mode)
    shape = (*batch, *map(len, lags))
    dtype = dtypes.promote([dtypes.value_dtype(view.dtype) for view in (x, weights)])
    epilogue = typed_epilogue(formula, operands, dtype, shape)
    problem = Correlation(
        x,
        weights.broadcast((*batch, *weights.shape)),
        tuple(each.start for each in lags),
        dtype,
        epilogue.expression,
        result(out, shape, epilogue.dtype),
    )
    if weights.size > max(2 * math.prod(lengths), _FEW_TAPS) and problem.out.size:
        problem = _swapped(problem)
    return Posed(problem, f"correlate {mode!r}", epilogue.bounds, shape)


def _swapped(problem: Correlation) -> Correlation:
    """The same sums with x as the taps, so that few of their terms are padding.

    With both reversed, x[s + i + m] * conj(w[m]) is conj(w[s + K - N + i + u] * conj(x[u])), for N
    samples and K weights.
    """
    x, weights = (view.flipped(problem.axes) for view in (problem.x, problem.weights))
    pairs = zip(problem.axes, problem.starts, strict=True)
    starts = tuple(start + weights.shape[axis] - x.shape[axis] for axis, start in pairs)
    expression = problem.expression
    if problem.dtype.kind == "c":
        builder = Builder()
        value = builder.add(Node("value", problem.dtype))
        conjugate = builder.apply("conjugate", problem.dtype, value)
        expression = expression.after(builder.finish(conjugate))
    return replace(problem, x=weights, weights=x, starts=starts, expression=expression)


def correlate(
    x: Any,
    weights: Any,
    mode: str = "full",
    *,
    out: Any = None,
    epilogue: Callable[[Any], Any] | None = None,
    route: str | None = None,
) -> Any:
    """`epilogue(scipy.signal.correlate(x, weights, mode))`, over the last `weights.ndim` axes of x.

    The other axes are a batch. `mode` is "full", "same" or "valid". `route` is "fused" for direct
    sums, "cufft" for transforms, or None for the one that should be fastest.
    """
    formula, operands = traced(epilogue, (x, weights))
    return run((pose_correlation, route, mode, None, formula), operands, out)
