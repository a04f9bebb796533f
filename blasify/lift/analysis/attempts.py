"""Executes a kernel again with a loop unrolled, or a load set aside, until that is of no help."""

from collections.abc import Callable
from typing import TypeVar

from blasify.errors import CannotRewrite
from blasify.lift.analysis import loops
from blasify.lift.analysis.execution import Execution
from blasify.lift.analysis.hazards import Race
from blasify.lift.analysis.recurrences import MOST_UNROLLED
from blasify.lift.symbolic import terms

Result = TypeVar("Result")
Run = TypeVar("Run", bound=Execution)

_MOST_STEPS = 45_000
_MOST_RACING = 4  # loads, as of the halo on each side of a tile


def execute(
    make: Callable[[dict[int, CannotRewrite]], Run], finish: Callable[[Run], Result]
) -> Result:
    """`finish` of a new execution. If a load races, it is tried again with that value unknown."""
    racing: dict[object, Race] = {}
    with terms.allowance(_MOST_STEPS):
        while True:
            try:
                return _execute(make, finish, racing)
            except CannotRewrite as error:
                load = error.load if isinstance(error, Race) else None
                if load is None or load in racing or len(racing) == _MOST_RACING:
                    raise next(iter(racing.values()), error) from None
                assert isinstance(error, Race)
                racing[load] = error


def _execute(
    make: Callable[[dict[int, CannotRewrite]], Run],
    finish: Callable[[Run], Result],
    racing: dict[object, Race],
) -> Result:
    """It starts again each time that it is asked to unroll a loop."""
    unrolled: dict[int, CannotRewrite] = {}
    while True:
        execution = make(unrolled)
        execution.racing = racing
        try:
            return finish(execution)
        except (terms.TooComplex, RecursionError) as error:
            reason = getattr(error, "reason", "it nests too deeply")
            if not unrolled:
                raise CannotRewrite(reason, execution.line) from None
            limit = "Unrolling the loop takes more steps than the analysis allows"
            raise loops.with_reason(next(reversed(unrolled.values())), limit) from None
        except CannotRewrite as error:
            cause = execution.as_retry(error)
            if not isinstance(cause, loops.Recurrence) or cause.loop in unrolled:
                raise error from None
            if (passes := execution.passes.get(cause.loop, 0)) > MOST_UNROLLED:
                limit = f"The loop has {passes:,} passes, and is too long to unroll"
                raise loops.with_reason(cause, limit) from None
            unrolled[cause.loop] = cause
