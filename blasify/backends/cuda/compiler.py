"""Compiles generated source with NVRTC, through the cache on disk. It needs no GPU."""

from collections.abc import Callable
from functools import cache

from cuda.bindings import nvrtc

from blasify.backends import missing_gpu_extra
from blasify.backends.cuda.driver import checked
from blasify.errors import BlasifyError
from blasify.planning import disk


@cache
def version() -> str:
    try:
        return "{}.{}".format(*checked(nvrtc.nvrtcVersion()))
    except RuntimeError as error:  # the bindings are there, and the library is not
        raise missing_gpu_extra(ModuleNotFoundError(name="NVRTC")) from error


def cached(kind: str, key: str, build: Callable[[], bytes]) -> bytes:
    key = f"NVRTC {version()}\n{key}"
    if (code := disk.read(kind, key)) is None:
        code = build()
        disk.write(kind, key, code)
    return code


def cubin(source: str, capability: int) -> bytes:
    return cached("kernels", f"{capability}\n{source}", lambda: compiled(source, capability))


def ltoir(source: str, capability: int) -> bytes:
    return cached("unlinked", f"{capability}\n{source}", lambda: compiled(source, capability, True))


def compiled(source: str, capability: int, for_linking: bool = False) -> bytes:
    """Machine code, or LTO-IR if `for_linking`."""
    options = [f"-arch=sm_{capability}".encode(), b"-std=c++17", b"-w"]
    options += [b"-dlto", b"-rdc=true"] if for_linking else []
    program = checked(nvrtc.nvrtcCreateProgram(source.encode(), b"blasify.cu", 0, [], []))

    def fetch(what: str) -> bytes:
        content = bytearray(checked(getattr(nvrtc, f"nvrtcGet{what}Size")(program)))
        checked(getattr(nvrtc, f"nvrtcGet{what}")(program, content))
        return bytes(content)

    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status:
            raise BlasifyError(f"NVRTC {version()} failed:\n{fetch('ProgramLog').decode()}")
        return fetch("LTOIR" if for_linking else "CUBIN")
    finally:
        nvrtc.nvrtcDestroyProgram(program)
