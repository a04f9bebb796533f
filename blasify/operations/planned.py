"""`plan`: an operation prepared once, to be printed and called many times."""

import inspect
from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from blasify import backends
from blasify.arrays.kind import Spec
from blasify.errors import ArgumentError, ArgumentTypeError
from blasify.operations import dispatch, replay, windows
from blasify.operations.call import Call, Options, current
from blasify.operations.dispatch import Dispatcher, Intercept
from blasify.operations.request import Request
from blasify.problems import dtypes
from blasify.problems.problem import least_bytes

_MOST_PRINTED_STEPS = 24


class _PlanDispatcher(Dispatcher):
    """Plans again for other strides or alignments, and refuses other shapes, dtypes or devices."""

    first: Call | None = None

    def plan(
        self, request: Request, signatures: list[Any], out_signature: Any, values: list[Any]
    ) -> Call:
        if self.first is not None:
            given = (_summary(signature[0].describe(signature)) for signature in signatures)
            for number, (old, new) in enumerate(
                zip(map(_summary, self.first.specs), given, strict=False)
            ):
                if old != new:
                    raise ArgumentError(
                        f"operand {number} is {new} and the plan was made for {old}; make "
                        "another plan, or call the operation itself"
                    )
        return super().plan(request, signatures, out_signature, values)


def _summary(spec: Any) -> str:
    if not isinstance(spec, Spec):
        return "a number"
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
        self._dispatcher = _PlanDispatcher(options)
        operands = dispatch.readable(operands)
        self._call, values = self._dispatcher.prepare(request, operands, out)
        self._dispatcher.first = self._call
        self._solution = self._call.solution if out is None else self._call.solution_for(values)
        self._run = self._dispatcher.run
        self._entry: Callable[..., Any] = self._dispatch
        if is_direct:
            self._entry = replay.shortened(self._dispatch, self._call, operands, out)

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
