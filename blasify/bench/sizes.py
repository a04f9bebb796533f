"""What a rewritten kernel costs when its numbers change, and whether one rewrite serves them."""

import inspect
import itertools
import json
import os
import runpy
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cupy
import numpy as np

import blasify
from blasify.backends.cuda import original
from blasify.bench.harness import Figure
from blasify.bench.launches import Launch, launches
from blasify.bench.peers import hand_source
from blasify.bench.rewrites import argument
from blasify.measuring.compilations import kernels_for_rows
from blasify.measuring.turns import medians, wait

_SIDE, _OTHER_SIDE, _NEW_SIZES = 1500, 1344, 200


def cases() -> Iterator[Figure]:
    yield from _small_launches()
    yield from _elimination()
    for xp, name in ((cupy, "GPU"), (np, "CPU")):
        for title, launch in _changing(xp).items():
            yield _new_integers(f"a new integer, {name}: {title}", launch)
    count = kernels_for_rows(_softmax, range(100, 50_000, 833))
    yield Figure("60 softmax row lengths", note=f"{count} kernels")
    names = {
        x.kernel for x, y in zip(launches(), launches(_OTHER_SIDE), strict=True) if not _keeps(x, y)
    }
    total = len({x.kernel for x in launches()})
    others = f"; it raises for {', '.join(sorted(names))}" * bool(names)
    yield Figure(
        "kept modules at other sizes",
        note=f"right for {total - len(names)} of {total} kernels{others}",
    )


def _softmax(x: Any) -> Any:
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def _small_launches() -> Iterator[Figure]:
    source, x, y = (
        hand_source("to_resize"),
        cupy.ones(1000, np.float32),
        cupy.empty(1000, np.float32),
    )
    kernels = {
        "blasify": blasify.rewrite(source, "scale_add"),
        "RawKernel": cupy.RawKernel(source, "scale_add"),
    }
    n, one = np.int32(x.size), np.float32(1)
    for name, each in {
        "": [(x, y, one, n, n)],
        ", a float changes": [(x, y, np.float32(a), n, n) for a in range(1000)],
        ", a step counter changes": [(x, y, one, n, np.int32(step)) for step in range(1000)],
    }.items():

        def contestant(kernel: Any, each: Any = each) -> Callable[[], object]:
            args = itertools.cycle(each)
            return lambda: kernel((4,), (256,), next(args))

        kernels["blasify"]((4,), (256,), each[-1])
        is_right = bool((y == each[-1][2] + 1).all())
        seconds = medians({title: contestant(kernel) for title, kernel in kernels.items()})
        yield Figure(f"a small launch{name}", seconds, is_right=is_right)


def _elimination() -> Iterator[Figure]:
    """Each is a process of its own. The first has empty caches, CuPy's and the driver's too."""
    with tempfile.TemporaryDirectory() as folder:
        caches = {
            name: str(Path(folder, name))
            for name in ("BLASIFY_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH")
        }
        for name in ("from cold", "in a second process"):
            done = subprocess.run(
                [sys.executable, "-m", __name__],
                env=os.environ | caches,
                capture_output=True,
                check=True,
            )
            seconds, first, is_right = json.loads(done.stdout)
            note = f"of which `rewrite` and the first launch {first:.2f} s"
            yield Figure(f"{_SIDE:,} elimination steps, {name}", seconds, note, is_right)


def _eliminate() -> tuple[dict[str, float], float, bool]:
    start = np.random.default_rng(0).random((_SIDE, _SIDE), np.float32) + _SIDE * np.eye(
        _SIDE, dtype=np.float32
    )
    source, seconds, firsts, results = hand_source("to_resize"), {}, [], []
    makers: dict[str, Any] = {"blasify": blasify.rewrite, "RawKernel": cupy.RawKernel}
    for name, make in makers.items():
        results.append(a := cupy.asarray(start))
        began, kernel = time.perf_counter(), None
        for pivot in range(_SIDE):
            kernel = kernel or make(source, "eliminate")
            kernel(
                (-(-_SIDE // 32), -(-_SIDE // 8)), (32, 8), (a, np.int32(_SIDE), np.int32(pivot))
            )
            firsts.append(time.perf_counter() - began)
        cupy.cuda.runtime.deviceSynchronize()
        seconds[name] = time.perf_counter() - began
    return seconds, firsts[0], np.allclose(results[0].get(), results[1].get(), atol=1e-4)


def _changing(xp: Any) -> dict[str, Callable[[int], None]]:
    """Gives functions that launch small kernels, at sizes that follow from their argument."""
    source, side = hand_source("to_resize"), _NEW_SIZES + 32
    scale_add, eliminate, product, shares = (
        blasify.rewrite(source, x) for x in ("scale_add", "eliminate", "product", "shares")
    )
    x, y, z = (xp.zeros(side * side, np.float32) for _ in range(3))
    a = xp.eye(side, dtype=np.float32)
    return {
        "a length": lambda k: scale_add((8,), (256,), (x, y, 2.0, 1000 + k, 0)),
        "a pivot": lambda k: eliminate((8, 32), (32, 8), (a, side, k)),
        "a GEMM's rows": lambda k: product((2, 32), (32, 8), (x, y, z, 16 + k, 64, 64)),
        "a reduction's length": lambda k: shares((1,), (32,), (a, y, 32, 16 + k)),
    }


def _new_integers(name: str, launch: Callable[[int], None]) -> Figure:
    """Gives medians, which leave out the few sizes that compile the kernel of their class."""

    def seconds_each() -> float:
        wait(None)
        times = [time.perf_counter()]
        for k in range(_NEW_SIZES):
            launch(k)
            times.append(time.perf_counter())
        return float(np.median(np.diff(times)))

    new, repeated = seconds_each(), min(seconds_each() for _ in range(3))
    return Figure(name, {"blasify": new, "repeated": repeated}, f"{new / repeated:.1f} x")


def _keeps(launch: Launch, other: Launch) -> bool:
    """Whether the module that is kept from one launch runs the other. It must be right if so."""
    source = hand_source("to_rewrite")
    text = blasify.rewrite(source, launch.kernel).to_python(
        launch.grid, launch.block, [*map(argument, launch.args)]
    )
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "kept.py")).write_text(text, encoding="utf-8")
        function = runpy.run_path(str(path))[launch.kernel]
    wanted = list(map(argument, other.args))
    got = [x.copy() for x in wanted]
    original.by_cupy(source, other.kernel, ())(other.grid, other.block, tuple(wanted))
    grid = zip(("grid_x", "grid_y", "grid_z"), other.grid, strict=False)
    try:
        function(
            *got,
            **{name: size for name, size in grid if name in inspect.signature(function).parameters},
        )
    except ValueError:
        return False
    ours, theirs = (x[other.result].astype(np.complex128) for x in (got, wanted))
    if not abs(ours - theirs).max() <= 1e-3 * cupy.sqrt(cupy.mean(abs(theirs) ** 2)):
        raise AssertionError(f"the module kept from {launch.kernel} is wrong at other sizes")
    return True


if __name__ == "__main__":
    print(json.dumps(_eliminate()))
