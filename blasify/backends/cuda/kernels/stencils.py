"""Source and arguments for the Stencil kernel."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from blasify.backends.cuda.kernels.source import Kernel, Source, template
from blasify.backends.cuda.kernels.stencil_terms import Terms
from blasify.problems.layout import Shape, by_stride, ceil_div, dense_strides
from blasify.steps.stencils import ELEMENT, SHARED_BYTES, Sizes, Stencil, Tiling

_BANK_BYTES = 128
# The most that a thread loads before it stores any in shared memory.
_IN_FLIGHT_BYTES = 160
# Lines of taps are unrolled while they come to no more terms than this.
_UNROLLED_TERMS = 512
_IN_ORDER = (0, 1, 2)


class _Cover(NamedTuple):
    """See stencil.cu."""

    size: Shape
    lanes: Shape
    spacing: Shape

    @property
    def passes(self) -> int:
        return math.prod(map(ceil_div, self.size, self.lanes))

    def place(self, thread: int) -> list[int]:
        return [thread // s % n for s, n in zip(self.spacing, self.lanes, strict=True)]

    def __str__(self) -> str:
        return f"(Cover{{{', '.join(map(_triple, self))}}})"


def stencil_kernel(step: Stencil) -> Kernel:
    tiling, sizes, axes = step.tiling, step.sizes, range(len(step.batch), step.out.rank)
    elements = step.views(ELEMENT)
    largest = max(elements, key=lambda view: view.nbytes)
    extents = largest.shape[-3:]
    source = Source(step.expression, step.out, step.outs[:-1])
    source.count_up_to(max(*extents, math.prod(step.taps), *map(abs, step.starts)))
    batch = source.axes("batch", step.batch)
    for number, axis in enumerate(axes):
        source.axes(f"axis{number}", [axis])
    tiles, stages = tiling.tiles(step.out.shape[-3:]), tuple(map(ceil_div, step.taps, tiling.stage))
    source.divisors(**_named("tiles", tiles), **_named("stages", stages))
    source.indices(**_named("extent", extents), **_named("taps", step.taps))
    source.indices(stages=math.prod(stages))
    source.offsets(**_named("first", step.starts))

    threads = math.prod(tiling.threads)
    loads = _cover(tiling.box, threads, tuple(a - axes[0] for a in by_stride(largest, axes)))
    stores = _cover(tiling.tile, threads, _IN_ORDER)
    owners = _Cover(tiling.threads, tiling.threads, dense_strides(tiling.threads))
    pitch = _pitch(tiling, sizes, owners, loads)
    shared_bytes = tiling.shared_bytes(sizes, pitch[0] * tiling.box[0])
    loaded_bytes = sum(max(view.dtype.itemsize, 4) for view in elements)
    groups = ceil_div(loads.passes, max(_IN_FLIGHT_BYTES // loaded_bytes, 1))
    lines = tiling.stage[1 if tiling.axis == 2 else 2]
    line_terms = tiling.run * tiling.chunk if sizes.weight else tiling.run + tiling.chunk
    source.define(
        AXIS=tiling.axis,
        RUN=tiling.run,
        CHUNK=tiling.chunk,
        REST=step.taps[tiling.axis] % tiling.chunk,
        THREADS=threads,
        BLOCKS=tiling.blocks(sizes, step.taps),
        TILE=f"(Triple{_triple(tiling.tile)})",
        STAGE=f"(Triple{_triple(tiling.stage)})",
        PITCH=f"(Triple{_triple(pitch)})",
        STAGES=math.prod(stages) > 1,
        LINE_UNROLL=lines if lines * line_terms <= _UNROLLED_TERMS else 1,
        OWNERS=str(owners),
        LOADS=str(loads),
        LOAD_PASSES=loads.passes,
        IN_FLIGHT=ceil_div(loads.passes, groups),
        EXCHANGES=tiling.exchanges,
        STORES=str(stores),
        STORE_PASSES=stores.passes if tiling.exchanges else tiling.run,
        SHARED_BYTES=shared_bytes,
        WEIGHTED=sizes.weight > 0,
        WEIGHTS_AT=shared_bytes - tiling.weight_bytes(sizes),
        WEIGHT_PITCH=tiling.weight_pitch(sizes),
        WEIGHT_SLOTS=tiling.weight_bytes(sizes) // max(sizes.weight, 1),
    )
    code = [template("reductions"), Terms(step, source).text()]
    return source.assemble("stencil", code, batch * math.prod(tiles), (threads, 1))


def _named(name: str, values: Shape) -> dict[str, int]:
    return {f"{name}{axis}": value for axis, value in enumerate(values)}


def _triple(values: Shape) -> str:
    return f"{{{{{', '.join(map(str, values))}}}}}"


@lru_cache(256)
def _cover(size: Shape, threads: int, order: Shape) -> _Cover:
    """The cover with the fewest passes. `order` has the axes, slowest in memory first."""
    slow, middle, fast = order
    least = ceil_div(size[fast], threads)
    widths = [n for parts in range(least, least + 8) if (n := ceil_div(size[fast], parts)) >= 32]
    found = []
    for width in [min(size[fast], threads), *widths]:
        for height in range(min(threads // width, size[middle]), 0, -1):
            depth = min(threads // (width * height), size[slow])
            lanes = tuple({fast: width, middle: height, slow: depth}[axis] for axis in range(3))
            found.append(_Cover(size, lanes, dense_strides(lanes, order)))
    return min(found, key=lambda cover: cover.passes)


@lru_cache(256)
def _pitch(tiling: Tiling, sizes: Sizes, owners: _Cover, loads: _Cover) -> Shape:
    """The strides of the box in shared memory, padded where that avoids bank conflicts."""
    banks = _BANK_BYTES // max(sizes.element, 4)
    per_bank = max(4 // sizes.element, 1)
    # Lanes that are served together, at two places in the block.
    groups = [range(first, first + banks) for first in (0, 32)]
    reads = [[owners.place(thread) for thread in group] for group in groups]
    for place in itertools.chain(*reads):
        place[tiling.axis] *= tiling.run
    writes = [[loads.place(thread) for thread in groups[0]]]

    def conflicts(places: Iterable[list[int]], pitch: Shape) -> int:
        words = {(z * pitch[0] + y * pitch[1] + x) // per_bank for z, y, x in places}
        return max(Counter(word % banks for word in words).values())

    def best(pitches: Iterable[Shape]) -> Shape:
        fits = (p for p in pitches if tiling.shared_bytes(sizes, p[0] * depth) <= SHARED_BYTES)
        return min(fits, key=lambda p: sum(conflicts(each, p) for each in 2 * reads + writes))

    depth, height, width = tiling.box
    row = best((height * n, n, 1) for n in range(width, width + (banks if height > 1 else 1)))[1]
    return best((height * row + pad, row, 1) for pad in range(banks if depth > 1 else 1))
