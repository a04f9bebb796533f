"""Another library's GPU arrays as CuPy arrays, ordered against their owner in both directions."""

import ctypes
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import cupy
from cuda.bindings import driver

from blasify.backends.cuda.driver import checked
from blasify.errors import ArgumentError, ArgumentTypeError

_FLAGS_OFFSET_BYTES, _READ_ONLY = 24, 1  # in a DLManagedTensorVersioned
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _ignore_captures() -> None:
    """Otherwise this thread's waits would spoil a capture that another thread is making."""
    relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    checked(driver.cuThreadExchangeStreamCaptureMode(relaxed))


_returns = ThreadPoolExecutor(1, "blasify-loans", _ignore_captures)


def _interface(array: Any) -> dict[str, Any]:
    try:
        return dict(array.__cuda_array_interface__)
    except (AttributeError, RuntimeError):  # some libraries have it for only some dtypes
        return {}


def borrowed(array: Any) -> Any:
    """A view, which work on CuPy's current stream may read."""
    interface = _interface(array)
    stream = interface.get("stream")
    if stream is None and hasattr(array, "__dlpack__"):
        # CuPy names its current stream to the producer, so the array's device must be current.
        with cupy.cuda.Device(array.__dlpack_device__()[1]):
            return cupy.from_dlpack(array)
    if interface.get("mask") is not None:
        raise ArgumentTypeError("a masked array would lose its mask; fill it first")
    # Given the stream, CuPy would make the host wait for it.
    unordered = SimpleNamespace(__cuda_array_interface__={**interface, "stream": None}, owner=array)
    address = interface["data"][0]
    ordinal = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    index = int(checked(driver.cuPointerGetAttribute(ordinal, address))) if address else None
    with cupy.cuda.Device(index):
        view = cupy.asarray(unordered)
        if stream is not None:
            event = cupy.cuda.Event(disable_timing=True)
            cupy.cuda.runtime.eventRecord(event.ptr, stream)
            cupy.cuda.get_current_stream().wait_event(event)
    return view


def _is_read_only(array: Any) -> bool:
    """CuPy ignores both protocols' flags."""
    if interface := _interface(array):
        return bool(interface["data"][1])
    try:
        capsule = array.__dlpack__(stream=-1, max_version=(1, 0))
        tensor = _capsule_pointer(capsule, b"dltensor_versioned")
    except (TypeError, ValueError):  # before DLPack 1.0 there was no flag
        return False
    return bool(ctypes.c_uint64.from_address(tensor + _FLAGS_OFFSET_BYTES).value & _READ_ONLY)


def keep_until_done(things: Any) -> Any:
    """Holds `things` until the current stream's work so far is done, which the event marks."""
    event = cupy.cuda.Event(block=True, disable_timing=True)
    event.record()
    _returns.submit(lambda held: event.synchronize(), things)
    return event


@contextmanager
def lending(loans: Sequence[tuple[Any, Any]], out: Any) -> Iterator[None]:
    """Surrounds work on the views in `loans`. Each owner may then free or reuse its array."""
    if out is not None and _is_read_only(out):
        raise ArgumentError("out is read-only; pass a writeable array, or none")
    with loans[0][1].device:
        if cupy.cuda.get_current_stream().is_capturing():
            raise ArgumentError(
                f"a {type(loans[0][0]).__name__} cannot be ordered against its own library inside "
                "a CUDA graph; convert it with cupy.from_dlpack before the capture"
            )
        yield
        done = keep_until_done(loans)
        for owner, _ in loans:
            if (stream := _interface(owner).get("stream")) is not None:
                cupy.cuda.runtime.streamWaitEvent(stream, done.ptr)
            elif owner is out:  # DLPack orders one way only, and names no stream to hold back
                done.synchronize()
