"""A filter as one kernel that holds each line in registers, through cuFFTDx.

The line is loaded, transformed, multiplied, transformed back and stored without touching memory
in between. A length that cuFFTDx lacks, or a line too long for one block, goes by overlap-save.
Where the samples of a line lie far apart, a block takes several neighbouring lines so as to use
whole sectors, or a transposing pass goes before or after. It wins on all but small batches.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from blasify.problems.dtypes import DType
from blasify.problems.expression import Expression
from blasify.problems.layout import SECTOR_BYTES, Axis, View, by_stride, ceil_div
from blasify.problems.problem import Filter, Map
from blasify.routes import spectra
from blasify.routes.costs.transforms import fft_instructions
from blasify.routes.draft import Draft, Search
from blasify.routes.spectra import Framing
from blasify.steps import Refusal
from blasify.steps.transforms import BlockFft, FusedFilter
from blasify.target import Target

CHUNK_BYTES = 512 << 20
# The most bytes of lines that one block holds: half of a multiprocessor's registers.
BLOCK_BYTES = 128 << 10


def propose(work: Filter, search: Search) -> Iterator[Draft | Refusal]:
    target = search.target
    if target.is_gpu and not target.has_cufftdx:
        yield Refusal("fused", "cuFFTDx is missing; pip install 'blasify[cufftdx]' (CUDA 13)")
        return
    ffts = block_ffts(work.dtype, target)
    framings = _framings(work, ffts)
    if not framings:
        what = "line" if work.is_spectrum else "replica"
        yield Refusal(
            "fused",
            f"a {what} of {work.response.shape[-1]} samples is too long for one block, which "
            f"transforms at most {max(ffts)}",
        )
    can_turn = work.length * work.dtype.itemsize <= CHUNK_BYTES  # a chunk holds whole lines
    turns = [[False, True] if can_turn and _is_strided(v) else [False] for v in (work.x, work.out)]
    for framing, (before, after) in itertools.product(framings, itertools.product(*turns)):
        for fft in _groupings(work, ffts[framing.length], before, after, target):
            yield draft_for(work, search, framing, fft, before, after)


def block_ffts(dtype: DType, target: Target) -> dict[int, BlockFft]:
    """The transforms that fit a block, by length. cuFFTDx needs no workspace for these sizes."""
    is_double = dtype.itemsize == 16
    found = [BlockFft(1000, 10, radix) for radix in range(1, 4 if is_double else 7)]
    for size in (1 << exponent for exponent in range(4, 15)):
        per_thread = (
            8 if size <= 64 else 32 if size in (1024, 8192, 16384) and not is_double else 16
        )
        found.append(BlockFft(size, per_thread))
        if size >= 64:
            found += [BlockFft(size, 8, radix) for radix in ((3,) if is_double else (3, 5))]
    room = target.shared_bytes if target.is_gpu else math.inf
    return {
        fft.length: fft
        for fft in found
        if fft.length * dtype.itemsize <= BLOCK_BYTES
        and _shared_bytes(fft, dtype) <= room
        and fft.threads <= 512
    }


def _shared_bytes(fft: BlockFft, dtype: DType) -> int:
    """The scratch is at least half of the lines, padded. The backend checks cuFFTDx's figure."""
    return fft.shared_bytes(dtype, fft.lines * fft.size * dtype.itemsize * 33 // 64)


def _framings(work: Filter, ffts: dict[int, BlockFft]) -> list[Framing]:
    """The few lengths that waste least, among those at least a quarter of which is useful."""
    count = work.out.shape[-1]
    if work.circular and work.length in ffts:
        return [Framing(work.length, count)]
    found = [framing for length in ffts if (framing := spectra.framing(work, length))]
    found = [f for f in found if f.hop == count or 4 * f.hop >= f.length]
    found.sort(key=lambda f: ceil_div(count, f.hop) * f.length * fft_instructions(ffts[f.length]))
    return found[:4]


def _is_strided(view: View) -> bool:
    return view.varying[-1:] not in ([], [view.rank - 1]) and view.shape[-1] > 1


def _groupings(
    work: Filter, fft: BlockFft, before: bool, after: bool, target: Target
) -> Iterator[BlockFft]:
    """Ways of giving lines to a block."""
    fullest = max(128 // fft.threads, 1)
    gathers, scatters = _is_strided(work.x) and not before, _is_strided(work.out) and not after
    if not gathers and not scatters:
        yield fft._replace(lines=fullest)
        return
    if fft.size >= 2048 and fft.radix == 1 and work.dtype.itemsize == 8:
        fft = fft._replace(per_thread=32)  # fewer threads for each line let a block take more
    is_bank = _bank_axis(work) is not None
    held = fft.length * work.dtype.itemsize * (2 if is_bank else 1)
    has_clusters = target.capability in (90, 100) and not gathers and not is_bank
    clusters = (1, 2, 4, 8) if has_clusters else (1,)
    for lines, cluster in itertools.product((1, 2, 4, 8, 16, 32), clusters):
        grouped = fft._replace(lines=lines, cluster=cluster, gathers=gathers, scatters=scatters)
        if (
            2 <= grouped.group <= 32
            and min(fullest, 32) < 2 * lines
            and grouped.threads <= 512
            and grouped.threads % grouped.group == fft.radix * fft.per_thread % cluster == 0
            and lines * held <= BLOCK_BYTES
            and (not target.is_gpu or _shared_bytes(grouped, work.dtype) <= target.shared_bytes)
        ):
            # Small blocks hide each other's waits. One that is alone has to hide its own.
            yield grouped._replace(
                persistent=cluster > 1 and grouped.fills_multiprocessor(work.dtype)
            )


def _bank_axis(work: Filter) -> int | None:
    axes = [a for a in range(work.out.rank - 1) if work.out.shape[a] > 1 and not work.x.strides[a]]
    return max(axes, key=lambda axis: work.out.shape[axis], default=None)


def draft_for(
    work: Filter, search: Search, framing: Framing, fft: BlockFft, before: bool, after: bool
) -> Draft:
    """`before` and `after` ask for a transposing pass on that side of the kernel."""
    draft = Draft(search)
    line_bytes = before * work.length * work.x.dtype.itemsize
    line_bytes += after * work.out.shape[-1] * work.dtype.itemsize
    conjugate = spectra.is_conjugated(work, fft.length)
    spectra_bytes = math.prod(work.response.compact().shape[:-1]) * fft.length * work.dtype.itemsize
    if (
        conjugate
        and any(work.response.strides[:-1])
        and spectra_bytes > min(CHUNK_BYTES, search.workspace_limit or CHUNK_BYTES) // 8
    ):
        line_bytes += fft.length * work.dtype.itemsize
    lines = math.prod(work.out.shape[:-1])
    if line_bytes:
        lines = spectra.lines_within(draft, lines, line_bytes, CHUNK_BYTES)
    spectrum_of = partial(spectra.spectrum, draft, length=fft.length, fft=fft)
    for piece, spectrum in spectra.chunks(draft, work, lines, spectrum_of):
        x, out, epilogue = piece.x, piece.out, spectra.normalised(piece, fft.length)
        if before:
            x = draft.packed(x, range(x.rank))
        if after:
            out, expression = draft.temporary(out.shape, work.dtype), Expression.value(work.dtype)
        else:
            expression = epilogue
        inner = replace(piece, x=x, response=spectrum, expression=expression, out=out)
        bank = _bank_axis(inner)
        inner = inner.with_batch(_line_order(inner, fft, bank))
        draft.add(
            FusedFilter(
                inner.x,
                inner.response,
                work.dtype,
                inner.expression,
                inner.out,
                fft,
                work.first_lag,
                framing.hop,
                work.circular,
                conjugate,
                bank is not None,
            )
        )
        if after:
            draft.add(Map(epilogue.reading(out), piece.out))
    return draft


def _line_order(work: Filter, fft: BlockFft, bank: int | None) -> list[Axis]:
    """The batch axes, so ordered that a block's lines are neighbours where that matters."""
    shape = work.out.shape
    guide = work.x if _is_strided(work.x) and not _is_strided(work.out) else work.out
    order = by_stride(guide, (axis for axis in range(len(shape) - 1) if axis != bank))
    axes = [Axis(axis, shape[axis]) for axis in order]
    if _is_strided(work.x) and guide is work.out and work.x.varying[-1] in order[:-1]:
        # Both sides are strided, along different axes: a block takes a patch of the two.
        written, read = axes[-1], axes[order.index(work.x.varying[-1])]
        low_written = math.gcd(written.extent, fft.group, SECTOR_BYTES // work.out.dtype.itemsize)
        low_read = math.gcd(read.extent, 4 * SECTOR_BYTES // work.x.dtype.itemsize)
        axes = [
            *(axis for axis in axes if axis not in (written, read)),
            Axis(read.source, read.extent // low_read, low_read),
            Axis(written.source, written.extent // low_written, low_written),
            Axis(read.source, low_read),
            Axis(written.source, low_written),
        ]
    leading = [] if bank is None else [Axis(bank, shape[bank])]
    return leading + [axis for axis in axes if axis.extent > 1]
