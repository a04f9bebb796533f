"""Integer I/Q samples, seen as complex64 without a copy."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blasify.arrays.computed import Iota, Padded
from blasify.errors import ArgumentError, ArgumentTypeError
from blasify.problems import dtypes
from blasify.problems.layout import Shape


@dataclass(frozen=True, eq=False)
class IQ:
    """What `iq` returns: an operand for any blasify operation, which `numpy.asarray` converts."""

    raw: Any
    swap: bool
    conjugated: bool = False

    dtype = dtypes.COMPLEX64

    @property
    def shape(self) -> Shape:
        return tuple(self.raw.shape[:-1])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return len(np.broadcast_to(False, self.shape))

    def __getitem__(self, index: Any) -> "IQ":
        """Indexes the samples, as an array's own index would."""
        index = index if isinstance(index, tuple) else (index,)
        is_open = any(part is Ellipsis for part in index)
        masks = [part for part in index if "bool" in str(getattr(part, "dtype", ""))]
        taken = sum(part is not None for part in index) - is_open + sum(x.ndim - 1 for x in masks)
        if taken > self.ndim:
            raise IndexError(
                f"the index takes {taken} axes and the samples have shape {self.shape}; for I or Q "
                "alone, index the integers that iq() was given"
            )
        return replace(self, raw=self.raw[(*index, slice(None) if is_open else ...)])

    def conj(self) -> "IQ":
        return replace(self, conjugated=not self.conjugated)

    conjugate = conj

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"iq(raw) has no {name!r}; it takes an index and conj(). Reshape or transpose `raw`, "
            "keeping its last axis, or make a complex array with elementwise(lambda v: v, iq(raw))"
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        raw = np.asarray(self.raw)
        samples = np.empty(self.shape, np.complex64)
        samples.real, samples.imag = raw[..., int(self.swap)], raw[..., int(not self.swap)]
        if self.conjugated:
            np.conjugate(samples, out=samples)
        return samples if dtype is None else samples.astype(dtype)


def iq(raw: Any, *, swap: bool = False) -> IQ:
    """Integers with a last axis of 2, seen as complex64: I then Q, or Q then I with `swap`."""
    if isinstance(raw, (Iota, Padded)):  # PyTorch 2.5 cannot compile a union
        raise ArgumentTypeError(
            "iq() got an iota or a padded view, and takes only integers in memory; make an array "
            "of it with elementwise(lambda v: v, raw)"
        )
    if not hasattr(raw, "shape"):
        if hasattr(raw, "__dlpack__") or hasattr(raw, "__cuda_array_interface__"):
            raise ArgumentTypeError(
                f"iq() got a {type(raw).__name__}, which has no shape; convert it with from_dlpack"
            )
        raw = np.asarray(raw)
    name = getattr(raw.dtype, "name", None) or str(raw.dtype).removeprefix("torch.")
    if name not in ("int8", "int16", "int32", "uint8", "uint16"):
        raise ArgumentTypeError(
            f"iq() got dtype {raw.dtype}; it takes int8, int16, int32, uint8 or uint16. Complex "
            "and real samples need no iq()"
        )
    if tuple(raw.shape[-1:]) != (2,):
        raise ArgumentError(
            f"iq() got shape {tuple(raw.shape)}, and the last axis must be 2: I and Q. For "
            "interleaved samples use iq(raw.reshape(*raw.shape[:-1], -1, 2)); if another axis "
            "holds I and Q, move it last"
        )
    return IQ(raw, bool(swap))
