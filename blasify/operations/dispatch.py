"""The path of every call: read the operands, look the call up, run it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from blasify import arrays, backends
from blasify.arrays import READERS, AnySpec
from blasify.arrays.kind import Conjugated, NeedsCopy, RecordedError, Spec
from blasify.cache import Cache
from blasify.errors import ArgumentError, ArgumentTypeError
from blasify.operations import adapters
from blasify.operations.adapters import is_compiling
from blasify.operations.call import Call, Outs
from blasify.operations.products import Products
from blasify.operations.request import Request
from blasify.operations.resizing import Resizer

MOST_CALLS = 2048


class Intercept(NamedTuple):
    """As `out`, it makes an operation return its request and operands instead of running."""


class Dispatcher:
    """Calls that have been planned, by request and operand signatures."""

    def __init__(self) -> None:
        self.resizer = Resizer()
        self.products = Products(self.resizer)
        self.calls = Cache[tuple[Any, ...], Call](MOST_CALLS)

    def run(self, request: Request, operands: Sequence[Any], out: Any) -> Any:
        if is_compiling():
            torch_compile = adapters.hooks.compiler()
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
            elif type(out) is Outs:
                for each in out:
                    signature, value = READERS[type(each)](each)
                    key.append(signature)
                    values.append(value)
                key += [None] * (not out)  # type: ignore[list-item]
            else:
                signature, value = READERS[type(out)](out)
                key.append(signature)
                values.append(value)
            call = self.calls.get(tuple(key))
        except (NeedsCopy, RecordedError, TypeError):
            call, key = None, []
        if call is None and not (key and (call := self._plain(tuple(key), operands, out, values))):
            return self._run_adapted(request, operands, out)
        return call.run(values, out)

    def _plain(
        self, key: tuple[Any, ...], operands: Sequence[Any], out: Any, values: list[Any]
    ) -> Call | None:
        """Plans the call, if its arrays are on one device and need no adapter."""
        outs, devices = _each(out), set()
        specs: list[Any] = list(map(arrays.describe, key[1 : len(values) + 1]))
        for spec, given in zip(specs, (*operands, *outs), strict=True):
            if type(spec) is Spec:
                devices.add(spec.device)
                if spec.padding is None and spec.kind.is_recorded(adapters.raw(given)):
                    return None
        count = len(operands)
        if len(devices) > 1 or not all(type(x) is Spec and x.writeable for x in specs[count:]):
            return None
        return self.calls.add(key, self.plan(key[0], specs[:count], specs[count:], values))

    def clear(self) -> None:
        self.calls.clear()
        self.resizer.classes.clear()
        self.products.classes.clear()

    def _run_adapted(self, request: Request, operands: Sequence[Any], out: Any) -> Any:
        if isinstance(out, Intercept):
            return request, operands
        outs = _each(out)
        if adapter := adapters.hooks.adapter_for([*operands, *outs]):
            if type(out) is Outs:
                raise ArgumentTypeError(
                    "fused takes NumPy and CuPy arrays, and PyTorch tensors that need no gradient; "
                    "detach a tensor, convert another array with from_dlpack, or map fused over "
                    "Dask's blocks"
                )
            return adapter(self.run, request, operands, out)
        plain = list(map(_addressable_out, outs))
        copies = readable(operands, plain)
        target = Outs(plain) if type(out) is Outs else plain[0] if plain else None
        call, values = self.prepare(request, copies, target)
        for copy, operand in zip(copies, operands, strict=True):
            if adapters.raw(copy) is not adapters.raw(operand):
                call.keep_for_graph(copy)
        result = call.run(values, target)
        for given, written in zip(outs, plain, strict=True):
            if given is not written:
                given[...] = written
        return out if outs else result

    def prepare(
        self, request: Request, operands: Sequence[Any], out: Any
    ) -> tuple[Call, list[Any]]:
        """The call and its values. `operands` are readable, and the caller keeps them alive."""
        pairs = [READERS[type(operand)](operand) for operand in operands]
        pairs += map(read_out, _each(out))
        signatures, values = [signature for signature, _ in pairs], [value for _, value in pairs]
        key = (request, *signatures, *[None] * (len(pairs) == len(operands)))
        try:
            call = self.calls.get(key)
        except TypeError as error:
            raise ArgumentTypeError(
                f"an option has the wrong type ({error}); route, precision and mode are strings"
            ) from error
        if call is None:
            specs: list[Any] = list(map(arrays.describe, signatures))
            count = len(operands)
            call = self.calls.add(key, self.plan(request, specs[:count], specs[count:], values))
        return call, values

    def plan(
        self, request: Request, specs: list[AnySpec], outs: list[Spec], values: list[Any]
    ) -> Call:
        return self.resizer.call(request, specs, outs, values)


def _each(out: Any) -> tuple[Any, ...]:
    return () if out is None else out if type(out) is Outs else (out,)


def _addressable_out(out: Any) -> Any:
    if not isinstance(out, np.ndarray):
        return out
    if not out.flags.writeable:
        raise ArgumentError("out is read-only; pass a writeable array, or none")
    return arrays.addressable(out)


def readable(operands: Sequence[Any], outs: Sequence[Any] = ()) -> list[Any]:
    """`operands` as the readers take them. Beside GPU arrays, a 0-d host array is a number."""
    operands = [arrays.addressable(operand) for operand in operands]
    specs = [*map(arrays.spec_of, operands), *(arrays.describe(read_out(x)[0]) for x in outs)]
    if {getattr(spec, "device", backends.HOST) for spec in specs} <= {backends.HOST}:
        return operands
    return [_as_number(operand) for operand in operands]


def _as_number(operand: Any) -> Any:
    kind = arrays.kind_of_type(type(operand))
    is_number = kind is not None and not operand.ndim and kind.device_of(operand) == backends.HOST
    return arrays.to_host(operand)[()] if is_number else operand


def read_out(out: Any) -> tuple[Any, int]:
    if arrays.kind_of_type(type(out)) is None:
        raise ArgumentTypeError(f"out is a {type(out).__name__}; pass an array, or none")
    with suppress(NeedsCopy):
        if (found := READERS[type(out)](out))[0][0] is not Conjugated:
            return found
    raise ArgumentError(
        "out is a lazily conjugated or negated tensor, or a NumPy array that is unaligned or "
        "byte-swapped; pass a plain array"
    )


DEFAULT = Dispatcher()
run = DEFAULT.run
