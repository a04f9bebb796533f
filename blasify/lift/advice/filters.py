"""Recursive filters: linear feedback whose coefficients are the same for every sample."""

from collections.abc import Iterator

from blasify.lift.advice.routine import Finding, Routine
from blasify.lift.advice.sketch import Sketch, advance, changes_in
from blasify.lift.advice.values import Loop, Operation, Read, Value, arguments_of, parts, reads_in

_MOST_LOOPS, _MOST_VALUES = 64, 200
RECURSIVE = Routine(
    "a recursive (IIR) filter",
    "cub::DeviceScan::InclusiveScan on the affine maps of its state",
    "cupyx.scipy.signal.lfilter or sosfilt",
)


def find(sketch: Sketch) -> Iterator[Finding]:
    for loop in sketch.loops[:_MOST_LOOPS]:
        outputs = [
            x for x in sketch.writes if x.loops[-1:] == (loop,) and advance(x.target.index, loop)
        ]
        state: dict[Value, Value] = {x: x.next for x in loop.carried if x.is_float}
        for write in outputs:
            step = advance(write.target.index, loop)
            for x in reads_in(write.value):
                is_own = x.source is write.target.source
                if is_own and write.target.index - x.index in (step, step + step):
                    state[x] = write.value
        fed = {x for x, new in state.items() if x in parts([new])}
        values = parts(state[x] for x in fed)
        if len(values) > _MOST_VALUES:
            continue
        moving = [x for x in values if isinstance(x, Operation) and fed & {*parts([x])}]
        if (
            any(x.operator == "multiply" for x in moving)
            and all(_is_linear(x, loop) for x in moving)
            and any(
                isinstance(x, Read) and x not in state and advance(x.index, loop) for x in values
            )
            and any(fed & {*parts([x.value])} for x in outputs)
        ):
            yield RECURSIVE, loop.line


def _is_linear(value: Operation, loop: Loop) -> bool:
    fixed = arguments_of(value, "multiply") or arguments_of(value, "divide")[1:]
    is_scaled = any(not changes_in(loop, x) for x in fixed)
    return is_scaled or value.operator in ("add", "subtract", "negative")
