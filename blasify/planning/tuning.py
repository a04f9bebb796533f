"""Picks a plan by measuring the most promising ones."""

import statistics
from collections.abc import Callable, Sequence

from blasify.backends import Device
from blasify.steps import Plan

_MOST_CANDIDATES = 10
_HOPELESS_FACTOR = 8
_ROUNDS = 3
_ROUND_SECONDS = 2e-3


def shortlist(plans: Sequence[Plan]) -> list[Plan]:
    """The best by the cost model, taking each sequence of step types in turn for variety."""
    seen: dict[tuple[type, ...], int] = {}
    turns = {}
    for plan in plans:
        if plan.seconds <= _HOPELESS_FACTOR * plans[0].seconds and plan not in turns:
            kinds = tuple(type(step) for step in plan.steps)
            turns[plan] = seen[kinds] = seen.get(kinds, 0) + 1
    return sorted(turns, key=turns.__getitem__)[:_MOST_CANDIDATES]


def fastest(trials: Sequence[Callable[[], None]], device: Device, stream: int) -> int:
    """The number of the quickest trial. Rounds alternate, so that drift favours none."""
    for trial in trials:
        trial()
    first = [device.device_seconds(trial, stream, 1) for trial in trials]
    repeats = [min(max(int(_ROUND_SECONDS / max(seconds, 1e-9)), 1), 20) for seconds in first]
    rounds = [
        [device.device_seconds(trial, stream, n) for trial, n in zip(trials, repeats, strict=True)]
        for _ in range(_ROUNDS)
    ]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    return medians.index(min(medians))
