"""A complex array, seen as its conjugate without a copy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from blasify.errors import ArgumentTypeError
from blasify.problems.layout import Shape
from blasify.problems.tracing import Traced


@dataclass(frozen=True, eq=False)
class Conjugate(NDArrayOperatorsMixin):
    """What `conj` returns: an operand for any blasify operation, which `numpy.asarray` converts.

    Arithmetic outside blasify is that of the array's own library, on a conjugated copy.
    """

    raw: Any

    @property
    def dtype(self) -> Any:
        return self.raw.dtype

    @property
    def shape(self) -> Shape:
        return tuple(self.raw.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> "Conjugate":
        return Conjugate(self.raw.T)

    @property
    def real(self) -> Any:
        return self.raw.real

    @property
    def imag(self) -> Any:
        return -self.raw.imag

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        is_written = any(isinstance(x, Conjugate) for x in options.get("out", ()))
        if is_written or any(isinstance(x, Traced) for x in inputs):
            return NotImplemented
        plain = (x.raw.conj() if isinstance(x, Conjugate) else x for x in inputs)
        return getattr(ufunc, method)(*plain, **options)

    def __len__(self) -> int:
        return len(self.raw)

    def __getitem__(self, index: Any) -> Any:
        return conj(self.raw[index])

    def conj(self) -> Any:
        return self.raw

    conjugate = conj

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(np.conjugate(np.asarray(self.raw)), dtype)


def conj(x: Any) -> Any:
    """The complex conjugate of `x`, as an operand that is read from the memory of `x`.

    A real array is returned as it is. PyTorch's and Dask's own conjugates are lazy, and are used.
    """
    if isinstance(x, (list, tuple)):  # PyTorch 2.5 cannot compile a union
        x = np.asarray(x)
    kind = getattr(getattr(x, "dtype", None), "kind", None)
    if kind is not None and kind != "c":
        return x
    if kind and hasattr(x, "flags") and not isinstance(x, np.generic):  # NumPy's or CuPy's
        return Conjugate(x)
    for name in ("conj", "conjugate"):
        if hasattr(x, name):
            return getattr(x, name)()
    raise ArgumentTypeError(
        f"conj() got a {type(x).__name__}; pass an array or a number, or convert it with "
        "from_dlpack. For a padded view, call numpy.conj inside the function"
    )
