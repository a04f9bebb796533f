"""Follows NumPy's shapes through a formula that reduces.

One kernel walks the operands' common shape. So each axis of each value has to stand for one axis
of that shape, which a reduction without `keepdims` can make untrue.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from blasify.errors import ArgumentError, ArgumentTypeError
from blasify.problems.formula import Formula
from blasify.problems.layout import Scalar, Shape, View

# For each axis of a value, the axis of the common shape that it is, or None where its extent is 1.
Placement: TypeAlias = tuple[int | None, ...]


class Placed(NamedTuple):
    values: list[Placement]  # by instruction
    reduced: list[int]  # the axes of the common shape that are reduced
    counts: dict[int, int]  # the number of terms in each reduction, by instruction


def place(formula: Formula, operands: Sequence[View | Scalar], shape: Shape) -> Placed:
    values: list[Placement] = []
    reduced: list[int] = []
    counts: dict[int, int] = {}
    for name, *arguments in formula:
        if name == "operand":
            own = getattr(operands[arguments[0]], "shape", ())
            first = len(shape) - len(own)
            values.append(tuple(None if n == 1 else axis for axis, n in enumerate(own, first)))
        elif name == "astype":
            values.append(values[arguments[0]])
        elif name == "reduce":
            position, reduction, axis, keepdims, _ = arguments
            value, chosen = values[position], _chosen(axis, len(values[position]))
            axes = sorted(a for own, a in enumerate(value) if own in chosen and a is not None)
            if axes and reduced and axes != reduced:
                raise ArgumentError(
                    f"one reduction runs over the axes {tuple(reduced)} of the shape {shape} and "
                    f"another over {tuple(axes)}; all must run over the same, not counting those "
                    "of size 1 in the value reduced, so make two calls"
                )
            reduced = axes or reduced
            counts[len(values)] = math.prod(shape[a] for a in axes)
            if not counts[len(values)] and reduction not in ("sum", "prod", "mean"):
                raise ArgumentError(
                    f"{reduction} over the axes {tuple(axes)} of the shape {shape} has no "
                    "elements to choose from; reduce over axes that are not empty"
                )
            left = [(own in chosen, a) for own, a in enumerate(value)]
            values.append(tuple(None if gone else a for gone, a in left if keepdims or not gone))
        else:
            values.append(_broadcast([values[position] for position in arguments], shape))
    return Placed(values, reduced, counts)


def shape_of(value: Placement, shape: Shape) -> Shape:
    return tuple(1 if axis is None else shape[axis] for axis in value)


def _chosen(axis: Any, rank: int) -> set[int]:
    if axis is None:
        return set(range(rank))
    axes = axis if isinstance(axis, tuple) else (axis,)
    if any(not -rank <= each < rank for each in axes):
        raise ArgumentError(
            f"axis={axis} is outside a value of {rank} axes; count from {-rank} to {rank - 1}"
        )
    if len({each % rank for each in axes}) < len(axes):
        raise ArgumentError(f"axis={axis} repeats an axis; name each once")
    return {each % rank for each in axes}


def checked_axis(axis: Any) -> int | tuple[int, ...] | None:
    """`axis` as plain integers, which can be part of a key."""

    def whole(each: Any) -> int:
        if isinstance(each, bool) or not hasattr(type(each), "__index__"):
            raise ArgumentTypeError(f"axis={axis!r} must be an integer, a tuple of them, or None")
        return operator.index(each)

    if axis is None or type(axis) is int:
        return axis
    return tuple(map(whole, axis)) if isinstance(axis, tuple) else whole(axis)


def _broadcast(values: list[Placement], shape: Shape) -> Placement:
    rank = max(map(len, values))
    padded = [(None,) * (rank - len(value)) + value for value in values]
    meeting = [set(axes) - {None} for axes in zip(*padded, strict=True)]
    every = [axis for axes in meeting for axis in axes]
    if any(len(axes) > 1 for axes in meeting) or len(set(every)) < len(every):
        shapes = " and ".join(str(shape_of(value, shape)) for value in values)
        raise ArgumentError(
            f"values of the shapes {shapes} meet with their axes out of line, since a reduction "
            "dropped one; reduce with keepdims=True"
        )
    return tuple(axes.pop() if axes else None for axes in meeting)
