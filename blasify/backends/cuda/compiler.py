"""Compiles generated source with NVRTC, through the cache on disk. It needs no GPU."""

from collections.abc import Callable, Sequence
from functools import cache

from cuda.bindings import nvrtc

from blasify import disk
from blasify.backends import missing_gpu_extra
from blasify.backends.cuda.driver import checked
from blasify.backends.cuda.kernels.source import FTZ
from blasify.errors import BlasifyError, UnavailableError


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


@cache
def capabilities() -> list[int]:
    """The compute capabilities that this NVRTC has."""
    version()
    return list(checked(nvrtc.nvrtcGetSupportedArchs()))


def nearest(capability: int) -> int:
    """What to compile for. A card that NVRTC does not know gets PTX for an older one."""
    older = [known for known in capabilities() if known <= capability]
    if not older:
        raise BlasifyError(
            f"the GPU has compute capability {capability / 10}, and NVRTC {version()} starts at "
            f"{min(capabilities()) / 10}; install 'blasify[cu12]' in a new environment"
        )
    return max(older)


def check_linkable(capability: int) -> None:
    if nearest(capability) != capability:
        raise UnavailableError(f"NVRTC {version()} is older than the card, and cannot link for it")


def compiled(source: str, capability: int, for_linking: bool = False) -> bytes:
    """What the driver loads, which is machine code or else PTX; or LTO-IR if `for_linking`."""
    options = ["-std=c++17", "-w", *["-ftz=true"] * (FTZ in source)]
    if for_linking:
        check_linkable(capability)
    return run(source, capability, options + ["-dlto", "-rdc=true"] * for_linking)[0]


def run(
    source: str, capability: int, options: Sequence[str], entry: str | None = None
) -> tuple[bytes, bytes]:
    """The code, and the name in it of the kernel that the expression `entry` stands for."""
    is_known = nearest(capability) == capability
    architecture = f"-arch={'sm' if is_known else 'compute'}_{nearest(capability)}"
    words = [word.encode() for word in (architecture, *options)]
    program = checked(nvrtc.nvrtcCreateProgram(source.encode(), b"blasify.cu", 0, [], []))

    def fetch(what: str) -> bytes:
        content = bytearray(checked(getattr(nvrtc, f"nvrtcGet{what}Size")(program)))
        checked(getattr(nvrtc, f"nvrtcGet{what}")(program, content))
        return bytes(content)

    try:
        if entry is not None:
            checked(nvrtc.nvrtcAddNameExpression(program, entry.encode()))
        (status,) = nvrtc.nvrtcCompileProgram(program, len(words), words)
        if status:
            log = fetch("ProgramLog").rstrip(b"\0\n").decode(errors="replace")
            raise BlasifyError(f"NVRTC {version()} failed:\n{log}")
        name = checked(nvrtc.nvrtcGetLoweredName(program, entry.encode())) if entry else b""
        return fetch("LTOIR" if "-dlto" in options else "CUBIN" if is_known else "PTX"), name
    finally:
        nvrtc.nvrtcDestroyProgram(program)
