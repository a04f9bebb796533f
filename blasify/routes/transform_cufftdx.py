"""A Transform as one kernel for each axis, which holds a line in registers, through cuFFTDx.

The window, the padding, the shift and the epilogue cost no pass of their own. A real signal is
transformed as half as many complex points where its samples lie in aligned pairs. A length that
cuFFTDx lacks becomes a filter, by Bluestein's identity 2jk = j^2 + k^2 - (k - j)^2. It wins
wherever cuFFT would need a second pass, on all but small batches.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from operator import methodcaller

from blasify.problems import dtypes
from blasify.problems.dtypes import FLOAT64, DType
from blasify.problems.expression import Builder, Expression, Node, product
from blasify.problems.layout import WORKSPACE, IotaView, View, block_shape, blocks
from blasify.problems.problem import Map
from blasify.problems.transform import Transform
from blasify.routes import block_lines, spectra, transform_axes
from blasify.routes.costs.machine import BUILD_SECONDS
from blasify.routes.costs.transforms import fft_instructions
from blasify.routes.draft import Draft, Search
from blasify.routes.floors import Deferred, Proposal
from blasify.steps import Refusal
from blasify.steps.transforms import BlockFft, Fft, FusedFilter


def propose(work: Transform, search: Search) -> Iterator[Proposal]:
    target = search.target
    if target.is_gpu and not target.has_cufftdx:
        yield block_lines.NO_LIBRARY
    elif not work.x.size:
        draft = Draft(search)
        draft.add(Map(work.expression.after(Expression.of(0.0, work.side(True)[1])), work.out))
        yield draft
    elif len(work.lengths) > 1:
        if target.is_gpu or search.route:
            yield transform_axes.in_two(work, search, 1, search.route)
    else:
        yield Deferred(BUILD_SECONDS, partial(_drafts, work, search))


def _drafts(work: Transform, search: Search) -> Iterator[Draft | Refusal]:
    ffts = block_lines.block_ffts(work.dtype, search.target, is_transform=True)
    makers = list(_kernels(work, ffts))
    if not makers:
        yield Refusal(
            "fused",
            f"a line of {work.lengths[0]} points is too long for one block, which transforms at "
            f"most {max(ffts)}, or half as many of an uneven length",
        )
    for make in makers:
        kernel, rank = make(Draft(search)), len(work.batch)
        for arrangement in block_lines.arrangements(kernel, search.target):
            draft, lines = Draft(search), math.prod(work.batch)
            make(draft)
            if line_bytes := arrangement.line_bytes(kernel):
                lines = spectra.lines_within(draft, lines, line_bytes, block_lines.CHUNK_BYTES)
            block = block_shape([kernel.out, kernel.x], range(rank), lines)
            for part in blocks(work.batch, block[:rank]):
                with draft.scope():
                    piece = kernel.with_views(methodcaller("cut", part))
                    block_lines.add_kernel(draft, piece, arrangement)
            yield draft


def _kernels(
    work: Transform, ffts: dict[int, BlockFft]
) -> Iterator[Callable[[Draft], FusedFilter]]:
    """Each adds the steps that make a kernel's tables to a draft, and gives the kernel."""
    (length,), taken, count = work.lengths, work.x.shape[-1], work.out.shape[-1]
    half = None if length % 2 else ffts.get(length // 2)
    is_whole = not any(work.x_starts) and count == length // 2 + 1
    if half and half.per_thread % 2 == 0 and work.real and not work.inverse and is_whole:
        pairs = _in_pairs(work.x)
        if pairs and work.out.strides[-1] == 1:
            yield partial(_real, work, pairs, half._replace(real=True))
    if length in ffts:
        yield partial(_direct, work, ffts[length])
    elif longer := [fft for fft in ffts.values() if fft.length >= taken + count - 1]:
        yield partial(_bluestein, work, min(longer, key=lambda f: f.length * fft_instructions(f)))


def _placed(start: int, count: int, length: int, points: int) -> tuple[bool, int] | None:
    """Whether the halves are exchanged so that `count` elements do not wrap, and their start.

    A thread exchanges them among its own `points`, which must be even in number.
    """
    if start + count <= length:
        return False, start
    start = (start + length // 2) % length
    return (True, start) if start + count <= length and points % 2 == 0 else None


def _in_pairs(view: View) -> View | None:
    """With two neighbouring samples as one complex element, if they are aligned as that is."""
    if view.dtype in (dtypes.FLOAT32, FLOAT64):
        pair = dtypes.promote([view.dtype, dtypes.COMPLEX64])
    elif view.dtype in dtypes.INTEGERS and view.dtype.itemsize <= 2:
        pair = dtypes.iq_pair(view.dtype, False)
    else:
        return None
    *strides, step = view.strides
    if step != 1 or view.residue % pair.itemsize or math.gcd(2, view.shape[-1], *strides) != 2:
        return None
    shape = (*view.shape[:-1], view.shape[-1] // 2)
    return replace(view, dtype=pair, shape=shape, strides=(*(s // 2 for s in strides), 1))


def _real(work: Transform, pairs: View, fft: BlockFft, draft: Draft) -> FusedFilter:
    window = _window(draft, work)
    if window and not _in_pairs(window):
        window = _table(draft, Expression.of(window, window.dtype), window.shape)
    hop = work.out.shape[-1]
    kernel = FusedFilter(pairs, None, work.dtype, work.epilogue, work.out, fft, 0, hop)
    return replace(kernel, window=window and _in_pairs(window))


def _direct(work: Transform, fft: BlockFft, draft: Draft) -> FusedFilter:
    """A start that the kernel cannot give to one side is a ramp of phase on the other."""
    (x_start,), (out_start,), x, out = work.x_starts, work.out_starts, work.x, work.out
    loaded = _placed(x_start, x.shape[-1], fft.length, fft.per_thread)
    stored = _placed(out_start, out.shape[-1], fft.length, fft.radix * fft.per_thread)
    ramps = [] if stored else [_phases(work, x_start, x.shape, 2 * out_start)]
    window, epilogue = _window(draft, work, *ramps), work.as_complex().epilogue
    if not loaded:
        phases = _phases(work, out_start if stored else 0, out.shape, 2 * x_start)
        ramp = _table(draft, phases, out.shape)
        epilogue = epilogue.after(product([ramp], work.dtype, start=True))
    (shifts_x, lead), (shifts_out, skip) = loaded or (False, 0), stored or (False, 0)
    kernel = FusedFilter(x, None, work.dtype, epilogue, out, fft, -lead, out.shape[-1], skip=skip)
    return replace(
        kernel, window=window, inverse=work.inverse, shifts_x=shifts_x, shifts_out=shifts_out
    )


def _bluestein(work: Transform, fft: BlockFft, draft: Draft) -> FusedFilter:
    """out[k] = chirp(k) * the sum over j of x[j] * chirp(j) * conj(chirp(k - j))."""
    (x_start,), (out_start,), count = work.x_starts, work.out_starts, work.out.shape[-1]
    shape = (*work.batch, fft.length)
    replica = _table(draft, _phases(work, x_start - out_start - count + 1, shape), shape)
    draft.add(Fft(spectra.as_rows(replica.compact())))
    window = _window(draft, work, _phases(work, x_start, work.x.shape))
    chirp = _table(draft, _phases(work, out_start, work.out.shape), work.out.shape)
    epilogue = replace(work.as_complex(), scale=work.scale / fft.length).epilogue
    epilogue = epilogue.after(product([chirp], work.dtype, start=True))
    kernel = FusedFilter(work.x, replica, work.dtype, epilogue, work.out, fft, 1 - count, count)
    return replace(kernel, conjugate=True, window=window)


def _positions(builder: Builder, shape: tuple[int, ...]) -> int:
    """Each element's index along the last axis."""
    return builder.load(
        IotaView(WORKSPACE, dtypes.INT64, shape[-1:], (1,)).broadcast(shape), FLOAT64
    )


def _phases(
    work: Transform, start: int, shape: tuple[int, ...], slope: int | None = None
) -> Expression:
    """exp(-j pi k slope / length) for k from `start`, conjugated for an inverse transform.

    With no slope it is the chirp, whose slope is k.
    """
    builder, (length,) = Builder(), work.lengths

    def apply(operator: str, value: int, number: float) -> int:
        return builder.apply(operator, FLOAT64, value, builder.load(float(number), FLOAT64))

    k = apply("add", _positions(builder, shape), start)
    steps = builder.apply("square", FLOAT64, k) if slope is None else apply("multiply", k, slope)
    turn = (1 if work.inverse else -1) * math.pi / length
    angle = apply("multiply", apply("fmod", steps, 2 * length), turn)
    wide = dtypes.COMPLEX128
    imaginary = builder.scale(builder.apply("sqrt", wide, builder.load(-1.0, wide)), angle)
    return builder.finish(builder.cast(builder.apply("exp", wide, imaginary), work.dtype))


def _window(draft: Draft, work: Transform, *factors: Expression) -> View | None:
    """The product of the windows and `factors`, in the transform's precision."""
    kinds = [dtypes.kind(window.dtype) for window in work.windows]
    dtype = work.dtype if factors or "c" in kinds else dtypes.real_part(work.dtype)
    if work.real and work.inverse:
        factors += (_multiplicity(work, dtype),)
    if not factors and [window.dtype for window in work.windows] in ([], [dtype]):
        return work.windows[0] if work.windows else None
    builder = Builder()
    terms = [builder.load(window, dtype) for window in work.windows]
    result, *others = terms + [builder.splice(factor) for factor in factors]
    for other in others:
        result = builder.apply("multiply", dtype, result, other)
    return _table(draft, builder.finish(result), work.x.shape)


def _multiplicity(work: Transform, dtype: DType) -> Expression:
    """How often each frequency of half a spectrum is in the whole: all but the ends are twice."""
    builder = Builder()
    middle, two = builder.load(work.lengths[0] / 2, FLOAT64), builder.load(2.0, FLOAT64)
    rest = builder.apply("fmod", FLOAT64, _positions(builder, work.x.shape), middle)
    arguments = builder.cast(rest, dtypes.BOOL), two, builder.load(1.0, FLOAT64)
    return builder.finish(builder.cast(builder.add(Node("where", FLOAT64, arguments)), dtype))


def _table(draft: Draft, expression: Expression, shape: tuple[int, ...]) -> View:
    """The values of `expression`, stored once for all the lines along which they do not vary."""
    views = expression.views
    own = [n if any(v.strides[axis] for v in views) else 1 for axis, n in enumerate(shape[:-1])]
    table = draft.temporary((*own, shape[-1]), expression.nodes[-1].dtype)
    draft.add(Map(expression.with_views(methodcaller("cut", tuple(map(range, own)))), table))
    return table.broadcast(shape)
