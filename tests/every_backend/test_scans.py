"""`fused`'s scans, argmax, var, any and all against NumPy."""

import pickle

import numpy as np
import pytest

import blasify
from blasify import reference
from blasify.backends.cpu import expressions
from blasify.backends.cuda.kernels import source
from blasify.problems import dtypes
from blasify.routes import scan_schedule, sweep, sweep_schedule
from tests.every_backend.test_fused import check, last_workspace_bytes, scattered, several
from tests.support.places import assert_agrees, get, poisoned, random

# A row in one thread, a warp, a block and several blocks; and the same for columns.
LINES = [
    ((300, 3), 1),
    ((21, 100), -1),
    ((2, 3001), 1),
    ((41000,), 0),
    ((13, 260), 0),
    ((9000, 3), 0),
    ((700, 40), 0),
    ((3, 33, 7), 1),
]


def whole(rng, shape, dtype="float32"):
    """Small whole numbers: their sums are exact in any order, and they have many ties."""
    return rng.integers(-3, 4, shape).astype(dtype)


def check_exactly(place, function, *operands, outs=None):
    """Against NumPy itself. `outs` are host arrays, which may overlap the operands."""
    with np.errstate(all="ignore"):
        expected = [np.array(result) for result in several(function(*operands))]
    out = outs and tuple(map(place.put, outs))
    results = several(blasify.fused(function, *map(place.put, operands), out=out))
    for actual, wanted in zip(results, expected, strict=True):
        assert_agrees(actual, wanted, rtol=0)
    return results


@pytest.mark.parametrize(("shape", "axis"), LINES)
def test_running_sums_in_place(place, rng, shape, axis):
    x = whole(rng, shape)
    check_exactly(place, lambda x: (2 * x).cumsum(axis) + x, x, outs=(x,))
    assert last_workspace_bytes() < x.nbytes


@pytest.mark.parametrize(("shape", "axis"), LINES)
def test_the_first_of_equals_and_the_first_nan_win(place, rng, shape, axis):
    def function(x):
        return x.argmax(axis), np.argmin(x, axis, keepdims=True), x.max(axis)

    x = rng.integers(-shape[axis] // 3, 1, shape).astype(np.float32)
    check_exactly(place, function, np.where(rng.random(shape) < 0.5, x, -np.abs(x)))
    check_exactly(place, function, np.where(rng.random(shape) < 2 / shape[axis], np.nan, x))
    for extreme in (-np.inf, np.inf, np.nan):
        check_exactly(place, function, np.full(shape, extreme, np.float32))


@pytest.mark.parametrize(("shape", "axis"), [LINES[1], LINES[3]])
def test_scans_compose_with_reductions_and_each_other(place, rng, shape, axis):
    def function(x, limit):
        sums = x.cumsum(axis)
        drawdown = np.maximum.accumulate(sums, axis) - sums
        fraction = abs(x).cumsum(axis) / abs(x).sum(axis, keepdims=True)
        return fraction, (sums > limit).argmax(axis), drawdown.max(axis), limit * 2

    limit = np.full_like(np.sum(whole(rng, shape), axis, keepdims=True), 9)
    check_exactly(place, function, whole(rng, shape), limit)


@pytest.mark.parametrize("dtype", dtypes.SUPPORTED)
def test_every_dtype(place, rng, dtype):
    def function(x):
        results = x.cumsum(1), x.var(1), x.any(1), np.all(x, 1), np.logical_and.accumulate(x, 1)
        if "complex" in dtype:
            return results
        return *results, x.argmax(1), x.argmin(1), np.minimum.accumulate(x, 1)

    x = random(rng, (5, 44), dtype)
    x[1], x[2, 30] = 0, 0
    check(place, function, x)


@pytest.mark.parametrize("dtype", ["int8", "float16", "complex128"])
def test_narrow_and_wide_totals_pass_between_blocks(place, rng, dtype):
    check(place, lambda x: x.cumsum(0, dtype), whole(rng, (2100, 12), dtype))


def test_each_ufunc_accumulates_with_nans_and_infinities(place, rng):
    def function(x):
        names = ["add", "multiply", "maximum", "minimum", "fmax", "fmin", "logaddexp", "logical_or"]
        return tuple(getattr(np, name).accumulate(x, axis=1) for name in names)

    x = random(rng, (6, 40))
    x[0, 17], x[1, :9], x[2, :5], x[3, 20], x[4, :11] = np.nan, np.nan, -np.inf, np.inf, 0
    check(place, function, x)


def test_running_products(place, rng):
    def function(z, n):
        return z.cumprod(0), np.cumulative_prod(n, axis=0), np.cumprod(n, 0, np.uint8)

    turns = np.exp(1j * random(rng, (50, 6))).astype(np.complex64)
    check(place, function, turns, random(rng, (50, 6), "int16") | 1)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_product_of_neighbours_may_leave_the_range(place, dtype):
    limits = np.finfo(dtype)
    x = np.full((4, 20000), 2, dtype)
    x[0, 0], x[1, 5], x[2, 9000] = 0, -0.0, np.nan
    x[3] = np.tile([limits.smallest_subnormal, 2.0**100, 2.0**100, 2.0**-100, 2.0**-100], 4000)
    x[3, 5::5] = 1
    (products,) = check_exactly(place, lambda x: x.cumprod(1), x)
    assert np.signbit(get(products)[1, 5:]).all()


@pytest.mark.parametrize("shape", [(2, 50), (1, 41000)])
def test_a_sum_of_negative_zeros_keeps_its_sign(place, shape):
    x = np.full(shape, -0.0, np.float32)
    x[:, -7] = 0
    (sums,) = check_exactly(place, lambda x: x.cumsum(1), x)
    assert np.array_equal(np.signbit(get(sums)), np.signbit(x.cumsum(1)))


def test_reversed_views_give_sums_from_the_end(place, rng):
    x, y = whole(rng, (3, 500)), poisoned((3, 500), "float32")
    check_exactly(place, lambda x: x.cumsum(1), x[:, ::-1], outs=(y[:, ::-1],))
    check_exactly(place, lambda x: x.argmax(1), x[:, ::-1])


def test_no_axis_means_c_order_whatever_the_layout(place, rng, monkeypatch):
    monkeypatch.setattr(expressions, "BLOCK_ELEMENTS", 100)
    x = whole(rng, (7, 30, 9)).transpose(2, 0, 1)
    check_exactly(place, lambda x: (x.argmax(), np.argmin(x, keepdims=True)), x)
    out = poisoned(2 * x.size, "float32")[::2]
    check_exactly(place, lambda x: np.cumsum(x) - x.min(), x, outs=(out,))
    check_exactly(place, lambda x: (x.cumsum() > 5).argmax(-1), x)


def test_shapes_and_dtypes_are_numpys(place, rng):
    x, w, r = whole(rng, (4, 1, 6), "int16"), whole(rng, 6), whole(rng, (), "uint8")
    for function in [
        lambda x, w, r: (x.cumsum(1), x.argmax(1), x.argmin(1).sum(0), x.any(1), x.var(1)),
        lambda x, w, r: (r.cumsum(), r.argmax(0), x * w.cumsum(), r.all()),
        lambda x, w, r: (np.add.accumulate(x), np.logical_or.reduce(x), np.all(x, 0, None, True)),
        lambda x, w, r: (np.maximum.accumulate(x, -1, np.float64), np.cumulative_sum(w)),
    ]:
        check_exactly(place, function, x, w, r)
    check_exactly(place, lambda x: (x.cumsum(0), x.argmax(0)), np.broadcast_to(w, (50, 6)))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_empty_arrays(place):
    x = np.zeros((3, 0), np.float32)
    check_exactly(place, lambda x: (x.cumsum(1), x.any(1), x.all(1), x.cumsum(1).sum(1)), x)
    check_exactly(place, lambda x: (x.var(1), x.std(1, ddof=1)), x)
    check_exactly(place, lambda x: (x.cumsum(0), x.argmax(0)), x)
    check_exactly(place, lambda x: x.cumsum(), x)


@pytest.mark.parametrize(("shape", "axis"), [((5, 1000), 1), ((20000, 3), 0)])
def test_variance_is_accurate_beside_a_large_mean(place, rng, shape, axis):
    def function(x, z):
        return x.var(axis), np.std(x, axis, ddof=1), np.var(z, axis, correction=0.5, keepdims=True)

    operands = random(rng, shape) + 3e6, random(rng, shape, "complex64") + 1e6j
    check(place, function, *operands)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_variance_at_the_edges(place):
    x = np.array([[0.5] * 3, [1, 2, 3], [1, np.inf, 3], [3e30, -3e30, 0]], np.float32)
    check_exactly(place, lambda x: (x.std(1, ddof=1), x.var(1, ddof=3), x.var(1, ddof=7)), x)
    check(place, lambda x: x.var(1, np.float64), x)


@pytest.mark.parametrize(
    ("shape", "axis"), [((60001,), 0), ((1000, 131), 0), ((2, 17000, 3), 1), ((3, 900, 9), 1)]
)
def test_the_schedules_of_large_arrays(place, rng, shape, axis, monkeypatch):
    """Blocks look back through several levels, fetch ahead, and take whole narrow rows."""
    monkeypatch.setattr(sweep_schedule, "OWN_KERNEL_TERMS", 0)
    monkeypatch.setattr(scan_schedule, "LOOKAHEAD_SHARE", 0.003)
    monkeypatch.setattr(sweep, "MANY_PARTS", 2)
    x = whole(rng, shape)
    check_exactly(place, lambda x: x.cumsum(axis), x)
    check_exactly(place, lambda x: x.argmin(axis), x.cumsum(axis))


def test_halves_run_in_float32(place):
    check(place, lambda x: x.cumsum(0), np.ones((5000, 2), np.float16))


@pytest.mark.parametrize("seed", range(12))
def test_any_layout(place, seed, monkeypatch):
    if seed % 2:  # small arrays then get the schedules of large ones
        monkeypatch.setattr(sweep_schedule, "WANTED_THREADS", 0.01)
        monkeypatch.setattr(sweep_schedule, "OWN_KERNEL_TERMS", 0)
        monkeypatch.setattr(expressions, "BLOCK_ELEMENTS", 500)
    if seed % 5 == 0:  # and the 64-bit indices of huge ones
        monkeypatch.setattr(source, "_NARROW_LIMIT", 0)
    rng = np.random.default_rng(seed)
    shape = [int(n) for n in rng.choice([1, 2, 3, 4, 8, 13], rng.integers(1, 4))]
    axis = int(rng.integers(len(shape)))
    shape[axis] = int(rng.choice([5, 32, 100, 257, 1100]))
    dtype = dtypes.SUPPORTED[rng.choice(["float32", "float32", "float64", "int16", "uint8"])]
    x = scattered(rng, shape, dtype)
    y = scattered(rng, [n if rng.random() < 0.5 else 1 for n in shape], dtype)

    def function(x, y):
        sums, peaks = (x * y).cumsum(axis), np.maximum.accumulate(x, axis)
        first = (x + y).argmin(axis, keepdims=True)
        return [(sums,), (sums, first), ((peaks - y).sum(axis, keepdims=True), peaks)][seed % 3]

    outs = [scattered(rng, r.shape, r.dtype, True) for r in reference.fused(function, x, y)]
    check(place, function, x, y, outs=tuple(outs))


@pytest.mark.parametrize("limit", [None, 0])
def test_a_plan_is_printed_pickled_and_kept_within_its_workspace(place, rng, limit):
    x = whole(rng, 41000)
    planned = blasify.plan(blasify.fused, np.cumsum, place.put(x), workspace_limit=limit)
    assert "over [41000]: out = cumsum(arg0)" in str(planned)
    assert_agrees(pickle.loads(pickle.dumps(planned))(place.put(x)), x.cumsum(), rtol=0)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((9_000_001,), 0), ((3_000_000, 3), 0), ((70001, 132), 0), ((5, 1 << 21), 1)],
)
def test_bits_repeat_under_replay_and_beside_other_streams(cupy, rng, shape, axis):
    def scan(x, out=None):
        return blasify.fused(lambda x: x.cumsum(axis), x, out=out)

    host = random(rng, shape)
    x = cupy.asarray(host)
    first = scan(x).get()
    assert abs(first - host.cumsum(axis, np.float64)).max() < 2e-6 * abs(first).max()
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(4)]
    outs = [scan(x, cupy.empty_like(x)) for _ in streams]  # a capture cannot plan
    cupy.cuda.runtime.deviceSynchronize()
    with streams[0]:
        streams[0].begin_capture()
        scan(x, outs[0])
        graph = streams[0].end_capture()
    for factor in (2, 4, 8):  # totals left from the last run would then be wrong
        x *= 2
        cupy.cuda.runtime.deviceSynchronize()
        for _ in range(10):
            graph.launch(streams[0])
            for stream, out in zip(streams[1:], outs[1:], strict=True):
                with stream:
                    scan(x, out)
        cupy.cuda.runtime.deviceSynchronize()
        assert all(np.array_equal(out.get(), factor * first) for out in outs)


def test_billions_of_terms(cupy):
    n = 2**32 + 5
    x = cupy.ones(n, np.uint8)
    x[-2] = 9
    assert int(blasify.fused(np.argmax, x)) == n - 2
    assert int(blasify.fused(lambda x: (x.cumsum() > n - 7).argmax(), x)) == n - 7
    blasify.fused(lambda x: x.cumsum(dtype=np.uint8), x, out=x)
    assert x[-4:].get().tolist() == [2, 3, 12, 13]


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x.cumsum(0).cumsum(1), ValueError, "make two calls"),
        (lambda x: x.cumsum(0).sum(1), ValueError, "make two calls"),
        (lambda x: x.cumsum() + x, ValueError, "flattened"),
        (lambda x: x.cumsum(2), ValueError, "axis=2 is outside"),
        (lambda x: x.cumsum((0,)), TypeError, "one axis"),
        (lambda x: x.argmax((0, 1)), TypeError, "one axis"),
        (lambda x: np.cumulative_sum(x), ValueError, "axis=None names 2"),
        (lambda x: np.cumulative_sum(x, axis=0, include_initial=True), ValueError, "out=y"),
        (lambda x: np.add.accumulate(x.sum()), TypeError, "needs an axis"),
        (lambda x: np.subtract.accumulate(x), TypeError, "subtract.accumulate"),
        (lambda x: np.logical_or.accumulate(x, 0, float), TypeError, "float64"),
        (lambda x: x.cumsum(0, out=np.ones((4, 4))), TypeError, "out"),
        (lambda x: x.cumsum(0, axis=1), TypeError, "these arguments"),
        (lambda x: (x * 1j).argmax(), TypeError, "complex64"),
        (lambda x: np.maximum.accumulate(x * 1j), TypeError, "complex64"),
        (lambda x: (x + np.ones((0, 1, 1))).argmin(0), ValueError, "no elements"),
        (lambda x: np.var(x, ddof=1, correction=1), ValueError, "pass one"),
        (lambda x: x.var(ddof="1"), TypeError, "real numbers"),
        (lambda x: x.var(mean=0.0), TypeError, "mean"),
        (lambda x: x.std(dtype=int), TypeError, "int64"),
        (lambda x: (x * 1j).var(dtype=float), TypeError, "imaginary"),
    ],
)
def test_what_cannot_be_matched_is_refused(function, error, message):
    with pytest.raises(error, match=message) as raised:
        blasify.fused(function, np.ones((4, 4), np.float32))
    assert isinstance(raised.value, blasify.BlasifyError)
