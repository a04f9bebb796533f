"""`fused` against NumPy: results, reductions, layouts and overlaps."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import blasify
from blasify import reference
from blasify.backends.cuda.kernels import source
from blasify.operations import dispatch
from blasify.problems import dtypes
from blasify.routes import sweep, sweep_schedule
from tests.support.places import assert_agrees, get, poisoned, random


def softmax(axis):
    def function(x):
        e = np.exp(x - x.max(axis, keepdims=True))
        return e / e.sum(axis, keepdims=True)

    return function


def layer_norm(x, gain, bias):
    mean = x.mean(-1, keepdims=True)
    scale = 1 / np.sqrt(((x - mean) ** 2).mean(-1, keepdims=True) + 1e-5)
    return (x - mean) * scale * gain + bias, mean, scale


def adam(p, m, v, g, rate, beta):
    m = beta * m + (1 - beta) * g
    v = beta * v + (1 - beta) * g * g
    return p - rate * m / (np.sqrt(v) + 1e-8), m, v


def several(value):
    return value if isinstance(value, tuple) else (value,)


def check(place, function, *operands, outs=None):
    """`outs` are host arrays, which may overlap the operands."""
    expected = several(reference.fused(function, *operands))
    out = outs and tuple(map(place.put, outs))
    results = several(blasify.fused(function, *map(place.put, operands), out=out))
    assert len(results) == len(expected)
    for actual, wanted in zip(results, expected, strict=True):
        assert_agrees(actual, wanted)
    return results


def last_workspace_bytes():
    call = dispatch.DEFAULT.calls.values()[-1]
    return max(solution.plan.workspace_bytes for solution in call._by_task.values())


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        *(((rows, n), -1) for rows, n in [(700, 3), (300, 4), (70, 32), (9, 127), (5, 1000)]),
        *(((rows, n), -1) for rows, n in [(3, 4099), (2, 32768), (2, 70001)]),
        ((37, 260), 0),
        ((3000, 12), 0),
        ((5, 33, 7), 1),
        ((6, 5, 8), (0, 2)),
        ((50, 41), None),
    ],
)
def test_softmax(place, rng, shape, axis):
    check(place, softmax(axis), random(rng, shape))


@pytest.mark.parametrize("edge", [16, 32, 64, 128, 256, 512, 2048, 8192, 16384, 32768])
@pytest.mark.parametrize("axis", [0, 1])
def test_lengths_on_both_sides_of_a_change_of_kernel(place, rng, edge, axis):
    def function(x):
        lowered = x - x.max(axis, keepdims=True)
        return lowered - lowered.sum(axis, keepdims=True)

    for n in (edge - 1, edge, edge + 1, edge + 2, edge + 4):
        shape = (max(9000 // edge, 2), n)
        x = rng.integers(-9, -1, shape if axis else shape[::-1]).astype(np.float32)
        assert np.array_equal(get(blasify.fused(function, place.put(x))), function(x))


@pytest.mark.parametrize("n", [5, 768, 5001])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_layer_norm_with_its_statistics(place, rng, n, dtype):
    operands = [random(rng, shape, dtype) for shape in [(7, n), (n,), (n,)]]
    check(place, layer_norm, *operands)


@pytest.mark.parametrize("dtype", dtypes.SUPPORTED)
@pytest.mark.parametrize("axis", [0, 1])
def test_every_reduction_on_every_dtype(place, rng, dtype, axis):
    def function(x):
        sums = x.sum(axis), np.sum(x, axis, np.complex128 if "complex" in dtype else np.float64)
        if "complex" in dtype:
            return *sums, x.mean(axis)
        extremes = x.max(axis), np.min(x, axis), np.fmax.reduce(x, axis), np.fmin.reduce(x, axis)
        return *sums, *extremes, np.mean(x, axis=axis), (x > 0).sum(axis, dtype=np.uint8)

    check(place, function, random(rng, (37, 72), dtype))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "float16", "float64"])
def test_products(place, rng, dtype):
    check(place, lambda x: (x.prod(1), np.prod(x, 1, dtype)), random(rng, (40, 6), dtype))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_nan_and_infinity(place, rng, dtype):
    x = random(rng, (6, 200), dtype)
    x[0, 77], x[1], x[2], x[3], x[4, 199] = np.nan, np.nan, -np.inf, np.inf, np.nan

    def function(x):
        return x.max(1), x.min(1), np.fmax.reduce(x, 1), np.fmin.reduce(x, axis=1), x.sum(1)

    check(place, function, x)


def test_shapes_and_dtypes_are_numpys(place, rng):
    x, w, r = random(rng, (4, 5, 6), "int16"), random(rng, (5, 6)), random(rng, (4, 1, 1))
    for function in [
        lambda x, w, r: (x.sum((1, 2)), w.sum(), w / w.sum(), r * 2, x + r, 1.5),
        lambda x, w, r: ((w.imag + 1).sum(),),
        lambda x, w, r: (x - x.mean(0), x.max(0) * w, r.sum(0)),
        lambda x, w, r: (r.sum(-1), x.sum(()), np.add.reduce(x), x.min(0, keepdims=True)),
        lambda x, w, r: (r + x.sum((1, 2), keepdims=True), w * 2),
    ]:
        results = check(place, function, x, w, r)
        for actual, wanted in zip(results, function(x, w, r), strict=True):
            assert (get(actual).shape, get(actual).dtype) == (
                np.shape(wanted),
                np.array(wanted).dtype,
            )


def test_a_result_that_has_only_some_of_the_reduced_axes(place, rng):
    x, w = random(rng, (9, 5, 8)), random(rng, (9, 1, 8))
    check(place, lambda x, w: w * x.max((1, 2), keepdims=True), x, w, outs=(w,))


def test_empty_arrays(place, rng):
    x, b = random(rng, (3, 0)), random(rng, (3, 1))
    check(place, lambda x, b: (x.sum(1), x.prod(1), x.mean(1), x + b, b * 2), x, b)
    check(place, lambda x: x.max(0), x)


def test_python_numbers_stay_weak_and_changed_ones_are_seen(place, rng):
    x = random(rng, (8, 9))
    for rate in (0.25, 0.5):
        (result,) = check(place, lambda x, rate: ((1 - rate) * x).sum(0), x, rate)
        assert get(result).dtype == np.float32


@pytest.mark.parametrize("n", [1, 1001, 40000])
def test_adam_in_place_takes_no_copy(place, rng, n):
    p, m, g = (random(rng, n) for _ in range(3))
    v = random(rng, n) ** 2
    check(place, adam, p, m, v, g, 0.01, 0.9, outs=(p, m, v))
    assert last_workspace_bytes() == 0


def test_interleaved_outs_take_no_copy(place, rng):
    z, w = random(rng, (3001, 2)), random(rng, 3001, "complex64")

    def times(re, im, w):
        return re * w.real - im * w.imag, re * w.imag + im * w.real

    check(place, times, z[:, 0], z[:, 1], w, outs=(z[:, 0], z[:, 1]))
    assert last_workspace_bytes() == 0
    x = random(rng, (50, 24))
    check(
        place, lambda a: (a + 1, a - a.max(1, keepdims=True)), x[:, :8], outs=(x[:, 8:16], x[:, :8])
    )
    assert last_workspace_bytes() == 0


@pytest.mark.parametrize("n", [3, 100, 40000])
def test_rows_and_totals_in_place(place, rng, n):
    x, total = random(rng, (5, n)), random(rng, (5, 1))

    def function(x, total):
        return x * total - x.max(1, keepdims=True), total + (x * x).sum(1, keepdims=True)

    check(place, function, x, total, outs=(x, total))


def test_other_overlaps_are_as_if_all_were_read_first(place, rng):
    x = random(rng, 5001)
    check(place, lambda a, b: (a + b, a.sum()), x[:-1], x[1:], outs=(x[1:], x[0, ...]))
    x = random(rng, (70, 70))
    check(place, softmax(1), x, outs=(x.T,))
    x, b = random(rng, (600, 8)), random(rng, (1, 8))
    check(place, lambda x, b: (x + b, b * 2), x, b, outs=(x, b))
    x = random(rng, (600, 8))
    check(place, lambda x, first: x / first, x, x[:, :1], outs=(x,))
    x, y = random(rng, 900), random(rng, 900)
    check(place, lambda x, y: (y, x), x, y, outs=(x, y))


@pytest.mark.parametrize(("n", "m", "k"), [(70, 132, 20), (33, 45, 7), (260, 5, 16), (64, 256, 64)])
def test_squared_distances(place, rng, n, m, k, monkeypatch):
    monkeypatch.setattr(sweep, "PACKING_TERMS", 0)
    p, c = random(rng, (n, 1, k)), random(rng, (1, m, k))
    check(place, lambda p, c: ((p - c) ** 2).sum(-1), p, c)


@pytest.mark.parametrize("n", [77, 600])
def test_n_body(place, rng, n, monkeypatch):
    monkeypatch.setattr(sweep, "PACKING_TERMS", 100_000)

    def forces(x, y, z, xs, ys, zs, mass):
        dx, dy, dz = xs - x, ys - y, zs - z
        inverse = 1 / np.sqrt(dx * dx + dy * dy + dz * dz + 0.1)
        pull = mass * inverse * inverse * inverse
        return tuple((d * pull).sum(1, keepdims=True) for d in (dx, dy, dz))

    bodies, out = random(rng, (n, 4)), poisoned((n, 3), "float32")
    own = [bodies[:, None, axis] for axis in range(3)]
    others = [bodies[None, :, axis] for axis in range(4)]
    check(place, forces, *own, *others, outs=tuple(out[:, None, axis] for axis in range(3)))


def test_windows(place, rng):
    image, weights = random(rng, (45, 140)), random(rng, (5, 5))
    windows = sliding_window_view(image, (5, 5))
    check(place, lambda x, w: (x * w).sum((2, 3)), windows, weights)
    check(place, lambda x: x.max((1, 3)), image[:44].reshape(22, 2, 70, 2))


@pytest.mark.parametrize("shape", [(300001,), (3, 100000), (100000, 3), (20000, 16)])
def test_long_reductions_repeat_bit_for_bit(place, rng, shape):
    x, axis = random(rng, shape), int(np.argmax(shape))

    def function(x):
        return np.sqrt((x * x).sum(axis)), abs(x).max(axis), (x > 0).sum(axis)

    first, second = check(place, function, x), check(place, function, x)
    assert all(get(a).tobytes() == get(b).tobytes() for a, b in zip(first, second, strict=True))


def test_halves_accumulate_in_float32(place):
    check(place, lambda x: (x.sum(0), x.mean(0)), np.ones((5000, 2), np.float16))


def test_a_long_sum_stays_accurate(place):
    terms = np.broadcast_to(np.float32(0.1), (2, 3_000_000))
    check(place, lambda x: x.sum(1), terms)


def test_billions_of_terms(cupy):
    n = 2**31 + 4
    x = cupy.ones(n, np.uint8)
    x[-1] = 9
    total, top, tenths = blasify.fused(lambda x: (x.sum(), x.max(), (x * np.float32(0.1)).sum()), x)
    assert (int(total), int(top)) == (n + 8, 9)
    assert float(tenths) == pytest.approx(0.1 * n, rel=1e-5)
    blasify.fused(lambda x: x.max(1, keepdims=True) - x, x.reshape(-1, 4), out=x.reshape(-1, 4))
    assert x[-5:].tolist() == [0, 8, 8, 8, 0]


def test_operators_keep_numpys_dtypes(place, rng):
    def function(*arrays):
        return tuple(result for x in arrays for result in (x**2, 1 / x, 1.0 / x))

    arrays = [
        random(rng, 9, dtype) for dtype in ("bool", "int8", "float16", "float32", "complex64")
    ]
    with np.errstate(all="ignore"):
        expected = function(*arrays)
    for actual, wanted in zip(
        blasify.fused(function, *map(place.put, arrays)), expected, strict=True
    ):
        assert_agrees(actual, wanted)


def test_the_least_short_integer_wraps_before_it_is_widened(place):
    def function(x, y):
        return abs(x).sum(), (-x).sum(), (y - (y + x)).astype(np.int32), -x < y

    x = np.array([-32768, 5, -7], np.int16)
    check(place, function, x, np.ones_like(x))
    assert get(blasify.elementwise(lambda x: abs(x).astype(np.int64), place.put(x)))[0] == -32768


def scattered(rng, shape, dtype, is_out=False):
    """An array with its axes in any order, with gaps, offsets and, in inputs, other directions."""
    order = rng.permutation(len(shape)) if rng.random() < 0.4 else np.arange(len(shape))
    steps = rng.choice([1, 1, 1, 1, 2] + [-1] * (not is_out), len(shape))
    starts = rng.choice([0, 0, 0, 1], len(shape))
    room = [shape[axis] * abs(steps[axis]) + starts[axis] for axis in order]
    whole = (poisoned(room, dtype) if is_out else random(rng, room, dtype)).transpose(
        order.argsort()
    )
    return whole[tuple(slice(start, None) for start in starts)][
        tuple(slice(None, None, step) for step in steps)
    ]


@pytest.mark.parametrize("seed", range(36))
def test_any_layout(place, seed, monkeypatch):
    if seed % 2:  # small arrays then get the schedules of large ones
        monkeypatch.setattr(sweep_schedule, "WANTED_THREADS", 0.01)
        monkeypatch.setattr(sweep, "PACKING_TERMS", 0)
    if seed % 5 == 0:  # and the 64-bit indices of huge ones
        monkeypatch.setattr(source, "_NARROW_LIMIT", 0)
    rng = np.random.default_rng(seed)
    shape = [int(n) for n in rng.choice([1, 2, 3, 4, 8, 13], rng.integers(1, 5))]
    shape[rng.integers(len(shape))] = int(rng.choice([5, 32, 100, 257]))
    axes = tuple(a for a in range(len(shape)) if rng.random() < 0.5)
    dtype = dtypes.SUPPORTED[rng.choice(["float32", "float32", "float64", "int16", "uint8"])]
    x = scattered(rng, shape, dtype)
    y = scattered(rng, [n if rng.random() < 0.5 else 1 for n in shape], dtype)
    y = np.broadcast_to(y, shape) if seed % 4 == 0 else y

    def function(x, y):
        top = (x + y).max(axes, keepdims=True)
        spread = abs(top - x * y).sum(axes, keepdims=True)
        return [(top, spread), (x * y - top, spread), ((x * y).min(axes, keepdims=True),)][seed % 3]

    outs = [scattered(rng, r.shape, r.dtype, True) for r in reference.fused(function, x, y)]
    check(place, function, x, y, outs=tuple(outs))


def test_a_plan_of_one_result(place, rng):
    x = random(rng, (9, 40))
    expected, x = reference.fused(softmax(1), x), place.put(x)
    planned = blasify.plan(blasify.fused, softmax(1), x)
    assert "Sweep [9] over [40]" in str(planned)
    assert_agrees(planned(x), expected)
    assert_agrees(planned(x, out=x), expected)


SQUARE = np.ones((4, 4), np.float32)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: (x.sum(0), x.sum(1)), "all must run over the same"),
        (lambda x: x - x.max(1), "keepdims=True"),
        (lambda x: x.sum(2), "axis=2 is outside"),
        (lambda x: x.sum((0, -2)), "repeats"),
        (lambda x: x.sum(1.0), "must be an integer"),
        (lambda x: x.sum(initial=1), "initial"),
        (lambda x: np.max(x, where=SQUARE > 0), "where"),
        (lambda x: (x * 1j).max(), "complex64"),
        (lambda x: x.mean(dtype=int), "int64"),
        (lambda x: np.median(x, 0), "median"),
        (lambda x: [x, x], "list"),
        (lambda x: (), "tuple"),
        (lambda x: (x + SQUARE[:0, :, None]).max(0), "no elements"),
    ],
)
def test_what_cannot_be_matched_is_refused(function, message):
    with pytest.raises(blasify.BlasifyError, match=message):
        blasify.fused(function, SQUARE)


def test_bad_outs_are_refused_and_left_alone():
    a, b = np.zeros((2, 4, 4), np.float32)
    frozen = np.broadcast_to(np.zeros((4, 4), np.float32), (4, 4))
    for out, message in [
        (a, "2 results"),
        ((a, b, b), "2 results"),
        ((a, a), "share memory"),
        ((a, a.T), "share memory"),
        ((a[:2], b), "shape"),
        ((a.view(np.int32), b), "dtype"),
        ((frozen, b), "read-only"),
        ((None, b), "NoneType"),
        ((1.0, b), "float"),
    ]:
        with pytest.raises(blasify.BlasifyError, match=message):
            blasify.fused(lambda x: (x + 1, x + 2), SQUARE, out=out)
        assert not a.any() and not b.any()
    with pytest.raises(blasify.BlasifyError, match="returns a tuple"):
        blasify.plan(blasify.fused, lambda x: (x, x), SQUARE)


def test_elementwise_still_refuses_to_reduce():
    for function in (lambda x: x.sum(), np.max, np.fmax.reduce):
        with pytest.raises(blasify.BlasifyError, match="cannot be fused"):
            blasify.elementwise(function, SQUARE)


def test_arrays_that_are_more_than_memory_are_refused():
    torch, dask = pytest.importorskip("torch"), pytest.importorskip("dask.array")
    jnp = pytest.importorskip("jax.numpy")
    for x in (torch.ones(4, requires_grad=True), dask.ones(4), jnp.ones(4)):
        with pytest.raises(blasify.BlasifyError, match="fused takes"):
            blasify.fused(lambda x: x.sum(), x)


def test_pytorch_learns_that_every_out_has_changed():
    torch = pytest.importorskip("torch")
    outs = torch.zeros(4), np.zeros(4, np.float32), torch.zeros(4)
    blasify.fused(lambda x: (x + 1, x + 2, x + 3), torch.ones(4), out=outs)
    assert [float(out[0]) for out in outs] == [2, 3, 4]
    assert outs[0]._version and outs[2]._version
