"""`plan`: an operation prepared once, to be printed and called many times."""

import inspect
from collections.abc import Callable
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from blasify import arrays, backends
from blasify.arrays import AnySpec
from blasify.arrays.kind import Spec
from blasify.backends import current
from blasify.errors import ArgumentError, ArgumentTypeError
from blasify.operations import adapters, dispatch, replay, windows
from blasify.operations.call import Call, Options, Solution
from blasify.operations.dispatch import Dispatcher, Intercept
from blasify.operations.request import Request
from blasify.problems import dtypes
from blasify.problems.problem import least_bytes
from blasify.steps import Plan

_MOST_PRINTED_STEPS = 24
_NUMBER = "a number"


class _PlanDispatcher(Dispatcher):
    """Plans again for other strides or alignments, and refuses other shapes, dtypes or devices."""

    def __init__(self, options: Options, example: tuple[Any, ...]) -> None:
        """`example` is the key of the call that the plan was made for."""
        super().__init__(options)
        self.example = example
        self.first: Call | None = None
        self.held: dict[Plan, object] = {}  # so that no cache's eviction makes it plan again

    def __reduce__(self) -> tuple[Any, ...]:
        # Tuning is not repeated. Where the cache folder is shared, its winner is found again.
        return _PlanDispatcher, (self.options._replace(tune=False), self.example)

    def plan(
        self, request: Request, specs: list[AnySpec], outs: list[Spec], values: list[Any]
    ) -> Call:
        made, given = (
            [(number, _summary(x)) for number, x in enumerate(each)]
            for each in (list(map(arrays.describe, self.example[1:-1])), specs)
        )
        if request != self.example[0]:  # another formula may bring in other numbers
            made, given = ([x for x in each if x[1] != _NUMBER] for each in (made, given))
        for (_, old), (number, new) in zip(made, given, strict=False):
            if old != new:
                raise ArgumentError(
                    f"operand {number} is {new} and the plan was made for {old}; make "
                    "another plan, or call the operation itself"
                )
        like = self.first if request == self.example[0] else None
        call = Call(request, specs, outs, values, self.options, like)
        if self.first is None:
            self.first = call
        self.hold(call, call.solution)
        return call

    def hold(self, call: Call, solution: Solution) -> None:
        if solution.executable.resources is not None:
            with current(call.device):
                self.held[solution.plan] = solution.executable.resources(call.stream())


def _summary(spec: Any) -> str:
    if not isinstance(spec, Spec):
        return f"iota {spec.dtype}{list(spec.shape)}" if hasattr(spec, "shape") else _NUMBER
    return f"{dtypes.name(spec.dtype)}{list(spec.shape)} on {backends.device_name(spec.device)}"


class PlannedOperation:
    """What `plan` returns. Call it with the operation's arrays and numbers, in order."""

    def __init__(
        self,
        operation: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        options: Options,
    ) -> None:
        out = kwargs.pop("out", None)
        fixed = 1 if args and (isinstance(args[0], str) or callable(args[0])) else 0
        self._operation, self._leading, self._kwargs = operation, args[:fixed], kwargs
        self._count = len(args) - fixed
        request, operands = operation(*args, out=Intercept(), **kwargs)
        # With no function to trace again, and no option that is an operand, the request stands.
        is_direct = len(operands) == self._count and not any(
            map(callable, [*self._leading, *kwargs.values()])
        )
        self._request = request if is_direct else None
        if any(adapters.is_lazy(adapters.raw(operand)) for operand in operands):
            raise ArgumentTypeError(
                "a plan is for arrays in memory and an operand is a Dask array; call the "
                "operation itself, or plan for one chunk and pass that to dask.array.map_blocks"
            )
        operands = [adapters.hooks.for_planning(operand) for operand in operands]
        if kwargs.get("window") is not None:
            self._window = operands[2] = windows.weights(operands[2], operands[1], 0)
        out = adapters.hooks.for_planning(out)
        operands = dispatch.readable(operands, [] if out is None else [out])
        signatures = [arrays.READERS[type(operand)](operand)[0] for operand in operands]
        example = (request, *signatures, None if out is None else dispatch.read_out(out)[0])
        self._dispatcher = _PlanDispatcher(options, example)
        self._call, values = self._dispatcher.prepare(request, operands, out)
        self._solution = self._call.solution if out is None else self._call.solution_for(values)
        self._dispatcher.hold(self._call, self._solution)
        self._run = self._dispatcher.run
        self._entry: Callable[..., Any] = self._dispatch
        if is_direct:
            self._entry = replay.shortened(self._dispatch, self._call, operands, out)

    def __getstate__(self) -> dict[str, Any]:
        """The recipe, with no handle or address. A copy plans when it is first used."""
        names = ("_operation", "_leading", "_kwargs", "_count", "_request", "_dispatcher")
        return {name: getattr(self, name) for name in names}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._run, self._entry = self._dispatcher.run, self._dispatch

    @cached_property
    def _call(self) -> Call:
        request, *signatures, out = self._dispatcher.example
        specs = list(map(arrays.describe, signatures))
        outs: list[Any] = [] if out is None else [arrays.describe(out)]
        return self._dispatcher.plan(request, specs, outs, [0] * len(specs))

    @cached_property
    def _solution(self) -> Solution:
        return self._call.solution

    if TYPE_CHECKING:

        def __call__(self, *args: Any, out: Any = None) -> Any: ...

    else:
        __call__ = property(attrgetter("_entry"))  # one Python frame fewer in every call

    def _dispatch(self, *args: Any, out: Any = None) -> Any:
        if len(args) != self._count:
            raise ArgumentTypeError(
                f"the plan got {len(args)} arguments and takes {self._count}: the arrays and "
                "numbers that it was made with, in order"
            )
        if self._request is not None:
            return self._run(self._request, args, out)
        request, operands = self._operation(*self._leading, *args, out=Intercept(), **self._kwargs)
        return self._run(request, operands, out)

    @property
    def route(self) -> str:
        """ "cublas", "cufft" or "fused"."""
        return self._solution.plan.route

    @property
    def workspace_bytes(self) -> int:
        """The temporary memory that each call takes from the arrays' own allocator."""
        return self._solution.executable.workspace_bytes

    @property
    def _least_work(self) -> tuple[int, float]:
        return least_bytes(self._call.problem), self._call.problem.flops

    def __str__(self) -> str:
        call, plan = self._call, self._solution.plan
        problem = call.problem
        operands = [
            f"arg{n} {_summary(spec).split(' on ')[0]}" for n, spec in enumerate(call.specs)
        ]
        steps = [f"  {number:>2}. {step}" for number, step in enumerate(plan.steps, 1)]
        if len(steps) > _MOST_PRINTED_STEPS:
            steps[_MOST_PRINTED_STEPS:] = [
                f"      and {len(steps) - _MOST_PRINTED_STEPS} more steps"
            ]
        chosen = "measured" if self._solution.is_tuned else "chosen by the cost model"
        lines = [
            f"{call.title} on {call.device.target.name}",
            f"  operands: {', '.join(operands)}",
            f"  result: {problem.out.dtype}{list(call.shape)}",
            f"  route: {plan.route} ({chosen})",
            f"  workspace: {self.workspace_bytes:,} bytes",
            "  least work: {:,} bytes moved, {:,.0f} flops".format(*self._least_work),
        ]
        return "\n".join([*lines, *steps])

    __repr__ = __str__


def is_operation(function: Any) -> bool:
    is_ours = inspect.isfunction(function) and function.__module__.startswith("blasify.operations.")
    return is_ours and "out" in inspect.signature(function).parameters


def plan(
    operation: Callable[..., Any],
    *args: Any,
    tune: bool = False,
    workspace_limit: int | None = None,
    **kwargs: Any,
) -> PlannedOperation:
    """Prepares `operation(*args, **kwargs)` without running it or changing any array.

    `tune=True` measures the candidate plans, and stores the winner for later calls and processes.
    `workspace_limit` bounds the temporary memory, in bytes.
    """
    if not is_operation(operation):
        raise ArgumentTypeError(
            f"{operation!r} cannot be planned; pass an operation such as blasify.einsum"
        )
    if workspace_limit is not None and not (
        hasattr(workspace_limit, "__index__") and workspace_limit >= 0
    ):
        raise ArgumentError(
            f"workspace_limit={workspace_limit!r} must be a whole number of bytes from 0, or None"
        )
    if kwargs.get("device") is not None:
        raise ArgumentError(
            f"device={kwargs['device']!r} plans each chunk itself; call the operation directly"
        )
    bound = inspect.signature(operation).bind(*args, **kwargs)
    limit = None if workspace_limit is None else int(workspace_limit)
    return PlannedOperation(operation, bound.args, bound.kwargs, Options(bool(tune), limit))


def clear_caches() -> None:
    """Frees the plans, cuFFT plans and windows that this process holds. The disk cache stays."""
    dispatch.DEFAULT.calls.clear()
    windows.clear()
    for device in backends.devices_in_use():
        with current(device):
            device.clear_caches()
