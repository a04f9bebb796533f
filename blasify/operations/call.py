"""A request, planned and compiled for operands of particular layouts on one device."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from blasify import arrays, backends
from blasify.arrays import numpy_kind
from blasify.arrays.kind import Kind, Signature, Spec
from blasify.arrays.scalars import ScalarSpec
from blasify.backends import Device, Executable
from blasify.errors import ArgumentError, ScalarOverflowError, UnavailableError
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


@contextmanager
def current(device: Device) -> Iterator[None]:
    entered = device.enter()
    try:
        yield
    finally:
        if entered:
            device.leave()


class Call:
    def __init__(
        self,
        request: Request,
        signatures: Sequence[Signature],
        out_signature: Signature | None,
        values: list[Any],
        options: Options,
    ) -> None:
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
        self._allocate = self.kind.allocator(self.device_index, out.dtype, self.shape, strides)
        self._is_scalar = out.rank == 0
        self._aliased: dict[frozenset[int] | None, Solution] = {}
        check_bounds(self._bounds, values)
        with current(self.device):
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
            result, address = self._allocate()
            values.append(address)
        else:
            result, address = out, values[-1]
            for buffer, low, high in self._overlaps:
                if low < values[buffer] - address < high:
                    solution = self.solution_for(values)
                    break
            self.kind.written(out)
        if solution.allocate_workspace is None:
            values.append(0)
        else:
            # Freed on return. The allocator reuses it only for later work on this stream.
            _workspace, address = solution.allocate_workspace()
            values.append(address)
        solution.executable.run(values, self.stream())
        return self.kind.as_result(result) if self._is_scalar and out is None else result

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
            with current(self.device):
                self._aliased[same] = self._solve(shared or self.problem, shared is None, values)
        return self._aliased[same]

    def _solve(self, problem: Problem, overlapping: bool, values: list[Any]) -> Solution:
        limit = self._options.workspace_limit
        plans = planner.plans_for(problem, self.device.target, self._route, limit, overlapping)
        terms = f"route={self._route} workspace_limit={limit} overlapping={overlapping}"
        winner = wisdom.recall(problem, self.device, terms, plans) if len(plans) > 1 else None
        if winner is None and self._options.tune and len(plans) > 1:
            winner = self._measure(list(self._bound(tuning.shortlist(plans))), values)
            if winner is not None:
                wisdom.remember(problem, self.device, terms, winner)
        reasons: list[str] = []
        for plan, executable in self._bound([winner, *plans] if winner else plans, reasons):
            nbytes = executable.workspace_bytes
            allocate = self._bytes_allocator(nbytes) if nbytes else None
            return Solution(plan, executable, allocate, plan is winner)
        raise ArgumentError(
            f"no plan for {self.title} can run: {'; '.join(dict.fromkeys(reasons))}"
        )

    def _bound(
        self, plans: list[Plan], reasons: list[str] | None = None
    ) -> Iterator[tuple[Plan, Executable]]:
        """Those of `plans` that the device can run, compiled as they are asked for."""
        limit = self._options.workspace_limit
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
        _stand_in, address = self._bytes_allocator(high - low + 32)()
        address += -low + (self.problem.out.residue + low - address) % 16
        _workspace, workspace = self._bytes_allocator(
            max(e.workspace_bytes for _, e in bound) + 1
        )()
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
