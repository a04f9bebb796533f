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
from blasify.operations import adapters, dispatch, recipes, replay, windows
from blasify.operations.call import Call, Options, Solution
from blasify.operations.dispatch import Dispatcher, Intercept
from blasify.operations.recipes import Recipe
from blasify.operations.request import Request
from blasify.problems import dtypes
from blasify.problems.problem import least_bytes
from blasify.steps import Plan

_MOST_PRINTED_STEPS = 24
_NUMBER = "a number"


class _RecipeDispatcher(Dispatcher):
    """Plans again for other strides or alignments, and refuses other shapes, dtypes or devices."""

    def __init__(self, recipe: Recipe, tune: bool) -> None:
        super().__init__()
        self.recipe, self.options = recipe, Options(tune, recipe.workspace_limit)
        self.first: Call | None = None
        self.held: dict[Plan, object] = {}  # so that no cache's eviction makes it plan again

    def plan(
        self, request: Request, specs: list[AnySpec], outs: list[Spec], values: list[Any]
    ) -> Call:
        made, given = (
            [(number, _summary(x)) for number, x in enumerate(each)]
            for each in (self.recipe.specs, specs)
        )
        if request != self.recipe.request:  # another formula may bring in other numbers
            made, given = ([x for x in each if x[1] != _NUMBER] for each in (made, given))
        for (_, old), (number, new) in zip(made, given, strict=False):
            if old != new:
                raise ArgumentError(
                    f"operand {number} is {new} and the plan was made for {old}; make "
                    "another plan, or call the operation itself"
                )
        like = self.first if request == self.recipe.request else None
        call = Call(request, specs, outs, values, self.options, like)
        if self.first is None:
            self.first = call
        self.hold(call, call.solution)
        return call

    def hold(self, call: Call, solution: Solution) -> None:
        if solution.executable.resources is not None:
            with current(call.device):
                self.held[solution.plan] = solution.executable.resources(call.stream())


def _PlanDispatcher(*state: Any) -> tuple[Any, ...]:
    """Pickles from blasify 0.1.0 call this with their options and the key of their call."""
    return state


def _summary(spec: Any) -> str:
    if not isinstance(spec, Spec):
        return f"iota {spec.dtype}{list(spec.shape)}" if hasattr(spec, "shape") else _NUMBER
    name = dtypes.name(dtypes.unconjugated(spec.dtype))
    return f"{name}{list(spec.shape)} on {backends.device_name(spec.device)}"


class PlannedOperation:
    """What `plan` returns. Call it with the operation's arrays and numbers, in order."""

    _window: Any  # held, so that it is not copied to the device again

    def __init__(self, recipe: Recipe, tune: bool = False) -> None:
        """It plans when it is first used."""
        self._recipe, self._dispatcher = recipe, _RecipeDispatcher(recipe, tune)
        self._arity, self._request = recipe.arity, recipe.request if recipe.is_direct else None
        self._run = self._dispatcher.run
        self._entry: Callable[..., Any] = self._dispatch

    @classmethod
    def _of(
        cls,
        operation: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        options: Options,
    ) -> "PlannedOperation":
        out = adapters.hooks.for_planning(kwargs.pop("out", None))
        leading = args[:1] if args and (isinstance(args[0], str) or callable(args[0])) else ()
        arity = len(args) - len(leading)
        request, operands = operation(*args, out=Intercept(), **kwargs)
        # With no function to trace again, and no option that is an operand, the request stands.
        is_direct = len(operands) == arity and not any(map(callable, [*leading, *kwargs.values()]))
        if any(adapters.is_lazy(adapters.raw(operand)) for operand in operands):
            raise ArgumentTypeError(
                "a plan is for arrays in memory and an operand is a Dask array; call the "
                "operation itself, or plan for one chunk and pass that to dask.array.map_blocks"
            )
        operands = list(map(adapters.hooks.for_planning, operands))
        operands = recipes.with_windows_placed(request, operands)
        window = [operands[number] for number in recipes.window_numbers(request)]
        outs = [] if out is None else [out]
        operands = dispatch.readable(operands, outs)
        specs: Any = (list(map(arrays.spec_of, each)) for each in (operands, outs))
        tune, limit = options
        self = cls(
            Recipe(operation, leading, kwargs, arity, is_direct, limit, request, *specs), tune
        )
        self._window = window
        self._call, values = self._dispatcher.prepare(request, operands, out)
        self._solution = self._call.solution_for(values, out is not None)
        self._dispatcher.hold(self._call, self._solution)
        if is_direct:
            self._entry = replay.shortened(self._dispatch, self._call, operands, out)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # Tuning is not repeated. Where the cache folder is shared, its winner is found again.
        return plan, (recipes.to_data(self._recipe),)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Reads a pickle from blasify 0.1.0."""
        options, (request, *signatures, out) = state["_dispatcher"]
        call = (state[name] for name in ("_operation", "_leading", "_kwargs", "_count"))
        settings = state["_request"] is not None, options.workspace_limit, request
        specs = [list(map(arrays.describe, each)) for each in (signatures, [out] if out else [])]
        PlannedOperation.__init__(self, Recipe._make((*call, *settings, *specs)))

    @cached_property
    def _call(self) -> Call:
        *_, request, specs, outs = self._recipe
        return self._dispatcher.plan(request, specs, outs, [0] * len(specs))

    @cached_property
    def _solution(self) -> Solution:
        return self._call.solution

    if TYPE_CHECKING:

        def __call__(self, *args: Any, out: Any = None) -> Any: ...

    else:
        __call__ = property(attrgetter("_entry"))  # one Python frame fewer in every call

    def _dispatch(self, *args: Any, out: Any = None) -> Any:
        if len(args) != self._arity:
            raise ArgumentTypeError(
                f"the plan got {len(args)} arguments and takes {self._arity}: the arrays and "
                "numbers that it was made with, in order"
            )
        if self._request is not None:
            return self._run(self._request, args, out)
        operation, leading, kwargs = self._recipe[:3]
        request, operands = operation(*leading, *args, out=Intercept(), **kwargs)
        return self._run(request, operands, out)

    @property
    def route(self) -> str:
        """ "cublas", "split", "cufft" or "fused"."""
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
    is_ours = inspect.isfunction(function) and function.__module__ == "blasify"
    return is_ours and "out" in inspect.signature(function).parameters


def _is_option(parameter: inspect.Parameter) -> bool:
    """Released plans of `tensordot` and `transpose` take `axes` at each call."""
    return parameter.default is not parameter.empty and parameter.name != "axes"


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
    if isinstance(operation, dict) and "format" in operation:  # from a pickle
        return PlannedOperation(recipes.from_data(operation))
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
    # An option that could have been given by position is no argument of the plan's calls.
    options = [n for n in bound.arguments if _is_option(bound.signature.parameters[n])]
    kwargs = {name: bound.arguments.pop(name) for name in options}
    limit = None if workspace_limit is None else int(workspace_limit)
    return PlannedOperation._of(operation, bound.args, kwargs, Options(bool(tune), limit))


def clear_caches() -> None:
    """Frees the plans, cuFFT plans and windows that this process holds. The disk cache stays."""
    dispatch.DEFAULT.clear()
    windows.clear()
    for device in backends.devices_in_use():
        with current(device):
            device.clear_caches()
