"""The drop-ins: a settled launch beside its rivals, and whole programs under `blasify run`."""

import itertools
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cupy
import numpy as np

import blasify
from blasify.bench.harness import Figure
from blasify.bench.launches import launches
from blasify.bench.peers import hand_source
from blasify.bench.rewrites import argument
from blasify.measuring.turns import medians

_SLACK, _SLACK_SECONDS, _GAIN = 1.05, 3e-6, 8
_NOTHING_TO_GAIN = {
    "small_launches": "300,000 small launches, whose length and step change",
    "elimination": "150,000 elimination steps",
    "histograms": "20,000 histograms, which are refused",
    "copies": "12,000 copies at the memory's limit",
}


def settled() -> Iterator[Figure]:
    source = hand_source("to_resize")
    x, y, z = (cupy.ones(512 * 512, np.float32) for _ in range(3))
    args: Any = x, y, np.float32(2), np.int32(1000), np.int32(0)
    yield _settled("a small launch", source, "scale_add", (4,), (256,), args, 1)
    for n in (512, 256, 64):  # so that a small one runs beside a class that is rewritten
        args = x, y, z, *[np.int32(n)] * 3
        yield _settled(f"GEMM, {n}", source, "product", (n // 16, n // 16), (16, 16), args, 2)
    for launch in launches():
        call = launch.grid, launch.block, tuple(map(argument, launch.args))
        yield _settled(
            f"{launch.kernel}, grid {launch.grid}",
            hand_source("to_rewrite"),
            launch.kernel,
            *call,
            launch.result,
        )


def _settled(
    title: str, source: str, name: str, grid: Any, block: Any, args: Any, result: int
) -> Figure:
    def made(library: Any) -> Any:
        return library.RawModule(code=source, name_expressions=[name]).get_function(name)

    kernels = {"blasify": made(blasify), "RawKernel": made(cupy)}
    kernels["rewrite"] = blasify.rewrite(source, name)
    kernels["blasify"].settle(grid, block, args)
    ours, theirs = copies = [tuple(x.copy() for x in args) for _ in range(2)]
    for kernel, copy in zip(kernels.values(), copies, strict=False):
        kernel(grid, block, copy)
    a, b = (x[result].astype(np.complex128) for x in (ours, theirs))
    is_right = bool(abs(a - b).max() <= 1e-3 * cupy.sqrt(cupy.mean(abs(b) ** 2)))
    seconds = medians({key: partial(kernel, grid, block, args) for key, kernel in kernels.items()})
    allowed = _SLACK * min(seconds["RawKernel"], seconds["rewrite"]) + _SLACK_SECONDS
    note = f"the {kernels['blasify'].decisions[-1].choice}"
    return Figure(title, seconds, note + ", and slower" * (seconds["blasify"] > allowed), is_right)


def _run(folder: str, how: str, name: str, count: int = 0) -> tuple[float, Any]:
    """Gives the whole process's seconds, and its result. Each `how` has caches of its own."""
    names = "BLASIFY_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH"
    caches = {variable: str(Path(folder, how, name, variable)) for variable in names}
    prefix = ["-m", "blasify", "run", "--json", str(Path(folder, "report.json"))]
    program = [str(Path(__file__).with_name("programs.py")), name, str(count)]
    command = [sys.executable, "-P", *prefix * (how == "blasify"), *program]
    start = time.perf_counter()
    done = subprocess.run(command, env=os.environ | caches, capture_output=True, check=True)
    return time.perf_counter() - start, json.loads(done.stdout)


def programs() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        for name, title in _NOTHING_TO_GAIN.items():
            (ours, got), (theirs, wanted) = (
                _run(folder, how, name) for how in ("blasify", "plain")
            )
            note = f"{ours - theirs:+.2f} s"
            is_right = math.isclose(got, wanted, rel_tol=1e-4)
            yield Figure(title, {"blasify": ours, "plain": theirs}, note, is_right)
        yield from _products(folder, "cuda_products", "CUDA C")
        if find_spec("numba"):
            yield from _products(folder, "numba_products", "Numba")


def _products(folder: str, name: str, language: str) -> Iterator[Figure]:
    def run(how: str, count: int) -> tuple[bool, list[float], list[float]]:
        is_right, ends = _run(folder, how, name, count)[1]
        return is_right, ends, [end - start for start, end in itertools.pairwise(ends)]

    plain = min(run("plain", 3)[2])
    is_right, ends, each = run("blasify", 300)
    last_slow = max(number for number, seconds in enumerate(each) if seconds * _GAIN > plain)
    seconds = {"blasify": float(np.median(each[-20:])), "plain": plain}
    note = f"{_GAIN} x faster from {ends[last_slow + 1]:.2f} s on"
    yield Figure(f"a 4096^3 GEMM in {language}, from cold", seconds, note, is_right)

    is_right, ends, each = run("blasify", 20)
    (kernel,) = json.loads(Path(folder, "report.json").read_text(encoding="utf-8"))["kernels"]
    rewritten = sum(x["rewritten_launches"] for x in kernel["classes"])
    seconds = {"blasify": float(np.median(each)), "plain": plain}
    note = f"{rewritten} of 20 launches are rewritten; the first takes {each[0]:.2f} s to load"
    yield Figure(f"a 4096^3 GEMM in {language}, in the next process", seconds, note, is_right)
