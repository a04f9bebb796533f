"""Which plans windows and correlations get, and that their kernels compile."""

import math
import random

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import blasify
from blasify.backends.cuda.kernels import kernel_for
from blasify.planning import planner
from blasify.steps.products import Reduce
from blasify.steps.stencils import SHARED_BYTES, Stencil
from blasify.steps.transforms import TransformStep
from blasify.target import H100
from tests.support.problems import hollow, plans_of, problem_of


def best_steps(operation, *arguments, route=None):
    problem = problem_of(operation, *arguments)
    return planner.plans_for(problem, H100, route, only_best=True)[0].steps


def kinds(*arguments):
    return [type(step) for step in best_steps(*arguments)]


@pytest.mark.parametrize("taps", [(13, 5), (3, 3), (9, 1), (1, 32), (21, 21)])
def test_large_windows_are_tiled_and_small_arrays_compile_nothing_new(taps):
    windows = sliding_window_view(hollow((4099, 8191)), taps)
    large = [
        kinds(blasify.fused, lambda w: w.max((2, 3)), windows),
        kinds(blasify.einsum, "ijkl->ij", windows),
        kinds(blasify.einsum, "ijkl,kl->ij", windows, hollow(taps)),
    ]
    small = kinds(blasify.fused, lambda w: w.max((2, 3)), windows[:16, :16])
    assert large == [[Stencil]] * 3
    assert Stencil not in small


@pytest.mark.parametrize(
    ("shape", "taps", "dtype", "mode", "kind"),
    [
        ((4096, 4096), (31, 31), "float32", "full", Stencil),
        ((1 << 24,), (64,), "float32", "full", Stencil),
        ((64,), (1 << 24,), "float32", "full", Stencil),
        ((4096, 4096), (101, 101), "int32", "full", Stencil),
        ((4096, 4096), (101, 101), "float32", "full", TransformStep),
        ((1 << 24,), (4000,), "float32", "full", TransformStep),
        ((4096, 4096), (4095, 4096), "int32", "valid", Reduce),
    ],
)
def test_short_filters_and_integers_are_direct(shape, taps, dtype, mode, kind):
    found = kinds(blasify.correlate, hollow(shape, dtype), hollow(taps, dtype), mode)
    assert any(issubclass(each, kind) for each in found)


def test_every_shape_has_a_tiling_that_fits():
    draw = random.Random(0)
    for _ in range(40):
        rank, dtype = draw.randint(1, 3), draw.choice(["int8", "float32", "complex128"])
        taps = [draw.choice([1, 2, 7, 33, 500]) for _ in range(rank)]
        shape = [draw.choice([1, 3, 31, 300, 5000]) for _ in range(rank + 1)]
        operands = hollow(shape, dtype), hollow(taps, dtype)
        (step,) = (
            step
            for plan in plans_of(blasify.correlate, *operands, "same", route="fused")
            for step in plan.steps
            if isinstance(step, Stencil) and len(plan.steps) == 1
        )
        assert step.tiling.shared_bytes(step.sizes) <= SHARED_BYTES
        assert math.prod(kernel_for(step).threads) <= 256


@pytest.mark.parametrize("capability", [75, 80, 89, 90, 100])
def test_stencils_compile(capability):
    pytest.importorskip("cuda.bindings.nvrtc", reason="install blasify[compile]")
    from blasify.backends.cuda import compiler

    samples = blasify.iq(hollow((3, 1 << 31, 2), "int16"))
    windows = sliding_window_view(hollow((999, 999), "bfloat16"), (5, 4))
    steps = [
        *best_steps(blasify.correlate, samples, hollow((5,)), route="fused"),
        *best_steps(blasify.fused, lambda w: w.max((2, 3)) - np.exp(w).mean((2, 3)), windows),
    ]
    if capability == 90:
        volume, weights = hollow((99, 99, 99), "int64"), hollow((40, 3, 40), "bool")
        steps += best_steps(blasify.correlate, volume, weights)
    for step in steps:
        assert isinstance(step, Stencil)
        assert compiler.compiled(kernel_for(step).source, capability)
