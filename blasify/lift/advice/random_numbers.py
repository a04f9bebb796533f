"""Generators of random numbers: a state that is scrambled again and again, with no other input."""

from collections.abc import Iterator

from blasify.lift.advice.routine import Finding, Routine
from blasify.lift.advice.sketch import Sketch, changes_in, step_of
from blasify.lift.advice.values import Carried, Number, Operation, Read, Value, arguments_of, parts

RANDOM = Routine(
    "a generator of random numbers",
    "cuRAND's curandGenerateUniform or curandGenerateNormal, or curand_uniform inside a kernel",
    "cupy.random.default_rng or torch.rand",
)

_LEAST_MULTIPLIER = 16807  # that a congruential generator is known to have


def find(sketch: Sketch) -> Iterator[Finding]:
    for loop in sketch.loops:
        for state in (x for x in loop.carried if not x.is_float and step_of(x) is None):
            mixed = _own_parts(state, state.next)
            has_input = any(
                (isinstance(x, Read) and changes_in(loop, x)) or step_of(x) is not None
                for x in mixed
            )
            if not has_input and _scrambles(mixed):
                yield RANDOM, sketch.lines[state.next]


def _own_parts(state: Carried, value: Value) -> list[Value]:
    """Gives what one pass computes it from."""
    found, pending = dict[Value, None](), [value]
    while pending:
        if (one := pending.pop()) not in found:
            found[one] = None
            pending += one.arguments if isinstance(one, Operation) else ()
    return [x for x in found if state in parts([x]) or not isinstance(x, Operation)]


def _scrambles(values: list[Value]) -> bool:
    """Whether they are a congruential step, or shifts both ways with exclusive ors."""
    operators = [x.operator for x in values if isinstance(x, Operation)]
    is_xorshift = operators.count("bitwise_xor") >= 2 and {"left_shift", "right_shift"} <= {
        *operators
    }
    multipliers = [
        abs(x.number)
        for value in values
        for x in arguments_of(value, "multiply")
        if isinstance(x, Number) and not x.is_float
    ]
    is_congruential = any(x >= _LEAST_MULTIPLIER and x % 2 for x in multipliers)
    return "select" not in operators and (is_xorshift or is_congruential)
