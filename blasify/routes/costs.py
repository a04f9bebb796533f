"""The cost model: the seconds that a step should take on a target, with no trial run.

Only the ranking matters. The GPU constants were fitted on an H100 and scale with the target's
bandwidth and arithmetic rates; `plan(..., tune=True)` measures instead.
"""

import math
from collections.abc import Sequence

from blasify.problems import dtypes
from blasify.problems.layout import SECTOR_BYTES, View, ceil_div, round_up, run_bytes
from blasify.problems.problem import Map, least_bytes
from blasify.routes import host_costs
from blasify.steps import BlockFft, Fft, FusedFilter, Gemm, Product, Reduce, Step, Sweep
from blasify.target import Target

LAUNCH_SECONDS = 3e-6
LIBRARY_CALL_SECONDS = 6e-6
# cuFFTDx and cuFFT's callbacks take seconds to build. This keeps small calls from waiting.
BUILD_SECONDS = 40e-6
LOAD_LATENCY_SECONDS = 0.5e-6
# The L2 cache's bandwidth over the memory's.
CACHE_SPEEDUP = 1.8
# cuBLAS's tiles, and the share of the peak rate that each reaches.
_GEMM_TILES = {(128, 128): 0.78, (128, 64): 0.72, (64, 64): 0.62, (128, 32): 0.58, (32, 32): 0.35}
# float32 speed by whether A and B are transposed.
_SGEMM_SPEED = {(False, False): 0.94, (False, True): 1, (True, False): 0.95, (True, True): 0.95}


def plan_seconds(steps: Sequence[Step], target: Target) -> float:
    if not target.is_gpu:
        return sum(host_costs.seconds(step, target) for step in steps)
    builds = (isinstance(s, FusedFilter) or (isinstance(s, Fft) and s.gain) for s in steps)
    build = BUILD_SECONDS if any(builds) else 0
    return build + sum(_seconds(step, target) for step in steps)


def _seconds(step: Step, target: Target) -> float:
    match step:
        case Map():
            return LAUNCH_SECONDS + _map(step, target)
        case Gemm():
            return step.calls * (LIBRARY_CALL_SECONDS + _gemm(step, target))
        case Reduce():
            return LAUNCH_SECONDS + _reduce(step, target)
        case Product():
            return LAUNCH_SECONDS + _product(step, target)
        case Fft():
            return LIBRARY_CALL_SECONDS + _fft(step, target)
        case FusedFilter():
            return LAUNCH_SECONDS + _fused_filter(step, target)
        case Sweep():
            return LAUNCH_SECONDS + _sweep(step, target)


def _waste(run: int) -> float:
    """The bytes moved for each useful one, when they come in runs of `run`."""
    return max(SECTOR_BYTES / run, 1)


def _overlapped(*seconds: float) -> float:
    """The time of activities that mostly hide one another."""
    return float(sum(s**3 for s in seconds) ** (1 / 3))


def _map(step: Map, target: Target) -> float:
    last = step.out.rank - 1
    turned = any(view.varying[-1:] not in ([], [last]) for view in step.inputs)
    return least_bytes(step) / target.bytes_per_second * (1.12 if turned else 1)


def _gemm(step: Gemm, target: Target) -> float:
    m, n, k, batch, itemsize = step.m, step.n, step.k, step.batch, step.dtype.itemsize
    copies = [batch if matrix.batch_stride else 1 for matrix in (step.a, step.b)]
    nbytes = (m * k * copies[0] + k * n * copies[1]) * itemsize
    nbytes += m * n * batch * step.c.start.dtype.itemsize
    memory = nbytes / target.bytes_per_second
    if min(m, n) == 1:
        return _gemv(step, target, memory)

    rate = target.gemm_flops(step.dtype, step.tf32) / (4 if step.dtype.kind == "c" else 1)
    matrices = (step.a, step.b, step.c)
    aligned = all(x.start.residue == 0 and x.ld * itemsize % 16 == 0 for x in matrices)
    if not aligned:
        rate *= 0.25 if itemsize == 2 else 0.92
    if step.dtype == dtypes.FLOAT32 and not step.tf32 and batch == 1:
        rate *= _SGEMM_SPEED[step.a.transposed, step.b.transposed]

    def tiled(tile_m: int, tile_n: int, share: float) -> float:
        tiles = ceil_div(m, tile_m) * ceil_div(n, tile_n) * batch
        splits = max(min(2 * target.multiprocessors // tiles, k // 256), 1) if batch == 1 else 1
        slots = round_up(tiles * splits, target.multiprocessors)
        return 2 * tile_m * tile_n * (k / splits + 16) * slots / (rate * share)

    shapes = [(*t, share) for tile, share in _GEMM_TILES.items() for t in (tile, tile[::-1])]
    return _overlapped(min(tiled(*shape) for shape in shapes), memory * 1.15)


def _gemv(step: Gemm, target: Target, memory: float) -> float:
    matrix, rows = (step.a, step.m) if step.n == 1 else (step.b, step.n)
    along_sum = matrix.transposed == (step.n == 1)
    run = step.k if along_sum else rows
    starved = max(16 * target.multiprocessors / (rows * step.batch), 1) if step.batch > 1 else 1
    short = (1 + (48 if along_sum else 4) / run) * (1 + 2 / rows)
    if along_sum and step.n == 1 and step.b.transposed and step.b.ld > 1:
        short *= 1.6  # every row reads the whole strided vector
    # cuBLAS's vector kernels are best when the vector is B.
    return memory * short * starved * (1 if step.n == 1 else 1.1 + 40 / step.k)


def _reduce(step: Reduce, target: Target) -> float:
    work = step.work
    terms = math.prod(map(float, work.shape))
    lanes = [*work.kept, *work.summed] if step.along_sum else [*work.summed, *work.kept]
    memory = float(least_bytes(work)) + (step.splits - 1) * work.out.nbytes
    cached = loads = 0.0
    for factor in work.factors:
        along = lanes[-1:] and factor.strides[lanes[-1]]
        waste = _waste(run_bytes(factor, lanes, 32 * step.vector)) if along else 1 / step.vector
        reuse = step.rows if step.row_axis and not factor.strides[0] else 1
        loads += terms / reuse / step.vector
        if along and (factor.nbytes > 64 << 10 or waste > 1):
            cached += terms * factor.dtype.itemsize * waste / reuse
        if factor.nbytes > target.cache_bytes / 2:
            repeats = terms / factor.compact().size / reuse
            memory += factor.nbytes * (min(repeats, 1 + repeats / 8) * max(waste / 2, 1) - 1)
    if work.out.rank:
        memory += work.out.nbytes * (_waste(run_bytes(work.out, work.kept, 32)) - 1)
    serial = work.depth / (step.summed_threads * step.splits * step.unroll)
    serial /= step.vector if step.along_sum else 1
    return max(
        memory / target.bytes_per_second,
        cached / (target.bytes_per_second * CACHE_SPEEDUP * 1.3),
        work.flops * 1.5 / target.plain_flops(work.dtype) + loads * 12 / target.float32_flops,
        serial * LOAD_LATENCY_SECONDS,
    )


def _sweep(step: Sweep, target: Target) -> float:
    work = step.work
    reads = 1 if step.resident else work.passes + any(map(work.is_long, work.outs))
    terms = math.prod(map(float, work.shape))
    return max(
        least_bytes(work) * reads / target.bytes_per_second,
        terms * len(work.expression.nodes) / target.float32_flops,
    )


def _product(step: Product, target: Target) -> float:
    work, tile = step.work, step.tile
    _, n_axes, m_axes = step.groups
    batch, n, m = (math.prod(work.shape[axis] for axis in axes) for axes in step.groups)
    tiles = batch * ceil_div(m, tile.m) * ceil_div(n, tile.n)
    resident = target.multiprocessors * max(256 // tile.threads, 1)
    depth = round_up(work.depth, tile.k)
    share = 0.72 * min(tile.thread_m * tile.thread_n / 64, 1) ** 0.33
    share *= tile.threads / round_up(tile.threads, 32)
    flops = 2 * tile.m * tile.n * (depth + 8) * (4 if work.dtype.kind == "c" else 1)
    arithmetic = flops * max(tiles, resident) / (target.plain_flops(work.dtype) * share)

    # Stores of part of a sector are far worse than loads: the cache has to fetch the rest.
    memory = work.out.nbytes * _store_waste(step) ** 2.5 * 1.15
    cached = 0.0
    for factor, axes, extent in zip(work.factors, (m_axes, n_axes), (tile.m, tile.n), strict=True):
        run = max(run_bytes(factor, axes, extent), run_bytes(factor, work.summed, tile.k))
        cached += tiles * extent * depth * factor.dtype.itemsize * _waste(run)
        # One sector from each of many rows, a step at a time, is the hardest on the memory.
        memory += factor.nbytes * _scatter(run) * (1.15 if run <= SECTOR_BYTES else 1)
    return _overlapped(
        arithmetic,
        max(memory, cached / CACHE_SPEEDUP) / target.bytes_per_second,
        depth / tile.k * LOAD_LATENCY_SECONDS,
    )


def _store_waste(step: Product) -> float:
    """The sectors that one store by a warp touches, over the sectors that it could fill."""
    out, m_axes = step.work.out, step.groups[2]
    threads = min(step.tile.m // step.tile.thread_m, 32)
    return _waste(run_bytes(out, m_axes, threads * (1 if step.spreads else 4)))


def _scatter(run: int) -> float:
    """The slowdown of memory that is accessed in short runs."""
    return _waste(run) * (1 + 12 / max(run, SECTOR_BYTES))


def _fft(step: Fft, target: Target) -> float:
    length = rough = step.data.shape[1]
    for prime in (2, 3, 5, 7):
        while rough % prime == 0:
            rough //= prime
    passes = 1.0 if length * step.data.dtype.itemsize <= 128 << 10 else 2.2
    passes *= (1 if length & (length - 1) == 0 else 1.1) * (1 if rough == 1 else 3)
    # cuFFT's kernels with callbacks are good only for short powers of two.
    if step.gain is not None:
        passes *= (
            1.25 if length <= 4096 and length & (length - 1) == 0 else 1.7 if length < 8192 else 2.4
        )
    return passes * 2 * step.data.nbytes / target.bytes_per_second


def fft_instructions(fft: BlockFft) -> float:
    """The issue slots that one block transform takes for each of its points."""
    unevenness = (1 + 0.23 * (fft.radix - 1)) * (1 if fft.size & (fft.size - 1) == 0 else 1.25)
    return 6.5 * math.log2(fft.length) * unevenness


def _fused_filter(step: FusedFilter, target: Target) -> float:
    fft = step.fft
    lines = math.prod(step.out.shape[:-1]) * step.segments
    transforms = 1 if step.spectrum is None else 1 + 1 / step.out.shape[0] if step.bank else 2
    instructions = transforms * fft_instructions(fft) + 8 * (fft.gathers + fft.scatters)
    instructions *= 1 + 0.4 * (fft.cluster > 1) * (1.2 if fft.lines > 1 else 1)
    arithmetic = 2 * lines * fft.length * instructions / target.plain_flops(step.dtype)

    def waste(view: View, shared: bool) -> float:
        if abs(view.strides[-1]) <= 1:
            return 1
        return _scatter(run_bytes(view, range(view.rank - 1), fft.group if shared else 1))

    memory = step.x.nbytes * waste(step.x, fft.gathers) + (
        step.spectrum.nbytes if step.spectrum else 0
    )
    memory += step.out.nbytes * math.pow(waste(step.out, fft.scatters), 1.5)
    seconds = memory / target.bytes_per_second
    # A block that has a multiprocessor to itself cannot hide its loads behind another's sums.
    if fft.fills_multiprocessor(step.dtype):
        return arithmetic + 0.7 * seconds
    return _overlapped(arithmetic, seconds)
