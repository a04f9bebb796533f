"""A Correlation as a product of spectra: ifftn(fftn(x) * conj(fftn(weights))).

Its cost hardly depends on the taps, so it wins for long filters. It rounds, and so refuses
integers. One axis is a Filter, which takes long lines by overlap-save. More axes are transformed
whole, padded just enough that nothing wraps into the outputs, and the batch goes in chunks.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from operator import methodcaller

from blasify.problems import dtypes
from blasify.problems.correlation import Correlation
from blasify.problems.dtypes import DType
from blasify.problems.expression import Builder, Expression, Node
from blasify.problems.layout import Shape, View, block_shape, blocks, ceil_div
from blasify.problems.problem import Filter
from blasify.problems.transform import Transform
from blasify.routes import cufft, spectra
from blasify.routes.draft import Draft, Search
from blasify.routes.floors import Proposal
from blasify.steps import Refusal


def propose(problem: Correlation, search: Search) -> Iterator[Proposal]:
    if dtypes.kind(problem.dtype) not in "fc":
        reason = f"transforms round, and sums of {problem.dtype} are exact; convert x to floats"
        yield Refusal("cufft", reason)
        return
    work, dtype = _cropped(problem), dtypes.promote([problem.dtype, dtypes.COMPLEX64])
    draft = Draft(search)
    if len(work.starts) == 1:
        draft.solve(_as_filter(work, dtype), search.route)
    else:
        _add_transforms(draft, work, dtype)
    yield draft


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


def _lengths(work: Correlation) -> Shape:
    """Lags that wrap around may land on the zeros before the signal, as in a Filter."""
    lengths = []
    for axis, start, taps in zip(work.axes, work.starts, work.taps, strict=True):
        count = work.out.shape[axis]
        least = max(work.x.shape[axis] - start, count + taps - 1 + start, count, taps)
        # cuFFT is much quicker at a real transform whose length is even.
        lengths.append(2 * cufft.smooth_length(ceil_div(least, 2)))
    return tuple(lengths)


def _add_transforms(draft: Draft, work: Correlation, dtype: DType) -> None:
    search, rank, lengths = draft.search, len(work.batch), _lengths(work)
    is_real = work.dtype.kind != "c"
    extents = (*lengths[:-1], lengths[-1] // 2 + 1) if is_real else lengths

    def spectrum(view: View, expression: Expression, scale: float = 1) -> View:
        out = draft.temporary((*view.shape[:rank], *extents), dtype)
        forward = Transform(view, lengths, dtype, expression, out, real=is_real, scale=scale)
        draft.solve(forward, search.route)
        return out

    def response(weights: View) -> View:
        own = weights.cut(tuple(map(range, weights.compact().shape[:rank])))
        return spectrum(own, Expression.value(dtype), 1 / math.prod(lengths))

    shared = None if any(work.weights.strides[:rank]) else response(work.weights)
    budget = cufft.GPU_CHUNK_BYTES if search.target.is_gpu else cufft.CPU_CHUNK_BYTES
    batch, nbytes = work.out.shape[:rank], 2 * math.prod(extents) * dtype.itemsize
    most = spectra.lines_within(draft, math.prod(batch), nbytes, budget)
    for part in blocks(batch, block_shape([work.out, work.x], work.batch, most)[:rank]):
        piece = work.with_views(methodcaller("cut", part))
        with draft.scope():
            gain = (shared or response(piece.weights)).broadcast((*map(len, part), *extents))
            builder = Builder()
            factor = builder.apply("conjugate", dtype, builder.load(gain, dtype))
            times = builder.apply("multiply", dtype, builder.add(Node("value", dtype)), factor)
            product = spectrum(piece.x, builder.finish(times))
            back = Transform(product, lengths, dtype, piece.expression, piece.out, True, is_real)
            draft.solve(replace(back, out_starts=work.starts, spends_x=True), search.route)
