"""A correlation over the last axes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from blasify.problems import dtypes
from blasify.problems.dtypes import DType
from blasify.problems.expression import Expression
from blasify.problems.layout import Axis, Shape, View, by_stride, merge


@dataclass(frozen=True)
class Correlation:
    """out[i] = expression(the sum over m of x[starts + i + m] * conj(weights[m])).

    i, m and `starts` run over the last `len(starts)` axes, outside which x is zero. The axes before
    them are a batch, which every view has. x is empty only if `out` is.
    """

    x: View
    weights: View
    starts: Shape
    dtype: DType
    expression: Expression
    out: View

    @property
    def batch(self) -> range:
        return range(self.out.rank - len(self.starts))

    @property
    def axes(self) -> range:
        return range(len(self.batch), self.out.rank)

    @property
    def taps(self) -> Shape:
        return self.weights.shape[len(self.batch) :]

    @property
    def inputs(self) -> list[View]:
        return [self.x, self.weights, *self.expression.views]

    @property
    def output_flops(self) -> float:
        """Of the direct sum for one output."""
        each = math.prod(1 + (dtypes.kind(v.dtype) == "c") for v in (self.x, self.weights))
        return 2.0 * each * math.prod(self.taps)

    @property
    def flops(self) -> float:
        """The lesser of the counts for direct sums and for transforms."""
        each = {"f": 5, "c": 10}.get(dtypes.kind(self.dtype), math.inf)
        return min(self.output_flops, each * math.log2(8 * math.prod(self.taps))) * self.out.size

    def with_views(self, change: Callable[[View], View]) -> Self:
        return replace(
            self,
            x=change(self.x),
            weights=change(self.weights),
            expression=self.expression.with_views(change),
            out=change(self.out),
        )

    def simplified(self) -> Self:
        """With as few batch axes as possible. An axis that has one tap and no edge joins them."""
        starts = {
            axis: start
            for axis, start in zip(self.axes, self.starts, strict=True)
            if (start, self.weights.shape[axis], self.x.shape[axis]) != (0, 1, self.out.shape[axis])
        } or {self.axes[-1]: 0}
        others = [axis for axis in range(self.out.rank) if axis not in starts]
        batch = merge([self.out, *self.inputs], by_stride(self.out, others))
        changed = self.with_views(
            lambda view: view.regroup([*batch, *(Axis(a, view.shape[a]) for a in starts)])
        )
        return replace(changed, starts=tuple(starts.values()))
