"""`fused`: several results and reductions of one function, in one kernel."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from blasify.errors import ArgumentError, ArgumentTypeError
from blasify.operations import adapters, dispatch
from blasify.operations.call import Outs
from blasify.operations.request import (
    MOST_FORMULAS,
    Operand,
    Posed,
    broadcast_shape,
    result,
    sizeless,
)
from blasify.problems import dtypes, shapes, tracing
from blasify.problems.dtypes import DType
from blasify.problems.expression import Expression
from blasify.problems.formula import Bound, Formula
from blasify.problems.fused_formula import type_results
from blasify.problems.fusion import Fusion
from blasify.problems.layout import OUT, WORKSPACE, IotaView, View

# While a formula is typed, this stands for any number of terms above 1.
_MANY = 1 << 52


def fused(function: Callable[..., Any], *operands: Any, out: Any = None) -> Any:
    """`function(*operands)` in one kernel.

    `function` is plain NumPy, as for `elementwise`. It may also return a tuple, for which `out` is
    a tuple of arrays, and use reductions such as sum, argmax and var and scans such as cumsum, all
    over the same axes.
    """
    return adapters.outside_graph(_fused, function, operands, out)


def recurrence(a: Any, b: Any, initial: Any = 0, axis: int = -1, *, out: Any = None) -> Any:
    """`y[t] = a[t] * y[t - 1] + b[t]` along `axis`, where `initial` comes before `y[0]`.

    The three broadcast together, and `initial` has size 1 along `axis`. A function that is given to
    `fused` may call it too.
    """
    if not isinstance(whole := shapes.checked_axis(axis), int):
        raise ArgumentTypeError(f"recurrence takes one axis, not axis={axis}; pass an integer")
    function = partial(tracing.recurrence, axis=whole)
    if out is None and any(type(x) is tracing.Traced for x in (a, b, initial)):
        return function(a, b, initial)
    return fused(function, a, b, initial, out=out)


def _fused(function: Callable[..., Any], operands: tuple[Any, ...], out: Any) -> Any:
    formula, traced, results, is_tuple = tracing.trace(function, operands, "fused")
    request = (pose_fused, None, formula, results)
    if isinstance(out, dispatch.Intercept):
        if is_tuple:
            raise ArgumentTypeError(
                "the function returns a tuple, and plan takes only one that returns an array; "
                "call blasify.fused itself, or give benchmark a lambda that does"
            )
        return request, traced
    outs = Outs(() if out is None else out if isinstance(out, tuple) else (out,))
    if out is not None and len(outs) != len(results):
        raise ArgumentError(
            f"the function has {len(results)} results and out is a {type(out).__name__} that "
            f"takes {len(outs)}; pass a tuple with one array for each, or none"
        )
    outs = dispatch.run(request, traced, outs)
    return tuple(outs) if is_tuple else outs[0]


def pose_fused(
    operands: Sequence[Operand], out: View | None, formula: Formula, results: tuple[int, ...]
) -> Posed:
    count = len(operands) - (0 if out is None else len(results) - 1)
    given = [None] * len(results) if out is None else [*operands[count:], out]
    operands = operands[:count]
    shape = broadcast_shape(operands)
    placed = shapes.place(formula, operands, shape)
    counts = tuple([(number, _MANY if n > 1 else n) for number, n in placed.counts.items()])
    depth = max(placed.counts.values(), default=1)
    index_dtype = dtypes.SUPPORTED["int32" if depth < 1 << 31 else "int64"]
    typed, roots, bounds = _typed(formula, results, sizeless(operands), counts, index_dtype)
    kept = [axis for axis in range(len(shape)) if axis not in placed.reduced]

    def framed(view: View, own: Sequence[Sequence[int]]) -> View:
        layout = dict.fromkeys(kept + placed.reduced, (1, 0))
        for axes, extent, stride in zip(own, view.shape, view.strides, strict=True):
            for axis in reversed(axes):
                layout[axis] = shape[axis] if len(axes) > 1 else extent, stride
                stride *= shape[axis]
        pairs = layout.values()
        return view.with_layout(tuple([n for n, _ in pairs]), tuple([s for _, s in pairs]))

    def sized(source: Any) -> Any:
        if type(source) is IotaView:  # it numbers the terms
            return framed(source.with_layout((depth,), (1,)), [placed.reduced])
        if type(source) is not View:
            return float(depth) if source == _MANY else source
        view: Any = operands[source.buffer]
        return framed(view, [(axis,) for axis in range(len(shape) - view.rank, len(shape))])

    nodes = [x if x.source is None else x._replace(source=sized(x.source)) for x in typed.nodes]
    expression = Expression(tuple(nodes), typed.ftz)
    outs, own_shapes = [], []
    for number, (position, root, view) in enumerate(zip(results, roots, given, strict=True)):
        assert view is None or isinstance(view, View)
        own = placed.values[position]
        view = result(view, shapes.shape_of(own, shape), expression.nodes[root].dtype)
        view = replace(view, buffer=OUT if number == len(results) - 1 else count + number)
        own_shapes.append(view.shape)
        outs.append(framed(view, own))
    problem = Fusion(expression, roots, tuple(outs), len(kept), tuple(own_shapes))
    return Posed(problem, f"fused {problem}", bounds, own_shapes[-1])


@lru_cache(MOST_FORMULAS)
def _typed(
    formula: Formula,
    results: tuple[int, ...],
    operands: tuple[Operand, ...],
    counts: tuple[tuple[int, int], ...],
    index_dtype: DType,
) -> tuple[Expression, tuple[int, ...], tuple[Bound, ...]]:
    index = IotaView(WORKSPACE, index_dtype, (), ())
    return type_results(formula, results, operands, dict(counts), index)


_pose = pose_fused  # as stored plans name it
