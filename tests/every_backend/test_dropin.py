import numpy as np
import pytest

import blasify
from blasify import dropin, reference
from blasify.problems import dtypes
from tests.support.places import assert_agrees, get, poisoned, random


def agree(name, place, *args):
    placed = [place.put(arg) for arg in args]
    report = blasify.compare(getattr(dropin, name), getattr(reference.dropin, name), *placed)
    assert report, report


@pytest.mark.parametrize(
    "sizes", [(5, 4, 3, 4), (8, 3, 6, 7), (8, 7, 6, 3), (4, 3, 5, 0), (3, 2, 0, 2)]
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_triple_loop_at_any_pitch(place, rng, sizes, dtype):
    sz1, sz2, sz3, sz4 = sizes
    just_enough = ((sz3 - 1) * sz4 + sz2) * sz1 if sz3 else 0
    a, b, d = (random(rng, count, dtype) for count in (just_enough, sz3 * sz1, sz1 * sz2 + 5))
    agree("leaky_triple_loop", place, a, b, np.array([0.25], dtypes.SUPPORTED[dtype]), d, *sizes)


def test_the_triple_loop_by_hand(place):
    a, b = np.array([1, 2, 3, 4, 5, 6, 7, 8], "f4"), np.array([1, 1, -1, 2], "f4")
    d = place.put(poisoned(4, "f4"))
    dropin.leaky_triple_loop(place.put(a), place.put(b), 0.5, d, 2, 2, 2, 2)
    assert get(d).tolist() == [-2, 14, -2, 20]


@pytest.mark.parametrize("route", ["cublas", "fused"])
@pytest.mark.parametrize("slope", [0.0, -2.0, 3.0, np.inf, np.nan])
def test_the_slope_is_any_value_and_meets_only_negative_sums(place, route, slope):
    a, b = np.array([[[1, -1, 0]]] * 2, "f4"), np.ones((2, 3), "f4")
    result = blasify.leaky_contract(*map(place.put, (a, b, np.array(slope, "f4"))), route=route)
    np.testing.assert_array_equal(get(result), [[2, -2 * slope, 0]])


@pytest.mark.parametrize("route", ["cublas", "fused"])
def test_a_float16_sum_may_pass_the_largest_float16_on_its_way(place, route):
    a, b = np.full((8, 2, 2), -1000, "f2"), np.full((8, 2), 100, "f2")
    result = blasify.leaky_contract(place.put(a), place.put(b), 2**-10, route=route)
    assert_agrees(result, np.full((2, 2), -781.25, "f2"), rtol=0)


@pytest.mark.parametrize("count", [0, 1, 3, 7, 20_001, 20_002, 20_003])
def test_add_keeps_the_last_elements_and_leaves_the_rest(place, rng, count):
    x, y, out = (random(rng, count + 9, "int32")[shift:] for shift in (0, 1, 3))
    expected = np.concatenate([x[:count] + y[:count], out[count:]])
    out = place.put(out)
    dropin.add_ints(place.put(x), place.put(y), out, count)
    assert_agrees(out, expected)


def test_the_magnitude_neither_overflows_nor_underflows(place):
    b = np.array([3e20 + 4e20j, 3e-30 + 4e-30j, complex(np.inf, np.nan), 0], np.complex64)
    a = place.put(poisoned(4, "f4"))
    dropin.abs_complex(a, place.put(b), 2)
    np.testing.assert_allclose(get(a), [5e20, 5e-30, np.inf, 0], rtol=3e-7)


def test_ceil_keeps_the_order_of_axes(place, rng):
    x = (random(rng, (6, 7, 8)) * 9).transpose(1, 2, 0)[:, ::2]
    result = dropin.ceil_tensor(place.put(x))
    assert_agrees(result, np.ceil(x))
    assert blasify.arrays.spec_of(result).strides == tuple(s // 4 for s in np.ceil(x).strides)


def test_pulse_compression_indexes_the_vector_by_sample_and_does_not_scale(place, rng):
    ny, nx, nz = 3, 10, 4
    raw = random(rng, (ny, nx, nz, 2), "int16")
    delay = np.exp(-2j * np.pi * 3 * np.arange(nx) / nx).astype(np.complex64)
    dest = place.put(poisoned(raw.size // 2, np.complex64))
    dropin.unpack_pulse_compress_transpose(
        place.put(raw.ravel()), dest, nx, nz, ny, place.put(delay)
    )
    expected = nx * np.roll(raw[..., 0] + 1j * raw[..., 1], 3, axis=1).T
    assert_agrees(dest, expected.ravel().astype(np.complex64))
    unaligned = random(rng, raw.size + 1, "int16")[1:]
    agree(
        "unpack_pulse_compress_transpose",
        place,
        unaligned,
        poisoned(200, np.complex64),
        nx,
        nz,
        ny,
        delay,
    )
