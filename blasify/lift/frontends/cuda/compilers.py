"""The compiler that a source is written for, and the macros that it predefines.

CUDA is read as NVRTC reads it under `cupy.RawKernel`. What only nvcc could compile, because it has
host code or includes a host's header, is read as nvcc reads it. Plain C and C++ are read as the
platform's own compiler reads them.
"""

import ctypes
import platform
import re
import sys
from collections.abc import Set
from dataclasses import dataclass
from typing import Literal

from blasify import backends
from blasify.backends import current_device as current_device
from blasify.lift.frontends.cuda.options import Options

# Where there is no GPU or no NVRTC to ask.
DEFAULT_CAPABILITY, DEFAULT_VERSION = 90, (13, 0)
CARD_MACRO = re.compile(r"__CUDA_(?:MINIMUM_)?ARCH")
_CPLUSPLUS = {"03": 199711, "11": 201103, "14": 201402, "17": 201703, "20": 202002, "23": 202302}
_STDC_VERSION = {"99": 199901, "11": 201112}
# Clang's own macros that NVRTC has too.
_SHARED_WITH_NVRTC = re.compile(
    r"__(?:cpp_\w+|has_\w+|(?:LINE|FILE|DATE|TIME|COUNTER|STDC|STDC_HOSTED|LP64|VA_ARGS|VA_OPT)__)"
    r"|_WIN64|_Pragma"
)
_CLANG_ONLY = re.compile(r"__clang\w*|__llvm__|__MINGW\w*|__NO_\w*|__STRICT_ANSI__")
_KEYWORDS = "__global__ __device__ __host__ __shared__ __constant__ __managed__ __forceinline__"


@dataclass(frozen=True)
class Platform:
    system: str = sys.platform
    machine: str = platform.machine().lower()
    long_bytes: int = ctypes.sizeof(ctypes.c_long)

    @property
    def is_arm(self) -> bool:
        return self.machine in ("aarch64", "arm64")

    @property
    def has_signed_char(self) -> bool:
        return not (self.system == "linux" and (self.is_arm or self.machine.startswith("ppc")))

    @property
    def clang_options(self) -> list[str]:
        systems = {"win32": "w64-windows-gnu", "darwin": "apple-darwin"}
        target = f"{'aarch64' if self.is_arm else 'x86_64'}-{systems.get(self.system, 'linux-gnu')}"
        return [f"--target={target}", f"-f{'' if self.has_signed_char else 'un'}signed-char"]


HOST = Platform()


@dataclass(frozen=True)
class Compiler:
    name: Literal["NVRTC", "nvcc", "C++", "C"]
    options: Options
    capability: int | None = None  # None until the source is found to ask for it

    @property
    def is_cuda(self) -> bool:
        return self.name in ("NVRTC", "nvcc")

    @property
    def has_fast_math(self) -> bool:
        return self.is_cuda and self.options.is_on("use_fast_math")

    @property
    def flushes(self) -> bool:
        """CuPy puts -ftz=true after the caller's options, so there it always holds."""
        return self.name == "NVRTC" or (self.is_cuda and self.options.is_on("ftz", "use_fast_math"))

    @property
    def standard(self) -> str:
        """What clang parses as. The stand-ins need C++17."""
        return "c++20" if self.options.standard[-3:] in ("+20", "+23") else "c++17"

    def predefined(self, words: Set[str]) -> dict[str, str | None]:
        """How its macros differ from clang's, for a source with these words. None is no macro."""
        reserved = [word for word in sorted(words) if re.match("_[A-Z_]", word)]
        if self.name == "NVRTC":
            absent = [word for word in reserved if not _SHARED_WITH_NVRTC.fullmatch(word)]
        else:
            absent = [word for word in reserved if _CLANG_ONLY.fullmatch(word)]
        macros: dict[str, str | None] = dict.fromkeys(absent)
        year = self.options.standard[-2:]
        if self.name == "C":
            macros |= {"__cplusplus": None, "__GNUG__": None}
            macros["__STDC_VERSION__"] = f"{_STDC_VERSION.get(year, 201710)}L"
        else:
            macros["__cplusplus"] = f"{_CPLUSPLUS.get(year, 201703)}L"
        if self.name != "NVRTC" and HOST.system == "linux":
            macros |= {"linux": "1", "unix": "1"}
        if self.name != "NVRTC" and HOST.system == "win32":
            macros |= {"_MSC_VER": "1940", "__GNUC__": None, "__GNUG__": None}
        return macros | self._of_cuda(words) if self.is_cuda else macros

    def _of_cuda(self, words: Set[str]) -> dict[str, str | None]:
        asks_version = any(re.match(r"__CUDA\w*_VER|CUDA(RT)?_VERSION", word) for word in words)
        major, minor = _version() if asks_version else DEFAULT_VERSION
        architecture = 10 * (self.capability or DEFAULT_CAPABILITY)
        numbers = {
            "__CUDACC__": 1,
            "__CUDA_ARCH__": architecture,
            "__CUDA_ARCH_LIST__": architecture,
            "__CUDACC_VER_MAJOR__": major,
            "__CUDACC_VER_MINOR__": minor,
            "CUDART_VERSION": 1000 * major + 10 * minor,
            "__CUDA_RUNTIME_H__": "",
            "__VECTOR_TYPES_H__": "",
        }
        if self.name == "nvcc":
            numbers["__NVCC__"] = 1
        else:
            numbers |= {"__CUDACC_RTC__": 1, "__CUDA_FTZ": 1, "__EDG__": 1}
            numbers["__USE_FAST_MATH__"] = int(self.has_fast_math)
            numbers |= {"__SIGNED_CHARS__": 1} if HOST.has_signed_char else {}
        if self.options.is_on("G", "device-debug"):
            numbers["__CUDACC_DEBUG__"] = 1
        if self.options.is_on("rdc", "relocatable-device-code", "dc", "device-c"):
            numbers["__CUDACC_RDC__"] = 1
        numbers |= {word: word for word in _KEYWORDS.split()}
        return {name: str(value) for name, value in numbers.items()}


def directives(macros: dict[str, str | None]) -> str:
    return "".join(
        f"#undef {name}\n" + ("" if value is None else f"#define {name} {value}\n")
        for name, value in macros.items()
    )


def _version() -> tuple[int, int]:
    try:
        from blasify.backends.cuda import compiler

        major, minor = map(int, compiler.version().split("."))
    except ImportError:
        return DEFAULT_VERSION
    return major, minor


def current_capability() -> int:
    device = current_device()
    return DEFAULT_CAPABILITY if device is None else capability_of(device)


def capability_of(device: int) -> int:
    from blasify.backends.cuda import compiler

    return compiler.nearest(backends.device(device).target.capability)
