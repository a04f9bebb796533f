"""Transforms in CUDA graphs, on many threads, and at sizes that need 64-bit indices."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import blasify
from blasify import reference
from tests.gpu.test_graphs import library as library
from tests.support.places import assert_agrees, random

CALLS = [
    ("fft", {"window": np.hamming, "shift": True, "route": "fused"}),
    ("fft", {"n": 131, "window": "hann", "route": "fused"}),
    ("rfft", {"axis": (0, 1), "route": "cufft"}),
    ("irfft", {"axis": (0, 1), "route": "cufft"}),
]


@pytest.mark.parametrize(("name", "options"), CALLS)
def test_a_graph_replays_a_transform(library, rng, name, options):
    x = library.put(random(rng, (12, 256)))
    planned = blasify.plan(getattr(blasify, name), x, **options)
    with library.capturing():
        result = planned(x)
    del planned
    blasify.clear_caches()
    value = random(rng, (12, 256))
    x[...] = library.put(value)
    library.replay()
    assert_agrees(result, getattr(reference, name)(value, **options))


def test_long_lines_are_stored_transposed(cupy, rng):
    x, options = random(rng, (300, 16384), "complex64"), {"shift": True, "transpose": (1, 0)}
    assert_agrees(
        blasify.fft(cupy.asarray(x), route="fused", **options), reference.fft(x, **options)
    )


def test_threads_share_a_cufft_plan(cupy, rng):
    def work(value):
        with cupy.cuda.Stream(non_blocking=True):
            x = cupy.asarray(value)
            return [blasify.irfft(blasify.rfft(x), 131) for _ in range(20)][-1].get()

    values = [random(rng, (300, 131)) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        for value, result in zip(values, pool.map(work, values), strict=True):
            assert_agrees(result, value)


@pytest.mark.parametrize("route", ["cufft", "fused"])
def test_more_than_2_31_samples(cupy, rng, route):
    if cupy.cuda.runtime.memGetInfo()[0] < 16 << 30:
        pytest.skip("it needs 16 GiB")
    ends, raw = random(rng, (6, 256, 2), "int8"), cupy.zeros(((1 << 23) + 3, 256, 2), np.int8)
    raw[:3], raw[-3:] = cupy.asarray(ends[:3]), cupy.asarray(ends[3:])
    result = blasify.fft(blasify.iq(raw), epilogue=abs, route=route)
    actual = np.concatenate([result[:3].get(), result[-3:].get()])
    del raw, result
    cupy.get_default_memory_pool().free_all_blocks()
    assert_agrees(actual, reference.fft(blasify.iq(ends), epilogue=abs))
