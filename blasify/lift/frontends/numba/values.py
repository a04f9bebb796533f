"""What a Python expression stands for while a kernel is lowered."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from blasify.errors import CannotRewrite
from blasify.lift import ir
from blasify.lift.frontends import arithmetic
from blasify.lift.frontends.numba import floats
from blasify.lift.frontends.numba.promotion import unify
from blasify.problems.dtypes import BOOL, INT64, DType, real_part


@dataclass(frozen=True)
class Number:
    dtype: DType
    parts: tuple[ir.Expression, ...]  # a complex number has two
    is_natural: bool = False  # an integer that is never negative, so it needs no wrapping around
    is_literal: bool = False  # a constant that Numba sees, and drops dead branches for

    @property
    def real(self) -> ir.Expression:
        return self.parts[0]

    @property
    def known(self) -> Any:
        """Its value, if it is a real constant, and otherwise None."""
        is_known = len(self.parts) == 1 and isinstance(self.real, ir.Constant)
        return self.real.value if is_known else None  # type: ignore[union-attr]


@dataclass(frozen=True)
class Array:
    dtype: DType
    parts: tuple[ir.Expression, ...]  # the first element's address, sizes, and strides in elements
    is_sized: bool = True  # dynamic shared memory is not, and has a size that nothing reaches
    is_writeable: bool = True

    @property
    def ndim(self) -> int:
        return len(self.parts) // 2

    @property
    def shape(self) -> tuple[ir.Expression, ...]:
        return self.parts[1 : 1 + self.ndim]

    @property
    def strides(self) -> tuple[ir.Expression, ...]:
        return self.parts[1 + self.ndim :]


@dataclass(frozen=True)
class Group:
    """A tuple, or a named tuple."""

    items: tuple["Value", ...]
    names: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Static:
    """A module, a function, a type, a string or None."""

    thing: Any

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Static):
            return False
        is_named = isinstance(self.thing, str) and type(self.thing) is type(other.thing)
        return self.thing == other.thing if is_named else self.thing is other.thing


@dataclass(frozen=True)
class Mixed:
    """A variable that has been given values with no common type. Only using it is an error."""


class Named(str):
    """A function or an object that the front end knows by its name, such as "cuda.grid"."""


Value: TypeAlias = Number | Array | Group | Static | Mixed
Path: TypeAlias = tuple[int, ...]  # of a scalar within a value
NONE = Static(None)


def scalar(expression: ir.Expression, is_natural: bool = False) -> Number:
    dtype = expression.dtype
    if isinstance(expression, ir.Constant):
        is_natural = expression.value >= 0
    return Number(dtype, (expression,), dtype.kind in "bu" or (is_natural and dtype.kind == "i"))


def constant(value: Any, dtype: DType = INT64) -> Number:
    if dtype.kind != "c":
        return scalar(arithmetic.constant(value, dtype))
    parts = (arithmetic.constant(x, real_part(dtype)) for x in (value.real, value.imag))
    return Number(dtype, tuple(parts))


def literal(value: Any, dtype: DType = INT64) -> Number:
    return replace(constant(value, dtype), is_literal=True)


def convert(number: Number, dtype: DType) -> Number:
    if number.dtype == dtype:
        return number
    if number.dtype.kind == "c" and dtype == BOOL:
        real, imaginary = (arithmetic.cast(part, BOOL) for part in number.parts)
        return scalar(arithmetic.choose(real, arithmetic.TRUE, imaginary))
    if number.dtype.kind == "c" and dtype.kind != "c":
        raise CannotRewrite(f"a complex number is used as {dtype}; take its .real or its abs()")
    if number.dtype.kind == "f" and dtype.kind in "iu" and dtype.itemsize < 4:
        return scalar(floats.truncated(number.real, dtype))
    parts = tuple(arithmetic.cast(part, real_part(dtype)) for part in number.parts)
    if dtype.kind == "c":
        return Number(dtype, (*parts, arithmetic.constant(0, real_part(dtype)))[:2])
    return scalar(parts[0], number.is_natural and dtype.itemsize > number.dtype.itemsize)


def with_parts(
    value: Value, change: Callable[[Path, ir.Expression], ir.Expression], path: Path = ()
) -> Value:
    if isinstance(value, Group):
        items = (with_parts(item, change, (*path, n)) for n, item in enumerate(value.items))
        return replace(value, items=tuple(items))
    if isinstance(value, Number | Array):
        parts = (change((*path, n), part) for n, part in enumerate(value.parts))
        return replace(value, parts=tuple(parts))
    return value


def parts_of(value: Value) -> dict[Path, ir.Expression]:
    found: dict[Path, ir.Expression] = {}
    with_parts(value, found.setdefault)
    return found


def unified(first: Value, second: Value) -> tuple[Value, Value]:
    """Gives both as values of one type, which claim only what is true of both."""
    if isinstance(first, Number) and isinstance(second, Number):
        a, b = (convert(x, unify(first.dtype, second.dtype)) for x in (first, second))
        is_literal = a.is_literal and b.is_literal and repr(a.parts) == repr(b.parts)
        facts: Any = {"is_natural": a.is_natural and b.is_natural, "is_literal": is_literal}
        return replace(a, **facts), replace(b, **facts)
    if isinstance(first, Array) and isinstance(second, Array):
        if (first.dtype, first.ndim) == (second.dtype, second.ndim):
            names = "is_sized", "is_writeable"
            facts = {name: getattr(first, name) and getattr(second, name) for name in names}
            return replace(first, **facts), replace(second, **facts)
    elif isinstance(first, Group) and isinstance(second, Group):
        if (len(first.items), first.names) == (len(second.items), second.names):
            pairs = list(map(unified, first.items, second.items))
            one, other = (tuple(pair[side] for pair in pairs) for side in (0, 1))
            return replace(first, items=one), replace(second, items=other)
    elif first == second:
        return first, second
    return Mixed(), Mixed()


def as_passed(value: Value) -> Value:
    """Gives it as it comes through a call, a tuple or an attribute, and is no literal."""
    if isinstance(value, Group):
        return replace(value, items=tuple(map(as_passed, value.items)))
    return replace(value, is_literal=False) if isinstance(value, Number) else value


def describe(value: Value) -> str:
    if isinstance(value, Static):
        thing = value.thing
        return f"`{thing if isinstance(thing, Named) else getattr(thing, '__name__', thing)}`"
    names = {Number: "a number", Array: "a whole array", Group: "a tuple"}
    return names.get(type(value), "a value that has no one type")


def as_number(value: Value) -> Number:
    if isinstance(value, Number):
        return value
    remedy = "loop over its elements" if isinstance(value, Array | Group) else "give a number"
    raise CannotRewrite(f"{describe(value)} is used as a number; {remedy}")


def as_integer(value: Value, what: str) -> Number:
    number = as_number(value)
    if number.dtype.kind not in "iu":
        raise CannotRewrite(f"{what} is {number.dtype} and must be an integer; use int()")
    return number


def as_known(value: Value, what: str) -> int:
    if (known := as_integer(value, what).known) is None:
        raise CannotRewrite(f"{what} is not a constant; give a literal or a global integer")
    return int(known)
