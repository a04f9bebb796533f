"""Follows #include and settles #if, to give one text in which every line knows where it is from.

    #include "size.h"             #define N 4
    #if N > 2                ->
    float x[N];                   float x[N];
    #endif

Clang evaluates the conditions, on the directives alone. Each round puts in place the headers that
are then in force, until none is left. Macros are not expanded here.
"""

import bisect
import dataclasses
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from blasify.errors import CannotRewrite, Line, Malformed
from blasify.lift.frontends.cuda import (
    compilers,
    includes,
    isolation,
    limits,
    outline,
    prelude,
    text,
)
from blasify.lift.frontends.cuda.compilers import Compiler
from blasify.lift.frontends.cuda.includes import Files

_HAS_INCLUDE = re.compile(r"\b__has_include(?:_next)?\s*\(([^()\n]*)\)")
_HEADER = re.compile(r'\s*(?:"([^"]+)"|<([^>]+)>)')
_LINE = re.compile(r'\s*(\d+)(?:\s+"(.*)")?')
_STRINGIFY = "#define BLASIFY_QUOTE(...) #__VA_ARGS__\n#define BLASIFY_TEXT(x) BLASIFY_QUOTE(x)\n"


@dataclass(eq=False)
class File:
    """One inclusion of a file."""

    path: Path | None
    lines: list[str]  # as they were written
    depth: int = 0


@dataclass(eq=False)
class Row:
    """One logical line. `kind` is the name of its directive, if it is one."""

    text: str
    file: File
    number: int
    kind: str = ""
    rest: str = ""
    is_active: bool = True
    unread: str = ""  # the header, for an include that is passed over
    error: str = ""  # raised if it turns out to be in force


class Preprocessed:
    def __init__(self, rows: list[Row], compiler: Compiler) -> None:
        self.rows, self.compiler = rows, compiler
        self._places = list(_places(rows))

    @cached_property
    def code(self) -> str:
        """It has a line for each row. `#line` keeps `__LINE__` right."""
        lines = []
        for index, row in enumerate(self.rows):
            if not row.is_active or row.kind in text.CONDITIONALS:
                lines.append("")
            elif row.kind in ("", "define", "undef", "pragma"):
                lines.append(row.text)
            else:
                lines.append(f"#line {max(self._places[min(index + 1, len(self.rows) - 1)][1], 1)}")
        return text.for_clang("\n".join(lines), self.line)

    def line(self, number: int) -> int:
        """Where a line of `code` comes from."""
        if not 0 < number <= len(self.rows):
            return 0
        row, (name, presumed) = self.rows[number - 1], self._places[number - 1]
        return Line.of(presumed, name, "".join(row.file.lines[row.number - 1 : row.number]))

    @property
    def unread(self) -> list[str]:
        return [row.unread for row in self.rows if row.unread and row.is_active]


def _places(rows: list[Row]) -> Iterator[tuple[str, int]]:
    """The file's name and the line's number that a compiler would report for each row."""
    changes: dict[File, tuple[str, int]] = {}
    for row in rows:
        name, shift = changes.get(row.file) or (str(row.file.path or ""), 0)
        yield name, row.number + shift
        if row.kind == "line" and row.is_active and (said := _LINE.match(row.rest)):
            changes[row.file] = said[2] or name, int(said[1]) - row.number - 1


class _Verdicts(NamedTuple):
    errors: list[tuple[Row, str]]
    spelled: dict[Row, str]  # what the macro of each computed include gives


def preprocess(source: str, path: Path | None, compiler: Compiler, files: Files) -> Preprocessed:
    """What NVRTC could not compile is read again as nvcc's."""
    reader = _Reader(compiler, files)
    rows = reader.rows("\n".join(compiler.options.directives), File(None, []), numbered=False)
    rows += [_marker(rows[0].file, 0), *reader.rows(source, File(path, source.split("\n")))]
    while True:
        verdicts = reader.settle(rows)
        pending = [row for row in rows if row.kind in text.INCLUDES and row.is_active]
        if not pending:
            break
        headers: dict[Row, list[Row]] = {}
        for row in pending:
            # What a macro names is certain only when all before it has been read.
            if _HEADER.match(row.rest) or not any(headers.values()):
                headers[row] = reader.included(row, verdicts.spelled.get(row, row.rest))
                if compiler.name == "NVRTC" and _needs_host(row) and not any(headers.values()):
                    return preprocess(source, path, _as_nvcc(reader.compiler), files)
        rows = [part for row in rows for part in (row, *headers.get(row, ()))]
    result = Preprocessed(rows, reader.compiler)
    in_force = [row for row in rows if row.is_active]
    if compiler.name == "NVRTC" and any(map(_needs_host, in_force)):
        return preprocess(source, path, _as_nvcc(reader.compiler), files)
    for row, message in [*verdicts.errors, *((row, row.error) for row in in_force if row.error)]:
        raise Malformed(message, result.line(rows.index(row) + 1))
    return result


def _as_nvcc(compiler: Compiler) -> Compiler:
    return dataclasses.replace(compiler, name="nvcc")


def _needs_host(row: Row) -> bool:
    if row.unread:
        family = includes.family_of(row.unread)
        return family is not None and not family.is_for_nvrtc
    return "<<<" in row.text or ("main" in row.text and bool(re.match(r"\s*int main\b", row.text)))


def _marker(file: File, number: int) -> Row:
    """Stands where the numbering of lines changes."""
    return Row("", file, number, "resume")


class _Reader:
    def __init__(self, compiler: Compiler, files: Files) -> None:
        self.compiler, self._files = compiler, files
        self._room = limits.INCLUDED_CHARACTERS
        self._guards: dict[Path, str] = {}

    def rows(self, source: str, file: File, numbered: bool = True) -> list[Row]:
        if self.compiler.capability is None and compilers.CARD_MACRO.search(source):
            capability = compilers.current_capability() if self.compiler.is_cuda else None
            self.compiler = dataclasses.replace(self.compiler, capability=capability)
        rows = []
        for number, line in enumerate(text.logical_lines(source), 1):
            rows.append(row := Row(line, file, number * numbered))
            if directive := text.DIRECTIVE.match(line):
                row.kind = directive[1]
                row.rest = _HAS_INCLUDE.sub(lambda m: self._has_include(m[1], file), directive[2])
                if row.kind == "error":
                    row.error = f"#error{row.rest}"
        return rows

    def _find(self, spelled: str, file: File, is_next: bool = False) -> tuple[str, Path | None]:
        if not (match := _HEADER.match(spelled)):
            return "", None
        name, folder = match[1] or match[2], file.path.parent.absolute() if file.path else Path()
        beside = folder if match[1] and not is_next else None
        return name, self._files.find(name, beside, folder if is_next else None)

    def _has_include(self, spelled: str, file: File) -> str:
        name, path = self._find(spelled, file)
        if not name:
            return "`"  # an error, if it is ever evaluated
        family = includes.family_of(name)
        if family is None or path is not None:
            return str(int(path is not None))
        if family.is_system:
            return str(int(self.compiler.name != "NVRTC"))
        return str(int(self.compiler.is_cuda and (family.is_for_nvrtc or name.startswith("cu"))))

    def included(self, row: Row, spelled: str) -> list[Row]:
        """The rows that follow an include, which is then done."""
        name, path = self._find(spelled, row.file, row.kind == "include_next")
        row.kind = "included"
        if not name:
            row.error = f'#include{row.rest} names no header; write "name.h" or <name.h>'
        elif row.file.depth >= limits.INCLUDE_DEPTH:
            row.error = (
                f"headers include one another over {limits.INCLUDE_DEPTH} deep; give each a guard"
            )
        elif path is None:
            row.unread = name
        else:
            try:
                return self._content(path, row)
            except (OSError, CannotRewrite) as error:
                row.error = f"the header {name} cannot be read: {error}"
        return []

    def _content(self, path: Path, row: Row) -> list[Row]:
        source = self._files.read(path)
        self._room -= len(source) + 100
        if self._room < 0:
            raise CannotRewrite(
                f"with it the headers pass the limit of {limits.INCLUDED_CHARACTERS:,} characters; "
                "include only what the kernel uses"
            )
        file = File(path, source.split("\n"), row.file.depth + 1)
        rows = self.rows(source, file)
        if any(one.kind == "once" for one in rows):
            guard = self._guards.setdefault(path.resolve(), f"BLASIFY_ONCE_{len(self._guards)}")
            head, define, end = self.rows(f"#ifndef {guard}\n#define {guard}\n#endif", file, False)
            rows = [head, define, _marker(file, 0), *rows, end]
        return [*rows, _marker(row.file, row.number)]

    def settle(self, rows: list[Row]) -> _Verdicts:
        """Marks the rows that are in force."""
        tests = [
            row
            for row in rows
            if row.kind in text.CONDITIONALS
            or (row.kind in text.INCLUDES and not _HEADER.match(row.rest))
        ]
        if not tests:
            return _Verdicts([], {})
        probed, starts, probe, words = self._probe(rows, tests)
        head = prelude.predefined(self.compiler, words) + _STRINGIFY
        tree = isolation.parsed(probe, head, self.compiler, record_directives=True)
        edges = sorted(edge for span in tree.skipped() for edge in span)
        # Each directive is followed by an empty line, which lies in a skipped span or does not.
        follows = {
            row: bisect.bisect_right(edges, end - 1) % 2 == 0
            for row, end in zip(probed, [*starts[1:], len(probe)], strict=True)
        }
        is_active = True
        for row in rows:
            row.is_active = is_active
            is_active = follows[row] if row.kind in text.CONDITIONALS else is_active
        verdicts = _Verdicts([], {})
        for error in tree.errors():
            # A paste often ends with the #endif of a guard that it does not begin with.
            if error.offsets and "#endif without #if" not in error.message:
                row = probed[bisect.bisect_right(starts, error.offsets[0]) - 1]
                if row.kind in text.INCLUDES:
                    verdicts.spelled[row] = error.message
                else:
                    verdicts.errors.append((row, error.message))
        return verdicts

    def _probe(
        self, rows: list[Row], tests: list[Row]
    ) -> tuple[list[Row], list[int], str, set[str]]:
        """The directives that can bear on `tests`, their offsets, their text and their words."""
        macros = outline.macros_of("\n".join(row.text for row in rows if row.kind == "define"))
        words = outline.reached((x for row in tests for x in text.TOKEN.findall(row.rest)), macros)
        if "##" in words:
            words = outline.reached([*words, *macros], macros)
        probed, starts, pieces, size = [], [], [], 0
        for row in rows:
            if row.kind in text.CONDITIONALS:
                piece = f"#{row.kind}{row.rest}"
            elif row.kind in text.INCLUDES and not _HEADER.match(row.rest):
                piece = f"#pragma GCC error BLASIFY_TEXT({row.rest})"
            elif row.unread:
                piece = prelude.macros_of_header(row.unread, words)
            elif row.kind in ("define", "undef"):
                piece = row.text if words.intersection(text.TOKEN.findall(row.rest)[:1]) else ""
            else:
                piece = row.text if row.kind == "pragma" and "_macro" in row.rest else ""
            if piece:
                probed.append(row)
                starts.append(size)
                pieces.append(f"{text.ascii_only(piece)}\n \n")
                size += len(pieces[-1])
        return probed, starts, "".join(pieces), words
