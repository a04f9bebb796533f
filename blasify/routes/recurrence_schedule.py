"""How the threads of a Sweep share a Fusion that has a recurrence.

Its totals cost far more to join than a sum's, so a thread takes as many terms as it can hold, and a
row has as few threads as still fill the GPU. Down many columns that is one, which joins nothing.
"""

from dataclasses import replace

from blasify.problems.fusion import Fusion
from blasify.problems.layout import SECTOR_BYTES, VECTOR_BYTES, ceil_div, power_of_two_above
from blasify.routes import scan_schedule, sweep_schedule
from blasify.routes.sweep_schedule import RESIDENT_BYTES, THREADS, WARP, floor_power
from blasify.steps.sweeps import Sweep
from blasify.target import Target

# For each multiprocessor: the columns that keep memory busy with a thread each, those that do so
# with a vector each, and the blocks that do so by walking.
SERIAL_COLUMNS = 192
VECTOR_COLUMNS = 4096
WALKING_BLOCKS = 1.5
SHORTEST_SHARED = 16  # terms of a row that several threads take


def schedule(work: Fusion, target: Target, is_lean: bool) -> Sweep:
    """With `is_lean` the step needs no workspace."""
    work = sweep_schedule.ordered(work)
    guide, last = sweep_schedule.guide_of(work), len(work.shape) - 1
    if work.rows == 1 or (guide.varying[-1:] == [last] and not work.is_common(guide)):
        step = _along(work, target)
    else:
        step = _across(work, target)
    is_enough = step.tiles >= WALKING_BLOCKS * target.multiprocessors
    is_short = step.loads <= scan_schedule.WALKING_TRIPS * step.unroll
    if is_lean or is_enough or is_short or step.reduced_threads == 1:
        return step
    splits = ceil_div(step.loads, step.unroll)
    return replace(step, splits=splits, lookahead=scan_schedule.lookahead(work, splits, target))


def _loaded_bytes(work: Fusion) -> int:
    """The registers that the inputs of one term take."""
    long = [view for view in work.inputs if work.is_long(view) and view.load_bytes]
    return max(sum(max(view.dtype.itemsize, 4) for view in long), 4)


def _most_loads(work: Fusion, vector: int) -> int:
    held = max(sweep_schedule.term_bytes(work, True), _loaded_bytes(work))
    room = RESIDENT_BYTES * 3 // 2 if work.has_wide_states else RESIDENT_BYTES  # in fewer threads
    return floor_power(room // (vector * held))


def _along(work: Fusion, target: Target) -> Sweep:
    vector = min(sweep_schedule.vector_along(work, len(work.shape) - 1), 4)
    loads, most = work.depth // vector, _most_loads(work, vector)
    threads = power_of_two_above(ceil_div(loads, most))
    if work.depth >= SHORTEST_SHARED:  # they read whole sectors
        vector_bytes = vector * sweep_schedule.guide_of(work).dtype.itemsize
        threads = max(threads, min(2 * SECTOR_BYTES // vector_bytes, floor_power(loads // 4)))
    if threads > (THREADS if work.rereads else WARP):
        wanted = scan_schedule.WALKING_THREADS * target.multiprocessors
        enough = THREADS if work.rereads else power_of_two_above(ceil_div(wanted, 2 * work.rows))
        threads = min(threads, max(enough, WARP), THREADS)
    unroll = min(most, power_of_two_above(ceil_div(loads, threads)))
    return Sweep(work, True, True, vector, THREADS // threads, threads, unroll=unroll, spare=unroll)


def _across(work: Fusion, target: Target) -> Sweep:
    columns = work.rows / target.multiprocessors
    if columns < SERIAL_COLUMNS and work.depth >= SHORTEST_SHARED:
        across = min(power_of_two_above(work.shape[work.kept[-1]]), WARP)
        unroll = min(_most_loads(work, 1), power_of_two_above(work.depth))
        return scan_schedule.block_across(work, 1, across, THREADS, unroll)
    guide, vector, rows = sweep_schedule.guide_of(work), 1, 1
    if work.is_common(guide):  # as a polynomial's coefficients, so one load serves several rows
        rows = floor_power(8 // len(work.scans)) if columns >= VECTOR_COLUMNS else 1
    else:
        most = (VECTOR_BYTES if columns >= VECTOR_COLUMNS else 4) // guide.dtype.itemsize
        vector = min(sweep_schedule.vector_along(work, work.kept[-1]), max(most, 1), 4)
    unroll = floor_power(RESIDENT_BYTES // (rows * vector * _loaded_bytes(work)))
    unroll = min(unroll, power_of_two_above(work.depth))
    return Sweep(work, False, False, vector, THREADS // 4, 1, rows, unroll=unroll, spare=unroll)
