"""Subscripts, slices, loads and stores of N-d arrays."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

from blasify.errors import CannotRewrite
from blasify.lift import ir
from blasify.lift.frontends import arithmetic
from blasify.lift.frontends.arithmetic import apply, choose
from blasify.lift.frontends.numba.builder import Builder
from blasify.lift.frontends.numba.values import (
    Array,
    Group,
    Number,
    Static,
    Value,
    as_integer,
    constant,
    convert,
    literal,
    scalar,
)
from blasify.problems.dtypes import INT64, DType, real_part

ZERO, ONE = ir.Constant(0, INT64), ir.Constant(1, INT64)
UNREACHED = 1 << 40  # as a size, it puts a negative index out of bounds


class Slice(NamedTuple):
    start: Number | None = None
    stop: Number | None = None
    step: int = 1


def declared(memory: ir.Array, dtype: DType, shape: Sequence[int], **facts: bool) -> Array:
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    parts = (ir.Constant(size, INT64) for size in (*shape, *strides))
    return Array(dtype, (memory, *parts), **facts)


def plus(a: ir.Expression, b: ir.Expression) -> ir.Expression:
    return b if a == ZERO else a if b == ZERO else apply("add", a, b)


def times(a: ir.Expression, b: ir.Expression) -> ir.Expression:
    if ZERO in (a, b):
        return ZERO
    return b if a == ONE else a if b == ONE else apply("multiply", a, b)


def _wrapped(builder: Builder, index: Number, size: ir.Expression) -> ir.Expression:
    """A negative index counts from the end."""
    if index.is_natural:
        return convert(index, INT64).real
    at = builder.reusable(convert(index, INT64)).real
    if isinstance(at, ir.Constant):
        return plus(at, size)
    # The analysis decides a choice by the guards around it when it reads a variable.
    return builder.copy(choose(apply("less", at, ZERO), plus(at, size), at), "index")


def _bound(builder: Builder, given: Number, size: ir.Expression, step: int, is_sized: bool) -> Any:
    at = _wrapped(builder, given, size)
    if not given.is_natural:
        at = apply("maximum", at, ir.Constant(-(step < 0), INT64))
    last = plus(size, ir.Constant(-(step < 0), INT64))
    if isinstance(at, ir.Constant) and isinstance(last, ir.Constant):
        return min(at, last, key=lambda x: x.value)
    return builder.copy(apply("minimum", at, last), "bound") if is_sized else at


def _sliced(
    builder: Builder, cut: Slice, size: ir.Expression, is_sized: bool
) -> tuple[ir.Expression, ir.Expression]:
    """Gives the first index and the length."""
    if cut == Slice():
        return ZERO, size
    before = ir.Constant(-1, INT64)
    ends = (ZERO, size) if cut.step > 0 else (plus(size, before), before)
    start, stop = (
        end if given is None else _bound(builder, given, size, cut.step, is_sized)
        for given, end in zip(cut[:2], ends, strict=True)
    )
    span = apply("subtract", *((stop, start) if cut.step > 0 else (start, stop)))
    if (step := abs(cut.step)) != 1:
        span = plus(span, ir.Constant(step - 1, INT64))
        span = apply("floor_divide", span, ir.Constant(step, INT64))
    return start, apply("maximum", span, ZERO)


def subscript(builder: Builder, array: Array, given: Sequence[Value | Slice]) -> Array:
    """Gives a view. That of one element has no axes."""
    indices = list(given)
    if (ellipsis := Static(...)) in indices:
        at = indices.index(ellipsis)
        indices[at : at + 1] = [Slice()] * (array.ndim - len(indices) + 1)
    if len(indices) > array.ndim:
        raise CannotRewrite(
            f"an array of {array.ndim} dimensions has {len(indices)} subscripts; pass an array "
            "of that many dimensions"
        )
    indices += [Slice()] * (array.ndim - len(indices))
    offset: ir.Expression = ZERO
    shape, strides = [], []
    for index, size, stride in zip(indices, array.shape, array.strides, strict=True):
        if isinstance(index, Slice):
            first, length = _sliced(builder, index, size, array.is_sized)
            shape.append(length)
            strides.append(times(stride, ir.Constant(index.step, INT64)))
        else:
            first = _wrapped(builder, as_integer(index, "an index"), size)
        offset = plus(offset, times(first, stride))
    nbytes = times(offset, ir.Constant(array.dtype.itemsize, INT64))
    pointer = arithmetic.offset(array.parts[0], nbytes)
    return replace(array, parts=(pointer, *shape, *strides))


def _addresses(element: Array) -> list[ir.Expression]:
    """Of its real part, and of any imaginary one."""
    step = real_part(element.dtype).itemsize
    offsets = range(0, element.dtype.itemsize, step)
    return [arithmetic.offset(element.parts[0], ir.Constant(n, INT64)) for n in offsets]


def load(builder: Builder, element: Array) -> Number:
    if (known := _table_entry(builder, element)) is not None:
        return known
    loads = (ir.Load(at, real_part(element.dtype), builder.line) for at in _addresses(element))
    parts = tuple(map(builder.copy, loads))  # now, since a call may store before it is used
    return Number(element.dtype, parts, element.dtype.kind in "bu")


def _table_entry(builder: Builder, element: Array) -> Number | None:
    pointer, nbytes = element.parts[0], ZERO
    if isinstance(pointer, ir.Apply):
        pointer, nbytes = pointer.arguments  # type: ignore[assignment]
    table = builder.tables.get(pointer) if isinstance(pointer, ir.Array) else None
    if table is None or not isinstance(nbytes, ir.Constant) or not 0 <= nbytes.value < table.nbytes:
        return None
    return constant(table.item(nbytes.value // table.itemsize), element.dtype)


def check_writeable(array: Array) -> None:
    if not array.is_writeable:
        raise CannotRewrite("a constant array is written; pass it as an argument")


def store(builder: Builder, element: Array, number: Number) -> None:
    check_writeable(element)
    parts = convert(number, element.dtype).parts
    for address, part in zip(_addresses(element), parts, strict=True):
        builder.emit(ir.Store(address, part, builder.line))


def fill(builder: Builder, array: Array, number: Number) -> None:
    """`array[:] = number`."""
    if not array.ndim:
        return store(builder, array, number)
    length, at = shape_of(array)[0].real, builder.copy(ZERO, "index")
    with builder.aside() as inside:
        fill(builder, subscript(builder, array, [scalar(at, True)]), number)
        builder.emit(ir.Assign(at, plus(at, ONE), builder.line))
    builder.emit(ir.While(apply("less", at, length), tuple(inside), builder.line))


def shape_of(array: Array) -> list[Number]:
    if not array.is_sized:
        raise CannotRewrite(
            "the size of a dynamic shared array is not understood; compute it from the block's size"
        )
    return [scalar(size, True) for size in array.shape]


def size_of(array: Array) -> Number:
    return scalar(reduce(times, (size.real for size in shape_of(array)), ONE), True)  # type: ignore[arg-type]


def attribute(array: Array, name: str) -> Value:
    match name:
        case "shape":
            return Group(tuple(shape_of(array)))
        case "size":
            return size_of(array)
        case "ndim":
            return literal(array.ndim)
        case "itemsize":
            return constant(array.dtype.itemsize)
        case "dtype":
            return Static(array.dtype)
        case "T":
            parts = array.parts[0], *array.shape[::-1], *array.strides[::-1]
            return replace(array, parts=parts)
        case "real" | "imag" if array.dtype.kind == "c":
            strides = (times(stride, ir.Constant(2, INT64)) for stride in array.strides)
            parts = _addresses(array)[name == "imag"], *array.shape, *strides
            return replace(array, dtype=real_part(array.dtype), parts=parts)
    raise CannotRewrite(f"an array's `{name}` is not understood; use subscripts, shape and size")
