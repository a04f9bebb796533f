"""A Correlation as a product of spectra: ifftn(fftn(x) * conj(fftn(weights))).

Its cost hardly depends on the taps, so it wins for long filters. It rounds, and so refuses
integers. One axis is a Filter. With more, an image is padded and cut into overlapping tiles, each
of which gives the outputs that nothing wraps into (overlap-save). The batch goes in chunks.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import methodcaller

from blasify.problems import dtypes
from blasify.problems.correlation import Correlation
from blasify.problems.dtypes import DType
from blasify.problems.expression import Builder, Expression, Node
from blasify.problems.layout import (
    Axis,
    Block,
    Shape,
    View,
    block_shape,
    blocks,
    ceil_div,
    power_of_two_above,
)
from blasify.problems.problem import Filter, Map
from blasify.problems.transform import Transform
from blasify.routes import cufft, spectra
from blasify.routes.draft import Draft, Search
from blasify.routes.floors import Proposal
from blasify.routes.spectra import Framing
from blasify.steps import Refusal
from blasify.target import Target

LEAST_TILE = 64
# About how often the steps for several axes read or write as much as the result.
_PASSES = 24


def propose(problem: Correlation, search: Search) -> Iterator[Proposal]:
    if dtypes.kind(problem.dtype) not in "fc":
        reason = f"transforms round, and sums of {problem.dtype} are exact; convert x to floats"
        yield Refusal("cufft", reason)
        return
    work, dtype = _cropped(problem), dtypes.promote([problem.dtype, dtypes.COMPLEX64])
    if len(work.starts) == 1:
        draft = Draft(search)
        draft.solve(_as_filter(work, dtype), search.route)
        yield draft
    elif search.route or not _is_short(work, search.target):
        for framings in _framings(work):
            yield _by_tiles(work, dtype, framings, search)


def _is_short(work: Correlation, target: Target) -> bool:
    """Whether direct sums are about as quick at worst. They round less, and need no workspace."""
    dtype = dtypes.widened(work.dtype)
    direct = work.output_flops / target.plain_flops(dtype)
    return target.is_gpu and direct < _PASSES * dtype.itemsize / target.bytes_per_second


def _cropped(work: Correlation) -> Correlation:
    """Without the samples that no output reads, so that no start is positive."""
    block = [range(work.out.shape[axis]) for axis in work.batch]
    for axis, start, taps in zip(work.axes, work.starts, work.taps, strict=True):
        stop = min(start + work.out.shape[axis] + taps - 1, work.x.shape[axis])
        block.append(range(max(start, 0), stop))
    starts = tuple(min(start, 0) for start in work.starts)
    return replace(work, x=work.x.cut(tuple(block)), starts=starts)


def _as_filter(work: Correlation, dtype: DType) -> Filter:
    builder = Builder()
    value = builder.add(Node("value", dtype))
    if work.dtype.kind != "c":
        value = builder.add(Node("real", dtypes.real_part(dtype), (value,)))
    expression = work.expression.after(builder.finish(value))
    return Filter(work.x, work.weights, dtype, expression, work.out, False, False, work.starts[0])


def _framings(work: Correlation) -> list[tuple[Framing, ...]]:
    """Tiles whose lengths are powers of two, and then the image as one tile."""
    found = []
    for overlaps in (4, 8, math.inf):
        framings = []
        for count, taps in zip(work.out.shape[len(work.batch) :], work.taps, strict=True):
            # Real transforms of an even length take half the work.
            whole = 2 * cufft.smooth_length(ceil_div(count + taps - 1, 2))
            length = max(power_of_two_above(int(min(overlaps * taps, whole))), LEAST_TILE)
            is_whole = 2 * length > whole
            framings.append(
                Framing(whole, count) if is_whole else Framing(length, length - taps + 1)
            )
        found.append(tuple(framings))
    return list(dict.fromkeys(found))


def _by_tiles(
    work: Correlation, dtype: DType, framings: tuple[Framing, ...], search: Search
) -> Draft:
    """It uses cuFFT alone: cuFFTDx would have several kernels to build, for a small gain."""
    draft, rank, is_real = Draft(search), len(work.batch), work.dtype.kind != "c"
    lengths = tuple(framing.length for framing in framings)
    extents = (*lengths[:-1], lengths[-1] // 2 + 1) if is_real else lengths
    tiles = tuple(ceil_div(n, f.hop) for n, f in zip(work.out.shape[rank:], framings, strict=True))
    signal = dtypes.real_part(dtype) if is_real else dtype

    def response(weights: View) -> View:
        own = weights.cut(tuple(map(range, weights.compact().shape[:rank])))
        out = draft.temporary((*own.shape[:rank], *extents), dtype)
        forward = Transform(own, lengths, dtype, Expression.value(dtype), out, real=is_real)
        draft.solve(replace(forward, scale=1 / math.prod(lengths)), "cufft")
        return out

    shared = None if any(work.weights.strides[:rank]) else response(work.weights)
    budget = cufft.GPU_CHUNK_BYTES if search.target.is_gpu else cufft.CPU_CHUNK_BYTES
    batch, nbytes = work.out.shape[:rank], 4 * math.prod(tiles + extents) * dtype.itemsize
    most = spectra.lines_within(draft, math.prod(batch), nbytes, budget)
    for part in blocks(batch, block_shape([work.out, work.x], work.batch, most)[:rank]):
        piece, shape = work.with_views(methodcaller("cut", part)), (*map(len, part), *tiles)
        with draft.scope():
            gain = shared or response(piece.weights)
            strides = (*gain.strides[:rank], *[0] * len(tiles), *gain.strides[rank:])
            times = _times_conjugate(gain.with_layout(shape + extents, strides))
            product = draft.temporary(shape + extents, dtype)
            with draft.scope():
                x = _tiled(_padded(draft, piece, framings, tiles, signal), tiles, framings, lengths)
                draft.solve(Transform(x, lengths, dtype, times, product, real=is_real), "cufft")
            sums = draft.temporary(shape + lengths, signal) if is_real else product
            back = Transform(product, lengths, dtype, Expression.value(signal), sums, True, is_real)
            draft.solve(replace(back, spends_x=is_real), "cufft")
            _store(draft, piece, framings, sums)
    return draft


def _times_conjugate(gain: View) -> Expression:
    builder, dtype = Builder(), gain.dtype
    factor = builder.apply("conjugate", dtype, builder.load(gain, dtype))
    return builder.finish(
        builder.apply("multiply", dtype, builder.add(Node("value", dtype)), factor)
    )


def _padded(
    draft: Draft, work: Correlation, framings: Sequence[Framing], tiles: Shape, dtype: DType
) -> View:
    """A copy of x with the zeros around it that the tiles cover."""
    extents = ((n - 1) * hop + length for n, (length, hop) in zip(tiles, framings, strict=True))
    rest = padded = draft.temporary((*work.out.shape[: len(work.batch)], *extents), dtype)
    for axis, start in zip(work.axes, work.starts, strict=True):
        before, inside = (
            tuple(map(range, rest.shape[:axis])),
            range(-start, work.x.shape[axis] - start),
        )
        for margin in filter(None, (range(inside.start), range(inside.stop, rest.shape[axis]))):
            draft.add(Map(Expression.of(0.0, dtype), rest.cut((*before, margin))))
        rest = rest.cut((*before, inside))
    draft.add(Map.copy(work.x, rest))
    return padded


def _tiled(view: View, tiles: Shape, framings: Sequence[Framing], extents: Shape) -> View:
    """[batch..., tiles..., extents...], with the tiles a hop apart."""
    rank = view.rank - len(tiles)
    return view.regroup(
        [
            *(Axis(axis, view.shape[axis]) for axis in range(rank)),
            *(Axis(rank + a, count, framings[a].hop) for a, count in enumerate(tiles)),
            *(Axis(rank + a, extent) for a, extent in enumerate(extents)),
        ]
    )


def _store(draft: Draft, work: Correlation, framings: Sequence[Framing], sums: View) -> None:
    """Along each axis the full tiles go together, and the last may give fewer outputs."""
    batch, groups = tuple(map(range, work.out.shape[: len(work.batch)])), []
    for axis, (_, hop) in zip(work.axes, framings, strict=True):
        full, rest = divmod(work.out.shape[axis], hop)
        pairs = (range(full), range(hop)), (range(full, full + 1), range(rest))
        groups.append([pair for pair in pairs if all(pair)])
    for chosen in itertools.product(*groups):
        block = (*batch, *(tiles for tiles, _ in chosen), *(own for _, own in chosen))

        def outputs(view: View, block: Block = block) -> View:
            counts, lengths = sums.shape[len(batch) : work.out.rank], sums.shape[work.out.rank :]
            return _tiled(view, counts, framings, lengths).cut(block)

        epilogue = work.expression.with_views(outputs)
        draft.add(Map(epilogue.reading(sums.cut(block)), outputs(work.out)))
