"""From an int16 capture to a range-Doppler picture with CFAR detections, checked against SciPy.

python examples/range_doppler.py [picture.png]     needs matplotlib; add --cuda to use a GPU
"""

import argparse

import numpy as np
import scipy.fft
import scipy.ndimage
import scipy.signal
from matplotlib.figure import Figure

import blasify

SAMPLE_HZ, BANDWIDTH_HZ, PULSE_SECONDS = 20e6, 10e6, 5e-6
PULSE_HZ, WAVELENGTH_METRES = 10e3, 0.03
PULSES, SAMPLES, CHANNELS = 128, 1024, 4
METRES_PER_SAMPLE = 299_792_458 / (2 * SAMPLE_HZ)
# The first sample of each echo, its Doppler shift in cycles for all the pulses, and its amplitude.
TARGETS = [(200, 25, 40), (530, -40, 20), (800, 6, 15)]
FALSE_ALARM_RATE = 1e-9


def chirp() -> np.ndarray:
    t = np.arange(round(PULSE_SECONDS * SAMPLE_HZ)) / SAMPLE_HZ - PULSE_SECONDS / 2
    return np.exp(1j * np.pi * BANDWIDTH_HZ / PULSE_SECONDS * t**2).astype(np.complex64)


def capture(replica: np.ndarray) -> np.ndarray:
    """int16 [pulse, sample, channel, I/Q]. Every echo is far below the noise."""
    signal = np.random.default_rng(0).normal(0, 120, (PULSES, SAMPLES, 2 * CHANNELS)).view(complex)
    for first, cycles, amplitude in TARGETS:
        turns = np.exp(2j * np.pi * cycles * np.arange(PULSES) / PULSES)
        signal[:, first : first + len(replica)] += amplitude * np.outer(turns, replica)[..., None]
    return np.stack([signal.real, signal.imag], axis=-1).round().astype(np.int16)


def training_cells() -> tuple[np.ndarray, float]:
    """A ring of cells round a guard, and the multiple of their sum that noise seldom passes."""
    ring = np.ones((21, 13), np.float32)
    ring[5:-5, 4:-4] = 0
    return ring, FALSE_ALARM_RATE ** (-1 / float(ring.sum())) - 1


def detect(raw, replica, ring, factor):
    """Gives the power as [channel, range, Doppler], and the detections away from its edges."""
    echoes = blasify.pulse_compress(
        blasify.iq(raw), replica, axis=1, mode="valid", window="hamming", transpose=(2, 1, 0)
    )
    power = blasify.fft(echoes, window="hann", shift=True, epilogue=lambda s: abs(s) ** 2)
    cells = power[:, 10:-10, 6:-6]
    return power, blasify.correlate(power, ring, "valid", epilogue=lambda s: cells > factor * s)


def detect_with_scipy(raw, replica, ring, factor):
    taps = (replica * np.hamming(len(replica)))[None, :, None]
    echoes = scipy.signal.correlate(raw[..., 0] + 1j * raw[..., 1], taps, "valid").T
    power = abs(scipy.fft.fftshift(scipy.fft.fft(echoes * np.hanning(PULSES)), -1)) ** 2
    sums = scipy.signal.correlate(power, ring[None], "valid")
    return power, power[:, 10:-10, 6:-6] > factor * sums


def main() -> None:
    parser = argparse.ArgumentParser(description="Draws a range-Doppler map with its detections.")
    parser.add_argument("picture", nargs="?", default="range_doppler.png")
    parser.add_argument("--cuda", action="store_true")
    arguments = parser.parse_args()

    replica, (ring, factor) = chirp(), training_cells()
    arrays = capture(replica), replica, ring
    if arguments.cuda:
        import cupy

        power, detections = (a.get() for a in detect(*map(cupy.asarray, arrays), factor))
    else:
        power, detections = detect(*arrays, factor)
    exact_power, exact_detections = detect_with_scipy(*arrays, factor)
    np.testing.assert_allclose(power, exact_power, rtol=1e-4, atol=1e-4 * np.median(exact_power))
    np.testing.assert_array_equal(detections, exact_detections)

    # A target is a patch of cells that most channels detect, and lies at the patch's peak.
    total, votes = power.mean(0), np.pad(detections.sum(0), [(10, 10), (6, 6)])
    patches, count = scipy.ndimage.label(votes > CHANNELS // 2)
    samples, bins = np.transpose(
        scipy.ndimage.maximum_position(total, patches, range(1, count + 1))
    )
    kilometres = blasify.lags(SAMPLES, len(replica), "valid") * METRES_PER_SAMPLE / 1000
    speeds = scipy.fft.fftshift(scipy.fft.fftfreq(PULSES, 1 / PULSE_HZ)) * WAVELENGTH_METRES / 2

    figure = Figure(figsize=(9, 5), layout="constrained")
    axes = figure.subplots()
    picture = axes.pcolormesh(kilometres, speeds, 10 * np.log10(total / np.median(total)).T, vmin=0)
    axes.scatter(kilometres[samples], speeds[bins], s=200, facecolors="none", edgecolors="red")
    axes.set(xlabel="range, km", ylabel="closing speed, m/s")
    figure.colorbar(picture, label="dB over the noise")
    figure.savefig(arguments.picture, dpi=110)
    for sample, cell in zip(samples, bins, strict=True):
        print(f"Sample {sample}: {kilometres[sample]:.2f} km, closing at {speeds[cell]:.1f} m/s")
    print(f"The map and the detections agree with SciPy's. Drew {arguments.picture}.")


if __name__ == "__main__":
    main()
