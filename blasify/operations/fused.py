"""`fused`: several results and reductions of one function, in one kernel."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from blasify.errors import ArgumentError, ArgumentTypeError
from blasify.operations import adapters, dispatch
from blasify.operations.call import Outs
from blasify.operations.request import Operand, Posed, broadcast_shape, result
from blasify.problems import shapes, tracing
from blasify.problems.formula import Formula, type_results
from blasify.problems.fusion import Fusion
from blasify.problems.layout import OUT, View


def fused(function: Callable[..., Any], *operands: Any, out: Any = None) -> Any:
    """`function(*operands)` in one kernel.

    `function` is plain NumPy, as for `elementwise`. It may also return a tuple, for which `out` is
    a tuple of arrays, and use sum, prod, mean, max and min, all over the same axes.
    """
    return adapters.outside_graph(_fused, function, operands, out)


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
    expression, roots, bounds = type_results(formula, results, operands, placed.counts)
    kept = [axis for axis in range(len(shape)) if axis not in placed.reduced]

    def framed(view: View, own: Sequence[int | None]) -> View:
        places = [own.index(a) if a in own else -1 for a in kept + placed.reduced]
        extents, strides = (*view.shape, 1), (*view.strides, 0)
        return replace(
            view,
            shape=tuple(extents[place] for place in places),
            strides=tuple(strides[place] for place in places),
        )

    outs, own_shapes = [], []
    for number, (position, root, view) in enumerate(zip(results, roots, given, strict=True)):
        assert view is None or isinstance(view, View)
        own = placed.values[position]
        view = result(view, shapes.shape_of(own, shape), expression.nodes[root].dtype)
        view = replace(view, buffer=OUT if number == len(results) - 1 else count + number)
        own_shapes.append(view.shape)
        outs.append(framed(view, own))
    expression = expression.with_views(lambda v: framed(v, range(len(shape) - v.rank, len(shape))))
    problem = Fusion(expression, roots, tuple(outs), len(kept), tuple(own_shapes))
    return Posed(problem, f"fused {problem}", bounds, own_shapes[-1])


_pose = pose_fused  # as stored plans name it
