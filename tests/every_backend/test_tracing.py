"""A traced function means what it does in NumPy, or raises."""

import ml_dtypes
import numpy as np
import pytest

import blasify
from blasify import reference
from tests.support.places import get, random

X = np.arange(1, 5, dtype=np.float32)
OPERATIONS = {
    "elementwise": blasify.elementwise,
    "fused": blasify.fused,
    "epilogue": lambda function, x: blasify.einsum("i->i", x, epilogue=function),
}
operations = pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)


def doubled_by_operator(v, c):
    total = 0 * v
    for _ in range(3):
        total = total + c * v
        c *= 2
    return total


def doubled_by_slice(v, c):
    total = c * v
    c[:] = 6
    return total + c * v


def doubled_in_a_list(v, c):
    held = [c]
    total = c * v
    held[0] += 5
    return total + c * v


def changed_after_its_last_use(v, c):
    total = 7 * (c * v)
    c -= 1
    return total


@operations
@pytest.mark.parametrize(
    "function",
    [doubled_by_operator, doubled_by_slice, doubled_in_a_list, changed_after_its_last_use],
)
def test_an_array_is_read_where_it_is_used(operation, function, place):
    ones = place.put(np.ones(4, np.float32))
    assert get(operation(lambda v: function(v, ones), place.put(X))).tolist() == [7, 14, 21, 28]


@operations
def test_a_change_by_out_or_fill(operation):
    def by_out(v):
        total = (c := np.ones(4, np.float32)) * v
        np.multiply(c, 6, out=c)
        return total + c * v

    def by_fill(v):
        total = (c := np.ones(4, np.float32)) * v
        c.fill(6)
        return total + c * v

    assert operation(by_out, X).tolist() == operation(by_fill, X).tolist() == [7, 14, 21, 28]


@operations
@pytest.mark.parametrize("size", [4, 100_000])
def test_a_change_inside_a_helper_raises(operation, size):
    def double(c):
        c *= 2

    def function(v):
        total = (c := np.ones(size, np.float32)) * v
        double(c)
        return total

    with pytest.raises(TypeError, match="changes a ndarray of shape"):
        operation(function, np.ones(size, np.float32))


def test_a_tensor_that_a_helper_changes_raises():
    torch = pytest.importorskip("torch")
    c = torch.ones(4)

    def function(v):
        total = v * c
        (lambda: c.mul_(2))()
        return total

    with pytest.raises(TypeError, match="changes a Tensor"):
        blasify.elementwise(function, torch.ones(4))


@operations
def test_another_name_for_an_overwritten_value_raises(operation):
    def alias(v):
        first = second = v + 0
        second *= 2
        return first

    def part(z):
        real = z.real
        real *= 2
        return z

    for function in (alias, part):
        with pytest.raises(TypeError, match="under another name"):
            operation(function, X)


@operations
def test_augmented_assignment_keeps_the_dtype_and_other_values(operation):
    def function(z):
        real, imag = z.real, z.imag
        real *= np.float64(3)
        real += imag
        return real

    result = operation(function, X + 1j)
    assert (result.dtype, result.tolist()) == (np.float32, [4, 7, 10, 13])

    def halved(v):
        v *= 0.5
        return v

    with pytest.raises(TypeError, match="would store float64 in a int64"):
        operation(halved, np.arange(4))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, r: x * (1 - r),
        lambda x, r: x * -(r**2) / (2 * r) + abs(r),
        lambda x, r: x * (r > 0) * 0.5 + 1 / r,
        lambda x, r: x * np.subtract(1, r),
    ],
)
@pytest.mark.parametrize("number", [0.1, 3])
def test_arithmetic_among_python_numbers_stays_weak(function, number):
    expected, planned = (
        function(X, number),
        blasify.plan(blasify.elementwise, function, X, 2 * number),
    )
    for result in (blasify.elementwise(function, X, number), planned(X, number)):
        assert result.dtype == expected.dtype
        np.testing.assert_array_equal(result, expected)


def test_a_number_still_has_the_methods_of_an_array():
    result = blasify.elementwise(lambda x, r: x * (1 - r).astype(np.float32) + 1 / r, X, 0.0)
    assert result.tolist() == [np.inf] * 4


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_fma_rounds_once(dtype, place, rng):
    a, b, c = (random(rng, 300, dtype) for _ in range(3))
    c[:100] = -(a * b)[:100]
    largest, tiny = ml_dtypes.finfo(a.dtype).max, ml_dtypes.finfo(a.dtype).smallest_normal
    edges = [(largest, 2, -largest), (largest, largest, -np.inf), (tiny, tiny, 1), (np.inf, 0, 1)]
    a[-4:], b[-4:], c[-4:] = np.array(edges, a.dtype).T
    expected = reference.fma(a, b, c).astype(np.float64)
    given = [place.put(x) for x in (a, b, c)]
    for result in (blasify.fma(*given), blasify.fused(lambda *x: blasify.fma(*x), *given)):
        np.testing.assert_array_equal(get(result).astype(np.float64), expected)
    assert expected[:100].any()


def test_ftz_flushes_arithmetic_and_not_copies(place):
    if place.name == "emulated":
        pytest.skip("the flushing is the GPU's own")
    x = np.array([1e-40, -1e-40, 1e-30, 1], np.float32)

    def function(v):
        return v * 1e30, v * 1e-10, v > 0, v

    big, small, positive, same = map(get, blasify.fused(blasify.ftz(function), place.put(x)))
    assert big.tobytes() == np.array([0, -0.0, x[2] * np.float32(1e30), 1e30], "f4").tobytes()
    assert (small[:3] == 0).all() and positive.tolist() == [False, False, True, True]
    assert same.tobytes() == x.tobytes()
    assert get(blasify.elementwise(lambda v: v > 0, place.put(x)))[0]
    with pytest.raises(TypeError, match="called directly"):
        blasify.ftz(function)(x)
