"""Binds a step to its routine in cuBLAS or cuBLASLt."""

from collections.abc import Callable

from blasify.backends import Executable
from blasify.backends.cuda import cublas, cublaslt, triangles
from blasify.steps.products import BlasStep, Syrk, Trsm


def bind(
    step: BlasStep, device_index: int, handles: Callable[[], cublas.Handles], work_area_offset: int
) -> Executable:
    if isinstance(step, Syrk):
        return Executable(triangles.syrk_runner(step, handles()), 0)
    if isinstance(step, Trsm):
        return Executable(triangles.trsm_runner(step, handles()), 0)
    if step.has_epilogue:
        matmul = cublaslt.Matmul(step, device_index, work_area_offset)
        return Executable(matmul, cublaslt.WORK_AREA_BYTES)
    return Executable(cublas.runner(step, handles()), 0)
