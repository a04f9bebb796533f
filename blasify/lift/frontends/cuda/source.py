"""What the user gave, and the kernel in it: its parameters, its IR, and its text for NVRTC."""

import hashlib
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from blasify.errors import ArgumentError, ArgumentTypeError, CannotRewrite
from blasify.lift import ir
from blasify.lift.frontends.cuda import (
    doubts,
    includes,
    kernel,
    limits,
    naming,
    options,
    outline,
    pastes,
    plain_c,
    prelude,
    signature,
    text,
    unit,
)
from blasify.lift.frontends.cuda.compilers import Compiler
from blasify.lift.frontends.cuda.layout import Types
from blasify.lift.frontends.cuda.preprocessor import Preprocessed, preprocess
from blasify.lift.frontends.cuda.signature import Orders, Signature, Symbol
from blasify.lift.frontends.cuda.standalone import Standalone, standalone

_CUDA = re.compile(r"\b(?:__(?:global|device|shared|constant|host)__|threadIdx|blockIdx)\b")
_MOST_NAMED = 3
_HINTS = {
    r"\ufffd": "the line has bytes that are not UTF-8; save the file with that encoding",
    r"[\u2013\u2014]": "the line has a typographic dash; retype it as - or --",
    r"\b(?:at|torch|c10)::": (
        "of PyTorch's types, only packed accessors, Half and BFloat16 are understood; use those, "
        "or pointers and sizes"
    ),
    r"<<<": "a kernel cannot launch another here; launch both from Python",
    r"\b(?:tex\w*Fetch|tex\dD\w*|texture|surf\dD\w*|cuda(?:Texture|Surface)Object_t)\b": (
        "textures and surfaces are not understood; read through a pointer"
    ),
}


class Given:
    """A source as text or in a file, and its options. `capability` is that of the card.

    `filled` names variables outside the kernel that the host writes, whatever their initializers.
    """

    def __init__(
        self,
        source: Any,
        words: Any = (),
        capability: int | None = None,
        filled: Collection[str] = (),
    ) -> None:
        self.filled = frozenset(filled)
        self.options, self._capability = options.parse(words), capability
        self.path = Path(source) if isinstance(source, os.PathLike) else None
        if self.path is not None:
            try:
                source = includes.read(self.path, limits.SOURCE_CHARACTERS)
            except OSError as error:
                raise ArgumentError(f"{self.path} cannot be read: {error.strerror}") from error
        elif not isinstance(source, str):
            raise ArgumentTypeError(
                f"the source is a {type(source).__name__}; pass a str, or a pathlib.Path"
            )
        self.text: str = source
        self.files = includes.Files(self.options.folders)
        self._place = (self.path or Path()).absolute()

    @property
    def digest(self) -> str:
        """Of the source and of every header that has been read."""
        return hashlib.sha256(repr((self.text, self.files.texts)).encode()).hexdigest()

    def included(self, source: str) -> tuple[str, tuple[str, ...]]:
        """What to give a compiler for a reading, and the folders in which it must seek headers."""
        folders, place = self.options.folders, self._place.as_posix()
        if self.path is None:
            return source, (*folders, place)
        # The file itself, if it is unchanged and ASCII: NVRTC stops at a byte-order mark.
        with suppress(OSError):
            if self._place.read_text("latin-1") == source and not re.search(r'["\n\r\\]', place):
                return f'#include "{place}"', folders
        return source, (str(self._place.parent), *folders)

    @cached_property
    def readings(self) -> list[tuple[str, list[str]]]:
        return pastes.readings(text.normalized(self.text))

    def candidates(self) -> list[str]:
        """The texts to offer a compiler, where the front end could read none."""
        try:
            return [source for source, _ in self.readings]
        except CannotRewrite:  # it is too long
            return [self.text]

    def preprocessed(self, source: str) -> Preprocessed:
        def read_as(name: Any) -> Preprocessed:
            compiler = Compiler(name, self.options, self._capability)
            return preprocess(source, self.path, compiler, self.files)

        suffix = self.path.suffix if self.path else ""
        if suffix == ".c" and "__global__" not in source:
            return read_as("C")
        cuda = read_as("NVRTC")
        if suffix in (".cu", ".cuh") or _CUDA.search(cuda.code):
            return cuda
        may_be_c = suffix in ("", ".h", ".txt") and "+" not in self.options.standard
        plain = read_as("C") if may_be_c else None
        return plain if plain and plain_c.is_c(plain.code, plain.unread) else read_as("C++")

    def _declarations(self) -> list[outline.Declaration]:
        source, repairs = self.readings[-1]
        code = self.preprocessed(pastes.as_post(source, repairs)[0] if repairs else source).code
        return outline.declarations(code)

    def kernels(self) -> list[str]:
        """The names of the kernels, or of the functions if there is no kernel."""
        return naming.kernels(self._declarations())

    def words_of(self, name: str) -> set[str]:
        """Gives those of a function and of what it names, even if it does not parse."""
        try:
            found = self._declarations()
        except (CannotRewrite, RecursionError):
            return set()
        used = outline.needed([x for x in found if not x.is_unnamed], [naming.split(name)[1]])
        return {word for one in used for word in one.words}

    def typed_by(self, name: Any) -> int | None:
        """The number of the accessor whose elements give a template argument that `name` lacks."""
        if not isinstance(name, str) or "<" in name or "template" not in self.text:
            return None
        with suppress(CannotRewrite):
            found = self._declarations() if re.search("#|Accessor", self.text) else []
            texts = self.text, *self.files.texts.values()
            if any("PackedTensorAccessor" in x for x in texts) and naming.lacks_one_type(
                naming.matching(name, found)
            ):
                both = (self.parse(f"{name.strip()}<{x}>").parameters for x in ("float", "double"))
                for number, (a, b) in enumerate(zip(*both, strict=False)):
                    if a.layout is not None and a.points_at != b.points_at:
                        return number
        return None

    def only_kernel(self, remedy: str) -> str:
        name, *others = self.kernels() or ["kernel"]
        if others:
            listed = ", ".join([name, *others])
            raise ArgumentError(f"{self.path or 'the source'} has {listed}; {remedy}")
        return name

    def parse(self, name: Any) -> "Source":
        """The most literal reading that parses. Raises CannotRewrite for an error in the function
        called `name`, or in what it uses."""
        if not isinstance(name, str):
            raise ArgumentTypeError(f"the name is a {type(name).__name__}; pass a str")
        naming.split(name)
        errors = []
        for reading in self.readings:
            try:
                return Source(self, name.strip(), *reading)
            except CannotRewrite as error:
                errors.append(error)
        post = pastes.as_post(*reading)
        if post == reading or (self.path and not reading[1] and self.path.suffix in (".cu", ".c")):
            raise errors[-1]
        try:
            return Source(self, name.strip(), *post)
        except CannotRewrite:
            if reading[1]:
                raise
            raise errors[-1] from None


class Source:
    def __init__(self, given: Given, name: str, source: str, repairs: list[str]) -> None:
        self.text, self.lines = source, source.split("\n")
        with _bounded():
            self._preprocessed = whole = given.preprocessed(source)
            self.compiler = whole.compiler
            code, self._extra = whole.code, ""
            if self.compiler.name == "C":
                is_certain = given.path is not None and given.path.suffix == ".c"
                code, self._extra = plain_c.respelled(code, "tgmath.h" in whole.unread, is_certain)
            self._unit = self._parsed(code, name)
            self._types = Types(self._unit.function.tree)
            self._filled = given.filled | self._unit.copied
            self.symbols = self._symbols()
            self.parameters, self.declared, *_ = self.signature({})
        self.is_global = "global" in self._unit.function.marks
        self.entry = self._unit.address if self.is_global else "blasify_launch"
        self.notes = list(self._notes(repairs))

    def _symbols(self) -> list[Symbol]:
        parsed = self._unit
        if not any(
            (one.is_for_device and not one.is_function) or one.is_generated for one in parsed.used
        ):
            return []
        return signature.symbols_of(parsed.function, self._types, self._filled)

    def signature(self, orders: Orders, has_symbols: bool = True) -> Signature:
        symbols = self.symbols if has_symbols else []
        declared = signature.declare(self._unit.function, self._types, symbols, orders)
        return declared._replace(filled=frozenset(x.rpartition("::")[2] for x in self._filled))

    def _notes(self, repairs: list[str]) -> Iterator[str]:
        """How it was read, for `explain`."""
        name = self.compiler.name
        flushing = ", with subnormal floats flushed to zero" * self.compiler.flushes
        yield f"read as {name}{' reads it' * self.compiler.is_cuda}{flushing}"
        if repairs:
            yield f"it was pasted, and these are read as meant: {'; '.join(repairs)}"
        whole = self._preprocessed
        if absent := dict.fromkeys(whole.rows[n].unread for n in doubts.missing(whole)):
            yield f"not found, and passed over since the kernel needs no more: {', '.join(absent)}"

    def lower(self, orders: Orders | None = None) -> ir.Kernel:
        """Raises CannotRewrite for what the IR cannot hold."""
        with _bounded():
            function, given = self._unit.function, self.signature(orders or {})
            return kernel.lower(function, self._types, given, self.compiler.flushes)

    @property
    def used_code(self) -> str:
        return self._unit.code

    @cached_property
    def device_source(self) -> str:
        """The kernel and what it uses, with stand-ins for the headers that NVRTC lacks."""
        parsed = self._unit
        headers = prelude.for_nvrtc(parsed.words, parsed.hidden, self.compiler) + self._extra
        return headers + self._code("" if self.is_global else self._launcher())

    @cached_property
    def standalone(self) -> Standalone:
        """The same for nvcc. A plain function of the host's stays one."""
        parsed, is_launched = self._unit, "device" in self._unit.function.marks
        is_on_host = not self.is_global and not is_launched
        code = parsed.code if is_on_host else self._code(self._launcher() if is_launched else "")
        extra = self._extra.replace("BLASIFY_FUNCTION", "inline")
        words = parsed.words | set(text.TOKEN.findall(code))
        entry = self.entry if is_launched else parsed.address
        return standalone(
            replace(parsed, words=words), extra + code, entry, self.declared, self.compiler
        )

    def _code(self, launcher: str) -> str:
        code, own = f"{self._unit.code}\n{launcher}", self._redefined()
        for name in own:
            code = re.sub(rf"(?<![\w.])(?<!::)(?<!->){name}(?=\s*\()", f"blasify_own_{name}", code)
        forwards = "".join(f"BLASIFY_FORWARD({name})\n" for name in own)
        return f'{forwards}#line 1 "kernel.cu"\n{code}'

    def _launcher(self) -> str:
        """A kernel in which one thread calls the plain function. A reference takes a pointer."""
        declared, passed = [], []
        for index, node in enumerate(self._unit.function.arguments):
            is_reference = self._types.of(node.type).kind == "reference"
            spelling = (node.type.get_pointee() if is_reference else node.type).spelling
            star = "*" * is_reference
            declared.append(f"blasify_same<{spelling}> {star}blasify_{index}")
            passed.append(f"{star}blasify_{index}")
        call = f"{self._unit.address}({', '.join(passed)})"
        if (result := ir.result_of(self.parameters)) is not None:
            declared.append(f"{self.parameters[result].declared}blasify_result")
            call = f"*blasify_result = {call}"
        return (
            f"__global__ void blasify_launch({', '.join(declared)}) {{\n"
            f"    if (blasify_is_first_thread()) {call};\n}}\n"
        )

    def _redefined(self) -> list[str]:
        """NVRTC will not let one of its own functions be defined again, so the user's is renamed.

        Calls that it does not fit exactly go on to NVRTC's.
        """
        names = {
            name
            for one in outline.declarations(self._unit.code)
            if one.is_function and not (one.is_kernel or one.is_generated or one.scope)
            if not {"template", "::"} & set(one.outer)
            for name in one.names
        }
        return sorted(filter(prelude.is_built_in, names))

    def _parsed(self, code: str, name: str) -> unit.Unit:
        whole = self._preprocessed
        try:
            parsed = unit.parse(code, name, self.compiler, whole.line, self._extra)
        except CannotRewrite as error:
            quoted = error.text.partition("//")[0]
            hints = [hint for pattern, hint in _HINTS.items() if re.search(pattern, quoted)]
            absent = [doubts.describe(whole, n) for n in doubts.missing(whole)[:_MOST_NAMED]]
            kind = CannotRewrite if absent else type(error)
            raise kind(": ".join([error.reason, *(hints[:1] or absent)]), error.line) from None
        spans = [[text.line_at(code, edge) - 1 for edge in one.span] for one in parsed.used]
        words = set().union(*(one.words for one in parsed.used))
        doubts.check(whole, [(first, last) for first, last in spans], words)
        return parsed


@contextmanager
def _bounded() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise limits.too_deep() from None


def parse(source: Any, name: str, words: Any = ()) -> Source:
    return Given(source, words).parse(name)
