"""The kernels of experts.cu, each with the call that an expert would make. It needs no GPU."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import blasify
from blasify.bench.launches import Launch, line, square
from blasify.problems.layout import ceil_div


class Expert(NamedTuple):
    launch: Launch  # its arrays are NumPy's
    routine: str
    call: Any  # takes the launch's arguments, as tensors, and gives the result
    tolerance: float = 1e-3


def experts(scale: int = 1) -> Iterator[Expert]:
    """Most extents are divided by `scale`, a power of two up to 32."""
    import torch

    rng = np.random.default_rng(0)

    def real(*shape: int) -> Any:
        return rng.standard_normal(shape, np.float32)

    def pairs(*shape: int) -> Any:
        return real(*shape, 2).view(np.complex64)[..., 0]

    def whole(dtype: Any, *shape: int) -> Any:
        return rng.integers(-8, 8, shape, np.int8).astype(dtype)

    def out(*shape: int, dtype: Any = np.float32) -> Any:
        return np.zeros(shape, dtype)

    def plane(kernel: str, side: int, result: int, *args: Any) -> Launch:
        return square(kernel, side, (16, 16), result, *args)

    n, half = 4096 // scale, 2048 // scale
    yield Expert(
        plane("half_gemm", n, 2, *real(2, n, n).astype(np.float16), out(n, n), n),
        "cuBLAS",
        lambda a, b, *_: blasify.einsum("ik,kj->ij", a, b, dtype="float32"),
    )
    yield Expert(
        plane("int8_gemm", n, 2, *whole(np.int8, 2, n, n), out(n, n, dtype=np.int32), n),
        "cuBLAS",
        lambda a, b, *_: torch._int_mm(a, b.T),
    )
    yield Expert(
        plane("complex_gemm", half, 2, *pairs(3, half, half), half),
        "cgemm",
        lambda a, b, *_: a @ b,
    )
    yield Expert(
        plane("lower_gram", n, 1, real(n, half), out(n, n), n, half),
        "syrk",
        lambda a, *_: blasify.einsum("ik,jk->ij", a, a).tril_(),
    )
    yield Expert(
        plane("triangular_product", n, 2, *real(3, n, n), n),
        "a mask, then GEMM",
        lambda a, b, *_: a.tril() @ b,
    )

    heads, length = 32 // scale, 1024 // scale
    q, k, v, result = real(4, heads, length, 64)
    args: tuple[Any, ...] = q, k, v, out(heads, length, length), result, length, 64
    yield Expert(
        Launch("attention", (ceil_div(length, 128), heads), (128,), args, 4),
        "two GEMMs and a softmax",
        lambda q, k, v, *_: torch.softmax((q / 8) @ k.mT, -1) @ v,
    )
    yield Expert(
        plane("blur", n, 2, real(n, n), real(31, 31), out(n, n), n, 15),
        "correlate",
        lambda image, weights, *_: blasify.correlate(image, weights, "same"),
    )

    lines, length, taps = 2048 // scale**2, 8192, 512
    args = pairs(lines, length), pairs(taps), pairs(lines, length), length, taps
    yield Expert(
        Launch("matched_filter", (length // 256, lines), (256,), args, 2),
        "pulse_compress",
        lambda x, replica, *_: blasify.pulse_compress(x, replica, mode="aligned"),
    )
    side = 256 // scale
    yield Expert(
        plane("plane_dft", side, 1, *pairs(2, side, side), side),
        "cuFFT",
        lambda x, *_: torch.fft.fft2(x),
        tolerance=1e-2,  # the original's angles are rounded
    )

    def by_cudnn(x: Any, w: Any, *_: Any) -> Any:
        with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
            return torch.nn.functional.conv2d(x, w, padding=1)

    images, ins, maps, side = 32 // scale, 64 // scale, 128 // min(scale, 8), 56
    arrays = real(images, ins, side, side), real(maps, ins, 3, 3), out(images, maps, side, side)
    grid = ceil_div(side * side, 256), maps, images
    yield Expert(Launch("layer", grid, (256,), (*arrays, ins, maps, side), 2), "cuDNN", by_cudnn)

    matrix = real(half, half) / half + np.eye(half, dtype=np.float32)
    yield Expert(
        line("substitution", n, 2, matrix, real(half, n), out(half, n), half, n),
        "trsm",
        lambda a, b, *_: torch.linalg.solve_triangular(a, b, upper=False),
    )

    # Whole numbers, so that both forms of the distance are exact, and agree on the nearest.
    points, count = (1 << 18) // scale**2, 128 if scale > 1 else 512
    arrays = whole(np.float32, points, 64), whole(np.float32, count, 64), out(points, dtype="i4")
    yield Expert(
        line("nearest", points, 2, *arrays, points, count, 64),
        "distances by GEMM, then argmin",
        lambda x, c, *_: torch.addmm((c * c).sum(1), x, c.T, alpha=-2).argmin(1),
    )
    yield Expert(
        line("running_sums", n, 1, real(n, 4 * n), out(n, 4 * n), n, 4 * n),
        "torch.cumsum",
        lambda x, *_: x.cumsum(1),
    )
    yield Expert(
        line("one_pole", n, 1, real(n, 4 * n), out(n, 4 * n), 0.875, n, 4 * n),
        "recurrence",
        lambda x, _, keep, *__: blasify.recurrence(keep, x),
    )
