"""`iota` and padded views, in every kernel that evaluates an expression."""

import pickle

import numpy as np
import pytest

import blasify
from blasify import iota
from blasify.backends.cuda.kernels import kernel_for
from blasify.problems.problem import least_bytes
from tests.support.places import assert_agrees, get, poisoned, random
from tests.support.plans import each_plan, naming
from tests.support.problems import hollow, plans_of, problem_of


def padded(buffer, shape, start, strides=None):
    return blasify.view(buffer, shape, strides, start=start, padded=True)


def fenced(rng, length, dtype="float32"):
    """A buffer whose neighbours in memory are not zero."""
    return (random(rng, length + 80, dtype) + 1)[40:-40]


def test_their_values_are_the_definitions():
    rows, columns = np.indices((3, 4))
    assert np.array_equal(iota((3, 4)), 4 * rows + columns)
    assert np.array_equal(iota((3, 4), (-5, 0)), -5 * rows)
    assert np.asarray(iota((), dtype=np.int32)).dtype == np.int32
    x = np.arange(1.0, 8.0)
    expected = np.pad(x, 20)[20 + 8 - 3 * rows - 2 * columns]
    assert np.array_equal(padded(x, (3, 4), 8, (-3, -2)), expected)


@pytest.mark.parametrize("shape", [(5, 7), (131, 132), (131, 133), (6001, 3)])
def test_a_zero_edged_stencil(shape, place, rng):
    m, n = shape
    x = fenced(rng, m * n)
    around = [place.put(padded(x, shape, start)) for start in (-n, n, -1, 1)]

    def stencil(up, down, left, right, j):
        return up + down + np.where(j > 0, left, 0) + np.where(j < n - 1, right, 0)

    edged = np.pad(x.reshape(shape), 1)
    expected = edged[:-2, 1:-1] + edged[2:, 1:-1] + edged[1:-1, :-2] + edged[1:-1, 2:]
    assert np.array_equal(get(blasify.elementwise(stencil, *around, iota((n,)))), expected)


N = 20_011
WINDOWS = {
    "before": ((N,), (1,), -9),
    "after": ((N + 20,), (1,), 2),
    "reversed": ((N,), (-1,), N + 5),
    "sparse": ((N,), (3,), -N),
    "outside": ((N,), (1,), -(2**40)),
    "turned": ((160, 144), (1, 160), -1000),
    "turned and shifted": ((160, 144), (1, 160), -1001),
    "columns": ((160, 144), (200, 0), -400),
    "long strides": ((3, 8), (2**33, 1), -(2**33) - 2),
    "one": ((), (), -1),
    "empty": ((0, 3), (3, 1), -1),
}


@pytest.mark.parametrize("name", WINDOWS)
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_a_window_and_its_indices_in_a_map(name, dtype, place, rng):
    shape, strides, start = WINDOWS[name]
    operands = padded(fenced(rng, N, dtype), shape, start, strides), iota(shape, strides)

    def function(x, i):
        return np.where(i % 3 == 1, i.astype(dtype), x)

    out = place.put(poisoned(shape, dtype))
    blasify.elementwise(function, *map(place.put, operands), out=out)
    assert np.array_equal(get(out), blasify.reference.elementwise(function, *operands))


def test_an_iota_alone_runs_where_out_is(place):
    out = place.put(poisoned((150, 131), "int32").T)
    blasify.elementwise(lambda i: i, iota((131, 150), dtype=np.int32), out=out)
    assert np.array_equal(get(out), np.arange(131 * 150).reshape(131, 150))


def masked_softmax(x, i, j):
    e = np.exp(x) * (j <= i)
    return e / e.sum(1, keepdims=True)


FUSED = {
    "resident rows": (masked_softmax, (9, 1000), -4, None),
    "long rows": (masked_softmax, (2, 40_001), -3, None),
    "columns": (lambda x, i, j: (x * i.astype("f4") + (j > 2)).sum(0), (300, 64), 8, None),
    "windows": (lambda x, i, j: (x * (i + j > 1)).sum(1), (500, 5), -2, (1, 1)),
    "several maps": (lambda x, i, j: (x + 1, i * j), (130, 132), -132, None),
    "only indices": (lambda x, i, j: (i * j).sum(1), (70, 33), 0, None),
    "in parts": (lambda x, i, j: np.where(x > 2, j, -i).max(1), (2, 90_000), 5, None),
}


@pytest.mark.parametrize("name", FUSED)
def test_fused(name, place, rng):
    function, (m, n), start, strides = FUSED[name]
    x = padded(fenced(rng, m if strides else m * n), (m, n), start, strides)
    operands = x, iota((m, 1)), iota((n,), dtype=np.int32)
    expected = blasify.reference.fused(function, *operands)
    outs = tuple(
        place.put(poisoned(e.shape, e.dtype))
        for e in (expected if isinstance(expected, tuple) else [expected])
    )
    blasify.fused(function, *map(place.put, operands), out=outs)
    for out, each in zip(
        outs, expected if isinstance(expected, tuple) else [expected], strict=True
    ):
        assert_agrees(out, each)


@pytest.mark.parametrize("kind", ["bias", "addend", "triangle", "filter"])
def test_in_an_epilogue(kind, place, rng):
    a, b, c = random(rng, (36, 20)), random(rng, (20, 64)), fenced(rng, 40)
    window = padded(c, (36, 64) if kind == "addend" else (64,), -3)
    is_filter = kind == "filter"
    operation = "fft_filter" if is_filter else "einsum"
    arguments = (random(rng, (36, 64), "complex64"), b[0]) if is_filter else ("ik,kj->ij", a, b)

    def epilogue(window):
        if kind in ("bias", "addend"):
            return lambda s: s + window
        return lambda s: np.where(s.real * 0 + iota((36, 64), (1, -1)) < 0, s, window)

    expected = getattr(blasify.reference, operation)(*arguments, epilogue=epilogue(window))
    placed, placed_epilogue = list(map(place.put, arguments)), epilogue(place.put(window))
    for result, plan in each_plan(
        lambda: getattr(blasify, operation)(*placed, epilogue=placed_epilogue), 4
    ):
        with naming(plan):
            assert_agrees(result, expected)


@pytest.mark.parametrize("operation", [blasify.elementwise, blasify.fused])
@pytest.mark.parametrize("start", [-1, 0, 1])
def test_out_may_be_the_buffer(operation, start, place, rng):
    x = fenced(rng, 70_001)
    window = padded(x, x.shape, start)
    expected, out = x + np.asarray(window), place.put(x)
    operation(np.add, out, place.put(window), out=out)
    assert np.array_equal(get(out), expected)


def test_sizes_and_bounds_are_not_in_the_source():
    def source(m, n, length):
        operands = padded(hollow((length,)), (m, n), -n), iota((m, n), (n + 4, 1))
        return kernel_for(plans_of(blasify.multiply, *operands)[0].steps[0]).body

    assert source(500, 400, 9999) == source(300, 1028, 1 << 20)


@pytest.mark.parametrize("n", [512, 511])
def test_an_iota_moves_no_bytes_and_decides_no_layout(n):
    x, indices = hollow((512, n)), iota((512, n), (1, 512))
    problem = problem_of(blasify.elementwise, lambda x, i: x * i.astype("f4"), x, indices)
    assert least_bytes(problem) == 2 * x.nbytes
    kernel = kernel_for(problem.simplified())
    assert kernel.name == "map_direct" and "#define VECTOR 4" in kernel.body
    assert blasify.add(np.zeros((5, 4)).T, iota((4, 5))).flags.f_contiguous


def test_compare_and_plan_take_them():
    operands = padded(np.arange(5.0), (4,), -2), iota((4,))
    assert blasify.compare(blasify.add, blasify.reference.add, *operands)
    plan = pickle.loads(pickle.dumps(blasify.plan(blasify.add, *operands)))
    assert plan(*operands).tolist() == [0, 1, 2, 4]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: iota((3,), dtype=np.float32), "int32 or int64"),
        (lambda x: iota((3,), (2**30,), dtype=np.int32), "int32 cannot hold"),
        (lambda x: iota((3,), (2**62,)), "smaller strides"),
        (lambda x: iota((3, 2), (1,)), "one stride for each size"),
        (lambda x: iota(3), "sequences of integers"),
        (lambda x: blasify.view(x, (4,), start=-1), "padded=True"),
        (lambda x: blasify.einsum("i,i", x, iota((4,))), "operand 1 is an iota.*use fused"),
        (lambda x: blasify.fft_filter(padded(x, (4,), 1), x), "operand 0 is .* padded view"),
        (lambda x: blasify.add(x, x, out=padded(x, (4,), 0)), "out is a Padded; pass an array"),
        (lambda x: blasify.fused(np.abs, x, out=iota((4,))), "out is a Iota; pass an array"),
        (lambda x: blasify.iq(iota((4, 2), dtype=np.int32)), "integers in memory"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(blasify.BlasifyError, match=message):
        call(np.ones(4))
