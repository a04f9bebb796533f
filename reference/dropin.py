"""The forum kernels, indexed as their posts index them."""

from typing import Any

import numpy as np

from .filtering import fft_filter, iq


def _flat(buffer: Any) -> Any:
    return np.asarray(buffer).reshape(-1)


def ceil_tensor(input: Any) -> Any:
    return np.ceil(np.asarray(input))


def leaky_triple_loop(
    A: Any, B: Any, C: Any, D: Any, sz1: int, sz2: int, sz3: int, sz4: int
) -> None:
    a, b = _flat(A), _flat(B)
    i, j = np.ogrid[:sz2, :sz1]
    sums = np.zeros((sz2, sz1))
    with np.errstate(all="ignore"):
        for k in range(sz3):
            sums += a[(k * sz4 + i) * sz1 + j].astype(float) * b[k * sz1 + j].astype(float)
        _flat(D)[i * sz1 + j] = np.where(sums < 0, sums * float(_flat(C)[0]), sums)


def add_ints(d_in: Any, d_in1: Any, d_out: Any, N: int) -> None:
    _flat(d_out)[:N] = _flat(d_in)[:N] + _flat(d_in1)[:N]


def abs_complex(A: Any, B: Any, width: int) -> None:
    _flat(A)[: _flat(B).size] = np.abs(_flat(B))


def unpack_pulse_compress_transpose(
    src: Any, dest: Any, nx: int, nz: int, ny: int, vector: Any
) -> None:
    x = iq(_flat(src)[: ny * nx * nz * 2].reshape(ny, nx, nz, 2))
    result = fft_filter(x, _flat(vector)[:nx], axis=1, scale=nx, transpose=(2, 1, 0))
    _flat(dest)[: result.size] = result.reshape(-1)
