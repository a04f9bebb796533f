"""Follows NumPy's shapes through a formula that reduces or scans.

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
from blasify.problems.operators import ARG_REDUCTIONS, RECURRENCE

# For each axis of a value, the axes of the common shape that it is: none where its extent is 1, and
# several where a scan has flattened them.
Placement: TypeAlias = tuple[tuple[int, ...], ...]


class Placed(NamedTuple):
    values: list[Placement]  # by instruction
    reduced: list[int]  # the axes of the common shape that are reduced or scanned
    counts: dict[int, int]  # the number of terms in each reduction or scan, by instruction


def place(formula: Formula, operands: Sequence[View | Scalar], shape: Shape) -> Placed:
    values: list[Placement] = []
    reduced: list[int] = []
    counts: dict[int, int] = {}
    for name, *arguments in formula:
        if name == "operand":
            own = getattr(operands[arguments[0]], "shape", ())
            first = len(shape) - len(own)
            values.append(tuple(() if n == 1 else (axis,) for axis, n in enumerate(own, first)))
        elif name == "astype":
            values.append(values[arguments[0]])
        elif name in ("reduce", "scan", RECURRENCE):
            if name == RECURRENCE:
                value, axes = _recurred([values[x] for x in arguments[:3]], shape, arguments[3])
            else:
                follow = _reduced if name == "reduce" else _scanned
                value, axes = follow(values[arguments[0]], shape, *arguments[1:])
            if axes and reduced and axes != reduced:
                raise ArgumentError(
                    f"one reduction or scan runs over the axes {tuple(reduced)} of the shape "
                    f"{shape} and another over {tuple(axes)}; all must run over the same, not "
                    "counting those of size 1 in the value reduced, so make two calls, as in "
                    "fused(lambda y: y.cumsum(1), fused(lambda x: x.cumsum(0), x))"
                )
            reduced = axes or reduced
            counts[len(values)] = math.prod(shape[a] for a in axes)
            values.append(value)
        else:
            values.append(_broadcast([values[position] for position in arguments], shape))
    return Placed(values, reduced, counts)


def shape_of(value: Placement, shape: Shape) -> Shape:
    return tuple([math.prod([shape[axis] for axis in axes]) for axes in value])


def _reduced(
    value: Placement, shape: Shape, name: str, axis: Any, keepdims: bool, *_: Any
) -> tuple[Placement, list[int]]:
    """Gives the result of a reduction, and the axes of the common shape that it runs over."""
    is_ordered = name in ARG_REDUCTIONS
    chosen = _chosen(axis, len(value) or is_ordered)
    axes = [a for own, each in enumerate(value) if own in chosen for a in each]
    if name.endswith(("max", "min")) and not all(shape[a] for a in axes):
        raise ArgumentError(
            f"{name} over the axes {tuple(axes)} of the shape {shape} has no elements to choose "
            "from; reduce over axes that are not empty"
        )
    left = [(own in chosen, each) for own, each in enumerate(value)]
    result = tuple(() if gone else each for gone, each in left if keepdims or not gone)
    return result, _in_order(name, axes) if is_ordered else sorted(axes)


def _scanned(
    value: Placement, shape: Shape, name: str, axis: Any, _: Any
) -> tuple[Placement, list[int]]:
    """The same for a scan."""
    if not value and name.endswith("accumulate"):
        raise ArgumentTypeError(f"{name} needs an axis, and the value has none; pass an array")
    if not value or (axis is None and name in ("cumsum", "cumprod")):
        value = (tuple(a for each in value for a in each),)
    chosen = _chosen(axis, len(value))
    if len(chosen) != 1:
        raise ArgumentError(
            f"{name} runs along one axis, and axis={axis} names {len(chosen)} in a value of the "
            f"shape {shape_of(value, shape)}; pass an integer"
        )
    return value, _in_order(name, list(value[chosen.pop()]))


def _recurred(values: list[Placement], shape: Shape, axis: int) -> tuple[Placement, list[int]]:
    """The same for a recurrence, of its gain, its term and its initial state."""
    value, initial = _broadcast(values, shape), values[-1]
    (chosen,) = _chosen(axis, len(value))
    if any(each and each == value[chosen] for each in initial):
        raise ArgumentError(
            f"initial has the shape {shape_of(initial, shape)}, which runs along axis {axis} of "
            f"{shape_of(value, shape)}; it is one state for each line, so give that axis size 1"
        )
    return value, _in_order(RECURRENCE, list(value[chosen]))


def _in_order(name: str, axes: list[int]) -> list[int]:
    if axes != sorted(axes):
        raise ArgumentError(
            f"{name} would run over the operands' axes in the order {tuple(axes)}, since a "
            "reduction dropped one; reduce with keepdims=True"
        )
    return axes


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
    padded = [((),) * (rank - len(value)) + value for value in values]
    meeting = [set(axes) - {()} for axes in zip(*padded, strict=True)]
    every = [axis for axes in meeting for each in axes for axis in each]
    if any(len(axes) > 1 for axes in meeting) or len(set(every)) < len(every):
        shapes = " and ".join(str(shape_of(value, shape)) for value in values)
        raise ArgumentError(
            f"values of the shapes {shapes} meet with their axes out of line, since a reduction "
            "dropped one or a scan flattened them; reduce with keepdims=True, and scan one axis"
        )
    return tuple(axes.pop() if axes else () for axes in meeting)
