"""Compiles the user's own kernel with NVRTC, to check a rewrite against or to fall back on."""

import re
from functools import lru_cache
from typing import Any

from cuda.bindings import nvrtc

from blasify.backends.cuda import compiler
from blasify.backends.cuda.driver import checked
from blasify.errors import CannotRewrite

# A kernel must ask for more dynamic shared memory than this.
_SHARED_WITHOUT_ASKING_BYTES = 48 * 1024


def cubin(source: str, entry: str, capability: int) -> tuple[bytes, str]:
    """Machine code, and the name that `entry` has in it. It needs no GPU."""
    key = f"{capability}\n{entry}\n{source}"
    both = compiler.cached("originals", key, lambda: _compiled(source, entry, capability))
    name, _, code = both.partition(b"\0")
    return code, name.decode()


def _include_options(source: str) -> list[str]:
    if "#include" not in source:
        return []
    from cuda.pathfinder import find_nvidia_header_directory

    folders = (find_nvidia_header_directory(package) for package in ("cudart", "cccl"))
    return [f"-I{folder}" for folder in folders if folder]


def _compiled(source: str, entry: str, capability: int) -> bytes:
    # With -default-device, the helpers of a plain C function need no __device__.
    words = [f"-arch=sm_{capability}", "-std=c++17", "-w", "-default-device"]
    options = [word.encode() for word in (*words, *_include_options(source))]
    program = checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))

    def fetch(what: str) -> bytes:
        content = bytearray(checked(getattr(nvrtc, f"nvrtcGet{what}Size")(program)))
        checked(getattr(nvrtc, f"nvrtcGet{what}")(program, content))
        return bytes(content)

    try:
        checked(nvrtc.nvrtcAddNameExpression(program, entry.encode()))
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status:
            log = fetch("ProgramLog").rstrip(b"\0\n").decode(errors="replace")
            line = re.search(r"^kernel\.cu\((\d+)\)", log, re.MULTILINE)
            raise CannotRewrite(
                f"NVRTC {compiler.version()} cannot compile the original:\n{log}",
                int(line[1]) if line else 0,
            )
        name: bytes = checked(nvrtc.nvrtcGetLoweredName(program, entry.encode()))
        return name + b"\0" + fetch("CUBIN")
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@lru_cache(maxsize=64)
def function(source: str, entry: str, device_index: int) -> Any:
    """A CuPy function, to call as `f(grid, block, args, shared_mem=nbytes)` on that device."""
    import cupy
    from cupy.cuda import driver

    with cupy.cuda.Device(device_index) as device:
        code, name = cubin(source, entry, int(device.compute_capability))
        module = cupy.cuda.function.Module()
        module.load(code)
        loaded = module.get_function(name)
        static = driver.funcGetAttribute(driver.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, loaded.ptr)
        available = device.attributes["MaxSharedMemoryPerBlockOptin"]
        if available > _SHARED_WITHOUT_ASKING_BYTES:
            limit = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            driver.funcSetAttribute(loaded.ptr, limit, available - static)
    return loaded
