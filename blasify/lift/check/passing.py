"""Gives a compiled CUDA kernel its own parameters, from the IR's flat ones."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from blasify.arrays import views
from blasify.errors import CaptureError
from blasify.lift import ir
from blasify.lift.frontends.cuda.signature import Declared
from blasify.lift.launch.shape import Launch
from blasify.lift.launch.structs import structs_in


class Passing:
    """`stored` are the pointers that the kernel may store through."""

    def __init__(
        self,
        parameters: Sequence[ir.Parameter],
        declared: Sequence[Declared],
        stored: Collection[int] = (),
    ) -> None:
        self.parameters, self._declared, self._stored = parameters, declared, stored
        self._structs = structs_in(parameters)

    def passed(self, launch: Launch, values: Sequence[Any]) -> list[Any]:
        """Gives what RawKernel takes for each parameter and for a result, and then an array or
        None for each variable outside the kernel."""
        numbers = [n for n, p in enumerate(self.parameters) if p.is_passed]
        if (result := ir.result_of(self.parameters)) is not None:
            numbers.insert(len(self._declared), result)
        return [self._one(number, launch, values) for number in numbers]

    def _one(self, number: int, launch: Launch, values: Sequence[Any]) -> Any:
        parameter, value = self.parameters[number], values[number]
        is_global = isinstance(parameter.origin, ir.Global)
        if parameter.layout is not None:
            return _by_value(self._accessor(number, values))
        if number in launch.buffers:
            return self._with_pointees(number, launch, values)
        if number in self._structs:
            return _by_value(self._structs[number].packed(values))
        if not parameter.is_pointer and (is_global or self._declared[number].is_pointer):
            return _uploaded(parameter.name, value)
        if is_global:
            return None
        return _by_value(np.asarray(np.uint64(0) if value is None else value).tobytes())

    def _accessor(self, number: int, values: Sequence[Any]) -> bytes:
        parameter, declared = self.parameters[number], self._declared[number]
        assert parameter.layout is not None
        known = {
            p.origin[1:]: int(x)
            for p, x in zip(self.parameters, values, strict=True)
            if isinstance(p.origin, ir.Extent) and p.origin.parameter == number
        }
        axes, order = range(parameter.layout.ndim), parameter.layout.order
        shape = [known["shape", axis] for axis in axes]
        strides = [
            known.get(("stride", n), math.prod(shape[n + 1 :] if order == "C" else shape[:n]))
            for n in axes
        ]
        first = views.address(values[number]) + known.get(("start", 0), 0) * parameter.pointee_bytes
        extents = np.array([*shape, *strides], np.int64).astype(declared.index_dtype)
        return (np.uint64(first).tobytes() + extents.tobytes()).ljust(declared.nbytes, b"\0")

    def _with_pointees(self, number: int, launch: Launch, values: Sequence[Any]) -> Any:
        """Random data must not stand where the kernel reads its sizes."""
        buffers, array = launch.buffers, values[number]
        fetched = [
            (p.origin.offset_bytes, np.frombuffer(x.tobytes(), np.uint8))
            for p, x in zip(self.parameters, values, strict=True)
            if isinstance(p.origin, ir.Pointee) and p.origin.parameter == number
        ]
        # No rewrite takes such a launch, so these are the caller's own arrays.
        is_written = any(
            buffers[n].group == buffers[number].group for n in buffers.keys() & self._stored
        )
        end = max((offset + content.size for offset, content in fetched), default=0)
        if not fetched or is_written or end > buffers[number].nbytes:
            return array
        copy = views.view(array, (buffers[number].nbytes,), dtype=np.uint8).copy()
        for offset, content in fetched:
            copy[offset : offset + content.size].set(content)
        return copy


def _by_value(content: bytes) -> Any:
    """CuPy passes a host array of one element by value, whatever its type."""
    return np.frombuffer(content, f"V{len(content)}").copy()


def _uploaded(name: str, number: Any) -> Any:
    import cupy

    if cupy.cuda.get_current_stream().is_capturing():
        raise CaptureError(f"the number for `{name}` must be copied to the GPU")
    return cupy.asarray(np.frombuffer(number.tobytes(), np.uint8).copy())
