"""Syrk and Trsm steps through cuBLAS."""

from typing import Any

import numpy as np
from nvmath.bindings import cublas as bindings

from blasify.backends import Runner
from blasify.backends.cuda import cublas
from blasify.problems import dtypes
from blasify.problems.dtypes import DType
from blasify.problems.layout import View
from blasify.steps.products import Syrk, Trsm

_PREFIXES = {
    dtypes.FLOAT32: "s",
    dtypes.FLOAT64: "d",
    dtypes.COMPLEX64: "c",
    dtypes.COMPLEX128: "z",
}


def _routine(name: str, dtype: DType, *sizes: int) -> Any:
    return getattr(bindings, _PREFIXES[dtype] + name + "_64" * (max(sizes) >= 2**31))


def _offsets_bytes(starts: View) -> list[int]:
    elements = np.broadcast_to(starts.offsets(), starts.shape)
    return list((elements.ravel() * starts.dtype.itemsize).tolist())


def syrk_runner(step: Syrk, handles: cublas.Handles) -> Runner:
    n, k, a, c, dtype = step.n, step.k, step.a, step.c, step.c.start.dtype
    syrk = _routine("herk" if step.hermitian else "syrk", dtype, n, k, a.ld, c.ld)
    one, zero = cublas.scale_addresses(dtypes.real_part(dtype) if step.hermitian else dtype)
    lower, operation = int(bindings.FillMode.LOWER), a.transposed * (1 + step.hermitian)
    starts = (x.start.with_layout((step.batch,), (x.batch_stride,)) for x in (a, c))
    offsets = list(zip(*map(_offsets_bytes, starts), strict=True))

    def call(handle: int, values: list[Any]) -> None:
        for a_offset, c_offset in offsets:
            factor, result = values[a.start.buffer] + a_offset, values[c.start.buffer] + c_offset
            syrk(handle, lower, operation, n, k, one, factor, a.ld, zero, result, c.ld)

    return handles.runner(call)


def trsm_runner(step: Trsm, handles: cublas.Handles) -> Runner:
    a, b, dtype = step.a, step.b, step.b.start.dtype
    count = [b.start.size] if step.pointers else []
    name = "trsm_batched" if step.pointers else "trsm"
    trsm = _routine(name, dtype, step.m, step.n, a.ld, b.ld, *count)
    fill = bindings.FillMode.LOWER if step.lower else bindings.FillMode.UPPER
    flags = int(step.right), int(fill), cublas.operation(a), int(step.unit_diagonal)
    leading = *flags, step.m, step.n, cublas.scale_addresses(dtype)[0]
    left, right = [x.regroup([]) for x in step.pointers] if step.pointers else (a.start, b.start)
    offsets = list(zip(_offsets_bytes(left), _offsets_bytes(right), strict=True))

    def call(handle: int, values: list[Any]) -> None:
        for a_offset, b_offset in offsets:
            triangle, solution = values[left.buffer] + a_offset, values[right.buffer] + b_offset
            trsm(handle, *leading, triangle, a.ld, solution, b.ld, *count)

    return handles.runner(call)
