"""A request, planned and compiled for operands of particular layouts on one device."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from blasify import backends
from blasify.arrays import AnySpec, numpy_kind
from blasify.arrays.kind import Kind, Spec
from blasify.arrays.scalars import ScalarSpec
from blasify.backends import Executable, Runner, current
from blasify.backends.cuda import streams
from blasify.cache import Cache
from blasify.errors import (
    ArgumentError,
    CaptureError,
    OutOfMemoryError,
    ScalarOverflowError,
    UnavailableError,
)
from blasify.operations import aliasing, shortage
from blasify.operations.aliasing import Gap, Task
from blasify.operations.request import Operand, Posed, Request
from blasify.planning import planner, tuning, wisdom
from blasify.problems import dtypes
from blasify.problems.formula import Bound
from blasify.problems.fusion import Fusion
from blasify.problems.layout import OUT, Scalar, Shape, View, by_stride, dense_strides
from blasify.problems.problem import Map
from blasify.steps import Plan

MOST_ARRANGEMENTS = 256


class Options(NamedTuple):
    tune: bool = False
    workspace_limit: int | None = None


class Outs(tuple[Any, ...]):
    """As `out`, it is an array for each result, or empty. The results then come as a tuple."""


class Solution(NamedTuple):
    plan: Plan
    executable: Executable
    allocate_workspace: Callable[[], tuple[Any, int]] | None
    is_tuned: bool
    task: Task


class Call:
    """Its values are the operands' addresses and numbers, and then the address of each out."""

    def __init__(
        self,
        request: Request,
        specs: Sequence[AnySpec],
        out_specs: Sequence[Spec],
        values: list[Any],
        options: Options,
        like: "Call | None" = None,
        relations: Sequence[int] | None = None,
    ) -> None:
        """`like` lends its solution, if it has the same problem. `prepared` has `relations`."""
        self.specs, self._out_specs = specs, out_specs
        self.kind, self.device_index = _place(specs, out_specs)
        self.problem, self.title, self.bounds, shape = posed(request, specs, out_specs)
        self._route, self._options = request[1], options
        self.device = backends.device(self.device_index)
        self.stream = self.kind.stream_getter(self.device_index)
        self._written = self.kind.written if relations is None else id

        outs, out = aliasing.outs_of(self.problem), self.problem.out
        inputs = sorted({view.buffer for view in self.problem.inputs if view.load_bytes})
        self._spans = {v.buffer: v.span for v in outs}
        self._spans |= {n: s.view(n).span for n, s in enumerate(specs) if isinstance(s, Spec)}
        buffers = [view.buffer for view in outs]
        self._pairs = aliasing.pairs_to_test(buffers, inputs, self._spans, relations)
        self._proved = aliasing.proved_gaps(self.problem, relations or ())
        self._twins = aliasing.twins(self.problem)
        self.shape = out.shape if shape is None else shape
        if not out_specs:
            self.allocate = self._allocator(out, shape)
            self._allocate_others = [
                self.kind.allocator(self.device_index, view.dtype, own, dense_strides(own))
                for view, own in zip(outs[:-1], getattr(self.problem, "shapes", ()), strict=False)
            ]
        self._is_scalar = out.rank == 0
        self._by_gaps = Cache[tuple[tuple[Gap, ...], bool], Solution](MOST_ARRANGEMENTS)
        self._leaner: dict[tuple[Task, int], Solution] = {}
        check_bounds(self.bounds, values)
        self._keeps_memory = self.device_index != backends.HOST and not self.kind.knows_graphs
        task = aliasing.task_for(self.problem, self._proved)
        self.solution: Solution
        if like and (like.solution.task, like.kind) == (task, self.kind):
            self.solution = like.solution
        else:
            self.solution = self._solve(task, values, options)
        self._by_task = {task: self.solution}

    def _allocator(self, out: View, shape: Shape | None) -> Callable[[], tuple[Any, int]]:
        """The result is C-contiguous with `shape`, or else laid out as `out` is."""
        is_plain = shape is not None or out.varying == sorted(out.varying)
        shape = out.shape if shape is None else shape
        strides = dense_strides(shape, None if is_plain else by_stride(out, range(out.rank)))
        return self.kind.allocator(self.device_index, out.dtype, shape, strides)

    def run(self, values: list[Any], out: Any) -> Any:
        """`values` lacks the address of an out that is not given."""
        if self.device.enter():
            try:
                return self.run(values, out)
            finally:
                self.device.leave()
        if self.bounds:
            check_bounds(self.bounds, values)
        solution = self.solution
        if out is None:
            try:
                result, address = self.allocate()
            except self.kind.allocation_errors:
                result, address = shortage.result(self, self.allocate)
            values.append(address)
        elif type(out) is Outs:
            return self._run_all(values, out)
        else:
            result = out
            for a, b, low, high in self._pairs:
                if low < values[b] - values[a] < high:
                    solution = self.solution_for(values)
                    break
            self._written(out)
        if self._twins and solution is self.solution:
            solution = self.solution_for(values, out is not None)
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

    def _run_all(self, values: list[Any], outs: Outs) -> tuple[Any, ...]:
        if outs:
            self.run(values, outs[-1])
            for out, spec in zip(outs[:-1], self._out_specs, strict=False):
                spec.kind.written(out)
            return outs
        others = []
        for allocate in self._allocate_others:
            try:
                array, address = allocate()
            except self.kind.allocation_errors:
                array, address = shortage.result(self, allocate)
            others.append(array)
            values.append(address)
        last = self.run(values, None)
        return tuple(map(self.kind.as_result, (*others, last)))

    def on_addresses(self) -> Callable[[list[Any]], object]:
        """Gives `run` for outs that are only addresses, without the steps that it does not need."""
        executable = self.solution.executable
        if self._pairs or self.bounds or executable.workspace_bytes or executable.freeze is None:
            return partial(self.run, out=True)
        return self.launcher(executable.run)

    def launcher(self, launch: Runner) -> Callable[[list[Any]], None]:
        """Runs a kernel that has no workspace on the call's device and current stream."""
        device, stream = self.device, self.stream
        enter = device.enter

        def run(values: list[Any]) -> None:
            values.append(0)
            entered = enter()
            try:
                launch(values, stream())
            finally:
                if entered:
                    device.leave()

        return run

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

    def solution_for(self, values: list[Any], has_out: bool = True) -> Solution:
        """Gives the solution that is right however the outs among `values` overlap the rest, and
        that is the quickest if two factors are one array."""
        gaps = tuple(
            [
                (a, b, gap)
                for a, b, low, high in (self._pairs if has_out else ())
                if low < (gap := values[b] - values[a]) < high
            ]
        )
        key = gaps, self._twins is not None and values[self._twins[0]] == values[self._twins[1]]
        solution = self._by_gaps.get(key)
        if solution is None:
            try:
                solution = self._by_gaps.add(key, self._arranged(*key, values))
            except CaptureError:  # the plan for two arrays serves one as well
                solution = self._arranged(gaps, False, values)
        return solution

    def _arranged(self, gaps: Sequence[Gap], are_twins: bool, values: list[Any]) -> Solution:
        task = aliasing.task_for(self.problem, [*self._proved, *gaps])
        task = aliasing.as_twins(task) if are_twins else task
        if task not in self._by_task:
            self._by_task[task] = self._solve(task, values, self._options)
        return self._by_task[task]

    def leaner(self, solution: Solution, values: list[Any], limit: int) -> Solution:
        """One that does what `solution` does in `limit` bytes of workspace, or an ArgumentError."""
        key = solution.task, limit
        if key not in self._leaner:
            self._leaner[key] = self._solve(solution.task, values, Options(False, limit))
        return self._leaner[key]

    def _solve(self, task: Task, values: list[Any], options: Options) -> Solution:
        attempt = partial(self._search, task, values, options)
        with current(self.device):
            if self.device.capture(self.stream()) is not None:
                raise CaptureError(f"{self.title} has not been planned for these arrays")
            self.device.sweep()
            try:
                return attempt()
            except OutOfMemoryError:
                return shortage.retried(self, attempt)

    def _search(self, task: Task, values: list[Any], options: Options) -> Solution:
        (problem, overlapping), limit = task, options.workspace_limit
        propose = partial(
            planner.plans_for, problem, self.device.target, self._route, limit, overlapping
        )
        terms = f"route={self._route} workspace_limit={limit} overlapping={overlapping}"
        has_choice = not isinstance(problem, Map | Fusion)
        winner = None
        if has_choice and (options.tune or wisdom.knows(problem, self.device, terms)):
            plans = propose()
            winner = wisdom.recall(problem, self.device, terms, plans)
            if winner is None and options.tune and len(plans) > 1:
                winner = self._measure(list(self._bound(tuning.shortlist(plans), limit)), values)
                if winner is not None:
                    wisdom.remember(problem, self.device, terms, winner)

        def ranked() -> Iterator[Plan]:
            yield (first := winner or propose(True)[0])
            yield from (plan for plan in propose() if plan != first)

        reasons: list[str] = []
        for plan, executable in self._bound(ranked(), limit, reasons):
            nbytes = executable.workspace_bytes
            allocate = self._bytes_allocator(nbytes) if nbytes else None
            return Solution(plan, executable, allocate, plan is winner, task)
        raise ArgumentError(
            f"no plan for {self.title} can run: {'; '.join(dict.fromkeys(reasons))}"
        )

    def _bound(
        self, plans: Iterable[Plan], limit: int | None, reasons: list[str] | None = None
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


def posed(request: Request, specs: Sequence[AnySpec], outs: Sequence[Spec]) -> Posed:
    """The last out is the pose's `out`, and any others follow its operands."""
    if not all(out.writeable for out in outs):
        raise ArgumentError("out is read-only; pass a writeable array, or none")
    operands = [operand_of(number, spec) for number, spec in enumerate([*specs, *outs[:-1]])]
    pose, _, *settings = request
    return pose(operands, _view(OUT, outs[-1]) if outs else None, *settings)


def _view(buffer: int, spec: Spec) -> View:
    if spec.device != backends.HOST and spec.residue % spec.dtype.itemsize:
        raise ArgumentError(
            f"a {spec.dtype} array starts {spec.residue} bytes past a 16-byte boundary, and a GPU "
            f"needs a multiple of {spec.dtype.itemsize}; pass a copy"
        )
    return spec.view(buffer)


def operand_of(number: int, spec: AnySpec) -> Operand:
    if isinstance(spec, ScalarSpec):
        return Scalar(number, spec.dtype, spec.weak)
    return _view(number, spec) if isinstance(spec, Spec) else spec.view(number)


def _place(specs: Sequence[AnySpec], outs: Sequence[Spec]) -> tuple[Kind, int]:
    """The library that allocates the result, and the device that all the arrays are on."""
    arrays = [(n, spec) for n, spec in enumerate([*specs, *outs]) if isinstance(spec, Spec)]
    if not arrays:
        return numpy_kind.KIND, backends.HOST

    def name(number: int) -> str:
        place = number - len(specs)
        return f"operand {number}" if place < 0 else "out" if len(outs) == 1 else f"out[{place}]"

    lead, first = arrays[0]
    for number, spec in arrays:
        if spec.device != first.device:
            raise ArgumentError(
                f"{name(lead)} is on {backends.device_name(first.device)} and {name(number)} is on "
                f"{backends.device_name(spec.device)}; move all the arrays to one device"
            )
        if spec.kind is not first.kind and spec.device != backends.HOST:
            raise ArgumentError(
                f"{name(lead)} is from {first.kind.name} and {name(number)} is from "
                f"{spec.kind.name}, whose streams differ; convert one with from_dlpack, which does "
                "not copy"
            )
    return (outs[-1] if outs else first).kind, first.device
