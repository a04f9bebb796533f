"""Kernels as people write them, before and after `rewrite`."""

import time
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import cupy
import numpy as np

import blasify
from blasify.backends.cuda import original
from blasify.bench.experts import experts
from blasify.bench.harness import Case
from blasify.bench.launches import Array, Launch, launches
from blasify.bench.peers import hand_source, noise


def cases() -> Iterator[Case]:
    source = hand_source("to_rewrite")
    for launch in launches():
        yield _case(launch, source, original.by_cupy(source, launch.kernel, ()))


def against_experts() -> Iterator[Case]:
    """The expert's call is the floor."""
    if not find_spec("torch"):
        return
    import torch

    source = hand_source("experts")
    for launch, routine, call, tolerance in experts():
        case = _case(launch, source, original.by_cupy(source, launch.kernel, ()))
        args = (torch.from_numpy(x).cuda() if isinstance(x, np.ndarray) else x for x in launch.args)
        note = f"the floor is {routine}; {case.note}"
        yield case._replace(floor=partial(call, *args), tolerance=tolerance, note=note)


def argument(given: Any) -> Any:
    if isinstance(given, np.ndarray):
        return cupy.asarray(given)
    if not isinstance(given, Array):
        return np.int32(given) if isinstance(given, int) else np.float32(given)
    if given.dtype == np.uint8:
        return noise((given.size,), np.int16).astype(np.uint8)
    return noise((given.size,), given.dtype)


def _case(launch: Launch, source: str, compiled: Any) -> Case:
    first = [argument(given) for given in launch.args]

    def contestant(kernel: Any) -> Any:
        args = tuple(x.copy() if isinstance(x, cupy.ndarray) else x for x in first)

        def run() -> Any:
            kernel(launch.grid, launch.block, args)
            return args[launch.result]

        return run

    start = time.perf_counter()
    rewritten = blasify.rewrite(source, launch.kernel)
    contestant(rewritten)()
    note = f"first call {time.perf_counter() - start:.1f} s, with its check"
    sizes = ", ".join(str(given) for given in launch.args if isinstance(given, int))
    contestants = {"blasify": contestant(rewritten), "original": contestant(compiled)}
    return Case(
        f"{launch.kernel} {sizes}", contestants, contestant(compiled), tolerance=1e-3, note=note
    )
