"""`fused`: maps with several results, normalisations, and reductions with and without reuse."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import cupy
import numpy as np

import blasify
from blasify.bench.harness import Case
from blasify.bench.peers import hand_source, noise

_ELEMENTS = 1 << 26
_CHECKED_ROWS = 64


def softmax(x: Any) -> Any:
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def layer_norm(x: Any, gain: Any, bias: Any) -> Any:
    centred = x - x.mean(-1, keepdims=True)
    return centred * (1 / np.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5)) * gain + bias


def rms_norm(x: Any, gain: Any) -> Any:
    return x * (1 / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)) * gain


def adam(p: Any, m: Any, v: Any, g: Any) -> Any:
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    return p - 1e-3 * m / (np.sqrt(v) + 1e-8), m, v


def times(a: Any, b: Any) -> Any:
    return a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real


def distances(p: Any, c: Any) -> Any:
    return ((p - c) ** 2).sum(-1)


def forces(x: Any, y: Any, z: Any, xs: Any, ys: Any, zs: Any, mass: Any) -> Any:
    dx, dy, dz = xs - x, ys - y, zs - z
    inverse = 1 / np.sqrt(dx * dx + dy * dy + dz * dz + 0.01)
    pull = mass * inverse * inverse * inverse
    return (dx * pull).sum(1), (dy * pull).sum(1), (dz * pull).sum(1)


def convolve(windows: Any, weights: Any) -> Any:
    return (windows * weights).sum((2, 3))


def cases() -> Iterator[Case]:
    yield from _maps()
    for length in (32, 128, 1000, 1023, 4096, 8191, 32768):
        x = noise((_ELEMENTS // length, length))
        gain, bias = noise((2, length))
        yield _streaming(f"softmax, rows of {length}", softmax, x)
        yield _streaming(f"layer norm, rows of {length}", layer_norm, x, gain.copy(), bias.copy())
        yield _streaming(f"RMS norm, rows of {length}", rms_norm, x, gain.copy())
    for shape, axis in [
        ((16384, 8192), 1),
        ((16384, 8192), 0),
        ((1 << 25, 3), 1),
        ((1 << 25, 4), 1),
        ((1 << 25, 3), 0),
        ((8, 1 << 24), 1),
        ((1 << 27,), 0),
        ((4096, 2, 8192, 2), (1, 3)),
    ]:
        x, where = noise(shape), f"{list(shape)} over {axis}"
        yield _streaming(f"max of abs, {where}", partial(_largest, axis), x)
        yield _streaming(f"sum of exp, {where}", partial(_exponentials, axis), x)
    yield from _with_reuse()


def _largest(axis: Any, x: Any) -> Any:
    return abs(x).max(axis)


def _exponentials(axis: Any, x: Any) -> Any:
    return np.exp(x).sum(axis)


def _streaming(name: str, function: Callable[..., Any], *arrays: Any) -> Case:
    out = blasify.fused(function, *arrays)
    return Case(
        name,
        {
            "blasify": partial(blasify.fused, function, *arrays, out=out),
            "cupy": partial(function, *arrays),
        },
        lambda: function(*(array.astype(np.float64) for array in arrays)),
        out.nbytes + sum(array.nbytes for array in arrays),
    )


def _maps() -> Iterator[Case]:
    p, m, v, g = (noise(_ELEMENTS // 2) for _ in range(4))
    v *= v
    yield Case(
        "Adam in place",
        {"blasify": lambda: blasify.fused(adam, p, m, v, g, out=(p, m, v))[0]},
        lambda: adam(*(array.astype(np.float64) for array in (p, m, v, g)))[0],
        7 * p.nbytes,
    )

    a, b = (noise((_ELEMENTS // 2,), np.complex64) for _ in range(2))
    product = cupy.empty_like(a)
    parts = product.real, product.imag

    def multiply() -> Any:
        blasify.fused(times, a, b, out=parts)
        return product

    yield Case(
        "complex product into two interleaved outs",
        {"blasify": multiply, "cupy": lambda: a * b},
        lambda: a.astype(np.complex128) * b,
        3 * a.nbytes,
    )


@cache
def _module() -> Any:
    return cupy.RawModule(code=hand_source("fused_by_hand"))


def _against_hand(
    name: str,
    function: Callable[..., Any],
    arrays: list[Any],
    out: Any,
    launch: tuple[Any, ...],
    flops: int,
) -> Case:
    """`launch` is the grid, the block, and the arguments after `out` of the kernel by hand."""
    grid, block, *rest = launch
    arguments = (out, *(np.int32(a) if isinstance(a, int) else a for a in rest))
    outs = tuple(out.T) if function is forces else out

    def by_blasify() -> Any:
        blasify.fused(function, *arrays, out=outs)
        return out

    def by_hand() -> Any:
        _module().get_function(function.__name__)(grid, block, arguments)
        return out

    def expected() -> Any:
        rows = function(*(array[:_CHECKED_ROWS].astype(np.float64) for array in arrays))
        return cupy.stack(rows, 1) if isinstance(rows, tuple) else rows

    contestants = {"blasify": by_blasify, "hand": by_hand}
    nbytes = out.nbytes + sum(a.nbytes for a in rest if not isinstance(a, int))
    return Case(
        name, contestants, expected, nbytes, flops, sample=lambda result: result[:_CHECKED_ROWS]
    )


def _with_reuse() -> Iterator[Case]:
    n, k = 8192, 64
    p, c, out = noise((n, k)), noise((n, k)), cupy.empty((n, n), np.float32)
    launch: tuple[Any, ...] = (n // 256, n), (256,), p, c, n, n, k
    name = f"squared distances, {n} x {n} x {k}"
    yield _against_hand(name, distances, [p[:, None], c[None]], out, launch, 3 * n * n * k)

    for count in (16384, 131072):
        bodies, pulls = noise((count, 4)), cupy.empty((count, 3), np.float32)
        arrays = [*bodies.T[:3, :, None], *bodies.T[:, None, :]]
        launch = (count // 256,), (256,), bodies, count
        yield _against_hand(
            f"forces on {count} bodies", forces, arrays, pulls, launch, 20 * count**2
        )

    image, weights = noise((n + 4, n + 4)), noise((5, 5))
    windows = cupy.lib.stride_tricks.as_strided(image, (n, n, 5, 5), image.strides * 2)
    launch = (n // 32, n // 8), (32, 8), image, weights, n, n
    yield _against_hand(
        f"5 x 5 convolution, {n} x {n}", convolve, [windows, weights], out, launch, 50 * n * n
    )
