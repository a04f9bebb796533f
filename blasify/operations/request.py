"""What an operation asks for, apart from its operands, and the checks that all of them share."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from blasify.errors import ArgumentError, ArgumentTypeError
from blasify.operations.adapters import outside_graph
from blasify.problems import dtypes, tracing
from blasify.problems.dtypes import DType
from blasify.problems.expression import Expression
from blasify.problems.formula import Bound, Formula, Typed, type_formula
from blasify.problems.layout import OUT, Scalar, Shape, View, dense_strides
from blasify.problems.problem import Problem

Operand: TypeAlias = View | Scalar

MOST_FORMULAS = 512
_type_formula = lru_cache(MOST_FORMULAS, typed=True)(type_formula)


class Posed(NamedTuple):
    problem: Problem
    title: str
    bounds: tuple[Bound, ...] = ()
    shape: Shape | None = None  # of a C-contiguous result, where the problem has other axes


# (pose, route, *settings), where pose(operands, out, *settings) gives a Posed. A plain tuple,
# since one is made and hashed at every call.
Request: TypeAlias = tuple[Callable[..., Posed], str | None, *tuple[Any, ...]]


def traced(
    epilogue: Any, operands: Sequence[Any], role: str = "epilogue"
) -> tuple[Formula | None, Sequence[Any]]:
    if epilogue is None:
        return None, operands
    return outside_graph(tracing.trace, epilogue, operands, role)[:2]


def broadcast_shape(operands: Sequence[Operand]) -> Shape:
    shapes = [operand.shape for operand in operands if isinstance(operand, View)]
    if len(set(shapes)) == 1:
        return shapes[0]
    try:
        return tuple(np.broadcast_shapes(*shapes))
    except ValueError:
        raise ArgumentError(
            f"the shapes {', '.join(map(str, shapes))} do not broadcast; counting from the last "
            "axis, sizes must be equal or 1"
        ) from None


def stretched(view: View, shape: Shape, what: str) -> View:
    pairs = zip(view.shape[::-1], shape[::-1], strict=False)
    if view.rank > len(shape) or any(own not in (1, extent) for own, extent in pairs):
        raise ArgumentError(
            f"{what} has shape {view.shape}, which does not broadcast to {shape}; counting from "
            "the last axis, each size must be equal or 1"
        )
    return view.broadcast(shape)


def typed_epilogue(
    formula: Formula | None, operands: Sequence[Operand], value: DType, shape: Shape
) -> Typed:
    if formula is None:
        return Typed(Expression.value(dtypes.widened(value)), value, ())
    return typed_over(
        formula, operands, value, lambda view: stretched(view, shape, "an array in the epilogue")
    )


def sizeless(operands: Sequence[Operand]) -> tuple[Operand, ...]:
    """Gives all that typing depends on. Each array's buffer is its place among `operands`."""
    numbered = enumerate(operands)
    return tuple([View(n, x.dtype, (), ()) if isinstance(x, View) else x for n, x in numbered])


def typed_over(
    formula: Formula,
    operands: Sequence[Operand],
    value: DType | None,
    place: Callable[[View], View],
) -> Typed:
    """Types `formula`, once for all sizes, and gives it the arrays as `place` changes them."""
    typed = _type_formula(formula, sizeless(operands), value)
    expression = typed.expression.with_views(lambda view: place(cast(View, operands[view.buffer])))
    return Typed(expression, typed.dtype, typed.bounds)


def result(
    out: View | None, shape: Shape, dtype: DType, order: Sequence[int] | None = None
) -> View:
    """`out`, checked, or the view of an array to be allocated."""
    if out is None:
        return View(OUT, dtype, shape, dense_strides(shape, order))
    if out.shape != shape:
        raise ArgumentError(
            f"out has shape {out.shape} and the result has shape {shape}; they must be equal, so "
            "pass another out, or none"
        )
    if out.dtype != dtype:
        raise ArgumentTypeError(
            f"out has dtype {out.dtype} and the result has dtype {dtype}; they must be equal, so "
            "pass another out, or end the expression with .astype()"
        )
    check_distinct(out)
    return out


def check_distinct(out: View) -> None:
    if _overlaps_itself(out):
        raise ArgumentError(
            f"out has shape {out.shape} and strides {out.strides}, so its elements share memory; "
            "pass an array that is not broadcast or windowed"
        )


def _overlaps_itself(view: View) -> bool:
    if view.size == 0:
        return False
    reach = 0
    for stride, extent in sorted(
        (abs(s), n) for n, s in zip(view.shape, view.strides, strict=True) if n > 1
    ):
        if stride <= reach:
            break
        reach += stride * (extent - 1)
    else:
        return False
    if view.nbytes < view.size * view.dtype.itemsize or view.size > 1 << 24:
        return True
    # Axes that interleave may still never meet, as with strides (3, 2) on shape (2, 3).
    return len(np.unique(view.offsets())) < view.size
