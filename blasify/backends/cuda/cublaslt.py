"""Gemm steps that add a bias or a matrix, through cuBLASLt."""

import math
import threading
import weakref
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from nvmath.bindings import cublasLt

from blasify.backends.cuda import cublas
from blasify.backends.cuda.library_types import DATA_TYPES
from blasify.errors import UnavailableError
from blasify.problems import dtypes
from blasify.problems.layout import VECTOR_BYTES, WORKSPACE, View
from blasify.steps.products import Gemm, Matrix

WORK_AREA_BYTES = 1 << 20


@cache
def _handle(device_index: int) -> int:
    """It holds no stream or mode, so all threads share it."""
    return int(cublasLt.create())


def _set(setter: Callable[..., None], target: int, attribute: int, value: int, dtype: str) -> None:
    holder = np.array(value, dtype)
    setter(target, attribute, holder.ctypes.data, holder.nbytes)


def _alignment(matrix: Matrix) -> int:
    steps = (matrix.ld, matrix.batch_stride)
    return math.gcd(
        VECTOR_BYTES, matrix.start.residue, *(s * matrix.start.dtype.itemsize for s in steps)
    )


class Matmul:
    """Descriptors and an algorithm for one step. Calling it runs the step."""

    def __init__(self, step: Gemm, device_index: int, work_area_offset: int) -> None:
        self._step, self._work_area_offset = step, work_area_offset
        self._handle = _handle(device_index)
        self._lock = threading.Lock()  # the bias's address is part of the descriptor
        self._operation = self._describe_operation()
        self._layouts = (
            self._describe(step.a, step.m, step.k),
            self._describe(step.b, step.k, step.n),
            self._describe(step.c, step.m, step.n),
        )
        self._result = self._choose_algorithm()  # it starts with the algorithm

    def _owned(self, pointer: int, destroy: Callable[[int], None]) -> int:
        weakref.finalize(self, destroy, pointer).atexit = False
        return pointer

    def _describe_operation(self) -> int:
        step, names = self._step, cublasLt.MatmulDescAttribute
        created = cublasLt.matmul_desc_create(
            cublas.compute_type(step), DATA_TYPES[dtypes.widened(step.dtype)]
        )
        operation = self._owned(created, cublasLt.matmul_desc_destroy)
        epilogue = cublasLt.Epilogue.DEFAULT if step.bias is None else cublasLt.Epilogue.BIAS
        settings = {
            names.TRANSA: cublas.operation(step.a),
            names.TRANSB: cublas.operation(step.b),
            names.EPILOGUE: epilogue,
        }
        for attribute, value in settings.items():
            _set(cublasLt.matmul_desc_set_attribute, operation, attribute, int(value), "i4")
        if step.bias is not None:
            if step.bias.residue:
                raise UnavailableError("cuBLASLt wants an aligned bias")
            # The heuristic reads only the alignment of this address.
            _set(
                cublasLt.matmul_desc_set_attribute,
                operation,
                names.BIAS_POINTER,
                VECTOR_BYTES,
                "u8",
            )
        return operation

    def _describe(self, matrix: Matrix, rows: int, columns: int) -> int:
        stored = (columns, rows) if matrix.transposed else (rows, columns)
        created = cublasLt.matrix_layout_create(
            DATA_TYPES[dtypes.value_dtype(matrix.start.dtype)], *stored, matrix.ld
        )
        layout = self._owned(created, cublasLt.matrix_layout_destroy)
        setter, names = cublasLt.matrix_layout_set_attribute, cublasLt.MatrixLayoutAttribute
        _set(setter, layout, names.BATCH_COUNT, self._step.batch, "i4")
        _set(setter, layout, names.STRIDED_BATCH_OFFSET, matrix.batch_stride, "i8")
        return layout

    def _choose_algorithm(self) -> Any:
        step, names = self._step, cublasLt.MatmulPreferenceAttribute
        preference = self._owned(
            cublasLt.matmul_preference_create(), cublasLt.matmul_preference_destroy
        )
        setter = cublasLt.matmul_preference_set_attribute
        _set(setter, preference, names.MAX_WORKSPACE_BYTES, WORK_AREA_BYTES, "u8")
        _set(
            setter,
            preference,
            names.REDUCTION_SCHEME_MASK,
            cublasLt.ReductionScheme.COMPUTE_TYPE,
            "u4",
        )
        # Left to itself it assumes 256. C and D share the lesser, as either may stand for C.
        addend = step.c if step.addend is None else step.c._replace(start=step.addend)
        results = min(_alignment(step.c), _alignment(addend))
        for name, nbytes in zip(
            "ABCD", (_alignment(step.a), _alignment(step.b), results, results), strict=True
        ):
            _set(setter, preference, names[f"MIN_ALIGNMENT_{name}_BYTES"], nbytes, "u4")
        result, found = cublasLt.MatmulHeuristicResult(1), np.zeros(1, "i4")
        a, b, c = self._layouts
        try:
            cublasLt.matmul_algo_get_heuristic(
                self._handle,
                self._operation,
                a,
                b,
                c,
                c,
                preference,
                1,
                result.ptr,
                found.ctypes.data,
            )
        except cublasLt.cuBLASLtError as error:
            raise UnavailableError(f"cuBLASLt refused: {error}") from error
        if not found[0]:
            raise UnavailableError("cuBLASLt has no algorithm for this layout")
        return result

    def __call__(self, values: list[Any], stream: int) -> None:
        def address(view: View) -> int:
            return int(values[view.buffer] + view.offset_bytes)

        step, (a, b, c) = self._step, self._layouts
        one, zero = cublas.scale_addresses(step.dtype)
        beta, addend = (zero, step.c.start) if step.addend is None else (one, step.addend)
        with self._lock:
            if step.bias is not None:
                attribute = cublasLt.MatmulDescAttribute.BIAS_POINTER
                _set(
                    cublasLt.matmul_desc_set_attribute,
                    self._operation,
                    attribute,
                    address(step.bias),
                    "u8",
                )
            # fmt: off
            cublasLt.matmul(
                self._handle, self._operation, one, address(step.a.start), a,
                address(step.b.start), b, beta, address(addend), c, address(step.c.start), c,
                self._result.ptr, values[WORKSPACE] + self._work_area_offset, WORK_AREA_BYTES,
                stream,
            )
            # fmt: on
