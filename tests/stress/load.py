"""8 threads on 8 streams share the plans of 500 shapes, for 100,000 calls that are all checked.

Each thread has values of its own, so a result that strays between threads shows. Its first result
for a shape is checked against the reference, and every later one must equal that bit for bit.
"""

import contextlib
import gc
import importlib.util
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cupy
import numpy as np

import blasify
from blasify import backends, reference
from tests.support.places import assert_agrees, get, random

THREADS, SHAPES, CALLS, ROUNDS = 8, 500, 100_000, 5


def shaped(number, rng):
    """The operation's name, its arguments and its options. No two numbers give one shape."""
    n, kind = 5 + number // 10, number % 10

    def r(*shape, dtype="float32"):
        return random(rng, shape, dtype)

    if kind == 0:
        return "add", (r(97 * n, dtype="int32"), r(97 * n, dtype="int32")), {}
    if kind == 1:
        return "ceil", (r(n, 35),), {}
    if kind == 2:
        return "abs", (r(n, 21, dtype="complex64"),), {}
    if kind == 3:
        return "leaky_contract", (r(9, n, 24), r(9, 24), r(1)), {}
    if kind == 4:
        return "einsum", ("ik,kj->ij", r(n, 600), r(600, 17)), {"route": "cublas"}
    if kind == 5:
        return "einsum", ("kij,kj->ij", r(12, n, 8), r(12, 8)), {"route": "cublas"}
    if kind == 6:
        options = {"route": "cublas", "epilogue": np.tanh}
        return "einsum", ("bik,bkj->bij", r(3, n, 8), r(3, 8, 12)), options
    if kind == 7:
        return "einsum", ("ij->ji", r(n + 70, 65, dtype="float16")), {}
    if kind == 8:  # with the next, more cuFFT plans than the cache holds
        return "fft_filter", (r(n, 48), r(48, dtype="complex64")), {"route": "cufft"}
    options = {"route": "cufft", "window": ("kaiser", n % 36)}  # and more windows
    pulses = r(1 + n % 25, 98 + n // 25, dtype="complex64")
    return "pulse_compress", (pulses, r(9, dtype="complex64")), options


class Worker:
    def __init__(self, number, torch):
        self.torch, self.rng = torch, np.random.default_rng(number)
        self.stream = torch.cuda.Stream() if torch else cupy.cuda.Stream(non_blocking=True)
        self.cases, self.calls = [None] * SHAPES, 0

    def current(self):
        return self.torch.cuda.stream(self.stream) if self.torch else self.stream

    def put(self, x):
        if not isinstance(x, np.ndarray):
            return x
        return self.torch.from_numpy(x).cuda() if self.torch else cupy.asarray(x)

    def prepare(self, first, plans):
        with self.current():
            for number in np.roll(np.arange(SHAPES), -first).tolist():
                name, arguments, options = shaped(number, self.rng)
                operation, placed = getattr(blasify, name), [self.put(x) for x in arguments]
                result = operation(*placed, **options)
                assert_agrees(result, getattr(reference, name)(*arguments, **options))
                key = number, bool(self.torch)
                if number % 7 == 0 and key not in plans:
                    plans.setdefault(key, blasify.plan(operation, *placed, **options))
                if key in plans:  # one plan object for all the threads of a library
                    operation, placed, options = plans[key], placed[name == "einsum" :], {}
                self.cases[number] = operation, placed, options, get(result).tobytes()

    def work(self, count):
        """The number of wrong results. Reading them in batches keeps the streams busy at once."""
        wrong = 0
        with self.current():
            for batch in np.array_split(self.rng.integers(SHAPES, size=count), count // 100):
                cases = [self.cases[number] for number in batch]
                results = [call(*placed, **options) for call, placed, options, _ in cases]
                for result, case in zip(results, cases, strict=True):
                    wrong += get(result).tobytes() != case[-1]
                    self.calls += 1
        return wrong


def footprint(torch):
    """MB: resident on the host, in live arrays, and all that the GPU has given out."""
    gc.collect()
    backends.device(0).synchronize()
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * 4096
    live = cupy.get_default_memory_pool().used_bytes()
    live += torch.cuda.memory_allocated() if torch else 0
    free, total = cupy.cuda.runtime.memGetInfo()
    return np.array([resident, live, total - free]) / 1e6


def run():
    torch = importlib.import_module("torch") if importlib.util.find_spec("torch") else None
    torch = torch if torch and torch.cuda.is_available() else None
    workers = [Worker(number, torch if number % 2 else None) for number in range(THREADS)]
    plans, together, wrong, sizes = {}, threading.Barrier(THREADS), 0, []

    def work(worker):
        with contextlib.suppress(threading.BrokenBarrierError):
            together.wait(60)
        return worker.work(CALLS // THREADS // ROUNDS)

    with ThreadPoolExecutor(THREADS) as threads:
        start = time.perf_counter()
        firsts = range(0, SHAPES, SHAPES // THREADS + 1)
        list(threads.map(Worker.prepare, workers, firsts, [plans] * THREADS))
        print(f"planned and checked against the reference in {time.perf_counter() - start:.0f} s")
        start = time.perf_counter()
        for _ in range(ROUNDS):
            wrong += sum(threads.map(work, workers))
            sizes.append(footprint(torch))
            print(
                f"{sum(worker.calls for worker in workers):>7,} calls, {wrong} wrong, "
                f"{time.perf_counter() - start:.0f} s; MB: host {sizes[-1][0]:.0f}, "
                f"live arrays {sizes[-1][1]:.1f}, whole GPU {sizes[-1][2]:.0f}",
                flush=True,
            )
    print(f"{backends.device(0).target.name}, CuPy{' and PyTorch' if torch else ''}")
    assert wrong == 0
    assert (sizes[-1] - sizes[0] < [40, 1, 64]).all(), "memory grew; is the GPU otherwise idle?"
