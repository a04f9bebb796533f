"""Reads operands of any supported library. A library is touched only once its array arrives."""

import importlib
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from blasify.arrays import numpy_kind, scalars
from blasify.arrays.computed import Iota, IotaSpec, Padded
from blasify.arrays.conjugate import Conjugate
from blasify.arrays.iq import IQ
from blasify.arrays.kind import Conjugated, Kind, NeedsCopy, Padding, Signature, Spec
from blasify.arrays.scalars import ScalarSpec
from blasify.errors import ArgumentTypeError
from blasify.problems import dtypes
from blasify.problems.dtypes import DType
from blasify.problems.layout import dense_strides

Reader: TypeAlias = Callable[[Any], tuple[Signature, Any]]
AnySpec: TypeAlias = Spec | IotaSpec | ScalarSpec

WRAPPERS = IQ, Conjugate  # operands that read their `raw` array in another way
_LIBRARIES = (("cupy", "ndarray"), ("torch", "Tensor"))


def kind_of_type(cls: type) -> Kind | None:
    if issubclass(cls, np.ndarray):
        return numpy_kind.KIND
    for library, array_class in _LIBRARIES:
        if issubclass(cls, getattr(sys.modules.get(library), array_class, ())):
            kind: Kind = importlib.import_module(f"blasify.arrays.{library}_kind").KIND
            return kind
    return None


def _needs_copy(operand: Any) -> tuple[Signature, Any]:
    raise NeedsCopy


def _refuse_masked(operand: Any) -> tuple[Signature, Any]:
    raise ArgumentTypeError("a masked array would lose its mask; pass array.filled(value)")


class _Readers(dict[type, Reader]):
    def __missing__(self, cls: type) -> Reader:
        if "numpy.ma" in sys.modules and issubclass(cls, np.ma.MaskedArray):
            return _refuse_masked
        kind = kind_of_type(cls)
        is_number = issubclass(cls, np.generic)
        self[cls] = kind.reader(cls) if kind else scalars.read_numpy if is_number else _needs_copy
        return self[cls]


class _Pairs:
    """Reads an IQ as an array whose elements are pairs of integers."""

    @staticmethod
    def read(operand: IQ) -> tuple[Signature, Any]:
        raw = operand.raw
        signature, address = READERS[type(raw)](raw)
        if not _are_adjacent(describe(signature)):
            raise NeedsCopy
        pairs = _Pairs, signature, operand.swap
        return (Conjugated, pairs) if operand.conjugated else pairs, address

    @staticmethod
    def describe(signature: Signature) -> Spec:
        spec = describe(signature[1])
        assert isinstance(spec, Spec)
        return spec._replace(
            dtype=dtypes.iq_pair(spec.dtype, signature[2]),
            shape=spec.shape[:-1],
            strides=tuple(stride // 2 for stride in spec.strides[:-1]),
            writeable=False,
        )


def _read_conjugate(operand: Conjugate) -> tuple[Signature, Any]:
    signature, address = READERS[type(operand.raw)](operand.raw)
    return (Conjugated, signature), address


class _Windows:
    """Reads a Padded as its buffer and its layout."""

    @staticmethod
    def read(operand: Padded) -> tuple[Signature, Any]:
        signature, address = READERS[type(operand.memory)](operand.memory)
        return (_Windows, signature, operand.shape, operand.strides, operand.start), address

    @staticmethod
    def describe(signature: Signature) -> Spec:
        _, memory, shape, strides, start = signature
        spec = describe(memory)
        assert isinstance(spec, Spec)
        padding = Padding(start, *spec.shape)
        return spec._replace(shape=shape, strides=strides, writeable=False, padding=padding)


def _are_adjacent(raw: Any) -> bool:
    even = all(s % 2 == 0 for n, s in zip(raw.shape[:-1], raw.strides, strict=False) if n > 1)
    return 0 in raw.shape or (
        even and raw.strides[-1] == 1 and raw.residue % (2 * raw.dtype.itemsize) == 0
    )


READERS = _Readers(
    {
        bool: scalars.read_bool,
        int: scalars.read_int,
        float: scalars.read_float,
        complex: scalars.read_complex,
        IQ: _Pairs.read,
        Conjugate: _read_conjugate,
        Iota: Iota.read,
        Padded: _Windows.read,
    }
)


def describe(signature: Signature) -> AnySpec:
    spec: AnySpec = signature[0].describe(signature)
    return spec


def spec_of(operand: Any) -> AnySpec:
    return describe(READERS[type(operand)](operand)[0])


def addressable(operand: Any) -> Any:
    """`operand`, or a copy that a reader accepts: of a list, a big-endian array, planar I/Q."""
    if isinstance(operand, IQ):
        raw = addressable(operand.raw)
        spec = spec_of(raw)
        assert isinstance(spec, Spec)
        if not _are_adjacent(spec):
            order = sorted(range(len(spec.shape) - 1), key=lambda axis: -abs(spec.strides[axis]))
            strides = dense_strides(spec.shape, [*order, len(order)])
            pairs, _ = spec.kind.allocator(spec.device, spec.dtype, spec.shape, strides)()
            pairs[...] = raw
            raw = pairs
        return replace(operand, raw=raw)
    if isinstance(operand, Conjugate):
        return Conjugate(addressable(operand.raw))
    if isinstance(operand, Padded):
        memory = addressable(operand.memory)
        return operand if memory is operand.memory else replace(operand, memory=memory)
    if kind := kind_of_type(type(operand)):
        return kind.addressable(operand)
    if READERS[type(operand)] is not _needs_copy:
        return operand
    numbers: tuple[type, ...] = (int, float, complex)
    for number in numbers:
        if isinstance(operand, number):
            return number(operand)
    if isinstance(operand, list | tuple | range):
        return numpy_kind.KIND.addressable(np.asarray(operand))
    raise ArgumentTypeError(
        f"an operand is a {type(operand).__module__}.{type(operand).__name__}; pass a NumPy or "
        "CuPy array, a PyTorch tensor or a number (from_dlpack converts other arrays)"
    )


def stored_dtype(operand: Any, own: DType) -> DType:
    """Gives the dtype of an operand's views, from the one that its `raw` array has."""
    if isinstance(operand, IQ):
        own = dtypes.iq_pair(own, operand.swap)
    is_conjugated = operand.conjugated if isinstance(operand, IQ) else type(operand) is Conjugate
    return dtypes.conjugated(own) if is_conjugated else own


def is_array(value: Any) -> bool:
    return isinstance(value, WRAPPERS) or kind_of_type(type(value)) is not None


def to_host(value: Any) -> NDArray[Any]:
    """A NumPy copy of any array."""
    if isinstance(value, WRAPPERS):
        return np.asarray(replace(value, raw=to_host(value.raw)))
    kind = kind_of_type(type(value))
    return kind.to_host(value) if kind else np.array(value)
