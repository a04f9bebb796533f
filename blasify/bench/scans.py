"""Running sums and argmax along each kind of axis of 256 MB, alone and with a reduction."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

import blasify
from blasify.bench.harness import Case
from blasify.bench.peers import noise

_ELEMENTS = 1 << 26
_LINES = [
    *(((_ELEMENTS // n, n), 1) for n in (3, 16, 100, 101, 8191, 16384, 65537)),
    ((_ELEMENTS,), 0),
    ((_ELEMENTS + 1,), 0),
    ((8192, 8192), 0),
    ((8191, 8193), 0),
    ((64, 1024, 1024), 1),
    ((405, 407, 409), 1),
    ((_ELEMENTS // 64, 64), 0),
    ((_ELEMENTS // 3, 3), 0),
]
# The peers give a column to a thread, so they would take most of the suite's time on the tallest.
_TALLEST = 1 << 20


def cases() -> Iterator[Case]:
    for shape, axis in _LINES:
        x, where = noise(shape), f"{list(shape)} along {axis}"
        has_peers = len(shape) == 1 or shape[axis] < _TALLEST
        yield _case(f"cumsum, {where}", partial(_cumsum, axis), x, has_peers)
        yield _case(f"argmax, {where}", partial(_argmax, axis), x, has_peers)
    yield _case("cumulative shares, [16384, 4096] along 1", _shares, noise((16384, 4096)), True)


def _cumsum(axis: int, x: Any) -> Any:
    return x.cumsum(axis)


def _argmax(axis: int, x: Any) -> Any:
    return x.argmax(axis)


def _shares(x: Any) -> Any:
    return abs(x).cumsum(1) / abs(x).sum(1, keepdims=True)


def _case(name: str, function: Callable[[Any], Any], x: Any, has_peers: bool) -> Case:
    nbytes = x.nbytes + blasify.fused(function, x).nbytes
    contestants: dict[str, Callable[[], Any]]
    contestants = {"blasify": partial(blasify.fused, function, x)}
    if has_peers:
        contestants["cupy"] = partial(function, x)
    if has_peers and find_spec("torch"):
        import torch

        contestants["torch"] = partial(function, torch.from_dlpack(x))
    return Case(name, contestants, lambda: function(x.astype(np.float64)), nbytes)
