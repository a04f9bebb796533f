"""The five forum kernels, with their own parameters, on flat buffers.

A buffer is a 1-D array, or a C-contiguous one of any shape. It may be longer than the sizes need,
and the rest of it is left alone. docs/kernels.md says where each differs from its post.
"""

import math
from operator import index
from typing import Any

import numpy as np

from blasify import arrays
from blasify.arrays.iq import iq
from blasify.errors import ArgumentError, ArgumentTypeError
from blasify.operations import contraction, elementwise, filtering
from blasify.problems import dtypes
from blasify.problems.layout import Shape, dense_strides

__all__ = [
    "abs_complex",
    "add_ints",
    "ceil_tensor",
    "leaky_triple_loop",
    "unpack_pulse_compress_transpose",
]

_FLOATS = ("float16", "bfloat16", "float32", "float64")
_COMPLEX = ("complex64", "complex128")


def _sizes(**sizes: Any) -> list[int]:
    for name, size in sizes.items():
        if not hasattr(size, "__index__"):
            raise ArgumentTypeError(f"{name} is {size!r}; a size must be an integer")
        if index(size) < 0:
            raise ArgumentError(f"{name} is {size}; a size must be 0 or more")
    return [index(size) for size in sizes.values()]


def _dtype_name(buffer: Any) -> str:
    return str(getattr(buffer.dtype, "name", buffer.dtype)).removeprefix("torch.")


def _view(
    name: str, buffer: Any, allowed: tuple[str, ...], shape: Shape, strides: Shape | None = None
) -> Any:
    """The kernel's indexing of `buffer`, as a view."""
    kind = arrays.kind_of_type(type(buffer))
    if kind is None:
        raise ArgumentTypeError(
            f"{name} is a {type(buffer).__name__}; pass a NumPy, CuPy or PyTorch array"
        )
    if _dtype_name(buffer) not in allowed:
        raise ArgumentTypeError(
            f"{name} has dtype {buffer.dtype}; it must be {' or '.join(allowed)}"
        )
    if buffer.ndim != 1:
        if not kind.is_contiguous(buffer):
            raise ArgumentError(
                f"{name} has shape {tuple(buffer.shape)} and is not C-contiguous, so it is not a "
                "flat buffer; make it contiguous, or use the named operation"
            )
        buffer = buffer.reshape(-1)
    strides = dense_strides(shape) if strides is None else strides
    needed = 0 if 0 in shape else 1 + sum((n - 1) * s for n, s in zip(shape, strides, strict=True))
    if len(buffer) < needed:
        raise ArgumentError(
            f"{name} has {len(buffer)} elements and these sizes reach {needed}; pass a longer "
            "buffer, or smaller sizes"
        )
    return kind.strided(buffer, shape, strides)


def ceil_tensor(input: Any) -> Any:
    """A new array that holds the ceiling of `input`, which may have any strides."""
    return elementwise.ceil(input)


def leaky_triple_loop(
    A: Any, B: Any, C: Any, D: Any, sz1: int, sz2: int, sz3: int, sz4: int
) -> None:
    """D[i*sz1 + j] = the sum over k of A[(k*sz4 + i)*sz1 + j] * B[k*sz1 + j].

    i < sz2, j < sz1 and k < sz3. A negative sum is multiplied by C[0].
    `C` is read on the device, or may be a number.
    """
    sz1, sz2, sz3, sz4 = _sizes(sz1=sz1, sz2=sz2, sz3=sz3, sz4=sz4)
    a = _view("A", A, _FLOATS, (sz3, sz2, sz1), (sz4 * sz1, sz1, 1))
    same = (_dtype_name(A),)
    b = _view("B", B, same, (sz3, sz1))
    slope = float(C) if isinstance(C, int | float | np.number) else _view("C", C, same, (1,))
    d = _view("D", D, same, (sz2, sz1))
    contraction.leaky_contract(a, b, slope, out=d)


def add_ints(d_in: Any, d_in1: Any, d_out: Any, N: int) -> None:
    """d_out[i] = d_in[i] + d_in1[i] for i < N. The buffers share any numeric dtype."""
    shape = tuple(_sizes(N=N))
    x = _view("d_in", d_in, tuple(name for name in dtypes.SUPPORTED if name != "bool"), shape)
    same = (_dtype_name(d_in),)
    elementwise.add(x, _view("d_in1", d_in1, same, shape), out=_view("d_out", d_out, same, shape))


def abs_complex(A: Any, B: Any, width: int) -> None:
    """A = |B| for an image whose rows have `width` elements. `B` holds a whole number of rows."""
    (width,) = _sizes(width=width)
    count = math.prod(getattr(B, "shape", ()))
    b = _view("B", B, _COMPLEX, (count,))
    if count % width if width else count:
        raise ArgumentError(
            f"B has {count} elements, which is not a whole number of rows of width {width}; "
            "slice B to the image, or correct the width"
        )
    real = dtypes.real_part(dtypes.SUPPORTED[_dtype_name(B)])
    elementwise.abs(b, out=_view("A", A, (real.name,), (count,)))


def unpack_pulse_compress_transpose(
    src: Any, dest: Any, nx: int, nz: int, ny: int, vector: Any
) -> None:
    """int16 I/Q [ny, nx, nz] to complex64 [nz, nx, ny]: FFT, times `vector`, unscaled inverse."""
    nx, nz, ny = _sizes(nx=nx, nz=nz, ny=ny)
    filtering.fft_filter(
        iq(_view("src", src, ("int16",), (ny, nx, nz, 2))),
        _view("vector", vector, ("complex64",), (nx,)),
        axis=1,
        scale=nx,
        transpose=(2, 1, 0),
        out=_view("dest", dest, ("complex64",), (nz, nx, ny)),
    )
