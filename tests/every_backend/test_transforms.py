"""`fft`, `ifft`, `rfft` and `irfft` against SciPy and their references."""

import numpy as np
import pytest
import scipy.fft

import blasify
from blasify import reference
from tests.support.places import assert_agrees, get, poisoned, random

NAMES = ["fft", "ifft", "rfft", "irfft"]


def signal(rng, name, shape, precision="complex64"):
    return random(rng, shape, np.finfo(precision).dtype.name if name == "rfft" else precision)


def random_call(rng, name, sizes):
    """An input with random strides, and options of every kind."""
    rank = rng.integers(1, 6)
    shape = [int(rng.choice(sizes if rank < 4 else [1, 2, 3, 4])) for _ in range(rank)]
    axes = tuple(int(a) - rank * int(rng.integers(2)) for a in rng.permutation(rank))
    axes = axes[: rng.integers(1, rank + 1)]
    order = rng.permutation(rank) if rng.random() < 0.4 else np.arange(rank)
    x = signal(rng, name, [shape[a] for a in order], rng.choice(["complex64", "complex128"]))
    x = x.transpose(np.argsort(order))
    options = {"axis": axes, "norm": rng.choice([None, "backward", "ortho", "forward"])}
    if rng.random() < 0.5 or x.shape[axes[-1]] == 1:
        options["n"] = tuple(int(rng.choice(sizes if rank < 4 else [1, 2, 5])) for _ in axes)
    choices = {
        "window": "hamming",
        "shift": True,
        "transpose": tuple(map(int, rng.permutation(rank))),
        "epilogue": lambda s: abs(s) ** 2,
    }
    return x, options | {key: value for key, value in choices.items() if rng.random() < 0.35}


@pytest.mark.parametrize("name", NAMES)
def test_random_calls(place, rng, name):
    for _ in range(3 if place.name == "emulated" else 12 if place.is_gpu else 150):
        x, options = random_call(rng, name, [1, 2, 3, 7, 8, 12, 17])
        given, expected = place.put(x.copy("K")), getattr(reference, name)(x, **options)
        out = place.put(poisoned(expected.shape, expected.dtype))
        assert getattr(blasify, name)(given, **options, out=out) is out
        assert_agrees(out, expected)
        assert (get(given) == x).all()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("norm", [None, "ortho", "forward"])
def test_the_arguments_are_scipys(rng, name, norm):
    x = signal(rng, name, (5, 6, 7))
    for function in (getattr(blasify, name), getattr(reference, name)):
        for n, axis in [(None, -1), (4, 0), (11, 1), (12, -1), (1, 2)]:
            assert_agrees(function(x, n, axis, norm), getattr(scipy.fft, name)(x, n, axis, norm))
        for n, axes in [(None, (0, 1, 2)), ((3, 9), (2, 0)), ((8, 4), (-1, 1))]:
            expected = getattr(scipy.fft, name + "n")(x, n, axes, norm)
            assert_agrees(function(x, n, axes, norm), expected)
