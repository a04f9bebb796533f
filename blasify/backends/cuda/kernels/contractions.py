"""Source and arguments for the Reduce and Product kernels."""

import math

from blasify.backends.cuda.kernels.source import Kernel, Source, access, c_type
from blasify.problems import dtypes
from blasify.problems.layout import VECTOR_BYTES, ceil_div, power_of_two_above, round_up, run_bytes
from blasify.problems.problem import Contraction
from blasify.steps.products import Product, Reduce

# A factor this large, and read only once, is kept out of the caches.
STREAM_BYTES = 16 << 20
_REGISTERS = 1 << 16


def _output_access(work: Contraction, most: int) -> tuple[int, list[str]]:
    """The width of the stores along the last kept axis, and how the epilogue then loads."""
    views = work.expression.views
    if not work.kept:
        return 1, ["BROADCAST"] * len(views)
    most = min(most, VECTOR_BYTES // max(view.load_bytes for view in [work.out, *views]))
    vector = work.out.widest_vector(work.kept[-1], most)
    return vector, [access(view, work.kept[-1], vector) for view in views]


def reduce_kernel(step: Reduce) -> Kernel:
    work = step.work
    source = Source(work.expression, work.out, work.factors)
    source.count_up_to(max(work.depth, step.splits * step.split_stride))
    like = source.first_other
    kept = work.kept[1:] if step.row_axis else work.kept
    columns = source.axes("kept", kept, like)
    rows = source.axes("rows", [0] if step.row_axis else [], like)
    source.axes("summed", work.summed, like)

    axis = len(work.shape) - 1 if step.along_sum else work.kept[-1]
    factors = []
    for number, factor in enumerate(work.factors, like):
        once = factor.compact().size == factor.size and factor.nbytes >= STREAM_BYTES
        is_full = step.vector * factor.dtype.itemsize == VECTOR_BYTES
        how = access(factor, axis, step.vector, once and is_full)
        shared = not any(factor.strides[a] for a in ([0] if step.row_axis else work.kept))
        factors.append(f"X({number}, {c_type(factor.dtype)}, {how}, {+shared})")

    kept_vector = 1 if step.along_sum else step.vector
    per_block = step.kept_threads * kept_vector * (1 if step.row_axis else step.rows)
    column_tiles = ceil_div(columns, per_block)
    row_tiles = ceil_div(rows, step.rows)
    per_pass = step.summed_threads * step.vector // kept_vector
    # A few row tiles run side by side, and so share what they read in common.
    source.tile_order("rows_are_fast", row_tiles <= 16, row_tiles, column_tiles)
    source.indices(part=round_up(ceil_div(work.depth, step.splits), per_pass))
    source.offsets(split_stride=step.split_stride)
    out_vector, accesses = _output_access(work, math.gcd(kept_vector, step.split_stride))
    threads = (step.kept_threads * step.summed_threads, 1)
    if step.kept_threads & (step.kept_threads - 1):  # a block of whole rows, of any length
        threads = step.kept_threads, step.summed_threads
        source.define(KEPT_THREADS="blockDim.x", SUMMED_THREADS="blockDim.y")
        source.define(RUN_TIME_BLOCK=True, THREADS=power_of_two_above(math.prod(threads)))
    else:
        source.define(KEPT_THREADS=step.kept_threads, SUMMED_THREADS=step.summed_threads)
        source.define(RUN_TIME_BLOCK=False, THREADS=threads[0])
    source.define(
        ALONG_SUM=step.along_sum,
        VECTOR=step.vector,
        OUT_VECTOR=out_vector,
        ROWS=step.rows,
        ROW_AXIS=step.row_axis,
        UNROLL=step.unroll,
        **{"EACH_FACTOR(X)": " ".join(factors)},
    )
    blocks = column_tiles * row_tiles * step.splits
    return source.kernel("reduce", accesses, blocks, threads, dtypes.widened(work.dtype))


def product_kernel(step: Product) -> Kernel:
    work, tile = step.work, step.tile
    source = Source(work.expression, work.out, [*work.factors, *step.flags])
    source.count_up_to(work.depth)
    like = source.first_other
    batch_axes, n_axes, m_axes = step.groups
    batch = source.axes("batch", batch_axes, like)
    m_tiles = ceil_div(source.axes("m", m_axes, like), tile.m)
    n_tiles = ceil_div(source.axes("n", n_axes, like), tile.n)
    source.axes("k", work.summed, like)

    for name, number, axes, side in (("a", like, m_axes, tile.m), ("b", like + 1, n_axes, tile.n)):
        factor = source.arrays[number]
        along_k = run_bytes(factor, work.summed, tile.k) > run_bytes(factor, axes, min(side, 32))
        vector = factor.widest_vector(work.summed[-1] if along_k else axes[-1], 4)
        source.name_array(name, number)
        source.define(**{f"{name.upper()}_ALONG_K": along_k, f"{name.upper()}_VECTOR": vector})

    for name, number in zip(("m_flags", "n_flags"), range(len(step.flags)), strict=False):
        source.name_array(name, like + 2 + number)
    # Blocks that run together share the larger factor's panel, and find the smaller in the cache.
    source.tile_order(
        "m_is_fast", work.factors[0].nbytes <= work.factors[1].nbytes, m_tiles, n_tiles
    )
    out_vector, accesses = _output_access(work, 1 if step.spreads else 4)
    wide = dtypes.widened(work.dtype)
    registers = tile.thread_m * tile.thread_n * max(wide.itemsize // 4, 1) + 64
    source.define(
        TILE_M=tile.m,
        TILE_N=tile.n,
        TILE_K=tile.k,
        THREAD_M=tile.thread_m,
        THREAD_N=tile.thread_n,
        OUT_VECTOR=out_vector,
        SPREAD=step.spreads,
        BLOCKS=max(
            min(_REGISTERS // (registers * round_up(tile.threads, 32)), 1024 // tile.threads), 1
        ),
    )
    return source.kernel("product", accesses, batch * m_tiles * n_tiles, (tile.threads, 1), wide)
