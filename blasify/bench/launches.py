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


def line(kernel: str, threads: int, result: int, *args: Any) -> Launch:
    return Launch(kernel, (ceil_div(threads, 256),), (256,), args, result)


def square(kernel: str, side: int, block: tuple[int, int], result: int, *args: Any) -> Launch:
    return Launch(kernel, (ceil_div(side, block[0]), ceil_div(side, block[1])), block, args, result)


def launches(side: int = 8192) -> list[Launch]:
    """At the default size each moves 256 MB or more, apart from the first three. `side` must be a
    multiple of 64."""
    n = side * side
    big, matrix, pairs = Array(n), Array(n // 4), Array(n // 2, np.complex64)
    half, k, i, j = side // 2, side // 128, side // 64, side // 32
    stack = Array(k * i * j), Array(k * j), Array(1), Array(i * j)
    return [
        square("gemm", half, (16, 16), 2, matrix, matrix, matrix, half),
        square("gemm_tiled", half, (16, 16), 2, matrix, matrix, matrix, half),
        Launch("triple_loop", (1,), (1,), (*stack, j, i, k, i), 3),
        line("axpy", n, 1, big, big, 0.5, n),
        line("add_by_fours", n // 4, 2, big, big, big, n // 4),
        line("adam", n // 2, 0, *[Array(n // 2)] * 4, 1e-3, n // 2),
        line("complex_product", n // 2, 2, pairs, pairs, pairs, n // 2),
        line("magnitude", n // 2, 1, pairs, Array(n // 2), n // 2),
        line("grey", 2 * n, 1, Array(6 * n, np.uint8), Array(2 * n, np.uint8), 2 * n),
        line("channel_bias", n, 0, big, Array(256), 256, 56 * 56, n),
        line("ramp", n, 0, big, 1e-6, n),
        Launch("transpose_tiled", (side // 32, side // 32), (32, 8), (big, big, side), 1),
        Launch("dot", (1056,), (256,), (big, big, Array(1), n), 2),
        line("block_maxima", n + 99, 1, Array(n + 99), Array(n // 256 + 1), n + 99),
        line("gemv_by_warps", 32 * side, 2, big, Array(side), Array(side), side, side),
        line("column_norms", n // 256, 1, big, Array(n // 256), 256, n // 256),
        line("softmax", n // 32, 1, big, big, n // 1024, 1024),
        line("layer_norm", n // 32, 2, big, Array(1024), big, Array(n // 1024), n // 1024, 1024),
        square("max_pool", side // 2, (32, 8), 1, big, Array(n // 4), side),
        square("jacobi", side, (32, 8), 1, big, big, side),
        square("laplacian_clamped", side, (32, 8), 1, big, big, side),
        square("convolve_5x5", side, (32, 8), 2, big, Array(25), big, side),
        line(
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
        *(line("fir", n, 2, big, Array(taps), big, taps, n) for taps in (9, 48, 511)),
        Launch("dft", (4, n // 4096), (256,), (*[Array(n // 4, np.complex64)] * 2, 1024), 1),
        square("distances", side, (32, 8), 2, Array(32 * side), Array(32 * side), big, side, 32),
        square("upsample", side, (32, 8), 1, Array(n // 4), big, side),
        square("pad", side, (32, 8), 1, Array((side - 6) ** 2), big, side),
        line("reverse", n, 1, big, big, n),
        line("particles", n // 4, 0, Array(3 * n // 4), Array(3 * n // 4), 1e-3, n // 4),
        square("rank_8_update", side, (32, 8), 2, Array(8 * side), Array(8 * side), big, 0.5, side),
        line("planes_to_pixels", n // 4, 1, Array(3 * n // 4), Array(3 * n // 4), n // 4),
        Launch("moments", (1056,), (256,), (big, Array(2), n), 1),
    ]
