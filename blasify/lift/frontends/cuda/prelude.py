"""The text that stands before the user's: our own headers for clang, and CUDA's for NVRTC.

A part is included only if the source has a word that asks for it, which keeps parsing quick.
"""

import re
from collections.abc import Set
from functools import cache
from importlib.resources import files

from blasify.lift.frontends.cuda import compilers
from blasify.lift.frontends.cuda.compilers import Compiler

_VECTORS = r"(?:u?(?:char|short|int|long|longlong)|float|double)[1-4]$"
_HALVES = r"^half2?$|^__\w*half|^make_half2$|bfloat16|^__h(?:add|sub|mul|div|fma)"
_COMPLEX = r"^complex$|^thrust$"
_CU_COMPLEX = r"cu\w*Complex|^cuC|^cufft"
_GROUPS = r"^cooperative_groups$"
_CUB = r"^cub$"
_STANDARD = r"^(?:std|cuda)$"
_ROWS = r"^blasify_rows$"
_NVRTC_ONLY = r"^(?:BLASIFY_|blasify_|__shfl(?:_up|_down|_xor)?$|register$)"
_WITH_TORCH = r"\A(?=(?s:.*)^(?:at|torch|c10)$)(?s:.*)"
_FOR_TORCH = {
    "accessors": _WITH_TORCH + r"TensorAccessor(?:32|64)?$",
    "torch_halves": _WITH_TORCH + r"^(?:Half|BFloat16)$",
}
_FOR_CLANG = {
    "keywords": "",
    "types": "",
    "math": "",
    "warps": r"^atomic|^__(?:shfl|any|all|ballot|match|reduce|activemask|sync|threadfence)",
    "vectors": _VECTORS,
    "standard": _STANDARD,
    "cu_complex": _CU_COMPLEX,
    "complex": _COMPLEX,
    "halves": _HALVES,
    "groups": _GROUPS,
    "cub": _CUB,
    "bytes": r"^mem(?:cpy|set)$",
    "rows": _ROWS,
}
_FOR_NVRTC = {
    "nvrtc_halves": _HALVES,
    "nvrtc_groups": _GROUPS,
    "nvrtc_cu_complex": _CU_COMPLEX,
    "nvrtc_math": "",
    "types": "",
    "standard": _STANDARD,
    "complex": _COMPLEX,
    "rows": _ROWS,
}
# What nvcc includes before any source, and what NVRTC has built in.
_IMPLICIT = {"nvcc": "assert.h limits.h math.h stdlib.h stdio.h", "NVRTC": "assert.h stddef.h"}
# Words that a part itself uses.
_IMPLIED = {
    _FOR_TORCH["torch_halves"]: "half",
    _CU_COMPLEX: "float2",
    _COMPLEX: "std",
    _HALVES: "float2 atomicAdd",
    _GROUPS: "atomicAdd",
    _CUB: "atomicAdd",
}


@cache
def _header(name: str) -> str:
    return files(__package__).joinpath("headers", f"{name}.h").read_text(encoding="ascii")


@cache
def _part_words(name: str) -> frozenset[str]:
    return frozenset(re.findall(r"[A-Za-z_]\w*", re.sub(r"//.*", "", _header(name))))


def has_word(word: str) -> bool:
    """Whether the headers may declare it."""
    return any(
        word.removesuffix("f") in _part_words(n) or word in _part_words(n) for n in _FOR_CLANG
    )


def _assembled(parts: dict[str, str], words: Set[str], hidden: Set[str]) -> str:
    listed = "\n".join(words)
    for pattern, implied in _IMPLIED.items():
        if re.search(pattern, listed, re.MULTILINE):
            listed += "\n" + implied.replace(" ", "\n")
    if "##" in words:  # a macro may put a vector type's name together
        listed += "\nfloat2"
    text = "".join(_header(n) for n, p in parts.items() if re.search(p, listed, re.MULTILINE))
    # What the user defines takes the place of ours, which gets another name or is left out.
    wanted = (line for name, (_, line) in _constants().items() if name in words - hidden)
    rename = "".join(f"#define {name} blasify_{name}\n" for name in sorted(hidden))
    restore = "".join(f"#undef {name}\n" for name in sorted(hidden))
    return rename + text + restore + "".join(wanted)


def _switches(compiler: Compiler) -> str:
    """What the stand-ins ask about the compiler and the platform."""
    switches = {
        "BLASIFY_HOST_MATH": compiler.name != "NVRTC",
        "BLASIFY_FAST_MATH": compiler.has_fast_math,
        "BLASIFY_CHAR_IS_SIGNED": compilers.HOST.has_signed_char,
    }
    lines = [f"#define {name} {int(value)}\n" for name, value in switches.items()]
    return "".join(lines) + f"#define BLASIFY_LONG_MAX {256**compilers.HOST.long_bytes // 2 - 1}l\n"


def _numbers(compiler: Compiler, words: Set[str]) -> dict[str, str | None]:
    """The predefined macros that are numbers, and that the code itself uses."""
    words = words | {"CUDART_VERSION"} if "CUDA_VERSION" in words else words
    macros = compiler.predefined(words).items()
    return {name: value for name, value in macros if name in words and (value or " ")[0].isdigit()}


def for_clang(words: Set[str], hidden: Set[str], compiler: Compiler) -> str:
    numbers = compilers.directives(_numbers(compiler, words - {"linux", "unix"}))
    return _switches(compiler) + numbers + _assembled(_FOR_CLANG | _FOR_TORCH, words, hidden)


def for_nvrtc(words: Set[str], hidden: Set[str], compiler: Compiler) -> str:
    parts = _assembled(_FOR_NVRTC | _FOR_TORCH, words, hidden)
    return _switches(compiler) + _header("nvrtc") + parts


def for_nvcc(
    words: Set[str], hidden: Set[str], compiler: Compiler, is_on_host: bool
) -> tuple[list[str], str]:
    """Gives the real headers to include, and the stand-ins that go in the kernel's namespace."""
    real = {
        "": "cmath cstddef cstdint cstdio cstdlib cstring",
        _HALVES: "cuda_fp16.h cuda_bf16.h",
        _FOR_TORCH["torch_halves"]: "cuda_fp16.h cuda_bf16.h",
        _GROUPS: "cooperative_groups.h cooperative_groups/reduce.h",
        _CU_COMPLEX: "cuComplex.h",
        r"^cufft": "cufft.h",
        **({_STANDARD: "algorithm complex limits"} if is_on_host else {}),
    }
    listed = "\n".join(words)
    names = (x for p, each in real.items() if re.search(p, listed, re.M) for x in each.split())
    parts = {"rows": _ROWS} | ({} if is_on_host else {"standard": _STANDARD, "complex": _COMPLEX})
    stand_ins = _assembled(parts | _FOR_TORCH, words, hidden)
    is_plain = "BLASIFY" not in stand_ins and not re.search(_NVRTC_ONLY, listed, re.M)
    head = "" if is_plain else _switches(compiler) + _header("nvrtc")
    return [f"#include <{name}>" for name in dict.fromkeys(names)], head + stand_ins


@cache
def _constants() -> dict[str, tuple[list[str], str]]:
    """For each macro of constants.h, the headers that define it, and its line."""
    found, headers = {}, list[str]()
    for line in _header("constants").splitlines(keepends=True):
        if line.startswith("#"):
            found[re.split(r"[ (]", line)[1]] = headers, line
        elif line.startswith("// <"):
            headers = re.findall(r"<(.+?)>", line)
    return found


def has_macro(name: str) -> bool:
    return name in _constants()


def macros_of_header(header: str, words: Set[str]) -> str:
    """Those among `words` that a system's or the toolkit's header defines."""
    name = f"{header[1:]}.h" if re.fullmatch(r"c[a-z]+", header) else header
    return "".join(
        line
        for macro, (headers, line) in _constants().items()
        if macro in words and name in headers
    )


def predefined(compiler: Compiler, words: Set[str]) -> str:
    """The macros that are there before the source's first line."""
    headers = _IMPLICIT.get(compiler.name, "").split()
    implicit = "".join(macros_of_header(header, words) for header in headers)
    return _switches(compiler) + compilers.directives(compiler.predefined(words)) + implicit


def own_constants(text: str, words: Set[str]) -> set[str]:
    """The names of our macros that the source defines or declares for itself."""
    ours = _constants().keys() & words
    declares = r"#define\s+{0}\b|\b{0}\s*=(?!=)|\b(?:void|int|float|double|bool)\s+{0}\s*[(;,)]"
    own = {name for name in ours if re.search(declares.format(name), text)}
    return own - {"restrict"} if re.search(r"\*\s*restrict\s+\w", text) else own


def is_built_in(function: str) -> bool:
    """Whether NVRTC has a function of that name with no include."""
    return bool({function, function.removesuffix("f")} & _built_ins())


@cache
def _built_ins() -> frozenset[str]:
    code = re.sub(r"//.*", "", _header("math") + _header("warps"))
    listed = re.findall(r"\b(?:UNARY|BINARY|EXTREME|FAST|ON_INTEGERS|ATOMIC)\((\w+)", code)
    return frozenset(listed + re.findall(r"\b(\w+)(?:##f)?\(", code))
