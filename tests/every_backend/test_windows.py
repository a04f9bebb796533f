"""Window views in `fused` and `einsum`, which a GPU runs from tiles in shared memory."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import blasify
from blasify import reference
from blasify.routes import stencil
from blasify.steps.stencils import Stencil
from tests.support.places import assert_agrees, random
from tests.support.plans import each_plan, naming

LAST = (-2, -1)


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    monkeypatch.setattr(stencil, "LEAST_TERMS", 0)
    monkeypatch.setattr(stencil, "_SWEEP_LOAD_FLOPS", 1e9)
    blasify.clear_caches()
    yield
    blasify.clear_caches()


def tiled(plan):
    return any(isinstance(step, Stencil) for step in plan.steps)


def check(place, function, *arrays, is_tiled=True):
    expected = reference.fused(function, *arrays)
    for results, plan in each_plan(lambda: blasify.fused(function, *map(place.put, arrays)), 1):
        assert tiled(plan) == (is_tiled and place.name != "numpy")
        pairs = zip(results, expected, strict=True) if type(results) is tuple else None
        for result, own in pairs or [(results, expected)]:
            assert_agrees(result, own)


def moments(w, k):
    mean = w.mean(LAST)
    return mean, (w * w).mean(LAST) - mean * mean, w.max(LAST) > 2


FUNCTIONS = {
    "sum": ("float32", lambda w, k: w.sum(LAST)),
    "integer sum": ("uint8", lambda w, k: w.sum(LAST)),
    "range": ("int16", lambda w, k: w.max(LAST) - w.min(LAST)),
    "halves": ("float16", lambda w, k: w.mean(LAST, keepdims=True)),
    "power": ("complex64", lambda w, k: np.sqrt((abs(w) ** 2).sum(LAST))),
    "weighted": ("float64", lambda w, k: (w * k).sum(LAST) / k.sum(LAST)),
    "differences": ("float32", lambda w, k: abs(w - 2 * k).sum(LAST)),
    "masked": ("float32", lambda w, k: np.where(k > 0, w, -np.inf).max(LAST)),
    "several": ("float32", moments),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_of_a_window(place, rng, name):
    dtype, function = FUNCTIONS[name]
    windows = sliding_window_view(random(rng, (45, 71), dtype), (13, 5))
    check(place, function, windows, random(rng, (13, 5), dtype))


def test_a_nan_reaches_the_maximum_of_its_windows_only(place, rng):
    x = random(rng, (3, 400))
    x[1, 100] = np.nan
    windows = sliding_window_view(x, 77, 1)
    check(place, lambda w: (w.max(-1), np.fmin.reduce(w, -1)), windows)


def test_two_images_and_an_epilogue_that_reads_a_third(place, rng):
    left, right = random(rng, (2, 40, 64))
    a, b = (sliding_window_view(x, (3, 7)) for x in (left[:, 3:], right.T.copy().T[:, :-3]))
    third = random(rng, (38, 1, 1, 1))
    check(place, lambda a, b, c: ((a - b) ** 2).sum(LAST, keepdims=True) * c, a, b, third)


def test_channels_last_with_weights_for_each_image(place, rng):
    windows = sliding_window_view(random(rng, (2, 20, 30, 3)), (3, 4), (1, 2))
    weights = random(rng, (2, 1, 1, 1, 3, 4))
    check(place, lambda w, k: (w * k).sum(LAST), windows, weights)


def test_a_convolution_runs_backwards(place, rng):
    windows = sliding_window_view(random(rng, (9, 10, 40)), (2, 3, 4))[..., ::-1, :, ::-1]
    check(place, lambda w, k: (w * k).sum((3, 4, 5)), windows, random(rng, (2, 3, 4)))


def test_padded_views_and_iotas_slide_too(place, rng):
    shape, taps = (20, 30), (3, 5)
    image = random(rng, shape)
    windows = blasify.view(image, (*shape, *taps), (30, 1, 30, 1), start=-32, padded=True)
    columns = blasify.iota((*shape, *taps), (0, 1, 0, 1))

    def blur(w, j):
        return np.where((j >= 2) & (j < 32), w, 0).sum(LAST)

    check(place, blur, windows, columns)


def test_what_is_no_stencil_is_left_to_a_sweep(place, rng):
    if place.name != "h100_plans":
        pytest.skip("this is about planning")
    x = random(rng, (30, 40))
    windows = sliding_window_view(x, (3, 5))
    for function, *arrays in [
        (lambda w: w.sum(LAST), windows[::2, ::2]),
        (lambda w: w / w.sum(LAST, keepdims=True), windows),
        (lambda w: abs(w - w.mean(LAST, keepdims=True)).sum(LAST), windows),
        (lambda w, c: abs(w - c).sum(LAST), windows, x[1:-1, 2:-2, None, None]),
        (lambda w, k: (w * k).sum(LAST), windows, random(rng, windows.shape)),
        (lambda w: w.sum((0, 2, 3)), windows),
    ]:
        check(place, function, *arrays, is_tiled=False)


def test_out_may_overlap_the_windows(place, rng):
    x = random(rng, (80, 140))
    expected = reference.fused(lambda w: w.mean(LAST), sliding_window_view(x, (3, 3)))
    windows, out = place.put(sliding_window_view(x, (3, 3))), place.put(x[1:-1, 1:-1])
    plan = blasify.plan(blasify.fused, lambda w: w.mean(LAST), windows, out=out)
    assert ("Stencil" in str(plan)) == (place.name != "numpy")
    assert_agrees(plan(windows, out=out), expected)
    with pytest.raises(blasify.BlasifyError, match="workspace_limit"):
        blasify.plan(blasify.fused, lambda w: w.mean(LAST), windows, out=out, workspace_limit=0)


@pytest.mark.parametrize(
    ("subscripts", "taps", "shapes", "dtype"),
    [
        ("ijkl->ij", (13, 5), [], "float32"),
        ("ijkl,kl->ji", (4, 6), [(4, 6)], "complex64"),
        ("ijkl,k,l->ij", (3, 3), [(3,), (3,)], "int32"),
        ("ijkl,kl->ij", (7, 1), [(7, 1)], "float32"),
        ("ijkl,fkl->fij", (3, 5), [(2, 3, 5)], "float16"),
    ],
)
def test_einsum(place, rng, monkeypatch, subscripts, taps, shapes, dtype):
    if place.name == "numpy":
        pytest.skip("the CPU has no tiles")
    arrays = [sliding_window_view(random(rng, (40, 70), dtype), taps)]
    arrays += [random(rng, shape, dtype) for shape in shapes]
    expected = reference.einsum(subscripts, *arrays, epilogue=lambda s: s + 1)
    monkeypatch.setitem(
        blasify.planning.planner.CONTRACTION_ROUTES, "fused", (stencil.propose_contraction,)
    )

    def call():
        operands = map(place.put, arrays)
        return blasify.einsum(subscripts, *operands, epilogue=lambda s: s + 1, route="fused")

    for result, plan in each_plan(call, 1):
        with naming(plan):
            assert tiled(plan)
            assert_agrees(result, expected)
