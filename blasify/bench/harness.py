"""Checks and times the contestants of one case."""

import os
import platform
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import packages_distributions, version
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from blasify import backends
from blasify.measuring.turns import medians, wait

Row: TypeAlias = dict[str, Any]


class Case(NamedTuple):
    name: str
    contestants: Mapping[str, Callable[[], Any]]  # each returns its result
    expected: Callable[[], Any]  # in double precision, by CuPy or NumPy
    nbytes: int = 0
    flops: float = 0
    tolerance: float = 1e-4  # of the expected result's root mean square
    floor: Callable[[], Any] | None = None  # where that is something to time
    sample: Callable[[Any], Any] | None = None  # the part of a huge result that is checked
    note: str = ""


class Figure(NamedTuple):
    """What a suite has measured by itself."""

    name: str
    seconds: Mapping[str, float] = {}
    note: str = ""
    is_right: bool = True


def describe_machine(on_gpu: bool) -> dict[str, Any]:
    installed = packages_distributions()
    libraries = ["numpy", "scipy", *(["cupy", "torch", "jax"] if on_gpu else [])]
    machine: dict[str, Any] = {
        "cpu": f"{os.cpu_count()} {platform.machine()} cores",
        "versions": {name: version(installed[name][0]) for name in libraries if name in installed},
    }
    if on_gpu:
        import cupy

        source, target = cupy.random.standard_normal((2, 1 << 28), np.float32)
        square = source[: 1 << 26].reshape(8192, 8192)
        machine["gpu"] = backends.device(0).target.name
        seconds = medians({"copy": lambda: cupy.copyto(target, source)})
        seconds |= medians({"gemm": lambda: square @ square})
        machine["versions"] |= backends.device(0).versions()
        machine["bytes_per_second"] = 2 * source.nbytes / seconds["copy"]
        machine["flops"] = 2 * 8192**3 / seconds["gemm"]
    return machine


def _is_right(result: Any, expected: Any, case: Case) -> bool:
    wait(result)
    result = result if case.sample is None else case.sample(result)
    xp = np if isinstance(expected, np.ndarray | np.generic) else sys.modules["cupy"]
    if not isinstance(result, np.ndarray | np.generic | xp.ndarray):
        result = xp.from_dlpack(result.float() if "bfloat16" in str(result.dtype) else result)
    if result.shape != expected.shape:
        return False
    if expected.dtype.kind in "iu":
        return bool((result == expected).all())
    size = xp.sqrt(xp.mean(xp.abs(expected) ** 2))
    return bool(xp.abs(result - expected).max() <= case.tolerance * size)


def measure(
    suite: str, case: Case | Figure, machine: Mapping[str, Any], skipped: Sequence[str]
) -> Row:
    if isinstance(case, Figure):
        return _row(suite, case, case.seconds, None, [] if case.is_right else [*case.seconds])
    contestants = {name: f for name, f in case.contestants.items() if name not in skipped}
    expected = case.expected()
    wrong = [name for name, f in contestants.items() if not _is_right(f(), expected, case)]
    del expected
    seconds = medians(contestants if case.floor is None else {**contestants, "": case.floor})
    floor = seconds.pop("", None)
    if case.nbytes:
        floor = max(case.nbytes / machine["bytes_per_second"], case.flops / machine["flops"])
    if "gpu" in machine:
        sys.modules["cupy"].get_default_memory_pool().free_all_blocks()
    if "torch" in sys.modules:
        sys.modules["torch"].cuda.empty_cache()
    return _row(suite, case, seconds, floor, wrong)


def _row(
    suite: str,
    case: Case | Figure,
    seconds: Mapping[str, float],
    floor: float | None,
    wrong: list[str],
) -> Row:
    return {
        "suite": suite,
        "name": case.name,
        "floor_us": floor and round(floor * 1e6, 2),
        "us": {name: round(value * 1e6, 2) for name, value in seconds.items()},
        "wrong": wrong,
        "note": case.note,
    }
