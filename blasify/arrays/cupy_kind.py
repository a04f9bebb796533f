"""CuPy arrays. Imported only once the caller has imported CuPy."""

from collections.abc import Callable
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from blasify import versions
from blasify.arrays.kind import Kind, Signature, Spec
from blasify.errors import ArgumentError
from blasify.problems import dtypes
from blasify.problems.dtypes import DType
from blasify.problems.layout import Shape, dense_strides

versions.require("cupy", cupy.__version__)


class CupyKind(Kind):
    name = "CuPy"

    def read(self, array: Any) -> tuple[Signature, int]:
        data = array.data
        address = data.ptr
        return (
            self,
            data.device_id,
            array.dtype,
            array.shape,
            array.strides,
            address & 15,
        ), address

    def describe(self, signature: Signature) -> Spec:
        _, device, dtype, shape, byte_strides, residue = signature
        dtype = dtypes.checked(dtype)
        if any(s % dtype.itemsize for n, s in zip(shape, byte_strides, strict=True) if n > 1):
            raise ArgumentError(
                f"the strides {byte_strides} are not multiples of the size of {dtype}; pass a copy"
            )
        strides = tuple(stride // dtype.itemsize for stride in byte_strides)
        return Spec(self, device, dtype, shape, strides, residue)

    def addressable(self, array: Any) -> Any:
        return array

    def allocator(
        self, device: int, dtype: DType, shape: Shape, strides: Shape
    ) -> Callable[[], tuple[Any, int]]:
        order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
        stored, back = tuple(shape[axis] for axis in order), np.argsort(order).tolist()
        is_plain, ndarray = strides == dense_strides(shape), cupy.ndarray

        def allocate() -> tuple[Any, int]:
            array = ndarray(shape, dtype) if is_plain else ndarray(stored, dtype).transpose(back)
            return array, array.data.ptr

        return allocate

    def stream_getter(self, device: int) -> Callable[[], int]:
        current = cupy.cuda.get_current_stream
        return lambda: int(current(device).ptr)

    def strided(self, flat: Any, shape: Shape, strides: Shape) -> Any:
        return cupy.lib.stride_tricks.as_strided(
            flat, shape, [s * flat.strides[0] for s in strides]
        )

    def release_unused(self, device: int) -> None:
        cupy.get_default_memory_pool().free_all_blocks()

    def device_of(self, array: Any) -> int:
        return int(array.data.device_id)

    def to_host(self, array: Any) -> NDArray[Any]:
        return np.asarray(array.get())

    def from_host(self, array: NDArray[Any], device: int) -> Any:
        with cupy.cuda.Device(device):
            copy = cupy.array(array)
            cupy.cuda.get_current_stream().synchronize()
        return copy


KIND = CupyKind()
