"""Times rival functions by turns, as wall time between two synchronisations."""

import statistics
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

from blasify import backends

_ROUNDS = 5
_BATCH_SECONDS = 0.01


def _batch_seconds(function: Callable[[], Any], repeats: int) -> float:
    """Wall time for a call, among back-to-back calls between two synchronisations."""
    start = time.perf_counter()
    for _ in range(repeats - 1):
        function()
    wait(function())
    return (time.perf_counter() - start) / repeats


def wait(result: Any) -> None:
    if hasattr(result, "block_until_ready"):
        result.block_until_ready()
    elif any(device.target.is_gpu for device in backends.devices_in_use()):
        sys.modules["cupy"].cuda.runtime.deviceSynchronize()


def medians(functions: Mapping[str, Callable[[], Any]]) -> dict[str, float]:
    """The contestants take turns, so that a card that warms up and slows down favours none."""
    firsts = {name: min(_batch_seconds(f, 1) for _ in range(2)) for name, f in functions.items()}
    repeats = {name: max(int(_BATCH_SECONDS / seconds), 1) for name, seconds in firsts.items()}
    times: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(_ROUNDS):
        for name, function in functions.items():
            if repeats[name] > 1:  # whatever ran last has left its mark on the clocks and caches
                _batch_seconds(function, repeats[name] // 4 + 1)
            times[name].append(_batch_seconds(function, repeats[name]))
    return {name: statistics.median(seconds) for name, seconds in times.items()}
