"""Every kernel that the table of cases generates compiles for five kinds of card. Needs no GPU."""

import dataclasses
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

import blasify
from blasify.backends.cuda import compiler, cufftdx
from blasify.backends.cuda.kernels import kernel_for
from blasify.backends.cuda.kernels.filters import gain_callback
from blasify.backends.cuda.kernels.source import template
from blasify.steps import LibraryStep
from blasify.steps.transforms import Fft
from blasify.target import H100
from tests.stress.families import FAMILIES
from tests.support.cases import CASES
from tests.support.plans import varied
from tests.support.problems import plans_of

SHARED_KIB = {75: 64, 80: 163, 89: 99, 90: 227, 100: 227}


def _target(capability):
    shared_bytes = SHARED_KIB[capability] << 10
    return dataclasses.replace(H100, capability=capability, shared_bytes=shared_bytes)


def sources(capability):
    """Each source that this card's own plans have, and its family."""
    target = _target(capability)
    copier = f"typedef int4 Word;\n{template('pitched')}"
    found = {template("hold"): "hold", template("differ"): "differ", copier: "copier"}
    for case in [*CASES.values(), *FAMILIES["sweep"]]:
        name, arguments, options = case(np.random.default_rng(0))
        for plan in varied(
            plans_of(getattr(blasify, name), *arguments, target=target, **options), 3
        ):
            for step in plan.steps:
                if isinstance(step, Fft) and step.gain is not None:
                    found[gain_callback(step)] = "callback"
                elif not isinstance(step, LibraryStep):
                    kernel = kernel_for(step)
                    found[kernel.source] = kernel.name
    return found


def _nbytes(source, family, capability):
    kind = "unlinked" if family in ("filter", "callback") else "kernels"
    return len(compiler.compiled(source, capability, kind))


def _linked_nbytes(capability):
    """A filter is LTO-IR until it is linked with cuFFTDx's transform, which takes seconds."""
    name, arguments, options = FAMILIES["filter"][0](np.random.default_rng(0))
    plans = plans_of(getattr(blasify, name), *arguments, target=_target(capability), **options)
    step = plans[0].steps[-1]
    kernel = kernel_for(step)
    return len(cufftdx.cubin(kernel.name, kernel.source, step.fft, step.dtype, capability))


def run():
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for capability, found in zip(SHARED_KIB, pool.map(sources, SHARED_KIB), strict=True):
            assert all(list(pool.map(_nbytes, found, found.values(), [capability] * len(found))))
            counts = ", ".join(f"{n} {family}" for family, n in Counter(found.values()).items())
            print(f"sm_{capability}: {len(found)} kernels compile: {counts}", flush=True)
        assert all(list(pool.map(_linked_nbytes, SHARED_KIB)))
        print("a fused filter links with cuFFTDx for each")
