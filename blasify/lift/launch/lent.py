"""Arrays that are known by `__cuda_array_interface__`, as Numba's are. They count as CuPy's."""

import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from blasify import backends
from blasify.arrays.kind import NeedsCopy
from blasify.errors import ArgumentError, ArgumentTypeError
from blasify.lift.launch import addresses
from blasify.problems.dtypes import DType
from blasify.problems.layout import dense_strides

_LEGACY_STREAM = 1  # which the interface writes so, and CuPy as 0


class Loan(NamedTuple):
    """A signature. The hot path makes a plain tuple with the same items."""

    device: int
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # in bytes
    residue: int
    stream: int  # 0 if it names none
    is_read_only: bool


@cache
def _only_device() -> int | None:
    if reason := backends.why_no_gpu():
        raise ArgumentError(f"an array is lent from a GPU, and {reason}")
    return 0 if sys.modules["cupy"].cuda.runtime.getDeviceCount() == 1 else None


def _device(address: int) -> int:
    if (device := _only_device()) is not None:
        return device
    found = addresses.on_gpu(address, False)
    return found[0] if found else int(sys.modules["cupy"].cuda.runtime.getDevice())


def _glance_numba(array: Any) -> tuple[Any, int]:
    """Its attributes are several times quicker than its interface, and name any dtype."""
    if isinstance(array, np.ndarray):  # it is managed or mapped, and its slices have no stream
        address, stream = array.ctypes.data, getattr(array, "stream", 0)
    else:
        address, stream = array.device_ctypes_pointer.value or 0, array.stream
    return (
        _device(address),
        array.dtype,
        array.shape,
        array.strides,
        address & 15,
        int(stream) if stream else 0,
        False,
    ), address


def _glance(array: Any) -> tuple[Any, int]:
    if (interface := getattr(array, "__cuda_array_interface__", None)) is None:
        raise NeedsCopy
    if interface.get("mask") is not None:
        raise ArgumentTypeError("a masked array would lose its mask; fill it first")
    (address, is_read_only), strides = interface["data"], interface.get("strides")
    dtype = np.dtype(interface["typestr"])
    if dtype.kind == "V" and any(name for name, *_ in interface.get("descr") or ()):
        dtype = np.lib.format.descr_to_dtype(interface["descr"])
    return (
        _device(address),
        dtype,
        tuple(interface["shape"]),
        strides and tuple(strides),
        address & 15,
        int(interface.get("stream") or 0),
        bool(is_read_only),
    ), address


def is_numbas(cls: type) -> bool:
    return hasattr(cls, "__cuda_ndarray__") and hasattr(cls, "device_ctypes_pointer")


def glancer(cls: type) -> Callable[[Any], tuple[Any, int]]:
    """What gives the signature and the address. It raises NeedsCopy for any other object."""
    return Described.glance if cls is Described else _glance_numba if is_numbas(cls) else _glance


def loan_of(value: Any) -> tuple[Loan, int] | None:
    """Gives its address too. `value` must be no array of a library that blasify knows."""
    try:
        signature, address = glancer(type(value))(value)
    except NeedsCopy:
        return None
    return Loan(*signature), address


class Described:
    """A lent array with the attributes that any array has, which the interface does not promise."""

    def __init__(self, loan: Loan, address: int, owner: Any) -> None:
        self.dtype, self.shape, self._lent = loan.dtype, loan.shape, (loan, address, owner)
        dense = (loan.dtype.itemsize * step for step in dense_strides(loan.shape))
        self.strides = loan.strides or tuple(dense)

    def __getitem__(self, slices: tuple[slice, ...]) -> "Described":
        """It only turns axes round."""
        loan, address, owner = self._lent
        axes = list(zip(self.shape, self.strides, slices, strict=True))
        address += sum(max(n - 1, 0) * step for n, step, part in axes if part.step < 0)
        strides = tuple(step * part.step for _, step, part in axes)
        return Described(loan._replace(strides=strides, residue=address & 15), address, owner)

    def glance(self) -> tuple[Any, int]:
        return self._lent[:2]


def pointer(address: int, nbytes: int, owner: Any, device: int) -> Any:
    """Gives CuPy's pointer to memory that `owner` keeps alive."""
    import cupy

    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, nbytes, owner, device), 0)


def borrow(loan: Loan, address: int, owner: Any) -> Any:
    """Gives a CuPy array over it. Nothing waits for its stream."""
    import cupy

    memory = pointer(address, 0, owner, loan.device)
    return cupy.ndarray(loan.shape, loan.dtype, memory, loan.strides or None)


@contextmanager
def ordered(streams: Collection[int], device: int) -> Iterator[None]:
    """Puts the work inside, on CuPy's current stream, in its place in each of `streams` too.

    A graph that is being captured takes its place when it is launched.
    """
    own = sys.modules["cupy"].cuda.get_current_stream(device) if streams else None
    others = [x for x in streams if own and x != (own.ptr or _LEGACY_STREAM)]
    if own is None or not others or own.is_capturing():
        yield
        return
    for stream in others:
        _wait(own.ptr, stream, device)
    try:
        yield
    finally:
        for stream in others:
            _wait(stream, own.ptr, device)


def _wait(waiting: int, awaited: int, device: int) -> None:
    import cupy

    with cupy.cuda.Device(device):
        event = cupy.cuda.Event(disable_timing=True)
        cupy.cuda.runtime.eventRecord(event.ptr, awaited)
        cupy.cuda.runtime.streamWaitEvent(waiting, event.ptr)
