"""Prints the lines with which a kept function gets the derived parameters from its own."""

import inspect
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from blasify.lift import ir
from blasify.lift.launch.structs import fields_of, structs_in
from blasify.lift.printers.formulas import dtype_name
from blasify.lift.printers.python import Function

_FLAGS = {"C": "c_contiguous", "F": "f_contiguous"}
_UNSTRIDE = '''def unstride(x: Any) -> Any:
    """Gives the memory that an array lies in, its first element's place there, and its strides."""
    strides = [step // x.itemsize for step in x.strides]
    spans = [(n - 1) * step * bool(x.size) for n, step in zip(x.shape, strides)]
    rising = x[(*(slice(None, None, -1 if step < 0 else 1) for step in strides), ...)]
    memory = blasify.view(rising, (bool(x.size) + sum(map(abs, spans)),))
    return memory, -sum(span for span in spans if span < 0), *strides
'''


class Prologue:
    """`given` has the values of the launch that was analysed."""

    def __init__(
        self, function: Function, parameters: Sequence[ir.Parameter], given: Sequence[Any]
    ) -> None:
        self._function, self._parameters, self._given = function, parameters, given
        self._names = function.arrays
        self.declared = [self._names[n] for n, p in enumerate(parameters) if p.is_passed]
        self.structs = structs_in(parameters)
        self.result = ir.result_of(parameters)
        read = ir.Extent | ir.Pointee
        self.integers = {n for n, p in enumerate(parameters) if isinstance(p.origin, read)}
        is_strided = any(p.layout and p.layout.order == "A" for p in parameters)
        self.helpers = [_UNSTRIDE] * is_strided + [inspect.getsource(fields_of)] * bool(
            self.structs
        )

    def tests(self) -> Iterator[str]:
        """Gives what must hold before `lines`."""
        for name, parameter in zip(self._names, self._parameters, strict=False):
            if (layout := parameter.layout) is not None:
                yield f"{name}.ndim == {layout.ndim}"
                if layout.order != "A":
                    yield f"{name}.flags.{_FLAGS[layout.order]}"
                elif layout.ndim:
                    yield f"not (np.array({name}.strides) % {name}.itemsize).any()"

    def _derived(self, number: int, kind: str) -> list[str]:
        return [
            self._names[n]
            for n, p in enumerate(self._parameters)
            if isinstance(p.origin, ir.Extent) and p.origin[:2] == (number, kind)
        ]

    def lines(self) -> Iterator[str]:
        outer = self._function.names.outer
        for number, (name, parameter) in enumerate(
            zip(self._names, self._parameters, strict=False)
        ):
            if shape := self._derived(number, "shape"):
                yield f"{_targets(shape)} = {name}.shape"
            if start := self._derived(number, "start"):
                targets = _targets([name, *start, *self._derived(number, "stride")])
                yield f"{targets} = {outer('unstride')}({name})"
            if number in self.structs:
                members = [self._names[n] for n in self.structs[number].members]
                paths = ", ".join(f'"{x}"' for x in self.structs[number].paths)
                yield f"{_targets(members)} = {outer('fields_of')}({name}, [{paths}])"
            if number == self.result:
                yield f"{name} = np.zeros({self._room(parameter)})"
            if isinstance(origin := parameter.origin, ir.Pointee):
                dtype, owner = parameter.fields[0].variable.dtype, self._names[origin.parameter]
                place = f"start={origin.offset_bytes // dtype.itemsize}, dtype={dtype_name(dtype)}"
                yield f"{name} = blasify.view({owner}, (), {place}).item()"
            elif self._is_wrapped(parameter, self._given[number]):
                wrapped = f"2**{8 * parameter.nbytes} + {outer('int')}({name})"
                yield f"{name} = {name} if {name} >= 0 else {wrapped}"

    def ending(self) -> list[str]:
        return [] if self.result is None else [f"return {self._names[self.result]}[0]"]

    def _room(self, result: ir.Parameter) -> str:
        assert result.points_at is not None
        arrays = (
            f"like={self._names[n]}"
            for n, p in enumerate(self._parameters)
            if p.is_pointer and p is not result and self._given[n] is not None
        )
        return ", ".join(["1", dtype_name(result.points_at), *itertools.islice(arrays, 1)])

    def _is_wrapped(self, parameter: ir.Parameter, value: Any) -> bool:
        """Whether it is unsigned, and may have been given as a negative number."""
        is_unsigned = isinstance(value, np.unsignedinteger) and len(parameter.fields) == 1
        return is_unsigned and bool(int(value) >> 8 * value.itemsize - 1)


def _targets(names: Sequence[str]) -> str:
    return ", ".join(names) if names[1:] else f"({names[0]},)"
