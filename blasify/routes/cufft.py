"""A filter as cuFFT calls: load, transform, multiply, transform back, store.

The load converts, transposes and pads, and the store transposes, crops and runs the epilogue. It
takes any length and needs no build. Long lines with short replicas go by overlap-save. The batch
goes through in chunks, which bounds the workspace.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from blasify.problems.expression import Builder, Expression
from blasify.problems.layout import View, ceil_div, power_of_two_above
from blasify.problems.problem import Filter, Map
from blasify.routes import spectra
from blasify.routes.draft import Draft, Search
from blasify.routes.spectra import Framing
from blasify.steps import Refusal
from blasify.steps.transforms import Fft

GPU_CHUNK_BYTES = 256 << 20
CPU_CHUNK_BYTES = 2 << 20


def propose(work: Filter, search: Search) -> Iterator[Draft | Refusal]:
    whole = work.length if work.circular else smooth_length(spectra.shortest_whole(work))
    segment = max(power_of_two_above(8 * work.response.shape[-1]), 2048)
    for length in [whole, segment] if 4 * segment <= whole else [whole]:
        framing = spectra.framing(work, length)
        assert framing is not None
        yield _draft(work, search, framing, False)
        # Callbacks have been refused, and have been wrong, at lengths with large prime factors.
        is_smooth = smooth_length(length) == length and length < 1 << 24
        if search.target.is_gpu and is_smooth and not any(work.response.strides[:-1]):
            yield _draft(work, search, framing, True)


def _draft(work: Filter, search: Search, framing: Framing, with_callback: bool) -> Draft:
    draft, length = Draft(search), framing.length
    gain = None
    if with_callback:
        gain = draft.temporary((length,), work.dtype)
        with draft.scope():
            spectrum = spectra.spectrum(draft, work, length).transpose([work.out.rank - 1])
            builder = Builder()
            draft.add(Map(builder.finish(_response(builder, work, spectrum)), gain))
    budget = GPU_CHUNK_BYTES if search.target.is_gpu else CPU_CHUNK_BYTES
    segments = ceil_div(work.out.shape[-1], framing.hop)
    total = math.prod(work.out.shape[:-1]) * segments
    lines = spectra.lines_within(draft, total, length * work.dtype.itemsize, budget)

    def spectrum_of(piece: Filter) -> View:
        if gain is None:
            return spectra.spectrum(draft, piece, length)
        return gain.broadcast((*piece.out.shape[:-1], length))

    for piece, spectrum in spectra.chunks(draft, work, max(lines // segments, 1), spectrum_of):
        for run in _runs(piece, framing, lines):
            with draft.scope():
                _filter(draft, piece, spectrum, framing, run, gain)
    return draft


def _response(builder: Builder, work: Filter, spectrum: View) -> int:
    response = builder.load(spectrum, work.dtype)
    if spectra.is_conjugated(work, spectrum.shape[-1]):
        return builder.apply("conjugate", work.dtype, response)
    return response


def smooth_length(least: int) -> int:
    """The shortest length from `least` up that has no prime factor above 7."""
    odd = [1]
    for prime in (3, 5, 7):
        odd = [n * prime**e for n in odd for e in range(41) if n * prime**e < 2 * least]
    return min(n * power_of_two_above(ceil_div(least, n)) for n in odd)


def _runs(work: Filter, framing: Framing, most: int) -> Iterator[range]:
    """Runs of segments that load alike: many inside the line, and those at its ends singly."""
    length, hop = framing
    count = work.out.shape[-1]
    inside = range(
        ceil_div(-work.first_lag, hop),
        min((work.length - length - work.first_lag) // hop + 1, count // hop),
    )
    segment = 0
    while segment * hop < count:
        stop = min(segment + most, inside.stop) if segment in inside else segment + 1
        yield range(segment, stop)
        segment = stop


def _load(draft: Draft, work: Filter, x: View, lines: View, start: int, hop: int) -> None:
    segments, length = lines.shape[-2:]
    filled = 0
    while filled < length:
        position = (start + filled) % work.length if work.circular else start + filled
        present = 0 <= position < work.length
        stop = work.length if present else 0 if position < 0 else position + length
        count = min(stop - position, length - filled)
        part = lines.cut_last(range(filled, filled + count))
        if present:
            draft.add(Map.copy(spectra.with_samples(x, position, segments, hop, count), part))
        else:
            draft.add(Map(Expression.of(0.0, work.dtype), part))
        filled += count


def _filter(
    draft: Draft, work: Filter, spectrum: View, framing: Framing, run: range, gain: View | None
) -> None:
    length, hop = framing
    x = replace(work.x, shape=(*work.x.compact().shape[:-1], work.length))
    shape = (*work.out.shape[:-1], len(run), length)
    lines = draft.temporary((*x.shape[:-1], len(run), length), work.dtype)
    _load(draft, work, x, lines, work.first_lag + run.start * hop, hop)
    draft.add(Fft(spectra.as_rows(lines), gain=gain))

    products = lines if lines.shape == shape else draft.temporary(shape, work.dtype)
    if gain is None:
        builder = Builder()
        response = _response(builder, work, spectra.with_samples(spectrum, 0, len(run), 0, length))
        product = builder.apply(
            "multiply", work.dtype, builder.load(lines.broadcast(shape), work.dtype), response
        )
        draft.add(Map(builder.finish(product), products))
    elif products is not lines:
        draft.add(Map.copy(lines.broadcast(shape), products))
    draft.add(Fft(spectra.as_rows(products), inverse=True))

    count = min(hop, work.out.shape[-1] - run.start * hop)

    def outputs(view: View) -> View:
        return spectra.with_samples(view, run.start * hop, len(run), hop, count)

    epilogue = spectra.normalised(work, length).with_views(outputs)
    draft.add(Map(epilogue.reading(products.cut_last(range(count))), outputs(work.out)))
