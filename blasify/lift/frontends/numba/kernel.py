"""Lowers a kernel for one signature."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from blasify.errors import CannotRewrite
from blasify.lift import ir
from blasify.lift.frontends import arithmetic, strided
from blasify.lift.frontends.numba import calls, dispatchers
from blasify.lift.frontends.numba.builder import Builder
from blasify.lift.frontends.numba.dispatchers import Argument, Type
from blasify.lift.frontends.numba.values import Array, Group, Number, Value, parts_of
from blasify.problems.dtypes import INT64, DType, real_part


class Declared(NamedTuple):
    parameters: tuple[ir.Parameter, ...]
    values: dict[str, Value]


def struct_of(items: Sequence[Type]) -> DType:
    """Gives the type in which a tuple of numbers is passed."""
    return np.dtype([(f"f{n}", item.dtype) for n, item in enumerate(items)], align=True)


def declare(names: Sequence[str], signature: Sequence[Argument]) -> Declared:
    parameters, derived, values = [], list[ir.Parameter](), dict[str, Value]()
    for number, (name, given) in enumerate(zip(names, signature, strict=True)):
        if not isinstance(given, Type):
            struct, fields = struct_of(given), list[ir.Field]()
            offsets = (struct.fields[field][1] for field in struct.names or ())  # type: ignore[index]
            items = [
                _number(name, x.dtype, at, fields) for x, at in zip(given, offsets, strict=True)
            ]
            values[name] = Group(tuple(items))
            parameters.append(ir.Parameter(name, "tuple", struct.itemsize, tuple(fields)))
        elif given.layout is None:
            values[name] = _number(name, given.dtype, 0, fields := [])
            parameters.append(ir.Parameter(name, str(given), given.dtype.itemsize, tuple(fields)))
        else:
            dtype, layout = given.dtype, given.layout
            array = strided.declare(
                number, name, str(given), real_part(dtype), dtype.itemsize, layout
            )
            values[name] = Array(dtype, (array.first, *array.shape, *array.strides))
            parameters.append(array.parameter)
            derived += array.derived
    return Declared((*parameters, *derived), values)


def _number(name: str, dtype: DType, offset: int, fields: list[ir.Field]) -> Number:
    part = real_part(dtype)
    offsets = range(offset, offset + dtype.itemsize, part.itemsize)
    fields += (own := [ir.Field(ir.Variable(name, part), at) for at in offsets])
    return Number(dtype, tuple(field.variable for field in own), dtype.kind in "bu")


def lower(dispatcher: Any, declared: Declared) -> ir.Kernel:
    options = dispatchers.options_of(dispatcher)
    if options.get("extensions"):
        raise CannotRewrite("the kernel has extensions, which change its arguments; drop them")
    builder = Builder()
    for value in declared.values.values():
        builder.unchanging.update(parts_of(value).values())
    while True:
        builder.restart()
        try:
            calls.run(builder, dispatcher, (), declared.values)
        except CannotRewrite as error:
            if not builder.has_widened:  # or else it may come of a type that is not yet final
                raise CannotRewrite(error.reason, error.line or builder.line) from None
        except RecursionError:
            raise CannotRewrite("the kernel nests too deeply; split it", builder.line) from None
        if not builder.has_widened:
            break
    body = (*_fill_tables(builder), *builder.statements)
    # Link-time optimisation, which Numba uses where it can, drops fastmath's flushing.
    flushes = bool(options.get("fastmath")) and not options.get("lto")
    return ir.Kernel(dispatcher.py_func.__name__, declared.parameters, body, True, flushes)


def _fill_tables(builder: Builder) -> ir.Body:
    statements = tuple(builder.statements)
    used = {x for x in ir.every_node(statements) if isinstance(x, ir.Array)}
    stores = []
    for memory, table in builder.tables.items():
        part = real_part(table.dtype)
        for n, x in enumerate(table.reshape(-1).view(part).tolist() if memory in used else ()):
            address = arithmetic.offset(memory, ir.Constant(n * part.itemsize, INT64))
            stores.append(ir.Store(address, ir.Constant(x, part), 0))
    return tuple(stores)


def digest(kernel: ir.Kernel) -> str:
    """Stands for all that it does, and so for every constant that it took from a global."""
    serials: dict[object, int] = {}
    nodes = list(ir.every_node(kernel.body))
    named = (node for node in nodes if isinstance(node, ir.Variable | ir.Array))
    fields = (field.variable for parameter in kernel.parameters for field in parameter.fields)
    order = [serials.setdefault(node, len(serials)) for node in (*fields, *named)]
    return hashlib.sha256(repr((kernel, order)).encode()).hexdigest()
