"""Lowers the functions that the headers declare with a mark in place of a body."""

from collections.abc import Sequence
from functools import partial

from blasify.errors import CannotRewrite
from blasify.lift import ir
from blasify.lift.frontends import arithmetic
from blasify.lift.frontends.arithmetic import INT32, cast
from blasify.lift.frontends.cuda import calls, expressions
from blasify.lift.frontends.cuda.builder import Builder
from blasify.lift.frontends.cuda.syntax import Node
from blasify.lift.frontends.cuda.values import Result, Value
from blasify.problems.dtypes import BOOL, FLOAT32, DType

FULL_MASK = 0xFFFFFFFF
_PREDICATES = ("isnan", "isinf", "isfinite", "signbit")


def lower(builder: Builder, node: Node, function: Node, given: Sequence[Node]) -> Result:
    mark = next(mark for mark in function.marks if mark.startswith("blasify "))
    _, family, detail = mark.split(" ", 2)
    if family == "refuse":
        raise CannotRewrite(f"{function.name} {detail}")
    type, line = builder.type_of(node), builder.line
    if family == "barrier":
        for mask in given:
            _require_whole_warp(builder, mask, is_barrier=True)
        builder.emit(ir.Barrier(detail, line))  # type: ignore[arg-type]
        return Value(type, arithmetic.FALSE)
    if family == "masked_shuffle":
        _require_whole_warp(builder, given[0])
        given = given[1:]
    if family.endswith("shuffle"):
        passed = builder.in_order(*(partial(expressions.value, builder, one) for one in given))
    else:
        passed = calls.arguments(builder, function, given)
    values = [builder.expression(builder.read(one).scalar) for one in passed]
    if family == "atomic":
        old = ir.Variable("old", type.dtype)
        expected = values[1] if len(values) == 3 else None
        builder.emit(ir.Atomic(detail, values[0], values[-1], old, line, expected))
        return Value(type, old)
    if family.endswith("shuffle"):
        source, result = ir.Variable("offered", type.dtype), ir.Variable("shuffled", type.dtype)
        width = values[2] if len(values) == 3 else ir.Constant(ir.WARP, INT32)
        builder.emit(ir.Assign(source, values[0], line))
        amount = cast(values[1], INT32)
        builder.emit(ir.Shuffle(detail, result, source, amount, width, line))  # type: ignore[arg-type]
        return Value(type, result)
    return Value(type, _applied(detail, values, type.dtype))


def _applied(name: str, values: list[ir.Expression], dtype: DType) -> ir.Expression:
    """Arguments are converted to the type of the result, as in `pow(2, x)`."""
    if name == "reinterpret":
        return arithmetic.reinterpret(values[0], dtype)
    if name in _PREDICATES:
        return cast(ir.Apply(name, BOOL, tuple(values)), dtype)
    values = [cast(value, dtype) for value in values]
    if name == "cast":
        return values[0]
    if name == "fast_power":  # which has no case for a negative base
        if dtype != FLOAT32:
            return arithmetic.apply("power", *values)
        logarithm = arithmetic.apply("log2", values[0])
        return arithmetic.apply("exp2", arithmetic.apply("multiply", values[1], logarithm))
    if name == "rsqrt":
        one = arithmetic.constant(1, dtype)
        return arithmetic.apply("divide", one, arithmetic.apply("sqrt", *values))
    return arithmetic.apply(name, *values)


def _require_whole_warp(builder: Builder, mask: Node, is_barrier: bool = False) -> None:
    """The threads that are running are the ones that take part, which is all that the IR has."""
    if not (mask.kind == "CallExpr" and mask.name == "__activemask"):
        builder.masks.append((expressions.number(builder, mask), builder.line, is_barrier))


def check_masks(builder: Builder, body: ir.Body) -> None:
    """A mask may come through variables, so this waits until every assignment is known."""
    given: dict[ir.Variable, set[ir.Expression]] = {}
    for statement in ir.walk(body) if builder.masks else ():
        if isinstance(statement, ir.Assign):
            given.setdefault(statement.variable, set()).add(statement.value)

    def is_of_block(mask: ir.Expression, seen: frozenset[ir.Variable]) -> bool:
        """Whether it follows from the block's size alone."""
        if isinstance(mask, ir.Variable):
            values = () if mask in seen else given.get(mask, ())
            return len(values) == 1 and all(is_of_block(x, seen | {mask}) for x in values)
        if isinstance(mask, ir.Apply):
            return all(is_of_block(x, seen) for x in mask.arguments)
        return (
            mask.name == "blockDim" if isinstance(mask, ir.Builtin) else type(mask) is ir.Constant
        )

    for mask, line, is_barrier in builder.masks:
        # A mask that all the threads share must name those that are running.
        if is_barrier and is_of_block(mask, frozenset(builder.inputs)):
            continue
        seen = set(builder.inputs)
        while isinstance(mask, ir.Variable) and mask not in seen and len(given.get(mask, ())) == 1:
            seen.add(mask)
            (mask,) = given[mask]
            if isinstance(mask, ir.Apply) and mask.operator == "cast":
                mask = mask.arguments[0] if mask.dtype.itemsize >= 4 else mask
        if not isinstance(mask, ir.Constant) or int(mask.value) & FULL_MASK != FULL_MASK:
            raise CannotRewrite(
                "a warp's mask is partial or not a constant; let the whole warp take part, with "
                "the mask 0xffffffff",
                line,
            )
