"""C++'s names, types, literals and comments, and the parts of `support/` that a file may hold."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from importlib.resources import files
from textwrap import wrap

import numpy as np

from blasify.lift.printers.sizes import SizePrinter
from blasify.lift.symbolic.assumptions import Quotient, Source, Symbol
from blasify.lift.symbolic.sizes import Size
from blasify.problems import dtypes
from blasify.problems.dtypes import DType

WIDTH = 120
_TYPES = {
    "bool": "bool", "int8": "signed char", "uint8": "unsigned char", "int16": "short",
    "uint16": "unsigned short", "int32": "int", "uint32": "unsigned", "int64": "long long",
    "uint64": "unsigned long long", "float16": "__half", "bfloat16": "__nv_bfloat16",
    "float32": "float", "float64": "double", "complex64": "cuComplex",
    "complex128": "cuDoubleComplex",
}  # fmt: skip
MATH = """fabs sqrt cbrt ceil floor trunc rint exp exp2 expm1 erf erfc log log2 log10 log1p sin cos
    tan asin acos atan sinh cosh tanh asinh acosh atanh fmod pow fmax fmin atan2 hypot copysign fma
    sinpi cospi""".split()  # noqa: SIM905
_KEYWORDS = """alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t
    char16_t char32_t class co_await co_return co_yield compl concept const const_cast consteval
    constexpr constinit continue decltype default delete do double dynamic_cast else enum explicit
    export extern false float for friend goto if inline int long mutable namespace new noexcept not
    not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires
    return short signed sizeof static static_assert static_cast struct switch template this
    thread_local throw true try typedef typeid typename typeof union unsigned using virtual void
    volatile wchar_t while xor xor_eq"""
# What the printed functions call, and the macros of the headers that no pattern below covers.
_USED = """addresses Affine block_length blockDim blockIdx BUFSIZ by_place CSIGNAL dim3 EIO EOF
    errno error far fast_length fetch Fft floor_divide floor_remainder get_handle gridDim i386
    INFINITY isfinite isinf isnan launch Lines linux list_addresses math_errhandling max MAXFLOAT
    min NAN near NFDBITS NULL NZERO overlaps Patches Rows run sched_priority Shape signbit size_t
    slide small std stderr stdin stdout stream test threadIdx THREADS Tiles unix warpSize
    WCONTINUED WEOF WEXITED WNOHANG WNOWAIT Workspace WSTOPPED WUNTRACED"""
_RESERVED = frozenset([*_KEYWORDS.split(), *_USED.split(), *MATH, *(f"{x}f" for x in MATH)])
_MAY_BE_MACRO = re.compile(
    r"[A-Z][A-Z0-9]+_[A-Z0-9_]+$|E[A-Z0-9]{3,}$|SNAN|M_[A-Z0-9]|[LP]_(tmp|ctermid|cuserid)|cu([A-Z]|blas|da|fft)|make_cu|CU(DA|BLAS|FFT)"
    r"|u?int\d+_t$|blasify_"
)


class Names:
    """Gives out C++ names. Whatever the source called a thing, the name is only a name."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)

    def fresh(self, wish: str) -> str:
        stem = re.sub(r"_{2,}", "_", identifier(wish)).strip("_")
        stem = stem if stem[:1].isalpha() else f"arg{stem}"
        name, count = stem, 1
        while name in self.taken or name in _RESERVED or _MAY_BE_MACRO.match(name):
            count += 1
            name = f"{stem}_{count}" if name in self.taken else (stem := f"the_{name}")
        self.taken.add(name)
        return name


def identifier(wish: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]", "_", wish)


def c_type(dtype: DType) -> str:
    return _TYPES[dtypes.unconjugated(dtype).name]


def cast(dtype: DType, text: str) -> str:
    name = c_type(dtype)
    return f"({name})({text})" if " " in name else f"{name}({text})"


def literal(value: complex, dtype: DType) -> str:
    """Gives a number of that type, or a float in place of a half."""
    if dtype.kind == "c":
        parts = (literal(x, dtypes.real_part(dtype)) for x in (value.real, value.imag))
        return f"make_{c_type(dtype)}({', '.join(parts)})"
    if dtype.kind == "b":
        return str(bool(value)).lower()
    if dtype.kind in "iu":
        whole, suffix = int(value.real), "u" * (dtype.kind == "u") + "LL" * (dtype.itemsize == 8)
        if dtype.itemsize < 4:
            return cast(dtype, str(whole))
        is_least = whole < 0 and whole == np.iinfo(dtype).min
        return f"({whole + 1}{suffix} - 1)" if is_least else f"{whole}{suffix}"
    wide = dtypes.widened(dtype)
    with np.errstate(over="ignore"):
        real = wide.type(dtype.type(value.real))
    if math.isfinite(real):
        return str(real) + "f" * (wide == dtypes.FLOAT32)
    text = "NAN" if math.isnan(real) else "-" * bool(real < 0) + "INFINITY"
    return text if wide == dtypes.FLOAT32 else f"double({text})"


def dim3(sizes: Sequence[int]) -> str:
    rank = max((axis + 1 for axis, n in enumerate(sizes) if n != 1), default=1)
    return f"dim3({', '.join(map(str, sizes[:rank]))})"


def comment(text: str, hang: str = "") -> list[str]:
    """No text can end the comment early, or carry it on to the next line."""
    plain = text.encode("ascii", "backslashreplace").decode().replace("??", "? ?")
    plain = re.sub(r"[^ -~]", " ", plain).replace("*/", "* /").replace("/*", "/ *")
    lines = wrap(plain, WIDTH - 5, subsequent_indent=hang, break_on_hyphens=False) or [""]
    return [f"// {line}{'.' * line.endswith(chr(92))}".rstrip() for line in lines]


def filled(head: str, parts: Sequence[str], tail: str, joint: str = ",") -> list[str]:
    """Gives `head`, the parts and `tail`, on as few lines of a function's body as hold them."""
    lines = [head]
    for number, part in enumerate(parts, 1):
        part += joint if number < len(parts) else tail
        if number > 1 and len(lines[-1]) + len(part) >= WIDTH - 2:
            lines.append(f"    {part}")
        else:
            lines[-1] += " " * (number > 1) + part
    return lines if parts else [head + tail]


def returning(lines: list[str], error: str) -> list[str]:
    """Ends the lines of an `if` with its statement."""
    statement = f"return BLASIFY_{error};"
    if len(lines[-1]) + len(statement) < WIDTH - 2:
        return [*lines[:-1], f"{lines[-1]} {statement}"]
    return [*lines, f"  {statement}"]


def indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" if line and not line.startswith("#") else line for line in lines]


class Sizes(SizePrinter):
    """Every symbol is a `long long`. `quotient` may give a name that a quotient goes by."""

    POWER_OF_TWO = "(1LL << {})"

    def __init__(
        self,
        symbols: Mapping[int, Symbol],
        name: Callable[[Source], str],
        equalities: Sequence[tuple[int, Size]] = (),
        quotient: Callable[[Quotient, str], str | None] = lambda *_: None,
    ) -> None:
        super().__init__(symbols, name, equalities)
        self._named, self.printed = quotient, dict[Size, None]()

    def bound(self, size: Size) -> tuple[str, int]:
        self.printed[size] = None
        return super().bound(size)

    def _quotient(self, source: Quotient, sign: str) -> str:
        return self._named(source, sign[0]) or super()._quotient(source, sign[0])


# Each part, in the order of a file, with those that it uses.
_SUPPORT = {
    "overlaps": "", "fetch": "", "blas": "", "fft": "", "fft_length": "", "workspace": "",
    "launch": "", "tile": "", "shuffle": "", "tiles": "launch tile", "patches": "launch tile",
    "slide": "launch tile", "inside": "launch tile",
    "rows": "launch shuffle", "lines": "launch shuffle", "floor_divide": "", "affine": "",
    "addresses": "launch tile tiles",
}  # fmt: skip


@cache
def support_part(name: str) -> tuple[list[str], list[str]]:
    """Gives its includes, and its other lines."""
    lines = files(__package__).joinpath("support", f"{name}.cu").read_text("ascii").splitlines()
    includes = [line for line in lines if line.startswith("#include")]
    return includes, lines[len(includes) :]


def support(names: Iterable[str]) -> list[tuple[list[str], list[str]]]:
    wanted = {part for name in names for part in (name, *_SUPPORT[name].split())}
    return [support_part(name) for name in _SUPPORT if name in wanted]
