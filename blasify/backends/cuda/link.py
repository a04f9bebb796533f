"""Moves chunks between host arrays and a GPU, with copies and kernels overlapping.

Chunks take turns at a few slots, each a stream with its own buffers. Pinned host memory is copied
directly. Anything else goes through a pinned buffer, which threads fill and empty.
"""

import itertools
import math
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import cupy
import numpy as np
from cuda.bindings import driver
from numpy.typing import NDArray

from blasify import backends
from blasify.backends.cuda import compiler, streams
from blasify.backends.cuda.kernels.source import template
from blasify.errors import ArgumentError

_SLOTS = 3
_THREADS = min(os.cpu_count() or 1, 8)
_THREAD_BYTES = 1 << 20
# A pitched copy is worth making for rows this long, in up to this many calls.
_SHORTEST_ROW_BYTES = 64
_MOST_CALLS = 512
# From this length on, the copy engines are as quick as a kernel.
_LONG_ROW_BYTES = 4096
_WORDS = {1: "char", 2: "short", 4: "int", 8: "int2", 16: "int4"}
_LONGEST_PITCH_BYTES = 2**31 - 1


def _pinned_address(array: NDArray[Any]) -> int | None:
    """The address that the GPU knows `array` by, if all of it lies in one pinned allocation."""
    low, high = np.lib.array_utils.byte_bounds(array)
    status, mapped = driver.cuMemHostGetDevicePointer(low, 0)
    if status:
        return None
    names = driver.CUpointer_attribute
    start, size = (
        int(driver.cuPointerGetAttribute(name, mapped)[1] or 0)
        for name in (
            names.CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
            names.CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        )
    )
    shift = int(mapped) - low
    return int(array.ctypes.data + shift) if high + shift <= start + size else None


@cache
def _row_copier(word_bytes: int, device_index: int) -> Any:
    source = f"typedef {_WORDS[word_bytes]} Word;\n{template('pitched')}"
    module = cupy.cuda.function.Module()
    module.load(compiler.compiled(source, backends.device(device_index).target.capability))
    return module.get_function("pitched_copy")


class _Planes(NamedTuple):
    """Host memory as planes of equally spaced rows. Sizes are in bytes."""

    width: int
    rows: int
    pitch: int
    addresses: list[int]


def _direct(array: NDArray[Any]) -> _Planes | None:
    """`array` in C order, if the GPU can copy it as it lies."""
    first = _pinned_address(array) if array.dtype.isnative else None
    if first is None:
        return None
    axes = [(array.itemsize, 1)]  # extents and strides in bytes, fastest first
    for extent, stride in zip(array.shape[::-1], array.strides[::-1], strict=True):
        if extent > 1 and stride == axes[-1][0] * axes[-1][1]:
            axes[-1] = axes[-1][0] * extent, axes[-1][1]
        elif extent > 1:
            axes.append((extent, stride))
    (width, _), *outer = axes
    has_rows = bool(outer) and width <= outer[0][1] <= _LONGEST_PITCH_BYTES
    rows, pitch = outer.pop(0) if has_rows else (1, width)
    if math.prod(extent for extent, _ in outer) > _MOST_CALLS or width < _SHORTEST_ROW_BYTES:
        return None
    steps = itertools.product(*([i * stride for i in range(n)] for n, stride in outer[::-1]))
    return _Planes(width, rows, pitch, [first + sum(step) for step in steps])


class _Slot:
    def __init__(self, threads: ThreadPoolExecutor) -> None:
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self._threads = threads
        self._buffers: dict[int, Any] = {}
        self._pinned: dict[int, NDArray[np.uint8]] = {}
        self._held: dict[int, tuple[Any, NDArray[Any]]] = {}
        self._undelivered: list[tuple[NDArray[Any], NDArray[Any]]] = []

    def room(self, key: int, nbytes: int) -> Any:
        if key not in self._buffers or self._buffers[key].size < nbytes:
            self._buffers[key] = cupy.empty(nbytes, np.uint8)
        return self._buffers[key]

    def upload(self, key: int, piece: NDArray[Any]) -> Any:
        identity = piece.ctypes.data, piece.shape, piece.strides
        if key not in self._held or self._held[key][0] != identity:
            self._held[key] = identity, piece  # kept alive, so that its address stays its own
            planes = _direct(piece)
            if planes is None:
                staged, planes = self._staging(key, piece)
                self._copy(piece, staged)
            self._transfer(planes, self.room(key, piece.nbytes), to_device=True)
        return self._buffers[key]

    def download(self, key: int, piece: NDArray[Any]) -> None:
        planes = _direct(piece)
        if planes is None:
            staged, planes = self._staging(key, piece)
            self._undelivered.append((staged, piece))
        self._transfer(planes, self._buffers[key], to_device=False)

    def release(self) -> None:
        self._buffers.clear()

    def finish(self) -> None:
        self.stream.synchronize()
        while self._undelivered:
            self._copy(*self._undelivered.pop())

    def _staging(self, key: int, piece: NDArray[Any]) -> tuple[NDArray[Any], _Planes]:
        if key not in self._pinned or self._pinned[key].size < piece.nbytes:
            memory = cupy.cuda.alloc_pinned_memory(piece.nbytes)
            self._pinned[key] = np.frombuffer(memory, np.uint8, piece.nbytes)
        staged = np.ndarray(piece.shape, piece.dtype.newbyteorder("="), self._pinned[key])
        return staged, _Planes(piece.nbytes, 1, piece.nbytes, [staged.ctypes.data])

    def _transfer(self, planes: _Planes, buffer: Any, to_device: bool) -> None:
        width, rows, pitch, addresses = planes
        runtime = cupy.cuda.runtime
        for number, address in enumerate(addresses):
            ends = [(buffer.data.ptr + number * width * rows, width), (address, pitch)]
            (target, target_pitch), (source, source_pitch) = ends if to_device else ends[::-1]
            if rows == 1:
                runtime.memcpyAsync(target, source, width, runtime.memcpyDefault, self.stream.ptr)
            elif width < _LONG_ROW_BYTES:
                word = math.gcd(16, target, source, width, pitch)
                ends_and_pitches = map(np.int64, (target, target_pitch, source, source_pitch))
                counts = map(np.uint32, (width // word, rows * width // word))
                _row_copier(word, buffer.device.id)((32,), (512,), (*ends_and_pitches, *counts))
            else:
                runtime.memcpy2DAsync(
                    target,
                    target_pitch,
                    source,
                    source_pitch,
                    width,
                    rows,
                    runtime.memcpyDefault,
                    self.stream.ptr,
                )

    def _copy(self, source: NDArray[Any], target: NDArray[Any]) -> None:
        count = min(_THREADS, source.nbytes // _THREAD_BYTES)
        axis = next((axis for axis, extent in enumerate(source.shape) if extent >= count), None)
        if count < 2 or axis is None:
            np.copyto(target, source)
        else:
            parts = (np.array_split(array, count, axis) for array in (target, source))
            list(self._threads.map(np.copyto, *parts))


class _Link:
    def __init__(self, slots: list[_Slot]) -> None:
        self._slots = itertools.cycle(slots)

    @contextmanager
    def turn(self) -> Iterator[_Slot]:
        slot = next(self._slots)
        slot.finish()
        with streams.using(slot.stream):
            yield slot


@contextmanager
def opened(index: int | None) -> Iterator[_Link]:
    """Its GPU memory comes from a pool of its own, and goes back to the driver at the end."""
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError:
        count = 0
    if (index or 0) >= count:
        raise ArgumentError(
            f"device asks for GPU {index or 0} and this machine has {count} that work; leave "
            "device out to run on the CPU"
        )
    pool = cupy.cuda.MemoryPool()
    with (
        cupy.cuda.Device(index),
        cupy.cuda.using_allocator(pool.malloc),
        ThreadPoolExecutor(_THREADS) as threads,
    ):
        slots = [_Slot(threads) for _ in range(_SLOTS)]
        try:
            yield _Link(slots)
        finally:
            for slot in slots:
                slot.finish()
                slot.release()
            pool.free_all_blocks()
