"""A Transform as cuFFT calls: load, transform, store.

The load converts, weights, pads and shifts, and the store shifts, crops and runs the epilogue.
Each is left out where cuFFT can use the caller's memory. It takes any length and needs no build.
The batch goes through in chunks, which bounds the workspace.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from operator import methodcaller

from blasify.problems import dtypes
from blasify.problems.expression import Builder, Expression, Node
from blasify.problems.layout import Axis, Block, Shape, View, block_shape, blocks, merge
from blasify.problems.problem import Map
from blasify.problems.transform import Transform
from blasify.routes import spectra, transform_axes
from blasify.routes.cufft import CPU_CHUNK_BYTES, GPU_CHUNK_BYTES
from blasify.routes.draft import Draft, Search
from blasify.routes.floors import Proposal
from blasify.steps.transforms import MOST_CUFFT_AXES, Fft, cufft_layout


def propose(work: Transform, search: Search) -> Iterator[Proposal]:
    if len(work.lengths) > MOST_CUFFT_AXES:
        yield transform_axes.in_two(work, search, MOST_CUFFT_AXES, "cufft")
        return
    draft = Draft(search)
    budget = GPU_CHUNK_BYTES if search.target.is_gpu else CPU_CHUNK_BYTES
    line_bytes = math.prod(work.lengths) * work.dtype.itemsize
    lines = spectra.lines_within(draft, math.prod(work.batch), line_bytes, budget)
    rank = len(work.batch)
    for part in blocks(work.batch, block_shape([work.out, work.x], range(rank), lines)[:rank]):
        with draft.scope():
            _transform(draft, work.with_views(methodcaller("cut", part)))
    yield draft


def _transform(draft: Draft, work: Transform) -> None:
    batch, x, out, epilogue = work.batch, work.x, work.out, work.epilogue
    (extents, dtype), (out_extents, out_dtype) = work.side(False), work.side(True)

    def rows(view: View) -> View | None:
        """With one batch axis, if cuFFT can take it so."""
        axes = merge([view], range(len(batch))) or [Axis(0, 1)]
        view = view.regroup([*axes, *(Axis(a, view.shape[a]) for a in range(len(batch), x.rank))])
        return view if len(axes) == 1 and cufft_layout(view) else None

    def suits(view: View, whole: Shape, wanted: dtypes.DType, may_stride: bool) -> bool:
        is_whole = (view.shape, view.dtype) == ((*batch, *whole), wanted)
        return is_whole and bool(rows(view)) and (may_stride or view.strides[-1] == 1)

    # cuFFT may overwrite an input that has strides, and always overwrites a half spectrum.
    is_half = work.real and work.inverse
    reads_x = suits(x, extents, dtype, False) and not work.windows and not any(work.x_starts)
    reads_x = reads_x and (work.spends_x or not is_half)
    writes_out = suits(out, out_extents, out_dtype, not work.real) and not any(work.out_starts)
    still_read = [*epilogue.views, *([x] if x != out or any(work.x_starts) else [])]
    writes_out = writes_out and not any(_meet(out, view) for view in still_read)
    result = out if writes_out else draft.temporary((*batch, *out_extents), out_dtype)
    source = x
    if not reads_x:
        source = draft.temporary((*batch, *extents), dtype) if work.real else result
        _load(draft, work, source)
    if is_half and not work.spends_x:
        _make_hermitian(draft, work, source)
    data, target = rows(source), rows(result)
    assert data is not None
    draft.add(Fft(data, work.inverse, out=None if target == data else target))
    if not writes_out or not epilogue.is_identity:
        for own, whole in _pieces(out.shape, work.out_starts, result.shape):
            piece = epilogue.with_views(methodcaller("cut", own))
            draft.add(Map(piece.reading(result.cut(whole)), out.cut(own)))


def _meet(a: View, b: View) -> bool:
    return a.buffer == b.buffer and a.span[0] < b.span[1] and b.span[0] < a.span[1]


def _pieces(shape: Shape, starts: Shape, whole: Shape) -> Iterator[tuple[Block, Block]]:
    """The blocks of an array that lies from `starts` in `whole`, wrapping, and their places."""
    cuts = []
    for count, start, length in zip(
        shape, (0,) * (len(shape) - len(starts)) + starts, whole, strict=True
    ):
        head = min(count, length - start)
        pairs = (range(head), range(start, start + head)), (range(head, count), range(count - head))
        cuts.append([pair for pair in pairs if pair[0]])
    for chosen in itertools.product(*cuts):
        own, place = zip(*chosen, strict=True)
        yield own, place


def _load(draft: Draft, work: Transform, source: View) -> None:
    x, whole = work.x, source.shape
    for axis, start in enumerate(work.x_starts, len(work.batch)):
        gap = (*whole[:axis], whole[axis] - x.shape[axis], *whole[axis + 1 :])
        starts = ((start + x.shape[axis]) % whole[axis], *[0] * (x.rank - 1 - axis))
        for _, place in _pieces(gap, starts, whole):
            draft.add(Map(Expression.of(0.0, source.dtype), source.cut(place)))
    for own, place in _pieces(x.shape, work.x_starts, whole):
        if work.windows or x != source:
            draft.add(Map(work.prologue.with_views(methodcaller("cut", own)), source.cut(place)))


def _make_hermitian(draft: Draft, work: Transform, half: View) -> None:
    """Drops what no real signal's spectrum has, as SciPy does. cuFFT's result is undefined with it.

    That is in the planes of the first frequency and of Nyquist's, each of which mirrors itself.
    """
    length, last = work.lengths[-1], half.rank - 1
    others = [Axis(axis, half.shape[axis]) for axis in range(last)]
    planes = half.regroup([*others, Axis(last, 2 - length % 2, length // 2)])
    if len(work.lengths) == 1:
        builder = Builder()
        real = Node("real", dtypes.real_part(work.dtype), (builder.load(planes, work.dtype),))
        draft.add(Map(builder.finish(builder.cast(builder.add(real), work.dtype)), planes))
        return
    with draft.scope():
        copy = draft.packed(planes, range(planes.rank))
        cuts = ([range(1), range(1, n)] for n in work.lengths[:-1])
        for chosen in itertools.product(*cuts):
            block = (*map(range, work.batch), *chosen)
            own = copy.cut(block)
            ends = (*map(range, work.batch), *(range(r.stop - 1, r.stop) for r in chosen))
            signs = [-1 if len(work.batch) <= a < last else 1 for a in range(own.rank)]
            mirror = own.regroup([Axis(a, own.shape[a], sign) for a, sign in enumerate(signs)])
            mirror = replace(mirror, offset_bytes=copy.cut(ends).offset_bytes)
            builder = Builder()
            other = builder.apply("conjugate", work.dtype, builder.load(mirror, work.dtype))
            total = builder.apply("add", work.dtype, builder.load(own, work.dtype), other)
            mean = builder.scale(total, builder.load(0.5, dtypes.FLOAT64))
            draft.add(Map(builder.finish(mean), planes.cut(block)))
