"""What the planner chooses for an H100, and for smaller cards, at sizes that are never run here."""

from dataclasses import replace

import numpy as np
import pytest

import blasify
from blasify.backends.cuda.kernels import kernel_for
from blasify.routes.cufft import smooth_length
from blasify.steps.products import Gemm, Product, Reduce
from blasify.steps.transforms import Fft, FusedFilter
from blasify.target import H100
from tests.support.problems import hollow, plans_of

FORUM = {"axis": 1, "transpose": (2, 1, 0)}
SMALL_CARD = replace(H100, capability=75, shared_bytes=64 << 10, multiprocessors=40)


def kinds(plan):
    return [type(step) for step in plan.steps]


def best_einsum(subscripts, *shapes, dtype="float32", **options):
    return plans_of(blasify.einsum, subscripts, *(hollow(s, dtype) for s in shapes), **options)[0]


def best_forum(ny, nx, nz, **options):
    x, spectrum = blasify.iq(hollow((ny, nx, nz, 2), "int16")), hollow((nx,), "complex64")
    return plans_of(blasify.fft_filter, x, spectrum, **FORUM, **options)[0]


def test_the_triple_loop_is_one_pass_split_only_when_outputs_are_few():
    many = best_einsum("kij,kj->ij", (256, 512, 1024), (256, 1024))
    few = best_einsum("kij,kj->ij", (32768, 64, 64), (32768, 64))
    assert (kinds(many), many.workspace_bytes) == ([Reduce], 0)
    assert kinds(few) == [Reduce, Reduce]
    assert few.workspace_bytes < 4 * 32768 * 64 * 64 / 100


def test_the_triple_loop_through_cublas_is_one_strided_batched_gemm():
    plan = best_einsum("kij,kj->ij", (256, 512, 1024), (256, 1024), route="cublas")
    (gemm,) = (step for step in plan.steps if isinstance(step, Gemm))
    assert (gemm.m * gemm.n, gemm.k, gemm.batch, gemm.calls) == (512, 256, 1024, 1)


def test_a_gemm_runs_on_the_callers_memory():
    plan = best_einsum("abik,abjk->abij", (4, 8, 512, 256), (4, 8, 512, 256), dtype="bfloat16")
    assert (kinds(plan), plan.workspace_bytes, plan.steps[0].batch) == ([Gemm], 0, 32)


def test_a_short_k_at_high_rank_writes_its_result_once():
    plan = best_einsum("aged,cbfg->fedcba", (24, 24, 20, 24), (20, 20, 20, 24))
    assert kinds(plan)[-1] is Product
    assert plan.workspace_bytes < 4 << 20


def test_cublaslt_takes_only_the_epilogues_that_it_computes_exactly():
    bias, shapes = hollow((4096,), "bfloat16"), [(4096, 4096)] * 2
    (step,) = best_einsum("ik,kj", *shapes, dtype="bfloat16", epilogue=lambda s: s + bias).steps
    assert step.bias is not None
    relu = best_einsum(
        "ik,kj", *shapes, dtype="bfloat16", epilogue=lambda s: np.maximum(s + bias, 0)
    )
    assert not any(step.has_epilogue for step in relu.steps if isinstance(step, Gemm))


def test_a_broadcast_operand_is_never_expanded():
    a = hollow((192, 4096, 4096), strides=(0, 4096, 1))
    plans = plans_of(blasify.einsum, "bij,bjk->bik", a, hollow((192, 4096, 1)))
    assert max(plan.workspace_bytes for plan in plans if plan.route != "split") < 200e6


@pytest.mark.parametrize("limit", [0, 1 << 20, 300 << 20])
def test_a_workspace_limit_is_honoured(limit):
    shapes = (84, 84, 84, 96), (84, 84, 84, 96)
    assert best_einsum("fbea,ecfd->dcba", *shapes, workspace_limit=limit).workspace_bytes <= limit


def test_small_filters_wait_for_no_build():
    plan = best_forum(8, 1024, 16)
    assert plan.route == "cufft"
    assert all(step.gain is None for step in plan.steps if isinstance(step, Fft))


@pytest.mark.parametrize(
    "shape", [(256, 1024, 128), (128, 4096, 64), (64, 16384, 32), (128, 3000, 64)]
)
def test_large_filters_are_fused_where_the_card_allows(shape):
    assert best_forum(*shape).route == "fused"
    assert best_forum(*shape, target=replace(H100, has_cufftdx=False)).route == "cufft"
    for step in best_forum(*shape, target=SMALL_CARD).steps:
        if isinstance(step, FusedFilter):
            assert step.fft.cluster == 1
            assert step.fft.exchange_bytes(step.dtype) <= SMALL_CARD.shared_bytes
            assert step.fft.size <= 8192


def test_a_forced_route_that_cannot_run_says_why():
    with pytest.raises(ValueError, match="too long for one block"):
        best_forum(2, 100_003, 2, route="fused")
    with pytest.raises(ValueError, match="cuFFTDx is missing; pip install"):
        best_forum(2, 64, 2, route="fused", target=replace(H100, has_cufftdx=False))


@pytest.mark.parametrize("route", ["cufft", "fused"])
def test_filter_workspace_does_not_grow_with_the_batch(route):
    assert best_forum(4096, 4096, 256, route=route).workspace_bytes < 520 << 20
    x, replicas = hollow((1 << 20, 2000), "complex64"), hollow((1 << 20, 100), "complex64")
    assert plans_of(blasify.pulse_compress, x, replicas, route=route)[0].workspace_bytes < 520 << 20


@pytest.mark.parametrize(("mode", "length"), [("valid", 1000), ("same", 1024), ("aligned", 1050)])
def test_padding_is_the_least_that_the_mode_needs(mode, length):
    x, replica = hollow((4, 1000), "complex64"), hollow((48,), "complex64")
    plan = plans_of(blasify.pulse_compress, x, replica, mode=mode, route="cufft")[0]
    assert {step.data.shape[1] for step in plan.steps if isinstance(step, Fft)} == {length}


def test_a_long_signal_with_a_short_replica_goes_by_overlap_save():
    x, replica = hollow((1 << 30,), "complex64"), hollow((64,), "complex64")
    plan = plans_of(blasify.pulse_compress, x, replica, route="cufft")[0]
    assert max(step.data.shape[1] for step in plan.steps if isinstance(step, Fft)) <= 4096
    assert plan.workspace_bytes < 300 << 20


def test_a_bank_transforms_the_signal_once():
    x, bank = hollow((1, 500, 1024), "complex64"), hollow((7, 1, 1024), "complex64")
    forward, inverse = (
        s
        for s in plans_of(blasify.fft_filter, x, bank, route="cufft")[0].steps
        if isinstance(s, Fft)
    )
    assert (forward.data.shape[0], inverse.data.shape[0]) == (500, 3500)
    assert plans_of(blasify.fft_filter, x, bank, route="fused")[0].steps[-1].bank


@pytest.mark.parametrize(
    ("name", "shape", "axis"),
    [
        ("fft", (32768, 1000), -1),
        ("fft", (8192, 4095), -1),
        ("fft", (4096, 4096), (1, 0)),
        ("rfft", (31, 999, 1001), (1, 2)),
    ],
)
def test_a_plain_transform_is_one_call_on_the_callers_memory(name, shape, axis):
    x = hollow(shape, "float32" if name == "rfft" else "complex64")
    plan = plans_of(getattr(blasify, name), x, axis=axis)[0]
    assert (kinds(plan), plan.workspace_bytes) == ([Fft], 0)


@pytest.mark.parametrize("length", [256, 1000, 4096])
def test_power_spectra_are_one_pass_with_no_root(length):
    options = {"window": np.ones(length, "f4"), "shift": True, "epilogue": lambda s: abs(s) ** 2}
    x = blasify.iq(hollow((32771, length, 2), "int16"))
    (step,) = plans_of(blasify.fft, x, **options)[0].steps
    assert "absolute" not in str(step)


def test_smooth_lengths():
    smooth = sorted(
        2**a * 3**b * 5**c * 7**d
        for a in range(11)
        for b in range(7)
        for c in range(5)
        for d in range(4)
    )
    assert all(smooth_length(n) == next(s for s in smooth if s >= n) for n in range(1, 700))


def test_one_kernel_serves_many_shapes_and_wide_indices_only_when_needed():
    def body(shape):
        return kernel_for(plans_of(blasify.add, hollow(shape), hollow(shape[-1:]))[0].steps[0]).body

    assert body((1000, 400)) == body((77, 4000))
    assert "typedef unsigned index_t" in body((1000, 400))
    assert "typedef unsigned long long index_t" in body((50_000, 50_000))
