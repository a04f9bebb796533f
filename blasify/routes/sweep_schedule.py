"""How the threads of a Sweep share a Fusion. The constants were fitted on an H100."""

import math
from dataclasses import replace

from blasify.problems.fusion import Fusion
from blasify.problems.layout import (
    SECTOR_BYTES,
    VECTOR_BYTES,
    Axis,
    View,
    ceil_div,
    power_of_two_above,
    round_up,
)
from blasify.steps.sweeps import Sweep
from blasify.target import Target

WARP = 32
THREADS = 256
MOST_THREADS = 1024
# Threads to launch for each multiprocessor before the terms stop being shared out.
WANTED_THREADS = 2048
# What a thread loads before it uses any: in a map, and in a reduction.
MAP_BYTES = 16
REDUCING_BYTES = 64
# The most that a thread keeps in registers between passes.
RESIDENT_BYTES = 128
# The totals that a thread keeps where its rows share their inputs.
TILE_TOTALS = 32
# A last kept axis of up to this many rows is too short for a warp's lanes.
MOST_PHASES = 8
# A window of up to this many terms is unrolled whole, which leaves no index to decode.
WINDOW_TERMS = 32
# Each number of loads up to this has its own kernel, and larger ones share by powers of two.
EXACT_LOADS = 8
# Bounds the rounding error of one thread's sum, which it makes in two levels.
LONGEST_CHAIN = 1 << 19
# From this many terms on, it is worth compiling a kernel for the very width of a narrow array.
OWN_KERNEL_TERMS = 1 << 22


def reuses(work: Fusion) -> bool:
    """Whether each element that a reduction reads serves several of its many rows."""
    long = [view for view in work.arrays if work.is_long(view)]
    most = max((view.nbytes // view.dtype.itemsize for view in long), default=0)
    is_reused = work.rows >= 64 and 3 * most <= math.prod(work.shape)
    return work.passes > 0 and not work.scans and is_reused


def guide_of(work: Fusion) -> View:
    """The array that it matters most to read or write in order."""
    long = [view for view in work.arrays if work.is_long(view)]
    return max(long or (work.outs if work.is_map else work.arrays), key=lambda view: view.nbytes)


def ordered(work: Fusion) -> Fusion:
    guide = guide_of(work)
    kept_guide = max(work.outs, key=lambda view: view.nbytes) if reuses(work) else guide
    return work.ordered_like(kept_guide, guide)


def schedule(work: Fusion, target: Target) -> Sweep:
    work = ordered(work)
    if work.is_map or not work.reduced:
        return _map(work)
    wanted = target.multiprocessors * WANTED_THREADS
    if reuses(work):
        return _tiled(work, wanted)
    guide, last = guide_of(work), len(work.shape) - 1
    if work.rows > 1 and guide.varying[-1:] != [last]:
        step = _across(work, wanted, False)
        return step if work.is_plain else _narrow(step)
    run_bytes = work.shape[last] * guide.dtype.itemsize
    # A thread that stores a run of its own scatters its warp's stores, the more the longer it is.
    longest = SECTOR_BYTES * 3 // 4 if any(map(work.is_long, work.outs)) else SECTOR_BYTES - 1
    is_short_run = run_bytes <= longest and work.shape[last] <= 8 and work.rows > 1
    if is_short_run and (work.depth <= 8 or guide.varying[-2:-1] == [work.kept[-1]]):
        return _across(work, wanted, True)
    return _along(work)


def splits(step: Sweep, target: Target, is_lean: bool) -> int:
    """The parts to cut each row in. With `is_lean`, only as many as accuracy needs."""
    chain = step.loads * step.vector // step.kept_vector
    least = ceil_div(chain, LONGEST_CHAIN) if step.work.rounds else 1
    threads = round_up(step.jobs, step.kept_threads) * step.reduced_threads
    shortfall = target.multiprocessors * WANTED_THREADS / threads
    trips = step.loads // step.unroll
    # Stages read from memory again what one block would find in the cache.
    if is_lean or shortfall < (2.5 if step.work.rereads else 0.5) or trips < 4:
        return least
    # Several waves of short blocks end more evenly than one, and the parts cost little.
    wanted = max(shortfall, min(4 * shortfall, step.work.depth / 256))
    return max(ceil_div(trips, max(ceil_div(trips, max(int(wanted), 1)), 2)), least)


def floor_power(value: int) -> int:
    return 1 << max(value, 1).bit_length() - 1


def _leading(work: Fusion) -> list[View]:
    """The arrays that make up most of the traffic."""
    views = [view for view in work.arrays if work.is_long(view)] or work.arrays
    most = max(view.nbytes for view in views)
    return [view for view in views if 4 * view.nbytes >= most]


def vector_along(work: Fusion, axis: int) -> int:
    """Vectors of an array that is not aligned and dense would scatter a warp's accesses."""
    moving = [view for view in _leading(work) if view.strides[axis]]
    most = min(VECTOR_BYTES // max((v.dtype.itemsize for v in moving), default=VECTOR_BYTES), 8)
    most = min(
        [most, *((1 + (axis in work.reduced)) * VECTOR_BYTES // size for size in scan_bytes(work))]
    )
    return min((view.widest_vector(axis, most) for view in moving), default=1)


def scan_bytes(work: Fusion) -> list[int]:
    return [max(work.held_bytes(scan), 4) for scan in work.scans]


def term_bytes(work: Fusion, is_held: bool = False) -> int:
    """What is loaded or scanned for each term, or with `is_held` the registers that this takes."""
    least = 4 if is_held else 2
    views = [view for view in _leading(work) if view in work.inputs]
    sizes = {view: max(view.dtype.itemsize, least) for view in views}
    scanned = sum(scan_bytes(work))
    if work.scans and is_held:  # a scan takes the registers of inputs that nothing later needs
        last = [a for t in work.totals(work.passes) for a in work.expression.nodes[t].arguments]
        pairs = zip(work.results, work.outs, strict=True)
        terms = work.terms(
            [result for result, out in pairs if work.is_long(out)] or last, work.scans
        )
        needed = [work.expression.nodes[position].source for position in terms]
        scanned += sum(size for view, size in sizes.items() if view in needed)
    return max(sum(sizes.values()), scanned, least)


def _total_words(work: Fusion) -> int:
    totals = (t for stage in range(work.passes) for t in work.totals(stage + 1))
    return sum(max(work.total_bytes(total) // 4, 1) for total in totals)


def _with_row_axis(work: Fusion, axis: int) -> Fusion:
    order = [axis, *(other for other in work.kept if other != axis)]
    kept, reduced = ([Axis(a, work.shape[a]) for a in axes] for axes in (order, work.reduced))
    return work.regroup(kept, reduced)


def _map(work: Fusion) -> Sweep:
    last = work.kept[-1]
    for view in _leading(work):
        if view.strides[last] and view.varying[-1] != last and work.shape[last] >= 32:
            # It lies across the outs, so a thread takes a whole sector of it.
            rows = min(max(SECTOR_BYTES // view.dtype.itemsize, 4), 8)
            rows = min(rows, work.shape[view.varying[-1]])
            return Sweep(_with_row_axis(work, view.varying[-1]), rows=rows, row_axis=True)
    vector = vector_along(work, last)
    rows = min(power_of_two_above(ceil_div(MAP_BYTES, vector * term_bytes(work))), 8)
    return Sweep(work, vector=vector, rows=rows if work.rows >= 1 << 14 else 1)


def _along(work: Fusion) -> Sweep:
    """Neighbouring threads take neighbouring terms of one row.

    The threads of a row are counted at run time, so that a dozen kernels serve all lengths.
    """
    vector, element_bytes = vector_along(work, len(work.shape) - 1), guide_of(work).dtype.itemsize
    each, most = loads_at_once(work, vector)
    longest = most * MOST_THREADS if work.holds else each * THREADS
    if vector == 2 and element_bytes == 4 and work.depth <= longest * vector:
        vector = 1  # which is about as quick, and shares its kernels with odd lengths
        each, most = loads_at_once(work, vector)
    loads = work.depth // vector

    def resident(threads: int, most_threads: int, unroll: int, spare: int, rows: int = 1) -> Sweep:
        step = Sweep(work, True, True, vector, max(THREADS // threads, 1), threads, rows)
        return replace(step, unroll=unroll, spare=spare, most_threads=most_threads)

    few = min(each, 8)
    if loads <= few * WARP // 2:
        threads = power_of_two_above(ceil_div(loads, min(each, 4)))
        # The threads of a short row still read whole sectors.
        threads = max(threads, min(floor_power(loads), 4 if vector > 1 else 8))
        most_rows = 4
        if any(map(work.is_long, work.outs)) and vector * element_bytes < VECTOR_BYTES:
            # Narrow stores that start anywhere leave fewer sectors part full if they are long.
            threads, most_rows = max(threads, min(floor_power(loads // 2), WARP)), 2
        unroll = min(max(power_of_two_above(ceil_div(loads, threads)), 2), each)
        return resident(threads, WARP, unroll, unroll // 2, min(each // unroll, most_rows))
    # Whole warps leave a smaller share of their loads spare, the more of them there are.
    classes = [(THREADS, few, ceil_div(few, 2))] * (few < each)
    classes.append((THREADS * (1 + work.holds), each, ceil_div(few, 2)))
    if work.rereads or (work.scans and loads <= most * MOST_THREADS // 2):
        classes.append((MOST_THREADS, most, ceil_div(most, 8)))
    for most_threads, unroll, spare in classes:
        if loads <= most_threads * unroll:
            return resident(round_up(ceil_div(loads, unroll), WARP), most_threads, unroll, spare)
    return Sweep(work, True, True, vector, 1, classes[-1][0], unroll=each)


def loads_at_once(work: Fusion, vector: int) -> tuple[int, int]:
    """The loads that a thread should make at once, and the most that it can keep."""
    each = min(floor_power(REDUCING_BYTES // (vector * term_bytes(work))), 16)
    most = max(RESIDENT_BYTES // (vector * term_bytes(work, True)), 1)
    return min(each, most) if work.holds else each, most


def _across(work: Fusion, wanted: int, takes_runs: bool) -> Sweep:
    """Neighbouring threads take neighbouring rows; with `takes_runs`, a short last axis at once."""
    vector = work.shape[-1] if takes_runs else vector_along(work, work.kept[-1])
    while not takes_runs and vector > 1 and vector * _total_words(work) > TILE_TOTALS:
        vector //= 2
    columns, loads = (
        (work.rows, work.depth // vector) if takes_runs else (work.rows // vector, work.depth)
    )
    each = min(floor_power(2 * REDUCING_BYTES // (vector * term_bytes(work))), 16)
    most = max(RESIDENT_BYTES // (vector * term_bytes(work, True)), 1)
    each = min(each, most) if work.scans else each
    across = min(power_of_two_above(columns), THREADS)
    narrowest = min(max(floor_power(128 // (vector * guide_of(work).dtype.itemsize)), 8), 32)
    if work.rereads and loads <= most * (MOST_THREADS // min(narrowest, across)):
        threads = power_of_two_above(ceil_div(loads, most))
        across = max(min(across, THREADS // threads), min(narrowest, across), 32 // threads)
        longest = most
    else:
        while (
            (work.rereads or columns * (THREADS // across) < wanted)
            and loads >= 4 * (THREADS // across) * each
            and across > 2 * narrowest
        ):
            across //= 2
        threads = min(THREADS // across, floor_power(loads))
        across, longest = THREADS // threads, each
    unroll, spare = min(longest, ceil_div(loads, threads)), 0
    if threads > 1 or unroll > EXACT_LOADS:
        unroll = min(longest, power_of_two_above(unroll))
        spare = ceil_div(unroll, 2)
    is_short = threads == 1 and columns >= 4 * wanted
    rows = min(floor_power(each // (2 * unroll)), 4) if is_short else 1
    return Sweep(work, False, takes_runs, vector, across, threads, rows, unroll=unroll, spare=spare)


def _narrow(step: Sweep) -> Sweep:
    """Improves on `_across` for scans and argmax, where the last kept axis is short."""
    work = step.work
    width, guide = work.shape[work.kept[-1]], guide_of(work)
    is_run = width <= 8 and width * guide.dtype.itemsize < SECTOR_BYTES
    if work.scans:
        is_worthwhile = work.kept_rank > 1 and work.depth >= 8
    else:  # the threads of a row have to join a total for each column
        is_worthwhile = work.depth >= (64 if width <= 3 else 1024)
    if is_run and is_worthwhile and width * _total_words(work) <= TILE_TOTALS:
        # A thread takes the whole of that axis, and its neighbours the next terms.
        most = min(floor_power(loads_at_once(work, width)[1]), 8)
        least = min(floor_power(work.depth), WARP if work.scans else 8)
        threads = min(max(power_of_two_above(ceil_div(work.depth, most)), least), THREADS)
        unroll = min(most, power_of_two_above(ceil_div(work.depth, threads)))
        return Sweep(
            work, True, False, width, THREADS // threads, threads, unroll=unroll, spare=unroll
        )
    has_idle_threads = step.vector == 1 and work.rows < 0.75 * step.kept_threads
    if has_idle_threads and not work.holds and math.prod(work.shape) >= OWN_KERNEL_TERMS:
        return replace(step, kept_threads=work.rows, reduced_threads=THREADS // work.rows)
    return step


def _tiled(work: Fusion, wanted: int) -> Sweep:
    """A thread takes several rows, and loads once what they have in common."""
    last = work.kept[-1]
    is_short = last > 0 and work.shape[last] <= MOST_PHASES and work.shape[last - 1] >= THREADS
    has_phases = is_short and not guide_of(work).strides[last]
    if has_phases:
        work = _with_row_axis(work, last)  # a thread takes them all, as in a polyphase filter
    long = [view for view in work.inputs if work.is_long(view) and view.load_bytes]
    lanes, room = work.kept[-1], max(TILE_TOTALS // _total_words(work), 1)
    moving = [view for view in long if view.strides[lanes]]
    vector = min(
        (view.widest_vector(lanes, min(floor_power(room), 4)) for view in moving), default=1
    )
    along_terms = vector == 1
    if along_terms:
        extent = work.shape[-1]
        vector = extent if extent <= 8 else math.gcd(extent, 4)
    rows = min(floor_power(room // (1 if along_terms else vector)), 8)

    def saving(axis: int) -> int:
        return sum(1 + 3 * (view in moving) for view in long if not view.strides[axis])

    axes = [axis for axis in work.kept[:-1] if work.shape[axis] >= 4 and saving(axis)]
    axis = 0 if has_phases else max(reversed(axes), key=saving, default=None)
    if axis is None or not moving or any(view.strides[axis] for view in moving):
        rows = min(rows, 4)  # each further row costs loads of its own
    step = Sweep(work, False, along_terms, vector, rows=rows)
    if axis is not None:
        rows = ceil_div(work.shape[axis], ceil_div(work.shape[axis], rows))
        step = replace(step, work=_with_row_axis(work, axis), rows=rows, row_axis=True)
    unroll = min(max((4 if step.row_axis else 8) // vector, 1) if along_terms else 4, step.loads)
    if along_terms and len(work.reduced) > 1 and work.depth <= WINDOW_TERMS:
        unroll = step.loads
    while step.jobs * step.reduced_threads < wanted and step.kept_threads > 32:
        if step.loads < 16 * unroll:
            break
        across = step.kept_threads // 2
        step = replace(step, kept_threads=across, reduced_threads=THREADS // across)
    return replace(step, unroll=unroll)
