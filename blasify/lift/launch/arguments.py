"""Checks the arguments of a launch, and parts what it is specialised on from what is not."""

import math
from collections.abc import Callable, Mapping, Sequence
from operator import index
from typing import Any

import numpy as np

from blasify import backends
from blasify.arrays import READERS, numpy_kind, views
from blasify.arrays.kind import Kind
from blasify.errors import ArgumentError, ArgumentTypeError
from blasify.lift import ir
from blasify.lift.launch import addresses, buffers, lent
from blasify.lift.launch.buffers import Found
from blasify.lift.launch.buffers import kind_of as kind_of
from blasify.lift.launch.placement import Arguments
from blasify.lift.launch.shape import Buffer, Dim3, Launch
from blasify.lift.symbolic import values
from blasify.problems import dtypes
from blasify.problems.layout import VECTOR_BYTES

MOST_GRID, MOST_BLOCK, MOST_THREADS = (2**31 - 1, 65535, 65535), (1024, 1024, 64), 1024

_WHOLE = int, np.integer
_POINTER, _FIXED, _LOOSE, _STRUCT = range(4)


class _Glances(dict[type, Callable[[Any], tuple[Any, int]]]):
    """By its type, what gives the signature and the address of a pointer's argument."""

    def __missing__(self, cls: type) -> Callable[[Any], tuple[Any, int]]:
        if kind_of(cls):
            self[cls] = READERS[cls]
        elif addresses.is_address_type(cls):
            self[cls] = addresses.glance if issubclass(cls, _WHOLE) else addresses.glance_owned
        else:
            self[cls] = lent.glancer(cls)
        return self[cls]


_GLANCES = _Glances()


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


def undeclared(grid: Any, block: Any, args: Any, shared_mem: Any) -> Arguments:
    """For a kernel whose parameters are not known. Values stay as RawKernel takes them."""
    launch = Launch(*checked_launch(grid, block, shared_mem), int(shared_mem), ())
    if not isinstance(args, tuple | list):
        raise ArgumentTypeError(f"args is a {type(args).__name__}; pass a tuple")
    given, places = list(args), list[Found]()
    for number, value in enumerate(args):
        kind, parameter = kind_of(type(value)), ir.Parameter(f"args[{number}]", "", 8, ())
        if kind is None and not lent.loan_of(value):
            if (device := _device_of(value)) != backends.HOST:
                places.append(Found(parameter.name, buffers.cupy_kind(), device, value, 0))
        elif kind is not numpy_kind.KIND or value.size != 1:
            places.append(buffers.find(parameter, value, 0))
            given[number] = places[-1].array
    named = [x for x in places if x.address] or places  # a number may look like an address
    return Arguments(launch, *_home(named), given, _streams(places))


def _device_of(value: Any) -> int:
    if kind := kind_of(type(value)):
        return kind.device_of(value)
    if addresses.is_address_type(type(value)):
        found = int(value) >> 32 and addresses.on_gpu(int(value), False)
        return found[0] if found else getattr(value, "device_id", backends.HOST)
    loan = lent.loan_of(value)
    return loan[0].device if loan else backends.HOST


def device_of(args: Any) -> int:
    """That of the first argument which is on a GPU. `Reader` says if the others do not fit."""
    for value in args if isinstance(args, tuple | list) else ():
        if (device := _device_of(value)) != backends.HOST:
            return device
    return backends.HOST


def _home(places: Sequence[Found]) -> tuple[int, Kind]:
    """The one device and library that they are from."""
    if not places:
        return backends.HOST, numpy_kind.KIND
    first, is_host = places[0], places[0].device == backends.HOST
    for place in places:
        if place.device != first.device or (place.kind is not first.kind and not is_host):
            raise ArgumentError(f"{first} and {place}; move them to one library and device")
        # Small numbers can be addresses on the host, so a size in the wrong place might pass.
        if is_host and place.is_bare != first.is_bare:
            raise ArgumentTypeError(f"{first} and {place}; on the CPU, pass them all as arrays")
    return first.device, numpy_kind.KIND if is_host else first.kind


def _streams(places: Sequence[Found]) -> frozenset[int]:
    return frozenset(place.stream for place in places if place.stream)


class Reader:
    """`loose` are integer parameters that are only data, and so stay run-time."""

    def __init__(
        self, parameters: Sequence[ir.Parameter], is_global: bool, loose: frozenset[ir.Variable]
    ) -> None:
        self._parameters, self._is_global, self._loose = parameters, is_global, loose
        self._roles = [self._role(parameter) for parameter in parameters]

    def _is_loose(self, field: ir.Field) -> bool:
        return field.variable in self._loose or values.is_float(field.variable.dtype)

    def _role(self, parameter: ir.Parameter) -> tuple[ir.Parameter, int, tuple[type, ...]]:
        """Gives how `glance` reads it, and the types of number that need no conversion."""
        if parameter.is_pointer or len(parameter.fields) != 1:
            return parameter, _POINTER if parameter.is_pointer else _STRUCT, ()
        dtype = parameter.fields[0].variable.dtype
        if not self._is_loose(parameter.fields[0]):
            return parameter, _FIXED, (dtype.type, int)
        is_float = dtype in (dtypes.FLOAT32, dtypes.FLOAT64)
        return parameter, _LOOSE, (dtype.type, float) if is_float else ()

    def glance(self, args: Any) -> tuple[list[Any], list[Any], list[Any]]:
        """Gives the arrays' signatures, the sizes, and an address or a number for each field.
        It is the hot path, and checks only what the first two do not show."""
        signatures: list[Any] = []
        key: list[Any] = []
        found: list[Any] = []
        for (parameter, role, plain), value in zip(self._roles, args, strict=True):
            if role == _POINTER:
                signature, value = (None, 0) if value is None else _GLANCES[type(value)](value)
                signatures.append(signature)
            elif role == _STRUCT:
                numbers = [x.item() for x in fields(parameter, by_value(parameter, value))]
                pairs = zip(parameter.fields, numbers, strict=True)
                key += [x for field, x in pairs if not self._is_loose(field)]
                found += numbers
                continue
            else:
                value = value if type(value) in plain else by_value(parameter, value).item()
                if role == _FIXED:
                    key.append(value)
            found.append(value)
        return signatures, key, found

    def read(
        self, grid: Any, block: Any, args: Any, shared_mem: Any, lengths: Mapping[int, int] = {}
    ) -> Arguments:
        """`lengths` has the bytes behind each bare address, which otherwise has none."""
        check_count(self._parameters, args)
        given, fixed, places = list[Any](), list[Any](), list[Found]()
        for number, (parameter, value) in enumerate(zip(self._parameters, args, strict=True)):
            if not parameter.is_pointer:
                given.append(by_value(parameter, value))
                pairs = zip(parameter.fields, fields(parameter, given[-1]), strict=True)
                fixed.append(tuple(None if self._is_loose(f) else int(x) for f, x in pairs))
            elif buffers.is_null(value):
                given.append(None)
                fixed.append(None)
            else:
                found = buffers.find(parameter, value, lengths.get(number, 0))
                if not isinstance(parameter.origin, ir.Result):  # which is made to suit the others
                    places.append(found)
                buffers.check(parameter, array := found.array)
                given.append(array)
                fixed.append(Buffer(views.reach(array), -1, found.address, array.dtype))
        grid, block = checked_launch(grid, block, shared_mem)
        if not self._is_global:
            grid = block = 1, 1, 1
        launch = Launch(grid, block, int(shared_mem), _group(fixed))
        return Arguments(launch, *_home(places), given, _streams(places))


def check_count(parameters: Sequence[ir.Parameter], args: Any) -> None:
    is_sequence = isinstance(args, tuple | list)
    if is_sequence and len(args) == len(parameters):
        return
    got = f"{len(args)} items" if is_sequence else f"a {type(args).__name__}"
    own, outside = (
        ", ".join(
            f"{p.declared} {p.name}" for p in parameters if isinstance(p.origin, ir.Global) is x
        )
        for x in (False, True)
    )
    further = (
        f", and after them an array for each variable outside the kernel that it uses ({outside})"
    )
    raise ArgumentTypeError(
        f"args is {got}; pass a tuple with one for each of ({own}){further * bool(outside)}"
    )


def values_of(parameters: Sequence[ir.Parameter], given: Sequence[Any]) -> list[Any]:
    """Gives an address or a number for each field, from the `values` of `Arguments`."""
    found: list[Any] = []
    for parameter, value in zip(parameters, given, strict=True):
        if parameter.is_pointer:
            found.append(0 if value is None else views.address(value))
        else:
            found += [number.item() for number in fields(parameter, value)]
    return found


def _group(fixed: list[Any]) -> tuple[Any, ...]:
    """Takes buffers that start at their addresses. A group has the number of its first."""
    group = base = end = -1
    for address, number in sorted(
        (x.start, n) for n, x in enumerate(fixed) if isinstance(x, Buffer)
    ):
        if address >= end:
            group, base = number, address - address % VECTOR_BYTES
        end = max(end, address + fixed[number].nbytes)
        fixed[number] = Buffer(fixed[number].nbytes, group, address - base, fixed[number].dtype)
    return tuple(fixed)


def fields(parameter: ir.Parameter, value: Any) -> tuple[Any, ...]:
    """The scalars of a parameter that is passed by value."""
    if len(parameter.fields) == 1 and isinstance(value, np.generic):
        return (value,)
    content = value.tobytes()
    return tuple(
        np.frombuffer(content, f.variable.dtype, 1, f.offset_bytes)[0] for f in parameter.fields
    )


def by_value(parameter: ir.Parameter, value: Any) -> Any:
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
            f"{buffers.declared(parameter)} and got a {type(value).__name__}; pass a number such "
            f"as numpy.{dtype}(1)"
        )
    if dtype.kind == "u" and -(half := 1 << 8 * dtype.itemsize - 1) <= value < 0:
        value += 2 * half  # as C converts it
    try:
        return dtype.type(value)
    except OverflowError:
        raise ArgumentError(
            f"{buffers.declared(parameter)}, which cannot hold {value}; declare a wider type"
        ) from None


def _struct(parameter: ir.Parameter, value: Any) -> Any:
    kinds = [field.variable.dtype for field in parameter.fields]
    if isinstance(value, complex) and kinds in ([dtypes.FLOAT32] * 2, [dtypes.FLOAT64] * 2):
        return np.dtype(f"c{parameter.nbytes}").type(value)
    if not isinstance(value, np.ndarray | np.generic) or value.nbytes != parameter.nbytes:
        raise ArgumentTypeError(
            f"{buffers.declared(parameter)} and got {value!r}; pass a NumPy value of "
            f"{parameter.nbytes} bytes"
        )
    return value if value.dtype.isnative else value.astype(value.dtype.newbyteorder("="))
