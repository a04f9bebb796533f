"""How each kernel of to_rewrite.cu is launched. It needs no GPU."""

from typing import Any, NamedTuple

import numpy as np

from blasify.problems.layout import ceil_div


class Array(NamedTuple):
    size: int
    dtype: Any = np.float32


class Launch(NamedTuple):
    kernel: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    args: tuple[Any, ...]
    result: int  # the argument that is checked


def _line(kernel: str, threads: int, result: int, *args: Any) -> Launch:
    return Launch(kernel, (ceil_div(threads, 256),), (256,), args, result)


def _square(kernel: str, side: int, block: tuple[int, int], result: int, *args: Any) -> Launch:
    return Launch(kernel, (ceil_div(side, block[0]), ceil_div(side, block[1])), block, args, result)


def launches(side: int = 8192) -> list[Launch]:
    """At the default size each moves 256 MB or more, apart from the first three. `side` must be a
    multiple of 64."""
    n = side * side
    big, matrix, pairs = Array(n), Array(n // 4), Array(n // 2, np.complex64)
    half, k, i, j = side // 2, side // 128, side // 64, side // 32
    stack = Array(k * i * j), Array(k * j), Array(1), Array(i * j)
    return [
        _square("gemm", half, (16, 16), 2, matrix, matrix, matrix, half),
        _square("gemm_tiled", half, (16, 16), 2, matrix, matrix, matrix, half),
        Launch("triple_loop", (1,), (1,), (*stack, j, i, k, i), 3),
        _line("axpy", n, 1, big, big, 0.5, n),
        _line("add_by_fours", n // 4, 2, big, big, big, n // 4),
        _line("adam", n // 2, 0, *[Array(n // 2)] * 4, 1e-3, n // 2),
        _line("complex_product", n // 2, 2, pairs, pairs, pairs, n // 2),
        _line("magnitude", n // 2, 1, pairs, Array(n // 2), n // 2),
        _line("grey", 2 * n, 1, Array(6 * n, np.uint8), Array(2 * n, np.uint8), 2 * n),
        _line("channel_bias", n, 0, big, Array(256), 256, 56 * 56, n),
        _line("ramp", n, 0, big, 1e-6, n),
        Launch("transpose_tiled", (side // 32, side // 32), (32, 8), (big, big, side), 1),
        Launch("dot", (1056,), (256,), (big, big, Array(1), n), 2),
        _line("block_maxima", n + 99, 1, Array(n + 99), Array(n // 256 + 1), n + 99),
        _line("gemv_by_warps", 32 * side, 2, big, Array(side), Array(side), side, side),
        _line("column_norms", n // 256, 1, big, Array(n // 256), 256, n // 256),
        _line("softmax", n // 32, 1, big, big, n // 1024, 1024),
        _line("layer_norm", n // 32, 2, big, Array(1024), big, Array(n // 1024), n // 1024, 1024),
        _square("max_pool", side // 2, (32, 8), 1, big, Array(n // 4), side),
        _square("jacobi", side, (32, 8), 1, big, big, side),
        _square("laplacian_clamped", side, (32, 8), 1, big, big, side),
        _square("convolve_5x5", side, (32, 8), 2, big, Array(25), big, side),
        _line(
            "convolve_layer",
            n // 2,
            2,
            Array(n // 2),
            Array(64 * 64 * 9),
            Array(n // 2),
            64,
            64,
            n // 2,
        ),
        *(_line("fir", n, 2, big, Array(taps), big, taps, n) for taps in (9, 48, 511)),
        Launch("dft", (4, n // 4096), (256,), (*[Array(n // 4, np.complex64)] * 2, 1024), 1),
        _square("distances", side, (32, 8), 2, Array(32 * side), Array(32 * side), big, side, 32),
        _square("upsample", side, (32, 8), 1, Array(n // 4), big, side),
        _square("pad", side, (32, 8), 1, Array((side - 6) ** 2), big, side),
        _line("reverse", n, 1, big, big, n),
        _line("particles", n // 4, 0, Array(3 * n // 4), Array(3 * n // 4), 1e-3, n // 4),
        _square(
            "rank_8_update", side, (32, 8), 2, Array(8 * side), Array(8 * side), big, 0.5, side
        ),
        _line("planes_to_pixels", n // 4, 1, Array(3 * n // 4), Array(3 * n // 4), n // 4),
        Launch("moments", (1056,), (256,), (big, Array(2), n), 1),
    ]
