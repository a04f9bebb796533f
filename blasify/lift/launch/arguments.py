"""Checks the arguments of a launch, and parts what it is specialised on from what is not."""

import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from operator import index
from typing import Any

import numpy as np

from blasify import arrays, backends
from blasify.arrays import views
from blasify.arrays.kind import Kind
from blasify.errors import ArgumentError, ArgumentTypeError
from blasify.lift import ir
from blasify.lift.launch.placement import Arguments, borrowed
from blasify.lift.launch.shape import Buffer, Dim3, Launch
from blasify.lift.symbolic import values
from blasify.operations import dispatch
from blasify.problems import dtypes
from blasify.problems.dtypes import DType
from blasify.problems.layout import VECTOR_BYTES

MOST_GRID, MOST_BLOCK, MOST_THREADS = (2**31 - 1, 65535, 65535), (1024, 1024, 64), 1024
_MOST_REMEMBERED = 256
_WHOLE = int, np.integer
kind_of: Callable[[type], Kind | None] = cache(arrays.kind_of_type)


def _dim3(given: Any, name: str, most: Dim3) -> Dim3:
    try:
        sizes = [index(size) for size in given] if np.iterable(given) else [index(given)]
    except TypeError:
        raise ArgumentTypeError(f"{name} is {given!r}; give a tuple of 1 to 3 integers") from None
    if not 1 <= len(sizes) <= 3 or not all(
        1 <= n <= top for n, top in zip(sizes, most, strict=False)
    ):
        raise ArgumentError(
            f"{name} is {given!r}; give 1 to 3 sizes, each from 1 and at most {most}"
        )
    x, y, z = *sizes, *[1] * (3 - len(sizes))
    return x, y, z


def checked_launch(grid: Any, block: Any, shared_mem: Any) -> tuple[Dim3, Dim3]:
    grid, block = _dim3(grid, "grid", MOST_GRID), _dim3(block, "block", MOST_BLOCK)
    if math.prod(block) > MOST_THREADS:
        raise ArgumentError(f"block is {block}; a block has at most {MOST_THREADS} threads")
    if not isinstance(shared_mem, _WHOLE) or shared_mem < 0:
        raise ArgumentError(f"shared_mem={shared_mem!r} must be a number of bytes from 0")
    return grid, block


def holds_pointer(parameter: ir.Parameter) -> bool:
    return not parameter.is_pointer and any(
        f.variable.dtype == ir.POINTER for f in parameter.fields
    )


def undeclared(grid: Any, block: Any, args: Any, shared_mem: Any) -> Arguments:
    """For a kernel whose parameters are not known. Values stay as RawKernel takes them."""
    launch = Launch(*checked_launch(grid, block, shared_mem), int(shared_mem), ())
    if not isinstance(args, tuple | list):
        raise ArgumentTypeError(f"args is a {type(args).__name__}; pass a tuple")
    given, places = list(args), []
    for number, value in enumerate(args):
        kind = kind_of(type(value))
        if kind is not None and (
            kind.device_of(value) != backends.HOST or kind.name == "PyTorch" or value.size != 1
        ):
            given[number] = _as_buffer(ir.Parameter(f"args[{number}]", "", 8, ()), value)[1]
            places.append((kind, kind.device_of(value), f"args[{number}]"))
    home, device = _home(places)
    return Arguments(launch, device, (), given, home)


def _home(places: Sequence[tuple[Kind, int, str]]) -> tuple[Kind | None, int]:
    """The one library and device that named arrays are from."""
    home, device, _ = places[0] if places else (None, backends.HOST, "")
    for place in places:
        if place[1] != device or (place[0] is not home and device != backends.HOST):
            first, second = (
                f"`{name}` is a {kind.name} array on {backends.device_name(where)}"
                for kind, where, name in (places[0], place)
            )
            raise ArgumentError(f"{first} and {second}; move them to one library and device")
    return home, device


class Reader:
    """`loose` are integer parameters that are only converted to floats, and so stay run-time."""

    def __init__(
        self, parameters: Sequence[ir.Parameter], is_global: bool, loose: frozenset[ir.Variable]
    ) -> None:
        self._parameters, self._is_global, self._loose = parameters, is_global, loose
        self._known: dict[Any, Arguments] = {}
        self._roles = [(p, p.is_pointer, all(map(self._is_loose, p.fields))) for p in parameters]

    def _is_loose(self, field: ir.Field) -> bool:
        return field.variable in self._loose or values.is_float(field.variable.dtype)

    def read(self, grid: Any, block: Any, args: Any, shared_mem: Any) -> Arguments:
        """Arguments like earlier ones skip the checks."""
        if not isinstance(args, tuple | list) or len(args) != len(self._roles):
            got = (
                f"{len(args)} items"
                if isinstance(args, tuple | list)
                else f"a {type(args).__name__}"
            )
            declared = ", ".join(f"{p.declared} {p.name}" for p in self._parameters)
            raise ArgumentTypeError(
                f"args is {got}; pass a tuple with one for each of ({declared})"
            )
        key: list[Any] = [repr((grid, block, shared_mem))]
        given, spans = [], []
        for number, ((parameter, is_pointer, is_loose), value) in enumerate(
            zip(self._roles, args, strict=True)
        ):
            if not is_pointer:
                value = _by_value(parameter, value)
                key.append(is_loose or (value.tobytes() if parameter.fields[1:] else value))
            elif value is None or (isinstance(value, _WHOLE) and value == 0):
                key.append(value := None)
            else:
                kind, value = _as_buffer(parameter, value)
                spans.append((views.address(value), views.reach(value), number))
                key.append((kind, kind.device_of(args[number]), value.dtype))
            given.append(value)
        buffers = _grouped(tuple(spans))
        found = self._known.get(whole := (*key, *buffers.values()))
        if found is None:
            if len(self._known) >= _MOST_REMEMBERED:
                self._known.clear()
            found = self._known[whole] = self._checked(
                grid, block, args, given, buffers, shared_mem
            )
        return Arguments(found.launch, found.device, found.dtypes, given, found.kind)

    def _checked(
        self,
        grid: Any,
        block: Any,
        args: Any,
        given: list[Any],
        buffers: dict[int, Buffer],
        shared_mem: Any,
    ) -> Arguments:
        grid, block = checked_launch(grid, block, shared_mem)
        fixed: list[Any] = [buffers.get(number) for number in range(len(given))]
        places = []
        for number, (parameter, value) in enumerate(zip(self._parameters, given, strict=True)):
            if number in buffers:
                _check_dtype(parameter, value.dtype)
                kind = _as_buffer(parameter, args[number])[0]
                places.append((kind, kind.device_of(args[number]), parameter.name))
            elif not parameter.is_pointer:
                pairs = zip(parameter.fields, fields(parameter, value), strict=True)
                fixed[number] = tuple(None if self._is_loose(f) else int(x) for f, x in pairs)
        home, device = _home(places)
        if not self._is_global:
            grid = block = 1, 1, 1
        stored = tuple(value.dtype if n in buffers else None for n, value in enumerate(given))
        return Arguments(
            Launch(grid, block, int(shared_mem), tuple(fixed)), device, stored, [], home
        )


@lru_cache(maxsize=_MOST_REMEMBERED)
def _grouped(spans: tuple[tuple[int, int, int], ...]) -> dict[int, Buffer]:
    """By parameter. A group has the number of the parameter that starts first in it."""
    buffers: dict[int, Any] = dict.fromkeys(number for _, _, number in spans)
    group = base = end = -1
    for address, nbytes, number in sorted(spans):
        if address >= end:
            group, base = number, address - address % VECTOR_BYTES
        end = max(end, address + nbytes)
        buffers[number] = Buffer(nbytes, group, address - base)
    return buffers


def fields(parameter: ir.Parameter, value: Any) -> tuple[Any, ...]:
    """The scalars of a parameter that is passed by value."""
    if len(parameter.fields) == 1 and isinstance(value, np.generic):
        return (value,)
    content = value.tobytes()
    return tuple(
        np.frombuffer(content, f.variable.dtype, 1, f.offset_bytes)[0] for f in parameter.fields
    )


def _declared(parameter: ir.Parameter) -> str:
    return f"`{parameter.name}` is declared {parameter.declared}"


def _by_value(parameter: ir.Parameter, value: Any) -> Any:
    dtype = parameter.fields[0].variable.dtype if len(parameter.fields) == 1 else None
    if dtype is not None and type(value) is dtype.type:
        return value
    if dtype is None:
        return _struct(parameter, value)
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.astype(value.dtype.newbyteorder("="))
        is_struct = value.dtype.names and value.nbytes == dtype.itemsize
        value = (np.frombuffer(value.tobytes(), dtype) if is_struct else value).item()
    if not isinstance(value, (int, float) if values.is_float(dtype) else int):
        raise ArgumentTypeError(
            f"{_declared(parameter)} and got a {type(value).__name__}; pass a number such as "
            f"numpy.{dtype}(1)"
        )
    try:
        return dtype.type(value)
    except OverflowError:
        raise ArgumentError(
            f"{_declared(parameter)}, which cannot hold {value}; declare a wider type"
        ) from None


def _struct(parameter: ir.Parameter, value: Any) -> Any:
    kinds = [field.variable.dtype for field in parameter.fields]
    if holds_pointer(parameter):
        raise ArgumentTypeError(
            f"{_declared(parameter)}, which holds a pointer; make that a parameter of its own"
        )
    if isinstance(value, complex) and kinds in ([dtypes.FLOAT32] * 2, [dtypes.FLOAT64] * 2):
        return np.dtype(f"c{parameter.nbytes}").type(value)
    if not isinstance(value, np.ndarray | np.generic) or value.nbytes != parameter.nbytes:
        raise ArgumentTypeError(
            f"{_declared(parameter)} and got {value!r}; pass a NumPy value of "
            f"{parameter.nbytes} bytes"
        )
    return value if value.dtype.isnative else value.astype(value.dtype.newbyteorder("="))


def _as_buffer(parameter: ir.Parameter, value: Any) -> tuple[Kind, Any]:
    kind = kind_of(type(value))
    if kind is None:
        raise ArgumentTypeError(
            f"{_declared(parameter)} and got a {type(value).__name__}; pass a NumPy or CuPy array, "
            "or a PyTorch tensor"
        )
    if kind.name == "PyTorch":
        if kind.is_recorded(value):
            raise ArgumentError(
                f"`{parameter.name}` requires a gradient, which a kernel does not give; pass "
                "tensor.detach(), or call under torch.no_grad()"
            )
        signature, address = dispatch.read_out(value)
        return kind, borrowed(value, kind.describe(signature), address)
    return kind, value


def _check_dtype(parameter: ir.Parameter, dtype: DType) -> None:
    """Bytes and structs may stand for anything, and an integer for one of the other sign."""
    wanted, held = parameter.points_at, dtypes.real_part(dtype)
    if dtype.isnative and (wanted is None or held.names or held == wanted):
        return
    wanted = held if wanted is None else wanted
    is_whole = {held.kind, wanted.kind} <= set("biu")
    is_raw = 1 in (held.itemsize, wanted.itemsize)
    if (
        not dtype.isnative
        or held.hasobject
        or not (is_raw or (is_whole and held.itemsize == wanted.itemsize))
    ):
        raise ArgumentTypeError(
            f"{_declared(parameter)} and the array is {dtype}; convert it with .astype(), or use "
            ".view() if its bytes are meant"
        )
