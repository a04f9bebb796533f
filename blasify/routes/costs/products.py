"""The cost of the steps that multiply."""

import math

from blasify.problems import dtypes
from blasify.problems.layout import SECTOR_BYTES, ceil_div, round_up, run_bytes
from blasify.problems.problem import least_bytes
from blasify.routes.costs.machine import (
    CACHE_SPEEDUP,
    EINSUM_TERM_SECONDS,
    HOST_CALL_SECONDS,
    LAUNCH_SECONDS,
    LIBRARY_CALL_SECONDS,
    LOAD_LATENCY_SECONDS,
    overlapped,
    scatter,
    waste,
)
from blasify.steps.products import Gemm, Mirror, Product, ProductStep, Reduce, Split, Syrk, Trsm
from blasify.target import Target

# cuBLAS's tiles, and the share of the peak rate that each reaches.
_GEMM_TILES = {(128, 128): 0.78, (128, 64): 0.72, (64, 64): 0.62, (128, 32): 0.58, (32, 32): 0.35}
# float32 speed by whether A and B are transposed.
_SGEMM_SPEED = {(False, False): 0.94, (False, True): 1, (True, False): 0.95, (True, True): 0.95}
_SCALAR_SLOWDOWN = 1.35  # of a Product whose factors are loaded an element at a time
_BLAS_CALL_SECONDS, _EINSUM_LOOP_SECONDS = 0.15e-6, 8e-9


def gpu_seconds(step: ProductStep, target: Target) -> float:
    match step:
        case Gemm():
            return step.calls * (LIBRARY_CALL_SECONDS + _gemm(step, target))
        case Reduce():
            return LAUNCH_SECONDS + _reduce(step, target)
        case Product():
            return LAUNCH_SECONDS + (_flagged if step.flags else _product)(step, target)
        case Syrk():
            return step.batch * (LIBRARY_CALL_SECONDS + _syrk(step, target))
        case Trsm():
            return LIBRARY_CALL_SECONDS + _trsm(step, target)
        case Split() | Mirror():
            return LAUNCH_SECONDS + 1.15 * _moved_bytes(step) / target.bytes_per_second


def cpu_seconds(step: ProductStep, target: Target) -> float:
    match step:
        case Gemm():
            m, n, k = step.m, step.n, step.k
            flops = 2 * m * n * k * (4 if step.dtype.kind == "c" else 1)
            nbytes = (m * k + k * n + m * n) * step.dtype.itemsize
            nbytes *= 8 if step.dtype in dtypes.HALVES else 1 if min(m, n) == 1 else 2
            each = flops / target.gemm_flops(step.dtype, False) + nbytes / target.bytes_per_second
            if m == n == 1 and step.a.ld > 1 and not step.a.transposed:
                each *= 16  # a dot product that uses one element of each cache line
            return step.calls * (HOST_CALL_SECONDS + step.batch * (_BLAS_CALL_SECONDS + each))
        case Syrk():
            flops = step.batch * step.n**2 * step.k * (8 if step.c.start.dtype.kind == "c" else 1)
            return HOST_CALL_SECONDS + flops / target.plain_flops(step.c.start.dtype)
        case Trsm() | Product(flags=(_, _)):
            return HOST_CALL_SECONDS
        case Split() | Mirror():
            return HOST_CALL_SECONDS + 16 * _moved_bytes(step) / target.bytes_per_second
        case Reduce() | Product():
            work = step.work
            terms = math.prod(map(float, work.shape))
            largest = max(work.factors, key=lambda factor: factor.nbytes)
            inner = work.shape[largest.varying[-1]] if largest.varying else 1
            casts = any(f.dtype != dtypes.widened(work.dtype) for f in work.factors)
            unit = all(abs(f.strides[largest.varying[-1]]) <= 1 for f in work.factors if inner > 1)
            slow = (4 if casts else 1) * (1 if unit and len(work.factors) <= 2 else 5)
            slow *= 4 if work.dtype.kind == "c" else 1
            each = EINSUM_TERM_SECONDS * slow + _EINSUM_LOOP_SECONDS / inner
            return HOST_CALL_SECONDS + terms * each + least_bytes(work) / target.bytes_per_second


def _gemm(step: Gemm, target: Target) -> float:
    m, n, k, batch, itemsize = step.m, step.n, step.k, step.batch, step.dtype.itemsize
    copies = [batch if matrix.batch_stride else 1 for matrix in (step.a, step.b)]
    nbytes = (m * k * copies[0] + k * n * copies[1]) * itemsize
    nbytes += m * n * batch * step.c.start.dtype.itemsize * (2 if step.beta else 1)
    memory = nbytes / target.bytes_per_second
    if min(m, n) == 1:
        return _gemv(step, target, memory)

    rate = target.gemm_flops(step.dtype, step.tf32) / (4 if step.dtype.kind == "c" else 1)
    matrices = (step.a, step.b, step.c)
    aligned = all(
        x.start.residue == 0 and x.ld * x.start.dtype.itemsize % 16 == 0 for x in matrices
    )
    if not aligned:
        rate *= 0.25 if itemsize == 2 else 0.92
    if step.emulated:  # it is there only by request, and then comes before blasify's own
        rate *= target.gemm_flops(dtypes.BFLOAT16, False) / target.float32_flops
    if step.dtype == dtypes.FLOAT32 and not step.tf32 and batch == 1:
        rate *= _SGEMM_SPEED[step.a.transposed, step.b.transposed]

    def tiled(tile_m: int, tile_n: int, share: float) -> float:
        tiles = ceil_div(m, tile_m) * ceil_div(n, tile_n) * batch
        splits = max(min(2 * target.multiprocessors // tiles, k // 256), 1) if batch == 1 else 1
        slots = round_up(tiles * splits, target.multiprocessors)
        return 2 * tile_m * tile_n * (k / splits + 16) * slots / (rate * share)

    shapes = [(*t, share) for tile, share in _GEMM_TILES.items() for t in (tile, tile[::-1])]
    return overlapped(min(tiled(*shape) for shape in shapes), memory * 1.15)


def _syrk(step: Syrk, target: Target) -> float:
    """cuBLAS's syrk does not split k."""
    dtype, side = step.c.start.dtype, ceil_div(step.n, 128)
    slots = round_up(side * (side + 1) // 2, target.multiprocessors)
    rate = target.gemm_flops(dtype, False) / (4 if dtype.kind == "c" else 1)
    return 2 * 128**2 * (step.k + 16) * slots / (rate * 0.68)


def _trsm(step: Trsm, target: Target) -> float:
    """On the right, cuBLAS's single call is slower where its blocks do not fit the sizes."""
    dtype, order = step.b.start.dtype, step.n if step.right else step.m
    flops = step.b.start.size * step.m * step.n * order * (4 if dtype.kind == "c" else 1)
    is_ragged = step.right and not step.pointers and (step.m % 64 or step.n % 64)
    return flops / (target.plain_flops(dtype) * (0.2 if is_ragged else 0.25))


def _moved_bytes(step: Split | Mirror) -> int:
    return step.data.nbytes if isinstance(step, Mirror) else step.source.nbytes + step.parts.nbytes


def _flagged(step: Product, target: Target) -> float:
    """Flags are rare, so a block only reads its own."""
    tiles = step.work.out.size / (step.tile.m * step.tile.n)
    return tiles / (4 * target.multiprocessors) * 2 * LOAD_LATENCY_SECONDS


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
        wasted = waste(run_bytes(factor, lanes, 32 * step.vector)) if along else 1 / step.vector
        reuse = step.rows if step.row_axis and not factor.strides[0] else 1
        loads += terms / reuse / step.vector
        if along and (factor.nbytes > 64 << 10 or wasted > 1):
            cached += terms * factor.dtype.itemsize * wasted / reuse
        if factor.nbytes > target.cache_bytes / 2:
            repeats = terms / factor.compact().size / reuse
            memory += factor.nbytes * (min(repeats, 1 + repeats / 8) * max(wasted / 2, 1) - 1)
    if work.out.rank:
        memory += work.out.nbytes * (waste(run_bytes(work.out, work.kept, 32)) - 1)
    serial = work.depth / (step.summed_threads * step.splits * step.unroll)
    serial /= step.vector if step.along_sum else 1
    return max(
        memory / target.bytes_per_second,
        cached / (target.bytes_per_second * CACHE_SPEEDUP * 1.3),
        work.flops * 1.5 / target.plain_flops(work.dtype) + loads * 12 / target.float32_flops,
        serial * LOAD_LATENCY_SECONDS,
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
        cached += tiles * extent * depth * factor.dtype.itemsize * waste(run)
        # One sector from each of many rows, a step at a time, is the hardest on the memory.
        memory += factor.nbytes * scatter(run) * (1.15 if run <= SECTOR_BYTES else 1)
    has_vectors = any(x.widest_vector(x.varying[-1], 4) > 1 for x in work.factors if x.varying)
    return (1 if has_vectors else _SCALAR_SLOWDOWN) * overlapped(
        arithmetic,
        max(memory, cached / CACHE_SPEEDUP) / target.bytes_per_second,
        depth / tile.k * LOAD_LATENCY_SECONDS,
    )


def _store_waste(step: Product) -> float:
    """The sectors that one store by a warp touches, over the sectors that it could fill."""
    out, m_axes = step.work.out, step.groups[2]
    threads = min(step.tile.m // step.tile.thread_m, 32)
    return waste(run_bytes(out, m_axes, threads * (1 if step.spreads else 4)))
