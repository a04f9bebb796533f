"""A launch's arguments as NumPy or CuPy sees them, on their own device, stream and allocator."""

from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any, NamedTuple

import numpy as np

from blasify import backends
from blasify.arrays.kind import Kind, Spec
from blasify.backends import Capture
from blasify.backends.cuda import streams
from blasify.lift.launch.shape import Launch
from blasify.problems import dtypes
from blasify.problems.dtypes import DType
from blasify.problems.layout import View

_AS_IT_IS = nullcontext()


class Arguments(NamedTuple):
    launch: Launch
    device: int
    dtypes: tuple[DType | None, ...]  # of the buffers
    values: list[Any]  # NumPy or CuPy arrays, and NumPy scalars of the declared types
    kind: Kind | None  # the library that the arrays came from

    def capture(self) -> Capture | None:
        if self.kind is None or self.device == backends.HOST:
            return None
        return backends.device(self.device).capture(self.kind.stream_getter(self.device)())

    def keeping(self, capture: Capture) -> AbstractContextManager[object]:
        """CuPy would give a temporary's memory to another array, and each replay would write it."""
        import cupy

        allocator = cupy.cuda.get_allocator()

        def allocate(nbytes: int) -> Any:
            capture.keep(memory := allocator(nbytes))
            return memory

        keeping: AbstractContextManager[object] = cupy.cuda.using_allocator(allocate)
        return _AS_IT_IS if self.kind and self.kind.knows_graphs else keeping

    def _allocate(self, nbytes: int) -> Any:
        assert self.kind is not None
        owner, address = self.kind.allocator(self.device, dtypes.UINT8, (nbytes,), (1,))()
        return _pointer(address, nbytes, owner, self.device)

    def current(self) -> AbstractContextManager[object]:
        """Gives CuPy the arrays' device, and the stream and the allocator of their own library."""
        if self.kind is None or self.device == backends.HOST:
            return _AS_IT_IS
        import cupy

        if self.kind.name == "CuPy" and cupy.cuda.runtime.getDevice() == self.device:
            return _AS_IT_IS
        stack = ExitStack()
        stack.enter_context(cupy.cuda.Device(self.device))
        stream = self.kind.stream_getter(self.device)()
        if stream != cupy.cuda.get_current_stream().ptr:
            stack.enter_context(streams.using(cupy.cuda.Stream.from_external(_Stream(stream))))
        if self.kind.name != "CuPy":
            stack.enter_context(cupy.cuda.using_allocator(self._allocate))
        return stack


class _Stream(NamedTuple):
    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


def borrowed(owner: Any, spec: Spec, address: int) -> Any:
    """A NumPy or CuPy array over a tensor's memory."""
    if spec.device == backends.HOST:
        return spec.kind.unwrap(owner)
    import cupy

    memory = _pointer(
        address, View(0, spec.dtype, spec.shape, spec.strides).span[1], owner, spec.device
    )
    strides = [stride * spec.dtype.itemsize for stride in spec.strides]
    return cupy.ndarray(spec.shape, spec.dtype, memory, strides)


def _pointer(address: int, nbytes: int, owner: Any, device: int) -> Any:
    import cupy

    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, nbytes, owner, device), 0)


def allocation(value: Any) -> tuple[int, int]:
    """The bytes of the allocation that an array or tensor lies in, from its first element."""
    if hasattr(value, "untyped_storage"):
        storage = value.untyped_storage()
        low, nbytes, first = storage.data_ptr(), storage.nbytes(), value.data_ptr()
    elif isinstance(value, np.ndarray):
        first, whole = value.ctypes.data, value
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        low, high = np.lib.array_utils.byte_bounds(whole)
        nbytes = high - low
    else:
        low, nbytes, first = value.data.mem.ptr, value.data.mem.size, value.data.ptr
    return low - first, low + nbytes - first
