"""NumPy arrays, which run on the CPU."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blasify import versions
from blasify.arrays.kind import Kind, NeedsCopy, Signature, Spec
from blasify.backends import HOST
from blasify.problems import dtypes
from blasify.problems.dtypes import DType
from blasify.problems.layout import Shape


def _is_addressable(array: NDArray[Any]) -> bool:
    size = array.itemsize or 1
    whole = all(s % size == 0 for n, s in zip(array.shape, array.strides, strict=True) if n > 1)
    return whole and array.dtype.isnative and array.flags.aligned


versions.require("numpy", np.__version__)


class NumpyKind(Kind):
    name = "NumPy"

    def read(self, array: Any) -> tuple[Signature, int]:
        if not _is_addressable(array):
            raise NeedsCopy
        address = array.ctypes.data
        return (
            self,
            array.dtype,
            array.shape,
            array.strides,
            address & 15,
            array.flags.writeable,
        ), address

    def describe(self, signature: Signature) -> Spec:
        _, dtype, shape, byte_strides, residue, writeable = signature
        dtype = dtypes.checked(dtype)
        strides = tuple(stride // dtype.itemsize for stride in byte_strides)
        return Spec(self, HOST, dtype, shape, strides, residue, writeable)

    def addressable(self, array: Any) -> Any:
        return array if _is_addressable(array) else array.astype(array.dtype.newbyteorder("="))

    def allocator(
        self, device: int, dtype: DType, shape: Shape, strides: Shape
    ) -> Callable[[], tuple[Any, int]]:
        order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
        stored, back = [shape[axis] for axis in order], np.argsort(order).tolist()

        def allocate() -> tuple[Any, int]:
            array = np.empty(stored, dtype)
            return array if order == sorted(order) else array.transpose(back), array.ctypes.data

        return allocate

    def stream_getter(self, device: int) -> Callable[[], int]:
        return int

    def strided(self, flat: Any, shape: Shape, strides: Shape) -> Any:
        return np.lib.stride_tricks.as_strided(flat, shape, [s * flat.strides[0] for s in strides])

    def device_of(self, array: Any) -> int:
        return HOST

    def to_host(self, array: Any) -> NDArray[Any]:
        return np.array(array)

    def from_host(self, array: NDArray[Any], device: int) -> Any:
        return array.copy()

    def as_result(self, array: Any) -> Any:
        return array[()] if array.ndim == 0 else array


KIND = NumpyKind()
