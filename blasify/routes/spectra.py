"""What both filter routes share: the transform length, the filter's spectrum, and chunks."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from operator import methodcaller
from typing import NamedTuple

from blasify.problems import dtypes
from blasify.problems.expression import Builder, Expression, Node, product
from blasify.problems.layout import Axis, View, block_shape, blocks, ceil_div
from blasify.problems.problem import Contraction, Filter, Map
from blasify.routes.draft import Draft
from blasify.steps.transforms import BlockFft, Fft, FusedFilter

# More chunks than this would take longer to plan and launch than to run.
MOST_LIMITED_CHUNKS = 128


class Framing(NamedTuple):
    """Lines are cut into segments of `length`, each of which gives `hop` outputs."""

    length: int
    hop: int


def shortest_whole(work: Filter) -> int:
    """The shortest transform that gives a whole linear correlation exactly.

    The lags that wrap around may land on the zeros before the signal, so this is often shorter
    than the full correlation.
    """
    taps, count = work.response.shape[-1], work.out.shape[-1]
    return max(work.length - work.first_lag, count + taps - 1 + work.first_lag, count, taps)


def framing(work: Filter, length: int) -> Framing | None:
    """The most outputs that one transform of `length` gives, if it gives any."""
    taps, count = work.response.shape[-1], work.out.shape[-1]
    whole = length == work.length if work.circular else length >= shortest_whole(work)
    hop = count if whole else min(length - taps + 1, count)
    return Framing(length, hop) if hop > 0 else None


def is_conjugated(work: Filter, length: int) -> bool:
    """Whether the result of `spectrum` has still to be conjugated."""
    return not (work.is_spectrum and length == work.length)


def spectrum(draft: Draft, work: Filter, length: int, fft: BlockFft | None = None) -> View:
    """The filter at `length` frequencies, over the batch axes of `work`. `fft` replaces cuFFT."""
    if not is_conjugated(work, length):
        return work.response
    shape = (*work.response.compact().shape[:-1], work.response.shape[-1])
    response = replace(work.response, shape=shape)
    padded = draft.temporary((*shape[:-1], length), work.dtype)
    with draft.scope():
        taps = (_from_spectrum if work.is_spectrum else _from_replica)(draft, work, response)
        head = padded.cut_last(range(shape[-1]))
        is_plain = fft is not None and taps == Expression.of(response, work.dtype)
        if not is_plain:
            draft.add(Map(taps, head))
    if fft is not None:  # it pads as it loads, and a block reads its lines before it writes them
        value, alone = Expression.value(work.dtype), BlockFft(*fft[:4])
        source = response if is_plain else head
        draft.add(FusedFilter(source, None, work.dtype, value, padded, alone, 0, length))
    else:
        if length > shape[-1]:
            zero = Expression.of(0.0, work.dtype)
            draft.add(Map(zero, padded.cut_last(range(shape[-1], length))))
        draft.add(Fft(as_rows(padded)))
    return padded.broadcast((*work.out.shape[:-1], length))


def _from_spectrum(draft: Draft, work: Filter, response: View) -> Expression:
    """The replica whose circular correlation is this filter: conj(fft(spectrum)) / length."""
    copy = draft.temporary(response.shape, work.dtype)
    draft.add(Map.copy(response, copy))
    draft.add(Fft(as_rows(copy)))
    builder = Builder()
    scaled = builder.splice(product([copy], work.dtype))
    scaled = builder.scale(scaled, builder.load(1 / work.length, dtypes.FLOAT64))
    return builder.finish(builder.apply("conjugate", work.dtype, scaled))


def _from_replica(draft: Draft, work: Filter, response: View) -> Expression:
    window = [] if work.window is None else [work.window.broadcast(response.shape)]
    weighted = product([response, *window], work.dtype)
    if not work.normalize:
        return weighted
    builder = Builder()
    magnitude = builder.add(
        Node("absolute", dtypes.real_part(work.dtype), (builder.splice(weighted),))
    )
    magnitudes = draft.temporary(response.shape, dtypes.FLOAT64)
    draft.add(Map(builder.finish(magnitude), magnitudes))

    builder = Builder()
    root = builder.apply("sqrt", dtypes.FLOAT64, builder.add(Node("value", dtypes.FLOAT64)))
    inverse_root = builder.finish(builder.apply("reciprocal", dtypes.FLOAT64, root))
    gains = draft.temporary(response.shape[:-1], dtypes.FLOAT64)
    draft.solve(Contraction((magnitudes, magnitudes), dtypes.FLOAT64, inverse_root, gains), "fused")

    builder = Builder()
    gain = builder.load(gains.extended(response.shape[-1:]), dtypes.FLOAT64)
    return builder.finish(builder.scale(builder.splice(weighted), gain))


def normalised(work: Filter, length: int) -> Expression:
    """The epilogue, after the division that the libraries' inverse transforms leave out."""
    return work.expression.after_scaling(work.dtype, 1 / length)


def as_rows(dense: View) -> View:
    length = dense.shape[-1]
    return replace(dense, shape=(dense.size // length, length), strides=(length, 1))


def chunks(
    draft: Draft, work: Filter, lines: int, spectrum_of: Callable[[Filter], View]
) -> Iterator[tuple[Filter, View]]:
    """Parts of `work` of at most `lines` lines, each with its spectrum, in one workspace."""
    shape, batch = work.out.shape, range(work.out.rank - 1)
    # Lines that share their x stay together if they can, so that it is transformed once.
    free = [axis for axis in batch if work.x.strides[axis]]
    bank = math.prod(shape[axis] for axis in batch if axis not in free)
    axes, most = (free, lines // bank) if bank <= lines else (list(batch), lines)
    block = block_shape([work.out, work.x], axes, most)
    is_shared = all(block[a] == shape[a] for a in batch if work.response.strides[a])
    whole = spectrum_of(work) if is_shared else None
    for part in blocks(shape[:-1], block[:-1]):
        with draft.scope():
            piece = work.with_views(methodcaller("cut", part))
            yield piece, spectrum_of(piece) if whole is None else whole.cut(part)


def lines_within(draft: Draft, lines: int, line_bytes: int, budget_bytes: int) -> int:
    """How many of `lines` a chunk may have. A workspace limit lowers that only so far."""
    most, limit = budget_bytes // line_bytes, draft.search.workspace_limit
    if limit is not None:
        affordable = (limit - draft.used_bytes) // 2 // line_bytes
        most = min(most, max(affordable, ceil_div(lines, MOST_LIMITED_CHUNKS)))
    return max(most, 1)


def with_samples(view: View, start: int, segments: int, hop: int, count: int) -> View:
    """[..., segments, count] windows on the last axis, `hop` apart, from `start`."""
    last = view.rank - 1
    batch = [Axis(axis, view.shape[axis]) for axis in range(last)]
    moved = replace(view, offset_bytes=view.cut_last(range(start, start + 1)).offset_bytes)
    return moved.regroup([*batch, Axis(last, segments, hop), Axis(last, count)])
