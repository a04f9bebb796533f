"""Lowers expressions. Their loads and calls are emitted as statements, in Python's order."""

import ast
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from blasify.errors import CannotRewrite
from blasify.lift import ir
from blasify.lift.frontends import arithmetic
from blasify.lift.frontends.numba import arrays, calls, intrinsics, names, operators
from blasify.lift.frontends.numba.arrays import Slice
from blasify.lift.frontends.numba.builder import Builder
from blasify.lift.frontends.numba.values import (
    NONE,
    Array,
    Group,
    Mixed,
    Named,
    Number,
    Path,
    Static,
    Value,
    as_integer,
    as_known,
    as_number,
    as_passed,
    constant,
    describe,
    literal,
    parts_of,
    scalar,
    unified,
    with_parts,
)
from blasify.problems.dtypes import BOOL, real_part

_PYTHONS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
}
_MOST_FOLDED_BITS = 128  # CPython's limit


def value(builder: Builder, node: ast.expr) -> Value:
    builder.step()
    found = _value(builder, node)
    if isinstance(found, Number):
        builder.check_type(node, found)
    return found


def number(builder: Builder, node: ast.expr) -> Number:
    return as_number(value(builder, node))


def _value(builder: Builder, node: ast.expr) -> Value:
    if (folded := _folded(node)) is not None:
        return names.number_of(folded)
    match node:
        case ast.Constant(thing):
            return Static(thing)
        case ast.Name(name):
            return _variable(builder, name)
        case ast.Tuple():
            return Group(tuple(several(builder, node.elts)))
        case ast.Attribute(owner, name):
            return _attribute(builder, value(builder, owner), name)
        case ast.Subscript(owner, index):
            return item(builder, value(builder, owner), subscripts(builder, index))
        case ast.Call():
            return calls.lower(builder, node)
        case ast.BinOp(left, op, right) if type(op) in operators.NAMES:
            a, b = number(builder, left), number(builder, right)
            return operators.binary(builder, operators.NAMES[type(op)], a, b)
        case ast.UnaryOp(ast.Not()):
            return replace(condition(builder, node), is_literal=False)
        case ast.UnaryOp(op, operand):
            return operators.unary(operators.NAMES[type(op)], number(builder, operand))
        case ast.Compare(left, ops, others):
            chain = list(zip(ops, others, strict=True))
            return replace(_compare(builder, value(builder, left), chain), is_literal=False)
        case ast.BoolOp(op, operands):
            return _short_circuit(builder, isinstance(op, ast.And), operands, number)
        case ast.IfExp(test, then, otherwise):
            sides = (partial(value, builder, side) for side in (then, otherwise))
            return select(builder, condition(builder, test), *sides)
    raise CannotRewrite(
        f"`{ast.unparse(node)[:40]}` is not understood; use numbers, tuples, arrays and loops"
    )


def several(builder: Builder, nodes: Sequence[ast.expr]) -> list[Value]:
    found: list[Value] = []
    for node in nodes:
        is_starred = isinstance(node, ast.Starred)
        one = value(builder, node.value if isinstance(node, ast.Starred) else node)
        if is_starred and not isinstance(one, Group):
            raise CannotRewrite(f"* is applied to {describe(one)}; list the items")
        found += one.items if is_starred and isinstance(one, Group) else [one]
    return found


def _folded(node: ast.expr) -> Any:
    """Python works out arithmetic on literals before Numba sees it, so 2 ** -1 is 0.5."""
    if isinstance(node, ast.Constant):
        return node.value if isinstance(node.value, int | float | complex) else None
    if not isinstance(node, ast.BinOp | ast.UnaryOp) or type(node.op) not in _PYTHONS:
        return None
    operands: list[Any] = []
    for operand in (node.right, node.left) if isinstance(node, ast.BinOp) else (node.operand,):
        operands.insert(0, _folded(operand))
        if operands[0] is None:
            return None
    a, b = operands[0], operands[-1]
    if isinstance(a, int) and isinstance(b, int) and a and b:
        bits: dict[type, int] = {
            ast.Mult: a.bit_length() + b.bit_length(),
            ast.LShift: a.bit_length() + b,
            ast.Pow: a.bit_length() * b,
        }
        if bits.get(type(node.op), 0) > _MOST_FOLDED_BITS:
            return None
    try:
        return _PYTHONS[type(node.op)](*operands)
    except (ArithmeticError, TypeError, ValueError):
        return None


def _variable(builder: Builder, name: str) -> Value:
    if name not in builder.frame.function.__code__.co_varnames:
        return names.lookup(builder, name)
    if name not in builder.scope:
        raise CannotRewrite(f"`{name}` is used before it is given a value; give it one first")
    if isinstance(builder.scope[name], Mixed):
        raise CannotRewrite(
            f"`{name}` has been given values that have no common type; use a name for each"
        )
    return builder.scope[name]


def _attribute(builder: Builder, owner: Value, name: str) -> Value:
    if isinstance(owner, Array):
        return arrays.attribute(owner, name)
    if isinstance(owner, Group) and name in owner.names:
        return as_passed(owner.items[owner.names.index(name)])
    if isinstance(owner, Number) and name in ("real", "imag"):
        if owner.dtype.kind == "c":
            return scalar(owner.parts[name == "imag"])
        return owner if name == "real" else constant(0, real_part(owner.dtype))
    if not isinstance(owner, Static):
        raise CannotRewrite(f"`{name}` of {describe(owner)} is not understood; use plain numbers")
    found = names.attribute(builder, owner.thing, name)
    if isinstance(found, Static) and isinstance(found.thing, Named):
        return intrinsics.register(builder, found.thing) or found
    return as_passed(found)


def subscripts(builder: Builder, node: ast.expr) -> list[Value | Slice]:
    if not isinstance(node, ast.Tuple):
        one = _subscript(builder, node)
        return list(one.items) if isinstance(one, Group) else [one]
    return [_subscript(builder, one) for one in node.elts]


def _subscript(builder: Builder, node: ast.expr) -> Value | Slice:
    if not isinstance(node, ast.Slice):
        return value(builder, node)
    given = [NONE if x is None else value(builder, x) for x in (node.lower, node.upper, node.step)]
    start, stop = (None if x == NONE else as_integer(x, "a slice's bound") for x in given[:2])
    step = 1 if given[2] == NONE else as_known(given[2], "a slice's step")
    if not step:
        raise CannotRewrite("a slice's step is 0; give another")
    return Slice(start, stop, step)


def item(builder: Builder, owner: Value, indices: Sequence[Value | Slice]) -> Value:
    if isinstance(owner, Array):
        view = arrays.subscript(builder, owner, indices)
        return view if view.ndim else arrays.load(builder, view)
    if not isinstance(owner, Group) or len(indices) != 1:
        raise CannotRewrite(f"{describe(owner)} cannot take this subscript; pass an array")
    (index,) = indices
    if isinstance(index, Slice):
        ends = [None if x is None else as_known(x, "a slice") for x in (index.start, index.stop)]
        return Group(owner.items[ends[0] : ends[1] : index.step])
    return _pick(builder, owner, builder.reusable(as_integer(index, "an index")))


def _pick(builder: Builder, owner: Group, index: Number) -> Value:
    count = len(owner.items)
    if not count or not -count <= (index.known or 0) < count:
        raise CannotRewrite(f"a tuple of {count} has no item {index.known}; give a smaller index")
    if index.known is not None:
        return as_passed(owner.items[int(index.known)])

    def compared(name: str, bound: int) -> Number:
        return operators.binary(builder, name, index, constant(bound))

    if not index.is_natural:
        builder.raise_if(compared("less", -count).real)
        shift = operators.binary(builder, "multiply", compared("less", 0), constant(count))
        index = operators.binary(builder, "add", index, shift)
    builder.raise_if(compared("greater_equal", count).real)
    picked = owner.items[-1]
    for position in reversed(range(count - 1)):
        picked = _chosen(compared("equal", position).real, owner.items[position], picked)
    return picked


def _chosen(test: ir.Expression, first: Value, second: Value) -> Value:
    first, second = unified(first, second)
    others = parts_of(second)
    return with_parts(first, lambda path, part: arithmetic.choose(test, part, others[path]))


def select(
    builder: Builder, test: Number, then: Callable[[], Value], otherwise: Callable[[], Value]
) -> Value:
    """Only the chosen side runs, but unless the test is a literal both count for the type."""
    if test.is_literal:
        return then() if test.known else otherwise()
    with builder.aside() as first:
        a = then()
    with builder.aside() as second:
        b = otherwise()
    if test.known is not None:
        builder.emit(*(first if test.known else second))
    if test.known is not None or not (first or second):
        return _chosen(test.real, a, b)
    a, b = unified(a, b)
    others = parts_of(b)

    def either(path: Path, part: ir.Expression) -> ir.Expression:
        variable = ir.Variable("value", part.dtype)
        first.append(ir.Assign(variable, part, builder.line))
        second.append(ir.Assign(variable, others[path], builder.line))
        return variable

    result = with_parts(a, either)
    builder.emit(ir.If(test.real, tuple(first), tuple(second), builder.line))
    return result


def _truth(given: Number) -> Number:
    return replace(scalar(operators.truth(given)), is_literal=given.is_literal)


def condition(builder: Builder, node: ast.expr) -> Number:
    """Gives a bool. It is a literal where Numba drops the branch that is not taken."""
    match node:
        case ast.UnaryOp(ast.Not(), operand):
            test = condition(builder, operand)
            return replace(test, parts=(arithmetic.apply("logical_not", test.real),))
        case ast.BoolOp(op, operands):
            return _short_circuit(builder, isinstance(op, ast.And), operands, condition)
        case ast.Compare(left, ops, others):
            return _compare(builder, value(builder, left), list(zip(ops, others, strict=True)))
    given = value(builder, node)
    return literal(False, BOOL) if given == NONE else _truth(as_number(given))


def _short_circuit(
    builder: Builder,
    is_and: bool,
    nodes: Sequence[ast.expr],
    lower: Callable[[Builder, ast.expr], Number],
) -> Number:
    first = lower(builder, nodes[0])
    if len(nodes) == 1:
        return first
    first = first if first.dtype == BOOL else builder.reusable(first)
    decided = literal(not is_and, BOOL) if first.dtype == BOOL else first
    rest = partial(_short_circuit, builder, is_and, nodes[1:], lower)
    sides = (rest, lambda: decided) if is_and else (lambda: decided, rest)
    return as_number(select(builder, _truth(first), *sides))


def _compare(builder: Builder, left: Value, chain: Sequence[tuple[ast.cmpop, ast.expr]]) -> Number:
    (op, node), *rest = chain
    if isinstance(op, ast.In | ast.NotIn) and isinstance(node, ast.List):
        node = ast.Tuple(node.elts)  # as Python compiles it
    right = builder.reusable(value(builder, node)) if rest else value(builder, node)
    test = _comparison(builder, op, left, right)
    if not rest:
        return test
    others = partial(_compare, builder, right, rest)
    return as_number(select(builder, test, others, lambda: literal(False, BOOL)))


def _comparison(builder: Builder, op: ast.cmpop, left: Value, right: Value) -> Number:
    is_positive = isinstance(op, ast.Is | ast.In | ast.Eq)
    if isinstance(op, ast.Is | ast.IsNot):
        is_flag = all(isinstance(x, Number) and x.dtype == BOOL for x in (left, right))
        if is_flag:
            return _comparison(builder, ast.Eq() if is_positive else ast.NotEq(), left, right)
        if NONE not in (left, right) or Mixed() in (left, right):
            raise CannotRewrite("`is` is understood only with None, True and False; use ==")
        return literal((left == right) == is_positive, BOOL)
    if isinstance(op, ast.In | ast.NotIn):
        if not isinstance(right, Group):
            raise CannotRewrite("`in` is understood only with a tuple; use comparisons")
        found: ir.Expression = arithmetic.FALSE
        for one in right.items:
            is_equal = _comparison(builder, ast.Eq(), left, one).real
            found = arithmetic.choose(found, arithmetic.TRUE, is_equal)
        return scalar(found if is_positive else arithmetic.apply("logical_not", found))
    texts = [x.thing for x in (left, right) if isinstance(x, Static) and type(x.thing) is str]
    if len(texts) == 2 and isinstance(op, ast.Eq | ast.NotEq):
        return literal((texts[0] == texts[1]) == is_positive, BOOL)
    a, b = as_number(left), as_number(right)
    test = operators.binary(builder, operators.NAMES[type(op)], a, b)
    return replace(test, is_literal=a.is_literal and b.is_literal and test.known is not None)
