"""A request, planned and compiled for operands of particular layouts on one device."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from blasify import arrays, backends
from blasify.arrays import numpy_kind
from blasify.arrays.kind import Kind, Signature, Spec
from blasify.arrays.scalars import ScalarSpec
from blasify.backends import Executable
from blasify.backends import current as current
from blasify.backends.cuda import streams
from blasify.errors import (
    ArgumentError,
    CaptureError,
    OutOfMemoryError,
    ScalarOverflowError,
    UnavailableError,
)
from blasify.operations import shortage
from blasify.operations.request import Operand, Request
from blasify.planning import planner, tuning, wisdom
from blasify.problems import dtypes
from blasify.problems.formula import Bound
from blasify.problems.layout import OUT, Scalar, View, by_stride, dense_strides
from blasify.problems.problem import Problem, in_place
from blasify.steps import Plan


class Options(NamedTuple):
    tune: bool = False
    workspace_limit: int | None = None


class Solution(NamedTuple):
    plan: Plan
    executable: Executable
    allocate_workspace: Callable[[], tuple[Any, int]] | None
    is_tuned: bool
    task: tuple[Problem, bool]  # what it solves, and whether `out` overlaps the inputs


class Call:
    def __init__(
        self,
        request: Request,
        signatures: Sequence[Signature],
        out_signature: Signature | None,
        values: list[Any],
        options: Options,
        like: "Call | None" = None,
    ) -> None:
        """`like` lends its solution, if it has the same problem."""
        self.specs = [arrays.describe(signature) for signature in signatures]
        out_spec = None if out_signature is None else _out_spec(out_signature)
        self.kind, self.device_index = _place(self.specs, out_spec)
        operands = [operand_of(number, spec) for number, spec in enumerate(self.specs)]
        out = None if out_spec is None else _view(OUT, out_spec)
        pose, self._route, *settings = request
        self.problem, self.title, self._bounds, shape = pose(operands, out, *settings)

        self.device = backends.device(self.device_index)
        self._options = options
        self.stream = self.kind.stream_getter(self.device_index)
        out = self.problem.out
        self._spans = {v.buffer: v.span for v in (*operands, out) if isinstance(v, View)}
        # An operand overlaps `out` when its address, less that of `out`, is strictly within these.
        self._overlaps = [
            (buffer, out.span[0] - self._spans[buffer][1], out.span[1] - self._spans[buffer][0])
            for buffer in sorted(
                {view.buffer for view in self.problem.inputs if view.size and out.size}
            )
        ]
        self.shape = out.shape if shape is None else shape
        is_plain = shape is not None or out.varying == sorted(out.varying)
        strides = dense_strides(self.shape, None if is_plain else by_stride(out, range(out.rank)))
        self.allocate = self.kind.allocator(self.device_index, out.dtype, self.shape, strides)
        self._is_scalar = out.rank == 0
        self._aliased: dict[frozenset[int] | None, Solution] = {}
        self._leaner: dict[tuple[tuple[Problem, bool], int], Solution] = {}
        check_bounds(self._bounds, values)
        self._keeps_memory = self.device_index != backends.HOST and not self.kind.knows_graphs
        self.solution: Solution
        if like and (like.problem, like.kind) == (self.problem, self.kind):
            self.solution = like.solution
        else:
            self.solution = self._solve(self.problem, False, values)

    def run(self, values: list[Any], out: Any) -> Any:
        """`values` are the operands' addresses and numbers, then the address of `out` if given."""
        if self.device.enter():
            try:
                return self.run(values, out)
            finally:
                self.device.leave()
        if self._bounds:
            check_bounds(self._bounds, values)
        solution = self.solution
        if out is None:
            try:
                result, address = self.allocate()
            except self.kind.allocation_errors:
                result, address = shortage.result(self)
            values.append(address)
        else:
            result, address = out, values[-1]
            for buffer, low, high in self._overlaps:
                if low < values[buffer] - address < high:
                    solution = self.solution_for(values)
                    break
            self.kind.written(out)
        stream = self.stream()
        if solution.allocate_workspace is None:
            values.append(0)
        else:
            # Freed on return. The allocator reuses it only for later work on this stream.
            solution, _workspace, address = self._workspace(solution, values, stream)
            values.append(address)
        try:
            solution.executable.run(values, stream)
        except OutOfMemoryError:  # from a library's plan, which is made before any step runs
            shortage.retried(self, partial(solution.executable.run, values, stream))
        return self.kind.as_result(result) if self._is_scalar and out is None else result

    def _workspace(
        self, solution: Solution, values: list[Any], stream: int
    ) -> tuple[Solution, Any, int]:
        assert solution.allocate_workspace is not None
        capture = self.device.capture(stream) if self._keeps_memory else None
        if capture is not None:
            address, nbytes = capture.workspaces.get(streams.identity(stream), (0, 0))
            if nbytes >= solution.executable.workspace_bytes:
                return solution, None, address
        try:
            memory, address = solution.allocate_workspace()
        except self.kind.allocation_errors:
            solution, memory, address = shortage.workspace(self, solution, values)
        if capture is not None:
            capture.keep(memory)
            nbytes = solution.executable.workspace_bytes
            capture.workspaces[streams.identity(stream)] = address, nbytes
        return solution, memory, address

    def keep_for_graph(self, temporary: Any) -> None:
        """Its allocator would otherwise give it to someone else, and each replay would write it."""
        with current(self.device):
            if self._keeps_memory and (capture := self.device.capture(self.stream())) is not None:
                capture.keep(temporary)

    def solution_for(self, values: list[Any]) -> Solution:
        """The solution that is right however `out`, the last of `values`, overlaps the rest."""
        gaps = {
            b: values[b] - values[-1]
            for b, low, high in self._overlaps
            if low < values[b] - values[-1] < high
        }
        if not gaps:
            return self.solution
        same = None if any(gaps.values()) else frozenset(gaps)
        if same not in self._aliased:
            shared = None if same is None else in_place(self.problem, same)
            self._aliased[same] = self._solve(shared or self.problem, shared is None, values)
        return self._aliased[same]

    def leaner(self, solution: Solution, values: list[Any], limit: int) -> Solution:
        """One that does what `solution` does in `limit` bytes of workspace, or an ArgumentError."""
        key = solution.task, limit
        if key not in self._leaner:
            self._leaner[key] = self._solve_within(*solution.task, values, Options(False, limit))
        return self._leaner[key]

    def _solve(self, problem: Problem, overlapping: bool, values: list[Any]) -> Solution:
        return self._solve_within(problem, overlapping, values, self._options)

    def _solve_within(
        self, problem: Problem, overlapping: bool, values: list[Any], options: Options
    ) -> Solution:
        attempt = partial(self._search, problem, overlapping, values, options)
        with current(self.device):
            if self.device.capture(self.stream()) is not None:
                raise CaptureError(f"{self.title} has not been planned for these arrays")
            self.device.sweep()
            try:
                return attempt()
            except OutOfMemoryError:
                return shortage.retried(self, attempt)

    def _search(
        self, problem: Problem, overlapping: bool, values: list[Any], options: Options
    ) -> Solution:
        limit = options.workspace_limit
        plans = planner.plans_for(problem, self.device.target, self._route, limit, overlapping)
        terms = f"route={self._route} workspace_limit={limit} overlapping={overlapping}"
        winner = wisdom.recall(problem, self.device, terms, plans) if len(plans) > 1 else None
        if winner is None and options.tune and len(plans) > 1:
            winner = self._measure(list(self._bound(tuning.shortlist(plans), limit)), values)
            if winner is not None:
                wisdom.remember(problem, self.device, terms, winner)
        reasons: list[str] = []
        for plan, executable in self._bound([winner, *plans] if winner else plans, limit, reasons):
            nbytes = executable.workspace_bytes
            allocate = self._bytes_allocator(nbytes) if nbytes else None
            return Solution(plan, executable, allocate, plan is winner, (problem, overlapping))
        raise ArgumentError(
            f"no plan for {self.title} can run: {'; '.join(dict.fromkeys(reasons))}"
        )

    def _bound(
        self, plans: list[Plan], limit: int | None, reasons: list[str] | None = None
    ) -> Iterator[tuple[Plan, Executable]]:
        """Those of `plans` that the device can run, compiled as they are asked for."""
        for plan in plans:
            try:
                executable = self.device.bind(plan, self._spans)
                if limit is not None and executable.workspace_bytes > limit:
                    raise UnavailableError(
                        f"with the libraries' work areas it needs {executable.workspace_bytes} "
                        f"bytes, so raise workspace_limit from {limit}"
                    )
            except UnavailableError as error:
                if reasons is not None:
                    reasons.append(str(error))
            else:
                yield plan, executable

    def _bytes_allocator(self, nbytes: int) -> Callable[[], tuple[Any, int]]:
        return self.kind.allocator(self.device_index, dtypes.UINT8, (nbytes,), (1,))

    def _measure(self, bound: list[tuple[Plan, Executable]], values: list[Any]) -> Plan | None:
        """Times the plans on the caller's inputs, writing to a stand-in for `out`."""
        if not bound:
            return None
        low, high = self.problem.out.span
        sizes = high - low + 32, max(e.workspace_bytes for _, e in bound) + 1
        try:
            (_stand_in, address), (_workspace, workspace) = (
                self._bytes_allocator(nbytes)() for nbytes in sizes
            )
        except self.kind.allocation_errors:
            raise OutOfMemoryError(
                f"{backends.device_name(self.device_index)} is out of memory: tuning {self.title} "
                f"needs {sum(sizes):,} bytes; set a workspace_limit, or leave tune out"
            ) from None
        address += -low + (self.problem.out.residue + low - address) % 16
        trial_values, stream = [*values[: len(self.specs)], address, workspace], self.stream()
        trials = [partial(executable.run, trial_values, stream) for _, executable in bound]
        return bound[tuning.fastest(trials, self.device, stream)][0]


def check_bounds(bounds: Sequence[Bound], values: Sequence[Any]) -> None:
    for buffer, dtype, low, high in bounds:
        if not low <= values[buffer] <= high:
            raise ScalarOverflowError(
                f"the integer {values[buffer]} is outside {dtype}, which holds {low} to {high}; "
                "convert the array to a wider type"
            )


def _out_spec(signature: Signature) -> Spec:
    spec = arrays.describe(signature)
    assert isinstance(spec, Spec)
    if not spec.writeable:
        raise ArgumentError("out is read-only; pass a writeable array, or none")
    return spec


def _view(buffer: int, spec: Spec) -> View:
    if spec.device != backends.HOST and spec.residue % spec.dtype.itemsize:
        raise ArgumentError(
            f"a {spec.dtype} array starts {spec.residue} bytes past a 16-byte boundary, and a GPU "
            f"needs a multiple of {spec.dtype.itemsize}; pass a copy"
        )
    return View(buffer, spec.dtype, spec.shape, spec.strides, base_residue=spec.residue)


def operand_of(number: int, spec: Spec | ScalarSpec) -> Operand:
    return _view(number, spec) if isinstance(spec, Spec) else Scalar(number, spec.dtype, spec.weak)


def _place(specs: Sequence[Spec | ScalarSpec], out: Spec | None) -> tuple[Kind, int]:
    """The library that allocates the result, and the device that all the arrays are on."""
    named = [(f"operand {number}", spec) for number, spec in enumerate(specs)] + [("out", out)]
    present = [(name, spec) for name, spec in named if isinstance(spec, Spec)]
    if not present:
        return numpy_kind.KIND, backends.HOST
    first_name, first = present[0]
    for name, spec in present:
        if spec.device != first.device:
            raise ArgumentError(
                f"{first_name} is on {backends.device_name(first.device)} and {name} is on "
                f"{backends.device_name(spec.device)}; move all the arrays to one device"
            )
        if spec.kind is not first.kind and spec.device != backends.HOST:
            raise ArgumentError(
                f"{first_name} is from {first.kind.name} and {name} is from {spec.kind.name}, "
                "whose streams differ; convert one with from_dlpack, which does not copy"
            )
    return (out or first).kind, first.device
