"""`recurrence` against the loop that it stands for."""

import pickle

import numpy as np
import pytest

import blasify
from blasify import reference
from blasify.backends.cpu import expressions
from blasify.backends.cuda.kernels import source
from blasify.problems import dtypes
from blasify.routes import recurrence_schedule
from tests.every_backend.test_fused import scattered
from tests.every_backend.test_scans import whole
from tests.support.places import assert_agrees, get, poisoned, random

# A line in one thread, in part of a warp, in a block and in many blocks; and the same for columns.
LINES = [
    ((70, 3), 1),
    ((21, 100), -1),
    ((2, 3001), 1),
    ((41000,), 0),
    ((9000, 3), 0),
    ((300, 40), 0),
]


def signs(rng, shape, dtype="float32"):
    """With whole terms the states are whole, so they are exact in any order."""
    return rng.choice([-1.0, 1.0, 0.0], shape, p=[0.4999, 0.4999, 0.0002]).astype(dtype)


def starts(rng, shape, axis):
    return np.take(whole(rng, shape), [0], axis)


def check(place, *operands, axis=-1, out=None, **tolerances):
    wanted = reference.recurrence(*operands, axis=axis)
    found = blasify.recurrence(*map(place.put, operands), axis=axis, out=place.put(out))
    assert_agrees(found, wanted, **tolerances)


@pytest.mark.parametrize(("shape", "axis"), LINES)
def test_the_terms_keep_their_order_in_place(place, rng, shape, axis):
    b = whole(rng, shape)
    check(place, signs(rng, shape), b, starts(rng, shape, axis), axis=axis, out=b, rtol=0)


@pytest.mark.parametrize("vector_columns", [0, 4096])
def test_a_thread_for_each_column(place, rng, vector_columns, monkeypatch):
    monkeypatch.setattr(recurrence_schedule, "SERIAL_COLUMNS", 0)
    monkeypatch.setattr(recurrence_schedule, "VECTOR_COLUMNS", vector_columns)
    shape = (2, 75 + vector_columns // 4096, 132)  # plans are kept by shape
    check(place, signs(rng, shape), whole(rng, shape), starts(rng, shape, 1), axis=1, rtol=0)

    def horner(x, c):
        return np.where(c == 9, blasify.recurrence(x, c), 0).sum(-1)

    x, c = signs(rng, (300, 1)), np.append(whole(rng, shape[1]), np.float32(9))
    found = blasify.fused(horner, place.put(x), place.put(c))
    assert_agrees(found, np.polyval(c, x[:, 0]), rtol=0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("length", [700, 36000])
def test_a_product_of_gains_may_leave_the_range(place, dtype, length):
    limits = np.finfo(dtype)
    a, b = np.full((8, length), 2, dtype), np.zeros((8, length), dtype)
    initial, large = np.zeros((8, 1), dtype), 2.0 ** (limits.maxexp - 8)
    b[0, -50] = 1  # a state of 0 stays one
    a[1], initial[1] = 0.5, np.inf  # and so does an infinity
    a[2], initial[2] = 1, 1 / large
    a[2, 300:302], a[2, 600:602] = large, 1 / large
    a[3], initial[3] = np.resize([1 / large, 1 / large, large, large], length), large
    a[4], initial[4], b[4, -9:] = np.where(np.arange(length) == 1, 0, large), 1, 1
    a[5], b[5], a[5, 400] = 1, 1, np.nan
    a[6], b[6], b[6, 100], a[6, 500] = -1, 1, np.inf, 0
    a[7], b[7, 650] = 0, np.nan  # a gain of 0 does not stop a NaN
    a[4, -9:] = 1
    check(place, a, b, initial, rtol=0)
    check(place, a[:2, :1], b[:2], initial[:2], rtol=0)


def test_a_wider_gain_is_not_rounded(place, rng):
    x, rate = random(rng, 20000) + 5, np.float32(1e-4)
    check(place, 1 - np.float64(rate), rate * x, rtol=1e-6)
    check(place, 1 - np.full(x.shape, rate, np.float64), rate * x, rtol=1e-6)


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        ("float16", "float16", "float16"),
        ("float32", "bfloat16", "bfloat16"),
        ("float32", "int8", "float32"),
    ],
)
def test_dtypes(place, rng, a, b, result):
    a, b = signs(rng, (5, 64), a), whole(rng, (5, 64), dtypes.SUPPORTED[b])
    found = get(blasify.recurrence(place.put(a), place.put(b)))
    wanted = reference.recurrence(a.astype(float), b.astype(float))
    assert_agrees(found, wanted.astype(dtypes.SUPPORTED[result]), rtol=0)


@pytest.mark.parametrize(("shape", "axis"), [LINES[1], LINES[3], LINES[5]])
def test_it_composes_with_scans_and_reductions(place, rng, shape, axis):
    def function(a, x, recurrence=blasify.recurrence):
        first = recurrence(a, x, x.max(axis, keepdims=True), axis)
        second = recurrence(-1.0, np.sign(first), axis=axis)
        return second + x.cumsum(axis), first.min(axis)

    a, x = signs(rng, shape), whole(rng, shape)
    found = blasify.fused(function, place.put(a), place.put(x))
    for actual, wanted in zip(found, function(a, x, reference.recurrence), strict=True):
        assert_agrees(actual, wanted, rtol=0)


@pytest.mark.parametrize(("shape", "axis"), [LINES[1], ((3, 2051), 1), LINES[3], LINES[5]])
def test_states_and_their_peak_replace_the_terms_and_the_start(
    place, rng, shape, axis, monkeypatch
):
    def function(a, x, start, recurrence=blasify.recurrence):
        states = recurrence(a, x, start, axis)
        return states + x, states.max(axis, keepdims=True)

    monkeypatch.setattr(recurrence_schedule, "WALKING_BLOCKS", len(shape) == 1)
    a, x, start = signs(rng, shape), whole(rng, shape), starts(rng, shape, axis)
    wanted, given = (
        function(a, x, start, reference.recurrence),
        tuple(map(place.put, (a, x, start))),
    )
    for actual, each in zip(blasify.fused(function, *given, out=given[1:]), wanted, strict=True):
        assert_agrees(actual, each, rtol=0)


@pytest.mark.parametrize("seed", range(8))
def test_any_layout(place, seed, monkeypatch):
    if seed % 2:  # small arrays then get the schedules of large ones
        monkeypatch.setattr(recurrence_schedule, "WALKING_BLOCKS", 0)
        monkeypatch.setattr(expressions, "BLOCK_ELEMENTS", 500)
    if seed % 5 == 0:  # and the 64-bit indices of huge ones
        monkeypatch.setattr(source, "_NARROW_LIMIT", 0)
    rng = np.random.default_rng(seed)
    shape = [int(n) for n in rng.choice([1, 2, 3, 8, 13], rng.integers(1, 4))]
    axis = int(rng.integers(len(shape)))
    shape[axis] = int(rng.choice([5, 32, 257, 1100, 9000]))
    dtype = np.dtype(rng.choice(["float32", "float64"]))
    b, out = scattered(rng, shape, dtype), scattered(rng, shape, dtype, True)
    a = rng.uniform(-1, 1, [n if rng.random() < 0.5 else 1 for n in shape]).astype(dtype)
    check(place, a, b, 0.5, axis=axis, out=out)


def test_reversed_views_run_it_backwards(place, rng):
    x, y = whole(rng, (3, 500)), poisoned((3, 500), "float32")
    check(place, -1.0, x[:, ::-1], out=y[:, ::-1], rtol=0)


def test_lines_of_one_term_and_of_none(place, rng):
    check(place, whole(rng, (4, 1)), whole(rng, (4, 1)), whole(rng, (4, 1)), rtol=0)
    check(place, 0.5, whole(rng, (4, 0)))
    check(place, 0.5, whole(rng, (0, 4)))


def test_a_plan_is_printed_and_pickled_and_needs_no_workspace(place, rng):
    x = whole(rng, 41000)
    planned = blasify.plan(blasify.recurrence, -1.0, place.put(x), workspace_limit=0)
    assert "over [41000]: out = recurrence(" in str(planned)
    found = pickle.loads(pickle.dumps(planned))(-1.0, place.put(x))
    assert_agrees(found, reference.recurrence(-1.0, x), rtol=0)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((9_000_001,), 0),
        ((4096, 4096), 1),
        ((500, 20001), 1),
        ((1 << 20, 3), 0),
        ((900, 8200), 0),
        ((99, 1 << 16), 0),
    ],
)
def test_large_arrays_and_their_bits_repeat(cupy, rng, shape, axis):
    from scipy.signal import lfilter

    host = random(rng, shape)
    x, wanted = cupy.asarray(host), lfilter([1.0], [1, -0.96875], host.astype(float), axis)
    for a in (0.96875, cupy.asarray(np.full(shape, 0.96875, np.float32))):
        first = blasify.recurrence(a, x, axis=axis).get()
        assert abs(first - wanted).max() < 1e-6 * abs(wanted).max()
        assert np.array_equal(blasify.recurrence(a, x, axis=axis).get(), first)


def test_bad_arguments_leave_out_alone():
    x, out = np.ones((4, 4), np.float32), np.zeros((4, 4), np.float32)
    for arguments, error, text in [
        ((0.5, x, x[0]), ValueError, r"initial has the shape \(4,\), which runs along axis -1"),
        ((0.5, x, 0, 2), ValueError, "axis=2 is outside a value of 2 axes"),
        ((0.5, x, 0, None), TypeError, "takes one axis, not axis=None"),
        ((0.5j, x), TypeError, "not supported on complex64"),
        ((2, x.astype(np.int32)), TypeError, "not supported on int32"),
        ((0.5, 1.0), TypeError, "are numbers; pass an array"),
    ]:
        with pytest.raises(error, match=text):
            blasify.recurrence(*arguments, out=out)
    with pytest.raises(TypeError, match="call it in fused"):
        blasify.elementwise(lambda x: blasify.recurrence(0.5, x), x, out=out)
    assert not out.any()
