"""C's types, reduced to where their scalars lie."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from blasify.errors import CannotRewrite
from blasify.lift.frontends.cuda import limits
from blasify.lift.frontends.cuda.syntax import Node, Tree, bindings, library
from blasify.lift.ir import POINTER
from blasify.problems.dtypes import BFLOAT16, DType

_NUMBERS: dict[str, DType] = {
    spelling: np.dtype(code)
    for code, spelling in {
        "?": "bool",
        "i1": "signed char",
        "u1": "unsigned char",
        "i2": "short",
        "u2": "unsigned short",
        "i4": "int",
        "u4": "unsigned int",
        "i8": "long long",
        "u8": "unsigned long long",
        "f2": "_Float16",
        "f4": "float",
        "f8": "double",
    }.items()
} | {"__bf16": BFLOAT16}
_CHAR_UNSIGNED = 4
_POINTER, _REFERENCES, _NULL, _RECORD, _ENUM, _FUNCTION = 101, (103, 104), 24, 105, 106, 111
_ARRAY, _OPEN_ARRAY, _VARIABLE_ARRAY = 112, 114, 115
_METHODS = ("CXXConstructor", "CXXDestructor", "CXXMethod", "CXXConversion")
_MEMBERS = (*_METHODS, "FieldDecl", "FunctionTemplate", "C++ base class specifier")

Kind = Literal["void", "number", "pointer", "reference", "function", "closure", "array", "struct"]


@dataclass(frozen=True)
class Member:
    declaration: Node | None  # None for the base class
    offset_bytes: int
    type: "Type"


@dataclass(eq=False)
class Type:
    """A type without its qualifiers. Equal types are one object."""

    kind: Kind
    spelling: str
    nbytes: int = 0
    alignment: int = 1
    dtype: DType = POINTER  # of anything but an array or a struct
    inner: Any = None  # clang's type of the elements, or of what is pointed at
    types: "Types | None" = None
    count: int = 0
    members: list[Member] = field(default_factory=list)
    is_union: bool = False
    # The kinds of member function that its author wrote: "constructor", "default" and "copy".
    written: frozenset[str] = frozenset()

    @property
    def is_scalar(self) -> bool:
        return self.kind not in ("array", "struct", "void")

    @cached_property
    def target(self) -> "Type":
        """Found on first use, since a struct may point at itself."""
        assert self.types is not None
        return self.types.of(self.inner)

    @cached_property
    def scalars(self) -> list[tuple[int, DType]]:
        """The offset and dtype of each scalar."""
        if self.is_scalar:
            return [(0, self.dtype)]
        if self.nbytes > limits.OBJECT_BYTES:
            raise CannotRewrite(
                f"{self.spelling} takes {self.nbytes} bytes, and the limit for a value is "
                f"{limits.OBJECT_BYTES}; pass a pointer to it"
            )
        parts = [(member.offset_bytes, member.type) for member in self.members]
        parts += [(index * self.target.nbytes, self.target) for index in range(self.count)]
        if self.is_union and parts:
            parts = [max(parts, key=lambda part: sum(t.itemsize for _, t in part[1].scalars))]
        return [(start + at, dtype) for start, part in parts for at, dtype in part.scalars]

    def has_written(self, function: str) -> bool:
        """Whether it, or anything inside it, has such a member function."""
        if self.kind == "array":
            return self.target.has_written(function)
        return function in self.written or any(m.type.has_written(function) for m in self.members)


class Types:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._known: dict[int, Type] = {}

    def of(self, given: Any) -> Type:
        bare = library().clang_getUnqualifiedType(given.get_canonical())
        bare._tu = self._tree.unit
        if (key := bare.data[0]) not in self._known:
            self._known[key] = self._described(bare)
        return self._known[key]

    def decayed(self, given: Type) -> Type:
        """libclang reports a pointer that was declared as an array as that array."""
        if given.kind != "array":
            return given
        return Type("pointer", given.spelling, 8, 8, POINTER, given.inner, self)

    def _described(self, given: Any) -> Type:
        kind, spelling = given._kind_id, given.spelling
        if kind == _ENUM:
            return self.of(given.get_declaration().enum_type)
        dtype = _NUMBERS.get(spelling)
        if spelling in ("char", "long", "unsigned long"):  # these differ between platforms
            is_unsigned = kind == _CHAR_UNSIGNED or spelling == "unsigned long"
            dtype = np.dtype(f"{'u' if is_unsigned else 'i'}{given.get_size()}")
        if dtype is not None:
            return Type("number", spelling, dtype.itemsize, dtype.itemsize, dtype)
        if spelling == "void":
            return Type("void", spelling, 1)
        if kind == _FUNCTION:
            return Type("function", spelling, 8, 8)
        if kind in (_POINTER, _NULL, *_REFERENCES):
            family: Kind = "reference" if kind in _REFERENCES else "pointer"
            return Type(family, spelling, 8, 8, POINTER, given.get_pointee(), self)
        if kind in (_ARRAY, _OPEN_ARRAY):
            element, count = given.get_array_element_type(), max(given.get_array_size(), 0)
            nbytes = count * self.of(element).nbytes
            return Type("array", spelling, nbytes, 1, POINTER, element, self, count)
        if kind == _RECORD:
            return self._struct(given)
        if kind == _VARIABLE_ARRAY:
            raise CannotRewrite(
                f"the size of {spelling} is not a constant; use a pointer and compute the index"
            )
        raise CannotRewrite(f"the type {spelling} is not understood; use C's plain number types")

    def _struct(self, given: Any) -> Type:
        spelling, declaration = given.spelling, self._tree.node(given.get_declaration())
        if spelling.rpartition("::")[2].startswith("(lambda at "):
            return Type("closure", "a lambda", 8, 8)
        if given.get_size() < 0:
            raise CannotRewrite(f"{spelling} is not defined; put its definition in the source")
        # libclang shows only the fields of an instantiated template, so ask its pattern the rest.
        pattern = declaration
        while pattern.template and not any(c.kind in _MEMBERS for c in pattern.children):
            pattern = pattern.template.definition or pattern.template
        members: list[Member] = []
        written: set[str] = set()
        for child in pattern.children:
            written |= _special(child, spelling)
            if child.kind == "C++ base class specifier":
                is_virtual = bindings().conf.lib.clang_isVirtualBase(child.cursor)
                if members or child.type._kind_id != _RECORD or is_virtual:
                    raise CannotRewrite(
                        f"{spelling} has several, virtual or dependent bases; make them members"
                    )
                members.append(Member(None, 0, self.of(child.type)))
        for cursor in given.get_fields():
            if cursor.is_bitfield():
                raise CannotRewrite(f"{spelling} has a bit field; use whole integers and masks")
            offset = cursor.get_field_offsetof() // 8
            members.append(Member(self._tree.node(cursor), offset, self.of(cursor.type)))
        made = Type("struct", spelling, given.get_size(), given.get_align(), members=members)
        made.is_union, made.written = declaration.kind == "UnionDecl", frozenset(written)
        return made


def _special(member: Node, owner: str) -> set[str]:
    """What one member changes about making and copying a struct."""
    cursor = member.cursor
    if member.kind == "FunctionTemplate" and member.name.startswith(member.parent.name):
        return {"constructor"}
    if member.kind not in _METHODS:
        return set()
    if cursor.is_virtual_method():
        raise CannotRewrite(f"{owner} has virtual functions; use a template or a switch")
    if cursor.is_default_method() or cursor.is_deleted_method():
        return set()
    if member.kind == "CXXDestructor":
        body = member.definition.body if member.definition else None
        if body is None or body.children:
            raise CannotRewrite(f"{owner} has a destructor; remove it, or pass plain pointers")
    found = {
        "constructor": member.kind == "CXXConstructor",
        "default": cursor.is_default_constructor(),
        "copy": cursor.is_copy_constructor()
        or cursor.is_move_constructor()
        or cursor.is_copy_assignment_operator_method()
        or cursor.is_move_assignment_operator_method(),
    }
    return {name for name, present in found.items() if present}
