"""A triangular system of equations."""

from dataclasses import dataclass, replace
from typing import Self

from blasify.problems.layout import Axis, View, merge


@dataclass(frozen=True)
class TriangularSystem:
    """a @ out = b, for matrices in the last two axes. The others are a batch, which all three have.

    Only one triangle of `a` counts, and with `unit_diagonal` not its diagonal.
    """

    a: View
    b: View
    out: View
    lower: bool
    unit_diagonal: bool

    @property
    def inputs(self) -> list[View]:
        return [self.a, self.b]

    @property
    def flops(self) -> float:
        return float(self.out.size) * self.a.shape[-1] * (4 if self.out.dtype.kind == "c" else 1)

    def simplified(self) -> Self:
        views, rank = (self.a, self.b, self.out), self.out.rank
        batch = merge(views, range(rank - 2))
        a, b, out = (
            view.regroup([*batch, *(Axis(axis, view.shape[axis]) for axis in (rank - 2, rank - 1))])
            for view in views
        )
        return replace(self, a=a, b=b, out=out)
