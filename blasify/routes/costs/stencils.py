"""The cost of the steps that read tiles many times."""

import math
from typing import NamedTuple

from blasify.problems import dtypes
from blasify.problems.layout import SECTOR_BYTES, Shape, View, ceil_div, round_up
from blasify.routes.costs.machine import (
    CACHE_SPEEDUP,
    EINSUM_TERM_SECONDS,
    HOST_CALL_SECONDS,
    LAUNCH_SECONDS,
    LOAD_LATENCY_SECONDS,
    overlapped,
)
from blasify.steps.stencils import ELEMENT, WEIGHT, Sizes, Stencil, Tiling
from blasify.target import Target

# A thread's instructions for each element that it loads, for each output, and to start a stage.
_LOAD, _STORE, _SETUP = 16, 14, 60
# The bytes in whose time memory starts on another run.
_READ_GAP, _WRITE_GAP = 24, 40
# The threads that it takes to keep a multiprocessor busy.
_BUSY_THREADS = 448


class Traffic(NamedTuple):
    """An array's bytes for each place, and its strides in bytes along the three axes."""

    itemsize: int
    strides: Shape


class Workload(NamedTuple):
    """All that the choice of a tiling depends on."""

    batch: int
    shape: Shape
    taps: Shape
    sizes: Sizes
    operations: float  # for each term, in float32 multiply-adds
    read: Traffic
    written: Traffic


def workload(step: Stencil, target: Target) -> Workload:
    nodes = step.expression.nodes
    terms = [nodes[total].arguments[0] for total in step.totals]
    mixed = step.needed(terms, step.staged(ELEMENT) + step.staged(WEIGHT))
    # The multiplication of a sum's term is fused with its addition.
    fused = [t for t in terms if t in mixed and nodes[t].operator in ("multiply", "scale")]
    operations = 0.0
    for position in [p for p in mixed if step.depends[p]] + step.totals[len(fused) :]:
        node = nodes[position]
        parts = 1 if node.dtype.kind != "c" else 4 if node.operator == "multiply" else 2
        operations += parts * target.float32_flops / target.plain_flops(dtypes.widened(node.dtype))
    batch, shape = math.prod(step.out.shape[:-3]), step.out.shape[-3:]
    traffic = _traffic(step.views(ELEMENT)), _traffic([*step.outs, *step.views("load")])
    return Workload(batch, shape, step.taps, step.sizes, operations, *traffic)


def _traffic(views: list[View]) -> Traffic:
    largest = max(views, key=lambda view: view.nbytes)
    size = largest.dtype.itemsize
    count = sum(view.nbytes for view in views) / max(largest.nbytes, 1)
    strides = tuple(abs(stride) * size for stride in largest.strides[-3:])
    return Traffic(max(round(size * count), 1), strides)


def _run(traffic: Traffic, box: Shape) -> tuple[int, float]:
    """The bytes that a box spans with no gap of over a sector, and the share that is its own."""
    reach, count = traffic.itemsize, 1
    for stride, extent in sorted(zip(traffic.strides, box, strict=True)):
        if stride > reach + SECTOR_BYTES:
            break
        reach, count = reach + stride * (extent - 1), count * extent
    return reach, min(count * traffic.itemsize / reach, 1)


def tiled_seconds(work: Workload, tiling: Tiling, target: Target) -> float:
    sizes, run, threads = work.sizes, tiling.run, math.prod(tiling.threads)
    blocks = work.batch * math.prod(tiling.tiles(work.shape))
    stages = math.prod(map(ceil_div, work.taps, tiling.stage))
    along = work.taps[tiling.axis]
    lines, chunks = math.prod(work.taps) // along, ceil_div(along, tiling.chunk)
    loads = stages * math.prod(tiling.box) / threads

    # What one thread does.
    reads = lines * (along + chunks * (run - 1))
    if sizes.weight:
        vectors = lines * chunks * ceil_div(tiling.chunk * sizes.weight, 16)
        arithmetic = lines * along * run * work.operations
    else:
        vectors = 0
        doubling = (along + chunks * run) * math.log2(2 * tiling.chunk)
        arithmetic = (reads + doubling) * work.operations
    instructions = arithmetic + reads + vectors + 3 * lines * chunks
    instructions += _LOAD * loads + _SETUP * stages + run * (_STORE + 4 * tiling.exchanges)
    words = (reads + 2 * loads) * max(sizes.element / 4, 1) + 2 * vectors
    words += run * (1 + 2 * tiling.exchanges) * max(sizes.total / 4, 1)

    # A multiprocessor issues four instructions in the time of one access to shared memory.
    lanes = round_up(blocks, target.multiprocessors) * round_up(threads, 32)
    issue, banks = (2 * lanes * n / target.float32_flops for n in (instructions, 4 * words))
    read, read_share = _run(work.read, tiling.box)
    written, written_share = _run(work.written, tiling.tile)
    each = work.read.itemsize * (1 + _READ_GAP / read)
    each += work.written.itemsize * (1 + _WRITE_GAP / written) / written_share
    memory = work.batch * math.prod(work.shape) * each
    cached = blocks * threads * loads * work.read.itemsize * (1 + SECTOR_BYTES / read) / read_share
    traffic = max(memory, cached / CACHE_SPEEDUP) / target.bytes_per_second

    room = max(target.shared_bytes // (tiling.shared_bytes(sizes) + 1024), 1)
    waves = ceil_div(blocks, min(room, tiling.blocks(sizes, work.taps)) * target.multiprocessors)
    # With few warps to hide them, each instruction and each stage's loads are waited for.
    alone = instructions * 2 * _BUSY_THREADS * target.multiprocessors / target.float32_flops
    waits = waves * (alone + stages * LOAD_LATENCY_SECONDS)
    return overlapped(issue, banks, traffic, waits)


def gpu_seconds(step: Stencil, target: Target) -> float:
    return LAUNCH_SECONDS + tiled_seconds(workload(step, target), step.tiling, target)


def cpu_seconds(step: Stencil, target: Target) -> float:
    terms = step.out.size * (math.prod(step.taps) + 8) * step.sizes.total / 4
    return 10 * HOST_CALL_SECONDS + 3 * terms * EINSUM_TERM_SECONDS
