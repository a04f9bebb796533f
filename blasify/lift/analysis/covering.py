"""Chooses a launch that covers a kernel's guards, for a caller who gives none.

    int i = blockIdx.x * blockDim.x + threadIdx.x;         with n = 1000:
    if (i < n) y[i] = x[i];                            ->  block 256, grid 4

An index that no guard bounds is bounded by the next stride in an address, as the width of a tile or
of a row is, or else by the length of its array.
"""

import math
from collections.abc import Iterator

from blasify.errors import ArgumentError
from blasify.lift import ir
from blasify.lift.analysis import reach
from blasify.lift.analysis.hazards import Access
from blasify.lift.launch.arguments import MOST_BLOCK, MOST_GRID, MOST_THREADS
from blasify.lift.launch.shape import Dim3, Launch
from blasify.lift.symbolic import facts, indices
from blasify.lift.symbolic.assumptions import example
from blasify.lift.symbolic.terms import Floor, Term

# By the number of axes that have threads.
_USUAL_BLOCKS = {1: (256,), 2: (16, 16), 3: (8, 8, 4)}
_MOST_THREADS_ALONG = 1 << 30  # so that no index overflows
UNKNOWN_BYTES = 1 << 60  # stands for the length of a buffer that was not given


def _uses(kernel: ir.Kernel, name: str) -> list[int]:
    return sorted(
        {x.axis for x in ir.every_node(kernel.body) if isinstance(x, ir.Builtin) and x.name == name}
    )


def _thread_axes(kernel: ir.Kernel) -> dict[int, int]:
    """The axes that need threads, and the usual number along each."""
    flattening = {ir.Builtin("threadIdx", 2), ir.Builtin("blockDim", 1)}  # as in a thread's rank
    if any(
        isinstance(x, ir.Apply) and all(y in x.arguments for y in flattening)
        for x in ir.every_node(kernel.body)
    ):
        return {0: _USUAL_BLOCKS[1][0]}
    axes = _uses(kernel, "threadIdx")
    has_warps = len(axes) == 2 and any(
        isinstance(x, ir.Shuffle) for x in ir.every_node(kernel.body)
    )
    usual = (ir.WARP, 8) if has_warps else _USUAL_BLOCKS.get(len(axes), ())
    return dict(zip(axes, usual, strict=True))


def _dim3(sizes: dict[int, int]) -> Dim3:
    return sizes.get(0, 1), sizes.get(1, 1), sizes.get(2, 1)


def _trace(kernel: ir.Kernel, launch: Launch) -> reach.Trace:
    found = reach.trace(kernel, launch)
    if found.refusal is not None:
        raise found.refusal
    return found


def _guarded(index: Term, accesses: list[Access]) -> int | None:
    """How many values of `index` reach the arguments, if guards stop it short of its range."""
    outer = [access for access in accesses if access.allocation.memory.space == "global"]
    writes = [access for access in outer if access.kind != "reads"]
    reads = [x for x in outer if x.kind == "reads" and index in x.address.free]
    top = example(index.high)
    for group in (writes, reads):
        last = max((facts.greatest(indices.of(index), x.guard) for x in group), default=top)
        if last < top:
            return last + 1
    return None if writes else 1


def _rooms(index: Term, accesses: list[Access], space: str) -> Iterator[tuple[int, Term | None]]:
    """For each store, the values of `index` that fit below the next stride, and whose that is."""
    for access in accesses:
        weights = {v: abs(a) for v, a in indices.weights_of(access.address).items()}
        if access.kind != "reads" and access.allocation.memory.space == space and index in weights:
            above = [v for v in weights if weights[v] > weights[index]]
            upper = min(above, key=weights.__getitem__, default=None)
            nbytes = example(access.allocation.nbytes) if upper is None else weights[upper]
            if weights[index] <= nbytes < UNKNOWN_BYTES:
                yield nbytes // weights[index], upper


def block_for(kernel: ir.Kernel, launch: Launch) -> Dim3:
    usual, gridded, sized = (
        _thread_axes(kernel),
        _uses(kernel, "blockIdx"),
        _uses(kernel, "blockDim"),
    )
    threaded = list(usual)
    grid = _dim3(dict.fromkeys(gridded, 2))
    found = reach.trace(kernel, launch._replace(grid=grid, block=_dim3(dict.fromkeys(threaded, 2))))
    block = {}
    for axis in threaded:
        index = found.threads.within[axis]
        tiles = [room for room, _ in _rooms(index, found.accesses, "shared")]
        rooms = list(_rooms(index, found.accesses, "global"))
        if axis in sized:
            fitting = [1 << room.bit_length() - 1 for room in tiles]  # less a halo or a padding
            block[axis] = min(fitting, default=usual[axis])
            if axis in gridded or tiles:
                continue
        elif tiles := tiles + [room for room, upper in rooms if upper in found.threads.blocks]:
            block[axis] = min(tiles)
            if axis in gridded or block[axis] <= MOST_BLOCK[axis]:
                continue
        wide = _dim3({**dict.fromkeys(threaded, 2), axis: 2 * MOST_BLOCK[axis]})
        probe = _trace(kernel, launch._replace(grid=grid, block=wide))
        count = _guarded(probe.threads.within[axis], probe.accesses)
        count = count or min((room for room, _ in rooms), default=None)
        if axis not in sized:
            if count is None:
                raise _unknown(f"threadIdx.{'xyz'[axis]}", "--block")
            block[axis] = count
    if math.prod(block.values()) > MOST_THREADS or block.get(2, 1) > MOST_BLOCK[2]:
        raise _unknown("threadIdx to a block's size", "--block")
    return _dim3(block)


def grid_for(kernel: ir.Kernel, launch: Launch) -> Dim3:
    """Each axis is tried at growing sizes, until its last blocks have nothing to do."""
    grid = dict.fromkeys(_uses(kernel, "blockIdx"), 2)
    for axis in list(grid):
        limit = min(MOST_GRID[axis], _MOST_THREADS_ALONG // launch.block[axis])
        rooms, count = list[int](), None
        for size in sorted({min(16**power, limit) for power in range(1, 9)}):
            found = reach.trace(kernel, launch._replace(grid=_dim3({**grid, axis: size})))
            if found.refusal is not None and size == 16:
                raise found.refusal
            if found.refusal is not None or any(map(_has_wrapped, found.accesses)):
                break
            index = found.threads.blocks[axis]
            rooms = rooms or [room for room, _ in _rooms(index, found.accesses, "global")]
            if count := _guarded(index, found.accesses):
                break
        if not 0 < (count := count or min(rooms, default=0)) <= MOST_GRID[axis]:
            raise _unknown(f"blockIdx.{'xyz'[axis]}", "--grid")
        grid[axis] = count
    return _dim3(grid)


def _has_wrapped(access: Access) -> bool:
    """An index that overflows can look as if a guard or a stride had stopped it."""
    weights = indices.weights_of(access.address).items()
    return any(isinstance(atom, Floor) and abs(weight) >= 1 << 32 for atom, weight in weights)


def _unknown(index: str, option: str) -> ArgumentError:
    return ArgumentError(
        f"no guard in the kernel bounds {index}, so the launch is not known; give {option}, "
        "or the length of the array that it writes"
    )


def lengths_for(kernel: ir.Kernel, launch: Launch) -> tuple[dict[int, int], int]:
    """The bytes that it reaches of each pointer parameter, and of dynamic shared memory."""
    accesses = _trace(kernel, launch._replace(shared_bytes=0)).accesses
    dynamic = [
        x for x in accesses if x.allocation.memory.space == "shared" and not x.allocation.nbytes
    ]
    return reach.ends(kernel, accesses), max((reach.span(x)[1] for x in dynamic), default=0)
