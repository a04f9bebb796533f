"""Lowers names, literals, members and conversions, and hands on the other expressions."""

from collections.abc import Callable

from blasify.errors import CannotRewrite
from blasify.lift import ir
from blasify.lift.frontends import arithmetic
from blasify.lift.frontends.cuda import (
    calls,
    objects,
    operations,
    statements,
    variables,
)
from blasify.lift.frontends.cuda.builder import Builder
from blasify.lift.frontends.cuda.layout import Type
from blasify.lift.frontends.cuda.syntax import Node
from blasify.lift.frontends.cuda.values import Closure, Place, Result, Slot, Value
from blasify.problems.dtypes import BOOL

NULL = ir.Constant(0, ir.POINTER)
_LITERALS = (
    "IntegerLiteral",
    "FloatingLiteral",
    "CharacterLiteral",
    "CXXBoolLiteralExpr",
    "UnaryExpr",
    "SizeOfPackExpr",
)
_CASTS = (
    "CStyleCastExpr",
    "CXXStaticCastExpr",
    "CXXReinterpretCastExpr",
    "CXXConstCastExpr",
    "CXXFunctionalCastExpr",
    "CompoundLiteralExpr",
)
_REFUSED = {
    "StringLiteral": "a string is used; remove it from the kernel",
    "CXXNewExpr": "new allocates memory; pass a buffer as a parameter",
    "CXXDeleteExpr": "delete frees memory; pass a buffer as a parameter",
    "CXXThrowExpr": "throw is not understood; return early instead",
}


def evaluate(builder: Builder, node: Node) -> Result:
    builder.descend()
    outer = builder.line
    if node.kind in ("ArraySubscriptExpr", "CallExpr"):
        builder.line = node.line or outer
    result = _lowering(node.kind)(builder, node)
    builder.depth -= 1
    builder.line = outer
    return result


def _lowering(kind: str) -> Callable[[Builder, Node], Result]:
    match kind:
        case "UnexposedExpr":
            return _implicit
        case "DeclRefExpr":
            return _name
        case "BinaryOperator":
            return operations.binary
        case "CompoundAssignOperator":
            return operations.assign
        case "UnaryOperator":
            return operations.unary
        case "ConditionalOperator":
            return operations.conditional
        case "ArraySubscriptExpr":
            return operations.subscript
        case "MemberRefExpr":
            return _member
        case "CallExpr":
            return calls.call
        case "InitListExpr":
            return objects.temporary
        case "LambdaExpr":
            return calls.closure
        case "ParenExpr":
            return lambda builder, node: evaluate(builder, node.operands[0])
        case "CXXNullPtrLiteralExpr":
            return lambda builder, node: Value(builder.type_of(node), NULL)
        case "GNUNullExpr":
            return zero
        case "CXXThisExpr":
            return lambda builder, node: Value(builder.type_of(node), _this(builder).address)
        case "StmtExpr":
            return _statement_expression
    return literal if kind in _LITERALS else _explicit if kind in _CASTS else _refuse


def value(builder: Builder, node: Node) -> Value:
    return builder.read(evaluate(builder, node))


def number(builder: Builder, node: Node) -> ir.Expression:
    return builder.expression(value(builder, node).scalar)


def place(builder: Builder, node: Node) -> Place:
    """The object that `node` names, or a temporary that holds its value."""
    result = evaluate(builder, node)
    if isinstance(result, Place):
        return result
    temporary = builder.allocate(node, result.type)
    builder.store(temporary.address, result.scalar, is_first=True)
    return temporary


def referent(builder: Builder, node: Node) -> Place:
    """What a reference is bound to, where `node` is a whole expression.

    Clang's mark for the end of temporaries looks like the read of an object, and is not one.
    """
    if node.kind == "UnexposedExpr" and len(node.operands) == 1:
        inner = node.operands[0]
        node = inner if inner.type == node.type else node
    return builder.held(place(builder, node))


def discard(builder: Builder, node: Node) -> None:
    """Lowers `node` for its side effects."""
    if node.kind == "UnaryOperator" and node.operator[-2:] in ("++", "--"):
        operations.step(builder, node, is_used=False)
    elif node.kind == "BinaryOperator" and node.operator == ",":
        builder.descend()
        for operand in node.operands:
            discard(builder, operand)
        builder.depth -= 1
    elif node.kind == "CompoundAssignOperator" or (
        node.kind == "BinaryOperator" and node.operator == "="
    ):
        operations.assign(builder, node, is_used=False)
    else:
        evaluate(builder, node)


def zero(builder: Builder, node: Node) -> Value:
    type = builder.type_of(node)
    return Value(type, arithmetic.constant(0, type.dtype))


def literal(builder: Builder, node: Node) -> Value:
    type = builder.type_of(node)
    if node.constant is None or type.kind != "number":
        return _refuse(builder, node)
    return Value(type, arithmetic.constant(node.constant, type.dtype))


def converted(builder: Builder, given: Value, type: Type) -> Value:
    if type.kind == "number" and given.type.kind == "number":
        return Value(type, arithmetic.cast(builder.expression(given.scalar), type.dtype))
    if type.kind == "number" and type.dtype == BOOL:
        if isinstance(given.scalar, Slot | Closure):
            return Value(type, arithmetic.TRUE)
        return Value(type, arithmetic.cast(builder.expression(given.scalar), BOOL))
    if "number" not in (type.kind, given.type.kind):
        return Value(type, given.scalar)
    if isinstance(given.scalar, ir.Constant) and given.scalar.value == 0:
        return Value(type, arithmetic.constant(0, type.dtype))
    raise CannotRewrite(
        f"{given.type.spelling} is converted to {type.spelling}, and addresses are not numbers "
        "here; use an index"
    )


def _refuse(builder: Builder, node: Node) -> Value:
    raise CannotRewrite(
        _REFUSED.get(node.kind)
        or f"this kind of expression ({node.kind}) is not understood; write it in plain C"
    )


def _implicit(builder: Builder, node: Node) -> Result:
    """libclang does not say which conversion this is, so the two types must."""
    type = builder.type_of(node)
    if len(node.operands) != 1 or len(node.children) != 1:
        # What is left is T(), a type trait or offsetof, or something that is not understood.
        if type.kind == "pointer" and not node.operands:
            return zero(builder, node)
        if len(node.operands) > 1 or type.kind != "number":
            return _refuse(builder, node)
        return literal(builder, node)
    inner = node.operands[0]
    if node.span != inner.span:
        return _refuse(builder, node)
    result = evaluate(builder, inner)
    called = inner.referenced if inner.kind == "CallExpr" else None
    if type.kind == "void" or (
        called and called.kind == "CXXConversion" and inner.type == node.type
    ):
        return result
    if not result.type.is_scalar and not type.is_scalar:
        return Place(type, result.address) if isinstance(result, Place) else result
    type = builder.types.decayed(type)
    # A read drops the qualifiers. Adding one, to bind a reference, keeps the object.
    is_qualified = node.type.is_const_qualified() or node.type.is_volatile_qualified()
    is_kept = type.kind == "closure" or (is_qualified and result.type.dtype == type.dtype)
    if isinstance(result, Place) and result.type.is_scalar and is_kept:
        return Place(type, result.address)
    return converted(builder, builder.read(result), type)


def _explicit(builder: Builder, node: Node) -> Result:
    type, inner = builder.type_of(node), node.operands[-1]
    if type.kind == "void":
        discard(builder, inner)
        return Value(type, arithmetic.FALSE)
    result = evaluate(builder, inner)
    # Clang reads the operand first, unless the cast is to a reference.
    if isinstance(result, Place):
        return Place(type, result.address)
    return converted(builder, result, builder.types.decayed(type))


def _name(builder: Builder, node: Node) -> Result:
    declaration = node.referenced
    if declaration is None:  # a template's argument, in the place of its parameter
        return evaluate(builder, node.operands[0]) if node.operands else literal(builder, node)
    is_template = declaration.kind == "UnexposedDecl" and declaration not in builder.frame.places
    if declaration.kind == "EnumConstantDecl" or (is_template and node.constant is not None):
        return literal(builder, node)
    if declaration.kind in ("FunctionDecl", "CXXMethod"):
        return Value(builder.type_of(node), Closure(declaration, {}))
    return variables.find(builder, declaration)


def _this(builder: Builder) -> Place:
    if builder.frame.this is None:
        raise CannotRewrite("`this` is used where it is not known; pass the members as arguments")
    return builder.frame.this


def owner(builder: Builder, member: Node) -> Place:
    """The object on the left of `.` or `->`, which may be left unsaid inside a method."""
    if not member.operands or builder.type_of(member.operands[0]).kind == "number":
        return _this(builder)
    result = evaluate(builder, member.operands[0])
    if isinstance(result, Place) and result.type.kind in ("struct", "closure"):
        return result
    pointer = builder.read(result)
    if pointer.type.kind == "closure":
        return place(builder, member.operands[0])
    return Place(pointer.type.target, pointer.scalar)


def _member(builder: Builder, node: Node) -> Result:
    declaration = node.referenced
    if declaration is None or declaration.kind != "FieldDecl":
        for operand in node.operands[:1]:
            discard(builder, operand)
        return _name(builder, node) if declaration else _refuse(builder, node)
    whole = owner(builder, node)
    found = _field(whole.type, declaration)
    if found is None:
        raise CannotRewrite(f"the member {node.name} is not understood; use a plain struct")
    part = builder.part(whole, *found)
    if part.type.kind == "reference":
        return Place(part.type.target, builder.load(part.address, ir.POINTER))
    return part


def _field(type: Type, declaration: Node) -> tuple[int, Type] | None:
    """Looks in bases and in unnamed structs and unions too."""
    for member in type.members:
        if member.declaration is declaration:
            return member.offset_bytes, member.type
        is_unnamed = not (member.declaration and member.declaration.name.isidentifier())
        if is_unnamed and (found := _field(member.type, declaration)):
            return member.offset_bytes + found[0], found[1]
    return None


def _statement_expression(builder: Builder, node: Node) -> Result:
    type, inside = builder.type_of(node), node.children[0].children
    for statement in inside[: None if type.kind == "void" else -1]:
        statements.lower(builder, statement)
    return Value(type, arithmetic.FALSE) if type.kind == "void" else evaluate(builder, inside[-1])
