"""A complex array, seen as its conjugate without a copy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blasify.errors import ArgumentTypeError
from blasify.problems.layout import Shape


@dataclass(frozen=True, eq=False)
class Conjugate:
    """What `conj` returns: an operand for any blasify operation, which `numpy.asarray` converts."""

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
