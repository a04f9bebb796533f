"""Gives values to the parameters that the caller does not pass, such as an array's sizes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from blasify import backends
from blasify.arrays import numpy_kind
from blasify.arrays.views import reach, view
from blasify.errors import ArgumentError, CaptureError
from blasify.lift import ir
from blasify.lift.launch import arguments, buffers, lent, placement


def strides_of(array: Any) -> Sequence[int]:
    """In elements."""
    if hasattr(array, "stride"):
        return tuple(array.stride())
    size = array.dtype.itemsize
    if any(step % size for n, step in zip(array.shape, array.strides, strict=True) if n > 1):
        raise ArgumentError(
            f"the strides {array.strides} are not multiples of the size of {array.dtype}; pass a "
            "copy"
        )
    return [step // size for step in array.strides]


def layout_of(array: Any) -> ir.Layout:
    shape = array.shape
    axes = [(n, step) for n, step in zip(shape, strides_of(array), strict=True) if n != 1]
    if 0 in shape or _is_dense(axes[::-1]):
        return ir.Layout(len(shape), "C")
    return ir.Layout(len(shape), "F" if _is_dense(axes) else "A")


def _is_dense(axes: Sequence[tuple[int, int]]) -> bool:
    wanted = 1
    for size, step in axes:
        if step != wanted:
            return False
        wanted *= size
    return True


def is_exact(array: Any, layout: ir.Layout) -> bool:
    """Whether even its axes of one element, or none, have the strides that its order implies."""
    shape, strides = tuple(array.shape), strides_of(array)
    axes = list(zip(shape, strides, strict=True))
    return layout.order == "A" or _is_dense(axes[::-1] if layout.order == "C" else axes)


def flatten(parameters: Sequence[ir.Parameter], args: Sequence[Any]) -> list[Any]:
    """Gives an argument for each parameter. The arrays must have their parameters' layouts.

    It stops at the first that is no `Extent`. Those are for `structs` and `fetch`.
    """
    flat = list(args)
    for parameter in parameters[len(args) :]:
        if not isinstance(origin := parameter.origin, ir.Extent):
            break
        number, kind, axis = origin
        array = args[number]
        if kind == "shape":
            flat.append(array.shape[axis])
        elif kind == "stride":
            flat.append(strides_of(array)[axis])
        else:
            steps = strides_of(array)
            start = sum((1 - n) * min(x, 0) for n, x in zip(array.shape, steps, strict=True))
            flat.append(0 if 0 in array.shape else start)
            if min(steps, default=0) < 0:
                flat[number] = array[tuple(slice(None, None, -1 if x < 0 else 1) for x in steps)]
    return flat


def room_for(result: ir.Parameter, args: Sequence[Any]) -> Any:
    """Gives an array of one element, in the library and on the device of the arguments."""
    device = arguments.device_of(args)
    kinds = ((buffers.kind_of(type(x)), x) for x in args)
    own = next((kind for kind, x in kinds if kind and kind.device_of(x) == device), None)
    kind = own or (numpy_kind.KIND if device == backends.HOST else buffers.cupy_kind())
    assert result.points_at is not None
    with backends.current(backends.device(device)):
        return kind.allocator(device, result.points_at, (1,), (1,))()[0]


def fetch(parameters: Sequence[ir.Parameter], flat: Sequence[Any]) -> list[Any] | None:
    """Gives the values of the last parameters, each a `Pointee`, or None if one is not there.

    On a GPU it waits for the stream, since earlier work may write them.
    """
    wanted = [(p, *p.origin) for p in parameters[len(flat) :] if isinstance(p.origin, ir.Pointee)]
    ends: dict[int, int] = {}
    for parameter, number, offset in wanted:
        ends[number] = max(ends.get(number, 0), offset + parameter.nbytes)
    contents = {n: _first_bytes(parameters[n], flat[n], end) for n, end in ends.items()}
    if any(len(contents[number]) < end for number, end in ends.items()):
        return None
    return [np.frombuffer(contents[n], p.fields[0].variable.dtype, 1, at)[0] for p, n, at in wanted]


def _first_bytes(parameter: ir.Parameter, value: Any, nbytes: int) -> bytes:
    if buffers.is_null(value):
        return b""
    whole = -(-nbytes // parameter.pointee_bytes) * parameter.pointee_bytes
    found = buffers.find(parameter, value, whole)
    buffers.check(parameter, found.array)
    content = view(found.array, (min(nbytes, reach(found.array)),), dtype=np.uint8)
    if found.device == backends.HOST:
        return bytes(content.tobytes())
    stream = found.kind.stream_getter(found.device)()
    if backends.device(found.device).capture(stream) is not None:
        raise CaptureError(f"the kernel's sizes must be fetched from `{parameter.name}`")
    with (
        placement.current(found.kind, found.device),
        lent.ordered({found.stream} - {0}, found.device),
    ):
        return bytes(content.get().tobytes())


def rebuild(parameters: Sequence[ir.Parameter], flat: Sequence[Any]) -> list[Any]:
    """Undoes `flatten`, for NumPy or CuPy arrays that may have lost their shapes."""
    pairs = list(zip(parameters, flat, strict=True))
    extents = {p.origin: int(x) for p, x in pairs if isinstance(p.origin, ir.Extent)}
    args = [x for p, x in pairs if p.is_passed]
    for number, parameter in enumerate(parameters):
        if (layout := parameter.layout) is None:
            continue
        shape = [extents[ir.Extent(number, "shape", axis)] for axis in range(layout.ndim)]
        if layout.order == "A":
            strides = [extents[ir.Extent(number, "stride", axis)] for axis in range(layout.ndim)]
            start = extents[ir.Extent(number, "start")]
            args[number] = view(flat[number], shape, strides, start=start)
        else:
            is_c = layout.order == "C"
            args[number] = view(flat[number], shape) if is_c else view(flat[number], shape[::-1]).T
    return args
