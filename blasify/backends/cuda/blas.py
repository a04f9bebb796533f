"""Chooses between cuBLAS and cuBLASLt for a step."""

from collections.abc import Callable

from blasify.backends import Executable
from blasify.backends.cuda import cublas, cublaslt
from blasify.steps.products import BlasStep


def bind(
    step: BlasStep, device_index: int, handles: Callable[[], cublas.Handles], work_area_offset: int
) -> Executable:
    if step.has_epilogue:
        matmul = cublaslt.Matmul(step, device_index, work_area_offset)
        return Executable(matmul, cublaslt.WORK_AREA_BYTES)
    return Executable(cublas.runner(step, handles()), 0)
