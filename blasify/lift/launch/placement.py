"""A launch's arguments as NumPy or CuPy sees them, on their own device, stream and allocator."""

from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any, NamedTuple

import numpy as np

from blasify import backends
from blasify.arrays import kind_of_type
from blasify.arrays.kind import Kind, Spec
from blasify.backends.cpu.memory import Memory
from blasify.backends.cuda import streams
from blasify.lift.launch import addresses, lent
from blasify.lift.launch.shape import Launch
from blasify.problems import dtypes
from blasify.problems.layout import View

_AS_IT_IS = nullcontext()


class Arguments(NamedTuple):
    launch: Launch
    device: int
    kind: Kind  # the library that the arrays came from, or NumPy for all on the host
    values: list[Any]  # NumPy or CuPy arrays, and NumPy scalars of the declared types
    streams: frozenset[int] = frozenset()  # that lent arrays name: see `lent.ordered`

    def is_capturing(self) -> bool:
        stream = self.kind.stream_getter(self.device)()
        return backends.device(self.device).capture(stream) is not None


def current(kind: Kind, device: int) -> AbstractContextManager[object]:
    """Gives CuPy the arrays' device, and the stream and the allocator of their own library."""
    if device == backends.HOST:
        return _AS_IT_IS
    import cupy

    def allocate(nbytes: int) -> Any:
        owner, address = kind.allocator(device, dtypes.UINT8, (nbytes,), (1,))()
        return lent.pointer(address, nbytes, owner, device)

    if kind.name == "CuPy" and cupy.cuda.runtime.getDevice() == device:
        return _AS_IT_IS
    stack = ExitStack()
    stack.enter_context(cupy.cuda.Device(device))
    stream = kind.stream_getter(device)()
    if stream != cupy.cuda.get_current_stream().ptr:
        stack.enter_context(on_stream(stream))
    if kind.name != "CuPy":
        stack.enter_context(cupy.cuda.using_allocator(allocate))
    return stack


def on_stream(stream: Any) -> AbstractContextManager[object]:
    """Makes a stream of any library, or its handle, CuPy's current one."""
    import cupy

    given = stream if hasattr(stream, "__cuda_stream__") else _Stream(int(stream))
    return streams.using(cupy.cuda.Stream.from_external(given))


class _Stream(NamedTuple):
    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


def borrow(spec: Spec, address: int, owner: Any = None) -> Any:
    """Gives a NumPy or CuPy array over memory that is known by its layout and address."""
    layout = View(0, spec.dtype, spec.shape, spec.strides)
    if spec.device == backends.HOST:
        return Memory([address], {0: layout.span}).array(layout)
    import cupy

    memory = lent.pointer(address, layout.span[1], owner, spec.device)
    strides = [stride * spec.dtype.itemsize for stride in spec.strides]
    return cupy.ndarray(spec.shape, spec.dtype, memory, strides)


def allocation(value: Any) -> tuple[int, int]:
    """The bytes of the allocation that an argument lies in, from its first element."""
    if kind_of_type(type(value)) is None:
        loan = lent.loan_of(value)
        room = addresses.room_of(loan[1] if loan else value)
        return (0, 0) if room is None or room.device == backends.HOST else room[1:]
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
