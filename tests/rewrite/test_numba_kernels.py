"""Numba kernels, each against its answer in NumPy, and on a GPU against Numba too."""

import cmath
import copy
import math
import warnings

import numpy as np
import pytest

import blasify
from blasify import arrays
from blasify.lift import rewrites
from tests.rewrite.support import assert_buffers, launched
from tests.support import places

numba = pytest.importorskip("numba")
cuda = pytest.importorskip("numba.cuda")

RNG, CASES, TILE = np.random.default_rng(12), {}, 16
SQUARE = TILE, TILE


def floats(*shape, dtype="f4"):
    return RNG.uniform(-1, 1, shape).astype(dtype)


def complexes(*shape, dtype="c8"):
    return (floats(*shape) + 1j * floats(*shape)).astype(dtype)


def case(grid, block, args, answer, shared_bytes=0, calls="", **options):
    """`answer` gives the last argument from all of them. `calls` must be in the explanation."""

    def add(function):
        kernel = cuda.jit(function, **options)
        CASES[function.__name__] = kernel, grid, block, args, answer, shared_bytes, calls
        return kernel

    return add


def product_arguments(m, k, n):
    return [floats(m, k), floats(k, n), floats(m, n)]


def wide_product(a, b, _):
    return a.astype(np.result_type(a, "f8")) @ b


@case((3, 2), SQUARE, product_arguments(40, 50, 30), wide_product, calls="Gemm")
def product(a, b, c):
    i, j = cuda.grid(2)
    if i < c.shape[0] and j < c.shape[1]:
        total = 0.0
        for k in range(a.shape[1]):
            total += a[i, k] * b[k, j]
        c[i, j] = total


@case((3, 2), SQUARE, product_arguments(40, 50, 30), wide_product, calls="Gemm")
def tiled_product(a, b, c):
    left = cuda.shared.array((TILE, TILE), numba.float32)
    right = cuda.shared.array(shape=SQUARE, dtype=b.dtype)
    i, j = cuda.grid(2)
    p, q, total = cuda.threadIdx.x, cuda.threadIdx.y, 0
    for step in range(math.ceil(a.shape[1] / TILE)):
        k = step * TILE
        left[p, q] = a[i, k + q] if i < a.shape[0] and k + q < a.shape[1] else 0
        right[p, q] = b[k + p, j] if j < b.shape[1] and k + p < b.shape[0] else 0
        cuda.syncthreads()
        for k in range(TILE):
            total += left[p, k] * right[k, q]
        cuda.syncthreads()
    if i < c.shape[0] and j < c.shape[1]:
        c[i, j] = total


@case(
    (2, 2),
    SQUARE,
    [complexes(32, 20), complexes(20, 32), complexes(32, 32)],
    wide_product,
    calls="Gemm",
)
def complex_product(a, b, c):
    i, j = cuda.grid(2)
    total = c.dtype.type(0)
    for x, y in zip(a[i], b[:, j]):  # noqa: B905
        total += x * y
    c[i, j] = total


@case(
    2,
    32,
    [complexes(64, dtype="c16"), complexes(64, dtype="c16")],
    lambda x, _: np.fft.fft(x),
    calls="fft",
)
def transform(x, y):
    k = cuda.grid(1)
    if k < x.size:
        total = 0j
        for t in range(x.size):
            total += x[t] * cmath.exp(-2j * math.pi * k * t / x.size)
        y[k] = total


@case(
    2,
    32,
    [floats(64, dtype="f8"), complexes(64, dtype="c16")],
    lambda x, _: np.fft.fft(x),
    calls="fft",
)
def real_transform(x, y):
    k, total = cuda.grid(1), 0
    for t in range(len(x)):
        angle = 2 * np.pi * k * t / len(x)
        total += x[t] * complex(math.cos(angle), -math.sin(angle))
    y[k] = total


@case(
    256,
    256,
    [floats(65835), floats(300), floats(65536)],
    lambda x, h, _: np.correlate(x.astype("f8"), h),
    calls="correlate",
)
def long_filter(x, h, y):
    i, total = cuda.grid(1), 0.0
    for k in range(h.size):
        total += x[i + k] * h[k]
    y[i] = total


@case(
    2, 32, [floats(50), floats(50)], lambda x, _: np.roll(x, 1) + np.roll(x, -2) + x[-1] + x[::-1]
)
def wraps_around(x, y):
    i = cuda.grid(1)
    if i < x.size:
        y[i] = x[i - 1] + x[(i - 48) % x.size] + x[-1] + x[::-1][i]


@case(4, 64, [floats(12, 20), floats(20, 12)], lambda x, _: x.T + np.arange(12))
def divides_as_floats(x, y):
    t, width = cuda.grid(1), x.shape[1]
    row = int(t / width)
    if row < len(x):
        y[t % width, row] = x.T[t % width, row] + math.floor(t / width)


def softmax_of(x, _):
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


@cuda.jit(device=True)
def peak_and_total(row, scale=1):
    peak, total = -math.inf, 0
    for x in row:
        peak = max(peak, x)
    for x in row:
        total += math.exp(x - peak)
    return peak, total * scale


@case(1, 32, [floats(20, 70), floats(20, 70)], softmax_of)
def softmax(x, y):
    i = cuda.grid(1)
    if i >= x.shape[0]:
        return
    peak, total = peak_and_total(x[i])
    for j, value in enumerate(x[i, :]):
        y[i][j] = math.exp(value - peak) / total


@case(1, 32, [floats(200), 10, floats(20)], lambda x, n, _: x.reshape(20, n).sum(1) + x[1:40:2])
def slices(x, n, y):
    i = cuda.grid(1)
    if i < y.size:
        y[i] = x[1::2][i]
        for value in x[i * n : (i + 1) * n]:
            y[i] += value


@case(
    1,
    32,
    [floats(32, 2), floats(32, 4)],
    lambda x, _: np.c_[x[:, :1], x[:, 1:], -x[:, :1], x[:, :1]],
)
def fills(x, y):
    i = cuda.grid(1)
    first, second = x[i]
    y[i, :] = first
    y[i, 1:3] = second, -first


WEIGHTS, SIDES = np.array([1, -2, 4], "f4"), ((0, 1), (1, 0))


def stencil_of(x, y):
    inner = x[:-2, 1:-1] - 2 * x[1:-1, 1:-1] + 4 * x[2:, 1:-1] + x[1:-1, 2:] + x[2:, 1:-1]
    return np.block([[y[:1]], [y[1:-1, :1], inner, y[1:-1, -1:]], [y[-1:]]])


@case((2, 2), SQUARE, [floats(30, 20), floats(30, 20)], stencil_of)
def tables(x, y):
    weights = cuda.const.array_like(WEIGHTS)
    i, j = cuda.grid(2)
    rows, columns = x.shape
    if 0 < i < rows - 1 and 0 < j < columns - 1:
        total = 0.0
        for k in range(-1, 2):
            total += weights[k + 1] * x[i + k, j]
        for down, right in SIDES:
            total += x[i + down, j + right]
        y[i, j] = total


@case(4, 64, [floats(250), np.zeros(2, "f4")], lambda x, _: [x.max(), x.min()])
def extremes(x, y):
    if cuda.grid(1) < x.size:
        cuda.atomic.max(y, 0, x[cuda.grid(1)])
        cuda.atomic.nanmin(y, -1, x[cuda.grid(1)])


@case(2, 64, [floats(1000), floats(1, 1)], lambda x, y: y + x.sum())
def shuffles(x, y):
    total = numba.float32(0)
    for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        total += x[i]
    reach = cuda.warpsize // 2
    while reach:
        total += cuda.shfl_down_sync(0xFFFFFFFF, total, reach)
        reach //= 2
    if cuda.laneid == 0:
        cuda.atomic.add(y, (0, 0), total)


@case(4, 64, [floats(256), floats(4)], lambda x, _: x.reshape(4, 64).sum(1), 512)
def dynamic_shared(x, y):
    partial, t = cuda.shared.array(0, np.float32)[64:], cuda.threadIdx.x
    partial[t] = x[cuda.grid(1)]
    for level in range(5, -1, -1):
        cuda.syncthreads()
        if t < 2**level:
            partial[t] += partial[t + (1 << level)]
    if t == 0:
        y[cuda.blockIdx.x] = partial[0]


@case(
    1,
    32,
    [floats(32, 3), (1.5, 2), 2 + 1j, True, complexes(32)],
    lambda x, t, w, *_: (x**2).sum(1) * t[0] * t[1] * w,
)
def scalars(x, factors, weight, is_on, y):
    i, squares = cuda.grid(1), cuda.local.array(3, numba.float64)
    for k in range(3):
        squares[k] = x[i, k] ** 2
    y[i] = (
        (squares[0] + squares[1] + squares[2]) * factors[0] * factors[-1] * weight if is_on else 0
    )


@case(
    1,
    32,
    [complexes(32), complexes(32), complexes(32)],
    lambda a, b, _: a / b + a**2 + np.exp(b) + abs(a),
)
def complex_functions(a, b, y):
    i = cuda.grid(1)
    y[i] = a[i] / b[i] + a[i] ** 2 + cmath.exp(complex(b.real[i], b[i].imag)) + abs(a[i])


@case(
    1, 32, [9 * floats(32, dtype="f8"), floats(32, dtype="f8")], lambda x, _: x % 0.75 + x // -0.5
)
def divides_floats(x, y):
    y[cuda.grid(1)] = x[cuda.grid(1)] % 0.75 + x[cuda.grid(1)] // -0.5


@case(
    1, 32, [abs(floats(32)), np.zeros(32, "u1")], lambda x, _: (255.0 * x.astype("f8")).astype("u1")
)
def stores_bytes(x, y):
    y[cuda.grid(1)] = 255 * x[cuda.grid(1)]


@case(
    1,
    32,
    [np.arange(-16, 16, dtype="i4"), -5, np.zeros(32, "i8")],
    lambda x, n, _: x // n + 100 * (x % n) + np.arange(32) // n,
)
def divides_integers(x, n, y):
    i = cuda.grid(1)
    y[i] = x[i] // n + 100 * (x[i] % n) + i // n


@case(
    1,
    32,
    [np.array([1e-40, 1, 2, 3] * 8, "f4"), floats(32)],
    lambda x, _: 1.0 * (x > 1e-38),
    fastmath=True,
    lto=False,
)
def flushes(x, y):
    i = cuda.grid(1)
    y[i] = x[i] > numba.float32(0)


def test_fastmath_does_to_subnormals_what_numba_does_by_default(cupy):
    @cuda.jit(fastmath=True)
    def kernel(x, y):
        i = cuda.grid(1)
        y[i, 0], y[i, 1] = x[i] > numba.float32(0), x[i] * numba.float32(1e30)

    args = [np.array([1e-40, 1, 2, 3] * 8, "f4"), floats(32, 2)]
    with warnings.catch_warnings(action="ignore"):
        wanted, got = (on_gpu(k[1, 32], args, "numba") for k in (kernel, blasify.rewrite(kernel)))
    np.testing.assert_array_equal(got[1], wanted[1])


@pytest.mark.parametrize("name", CASES)
def test_kernel(name, library):
    kernel, grid, block, args, answer, shared_bytes, calls = CASES[name]
    rewritten = blasify.rewrite(kernel)
    if library == "numpy":
        after = launched(rewritten, grid, block, args, shared_bytes)
        assert calls in rewritten.explain(grid, block, args, shared_bytes)
    else:
        after = on_gpu(rewritten[grid, block, 0, shared_bytes], args, library)
    assert_buffers(after, args, {len(args) - 1: answer(*args)})


def on_gpu(launch, args, library):
    if library == "numba":
        put, get = cuda.to_device, lambda x: x.copy_to_host()
    else:
        put, get = places.Gpu(library).put, arrays.to_host
    given = [put(x) if isinstance(x, np.ndarray) else x for x in args]
    launch(*given)
    return [
        get(x) if isinstance(old, np.ndarray) else x for x, old in zip(given, args, strict=True)
    ]


@pytest.mark.parametrize("name", CASES)
def test_against_numba_on_its_own_arrays(name, cupy):
    kernel, grid, block, args, _, shared_bytes, _ = CASES[name]
    stream = cuda.stream()
    with warnings.catch_warnings(action="ignore"):
        wanted = on_gpu(kernel[grid, block, 0, shared_bytes], args, "numba")

    def launch(*given):
        cuda.synchronize()
        blasify.rewrite(kernel)[grid, block, stream, shared_bytes](*given)
        stream.synchronize()
        assert "compiled by Numba" in blasify.rewrite(kernel).explain(
            grid, block, given, shared_bytes
        )

    assert_buffers(on_gpu(launch, args, "numba"), args, {len(args) - 1: wanted[-1]})


@pytest.mark.parametrize("kernel", [product, tiled_product])
def test_one_analysis_serves_other_sizes(kernel, monkeypatch):
    rewritten = blasify.rewrite(kernel)
    for m, k, n in (70, 50, 40), (33, 100, 65), (64, 64, 64):
        a, b, c = args = product_arguments(m, k, n)
        rewritten[(-(-m // TILE), -(-n // TILE)), SQUARE](*args)
        np.testing.assert_allclose(c, wide_product(a, b, c), rtol=1e-7)  # float32's last bit
        monkeypatch.setattr(rewrites, "rewrite_for", None)


def test_any_strides(library):
    a, b, c = floats(50, 40), floats(100, 60), floats(40, 90)

    def launch(a, b, c):
        backwards = slice(None, None, 2 if library == "torch" else -2)
        blasify.rewrite(product)[(3, 2), SQUARE](a.T, b[backwards, ::2], c[:, ::3])

    wanted = c.copy()
    wanted[:, ::3] = a.T @ b[:: 2 if library == "torch" else -2, ::2]
    after = copy.deepcopy([a, b, c])
    if library == "numpy":
        launch(*after)
    else:
        after = on_gpu(launch, after, library)
    assert_buffers(after, [a, b, c], {2: wanted})
