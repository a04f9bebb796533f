"""Launches a generated kernel with one `struct.pack_into` and one call into the driver."""

import ctypes
import struct
import threading
from collections.abc import Callable
from functools import cache, partial
from operator import itemgetter
from typing import Any

from cuda.bindings import driver

from blasify.backends import Executable
from blasify.backends.cuda.driver import checked
from blasify.backends.cuda.kernels.source import Kernel
from blasify.errors import BlasifyError, UnavailableError

_PARAMETER_LIMIT_BYTES = 4096
# A CUlaunchConfig is the launch's shape, its stream, and no attributes. The parameter follows it.
_CONFIG_BYTES = 64


def _launch_memory(nbytes: int) -> tuple[memoryview, Any, Any]:
    """Memory to pack into, and the config and parameter arguments that point at it."""
    memory = ctypes.create_string_buffer(nbytes)
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(memory) + _CONFIG_BYTES)
    return memoryview(memory), ctypes.byref(memory), ctypes.byref(parameters)


class _Buffers(threading.local):
    """The driver reads these while the interpreter lock is released, so each thread has its own."""

    def __init__(self) -> None:
        context = ctypes.c_void_p()
        self.launch = _launch_memory(_CONFIG_BYTES + _PARAMETER_LIMIT_BYTES)
        self.context = context, ctypes.byref(context)


_buffers = _Buffers()


@cache
def _entry_point(name: str, may_block: bool) -> Callable[..., int]:
    """A driver function through ctypes, which costs less than the bindings' conversions."""
    address, _ = checked(driver.cuGetProcAddress(name.encode(), 12000, 0))
    function = (ctypes.CFUNCTYPE if may_block else ctypes.PYFUNCTYPE)(ctypes.c_int)(int(address))
    function.argtypes = None  # type: ignore[assignment]
    return function


def context_entry(context: Any) -> Callable[[], bool]:
    """A function that pushes `context` unless it is current, and says whether it did."""
    get_current, address = _entry_point("cuCtxGetCurrent", False), int(context)

    def enter() -> bool:
        current, reference = _buffers.context
        get_current(reference)
        if current.value == address:
            return False
        checked(driver.cuCtxPushCurrent(context))
        return True

    return enter


def launcher(kernel: Kernel, function: Any, shared_bytes: int = 0) -> Executable:
    return binder(kernel, function, shared_bytes)(kernel.blocks, kernel.constants)


def binder(
    kernel: Kernel, function: Any, shared_bytes: int = 0
) -> Callable[[int, bytes], Executable]:
    """Gives what makes the kernel's launch from a number of blocks and its constants."""
    codes = "".join(kernel.codes).replace("D", "dd")
    layout = struct.Struct(f"<32sQ24x{codes}{len(kernel.constants)}s")
    if layout.size > _CONFIG_BYTES + _PARAMETER_LIMIT_BYTES:
        raise UnavailableError(
            f"a kernel of {len(kernel.buffers)} operands needs {layout.size - _CONFIG_BYTES} bytes "
            f"of parameters and the limit is {_PARAMETER_LIMIT_BYTES}; split the expression"
        )
    block, pack_into = (
        struct.pack("<6I4x", 1, 1, *kernel.threads, 1, shared_bytes),
        layout.pack_into,
    )
    launch, handle = _entry_point("cuLaunchKernelEx", True), ctypes.c_void_p(int(function))
    select = _selector(kernel)

    def bind(blocks: int, constants: bytes) -> Executable:
        shape = blocks.to_bytes(4, "little") + block

        def run(values: list[Any], stream: int) -> None:
            memory, config, parameters = _buffers.launch
            pack_into(memory, 0, shape, stream, *select(values), constants)
            if status := launch(config, handle, parameters, None):
                raise BlasifyError(
                    f"CUDA failed with {driver.CUresult(status).name} in {kernel.name}"
                )

        def freeze(values: list[Any], stream: int) -> Callable[[], int]:
            memory, config, parameters = _launch_memory(layout.size)
            pack_into(memory, 0, shape, stream, *select(values), constants)
            return partial(launch, config, handle, parameters, None)

        return Executable(run, 0, freeze)

    return bind


def _selector(kernel: Kernel) -> Callable[[list[Any]], Any]:
    """Picks the kernel's values from a call's, with complex numbers as two."""
    if len(kernel.buffers) > 1 and "D" not in kernel.codes:
        return itemgetter(*kernel.buffers)
    pairs = list(zip(kernel.buffers, kernel.codes, strict=True))
    return lambda values: [
        part
        for buffer, code in pairs
        for part in (
            (values[buffer].real, values[buffer].imag) if code == "D" else (values[buffer],)
        )
    ]
