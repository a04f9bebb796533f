"""A parsed kernel: its parameters, its IR, and the text that NVRTC compiles."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from blasify.errors import ArgumentTypeError, CannotRewrite
from blasify.lift import ir
from blasify.lift.frontend import kernel, limits, naming, outline, prelude, text, unit
from blasify.lift.frontend.layout import Types

_BARE_KEYWORD = re.compile(
    r"(?<![\w.>])(global|device|shared|constant|host|forceinline)\s+"
    r"(?=(?:void|float|double|int|unsigned|char|bool|long|short|const|static|inline|volatile)\b)"
    r"|^\s*(?:(?:static|inline|extern)\s+)?(global|device|shared|constant)\s+\w+[\s*&]+\w+\s*[(\[;]",
    re.MULTILINE,
)
_HINTS = {
    r"[\u2018\u2019\u201c\u201d]": "the line has curly quotes, as a forum makes them; retype them",
    r"[\u2013\u2014\u2212]": "the line has a typographic dash; retype it as - or --",
    r"\b(?:at|torch|c10)::": "PyTorch's types are not understood; pass pointers and sizes",
    r"<<<": "a kernel cannot launch another here; launch both from Python",
    r"\b(?:tex\w*Fetch|tex\dD\w*|texture|surf\dD\w*|cuda(?:Texture|Surface)Object_t)\b": (
        "textures and surfaces are not understood; read through a pointer"
    ),
}


class Source:
    def __init__(self, source: str, name: str) -> None:
        source = text.normalized(source)
        self.lines = source.split("\n")
        with self._quoting():
            code = text.scrubbed(source)
            self._unit = self._parsed(code, name)
            self._types = Types(self._unit.function.tree)
            self.parameters = kernel.parameters(self._unit.function, self._types)
        self.is_global = "global" in self._unit.function.marks
        self.entry = self._unit.address if self.is_global else "blasify_launch"

    def lower(self) -> ir.Kernel:
        """Raises CannotRewrite for what the IR cannot hold."""
        with self._quoting():
            return kernel.lower(self._unit.function, self._types, self.parameters)

    @cached_property
    def device_source(self) -> str:
        parsed = self._unit
        headers = prelude.for_nvrtc(parsed.words, parsed.hidden)
        launcher = "" if self.is_global else self._launcher()
        code, own = f"{parsed.code}\n{launcher}", self._redefined()
        for name in own:
            code = re.sub(rf"(?<![\w.])(?<!::)(?<!->){name}(?=\s*\()", f"blasify_own_{name}", code)
        forwards = "".join(f"BLASIFY_FORWARD({name})\n" for name in own)
        return f'{headers}{forwards}#line 1 "kernel.cu"\n{code}'

    def _launcher(self) -> str:
        """A kernel in which one thread calls the plain function. A reference takes a pointer."""
        declared, passed = [], []
        for index, node in enumerate(self._unit.function.arguments):
            is_reference = self._types.of(node.type).kind == "reference"
            spelling = (node.type.get_pointee() if is_reference else node.type).spelling
            star = "*" * is_reference
            declared.append(f"blasify_same<{spelling}> {star}blasify_{index}")
            passed.append(f"{star}blasify_{index}")
        return (
            f"__global__ void blasify_launch({', '.join(declared)}) {{\n"
            f"    if (blasify_is_first_thread()) {self._unit.address}({', '.join(passed)});\n}}\n"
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
        try:
            return unit.parse(code, name)
        except CannotRewrite as error:
            if bare := _BARE_KEYWORD.search(re.sub(r'".*"', lambda m: " " * len(m[0]), code)):
                word, line = bare[1] or bare[2], text.line_at(code, bare.end(bare.lastindex or 0))
                raise CannotRewrite(
                    f"`{word}` has lost its underscores, as a forum strips them; write __{word}__",
                    line,
                ) from None
            quoted = self._line(error.line).partition("//")[0]
            hints = [hint for pattern, hint in _HINTS.items() if re.search(pattern, quoted)]
            raise CannotRewrite(": ".join([error.reason, *hints[:1]]), error.line) from None

    def _line(self, number: int) -> str:
        return self.lines[number - 1].strip()[:200] if 0 < number <= len(self.lines) else ""

    @contextmanager
    def _quoting(self) -> Iterator[None]:
        try:
            yield
        except CannotRewrite as error:
            line = min(error.line, len(self.lines))
            raise CannotRewrite(error.reason, line, self._line(line)) from None
        except RecursionError:
            raise limits.too_deep() from None


def parse(source: str, name: str) -> Source:
    """Raises CannotRewrite for an error in the function called `name`, or in anything it uses."""
    for label, given in (("source", source), ("name", name)):
        if not isinstance(given, str):
            raise ArgumentTypeError(f"the {label} is a {type(given).__name__}; pass a str")
    naming.split(name)
    return Source(source, name.strip())


def kernels_in(source: str) -> list[str]:
    """The names of the kernels, or of the functions if there is no kernel."""
    return naming.kernels(outline.declarations(text.scrubbed(text.normalized(source))))
