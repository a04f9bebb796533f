"""From a synthetic int16 capture to a picture of range profiles.

python examples/range_profile.py [picture.png]     needs matplotlib; add --cuda to use a GPU
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import blasify

SAMPLE_HZ, BANDWIDTH_HZ, PULSE_SECONDS = 20e6, 10e6, 20e-6
PULSES, SAMPLES = 128, 4096
METRES_PER_SAMPLE = 299_792_458 / (2 * SAMPLE_HZ)
# The first sample of each echo, its drift in samples for each pulse, and its amplitude.
TARGETS = [(700, 0.0, 600), (1500, 2.0, 200), (3000, -1.5, 120)]


def chirp() -> np.ndarray:
    t = np.arange(round(PULSE_SECONDS * SAMPLE_HZ)) / SAMPLE_HZ - PULSE_SECONDS / 2
    return np.exp(1j * np.pi * BANDWIDTH_HZ / PULSE_SECONDS * t**2).astype(np.complex64)


def capture(replica: np.ndarray) -> np.ndarray:
    """int16 [pulse, sample, I/Q], as a digitiser writes it. Two echoes are below the noise."""
    signal = np.random.default_rng(0).normal(0, 250, (PULSES, 2 * SAMPLES)).view(complex)
    for first, drift, amplitude in TARGETS:
        for pulse in range(PULSES):
            start = round(first + drift * pulse)
            signal[pulse, start : start + len(replica)] += amplitude * replica
    return np.stack([signal.real, signal.imag], axis=-1).round().astype(np.int16)


def main() -> None:
    parser = argparse.ArgumentParser(description="Draws range profiles of a synthetic capture.")
    parser.add_argument("picture", nargs="?", default="range_profile.png")
    parser.add_argument("--cuda", action="store_const", const="cuda", dest="device")
    arguments = parser.parse_args()

    replica = chirp()
    decibels = blasify.pulse_compress(
        blasify.iq(capture(replica)),
        replica,
        window="hamming",
        normalize=True,
        epilogue=lambda s: 20 * np.log10(abs(s)),
        device=arguments.device,
    )
    kilometres = blasify.lags(SAMPLES, len(replica)) * METRES_PER_SAMPLE / 1000

    figure = Figure(figsize=(9, 5), layout="constrained")
    first_pulse, all_pulses = figure.subplots(2, sharex=True)
    first_pulse.plot(kilometres, decibels[0], linewidth=0.6)
    first_pulse.set(ylabel="first pulse, dB", ylim=(40, 85))
    extent = (kilometres[0], kilometres[-1], PULSES, 0)
    all_pulses.imshow(decibels, aspect="auto", extent=extent, vmin=48, vmax=62)
    all_pulses.set(xlabel="range, km", ylabel="pulse")
    figure.savefig(arguments.picture, dpi=110)
    print(f"The strongest echo starts at sample {decibels[0].argmax()}. Drew {arguments.picture}.")


if __name__ == "__main__":
    main()
