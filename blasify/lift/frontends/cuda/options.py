"""Reads a compiler's options, as `cupy.RawKernel` takes them."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from blasify.errors import ArgumentError, ArgumentTypeError

_SHORT_NAMES = {
    "--define-macro": "-D",
    "--undefine-macro": "-U",
    "--include-path": "-I",
    "--pre-include": "-include",
    "--std": "-std",
}
_WITH_VALUE = re.compile(
    r"(-[DUI])\s*=?(.*)|(--define-macro|--undefine-macro|--include-path|--pre-include|-include"
    r"|--?std)(?:[\s=]+(.*))?"
)
# NVRTC has none of these, and to pass over one would change the program.
_FOREIGN = re.compile(r"-f(un)?signed-char|-X(compiler|preprocessor)|-i(system|quote|macros)|-x\b")
_MACRO = re.compile(r"([A-Za-z_]\w*(?:\([\w\s,.]*\))?)(?:\s*=(.*))?", re.ASCII)
_ARITHMETIC = r"--?(ftz|fmad|prec-div|prec-sqrt)[\s=]+(true|false)"
_STANDARD = re.compile(r"(?:c|gnu)(\+\+)?(\d\d)")


@dataclass(frozen=True)
class Options:
    macros: tuple[str, ...] = ()  # as -DNAME=VALUE and -UNAME, in their order
    folders: tuple[str, ...] = ()
    headers: tuple[str, ...] = ()  # to include before the source
    standard: str = ""
    others: tuple[str, ...] = ()

    @property
    def words(self) -> tuple[str, ...]:
        """The options again, with absolute folders."""
        return (
            *self.macros,
            *(f"-I{folder}" for folder in self.folders),
            *(f"--pre-include={header}" for header in self.headers),
            *[f"--std={self.standard}"] * bool(self.standard),
            *self.others,
        )

    @property
    def directives(self) -> list[str]:
        """What the options put before the source."""
        lines = []
        for macro in self.macros:
            name, equals, value = macro[2:].partition("=")
            is_defined = macro.startswith("-D")
            lines.append(
                f"#define {name} {value if equals else 1}" if is_defined else f"#undef {name}"
            )
        return lines + [f'#include "{header}"' for header in self.headers]

    @property
    def for_nvcc(self) -> list[str]:
        """Those that change arithmetic or the language, in words that hold none of the user's."""
        words = [f"-std={self.standard}"] * ("+" in self.standard)
        words += ["--use_fast_math"] * self.is_on("use_fast_math")
        switches = (re.fullmatch(_ARITHMETIC, other) for other in self.others)
        return words + [f"--{switch[1]}={switch[2]}" for switch in switches if switch]

    def is_on(self, *names: str) -> bool:
        """Whether the last of these switches, with one dash or two, is there and is not false."""
        settings = [re.split(r"[\s=]+", other.lstrip("-"), maxsplit=1) for other in self.others]
        return [False, *(rest != ["false"] for name, *rest in settings if name in names)][-1]


def parse(given: Any) -> Options:
    if not isinstance(given, tuple | list) or not all(isinstance(word, str) for word in given):
        raise ArgumentTypeError(
            f"options is {given!r}; pass a tuple of strings, such as ('-DN=4', '-Iinclude')"
        )
    found: dict[str, list[str]] = {flag: [] for flag in ("-D", "-I", "-include", "-std", "")}
    for flag, value in _pairs(given):
        if flag in ("-D", "-U"):
            if not (macro := _MACRO.fullmatch(value)) or re.search(r"/\*|\\$", value):
                raise ArgumentError(
                    f"the option {flag + value!r} names no macro; write -DNAME=VALUE"
                )
            flag, value = "-D", flag + macro[1] + ("" if macro[2] is None else f"={macro[2]}")
        elif flag == "-std" and not _STANDARD.fullmatch(value):
            raise ArgumentError(f"--std={value} is not a standard; write one such as --std=c++17")
        elif flag == "-include" and '"' in value:
            raise ArgumentError(f"the header {value!r} has a quotation mark in its name; rename it")
        found[flag].append(os.path.abspath(value) if flag == "-I" else value)
    macros, folders, headers, standards, others = map(tuple, found.values())
    return Options(macros, folders, headers, "".join(standards[-1:]), others)


def _pairs(given: tuple[str, ...] | list[str]) -> Iterator[tuple[str, str]]:
    """Each option that bears on the text, with its value. Any other has the flag ""."""
    for word in given:
        if re.search(r"[\n\r\0]", word):
            raise ArgumentError(f"the option {word!r} has more than one line; give each by itself")
    words = (word.strip() for word in given if word.strip())
    has_other = False
    for word in words:
        if match := _WITH_VALUE.fullmatch(word):
            flag, value = match[1] or match[3], match[2] or match[4] or next(words, "")
            if not value:
                raise ArgumentError(f"the option {word!r} has no value; write it after the option")
            yield _SHORT_NAMES.get(flag, flag), value
        elif _FOREIGN.match(word) or not (word.startswith("-") or has_other):
            raise ArgumentError(
                f"{word!r} is not one of NVRTC's options; write macros with -D and folders with -I"
            )
        else:
            yield "", word
        has_other = not match and word.startswith("-") and "=" not in word
