"""Tridiagonal solves, by the Thomas algorithm or by cyclic reduction."""

from collections.abc import Iterator
from itertools import combinations

from blasify.lift.advice.routine import Finding, Routine
from blasify.lift.advice.sketch import Sketch, advance, changes_in, step_of
from blasify.lift.advice.values import Loop, Read, Value, arguments_of, factors, parts, summands

TRIDIAGONAL = Routine(
    "a tridiagonal solve",
    "cuSPARSE's cusparseSgtsv2, cusparseSgtsv2StridedBatch or cusparseSgtsvInterleavedBatch",
    "jax.lax.linalg.tridiagonal_solve, or scipy.linalg.solve_banded on a CPU",
)


def find(sketch: Sketch) -> Iterator[Finding]:
    for forward, backward in combinations(sketch.loops[:64], 2):
        is_next = forward.outer == backward.outer
        if is_next and _substitutes(sketch, forward, backward):
            is_factored = all(_has_a_band(sketch, x) for x in (forward, backward))
            if is_factored or _eliminates(sketch, forward):
                yield TRIDIAGONAL, forward.line
    for loop in sketch.loops:
        if _reduces_cyclically(sketch, loop):
            yield TRIDIAGONAL, loop.line


def _recurrences(sketch: Sketch, loop: Loop) -> list[tuple[Value, Value]]:
    """Gives each float that one pass takes from the pass before, with what it hands on."""
    found: list[tuple[Value, Value]] = [(x, x.next) for x in loop.carried if x.is_float]
    writes = [x for x in sketch.writes if x.loops[-1:] == (loop,)]
    reads = [x for x in parts(x.value for x in writes) if isinstance(x, Read)]
    for write in writes:
        step = advance(write.target.index, loop)
        for read in (x for x in reads if step and x.source is write.target.source):
            if (apart := write.target.index - read.index) == step:
                found.append((read, write.value))
            elif apart == step + step:  # it has five diagonals
                return []
    return found


def _computed_from(sketch: Sketch, loop: Loop, value: Value) -> list[Value]:
    """Gives its parts, and those of the elements among them that the same pass has stored."""
    found = parts([value])
    return parts([*found, *(x.value for x in sketch.writes_in(loop) if x.target in found)])


def _eliminates(sketch: Sketch, loop: Loop) -> bool:
    """Whether it has a continued fraction, as in `c[i] = c[i] / (b[i] - a[i] * c[i - 1])`."""
    for before, after in _recurrences(sketch, loop):
        values = _computed_from(sketch, loop, after)
        if any(sign < 0 for x in values for sign, _ in summands(x)) and any(
            before in _computed_from(sketch, loop, divisor)
            for x in values
            for divisor in arguments_of(x, "divide")[1:]
        ):
            return True
    return False


def _has_a_band(sketch: Sketch, loop: Loop) -> bool:
    """Whether it takes away `l[i] * y[i - 1]`, as with factors that were found before. A recursive
    filter's coefficient is the same in every pass."""
    for before, after in _recurrences(sketch, loop):
        taken = parts(x for value in parts([after]) for x in arguments_of(value, "subtract")[1:])
        for sides in (arguments_of(x, "multiply") for x in taken):
            if before in sides and any(
                isinstance(x, Read) and advance(x.index, loop) and not sketch.writes_to(x.source)
                for x in sides
            ):
                return True
    return False


def _substitutes(sketch: Sketch, forward: Loop, loop: Loop) -> bool:
    """Whether it runs back over what `forward` stored, as in `x[i] = d[i] - c[i] * x[i + 1]`."""
    steps = {x.target.source: advance(x.target.index, forward) for x in sketch.writes_in(forward)}
    for before, after in _recurrences(sketch, loop):
        values = parts([after])
        is_linear = any(before in arguments_of(x, "multiply") for x in values)
        if is_linear and any(
            isinstance(x, Read)
            and steps.get(x.source)
            and advance(x.index, loop) == -steps[x.source]
            for x in values
        ):
            return True
    return False


def _reduces_cyclically(sketch: Sketch, loop: Loop) -> bool:
    """Whether, at a gap that grows, `b[i]` loses one quotient by each of its two neighbours."""
    if not any(not x.is_float and step_of(x) is None for x in loop.carried):
        return False
    writes = sketch.writes_in(loop)
    for write in writes if len({x.target.source for x in writes}) >= 4 else ():
        divisors = {
            x
            for sign, term in summands(write.value)
            for x in factors(term)[1]
            if sign < 0 and isinstance(x, Read) and x.source is write.target.source
        }
        if sum(changes_in(loop, x) for x in divisors - {write.target}) >= 2:
            return True
    return False
