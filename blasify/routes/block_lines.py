"""What both cuFFTDx routes share: the transforms that fit a block, and how it gets its lines.

Where the samples of a line lie far apart, a block takes several neighbouring lines so as to use
whole sectors, or a transposing pass goes before or after.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from blasify.problems.dtypes import DType
from blasify.problems.expression import Expression
from blasify.problems.layout import SECTOR_BYTES, Axis, View, by_stride, round_up
from blasify.problems.problem import Map
from blasify.routes.costs.transforms import fft_instructions
from blasify.routes.draft import Draft
from blasify.steps import Refusal
from blasify.steps.transforms import BlockFft, FusedFilter
from blasify.target import Target

CHUNK_BYTES = 512 << 20
# The most bytes of lines that one block holds: half of a multiprocessor's registers.
BLOCK_BYTES = 128 << 10
# Further sizes that cuFFTDx has, each with the points for a thread.
_UNEVEN_SIZES = {
    100: 10, 160: 10, 200: 10, 320: 10, 500: 10, 144: 12, 192: 12, 288: 12, 384: 12, 432: 12,
    1728: 12, 112: 14, 224: 14, 448: 14, 400: 20, 120: 30, 360: 30, 480: 30, 900: 30,
    125: 5, 625: 5, 3125: 25, 243: 9, 729: 9, 2187: 9, 343: 7, 2401: 7,
}  # fmt: skip
NO_LIBRARY = Refusal("fused", "cuFFTDx is missing; pip install 'blasify[cufftdx]' (CUDA 13)")


class Arrangement(NamedTuple):
    """`before` and `after` ask for a transposing pass on that side of the kernel."""

    fft: BlockFft
    before: bool = False
    after: bool = False

    def line_bytes(self, work: FusedFilter) -> int:
        """The workspace for each line."""
        loaded = self.before * work.x.shape[-1] * work.x.dtype.itemsize
        return loaded + self.after * work.out.shape[-1] * work.dtype.itemsize


def block_ffts(dtype: DType, target: Target, is_transform: bool = False) -> dict[int, BlockFft]:
    """The transforms that fit a block, by length. cuFFTDx needs no workspace for these sizes."""
    is_double = dtype.itemsize == 16
    found: list[BlockFft] = []
    if is_transform and not is_double:  # unlike a filter, it cannot choose its length
        more = itertools.product(_UNEVEN_SIZES.items(), range(1, 8))
        found = [BlockFft(*each, radix) for each, radix in more if each[1] * radix <= 60]
        found.sort(key=fft_instructions, reverse=True)
        found += [BlockFft(size, 8, 7) for size in (64, 128, 256, 512)]
    found += [BlockFft(1000, 10, radix) for radix in range(1, 4 if is_double else 7)]
    for size in (1 << exponent for exponent in range(4, 15)):
        per_thread = (
            8 if size <= 64 else 32 if size in (1024, 8192, 16384) and not is_double else 16
        )
        found.append(BlockFft(size, per_thread))
        if size >= 64:
            found += [BlockFft(size, 8, radix) for radix in ((3,) if is_double else (3, 5))]
    if is_transform and not is_double:  # with no spectrum to hold, these are quicker
        found += [BlockFft(1024, 16), BlockFft(256, 16, 3), BlockFft(1024, 16, 3)]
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


def arrangements(work: FusedFilter, target: Target) -> Iterator[Arrangement]:
    can_turn = work.x.shape[-1] * work.dtype.itemsize <= CHUNK_BYTES  # a chunk holds whole lines
    turns = [[False, True] if can_turn and _is_strided(v) else [False] for v in (work.x, work.out)]
    for before, after in itertools.product(*turns):
        for fft in _groupings(work, before, after, target):
            yield Arrangement(fft, before, after)


def _is_strided(view: View) -> bool:
    return view.varying[-1:] not in ([], [view.rank - 1]) and view.shape[-1] > 1


def _groupings(work: FusedFilter, before: bool, after: bool, target: Target) -> Iterator[BlockFft]:
    """Ways of giving lines to a block."""
    fft = work.fft
    fullest = max(128 // fft.threads, 1)
    gathers, scatters = _is_strided(work.x) and not before, _is_strided(work.out) and not after
    if not gathers and not scatters:
        if work.spectrum is None and fft.threads & (fft.threads - 1):
            most = (320 if fft.radix * fft.per_thread <= 16 else 160) // fft.threads
            counts = range(fullest, max(most, fullest) + 1)
            fullest = max(counts, key=lambda n: n * fft.threads / round_up(n * fft.threads, 32))
        yield fft._replace(lines=fullest)
        return
    is_bank, is_single = _bank_axis(work) is not None, work.dtype.itemsize == 8
    held = fft.length * work.dtype.itemsize * (2 if is_bank else 1)
    has_clusters = target.capability in (90, 100) and not gathers and not is_bank
    clusters = (1, 2, 4, 8) if has_clusters else (1,)
    # Fewer threads for each line let a block take more, or a multiprocessor more blocks.
    shares = [(lines, fft.per_thread) for lines in (1, 2, 4, 8, 16, 32)]
    if fft.size >= 1024 and fft.radix == 1 and is_single:
        shares = list(dict.fromkeys(shares[: fft.size < 4096] + [(n, 32) for n, _ in shares]))
    for (lines, per_thread), cluster in itertools.product(shares, clusters):
        grouped = fft._replace(lines=lines, cluster=cluster, gathers=gathers, scatters=scatters)
        grouped = grouped._replace(per_thread=per_thread)
        if (
            2 <= grouped.group <= 32
            and min(fullest, 32) < 2 * lines
            and grouped.threads <= 512
            and grouped.threads % grouped.group == fft.radix * grouped.per_thread % cluster == 0
            and lines * held <= BLOCK_BYTES
            and (not target.is_gpu or _shared_bytes(grouped, work.dtype) <= target.shared_bytes)
        ):
            # Small blocks hide each other's waits. One that is alone has to hide its own.
            yield grouped._replace(
                persistent=cluster > 1 and grouped.fills_multiprocessor(work.dtype)
            )


def _bank_axis(work: FusedFilter) -> int | None:
    if work.spectrum is None or work.window is not None:
        return None
    axes = [a for a in range(work.out.rank - 1) if work.out.shape[a] > 1 and not work.x.strides[a]]
    return max(axes, key=lambda axis: work.out.shape[axis], default=None)


def add_kernel(draft: Draft, work: FusedFilter, arrangement: Arrangement) -> None:
    """Adds `work`, and the transposing passes around it."""
    work = replace(work, fft=arrangement.fft)
    if arrangement.before:
        work = replace(work, x=draft.packed(work.x, range(work.x.rank)))
    if arrangement.after:
        lines = draft.temporary(work.out.shape, work.dtype)
        draft.add(_ordered(replace(work, expression=Expression.value(work.dtype), out=lines)))
        draft.add(Map(work.expression.reading(lines), work.out))
    else:
        draft.add(_ordered(work))


def _ordered(work: FusedFilter) -> FusedFilter:
    bank, last = _bank_axis(work), work.out.rank - 1
    axes = _line_order(work, bank)
    work = work.with_views(lambda view: view.regroup([*axes, Axis(last, view.shape[last])]))
    return replace(work, bank=bank is not None)


def _line_order(work: FusedFilter, bank: int | None) -> list[Axis]:
    """The batch axes, so ordered that a block's lines are neighbours where that matters."""
    shape, fft = work.out.shape, work.fft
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
