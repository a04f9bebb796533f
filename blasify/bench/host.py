"""The CPU backend beside NumPy and SciPy."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.signal

import blasify
from blasify import reference
from blasify.bench.harness import Case

_CONTRACTIONS: dict[str, list[tuple[int, ...]]] = {
    "ij,jk->ik": [(2048, 2048)] * 2,
    "bij,bjk->bik": [(64, 256, 256)] * 2,
    "ij,j->i": [(8192, 4096), (4096,)],
    "nc,nc->n": [(1 << 23, 2)] * 2,
    "ijk->j": [(300, 300, 300)],
    "kij,kj->ij": [(128, 256, 1024), (128, 1024)],
    "adb,cd->cba": [(256, 256, 256), (24, 256)],
    "dca,cbd->ba": [(192, 192, 192)] * 2,
    "fbea,ecfd->dcba": [(40, 40, 40, 40)] * 2,
    "aged,cbfg->fedcba": [(16, 24, 16, 16), (16, 16, 16, 24)],
    "ij,jk,kl->il": [(1024, 2048), (2048, 256), (256, 2048)],
}


def cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    for subscripts, shapes in _CONTRACTIONS.items():
        arguments: tuple[Any, ...] = (
            subscripts,
            *(rng.standard_normal(shape, np.float32) for shape in shapes),
        )
        by_numpy = partial(np.einsum, *arguments, optimize=True)
        contestants = {
            "blasify": partial(blasify.einsum, *arguments),
            "numpy": by_numpy,
            "numpy, C order": partial(by_numpy, order="C"),
        }
        yield Case(subscripts, contestants, partial(reference.einsum, *arguments), tolerance=2e-4)
    for shape, taps, mode in [
        ((512, 9000), 1000, "valid"),
        ((4096, 1024), 100, "same"),
        ((1, 1 << 22), 64, "full"),
    ]:
        x, replica = (
            rng.standard_normal((rows, 2 * count), np.float32).view(np.complex64)
            for rows, count in (shape, (1, taps))
        )
        filters = {
            "blasify": partial(blasify.pulse_compress, x, replica, mode=mode),
            "scipy": partial(scipy.signal.fftconvolve, x, replica[:, ::-1].conj(), mode, axes=1),
        }
        name = f"pulse_compress {shape[0]} x {shape[1]}, replica {taps}, {mode}"
        yield Case(name, filters, partial(reference.pulse_compress, x, replica, mode=mode))
