"""The arguments that the filters and the transforms share: axes, `transpose` and precision."""

from collections.abc import Sequence
from operator import index
from typing import Any

import numpy as np

from blasify.errors import ArgumentError, ArgumentTypeError
from blasify.operations.request import Operand, result, typed_epilogue
from blasify.problems import dtypes
from blasify.problems.dtypes import DType
from blasify.problems.formula import Formula, Typed
from blasify.problems.layout import Shape, View


def integer(value: Any, name: str) -> int:
    try:
        return index(value)
    except TypeError:
        raise ArgumentTypeError(f"{name} is {value!r}; it must be an integer") from None


def permutation(transpose: Any) -> tuple[int, ...] | None:
    if transpose is None:
        return None
    if not isinstance(transpose, (tuple, list)) and not np.iterable(transpose):
        raise ArgumentTypeError(f"transpose is {transpose!r}; give the axes, such as (2, 1, 0)")
    return tuple(integer(axis, "an axis in transpose") for axis in transpose)


def precision(dtype: DType) -> DType:
    """Integers of up to 16 bits are exact in single precision."""
    return dtypes.promote([dtypes.value_dtype(dtype), dtypes.COMPLEX64])


class Frame:
    """The checked axes of a call. In `order`, which its problem has, they come last."""

    def __init__(self, x: Operand, axes: Shape, transpose: Shape | None) -> None:
        if not isinstance(x, View) or not x.rank:
            raise ArgumentError("x has no axes; pass an array with one to work along")
        for axis in axes:
            if not -x.rank <= axis < x.rank:
                raise ArgumentError(
                    f"axis={axis} is outside x, of shape {x.shape}; use {-x.rank} to {x.rank - 1}"
                )
        self.given, self.axes = x, [axis % x.rank for axis in axes]
        if not axes or len(set(self.axes)) < len(axes):
            raise ArgumentError(
                f"axis={axes} does not suit x, of shape {x.shape}; name one axis or more, each once"
            )
        self.transpose = (
            list(range(x.rank)) if transpose is None else [a + x.rank * (a < 0) for a in transpose]
        )
        if sorted(self.transpose) != list(range(x.rank)):
            raise ArgumentError(
                f"transpose={transpose} is not an order of the axes of x, of shape {x.shape}; "
                f"name each of 0 to {x.rank - 1} once"
            )
        self.order = [*(a for a in range(x.rank) if a not in self.axes), *self.axes]

    def result(
        self,
        operands: Sequence[Operand],
        out: View | None,
        formula: Formula | None,
        extents: Shape,
        value: DType,
    ) -> tuple[Typed, View, Shape]:
        """The epilogue and `out`, in `order` as `extents` is, and the shape that is returned."""
        back = [self.transpose.index(axis) for axis in self.order]
        shape = tuple(extents[self.order.index(axis)] for axis in self.transpose)
        epilogue = typed_epilogue(formula, operands, value, shape)
        expression = epilogue.expression.with_views(lambda view: view.transpose(back))
        out = result(out, shape, epilogue.dtype).transpose(back)
        return epilogue._replace(expression=expression), out, shape
