import numpy as np
import pytest
import scipy.special

import blasify
from blasify.operations import dispatch
from tests.support.places import assert_agrees, get, poisoned, random


def test_closed_over_values_are_read_at_each_call_with_no_new_plan(place, rng):
    x, bias = random(rng, (5, 6)), random(rng, 6)
    placed, placed_bias = place.put(x), place.put(bias)
    planned = []
    for slope, power in ((0.5, 2), (0.0, 3), (-3.0, 0)):

        def function(v, slope=slope, power=power, bias=placed_bias):
            return np.where(v < 0, slope * v, v**power) + bias

        assert_agrees(
            blasify.elementwise(function, placed), np.where(x < 0, slope * x, x**power) + bias
        )
        placed_bias *= 2
        bias = get(placed_bias)
        planned.append(len(dispatch.DEFAULT.calls))
    assert len(set(planned)) == 1


def test_a_closed_over_array_may_come_first(place, rng):
    x, w = random(rng, 9), random(rng, 9)
    weights = place.put(w)
    result = blasify.elementwise(
        lambda v: np.where(weights > v, weights * v, weights - v), place.put(x)
    )
    assert_agrees(result, np.where(w > x, w * x, w - x), rtol=0)


def test_products_and_sums_round_as_numpy_rounds_them(place, rng):
    x = random(rng, 1000)
    assert not get(
        blasify.elementwise(lambda a, b: a * a - b * b, place.put(x), place.put(x.copy()))
    ).any()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.clip(x, -0.5, 1),
        lambda x: x.clip(max=0.1),
        lambda x: np.round(x * 7).astype(np.int16) // 3,
        lambda x: np.angle(x + 1j, deg=True),
        lambda x: (x * 1j).imag + x.imag + np.real(x),
        lambda x: 0.5 * x * (1 + scipy.special.erf(x / 2**0.5)),
        lambda x: x * np.float64(2),
        lambda x: x,
    ],
)
def test_numpy_functions_and_methods(place, rng, function):
    x = random(rng, 50)
    assert_agrees(blasify.elementwise(function, place.put(x)), function(x))


@pytest.mark.parametrize(
    ("written", "read"),
    [(slice(1, None), slice(-1)), (slice(-1), slice(1, None)), (slice(None), slice(None))],
)
def test_out_overlaps_an_input(place, rng, written, read):
    memory = random(rng, 40_001)
    expected = memory.copy()
    expected[written] = expected[read] * 2 + 1
    blasify.elementwise(
        lambda x: x * 2 + 1, place.put(memory[read]), out=place.put(memory[written])
    )
    assert_agrees(place.put(memory), expected, rtol=0)


def test_out_is_an_input_transposed_or_retyped(place, rng):
    square = random(rng, (150, 150))
    expected = square + square.T
    assert_agrees(
        blasify.add(place.put(square), place.put(square.T), out=place.put(square)), expected
    )
    z = random(rng, 30_000, "complex64")
    expected = np.abs(z)
    assert_agrees(blasify.abs(place.put(z), out=place.put(z.view("f4")[: len(z)])), expected)


def test_in_place_takes_no_workspace(place, rng):
    x = place.put(random(rng, 1000))
    assert blasify.plan(blasify.add, x, 1, out=x).workspace_bytes == 0


def test_a_strided_out_keeps_its_gaps(place, rng):
    x, memory = random(rng, (140, 130)), poisoned((130, 283), "f4")
    blasify.ceil(place.put(x), out=place.put(memory[:, 1:281:2].T))
    expected = poisoned((130, 283), "f4")
    expected[:, 1:281:2] = np.ceil(x).T
    assert_agrees(place.put(memory), expected)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1, 1)])
def test_empty_and_single_elements(place, shape):
    x = np.full(shape, 1.5, "f4")
    assert_agrees(blasify.ceil(place.put(x)), np.ceil(x))


@pytest.mark.parametrize("number", [True, 3, 2.5, 1j, np.int64(3), np.float16(2), np.array(2.0)])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16", "float32"])
def test_numbers_promote_as_in_numpy(place, rng, number, dtype):
    x = random(rng, 5, dtype)
    assert_agrees(blasify.multiply(number, place.put(x)), np.multiply(number, x))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32"])
@pytest.mark.parametrize("swap", [False, True])
def test_iq_converts_exactly(place, rng, dtype, swap):
    raw = random(rng, (500, 2), dtype)
    raw[0] = np.iinfo(dtype).min, np.iinfo(dtype).max
    samples = blasify.elementwise(lambda z: z, blasify.iq(place.put(raw), swap=swap))
    assert_agrees(samples, blasify.reference.iq(raw, swap=swap), rtol=0)
