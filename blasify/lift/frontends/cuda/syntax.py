"""Clang's syntax tree, as nodes that can be hashed and that ask libclang each question once."""

import ctypes
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from blasify.errors import CannotRewrite, MissingDependencyError
from blasify.lift.frontends.cuda import compilers

SOURCE_FILE = "/blasify/kernel.cu"
PRELUDE_FILE = "/blasify/prelude.h"
# Plain C++ for the host lays types out as CUDA does, and needs no toolkit.
_OPTIONS = f"""-x c++ -nostdinc -fgnuc-version=12 -fno-builtin -w -fno-spell-checking
    -ferror-limit=0 -ftemplate-depth=128 -Wno-register -Wno-c++11-narrowing -fno-ms-extensions
    -mno-ms-bitfields -include {PRELUDE_FILE}"""
_ERROR = 3
_INTEGER, _FLOAT = 1, 2


class _Ranges(ctypes.Structure):
    _fields_ = (("count", ctypes.c_uint), ("ranges", ctypes.c_void_p))


def options(standard: str) -> list[str]:
    return [*_OPTIONS.split(), f"-std={standard}", *compilers.HOST.clang_options]


@cache
def bindings() -> Any:
    try:
        from clang import cindex
    except ModuleNotFoundError as error:
        raise MissingDependencyError(
            "reading a kernel needs libclang, which is missing; run pip install 'blasify[rewrite]'"
        ) from error
    return cindex


@cache
def library() -> Any:
    """libclang through a handle of our own, with the functions that its bindings leave out."""
    cindex = bindings()
    handle = ctypes.CDLL(cindex.conf.get_filename())
    cursor, kind, pointer = cindex.Cursor, ctypes.c_int, ctypes.c_void_p
    for name, result, *arguments in (
        ("Cursor_Evaluate", pointer, cursor),
        ("Cursor_getVarDeclInitializer", cursor, cursor),
        ("Cursor_hasVarDeclGlobalStorage", kind, cursor),
        ("Cursor_hasVarDeclExternalStorage", kind, cursor),
        ("Cursor_isNull", kind, cursor),
        ("Cursor_isAnonymousRecordDecl", kind, cursor),
        ("EvalResult_dispose", None, pointer),
        ("EvalResult_getAsDouble", ctypes.c_double, pointer),
        ("EvalResult_getAsLongLong", ctypes.c_longlong, pointer),
        ("EvalResult_getKind", kind, pointer),
        ("Location_isFromMainFile", kind, cindex.SourceLocation),
        ("disposeSourceRangeList", None, ctypes.POINTER(_Ranges)),
        ("getBinaryOperatorKindSpelling", cindex._CXString, kind),
        ("getCursorBinaryOperatorKind", kind, cursor),
        ("getCursorKindSpelling", cindex._CXString, kind),
        ("getCursorUnaryOperatorKind", kind, cursor),
        ("getSkippedRanges", ctypes.POINTER(_Ranges), cindex.TranslationUnit, cindex.File),
        ("getSpecializedCursorTemplate", cursor, cursor),
        ("getUnaryOperatorKindSpelling", cindex._CXString, kind),
        ("getUnqualifiedType", cindex.Type, cindex.Type),
    ):
        function = getattr(handle, f"clang_{name}")
        function.restype, function.argtypes = result, arguments
    return handle


@cache
def _spelling(family: str, number: int) -> str:
    text = getattr(library(), f"clang_get{family}KindSpelling")(number)
    return str(bindings().conf.lib.clang_getCString(text))


@dataclass(frozen=True)
class Diagnostic:
    """An error. Its offsets are in the user's text: where it is, then what led there."""

    message: str
    offsets: tuple[int, ...]
    involves_prelude: bool
    is_syntax: bool


class Tree:
    """One parsed text, which is ASCII so that its offsets count characters."""

    def __init__(self, text: str, prelude: str, standard: str, record_directives: bool) -> None:
        cindex = bindings()
        files = [(SOURCE_FILE, text), (PRELUDE_FILE, prelude)]
        try:
            self.unit = cindex.Index.create().parse(
                SOURCE_FILE, options(standard), files, int(record_directives)
            )
        except cindex.TranslationUnitLoadError as error:
            raise CannotRewrite("clang could not parse the source; simplify it") from error
        self.text = text
        self.line_of: Callable[[int], int] = int  # from a line of `text` to the user's
        self._declarations: dict[int, list[Node]] = {}

    def errors(self) -> list[Diagnostic]:
        found = []
        for error in self.unit.diagnostics:
            if error.severity >= _ERROR:
                places = [error.location, *(note.location for note in error.children)]
                files = [place.file.name if place.file else "" for place in places]
                offsets = [p.offset for p, f in zip(places, files, strict=True) if f == SOURCE_FILE]
                is_syntax = error.category_name == "Parse Issue"
                found.append(
                    Diagnostic(error.spelling, tuple(offsets), PRELUDE_FILE in files, is_syntax)
                )
        return found

    def skipped(self) -> list[tuple[int, int]]:
        """The spans that `#if` and its kin leave out."""
        found = library().clang_getSkippedRanges(self.unit, self.unit.get_file(SOURCE_FILE))
        ranges = ctypes.cast(found.contents.ranges, ctypes.POINTER(bindings().SourceRange))
        spans = [(r.start.offset, r.end.offset) for r in ranges[: found.contents.count]]
        library().clang_disposeSourceRangeList(found)
        return spans

    def at(self, offset: int) -> "Node":
        cindex = bindings()
        place = cindex.SourceLocation.from_offset(
            self.unit, self.unit.get_file(SOURCE_FILE), offset
        )
        return self.node(cindex.Cursor.from_location(self.unit, place))

    def node(self, cursor: Any) -> "Node":
        """A declaration always gives the same node, so that nodes can be compared by identity."""
        cursor._tu = self.unit
        node = Node(self, cursor)
        if node.is_expression or node.kind.endswith("Stmt"):
            return node
        alike = self._declarations.setdefault(cursor.hash, [])
        for other in alike:
            if other.cursor == cursor:
                return other
        alike.append(node)
        return node

    def optional(self, cursor: Any) -> "Node | None":
        if cursor is None or library().clang_Cursor_isNull(cursor):
            return None
        return self.node(cursor)


class Node:
    def __init__(self, tree: Tree, cursor: Any) -> None:
        self.tree, self.cursor = tree, cursor
        self.kind = _spelling("Cursor", cursor._kind_id)
        self.is_expression: bool = 100 <= cursor._kind_id < 200 or self.kind == "BuiltinBitCastExpr"

    @cached_property
    def children(self) -> list["Node"]:
        cindex, cursors = bindings(), []

        def visit(child: Any, parent: Any, data: Any) -> int:
            cursors.append(child)
            return 1

        # ctypes swallows an exception in a callback, and the visit then stops early.
        visitor = cindex.callbacks["cursor_visit"](visit)
        if cindex.conf.lib.clang_visitChildren(self.cursor, visitor, None):
            raise RecursionError
        return [self.tree.node(cursor) for cursor in cursors]

    @cached_property
    def operands(self) -> list["Node"]:
        return [child for child in self.children if child.is_expression]

    @cached_property
    def arguments(self) -> list["Node"]:
        """The arguments of a call, or the parameters of a function."""
        return [self.tree.node(cursor) for cursor in self.cursor.get_arguments()]

    @cached_property
    def name(self) -> str:
        return str(self.cursor.spelling)

    @cached_property
    def type(self) -> Any:
        return self.cursor.type.get_canonical()

    @cached_property
    def referenced(self) -> "Node | None":
        return self.tree.optional(self.cursor.referenced)

    @cached_property
    def definition(self) -> "Node | None":
        return self.tree.optional(self.cursor.get_definition())

    @cached_property
    def parent(self) -> "Node":
        return self.tree.node(self.cursor.semantic_parent)

    @cached_property
    def template(self) -> "Node | None":
        return self.tree.optional(library().clang_getSpecializedCursorTemplate(self.cursor))

    @cached_property
    def initializer(self) -> "Node | None":
        return self.tree.optional(library().clang_Cursor_getVarDeclInitializer(self.cursor))

    @cached_property
    def body(self) -> "Node | None":
        return next((child for child in self.children if child.kind == "CompoundStmt"), None)

    @cached_property
    def marks(self) -> frozenset[str]:
        """What the headers' macros, such as `__shared__`, say of a declaration."""
        return frozenset(c.name for c in self.children if c.kind == "attribute(annotate)")

    @cached_property
    def line(self) -> int:
        """The user's line, or 0 inside the headers."""
        place = self.cursor.location
        return self.tree.line_of(place.line) if place.file and place.file.name == SOURCE_FILE else 0

    @property
    def span(self) -> tuple[int, int]:
        extent = self.cursor.extent
        return extent.start.offset, extent.end.offset

    @property
    def is_static(self) -> bool:
        return bool(library().clang_Cursor_hasVarDeclGlobalStorage(self.cursor) == 1)

    @property
    def is_extern(self) -> bool:
        return bool(library().clang_Cursor_hasVarDeclExternalStorage(self.cursor) == 1)

    @cached_property
    def operator(self) -> str:
        if self.kind == "UnaryOperator":
            number = library().clang_getCursorUnaryOperatorKind(self.cursor)
            return {1: "post++", 2: "post--"}.get(number) or _spelling("UnaryOperator", number)
        return _spelling("BinaryOperator", library().clang_getCursorBinaryOperatorKind(self.cursor))

    @cached_property
    def constant(self) -> int | float | None:
        """The value that clang folds this to. Clang passes over side effects as it folds."""
        clang = library()
        if not (result := clang.clang_Cursor_Evaluate(self.cursor)):
            return None
        readers = {
            _INTEGER: clang.clang_EvalResult_getAsLongLong,
            _FLOAT: clang.clang_EvalResult_getAsDouble,
        }
        reader = readers.get(clang.clang_EvalResult_getKind(result))
        value: int | float | None = reader(result) if reader else None
        clang.clang_EvalResult_dispose(result)
        return value

    def descendants(self, skip: str = "") -> Iterator["Node"]:
        """Itself and all below it, but for what is inside nodes of the kind `skip`."""
        pending = [self]
        while pending:
            yield (node := pending.pop())
            if node.kind != skip:
                pending += reversed(node.children)

    @cached_property
    def returns(self) -> list["Node"]:
        return [node for node in self.descendants("LambdaExpr") if node.kind == "ReturnStmt"]
