"""The path of every call: read the operands, look the call up, run it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from blasify import arrays, backends, frameworks
from blasify.arrays import READERS
from blasify.arrays.kind import NeedsCopy, RecordedError
from blasify.cache import Cache
from blasify.errors import ArgumentError, ArgumentTypeError
from blasify.frameworks import is_compiling
from blasify.operations.call import Call, Options
from blasify.operations.request import Request

MOST_CALLS = 2048


class Intercept(NamedTuple):
    """As `out`, it makes an operation return its request and operands instead of running."""


class Dispatcher:
    """Calls that have been planned, by request and operand signatures."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.calls = Cache[tuple[Any, ...], Call](MOST_CALLS)

    def run(self, request: Request, operands: Sequence[Any], out: Any) -> Any:
        if is_compiling():
            from blasify.frameworks import torch_compile

            if self is DEFAULT:  # a plan's limits and checks have no place in the operator
                return torch_compile.run(self.run, request, operands, out)
            return torch_compile.eagerly(self.run, request, operands, out)
        key, values = [request], []
        try:
            for operand in operands:
                signature, value = READERS[type(operand)](operand)
                key.append(signature)
                values.append(value)
            if out is None:
                key.append(None)  # type: ignore[arg-type]
            else:
                signature, value = READERS[type(out)](out)
                key.append(signature)
                values.append(value)
            call = self.calls.get(tuple(key))
        except (NeedsCopy, RecordedError, TypeError):
            call = None
        if call is None:
            return self._run_unplanned(request, operands, out)
        return call.run(values, out)

    def _run_unplanned(self, request: Request, operands: Sequence[Any], out: Any) -> Any:
        if isinstance(out, Intercept):
            return request, operands
        if adapter := frameworks.adapter_for([*operands, out]):
            return adapter(self.run, request, operands, out)
        if isinstance(out, np.ndarray) and (copy := arrays.addressable(out)) is not out:
            if not out.flags.writeable:
                raise ArgumentError("out is read-only; pass a writeable array, or none")
            out[...] = self.run(request, operands, copy)
            return out
        copies = readable(operands)
        call, values = self.prepare(request, copies, out)
        for copy, operand in zip(copies, operands, strict=True):
            if frameworks.raw(copy) is not frameworks.raw(operand):
                call.keep_for_graph(copy)
        return call.run(values, out)

    def prepare(
        self, request: Request, operands: Sequence[Any], out: Any
    ) -> tuple[Call, list[Any]]:
        """The call and its values. `operands` are readable, and the caller keeps them alive."""
        pairs = [READERS[type(operand)](operand) for operand in operands]
        signatures = [signature for signature, _ in pairs]
        values = [value for _, value in pairs]
        out_signature = None
        if out is not None:
            out_signature, address = read_out(out)
            values.append(address)
        key = (request, *signatures, out_signature)
        try:
            call = self.calls.get(key)
        except TypeError as error:
            raise ArgumentTypeError(
                f"an option has the wrong type ({error}); route, precision and mode are strings"
            ) from error
        if call is None:
            call = self.calls.add(key, self.plan(request, signatures, out_signature, values))
        return call, values

    def plan(
        self, request: Request, signatures: list[Any], out_signature: Any, values: list[Any]
    ) -> Call:
        return Call(request, signatures, out_signature, values, self.options)


def readable(operands: Sequence[Any]) -> list[Any]:
    """`operands` as the readers take them. Beside GPU arrays, a 0-d host array is a number."""
    operands = [arrays.addressable(operand) for operand in operands]
    devices = {getattr(arrays.spec_of(operand), "device", backends.HOST) for operand in operands}
    if devices <= {backends.HOST}:
        return operands
    return [_as_number(operand) for operand in operands]


def _as_number(operand: Any) -> Any:
    kind = arrays.kind_of_type(type(operand))
    is_number = kind is not None and not operand.ndim and kind.device_of(operand) == backends.HOST
    return arrays.to_host(operand)[()] if is_number else operand


def read_out(out: Any) -> tuple[Any, int]:
    if arrays.kind_of_type(type(out)) is None:
        raise ArgumentTypeError(f"out is a {type(out).__name__}; pass an array, or none")
    try:
        return READERS[type(out)](out)
    except NeedsCopy:
        raise ArgumentError(
            "out is a lazily conjugated or negated tensor, or a NumPy array that is unaligned or "
            "byte-swapped; pass a plain array"
        ) from None


DEFAULT = Dispatcher(Options())
run = DEFAULT.run
