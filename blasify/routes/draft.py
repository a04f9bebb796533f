"""A plan under construction: its steps so far, and the workspace that they hold."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from blasify.problems.dtypes import DType
from blasify.problems.fusion import Fusion
from blasify.problems.layout import (
    ALIGNMENT_BYTES,
    WORKSPACE,
    Shape,
    View,
    by_stride,
    dense_strides,
    round_up,
)
from blasify.problems.problem import Map, Problem
from blasify.routes import costs
from blasify.steps import Plan, Step
from blasify.steps.products import BlasStep, Gemm, Split
from blasify.steps.transforms import Fft, FusedFilter
from blasify.target import Target


@dataclass(frozen=True)
class Search:
    """The terms on which plans are wanted."""

    target: Target
    rank: Callable[[Problem, "Search"], list[Plan]]
    route: str | None = None
    workspace_limit: int | None = None
    reserved_bytes: int = 0  # workspace that an enclosing plan is using


class Draft:
    def __init__(self, search: Search) -> None:
        self.search = search
        self.steps: list[Step] = []
        self.used_bytes = self.peak_bytes = search.reserved_bytes

    def add(self, step: Step) -> None:
        self.steps.append(step.simplified() if isinstance(step, Map) else step)

    def temporary(self, shape: Shape, dtype: DType, strides: Shape | None = None) -> View:
        strides = dense_strides(shape) if strides is None else strides
        view = View(WORKSPACE, dtype, shape, strides, round_up(self.used_bytes, ALIGNMENT_BYTES))
        self.used_bytes = max(self.used_bytes, view.span[1])
        self.peak_bytes = max(self.peak_bytes, self.used_bytes)
        return view

    def packed(self, view: View, order: Sequence[int], dtype: DType | None = None) -> View:
        """A dense copy of `view` with its axes in `order`. Broadcast axes stay broadcast."""
        source = view.compact()
        strides = dense_strides(source.shape, order)
        copy = self.temporary(source.shape, view.dtype if dtype is None else dtype, strides)
        self.add(Map.copy(source, copy))
        return copy.broadcast(view.shape)

    @contextmanager
    def staging(self, problem: Fusion) -> Iterator[Fusion]:
        """Gives `problem` with a temporary for each staged out, and copies those afterwards."""
        outs = list(problem.outs)
        for number in sorted(problem.staged):
            out = outs[number]
            strides = dense_strides(out.shape, by_stride(out, range(out.rank)))
            outs[number] = self.temporary(out.shape, out.dtype, strides)
        yield replace(problem, outs=tuple(outs))
        for number in sorted(problem.staged):
            self.add(Map.copy(outs[number], problem.outs[number]))

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Temporaries made inside are free for reuse afterwards."""
        before = self.used_bytes
        yield
        self.used_bytes = before

    def inner(self, route: str | None) -> Search:
        """The search for a part of this plan."""
        return replace(self.search, route=route, reserved_bytes=self.used_bytes)

    def include(self, plan: Plan) -> None:
        self.steps += plan.steps
        self.peak_bytes = max(self.peak_bytes, plan.workspace_bytes)

    def solve(self, problem: Problem, route: str | None = None) -> None:
        """Adds the best plan for a smaller problem."""
        search = self.inner(route)
        self.include(search.rank(problem, search)[0])

    def finish(self) -> Plan:
        blas, cufft, cufftdx = (
            any(isinstance(step, kind) for step in self.steps)
            for kind in (BlasStep, Fft, FusedFilter)
        )
        route = "cublas" if blas else "fused"
        if any(isinstance(s, Split) or (isinstance(s, Gemm) and s.emulated) for s in self.steps):
            route = "split"
        if cufft and not cufftdx:
            route = "cufft"
        seconds = costs.plan_seconds(self.steps, self.search.target)
        return Plan(route, tuple(self.steps), self.peak_bytes, seconds)
