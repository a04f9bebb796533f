"""How the blocks and threads of a Stencil share its work, as the cost model prefers."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from blasify.problems.layout import VECTOR_BYTES, ceil_div, power_of_two_above, round_up
from blasify.routes.costs import stencils as costs
from blasify.routes.costs.stencils import Traffic, Workload
from blasify.steps.stencils import SHARED_BYTES, Stencil, Tiling
from blasify.target import Target

MOST_THREADS = 256
# The most that a thread's registers hold of totals, which is twice as much with no weights, and of
# weights.
RUN_BYTES = 64
CHUNK_BYTES = 128


def fits(step: Stencil) -> bool:
    """Whether a thread can hold what each place needs, and load it with one instruction."""
    return max(step.sizes.element, step.sizes.weight, step.sizes.total // 2) <= VECTOR_BYTES


def scheduled(step: Stencil, target: Target) -> Stencil:
    if not target.is_gpu:
        return step
    # Similar sizes get one tiling, and so one search and one kernel.
    work = costs.workload(step, target)
    rough = work._replace(
        batch=_rounded(work.batch),
        shape=tuple(map(_rounded, work.shape)),
        read=Traffic(work.read.itemsize, tuple(map(_rounded, work.read.strides))),
        written=Traffic(work.written.itemsize, tuple(map(_rounded, work.written.strides))),
    )
    return replace(step, tiling=_best(rough, target))


def _rounded(size: int) -> int:
    """Up to the next size of its class. Large sizes are less sensitive, and have fewer classes."""
    power = power_of_two_above(size)
    return power if size > 512 else round_up(size, max(power // 8, 1))


@lru_cache(256)
def _best(work: Workload, target: Target) -> Tiling:
    return min(tilings(work), key=lambda tiling: costs.tiled_seconds(work, tiling, target))


def tilings(work: Workload) -> Iterator[Tiling]:
    longest = (RUN_BYTES if work.sizes.weight else 2 * RUN_BYTES) // max(work.sizes.total, 4)
    for axis in [axis for axis in range(3) if work.taps[axis] > 1] or [2]:
        extent = work.shape[axis]
        runs = {ceil_div(extent, ceil_div(extent, max(longest // n, 1))) for n in (1, 2, 4)}
        # Runs of an odd length start in different banks of shared memory.
        for run in sorted({n | 1 for n in runs} if axis == 2 else runs, reverse=True):
            needs = [ceil_div(n, run) if a == axis else n for a, n in enumerate(work.shape)]
            least = min(math.prod(needs), MOST_THREADS) // 4
            for threads in itertools.product(*map(_counts, needs)):
                if least <= math.prod(threads) <= MOST_THREADS:
                    yield from _staged(work, Tiling(axis, run, threads))


def _counts(need: int) -> list[int]:
    """The numbers of threads to try along an axis that has work for `need`."""
    powers = [1 << n for n in range(MOST_THREADS.bit_length()) if 1 << n < need]
    return [*powers, need] if need <= MOST_THREADS else powers


def _staged(work: Workload, tiling: Tiling) -> Iterator[Tiling]:
    """`tiling` with as many taps in a stage as there is room for, if there is room for any."""
    sizes, axis, stage, tile = work.sizes, tiling.axis, list(work.taps), tiling.tile
    most = CHUNK_BYTES // max(sizes.weight or sizes.total, 4)
    while True:
        tiling = tiling._replace(stage=tuple(stage), chunk=min(stage[axis], most))
        if tiling.shared_bytes(sizes) <= SHARED_BYTES:
            yield tiling
            return
        if max(stage) == 1:
            return
        cut = max(range(3), key=lambda a: (stage[a] - 1) / (tile[a] + stage[a]))
        # Along the run, every stage but the last has to be whole chunks.
        stage[cut] = ceil_div(power_of_two_above(stage[cut]) if cut == axis else stage[cut], 2)
