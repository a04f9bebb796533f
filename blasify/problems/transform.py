"""A Fourier transform over some axes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from blasify.problems import dtypes
from blasify.problems.dtypes import DType
from blasify.problems.expression import Builder, Expression, Node
from blasify.problems.layout import Axis, Shape, View, by_stride, merge


@dataclass(frozen=True)
class Transform:
    """out = expression(scale * DFT(x * windows)), over the last `len(lengths)` axes.

    The other axes are those of `out`. `dtype` is complex, and sets the precision. With `real`, the
    signal is real and its spectrum has `n // 2 + 1` frequencies on the last axis, as in `rfftn` and
    `irfftn`; the inverse then gives the expression a real value.

    `x` and `out` may be shorter than what is transformed. Along an axis, x[j] is element
    `x_start + j` of the input, whose others are zero, and out[k] is element `out_start + k` of the
    result. Both wrap around, except along the half axis of a spectrum, where the start is 0.
    `out` may be the same view as `x`.
    """

    x: View
    lengths: Shape
    dtype: DType
    expression: Expression
    out: View
    inverse: bool = False
    real: bool = False
    scale: float = 1.0
    windows: tuple[View, ...] = ()  # each has the shape of x
    x_starts: Shape = ()  # one for each length; none means zeros
    out_starts: Shape = ()
    spends_x: bool = False  # x is a temporary that may be overwritten, and a real signal's spectrum

    def __post_init__(self) -> None:
        for name in ("x_starts", "out_starts"):
            pairs = zip(getattr(self, name) or self.lengths, self.lengths, strict=True)
            object.__setattr__(self, name, tuple(start % n for start, n in pairs))

    @property
    def batch(self) -> Shape:
        return self.out.shape[: -len(self.lengths)]

    def side(self, is_result: bool) -> tuple[Shape, DType]:
        """The extents and the dtype of the whole input, or of the whole result."""
        if not self.real:
            return self.lengths, self.dtype
        if is_result == self.inverse:
            return self.lengths, dtypes.real_part(self.dtype)
        return (*self.lengths[:-1], self.lengths[-1] // 2 + 1), self.dtype

    @property
    def inputs(self) -> list[View]:
        return [self.x, *self.windows, *self.expression.views]

    @property
    def flops(self) -> float:
        points = math.prod(self.lengths)
        return (2.5 if self.real else 5.0) * math.prod(self.batch) * points * math.log2(points)

    @property
    def prologue(self) -> Expression:
        """The windowed input."""
        builder, dtype = Builder(), self.side(False)[1]
        value = builder.load(self.x, dtype)
        for window in self.windows:
            if dtype.kind == "c" != dtypes.kind(window.dtype):
                value = builder.scale(value, builder.load(window, dtypes.real_part(dtype)))
            else:
                value = builder.apply("multiply", dtype, value, builder.load(window, dtype))
        return builder.finish(value)

    @property
    def epilogue(self) -> Expression:
        """The expression, with the scale."""
        if self.scale == 1:
            return self.expression
        return self.expression.after_scaling(self.side(True)[1], self.scale)

    def with_views(self, change: Callable[[View], View]) -> Self:
        return replace(
            self,
            x=change(self.x),
            windows=tuple(map(change, self.windows)),
            expression=self.expression.with_views(change),
            out=change(self.out),
        )

    def regroup(self, batch: Sequence[Axis], axes: Sequence[int]) -> Self:
        """With this batch, and transformed along `axes` only."""

        def change(view: View) -> View:
            return view.regroup([*batch, *(Axis(axis, view.shape[axis]) for axis in axes)])

        def pick(values: Shape) -> Shape:
            return tuple(values[axis - self.out.rank] for axis in axes)

        return replace(
            self.with_views(change),
            lengths=pick(self.lengths),
            x_starts=pick(self.x_starts),
            out_starts=pick(self.out_starts),
        )

    def as_complex(self) -> Self:
        """With a complex signal, of which an inverse keeps the real part. Nothing is mirrored."""
        builder = Builder()
        value = builder.add(Node("value", self.dtype))
        if self.inverse and self.real:
            value = builder.add(Node("real", dtypes.real_part(self.dtype), (value,)))
        return replace(self, real=False, expression=self.expression.after(builder.finish(value)))

    def simplified(self) -> Self:
        """With few batch axes, no needless length of 1, and the axes in the order of `out`."""
        if self.real and self.lengths[-1] == 1:
            return self.as_complex().simplified()
        first, last = len(self.batch), self.out.rank - 1
        axes = [
            axis
            for axis, length in enumerate(self.lengths, first)
            if length > 1 or not self.x.shape[axis]
        ] or [last]
        free = len(axes) - self.real
        axes[:free] = by_stride(self.out, axes[:free])
        batch = merge([self.out, *self.inputs], by_stride(self.out, range(first)))
        return self.regroup(batch, axes)
