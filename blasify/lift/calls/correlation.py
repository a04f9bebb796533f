"""A filter in one to three dimensions, which becomes `correlate` or `pulse_compress`.

y[i] = sum(x[i + k - 2] * h[k] for k < 5 if 0 <= i + k - 2 < n)    ->    correlate(x, h, "same")

Where no mode describes the edges, a long filter takes a padded copy, and a short one has them
cut off before this stage.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from blasify.lift.calls import sliding
from blasify.lift.calls.builder import Destination, flipping, result_of
from blasify.lift.calls.masking import MASK_NOTE
from blasify.lift.calls.model import Correlate, Filter
from blasify.lift.calls.noise import Sensitivity
from blasify.lift.calls.products import conjugate, has_reuse, is_view, split, unconjugated
from blasify.lift.calls.sliding import is_equal
from blasify.lift.symbolic import assumptions, indices, terms, values
from blasify.lift.symbolic.assumptions import example, is_worthwhile, quotient
from blasify.lift.symbolic.indices import both, coefficients, conjuncts, number, of
from blasify.lift.symbolic.sizes import Size
from blasify.lift.symbolic.terms import (
    TRUE,
    Apply,
    Nonneg,
    Reduce,
    Select,
    Stored,
    Term,
    extent,
    in_order,
    variable,
    volume,
)
from blasify.operations.frame import precision
from blasify.problems import dtypes

if TYPE_CHECKING:
    from blasify.lift.calls.scheduling import Schedule

NOTE = (
    "the correlation may be done by FFT, so its rounding error goes by the largest samples nearby, "
    "and one NaN or infinity spreads beyond the taps"
)
_LEAST_TAPS, _LEAST_WORK = 64, 1 << 24  # for an FFT along one axis
_LEAST_AREA = 1 << 10  # and along more
_MOST_ONES = 128  # a larger box is quicker as sums along each axis in turn
_MOST_AXES = 3
_MODES = "valid", "same", "full", "aligned"


class Axis(NamedTuple):
    """The signal is read at `output` + `tap`, and is zero unless that is from `start` to `stop`."""

    output: Term
    tap: Term
    start: Size
    stop: Size

    def is_in(self, mode: str) -> bool:
        count, taps = extent(self.output), extent(self.tap)
        before = {"same": quotient(taps, 2), "full": taps - 1}.get(mode, 0)
        extra = {"valid": taps - 1, "full": 1 - taps}.get(mode, 0)
        pairs = (self.start, before), (self.stop - self.start, count + extra)
        return all(example(a - b) == 0 for a, b in pairs) and all(is_equal(*x) for x in pairs)

    def flipped(self) -> "Axis":
        reach = extent(self.output) + self.tap.high
        return self._replace(start=reach - self.stop, stop=reach - self.start)


class Correlation(NamedTuple):
    signal: Term
    taps: Term
    axes: tuple[Axis, ...]
    mode: str
    backwards: tuple[Term, ...]  # the outputs that these count from the other end
    is_long: bool  # transforms are quicker than the sums

    @property
    def is_shared(self) -> bool:
        """Whether all of the batch has the same taps."""
        return self.taps.free <= {axis.tap for axis in self.axes}

    @property
    def is_direct(self) -> bool:
        """Whether `correlate` can sum it, edges and all."""
        return self.is_shared and self.mode in ("same", "full")


def match(schedule: "Schedule", total: Reduce) -> bool:
    found = read(total)
    return found is not None and (found.is_direct or schedule.bears(Sensitivity.SMOOTH))


def padded(schedule: "Schedule", total: Reduce) -> Term | None:
    """Gives a long filter that may not use an FFT as plain sums over a copy with zeros round it."""
    if total.guard is TRUE or (found := read(total)) is None or match(schedule, total):
        return None
    signal, taps = sorted(split(total.body), key=lambda x: found.axes[0].output not in x.free)
    signal = values.select(total.guard, signal, values.constant(0, total.dtype))
    body = values.apply("multiply", total.dtype, schedule.in_memory(signal), taps)
    schedule.note(MASK_NOTE)
    return values.reduce("add", total.variables, TRUE, body)


def read(total: Reduce) -> Correlation | None:
    """A short filter with no edges is left to `fused`, which has the same kernel."""
    factors = split(total.body)
    if total.operator != "add" or len(total.variables) > _MOST_AXES or total.dtype in dtypes.HALVES:
        return None
    if len(factors) == 1 and total.guard is not TRUE:
        is_small = not is_worthwhile(volume(total.variables) - _MOST_ONES)
        orders = [(factors[0], values.constant(1, total.dtype))] * is_small
    else:
        orders = [
            (a, b) for a, b in itertools.permutations(factors, 2) if b.free >= {*total.variables}
        ]
    for signal, taps in orders:
        for found in _readings(total, signal, taps):
            is_bank = len(found.axes) > 1 and has_reuse(total, factors)
            if found.is_long or (found.is_direct and not is_bank):
                return found
    return None


def _readings(total: Reduce, signal: Term, taps: Term) -> Iterator[Correlation]:
    """Gives the ways in which each summed variable slides along an output, in a known mode."""
    inside, signal = _unmasked(signal)
    inside = both(total.guard, inside)
    both_parts, outputs = Apply(total.dtype, "", (inside, signal)), signal.free - taps.free
    options = [
        [
            (i, k, steps[1])
            for i in in_order(outputs & total.free)
            if (steps := sliding.steps_of(both_parts, i, k)) in ((1, 1), (1, -1)) and steps
        ]
        for k in total.variables
    ]
    for pairs in itertools.product(*options):
        turn = flipping(k for _, k, sign in pairs if sign == -1)
        axes = _bounds([(i, k) for i, k, _ in pairs], turn(inside))
        if len({i for i, _, _ in pairs}) < len(pairs):
            continue
        for is_flipped, mode in itertools.product((False, True), _MODES) if axes else ():
            seen = tuple(axis.flipped() if is_flipped else axis for axis in axes or ())
            if all(axis.is_in(mode) for axis in seen):
                backwards = [v for axis in seen for v in axis[:2]] * is_flipped
                samples, weights = (flipping(backwards)(turn(x)) for x in (signal, taps))
                found = Correlation(samples, weights, seen, mode, tuple(backwards[::2]), False)
                yield found._replace(is_long=_is_long(total, found))
                break
        if inside is not TRUE and inside.free <= {v for x in pairs for v in x[:2]}:
            # Edges that no mode describes are zeros in a copy of the signal.
            whole = tuple(Axis(i, k, 0, extent(i) + k.high) for i, k, _ in pairs)
            padded = turn(_masked(signal, inside))
            found = Correlation(padded, turn(taps), whole, "valid", (), False)
            yield found._replace(is_long=_is_long(total, found))


def _unmasked(factor: Term) -> tuple[Term, Term]:
    """Gives the indices at which it is not simply zero, and what it is there."""
    if factor.op in ("cast", "conjugate"):
        inside, inner = _unmasked(factor.args[0])
        return inside, values.rebuild(factor, [inner])
    if isinstance(factor, Select) and factor.condition.is_index:
        if values.value_of(factor.otherwise) == 0:
            return factor.condition, factor.then
        if values.value_of(factor.then) == 0:
            return indices.negation(factor.condition), factor.otherwise
    return TRUE, factor


def _masked(signal: Term, inside: Term) -> Term:
    if signal.op in ("conjugate", "complex"):
        return values.rebuild(signal, [_masked(x, inside) for x in signal.args])
    return values.select(inside, signal, values.constant(0, signal.dtype))


def _bounds(pairs: Sequence[tuple[Term, Term]], inside: Term) -> list[Axis] | None:
    """Gives None unless each part of `inside` bounds the sum of one pair."""
    axes = {frozenset(x): Axis(*x, 0, extent(x[0]) + x[1].high) for x in pairs}
    for test in conjuncts(inside):
        axis = axes.get(test.free)
        if axis is None or not isinstance(test, Nonneg):
            return None
        weights, constant = coefficients(test.gap), indices.offset(test.gap)
        if weights == dict.fromkeys(test.free, 1):
            axes[test.free] = axis._replace(start=assumptions.greatest(-constant, axis.start))
        elif weights == dict.fromkeys(test.free, -1):
            axes[test.free] = axis._replace(stop=assumptions.least(constant + 1, axis.stop))
        else:
            return None
    return list(axes.values())


def _is_long(total: Reduce, found: Correlation) -> bool:
    taps, signal = volume(total.variables), unconjugated(found.signal)
    if not values.is_float(total.dtype):
        return False
    if len(found.axes) > 1:
        is_served = found.is_shared and found.mode != "aligned"
        return is_served and is_worthwhile(
            taps - _LEAST_AREA, taps * volume(total.free) - _LEAST_WORK
        )
    # Samples that are computed are first stored, which takes more taps to repay.
    least = _LEAST_TAPS if is_view(signal) or signal.op == "complex" else 4 * _LEAST_TAPS
    lengths = (extent(v) - least for v in found.axes[0][:2])
    return is_worthwhile(*lengths, taps * volume(total.free) - _LEAST_WORK)


def store(schedule: "Schedule", total: Reduce, into: Destination) -> None:
    found, builder = read(total), schedule.builder
    assert found is not None
    outputs, counters = [x.output for x in found.axes], [x.tap for x in found.axes]
    for output, tap, start, stop in found.axes:  # none of them is empty
        for size in (output.high, tap.high, stop - start - 1):
            assumptions.assume(size)
    samples = [variable("sample", x.stop - x.start, terms.place_of(x.output)) for x in found.axes]
    shifts = {
        x.output: indices.plus(of(s), x.start) for x, s in zip(found.axes, samples, strict=True)
    }
    signal = values.substitute(found.signal, shifts | dict.fromkeys(counters, number(0)))
    by_fft = found.is_long and schedule.bears(Sensitivity.SMOOTH)
    is_real = total.dtype.kind != "c"
    # `correlate` weighs transforms against direct sums, which are quick if they are real.
    has_choice = is_real and found.is_shared and found.mode != "aligned"
    is_filter = by_fft and len(outputs) == 1 and not has_choice
    signal = schedule.in_memory(signal if is_filter else _as_stored(signal))
    taps = conjugate(schedule.in_memory(found.taps)) if found.taps.free else _ones(schedule, found)

    into, batch = into.flipped(found.backwards), in_order(total.free - set(outputs))
    axes = [*batch, *outputs]
    if is_filter and is_real:
        spectral = result_of(precision(total.dtype))
        into = into.given(Apply(total.dtype, "real", (spectral,)))
    fields = (
        builder.window(signal, [*batch, *samples], [into.target]),
        builder.window(taps, [*batch * is_filter, *counters], [into.target]),
        builder.epilogue(into, axes),
        builder.target(into.target, axes),
        found.mode,
    )
    builder.calls.append(Filter(*fields) if is_filter else Correlate(*fields, not by_fft))
    if by_fft:
        schedule.note(NOTE)
    elif total.guard is not TRUE and found.taps.free and values.is_float(total.dtype):
        schedule.note(MASK_NOTE)


def _as_stored(signal: Term) -> Term:
    """`correlate` converts the samples as it loads them."""
    inner = signal.args[0] if signal.op == "cast" else signal
    return inner if dtypes.promote([inner.dtype, signal.dtype]) == signal.dtype else signal


def _ones(schedule: "Schedule", found: Correlation) -> Stored:
    counters = [axis.tap for axis in found.axes]
    ones = schedule.builder.temporary("ones", found.taps.dtype, counters)
    schedule.builder.compute([(ones, found.taps)], counters)
    return ones
