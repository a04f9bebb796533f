"""This machine's limits, measured once in a process: copy bandwidth, SGEMM rate, launch time."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from blasify import backends
from blasify.arrays.kind import Kind
from blasify.operations.contraction import einsum
from blasify.operations.elementwise import add, multiply
from blasify.problems import dtypes


def _best_seconds(work: Callable[[], object], kind: Kind, index: int, repeats: int) -> float:
    work()
    device, stream = backends.device(index), kind.stream_getter(index)()
    return min(device.device_seconds(work, stream, repeats) for _ in range(3))


def _noise(kind: Kind, index: int, side: int) -> Any:
    """A square of varied values. Zeros draw less power, and would flatter the card."""
    column = np.random.default_rng(0).standard_normal((side, 1), np.float32)
    return multiply(kind.from_host(column, index), kind.from_host(column.T, index))


@cache
def bytes_per_second(kind: Kind, index: int) -> float:
    """Bytes read plus bytes written, in a copy that is far larger than the caches."""
    side = 4096 if index == backends.HOST else 8192
    source = _noise(kind, index, side)
    target, _ = kind.allocator(index, dtypes.FLOAT32, (side, side), (side, 1))()
    return (
        8
        * side**2
        / _best_seconds(
            lambda: kind.copy(source, target), kind, index, 1 if index == backends.HOST else 10
        )
    )


@cache
def flops(kind: Kind, index: int) -> float:
    """The rate of a large float32 matrix product, without TF32."""
    side = 1024 if index == backends.HOST else 4096
    a = _noise(kind, index, side)
    return (
        2 * side**3 / _best_seconds(lambda: einsum("ij,jk", a, a, route="cublas"), kind, index, 2)
    )


@cache
def launch_seconds(kind: Kind, index: int) -> float:
    """The time that the device spends on a call that does next to nothing."""
    one = _noise(kind, index, 1)
    if index == backends.HOST:  # blasify's own Python would dwarf NumPy's
        return _best_seconds(lambda: one + one, kind, index, 50)
    return _best_seconds(lambda: add(one, 0.0, out=one), kind, index, 50)
