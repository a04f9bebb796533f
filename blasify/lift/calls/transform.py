"""A discrete Fourier transform in one to three dimensions, which becomes `fft` or its kin.

y[k] = sum(x[t] * cos(2 * pi * k * t / n) for t < n)
->  y[k] = real(sum(x[t] * Twiddle(k * t / n) for t < n))    ->    fft(x, epilogue=np.real, out=y)
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from blasify.lift.calls.angles import Monomial, monomials
from blasify.lift.calls.builder import Destination
from blasify.lift.calls.model import Fft
from blasify.lift.calls.noise import Sensitivity
from blasify.lift.calls.products import factors_of, is_view, signed, unconjugated, with_sign
from blasify.lift.calls.sliding import is_equal
from blasify.lift.symbolic import assumptions, indices, sizes, terms, values
from blasify.lift.symbolic.assumptions import example, quotient
from blasify.lift.symbolic.indices import of
from blasify.lift.symbolic.sizes import Size
from blasify.lift.symbolic.terms import TRUE, Apply, Reduce, Term, extent, extents, in_order
from blasify.operations.frame import precision
from blasify.problems.dtypes import DType

if TYPE_CHECKING:
    from blasify.lift.calls.scheduling import Schedule

NOTE = (
    "the DFT is done by FFT, whose angles are exact, where the original's are rounded; the "
    "rewrite is the nearer to the true transform"
)
_LEAST_TRANSFORM = 8
_WAVES = "cos", "sin", "cospi", "sinpi"


class Twiddle(Term):
    """This is exp(`sign` * 2 pi i * the sum of frequency * time / length over its axes). Each
    frequency and time is a variable plus a size."""

    dtype: DType
    sign: int
    frequencies: tuple[Term, ...]
    times: tuple[Term, ...]
    lengths: tuple[Size, ...]


class _Axis(NamedTuple):
    frequency: Term
    time: Term
    length: Size
    sign: int


class Transform(NamedTuple):
    """The sum is `sign` times a `part` of that of `signal` * `twiddle`, or else all of that."""

    signal: Term
    twiddle: Twiddle
    part: str
    sign: int


def read(total: Reduce) -> Transform | None:
    factors = factors_of(total)
    if not values.is_float(total.dtype) or total.dtype.itemsize < 4:
        return None
    for place, wave in enumerate(factors):
        signal = values.combine("multiply", factors[:place] + factors[place + 1 :], total.dtype)
        part, sign, angle = _wave(wave)
        axes = _axes(angle, total, signal)
        if axes and len({axis.sign for axis in axes}) == 1:
            turn = axes[0].sign
            if part:  # a forward transform gives both parts, whichever way the angle runs
                sign, turn = -sign * turn if part == "imag" else sign, -1
            else:
                sign, turn = 1, sign * turn
            dtype = precision(total.dtype)
            frequencies, times, lengths, _ = zip(*axes, strict=True)
            twiddle = Twiddle(dtype, turn, frequencies, times, lengths)
            return Transform(signal, twiddle, part, sign)
    return None


def _wave(factor: Term) -> tuple[str, int, Sequence[Monomial]]:
    """Reads `sign` times the real or imaginary part of exp(i * angle), or exp(i * sign * angle)."""
    sign, factor = signed(factor)
    if factor.op == "cast" and values.is_float(factor.args[0].dtype):
        part, inner, angle = _wave(factor.args[0])
        return (part, sign * inner, angle) if part or sign > 0 else ("", 1, [])
    if factor.op in _WAVES:
        angle = monomials(factor.args[0], factor.op.endswith("pi"))
        return "real" if factor.op.startswith("cos") else "imag", sign, angle
    plain = unconjugated(factor)
    if plain.op == "complex" and sign > 0:
        cosine, sine = map(_wave, plain.args)
        angles = cosine[2], [x._replace(scale=-x.scale) for x in cosine[2]]
        if cosine[:2] == ("real", 1) and sine[0] == "imag" and sine[2] in angles:
            return "", sine[1] if plain is factor else -sine[1], sine[2]
    return "", 1, []


def _axes(angle: Sequence[Monomial], total: Reduce, signal: Term) -> list[_Axis] | None:
    """Gives them if each summed variable meets a frequency of its own in the angle."""
    found = [_axis(each, total) for each in angle]
    axes = {axis.frequency.args[0]: axis for axis in found if axis is not None}
    times = {axis.time.args[0] for axis in axes.values()}
    if not len(found) == len(axes) == len(times) == len(total.variables):
        return None
    fits = [
        size
        for frequency, time, length, _ in axes.values()
        for x in (time, frequency)
        for size in (length - 1, length - extent(x.args[0]), x.low + length, length - 1 - x.high)
    ]
    thin = (16 * extent(axis.time.args[0]) - axis.length for axis in axes.values())
    if (
        signal.free >= times
        and signal.free.isdisjoint(axes)
        and assumptions.is_worthwhile(terms.volume(times) - _LEAST_TRANSFORM, *fits, *thin)
        and all(map(assumptions.assume, fits))
    ):
        return [axes[frequency] for frequency in in_order(axes)]
    return None


def _axis(angle: Monomial, total: Reduce) -> _Axis | None:
    times = [v for v in angle.variables if v.args[0] in total.variables]
    if (len(angle.variables), len(times), angle.times) != (2, 1, 1):
        return None
    if not 0 < abs(angle.scale) < min(3.2 * example(angle.over), 7):
        return None
    turns = round(2 * math.pi / abs(angle.scale))
    # Only the rounding of the constants may separate the angle from a whole fraction of a turn.
    is_exact = abs(abs(angle.scale) * turns / (2 * math.pi) - 1) <= 2 * angle.rounding
    if not is_exact or sizes.ratio(angle.modulus, turns * angle.over) is None:
        return None
    frequency = angle.variables[angle.variables[0] is times[0]]
    return _Axis(frequency, times[0], turns * angle.over, 1 if angle.scale > 0 else -1)


def with_twiddle(schedule: "Schedule", total: Reduce) -> Term | None:
    """Gives the sum as a part of a complex one, which its other part then shares.

    The loop's own rounded angles make more noise than an FFT, but for the plain sum at frequency
    0, which at a power of two stays a plain sum.
    """
    if (found := read(total)) is None:
        return None
    signal, twiddle, part, sign = found
    is_plain = all(example(length).bit_count() == 1 for length in twiddle.lengths)
    if not schedule.bears(Sensitivity.DECIBELS if is_plain else Sensitivity.SMOOTH):
        return None
    varying = [length for length in twiddle.lengths if not isinstance(length, int)]
    if varying and schedule.sensitivity > Sensitivity.SMOOTH:
        assumptions.pin(*varying)
    body = Apply(twiddle.dtype, "multiply", (signal, twiddle))
    whole = Reduce(twiddle.dtype, "add", TRUE, body, total.variables)
    return with_sign(sign, Apply(total.dtype, part, (whole,))) if part else whole


def match(schedule: "Schedule", total: Reduce) -> bool:
    return any(isinstance(factor, Twiddle) for factor in total.body.args)


def store(schedule: "Schedule", total: Reduce, into: Destination) -> None:
    builder, (signal, twiddle) = schedule.builder, total.body.args
    assert isinstance(twiddle, Twiddle)
    frequencies, times = ([x.args[0] for x in each] for each in twiddle.fields[2:4])
    batch, lengths = in_order(signal.free - set(times)), twiddle.lengths
    for number, (time, length) in enumerate(zip(twiddle.times, lengths, strict=True)):
        if indices.offset(time):
            times[number] = terms.variable("time", length, terms.place_of(time.args[0]))
            signal = _from_zero(signal, time, times[number])
    name, counts = "fft" if twiddle.sign < 0 else "ifft", lengths
    starts = [indices.offset(x) for x in twiddle.frequencies]
    if (
        signal.dtype.kind != "c"
        and not any(starts)
        and is_equal(extent(frequencies[-1]), half := quotient(lengths[-1], 2) + 1)
        and all(map(is_equal, extents(times), lengths))
    ):
        name, counts = "rfft", (*lengths[:-1], half)
    if signal.op == "cast" and is_view(inner := signal.args[0]):  # it is converted as it is loaded
        signal = inner if precision(inner.dtype) == total.dtype else signal
    window = builder.window(schedule.in_memory(signal), [*batch, *times], [into.target])
    schedule.note(NOTE)
    axes, middles = [*batch, *frequencies], (-quotient(length, 2) for length in lengths)
    shift = name == "fft" and any(starts) and all(map(is_equal, starts, middles))
    if (shift or not any(starts)) and all(map(is_equal, extents(frequencies), counts)):
        out, epilogue = builder.target(into.target, axes), builder.epilogue(into, axes)
        builder.calls.append(Fft(window, epilogue, out, name, len(times), shift))
        return
    every = [terms.variable("frequency", count) for count in counts]
    spectrum: Term = builder.temporary("spectrum", total.dtype, [*batch, *every])
    out = builder.target(spectrum, [*batch, *every])
    builder.calls.append(Fft(window, None, out, name, len(times)))
    for v, wanted in zip(every, twiddle.frequencies, strict=True):
        above, below = (
            values.substitute(spectrum, {v: indices.plus(wanted, x)}) for x in (0, extent(v))
        )
        spectrum = values.select(indices.nonneg(wanted), above, below)
    builder.compute([(into.target, values.replace(into.root, {into.total: spectrum}))], axes)


def _from_zero(signal: Term, time: Term, new: Term) -> Term:
    """Gives the samples by `new`, which is `time` modulo the length. The rest are zeros."""
    if signal.op in ("conjugate", "complex"):
        return values.rebuild(signal, [_from_zero(x, time, new) for x in signal.args])
    (old,), result = time.args, values.constant(0, signal.dtype)
    for turn in (0, extent(new)):
        place = indices.minus(of(new), indices.offset(time) + turn)
        exists = indices.both(indices.nonneg(place), indices.below(place, extent(old)))
        result = values.select(exists, values.substitute(signal, {old: place}), result)
    return result
