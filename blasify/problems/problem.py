"""The simpler kinds of problem, and what all share. Each casts its result to the dtype of `out`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

from blasify.errors import ArgumentTypeError
from blasify.problems import dtypes
from blasify.problems.correlation import Correlation
from blasify.problems.dtypes import DType
from blasify.problems.expression import Expression
from blasify.problems.fusion import Fusion
from blasify.problems.layout import Axis, Shape, View, by_stride, merge
from blasify.problems.overlap import coincide
from blasify.problems.stored import hiding_defaults
from blasify.problems.transform import Transform
from blasify.problems.triangular import TriangularSystem

Path: TypeAlias = str | tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Map:
    """out = expression, whose views all have the shape of `out`. It is also its own step."""

    expression: Expression
    out: View

    @staticmethod
    def copy(source: View, out: View) -> "Map":
        if out.dtype.names:  # pairs move as they are
            whole = dtypes.SUPPORTED.get(f"uint{8 * out.dtype.itemsize}", dtypes.COMPLEX128)
            source, out = replace(source, dtype=whole), replace(out, dtype=whole)
        return Map(Expression.of(source, dtypes.value_dtype(source.dtype)), out)

    @property
    def inputs(self) -> list[View]:
        return self.expression.views

    @property
    def flops(self) -> float:
        return 0.0

    def with_views(self, change: Callable[[View], View]) -> Self:
        return replace(self, expression=self.expression.with_views(change), out=change(self.out))

    def simplified(self) -> Self:
        """With as few axes as possible, in the memory order of `out`."""
        axes = merge([self.out, *self.inputs], by_stride(self.out, range(self.out.rank)))
        return self.with_views(lambda view: view.regroup(axes or [Axis(0, 1)]))

    def __str__(self) -> str:
        return f"Map {list(self.out.shape)}: {self.out} = {self.expression}"


@hiding_defaults("path")
@dataclass(frozen=True)
class Contraction:
    """out = expression(the sum, over the trailing axes, of the product of the factors).

    All factors have one shape: that of `out`, then the summed axes. A factor that does not
    depend on an axis is broadcast along it. `path` orders the pairs of factors, as in opt_einsum:
    it is a list of positions, or the name of a search.
    """

    factors: tuple[View, ...]
    dtype: DType
    expression: Expression
    out: View
    tf32: bool = False
    path: Path = "auto"

    @property
    def shape(self) -> Shape:
        return self.factors[0].shape

    @property
    def kept(self) -> range:
        return range(self.out.rank)

    @property
    def summed(self) -> range:
        return range(self.out.rank, len(self.shape))

    @property
    def depth(self) -> int:
        """The number of terms in each sum."""
        return math.prod(self.shape[self.out.rank :])

    @property
    def inputs(self) -> list[View]:
        return [*self.factors, *self.expression.views]

    @property
    def flops(self) -> float:
        each = len(self.factors) * (4 if self.dtype.kind == "c" else 1)
        return each * math.prod(map(float, self.shape))

    def regroup(self, kept: Sequence[Axis], summed: Sequence[Axis]) -> Self:
        return replace(
            self,
            factors=tuple(factor.regroup([*kept, *summed]) for factor in self.factors),
            expression=self.expression.with_views(lambda view: view.regroup(kept)),
            out=self.out.regroup(kept),
        )

    def ordered_like(self, kept_guide: View, summed_guide: View) -> Self:
        """With as few axes as possible, each group in the memory order of its guide."""
        kept = merge([self.out, *self.inputs], by_stride(kept_guide, self.kept))
        return self.regroup(kept, merge(self.factors, by_stride(summed_guide, self.summed)))

    def simplified(self) -> Self:
        return self.ordered_like(self.out, max(self.factors, key=lambda factor: factor.nbytes))


@dataclass(frozen=True)
class Filter:
    """out = expression(x filtered along its last axis). The other axes are those of `out`.

    With `is_spectrum`, the filtered line is ifft(fft(x) * response). Otherwise `response` is a
    replica, and sample i is the sum over m of x[first_lag + i + m] * conj(response[m]), where x
    repeats if `circular` and is otherwise zero outside its bounds. The replica is multiplied by
    `window`, and with `normalize` is then scaled to unit energy.
    """

    x: View
    response: View
    dtype: DType
    expression: Expression
    out: View
    is_spectrum: bool = True
    circular: bool = True
    first_lag: int = 0
    window: View | None = None
    normalize: bool = False

    @property
    def length(self) -> int:
        return self.x.shape[-1]

    @property
    def inputs(self) -> list[View]:
        window = [] if self.window is None else [self.window]
        return [self.x, self.response, *window, *self.expression.views]

    @property
    def flops(self) -> float:
        lines = math.prod(self.out.shape[:-1])
        return 10.0 * lines * self.length * math.log2(max(self.length, 1))

    def with_views(self, change: Callable[[View], View]) -> Self:
        """With `change` applied to every view that has the batch axes."""
        return replace(
            self,
            x=change(self.x),
            response=change(self.response),
            expression=self.expression.with_views(change),
            out=change(self.out),
        )

    def with_batch(self, axes: Sequence[Axis]) -> Self:
        last = self.out.rank - 1
        return self.with_views(lambda view: view.regroup([*axes, Axis(last, view.shape[last])]))

    def simplified(self) -> Self:
        views = [self.out, self.x, self.response, *self.expression.views]
        return self.with_batch(merge(views, by_stride(self.out, range(self.out.rank - 1))))


Problem: TypeAlias = (
    Map | Contraction | Filter | Fusion | Transform | Correlation | TriangularSystem
)


def check_in_memory(problem: Problem) -> None:
    """The libraries read plain memory, so only an expression can have the other kinds of view."""
    if not isinstance(problem, Map | Fusion):
        epilogue = () if isinstance(problem, TriangularSystem) else problem.expression.views
        for view in problem.inputs[: len(problem.inputs) - len(epilogue)]:
            if type(view) is not View:
                raise ArgumentTypeError(
                    f"operand {view.buffer} is an iota or a padded view, which only a function or "
                    "an epilogue can read; use fused, or make an array of it with "
                    "elementwise(lambda v: v, operand)"
                )


def least_bytes(problem: Problem) -> int:
    """Each input read once and the output written once."""
    outs = problem.outs if isinstance(problem, Fusion) else (problem.out,)
    return sum(view.nbytes for view in (*set(problem.inputs), *outs))


def in_place(problem: Problem, buffers: frozenset[int]) -> Problem | None:
    """The problem in which `buffers` start where `out` does, if each element is its own input."""
    out = problem.out

    def is_out(view: View) -> bool:
        return type(view) is View and coincide(view, out, 0)

    if isinstance(problem, Fusion):
        is_same = all(is_out(view) for view in problem.inputs if view.buffer in buffers)
        return problem if is_same and problem.may_overwrite(-1) else None

    def shared(view: View) -> View:
        return replace(view, buffer=out.buffer) if view.buffer in buffers and is_out(view) else view

    changed: Problem
    if isinstance(problem, TriangularSystem):
        changed = replace(problem, b=shared(problem.b))
    else:
        changed = replace(problem, expression=problem.expression.with_views(shared))
    return None if any(view.buffer in buffers for view in changed.inputs) else changed
