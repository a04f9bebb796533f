"""`fft`, `ifft`, `rfft` and `irfft` against SciPy and their references."""

import pickle
from functools import partial

import numpy as np
import pytest
import scipy.fft
import scipy.signal

import blasify
from blasify import reference
from blasify.problems import dtypes
from tests.support.places import assert_agrees, get, poisoned, random
from tests.support.plans import each_plan, naming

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
@pytest.mark.parametrize("route", ["cufft", "fused"])
def test_random_calls(place, rng, name, route):
    if route == "fused" and place.is_gpu:
        pytest.skip("each kernel takes seconds to build, and the cases below cover their forms")
    for _ in range(1 if place.name == "emulated" else 6 if place.is_gpu else 40):
        x, options = random_call(rng, name, [1, 2, 3, 7, 8, 16, 17, 32])
        given, expected = place.put(x.copy("K")), getattr(reference, name)(x, **options)
        out = place.put(poisoned(expected.shape, expected.dtype))
        assert getattr(blasify, name)(given, **options, out=out, route=route) is out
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


def power(s):
    return abs(s) ** 2


def pairs(rng, shape, dtype="int16"):
    return blasify.iq(random(rng, (*shape, 2), dtype))


# Each is a form of the fused kernel: a function's name, its input, and its options.
FORMS = {
    "power": lambda r: ("fft", pairs(r, (11, 256)), {"window": np.hamming, "epilogue": power}),
    "doppler": lambda r: (
        "fft",
        random(r, (50, 3, 7), "complex64"),
        {"n": 64, "axis": 0, "window": "hann", "shift": True, "epilogue": power},
    ),
    "radix 3, transposed": lambda r: (
        "fft",
        pairs(r, (9, 192), "int8"),
        {"window": random(r, (192,), "complex64"), "shift": True, "transpose": (1, 0)},
    ),
    "centred and padded": lambda r: (
        "ifft",
        random(r, (151, 5), "complex128"),
        {"n": 192, "axis": 0, "shift": True, "transpose": (1, 0)},
    ),
    "odd, shifted": lambda r: ("fft", pairs(r, (5, 125)), {"shift": True}),
    "odd, centred": lambda r: ("ifft", pairs(r, (5, 250)), {"shift": True, "window": "hann"}),
    "prime": lambda r: ("fft", pairs(r, (5, 127)), {"window": "hann", "shift": True}),
    "real": lambda r: ("rfft", random(r, (7, 512), "int16"), {"window": "hann", "epilogue": power}),
    "real, padded": lambda r: ("rfft", random(r, (3, 300), "float64"), {"n": 384}),
    "real, unaligned": lambda r: ("rfft", random(r, (5, 257))[:, 1:], {"norm": "ortho"}),
    "to real": lambda r: ("irfft", random(r, (6, 129), "complex64"), {}),
    "to real, odd": lambda r: ("irfft", random(r, (6, 60), "complex64"), {"n": 127}),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_kind_of_plan(place, rng, form):
    name, x, options = FORMS[form](rng)
    expected = getattr(reference, name)(x, **options)

    def call():
        out = place.put(poisoned(expected.shape, expected.dtype))
        return getattr(blasify, name)(place.put(x), **options, out=out)

    for result, plan in each_plan(call, 6):
        with naming(plan):
            assert_agrees(result, expected)


def test_a_window_weights_the_samples_that_are_kept(rng):
    x = signal(rng, "fft", (6, 10))
    for function in (blasify.fft, reference.fft):
        assert_agrees(
            function(x, 16, window="hamming"), scipy.fft.fft(x * np.hamming(10).astype("f4"), 16)
        )
        expected = scipy.fft.fft(x[:, :7] * np.hamming(7).astype("f4"))
        assert_agrees(function(x, 7, window=np.hamming), expected)
        both = np.outer(np.hanning(6), np.hanning(10)).astype("f4")
        assert_agrees(function(x, axis=(0, 1), window="hann"), scipy.fft.fft2(x * both))
        assert_agrees(function(x, axis=(1, 0), window=both.T), scipy.fft.fft2(x * both))
        assert_agrees(function(x, axis=(0, 1), window=both[2:3]), scipy.fft.fft2(x * both[2]))


@pytest.mark.parametrize("shape", [(6, 8), (5, 7)])
def test_shifts_undo_each_other(rng, shape):
    x, options = signal(rng, "fft", shape), {"axis": (0, 1), "shift": True}
    spectrum = blasify.fft(x, **options)
    assert_agrees(spectrum, scipy.fft.fftshift(scipy.fft.fft2(x)))
    assert_agrees(blasify.ifft(spectrum, **options), x)
    half = blasify.rfft(x.real, **options)
    assert_agrees(half, scipy.fft.fftshift(scipy.fft.rfft2(x.real), 0))
    assert_agrees(blasify.irfft(half, shape, **options), x.real)


@pytest.mark.parametrize(("size", "n"), [(7, 20), (7, 21), (20, 7), (21, 7)])
def test_resizing_a_centred_spectrum_resamples(rng, size, n):
    x = signal(rng, "fft", (size,))
    spectrum = blasify.fft(x, norm="forward", shift=True)
    assert_agrees(
        blasify.ifft(spectrum, n, norm="forward", shift=True), scipy.signal.resample(x, n)
    )


@pytest.mark.parametrize("dtype", dtypes.SUPPORTED)
def test_every_dtype(place, rng, dtype):
    x = random(rng, (3, 10), dtype)
    for name in ("ifft", "irfft") if "complex" in dtype else ("fft", "rfft"):
        assert_agrees(getattr(blasify, name)(place.put(x)), getattr(reference, name)(x))


@pytest.mark.parametrize("name", NAMES)
def test_awkward_layouts(place, rng, name):
    memory = signal(rng, name, (400,))
    frames = np.lib.stride_tricks.sliding_window_view(memory, 16)[::6]
    broadcast = np.broadcast_to(memory[:16], (3, 16))
    for x in (frames, broadcast, memory[1:46].reshape(3, 15), memory[:96].reshape(3, 32)[:, ::2]):
        assert_agrees(getattr(blasify, name)(place.put(x)), getattr(reference, name)(x))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("axis", [0, 2, (0, 1), (1, 2), (0, 1, 2)])
def test_each_layout_that_cufft_takes(place, rng, name, axis):
    x = signal(rng, name, (6, 33, 129))
    given, expected = place.put(x), getattr(reference, name)(x, axis=axis)
    assert_agrees(getattr(blasify, name)(given, axis=axis, route="cufft"), expected)
    if axis == 2:  # rows that are cut short, into rows with gaps
        expected = getattr(reference, name)(x, 64)
        out = place.put(poisoned((6, 33, 70), expected.dtype)[..., : expected.shape[-1]])
        assert_agrees(getattr(blasify, name)(given, 64, out=out, route="cufft"), expected)
    assert (get(given) == x).all()


@pytest.mark.parametrize("route", ["cufft", "fused"])
def test_empty_axes(place, route):
    assert blasify.fft(place.put(np.ones((0, 8), "f4")), route=route).shape == (0, 8)
    x = place.put(np.ones((2, 0), "f4"))
    result = blasify.rfft(x, 4, window="hann", epilogue=lambda s: s + 1, route=route)
    assert_agrees(result, np.ones((2, 3), "c8"))


def test_out_may_be_read(place, rng):
    x, total = signal(rng, "fft", (5, 16)), signal(rng, "fft", (5, 16))
    given, out = place.put(x.copy()), place.put(total.copy())
    blasify.fft(given, epilogue=lambda s: s + out, out=out)
    assert_agrees(out, scipy.fft.fft(x) + total)
    assert_agrees(blasify.ifft(given, shift=True, out=given), reference.ifft(x, shift=True))


@pytest.mark.parametrize("route", ["cufft", "fused"])
@pytest.mark.parametrize("dtype", ["complex64", "complex128", "iq"])
def test_conjugated_operands(place, rng, route, dtype):
    if route == "fused" and (place.is_gpu or place.name == "emulated") and dtype != "complex128":
        pytest.skip("each kernel is slow to build")
    x = pairs(rng, (16, 3)) if dtype == "iq" else random(rng, (16, 3), dtype)
    taps = random(rng, (16,), "complex64")
    given, options = [blasify.conj(place.put(a)) for a in (x, taps)], {"axis": 0, "route": route}
    for name in ("fft_filter", "pulse_compress")[: 1 if place.is_gpu and route == "fused" else 2]:
        expected = getattr(reference, name)(np.conj(x), taps.conj(), **options)
        assert_agrees(getattr(blasify, name)(*given, **options), expected)
    expected = reference.ifft(np.conj(x), window=taps.conj(), **options)
    assert_agrees(blasify.ifft(given[0], window=given[1], **options), expected)


def test_a_window_may_be_a_function(place, rng):
    x, beta = signal(rng, "fft", (3, 12)), [2.0]
    given = place.put(x)
    functions = [np.hamming, scipy.signal.windows.taylor, lambda n: np.kaiser(n, beta[0])]
    for window in functions:
        planned = blasify.plan(blasify.fft, given, window=window)
        for beta[0] in (2.0, 9.0):
            assert_agrees(planned(given), reference.fft(x, window=window(12)))
            actual = blasify.pulse_compress(given, given[0, :5], window=window)
            assert_agrees(actual, reference.pulse_compress(x, x[0, :5], window=window(5)))
    if place.is_gpu:
        library = pytest.importorskip(place.name)
        own = library.hamming if place.name == "cupy" else library.signal.windows.hamming
        for window in (own, partial(own)):
            assert_agrees(blasify.fft(given, window=window), reference.fft(x, window="hamming"))


def test_a_plan_prints_pickles_and_keeps_to_a_limit(place, rng):
    x = signal(rng, "rfft", (64, 12, 10))
    options = {"axis": (1, 2), "window": np.hamming, "shift": True}
    given = place.put(x)
    planned = blasify.plan(blasify.rfft, given, workspace_limit=30_000, **options)
    assert "cuFFT Fft forward float32 length=12x10" in str(planned)
    assert 0 < planned.workspace_bytes <= 30_000
    for each in (planned, pickle.loads(pickle.dumps(planned))):
        assert_agrees(each(given), reference.rfft(x, **options))


@pytest.mark.parametrize(
    ("name", "shape", "options", "message"),
    [
        ("fft", (), {}, "no axes"),
        ("fft", (3, 4), {"axis": 2}, "axis=2 is outside"),
        ("fft", (3, 4), {"axis": (1, -1)}, "each once"),
        ("fft", (3, 4), {"axis": ()}, "one axis or more"),
        ("fft", (3, 4), {"axis": None}, "must be an integer"),
        ("fft", (3, 4), {"n": 0}, "1 or more"),
        ("fft", (3, 4), {"n": -1}, "1 or more"),
        ("fft", (3, 4), {"n": 2.5}, "must be an integer"),
        ("fft", (3, 4), {"n": (3, 4)}, "a length for each axis"),
        ("fft", (3, 0), {}, "no points; give n"),
        ("irfft", (3, 1), {}, "no points; give n"),
        ("fft", (3, 4), {"norm": "unit"}, "use one of 'backward'"),
        ("fft", (3, 4), {"shift": (1,)}, "True or False"),
        ("fft", (3, 4), {"shift": np.ones(2)}, "True or False"),
        ("fft", (3, 4), {"transpose": (0, 0)}, "not an order"),
        ("fft", (3, 4), {"window": np.ones(8), "n": 8}, "before any padding"),
        ("fft", (4, 4), {"window": np.ones(4), "axis": (0, 1)}, r"takes \(4, 4\)"),
        ("fft", (3, 4), {"window": "square"}, "is unusable"),
        ("fft", (3, 4), {"window": np.kaiser}, "with a length alone"),
        ("fft", (3, 4), {"window": lambda n: np.ones(n + 1)}, r"has shape \(5,\)"),
        ("rfft", (3, 4), {"window": np.ones(4, complex)}, "real samples"),
        ("rfft", (3, 4), {}, "out has shape"),
        ("fft", (3, 4), {"route": "cublas"}, "cannot run a transform"),
        ("fft", (3, 9001), {"route": "fused", "out": None}, "too long for one block"),
    ],
)
def test_bad_input_writes_nothing(name, shape, options, message):
    out = poisoned((3, 4), "c8")
    with pytest.raises(blasify.BlasifyError, match=message):
        getattr(blasify, name)(np.ones(shape, "f4"), **{"out": out, **options})
    assert np.isnan(out).all()


def test_rfft_refuses_complex_samples(rng):
    with pytest.raises(TypeError, match="use fft"):
        blasify.rfft(pairs(rng, (4,)))
