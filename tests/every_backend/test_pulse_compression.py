"""Known answers and real recordings."""

import os
from pathlib import Path

import numpy as np
import pytest
import scipy.signal

import blasify
from blasify import reference
from tests.support.places import assert_agrees, get, poisoned, random

RECORDINGS = Path(
    os.environ.get("BLASIFY_RECORDINGS", Path(__file__).parents[3] / "shared" / "data")
)


@pytest.fixture(params=["cufft", "fused"])
def compress(request, place):
    """pulse_compress from host arrays to a host array, by each route."""
    if request.param == "fused" and place.name in ("emulated", "torch"):
        pytest.skip("the table of cases covers this kernel there, and each size is slow to build")
    if (
        request.param == "fused"
        and place.is_gpu
        and not blasify.backends.device(0).target.has_cufftdx
    ):
        pytest.skip("cuFFTDx is not installed")

    def call(x, replica, **options):
        arrays = (v if isinstance(v, blasify.arrays.IQ) else np.asarray(v) for v in (x, replica))
        return get(blasify.pulse_compress(*map(place.put, arrays), route=request.param, **options))

    return call


def decibels(ratio):
    return 20 * np.log10(ratio)


def test_the_modes_by_hand(compress):
    full = [-1j, 1 - 2j, 2 - 3j, 3 - 4j, 4 - 5j, 5]
    answers = {
        "full": full,
        "same": full[:5],
        "valid": full[1:5],
        "aligned": full[1:],
        "circular": [*full[1:5], 5 - 1j],
    }
    for mode, answer in answers.items():
        x, replica = np.arange(1, 6, dtype="f4"), np.array([1, 1j], "c8")
        np.testing.assert_allclose(compress(x, replica, mode=mode), answer, atol=1e-5)


@pytest.mark.parametrize("mode", ["aligned", "full", "same", "valid", "circular"])
@pytest.mark.parametrize(("length", "taps"), [(15, 4), (14, 5)])
def test_an_echo_peaks_at_its_lag(compress, rng, mode, length, taps):
    replica, x = random(rng, taps, "complex64"), np.zeros(length, "c8")
    x[6 : 6 + taps] = replica
    assert blasify.lags(length, taps, mode)[np.argmax(abs(compress(x, replica, mode=mode)))] == 6
    np.testing.assert_array_equal(
        blasify.lags(length, taps, mode), reference.lags(length, taps, mode)
    )


def test_barker_13(compress):
    code = np.array([1, 1, 1, 1, 1, -1, -1, 1, 1, -1, 1, -1, 1], "i1")
    profile = abs(compress(code, code, mode="full"))
    assert decibels(np.delete(profile, 12).max() / profile[12]) == pytest.approx(-22.28, abs=0.005)


def test_the_sidelobes_of_a_golay_pair_cancel(compress):
    a = b = np.ones(1, "f4")
    for _ in range(6):
        a, b = np.r_[a, b], np.r_[a, -b]
    total = compress([a, b], [a, b], mode="full").sum(axis=0)
    np.testing.assert_allclose(total, 128 * (blasify.lags(64, 64, "full") == 0), atol=1e-3)


@pytest.mark.parametrize("length", [139, 1021])
def test_zadoff_chu_at_a_prime_length(compress, length):
    n = np.arange(length)
    code = np.exp(-1j * np.pi * 25 * n * (n + 1) / length).astype("c8")
    np.testing.assert_allclose(compress(code, code, mode="circular"), length * (n == 0), atol=2e-3)


@pytest.mark.parametrize(
    ("window", "sidelobe", "loss"),
    [
        (None, -13.28, 0),
        ("hann", -31.48, 1.761),
        ("hamming", -42.69, 1.345),
        ("blackman", -58.12, 2.373),
        (("taylor", 4, 35), -34.98, 0.914),
    ],
)
def test_a_chirp_under_each_window(place, window, sidelobe, loss):
    count, oversampling = 16_000, 16
    n = np.arange(count) - count / 2
    chirp = place.put(np.exp(1j * np.pi * n**2 / (count * oversampling)).astype("c8"))
    profile = get(blasify.pulse_compress(chirp, chirp, window=window, normalize=True, epilogue=abs))
    first_null = np.argmax(np.diff(profile) > 0)
    assert decibels(profile[first_null:].max() / profile[0]) == pytest.approx(sidelobe, abs=0.05)
    assert decibels(np.sqrt(count) / profile[0]) == pytest.approx(loss, abs=0.01)


def test_a_bank_of_seven_gives_seven_rows(compress, rng):
    x, bank = random(rng, (1, 50), "complex64"), random(rng, (7, 9), "complex64")
    rows = [scipy.signal.correlate(x[0], replica, "same") for replica in bank]
    assert_agrees(compress(x, bank, mode="same"), np.array(rows, "c8"))


def test_full_scale_integers_under_a_window(compress):
    raw, window = np.full((6, 2), -32768, "i2"), np.array([0.25, 0.5, 0.25])
    for weights in (window, list(window)):
        result = compress(blasify.iq(raw), blasify.iq(raw[:3]), mode="valid", window=weights)
        assert_agrees(result, np.full(4, 2.0**31, "c8"))


def test_real_integers_with_a_last_axis_of_two_are_real(compress):
    assert_agrees(
        compress(np.array([[1, 2], [3, 4]], "i2"), np.ones(1, "i2")),
        np.array([[1, 2], [3, 4]], "c8"),
    )


def test_a_replica_changed_in_place_gives_the_new_result(place, rng):
    x, replica = (
        place.put(random(rng, (3, 40), "complex64")),
        place.put(random(rng, 5, "complex64")),
    )
    planned = blasify.plan(blasify.pulse_compress, x, replica, window="hann")
    first = get(planned(x, replica))
    replica *= 2j
    assert_agrees(planned(x, replica), first * np.complex64(-2j))
    assert len(planned._dispatcher.calls) == 1


def test_out_is_x_or_strided(place, rng):
    x, replica = random(rng, (4, 30), "complex64"), random(rng, 5, "complex64")
    expected, memory = reference.pulse_compress(x, replica), poisoned((30, 9), "c8")
    blasify.pulse_compress(place.put(x), place.put(replica), out=place.put(memory[:, :8:2].T))
    assert_agrees(get(place.put(memory))[:, :8:2].T, expected)
    assert np.isnan(get(place.put(memory))[:, 1::2]).all()
    assert_agrees(
        blasify.pulse_compress(place.put(x), place.put(replica), out=place.put(x)), expected
    )


@pytest.mark.parametrize("shape", [(0, 8), (3, 0)])
def test_empty_signals(place, shape):
    x = place.put(np.zeros(shape, "c8"))
    assert tuple(blasify.pulse_compress(x, place.put(np.ones(2, "f4"))).shape) == shape
    assert tuple(blasify.fft_filter(x, place.put(np.ones(shape[1], "f4"))).shape) == shape


def test_a_workspace_limit_makes_more_chunks(place, rng):
    x, replicas = random(rng, (37, 100), "complex64"), random(rng, (37, 9), "complex64")
    placed = place.put(x), place.put(replicas)
    planned = blasify.plan(blasify.pulse_compress, *placed, workspace_limit=30_000, route="cufft")
    assert planned.workspace_bytes <= 30_000
    assert_agrees(planned(*placed), reference.pulse_compress(x, replicas))


def recording(name):
    if not (RECORDINGS / name).exists():
        pytest.skip(f"the recording {name} is not beside the checkout")
    return RECORDINGS / name


def test_a_sonar_ping_finds_the_sphere_and_the_seafloor(compress):
    ping = np.load(recording("ek80_sphere/ek80_sphere.npz"))
    energy = np.sum(abs(ping["replica"]) ** 2)
    profile = compress(ping["rx"], ping["replica"]).mean(axis=0) / energy
    assert 500 + np.argmax(abs(profile[500:1500])) == 975
    assert 1500 + np.argmax(abs(profile[1500:])) == 2129
    assert profile[975] == pytest.approx(-0.00489964 + 0.00859483j, abs=2e-6)


def test_a_gps_capture_finds_six_satellites(compress):
    path = recording("gps_l1/L1_20211202_084700_4MHz_IQ_first20ms.bin")
    raw, codes = (
        np.fromfile(path, "i1").reshape(1, 20, 4000, 2),
        np.load(path.parent / "ca_codes.npy"),
    )
    found = {
        31: (-250, 1159),
        26: (750, 3599),
        29: (-2250, 1653),
        16: (2500, 3958),
        32: (-3250, 2766),
        18: (2750, 2440),
    }
    n = np.arange(4000)
    # The recorder's convention is I - jQ, so read as I + jQ each Doppler shift changes sign.
    bank = [
        codes[prn - 1][n * 1023 // 4000] * np.exp(-2j * np.pi * hertz * n / 4e6)
        for prn, (hertz, _) in found.items()
    ]
    power = compress(
        blasify.iq(raw),
        np.array(bank, "c8")[:, None],
        mode="circular",
        epilogue=lambda s: abs(s) ** 2,
    )
    assert power.sum(axis=1).argmax(axis=1).tolist() == [lag for _, lag in found.values()]
