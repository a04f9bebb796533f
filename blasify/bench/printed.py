"""Printed C++ files, built by nvcc, beside the same rewrite in Python."""

import ctypes
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import cupy
import numpy as np

import blasify
from blasify.bench.experts import experts
from blasify.bench.harness import Case, Figure
from blasify.bench.launches import Array, Launch, launches
from blasify.bench.peers import hand_source
from blasify.bench.rewrites import argument
from blasify.errors import BlasifyError
from blasify.lift.calls.model import Correlate, Einsum, Fft, Filter
from blasify.lift.calls.runner import Binder, Runner
from blasify.lift.launch import arguments
from blasify.lift.rewrites import Proved

_ROUTES = {Einsum: "cublas", Filter: "cufft", Fft: "cufft", Correlate: "cufft"}


class _SameRoute(Runner):
    """Makes Python's calls with the libraries that a file has, where it would choose otherwise."""

    @cached_property
    def program(self) -> Any:
        steps, *rest = Runner(self.calls).program
        for number, step in enumerate(steps):
            route = _ROUTES.get(type(step.call))
            is_sum = isinstance(step.call, Einsum) and len(step.call.factors) == 1
            is_own = is_sum or getattr(step.call, "is_direct", False)
            if route and step.request and not is_own:
                steps[number] = step._replace(request=(step.request[0], route, *step.request[2:]))
        return steps, *rest


class Subject(NamedTuple):
    file: str  # of the original
    launch: Launch
    route: str | None = None


def subjects() -> list[Subject]:
    i, j, k = 512, 1024, 256
    stack = Array(k * i * j), Array(k * j), Array(1), Array(i * j)
    triple = Launch("triple_loop", (1,), (1,), (*stack, j, i, k, i), 3)
    found = [Subject("to_rewrite", x) for x in launches() if x.kernel != "triple_loop"]
    found += [Subject("to_rewrite", triple, route) for route in (None, "cublas")]
    return found + [Subject("experts", x.launch) for x in (experts() if find_spec("torch") else ())]


def text_of(subject: Subject) -> str:
    kernel, grid, block, args, _ = subject.launch
    rewritten = blasify.rewrite(hand_source(subject.file), kernel)
    return rewritten.to_cuda(grid, block, [*map(argument, args)], route=subject.route)


def _built(text: str, path: Path) -> ctypes.CDLL:
    path.with_suffix(".cu").write_text(text, encoding="utf-8")
    command = (
        "nvcc -std=c++17 -O2 -arch=native -shared -Xcompiler=-fPIC,-fvisibility-inlines-hidden"
    )
    files = [f"{path.stem}.cu", "-o", path.name, "-lcublas", "-lcufft"]
    done = subprocess.run(
        [*command.split(), *files], cwd=path.parent, capture_output=True, text=True
    )
    if done.returncode:
        raise BlasifyError(f"nvcc failed on a printed file: {done.stderr[:2000]}")
    return ctypes.CDLL(str(path))


def _passed(x: Any) -> Any:
    if isinstance(x, cupy.ndarray):
        return ctypes.c_void_p(x.data.ptr)
    return np.ctypeslib.as_ctypes_type(x.dtype)(x.item())


def _case(subject: Subject, text: str, library: ctypes.CDLL) -> Case:
    (kernel, grid, block, given, result), first = (
        subject.launch,
        [*map(argument, subject.launch.args)],
    )
    rewritten = blasify.rewrite(hand_source(subject.file), kernel)

    def contestant(prepare: Callable[..., Callable[[], object]]) -> Callable[[], Any]:
        args = tuple(x.copy() if isinstance(x, cupy.ndarray) else x for x in first)
        call = prepare(*args)
        return lambda: (call(), args[result])[1]

    def by_file(*args: Any) -> Callable[[], object]:
        function, passed = library[f"{kernel}_blasify"], [*map(_passed, args), None]

        def call() -> None:
            if error := function(*passed):
                raise BlasifyError(f"{kernel}_blasify returned {error}")

        return call

    def by_python(*args: Any) -> Callable[[], object]:
        return partial(rewritten, grid, block, args)

    def by_same_route(*args: Any) -> Callable[[], object]:
        lowered, flat = rewritten.specialise(args)
        read = lowered.read(grid, block, flat, 0)
        found = lowered.find(read, flat, is_own=True)
        assert isinstance(found, Proved)
        run = Binder(_SameRoute(found.runner.calls), read.launch, read.kind, read.device).bind()
        values = arguments.values_of(lowered.parameters, read.values)
        return lambda: run(list(values))

    contestants = {"c++": contestant(by_file), "python": contestant(by_python)}
    libraries = [x for x in ("cublas", "cufft") if f"#include <{x}" in text.partition("#ifdef")[0]]
    if libraries:
        contestants["python, same route"] = contestant(by_same_route)
    sizes = ", ".join(str(x) for x in given if isinstance(x, int))
    note = " and ".join(libraries) or "generated kernels"
    return Case(f"{kernel} {sizes}", contestants, contestant(by_python), tolerance=1e-3, note=note)


def _host_time(launch: Launch, library: ctypes.CDLL) -> Figure:
    n, seconds = launch.args[-1], (ctypes.c_double * 2)()
    arrays = [cupy.zeros(n * n, np.complex64) for _ in range(3)]
    error = library.host_time(*map(_passed, arrays), n, seconds)
    times = {"c++": seconds[0], "library call": seconds[1]}
    return Figure(f"host time of {launch.kernel} {n}", times, is_right=not error)


def cases() -> Iterator[Case | Figure]:
    if shutil.which("nvcc") is None:
        print("The suite 'cuda' is left out: nvcc is not on the PATH.")
        return
    small = [
        Launch("gemm", (4, 4), (16, 16), (*[Array(64 * 64)] * 3, 64), 2),
        Launch("dft", (1,), (256,), (*[Array(256, np.complex64)] * 2, 256), 1),
    ]
    every = subjects()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        texts, built = [], []
        for number, subject in enumerate([*every, *(Subject("to_rewrite", x) for x in small)]):
            texts.append(text_of(subject) + hand_source("host_time") * (number >= len(every)))
            built.append(pool.submit(_built, texts[-1], Path(folder, f"printed_{number}.so")))
        libraries = [x.result() for x in built]  # no compiler may run beside a timing
        yield from map(_case, every, texts, libraries)
        yield from map(_host_time, small, libraries[len(every) :])
