"""A Transform over several axes as two over fewer, with a temporary between them.

cuFFT needs this beyond three axes, and a fused kernel beyond one.
"""

import math
from dataclasses import replace
from operator import methodcaller

from blasify.problems.expression import Expression
from blasify.problems.layout import Axis, block_shape, blocks, by_stride, dense_strides
from blasify.problems.transform import Transform
from blasify.routes import spectra
from blasify.routes.cufft import GPU_CHUNK_BYTES
from blasify.routes.draft import Draft, Search


def in_two(work: Transform, search: Search, count: int, route: str | None) -> Draft:
    """The last `count` axes are one part. They go first, unless they give a real signal."""
    draft, rank = Draft(search), len(work.batch)
    line_bytes = math.prod(work.lengths) * work.dtype.itemsize
    lines = spectra.lines_within(draft, math.prod(work.batch), line_bytes, GPU_CHUNK_BYTES)
    inner, outer = range(work.out.rank - count, work.out.rank), range(rank, work.out.rank - count)
    first, second = (outer, inner) if work.real and work.inverse else (inner, outer)

    def solve(part: Transform, axes: range) -> None:
        batch = [Axis(a, n) for a, n in enumerate(part.out.shape) if a not in axes]
        part = replace(part.regroup(batch, axes), real=work.real and axes is inner, spends_x=False)
        draft.solve(part, route)

    for block in blocks(work.batch, block_shape([work.out, work.x], range(rank), lines)[:rank]):
        piece = work.with_views(methodcaller("cut", block))
        x, out = piece.x, piece.out
        shape = tuple((out if axis in first else x).shape[axis] for axis in range(out.rank))
        strides = dense_strides(shape, by_stride(out, range(out.rank)))
        with draft.scope():
            between = draft.temporary(shape, work.dtype, strides)
            value = Expression.value(work.dtype)
            early = tuple(w for w in piece.windows if any(w.strides[axis] for axis in first))
            late = tuple(w.broadcast(shape) for w in piece.windows if w not in early)
            solve(replace(piece, windows=early, expression=value, scale=1.0, out=between), first)
            solve(replace(piece, x=between, windows=late), second)
    return draft
