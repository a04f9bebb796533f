"""Gemm steps through cuBLAS."""

import contextlib
import itertools
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from nvmath.bindings import cublas

from blasify.backends import Device, Runner
from blasify.backends.cuda import graphs, streams
from blasify.backends.cuda.driver import exhausted
from blasify.backends.cuda.library_types import DATA_TYPES
from blasify.errors import OutOfMemoryError, UnavailableError
from blasify.problems import dtypes
from blasify.problems.dtypes import DType
from blasify.steps.products import Gemm, Matrix, accumulator

# Some releases gave wrong half-precision results past 65,535 batches. This keeps alignment too.
_HALF_BATCH_LIMIT = 63 * 1024
_MOST_HANDLES = 16
_FIRST_TO_EMULATE = 12, 9
# What cuBLAS's manual recommends from compute capability 9.0 on, and before it.
_LARGE_WORK_AREA_BYTES, _SMALL_WORK_AREA_BYTES = 32 << 20, 4 << 20


class _Handle:
    """blasify's own, since the stream and the math mode are a handle's state."""

    def __init__(self) -> None:
        try:
            self.pointer = cublas.create()
        except cublas.cuBLASError as error:
            if error.status == cublas.Status.ALLOC_FAILED:
                raise exhausted("cuBLAS") from error
            raise
        self.stream: int | None = 0  # None while it has the work area of a graph
        self.lock = threading.Lock()
        cublas.set_math_mode(self.pointer, cublas.Math.DISALLOW_REDUCED_PRECISION_REDUCTION)


class Handles:
    """One device's handles, which last as long as the process.

    Each stream has its own: a handle that serves several at once is right, but may change its
    algorithm, and so its last bits. Where no more can be made, the oldest changes hands.
    """

    def __init__(self, device: Device) -> None:
        self.by_stream = {0: _Handle()}
        self._device = device
        self._lock = threading.Lock()

    def runner(self, call: Callable[[int, list[Any]], None]) -> Runner:
        """`call` takes the stream's handle, and a call's values."""

        def run(values: list[Any], stream: int) -> None:
            handle = self.by_stream.get(stream) or self.assign(stream)
            with handle.lock:
                if stream or handle.stream != 0:  # the legacy stream cannot be captured
                    self.point(handle, stream)
                call(handle.pointer, values)

        return run

    def assign(self, stream: int) -> _Handle:
        """The handle of a stream that is new, or that is some thread's default."""
        with self._lock:
            handles, key = self.by_stream, streams.identity(stream)
            is_spare = len(handles) < _MOST_HANDLES and self._device.capture(stream) is None
            if key not in handles and is_spare:
                with contextlib.suppress(OutOfMemoryError):
                    handles[key] = _Handle()
            if key not in handles:
                handles[key] = handles.pop(next(iter(handles)))
            return handles[key]

    def point(self, handle: _Handle, stream: int) -> None:
        """Sets the stream. In a capture cuBLAS would add allocation nodes, which a child graph may
        not hold, so there it is given a work area that lives as long as the graph."""
        if handle.stream != stream:
            cublas.set_stream(handle.pointer, stream)  # which also drops a work area
            handle.stream = stream
        if (capture := self._device.capture(stream)) is not None:
            key = streams.identity(stream)
            if key not in capture.work_areas:
                is_large = self._device.target.capability >= 90
                nbytes = _LARGE_WORK_AREA_BYTES if is_large else _SMALL_WORK_AREA_BYTES
                capture.work_areas[key] = graphs.WorkArea(nbytes, self._device)
            area = capture.work_areas[key]
            cublas.set_workspace(handle.pointer, area.address, area.nbytes)
            handle.stream = None


def version() -> str:
    return ".".join(str(cublas.get_property(part)) for part in range(3))


def compute_type(step: Gemm) -> int:
    if dtypes.real_part(step.dtype) == dtypes.FLOAT64:
        return int(cublas.ComputeType.COMPUTE_64F)
    if step.dtype == dtypes.INT8:
        return int(cublas.ComputeType.COMPUTE_32I)
    if step.emulated:
        if (cublas.get_property(0), cublas.get_property(1)) < _FIRST_TO_EMULATE:
            raise UnavailableError(f"cuBLAS {version()} does not emulate float32")
        return int(cublas.ComputeType.COMPUTE_32F_EMULATED_16BFX9)
    if step.tf32 and step.dtype not in dtypes.HALVES:
        return int(cublas.ComputeType.COMPUTE_32F_FAST_TF32)
    return int(cublas.ComputeType.COMPUTE_32F)


@cache
def _scales(dtype: DType, alpha: float, beta: float) -> Any:
    return np.array([alpha, beta], accumulator(dtype))


def scale_addresses(dtype: DType, alpha: float = 1, beta: float = 0) -> tuple[int, int]:
    """Host addresses of alpha and beta, in the type that they must have. They are never freed."""
    scales = _scales(dtype, alpha, beta)
    return scales.ctypes.data, scales.ctypes.data + scales.itemsize


def operation(matrix: Matrix) -> int:
    return "NTC".index(matrix.operation)


def _calls(step: Gemm) -> list[tuple[int, int, int, int]]:
    """The byte offsets of A, B and C, and the batch count, of each call."""
    matrices = (step.a, step.b, step.c)
    most = _HALF_BATCH_LIMIT if step.dtype.itemsize <= 2 else step.batch
    loops = [(range(loop.extent), loop.strides) for loop in step.loops]
    loops.append(
        (
            range(0, step.batch, most),
            (step.a.batch_stride, step.b.batch_stride, step.c.batch_stride),
        )
    )
    calls = []
    for index in itertools.product(*(positions for positions, _ in loops)):
        a, b, c = (
            matrix.start.offset_bytes
            + matrix.start.dtype.itemsize
            * sum(i * s[number] for i, (_, s) in zip(index, loops, strict=True))
            for number, matrix in enumerate(matrices)
        )
        calls.append((a, b, c, min(most, step.batch - index[-1])))
    return calls


def runner(step: Gemm, handles: Handles) -> Runner:
    m, n, k, a, b, c = step.m, step.n, step.k, step.a, step.b, step.c
    is_large = max(m, n, k, step.batch, a.ld, b.ld, c.ld) >= 2**31
    gemm = cublas.gemm_strided_batched_ex_64 if is_large else cublas.gemm_strided_batched_ex
    single = cublas.gemm_ex_64 if is_large else cublas.gemm_ex
    alpha, beta = scale_addresses(step.dtype, step.alpha, step.beta)
    in_type, out_type, compute = (
        DATA_TYPES[step.dtype],
        DATA_TYPES[c.start.dtype],
        compute_type(step),
    )
    op_a, op_b, algorithm = operation(a), operation(b), int(cublas.GemmAlgo.DEFAULT)
    a_buffer, b_buffer, c_buffer = a.start.buffer, b.start.buffer, c.start.buffer
    lda, ldb, ldc, calls = a.ld, b.ld, c.ld, _calls(step)

    def call(handle: int, values: list[Any]) -> None:
        for a_offset, b_offset, c_offset, batch in calls:
            left, right = values[a_buffer] + a_offset, values[b_buffer] + b_offset
            result = values[c_buffer] + c_offset
            # fmt: off
            if batch == 1:
                single(
                    handle, op_a, op_b, m, n, k, alpha, left, in_type, lda,
                    right, in_type, ldb, beta, result, out_type, ldc, compute, algorithm,
                )
            else:
                gemm(
                    handle, op_a, op_b, m, n, k, alpha, left, in_type, lda,
                    a.batch_stride, right, in_type, ldb, b.batch_stride, beta, result,
                    out_type, ldc, c.batch_stride, batch, compute, algorithm,
                )
            # fmt: on

    return handles.runner(call)
