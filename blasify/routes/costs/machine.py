"""Constants and effects that the costs of all steps share."""

from blasify.problems.layout import SECTOR_BYTES

LAUNCH_SECONDS = 3e-6
LIBRARY_CALL_SECONDS = 6e-6
# cuFFTDx and cuFFT's callbacks take seconds to build. This keeps small calls from waiting.
BUILD_SECONDS = 40e-6
LOAD_LATENCY_SECONDS = 0.5e-6
# The L2 cache's bandwidth over the memory's.
CACHE_SPEEDUP = 1.8
HOST_CALL_SECONDS = 20e-6
EINSUM_TERM_SECONDS = 0.3e-9


def waste(run: int) -> float:
    """The bytes moved for each useful one, when they come in runs of `run`."""
    return max(SECTOR_BYTES / run, 1)


def overlapped(*seconds: float) -> float:
    """The time of activities that mostly hide one another."""
    return float(sum(s**3 for s in seconds) ** (1 / 3))


def scatter(run: int) -> float:
    """The slowdown of memory that is accessed in short runs."""
    return waste(run) * (1 + 12 / max(run, SECTOR_BYTES))
