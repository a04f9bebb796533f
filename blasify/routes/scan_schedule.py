"""How the threads of a Sweep share a Fusion that scans. The constants were fitted on an H100.

Where there are enough rows, a block walks along its own and carries their totals from trip to trip.
Otherwise blocks are chained: each makes one trip, and waits for the totals of those before it. It
then holds twice as many terms, so that enough are on their way.
"""

import math
from dataclasses import replace

from blasify.problems.fusion import Fusion
from blasify.problems.layout import SECTOR_BYTES, VECTOR_BYTES, ceil_div, power_of_two_above
from blasify.routes import sweep_schedule
from blasify.routes.sweep_schedule import THREADS, WARP, loads_at_once
from blasify.steps.sweeps import Sweep
from blasify.target import Target

BLOCK_THREADS = 2 * THREADS
# Blocks walk if there are this many threads for each multiprocessor, or this few trips to make.
WALKING_THREADS = 3072
WALKING_TRIPS = 4
# With fewer rows than this, a chained block waits for many that started at about the same time.
FEW_ROWS = 16
# With this many it waits for few, and can be wider at the price of more levels of totals.
MANY_ROWS = 1 << 14
# The share of the cache that is filled ahead of the blocks.
LOOKAHEAD_SHARE = 0.09


def schedule(work: Fusion, target: Target, is_lean: bool) -> Sweep:
    """With `is_lean` the step needs no workspace."""
    step = sweep_schedule.schedule(work, target)
    work = step.work
    if step.resident and (step.threads_along_terms or work.rereads or work.depth <= 8):
        return step
    if not step.threads_along_terms:
        walking, chained = _walking_across(step), _chained_across(step)
    elif step.kept_vector > 1:
        walking = chained = step
    else:
        each, most = loads_at_once(work, step.vector)
        walking = replace(step, reduced_threads=BLOCK_THREADS, unroll=each)
        chained = replace(step, reduced_threads=THREADS, unroll=each)
        chained = replace(chained, unroll=most) if work.rows < FEW_ROWS else chained
    threads = walking.jobs * walking.reduced_threads
    is_enough = threads >= WALKING_THREADS * target.multiprocessors
    if is_lean or is_enough or walking.loads <= WALKING_TRIPS * walking.unroll:
        return walking
    splits = ceil_div(chained.loads, chained.unroll)
    return replace(chained, splits=splits, lookahead=lookahead(work, splits, target))


def lookahead(work: Fusion, trips: int, target: Target) -> int:
    """A block waits for the slowest load of all before it, so those had better hit the cache."""
    read, written = (sum(view.nbytes for view in views) for views in (work.inputs, work.outs))
    ahead = int(LOOKAHEAD_SHARE * target.cache_bytes * trips / max(read, (read + written) // 2, 1))
    return ahead if 4 <= ahead < trips and len(work.reduced) == 1 else 0


def _is_aligned(step: Sweep) -> bool:
    """If not, blocks share the sectors at their edges, which is slow unless the blocks are wide."""
    return step.kept_vector * max(sweep_schedule.scan_bytes(step.work)) >= VECTOR_BYTES


def _whole_width(work: Fusion) -> int:
    """Threads for whole rows of a narrow array, so that a block has no edges; or 0."""
    width = work.shape[work.kept[-1]]
    is_large = math.prod(work.shape) >= sweep_schedule.OWN_KERNEL_TERMS
    return width * ceil_div(WARP, width) if is_large and width <= THREADS else 0


def block_across(work: Fusion, vector: int, across: int, most_threads: int, unroll: int) -> Sweep:
    """With a power of two of threads each way, no more of them along the terms than have some."""
    columns = power_of_two_above(work.rows // vector)
    across = min(across, columns)
    along = min(most_threads // across, power_of_two_above(ceil_div(work.depth, unroll)))
    across = max(across, min(THREADS // along, columns), WARP // along)
    return Sweep(work, False, False, vector, across, along, unroll=unroll)


def _walking_across(step: Sweep) -> Sweep:
    work = step.work
    if _is_aligned(step):
        across = min(power_of_two_above(work.shape[work.kept[-1]] // step.kept_vector), 16)
        return block_across(
            work, step.kept_vector, across, BLOCK_THREADS, loads_at_once(work, step.kept_vector)[0]
        )
    unroll = loads_at_once(work, 1)[0]
    unroll = ceil_div(unroll, 2) if work.depth <= 2 * unroll else unroll
    along = ceil_div(work.depth, unroll)
    if across := _whole_width(work):
        return Sweep(
            work, False, False, 1, across, min(BLOCK_THREADS // across, along), unroll=unroll
        )
    if along <= 4 and work.rows >= THREADS:
        return Sweep(work, False, False, 1, THREADS // 2, along, unroll=unroll)
    return block_across(work, 1, THREADS, BLOCK_THREADS, unroll)


def _chained_across(step: Sweep) -> Sweep:
    """A thread takes one word of each row, since it has to fetch a total for each column."""
    work, width = step.work, step.work.shape[step.work.kept[-1]]
    element_bytes = sweep_schedule.guide_of(work).dtype.itemsize
    if _is_aligned(step) and (width <= WARP or width * element_bytes % SECTOR_BYTES == 0):
        vector = min(max(4 // element_bytes, 1), step.kept_vector)
        across = min(power_of_two_above(width // vector), WARP)
        threads = min(64 * across, BLOCK_THREADS)
        return block_across(
            work, vector, across, max(threads, THREADS), loads_at_once(work, vector)[1]
        )
    unroll, across = loads_at_once(work, 1)[1], _whole_width(work)
    if across and (work.kept_rank > 1 or WARP < width < 0.75 * power_of_two_above(width)):
        return Sweep(work, False, False, 1, across, BLOCK_THREADS // across, unroll=unroll)
    across = THREADS if work.rows >= MANY_ROWS else THREADS // 2
    return block_across(work, 1, across, THREADS if work.rows <= WARP else BLOCK_THREADS, unroll)
