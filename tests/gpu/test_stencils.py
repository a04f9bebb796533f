"""What only a GPU shows of `correlate`: graphs, repeatable bits, and 64-bit indices."""

import numpy as np
import pytest

import blasify
from blasify import reference
from tests.gpu.test_graphs import Library
from tests.support.places import assert_agrees, get, random


@pytest.mark.parametrize("name", ["cupy", "torch"])
def test_a_graph_reads_new_samples_and_weights(request, rng, name):
    library = Library(request.getfixturevalue(name))
    shapes = (3, 50, 70), (5, 9), (9,)
    x, *filters = arrays = [library.put(random(rng, shape)) for shape in shapes]
    calls = [(weights, route) for weights in filters for route in ("fused", "cufft")]
    plans = [blasify.plan(blasify.correlate, x, weights, route=route) for weights, route in calls]
    with library.capturing():
        results = [plan(x, weights) for plan, (weights, _) in zip(plans, calls, strict=True)]
    for array, shape in zip(arrays, shapes, strict=True):
        array[...] = library.put(random(rng, shape))
    library.replay()
    for result, (weights, _) in zip(results, calls, strict=True):
        assert_agrees(result, reference.correlate(get(x), get(weights)))


def test_a_large_filter_goes_in_stages_and_repeats_its_bits(cupy, rng):
    x, weights = random(rng, (300, 333)), random(rng, (120, 131))
    operands = cupy.asarray(x), cupy.asarray(weights)
    first, *others = (blasify.correlate(*operands, "same", route="fused") for _ in range(4))
    assert_agrees(first, blasify.correlate(x.astype(float), weights, "same").astype(np.float32))
    assert all((other == first).all() for other in others)


@pytest.mark.parametrize(("shape", "taps"), [(((1 << 31) + 77,), (3,)), ((46_500, 46_501), (3, 3))])
def test_over_two_to_the_31_elements(cupy, rng, shape, taps):
    count = int(np.prod(shape))
    if cupy.cuda.Device().mem_info[0] < 4 * count:
        pytest.skip("the GPU has too little free memory")
    x = cupy.zeros(shape, np.int8)
    corner = tuple(slice(-40, None) for _ in shape)
    tail, weights = random(rng, (40,) * len(shape), "int8"), random(rng, taps, "int8")
    x[corner] = cupy.asarray(tail)
    result = blasify.correlate(x, cupy.asarray(weights))
    expected = reference.correlate(tail, weights)
    assert_agrees(result[tuple(slice(-n, None) for n in expected.shape)], expected)
    assert cupy.count_nonzero(result) == np.count_nonzero(expected)
