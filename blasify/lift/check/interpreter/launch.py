"""Binds a launch's arguments, and runs its blocks in batches of bounded memory."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from blasify.errors import ArgumentError, CannotRewrite
from blasify.lift import ir
from blasify.lift.check.interpreter import operators
from blasify.lift.check.interpreter.memory import ALIGNMENT, Memory, Region
from blasify.lift.check.interpreter.program import Program

Triple: TypeAlias = tuple[int, int, int]

# Few enough threads for their values to stay in the cache.
_BATCH_THREADS = 1 << 14
_BATCH_BYTES = 64 << 20
_BLOCK_LIMIT_BYTES = 1 << 30


def execute(
    kernel: ir.Kernel,
    grid: Triple,
    block: Triple,
    args: Sequence[Any],
    shared_bytes: int = 0,
    *,
    blocks: Sequence[Triple] | None = None,
    budget: float | None = None,
    slices: Mapping[int, tuple[int, int]] | None = None,
) -> dict[int, NDArray[np.bool_]]:
    """Runs a launch in place. For each pointer written through, it gives a mask of the bytes.

    An argument is a flat array for a pointer, None for a null one, or a tuple with a scalar for
    each field. `blocks` picks blocks by their (x, y, z). `budget` is in seconds, estimated
    from the steps taken and not read from a clock. A mask's untouched pages take no memory.
    Where an array is a whole allocation, `slices` has the bytes of it that the argument is.
    """
    if not kernel.is_global:
        grid, block, blocks = (1, 1, 1), (1, 1, 1), None
    memory = Memory()
    program = Program(kernel, memory, math.inf if budget is None else budget)
    given, buffers = _bound(kernel, args, memory, slices or {})
    arrays = {}
    for key in program.cells:
        if isinstance(key, ir.Array):
            nbytes = shared_bytes if key.nbytes is None else key.nbytes
            arrays[key] = Region(key.name, nbytes, np.zeros(0, np.uint8))
            given[key] = memory.add(arrays[key])
        elif isinstance(key, ir.Variable):
            given.setdefault(key, operators.undefined(key.dtype))
    threads = math.prod(block)
    copies = {key: threads if key.space == "local" else 1 for key in arrays}
    block_bytes = sum(copies[key] * _padded(region.nbytes) for key, region in arrays.items())
    if block_bytes > _BLOCK_LIMIT_BYTES:
        raise CannotRewrite(f"one block's arrays take {block_bytes} bytes; make them smaller")
    batch = max(min(_BATCH_THREADS // threads, _BATCH_BYTES // (block_bytes or 1)), 1)
    for chosen in _batches(grid, blocks, batch):
        for key, region in arrays.items():
            _clear(region, len(chosen) * copies[key], threads // copies[key])
        for key, cell in program.cells.items():
            is_index = isinstance(key, ir.Builtin)
            cell.value = _index(key, grid, block, chosen) if is_index else given[key]
            cell.owner = None
        with np.errstate(all="ignore"):
            program.run(len(chosen), threads)
    return {index: one.written for index, one in buffers.items() if one.written is not None}


def _bound(
    kernel: ir.Kernel, args: Sequence[Any], memory: Memory, slices: Mapping[int, tuple[int, int]]
) -> tuple[dict[Any, Any], dict[int, Region]]:
    given: dict[Any, Any] = {}
    buffers = {}
    for index, (parameter, argument) in enumerate(zip(kernel.parameters, args, strict=True)):
        if not parameter.is_pointer:
            for field, value in zip(parameter.fields, argument, strict=True):
                dtype = operators.held_as(field.variable.dtype)
                given[field.variable] = np.asarray(value).astype(dtype)[()]
        elif argument is None:
            given[parameter.fields[0].variable] = np.int64(0)
        elif argument.ndim != 1 or not argument.flags.c_contiguous:
            raise ArgumentError(f"{parameter.name} is not flat and contiguous; pass such a copy")
        else:
            data = argument.view(np.uint8)
            buffers[index] = Region(parameter.name, data.size, data, argument.ctypes.data)
            buffers[index].own = slices.get(index, (0, data.size))
            given[parameter.fields[0].variable] = memory.add(buffers[index])
    return given, buffers


def _padded(nbytes: int) -> int:
    return nbytes + -nbytes % ALIGNMENT


def _clear(region: Region, copies: int, threads_each: int) -> None:
    """Bytes of all ones read as NaN, so that using what was never stored shows."""
    size = _padded(region.nbytes)
    starts = np.repeat(np.arange(copies) * size, threads_each) if copies > 1 else None
    region.reset(np.full(copies * size, 0xFF, np.uint8), starts)


def _batches(grid: Triple, blocks: Sequence[Triple] | None, size: int) -> Iterator[NDArray[Any]]:
    """Rows of (x, y, z)."""
    total = math.prod(grid) if blocks is None else len(blocks)
    for start in range(0, total, size):
        if blocks is None:
            numbers = np.arange(start, min(start + size, total))
            yield np.stack(np.unravel_index(numbers, grid, order="F"), axis=1)
        else:
            yield np.array(blocks[start : start + size])


def _index(builtin: Any, grid: Triple, block: Triple, chosen: NDArray[Any]) -> Any:
    axis, threads = builtin.axis, math.prod(block)
    if builtin.name in ("gridDim", "blockDim"):
        return np.uint32((grid if builtin.name == "gridDim" else block)[axis])
    if builtin.name == "threadIdx":
        values = np.unravel_index(np.arange(threads), block, order="F")[axis].astype(np.uint32)
        return np.tile(values, len(chosen)) if block[axis] > 1 else np.uint32(0)
    values = chosen[:, axis].astype(np.uint32)
    return values[0] if (values == values[0]).all() else np.repeat(values, threads)
