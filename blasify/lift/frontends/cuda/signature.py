"""Flattens what a kernel is given into the IR's parameters.

__constant__ float mix[3];                          a, s, mix,    which the caller passes
k(PackedTensorAccessor32<float, 2> a, Span s)  ->   a_shape_0, a_shape_1, s.at, s.count
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

from blasify.errors import CannotRewrite
from blasify.lift import ir
from blasify.lift.frontends import arithmetic, strided
from blasify.lift.frontends.cuda.builder import suffix
from blasify.lift.frontends.cuda.layout import Type, Types
from blasify.lift.frontends.cuda.syntax import Node
from blasify.problems.dtypes import DType

# The order of each accessor's array, by the parameter's number. It is "C" where none is given.
Orders: TypeAlias = Mapping[int, Literal["C", "F", "A"]]

EVERY_NAME = "*"  # among those that the host fills


class Declared(NamedTuple):
    """One of the kernel's own parameters, as its machine code takes it."""

    nbytes: int
    is_pointer: bool
    may_be_number: bool  # it is a const reference to one
    index_dtype: DType | None  # the type of an accessor's sizes and strides


class Symbol(NamedTuple):
    """A variable outside the kernel that the caller passes."""

    node: Node
    name: str  # with its namespaces
    nbytes: int
    is_constant: bool  # kernels cannot write it
    is_filled: bool  # it means nothing until the host has written it
    may_be_number: bool


class Signature(NamedTuple):
    parameters: tuple[ir.Parameter, ...]
    declared: tuple[Declared, ...]
    # For each of the kernel's own parameters, what its scalars start as, by their offsets.
    scalars: tuple[dict[int, ir.Expression], ...]
    pointers: dict[Node, ir.Variable]  # to the variables outside the kernel
    filled: frozenset[str] = frozenset()  # the names of all that the host may write


def declare(function: Node, types: Types, symbols: Sequence[Symbol], orders: Orders) -> Signature:
    own, derived, members = list[ir.Parameter](), list[ir.Parameter](), list[ir.Parameter]()
    declared, scalars = list[Declared](), list[dict[int, ir.Expression]]()
    for number, node in enumerate(function.arguments):
        name, spelling = node.name or f"unnamed_{number}", node.cursor.type.spelling
        try:
            type = types.decayed(types.of(node.type))
            parameter, index = _plain(name, spelling, type), _index_of(type)
            values: dict[int, ir.Expression] = {
                f.offset_bytes: f.variable for f in parameter.fields
            }
            if index is not None:
                array = _accessor(number, parameter, type, orders)
                extents = (arithmetic.cast(x, index) for x in (*array.shape, *array.strides))
                values = dict(zip(values, [array.first, *extents], strict=True))
                parameter, derived = array.parameter, [*derived, *array.derived]
            elif type.kind == "struct" and any(x.dtype == ir.POINTER for x in values.values()):
                members += _members(number, parameter, type)
                parameter = ir.Parameter(name, spelling, 8, _pointer(name), None, type.nbytes)
        except CannotRewrite as error:
            raise CannotRewrite(error.reason, node.line) from None
        is_const = type.kind == "reference" and node.type.get_pointee().is_const_qualified()
        is_number = is_const and parameter.points_at is not None and type.target.kind == "number"
        declared.append(Declared(type.nbytes, type.kind in _POINTERS, is_number, index))
        own.append(parameter)
        scalars.append(values)
    pointers = {}
    for symbol in symbols:
        own.append(_global(symbol, types, {parameter.name for parameter in own}))
        pointers[symbol.node] = own[-1].fields[0].variable
    if (
        returns_a_value(function)
        and (type := types.of(function.cursor.result_type)).kind == "number"
    ):
        name = _unused("result", {parameter.name for parameter in own})
        result = ir.Parameter(name, f"{type.spelling} *", 8, _pointer(name), *_contents(type))
        members.append(replace(result, origin=ir.Result()))
    return Signature((*own, *derived, *members), tuple(declared), tuple(scalars), pointers)


def returns_a_value(function: Node) -> bool:
    """A C function that always returns 0 has nothing to give back."""
    if function.body is None or function.cursor.result_type.get_canonical().spelling == "void":
        return False
    results = [node for statement in function.body.returns for node in statement.operands]
    return any(node.kind != "IntegerLiteral" or node.constant for node in results)


def _unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


_POINTERS = "pointer", "reference"


def _pointer(name: str) -> tuple[ir.Field]:
    return (ir.Field(ir.Variable(name, ir.POINTER), 0),)


def _plain(name: str, spelling: str, type: Type) -> ir.Parameter:
    fields = (ir.Field(ir.Variable(name + suffix(type, at), x), at) for at, x in type.scalars)
    return ir.Parameter(name, spelling, type.nbytes, tuple(fields), *_pointee(type))


def _pointee(type: Type) -> tuple[DType | None, int]:
    if type.kind not in _POINTERS:
        return None, 1
    try:
        return _contents(type.target)
    except CannotRewrite:  # it is refused if the kernel ever follows the pointer
        return None, 1


def _contents(type: Type) -> tuple[DType | None, int]:
    dtypes = _dtypes(type)
    return dtypes.pop() if len(dtypes) == 1 else None, type.nbytes or 1


def _dtypes(type: Type) -> set[DType]:
    if type.kind == "array":
        return _dtypes(type.target)
    inside = {dtype for member in type.members for dtype in _dtypes(member.type)}
    return {type.dtype} if type.is_scalar else inside


def _index_of(type: Type) -> DType | None:
    """Gives None unless it is a packed accessor."""
    names = [member.declaration and member.declaration.name for member in type.members]
    if names[:1] != ["blasify_data"] or type.members[1].type.kind != "array":
        return None
    return type.members[1].type.target.dtype


def _accessor(number: int, plain: ir.Parameter, type: Type, orders: Orders) -> strided.Strided:
    scalar, item_bytes = _pointee(type.members[0].type)
    if scalar is None:
        raise CannotRewrite(f"the elements of `{plain.name}` are not of one type; pass a pointer")
    layout = ir.Layout(type.members[1].type.count, orders.get(number, "C"))
    return strided.declare(number, plain.name, plain.declared, scalar, item_bytes, layout)


def _members(number: int, whole: ir.Parameter, type: Type) -> list[ir.Parameter]:
    made = []
    for field in whole.fields:
        part, origin = _scalar_at(type, field.offset_bytes), ir.Member(number, field.offset_bytes)
        fields = (ir.Field(field.variable, 0),)
        member = ir.Parameter(
            field.variable.name, part.spelling, part.nbytes, fields, *_pointee(part)
        )
        made.append(replace(member, origin=origin))
    return made


def _scalar_at(type: Type, offset_bytes: int) -> Type:
    if type.kind == "array":
        return _scalar_at(type.target, offset_bytes % type.target.nbytes)
    inside = [m for m in type.members if 0 <= offset_bytes - m.offset_bytes < m.type.nbytes]
    if type.is_union:  # as in `Type.scalars`
        inside.sort(key=lambda member: -sum(x.itemsize for _, x in member.type.scalars))
    for member in (m for m in inside if m.type.scalars):
        return _scalar_at(member.type, offset_bytes - member.offset_bytes)
    return type


def _global(symbol: Symbol, types: Types, taken: Collection[str]) -> ir.Parameter:
    """It has a name of its own, even where a parameter hides the variable's."""
    type, name = types.of(symbol.node.type), _unused(symbol.node.name, taken)
    element = type.target if type.kind == "array" else type
    spelling = "const " * symbol.is_constant + type.spelling
    parameter = ir.Parameter(name, spelling, 8, _pointer(name), *_contents(element))
    return replace(parameter, origin=ir.Global(symbol.name, type.nbytes))


def symbols_of(function: Node, types: Types, filled: Collection[str]) -> list[Symbol]:
    """Gives the variables that it may use and whose values are not in the source, in the order of
    their declarations. Those in `filled` count even if they have an initializer, unless they are
    const: a compiler uses that whatever the host writes."""
    found = []
    for node in sorted(_variables(function), key=lambda node: node.span):
        name, type = _qualified(node), types.of(node.type)
        is_const, given = node.type.is_const_qualified(), node.initializer
        is_named = not is_const and not {name, node.name, EVERY_NAME}.isdisjoint(filled)
        is_unset = given is None or (given.kind == "CallExpr" and not given.children)
        is_constant = is_const or "constant" in node.marks
        is_empty = not type.nbytes or (type.kind == "struct" and not type.members)
        if (is_unset or is_named or not is_constant) and not is_empty:
            is_number = type.kind == "number" and is_constant
            found.append(
                Symbol(node, name, type.nbytes, is_constant, is_constant or is_named, is_number)
            )
    return found


def _variables(function: Node) -> set[Node]:
    """Gives those in a GPU's memory that it names, or that the functions which it calls do."""
    found, seen, pending = set[Node](), {function}, [function]
    while pending:
        for use in pending.pop().descendants():
            named = use.referenced if use.kind in ("DeclRefExpr", "CallExpr") else None
            if named is None or (node := named.definition or named) in seen or not node.line:
                continue
            seen.add(node)
            if node.kind == "VarDecl" and node.is_static:
                is_outside = node.parent.kind not in ("FunctionDecl", "CXXMethod")
                if (
                    is_outside
                    and node.marks & {"constant", "device"}
                    and "shared" not in node.marks
                ):
                    found.add(node)
            pending += [node] * (
                node.body is not None or (node.kind == "VarDecl" and node.is_static)
            )
    return found


def _qualified(node: Node) -> str:
    names = [node.name]
    while (node := node.parent).kind != "TranslationUnit":
        names += [node.name] * (node.kind == "Namespace" and bool(node.name))
    return "::".join(reversed(names))
