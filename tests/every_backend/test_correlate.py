import itertools
import pickle

import numpy as np
import pytest
import scipy.signal

import blasify
from blasify import reference
from blasify.problems import dtypes
from blasify.routes import stencil_schedule
from tests.support.places import assert_agrees, get, poisoned, random
from tests.support.plans import each_plan, naming

MODES = ("full", "same", "valid")


def check(place, x, weights, mode, **options):
    expected = reference.correlate(x, weights, mode, **options)
    out = place.put(poisoned(expected.shape, expected.dtype))
    assert blasify.correlate(place.put(x), place.put(weights), mode, out=out, **options) is out
    assert_agrees(out, expected)


@pytest.mark.parametrize("mode", MODES)
def test_the_reference_is_scipy_and_the_cpu_agrees(mode, rng):
    sizes = [((n,), (k,)) for n in (1, 2, 5, 6) for k in (1, 2, 3, 6, 9, 300, 301)]
    sizes += [((4, 5), (2, 4)), ((2, 3), (5, 6)), ((3, 4, 5), (2, 1, 4)), ((3, 2), (17, 18))]
    sizes += [((7, 2), (2, 6)), ((2, 6), (7, 2))] * (mode != "valid")
    for (shape, taps), dtype in itertools.product(sizes, ("complex128", "float64", "int64")):
        x, weights = random(rng, shape, dtype), random(rng, taps, dtype)
        expected = scipy.signal.correlate(x, weights, mode, "direct")
        assert_agrees(reference.correlate(x, weights, mode), expected)
        for route in ("fused", "cufft")[: 1 + (dtype != "int64")]:
            assert_agrees(blasify.correlate(x, weights, mode, route=route), expected)


@pytest.mark.parametrize(
    ("shape", "taps", "mode", "dtype"),
    [
        ((5000,), (5,), "full", "float32"),
        ((3, 2, 301), (70,), "same", "float32"),
        ((2, 9), (300,), "same", "complex64"),
        ((2, 9), (40,), "valid", "complex64"),
        ((2, 4, 5), (17, 18), "full", "float32"),
        ((70, 83), (13, 5), "valid", "float32"),
        ((37, 9, 10), (3, 4), "full", "float64"),
        ((2, 40, 50), (6, 1), "same", "complex128"),
        ((2, 11, 20, 35), (3, 2, 3), "same", "float32"),
        ((2, 131, 300), (5, 7), "full", "float32"),
        ((3, 20, 21), (19, 18), "valid", "complex64"),
    ],
)
def test_every_plan_gives_the_reference(place, rng, shape, taps, mode, dtype):
    x, weights = random(rng, shape, dtype), random(rng, taps, dtype)
    expected = reference.correlate(x, weights, mode)
    operands = place.put(x), place.put(weights)
    # A block FFT takes seconds to build, and a plan's parts compile slowly for the emulator.
    for route in ("fused", "cufft")[: 1 if place.name == "emulated" else 2]:
        plans = each_plan(lambda r=route: blasify.correlate(*operands, mode, route=r), 4)
        for result, plan in plans:
            with naming(plan):
                assert plan.route == route
                assert_agrees(result, expected)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        *((name, name) for name in ("bool", "int8", "uint64", "float16", "bfloat16")),
        ("uint8", "int32"),
        ("int16", "float32"),
        ("float32", "complex64"),
        ("complex64", "float64"),
    ],
)
def test_types_promote_and_integers_wrap(place, rng, first, second):
    x, weights = random(rng, (2, 19, 45), first), random(rng, (3, 4), second)
    check(place, x, weights, "same")
    if dtypes.kind(dtypes.promote([x.dtype, weights.dtype])) in "fc" and place.name != "emulated":
        check(place, x, weights, "same", route="cufft")
        check(place, x, weights[0], "same", route="cufft")


@pytest.mark.parametrize("route", ["fused", "cufft"])
def test_iq_samples_and_an_epilogue(place, rng, route):
    raw, weights = random(rng, (3, 200, 2), "int16"), random(rng, 9, "complex64")
    gain = random(rng, (3, 1))
    expected = reference.correlate(reference.iq(raw), weights, epilogue=lambda s: abs(s) * gain)
    x, weights, gain = blasify.iq(place.put(raw)), place.put(weights), place.put(gain)
    result = blasify.correlate(x, weights, epilogue=lambda s: abs(s) * gain, route=route)
    assert_agrees(result, expected)


@pytest.mark.parametrize("taps", [(4,), (3, 4), (8, 30), (9, 31)])
def test_conjugated_operands(place, rng, taps):
    x, weights = random(rng, (2, 8, 30), "complex64"), random(rng, taps, "complex64")
    expected = reference.correlate(x.conj(), weights.conj(), "valid")
    operands = blasify.conj(place.put(x)), blasify.conj(place.put(weights))
    for route in ("fused", "cufft")[: 1 if place.name == "emulated" else 2]:
        assert_agrees(blasify.correlate(*operands, "valid", route=route), expected)


@pytest.mark.parametrize("route", ["fused", "cufft"])
def test_any_strides(place, rng, route):
    if route == "cufft" and place.name == "emulated":
        pytest.skip("its kernels are those of maps")
    x, weights = random(rng, (3, 41, 90)), random(rng, (5, 8))
    check(place, x.transpose(0, 2, 1), weights.T, "same", route=route)
    check(place, x.transpose(2, 0, 1), weights[:2, :3], "full", route=route)
    check(place, np.broadcast_to(x[0, 0], (2, 7, 90)), weights, "valid", route=route)
    expected = reference.correlate(x, weights, "same")
    out = place.put(poisoned((90, 41, 3), "float32").T)
    blasify.correlate(place.put(x), place.put(weights), "same", out=out, route=route)
    assert_agrees(out, expected)
    check(place, x[:, ::-1, 1::2], weights[::-1, ::2], "full", route=route)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_tiles_of_spectra_with_an_epilogue(place, rng, dtype):
    if place.name == "emulated":
        pytest.skip("its kernels are those of maps")
    x, weights, gain = (random(rng, shape, dtype) for shape in [(2, 200, 186), (9, 3), (200, 186)])
    expected = reference.correlate(x, weights, "same", epilogue=lambda s: s * gain)
    x, weights, gain = map(place.put, (x, weights, gain))

    def call():
        return blasify.correlate(x, weights, "same", epilogue=lambda s: s * gain, route="cufft")

    lengths = set()
    for result, plan in each_plan(call, 3):
        assert_agrees(result, expected)
        lengths |= {step.data.shape[1] for step in plan.steps if hasattr(step, "data")}
    assert min(lengths) < 200 < max(lengths)


def test_out_may_be_the_input_that_the_epilogue_reads_too(place, rng):
    x, weights = random(rng, (90, 130)), random(rng, (3, 3))
    expected = reference.correlate(x, weights, "same", epilogue=lambda s: s - x)
    own = place.put(x.copy())
    blasify.correlate(own, place.put(weights), "same", out=own, epilogue=lambda s: s - own)
    assert_agrees(own, expected)
    other = place.put(x.copy())
    blasify.correlate(
        place.put(x), place.put(weights), "same", out=other, epilogue=lambda s: s - other
    )
    assert_agrees(other, expected)
    ignoring = blasify.correlate(own, place.put(weights), "same", epilogue=lambda s: other)
    assert_agrees(ignoring, expected)


@pytest.mark.parametrize(
    ("shape", "taps", "room"),
    [((2, 900), (603,), 4096), ((30, 40), (21, 19), 2048), ((9, 10, 11), (5, 7, 6), 2048)],
)
def test_filters_that_do_not_fit_go_in_stages(place, rng, monkeypatch, shape, taps, room):
    monkeypatch.setattr(stencil_schedule, "SHARED_BYTES", room)
    monkeypatch.setattr(stencil_schedule, "_best", stencil_schedule._best.__wrapped__)
    x, weights = random(rng, shape, "int32"), random(rng, taps, "int32")
    blasify.clear_caches()
    for result, plan in each_plan(lambda: blasify.correlate(place.put(x), place.put(weights)), 1):
        assert plan.steps[0].tiling.stage != plan.steps[0].taps
        assert_agrees(result, reference.correlate(x, weights))


@pytest.mark.parametrize("taps", [(35,), (3, 5)])
def test_direct_sums_keep_a_nan_or_an_infinity_within_its_windows(place, rng, taps):
    x, weights = random(rng, (20, 150)), random(rng, taps)
    x[3, 40], x[10, 149], x[15, 0], x[17, 70] = np.nan, np.inf, -np.inf, 1e30
    expected = reference.correlate(x, weights, "same")
    result = get(blasify.correlate(place.put(x), place.put(weights), "same", route="fused"))
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-4)
    assert np.isnan(result).sum() == weights.size


def test_empty_axes_give_an_empty_result(place):
    weights = place.put(np.ones((2, 3), np.float32))
    for shape, full in [((0, 5, 5), (0, 6, 7)), ((4, 0), (5, 0))]:
        x = place.put(np.ones(shape, np.float32))
        assert blasify.correlate(x, weights).shape == full
        assert reference.correlate(get(x), get(weights)).shape == full
        assert blasify.correlate(x, weights, "same").shape == shape
        assert 0 in blasify.correlate(x, weights, "valid").shape


@pytest.mark.parametrize(
    ("shape", "taps", "options", "message"),
    [
        ((8,), (3,), {"mode": "circular"}, "mode='circular' is unknown"),
        ((8,), (3,), {"mode": ["full"]}, "mode are strings"),
        ((8,), (), {}, "1 to 3 axes"),
        ((2, 2, 2, 2), (1, 1, 1, 1), {}, "1 to 3 axes"),
        ((8,), (3, 3), {}, "at least as many axes"),
        ((8,), (0,), {}, "at least one"),
        ((8, 2), (3, 3), {"mode": "valid"}, "at least as large"),
        ((8,), (3,), {"mode": "same"}, "out has shape"),
        ((8,), (3,), {"route": "cublas"}, "cannot run a correlation"),
        ((8,), (3,), {"route": "cufft"}, "exact"),
    ],
)
def test_bad_input_raises_before_anything_is_written(shape, taps, options, message):
    out = np.full(10, 7)
    with pytest.raises(blasify.BlasifyError, match=message):
        blasify.correlate(np.ones(shape, int), np.ones(taps, int), out=out, **options)
    assert (out == 7).all()


def test_a_plan_prints_pickles_tunes_and_keeps_to_its_workspace(place, rng, own_cache):
    if place.name == "emulated":
        pytest.skip("tuning would run every plan many times")
    x, weights = random(rng, (4, 40, 50)), random(rng, (9, 7))
    operands = place.put(x), place.put(weights)
    lean = blasify.plan(blasify.correlate, *operands, "same", workspace_limit=0)
    assert (lean.route, lean.workspace_bytes) == ("fused", 0)
    assert "Stencil [4, 40, 50] over [9, 7]: out = sum((arg0 * arg1))" in str(lean)
    tuned = blasify.plan(blasify.correlate, *operands, mode="same", tune=True)
    for plan in (pickle.loads(pickle.dumps(lean)), tuned):
        assert_agrees(plan(*operands), reference.correlate(x, weights, "same"))
