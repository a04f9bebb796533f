"""compute-sanitizer's memcheck and racecheck, on every family of generated kernels.

Each array is an allocation of its own, so that a step past its end is seen.
"""

import itertools
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import blasify
from blasify import reference
from blasify.backends.cuda.kernels import kernel_for
from blasify.routes.costs import machine
from blasify.steps import LibraryStep
from blasify.steps.transforms import Fft
from tests.stress.families import FAMILIES
from tests.support import places
from tests.support.places import assert_agrees, poisoned, random
from tests.support.plans import each_plan


def _family(name):
    rng, sources = np.random.default_rng(0), set()
    if name.startswith(
        "filter"
    ):  # so that these get the clusters and persistent grids of a large cube
        machine.LAUNCH_SECONDS = 0
    for case in FAMILIES[name]:
        operation, arguments, options = case(rng)
        options = options | {"route": "fused"} if name in ("reduce", "product") else options
        expected = getattr(reference, operation)(*arguments, **options)
        placed = [places.Gpu("cupy").put(argument) for argument in arguments]

        def call(operation=operation, placed=placed, options=options):
            return getattr(blasify, operation)(*placed, **options)

        for result, plan in each_plan(call, 1 if " of " in name else 4):
            assert_agrees(result, expected)
            kernels = [kernel_for(step) for step in plan.steps if not isinstance(step, LibraryStep)]
            sources |= {kernel.body for kernel in kernels if kernel.name == name.split()[0]}
    return len(sources)


def _callback_and_copier():
    """cuFFT's store callback, and the kernel that copies short rows of pinned host memory."""
    import cupy
    import cupyx

    from blasify.backends.cuda import link

    rng, count = np.random.default_rng(0), 0
    x, spectrum = random(rng, (7, 45), "complex64"), random(rng, 45, "complex64")
    placed = cupy.asarray(x), cupy.asarray(spectrum)
    for result, plan in each_plan(lambda: blasify.fft_filter(*placed, route="cufft"), 2):
        assert_agrees(result, reference.fft_filter(x, spectrum))
        count += any(isinstance(step, Fft) and step.gain is not None for step in plan.steps)
    assert count
    pinned, out = (cupyx.empty_pinned((7, 51), "c8")[:, 3:48] for _ in range(2))
    pinned[...], out[...] = x, poisoned(x.shape, x.dtype)
    blasify.fft_filter(pinned, spectrum, out=out, route="cufft", device="cuda")
    assert_agrees(out, reference.fft_filter(x, spectrum))
    assert link._row_copier.cache_info().currsize
    return count + link._row_copier.cache_info().currsize


def _checked(family, tool):
    command = ["compute-sanitizer", "--tool", tool, "--report-api-errors", "no"]
    command += ["--error-exitcode", "9", sys.executable, "-m", __name__, family]
    finished = subprocess.run(command, capture_output=True, text=True)
    summary = re.findall(r"SUMMARY: (.*)", finished.stdout)
    kernels = re.findall(r"^(\d+) kernels", finished.stdout, re.MULTILINE)
    print(f"{family:<18} {tool:<10} kernels: {''.join(kernels):<3} {''.join(summary)}", flush=True)
    is_clean = finished.returncode == 0 and bool(summary and kernels) and int(kernels[0]) > 0
    if not is_clean:
        print(finished.stdout[:2500], finished.stderr[-1500:])
    return is_clean


def run():
    jobs = list(itertools.product([*FAMILIES, "callback, copier"], ["memcheck", "racecheck"]))
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        assert all(list(threads.map(_checked, *zip(*jobs, strict=True))))


if __name__ == "__main__":
    import cupy

    cupy.cuda.set_allocator(None)
    print(_family(sys.argv[1]) if sys.argv[1] in FAMILIES else _callback_and_copier(), "kernels")
