"""What only a GPU can show: streams, memory, precision, and arrays past 2^31 elements."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import blasify
from blasify import backends, reference
from blasify.backends.cuda import streams
from blasify.commands import main
from tests.support.places import assert_agrees, get, random


def needs_memory(cupy, gigabytes):
    cupy.get_default_memory_pool().free_all_blocks()
    if cupy.cuda.runtime.memGetInfo()[0] < gigabytes * 1e9:
        pytest.skip(f"it needs {gigabytes} GB of GPU memory")


def calls(a, b, z):
    """One call for each kind of step, each of which reads `a` or `z`."""
    return [
        lambda: blasify.add(a, 1),
        lambda: blasify.leaky_contract(a, b, b[0, :1]),
        lambda: blasify.leaky_contract(a, b, b[0, :1], route="cublas"),
        lambda: blasify.einsum("ij,jk", a[0], b, epilogue=lambda s: s + b[0], route="cublas"),
        lambda: blasify.pulse_compress(z, z[0, :5], window="hann", route="cufft"),
    ]


@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_calls_run_on_the_current_stream_and_do_not_wait(request, rng, library):
    xp = request.getfixturevalue(library)
    hosts = [random(rng, (16, 16, 16)), random(rng, (16, 16)), random(rng, (4, 30), "complex64")]
    sources = [xp.asarray(h) if library == "cupy" else xp.from_numpy(h).cuda() for h in hosts]
    expected = [get(call()) for call in calls(*sources)]
    arrays, device = [xp.zeros_like(source) for source in sources], backends.device(0)
    stream = xp.cuda.Stream(non_blocking=True) if library == "cupy" else xp.cuda.Stream()
    handle = stream.ptr if library == "cupy" else stream.cuda_stream
    device.synchronize()
    with stream if library == "cupy" else xp.cuda.stream(stream):
        for call in calls(*arrays):
            call()
            assert not device.waits(call, handle)
        device._hold(0.2, handle)  # a call on any other stream would now read zeros
        for array, source in zip(arrays, sources, strict=True):
            array[...] = source
        results = [call() for call in calls(*arrays)]
    stream.synchronize()
    for result, answer in zip(results, expected, strict=True):
        assert_agrees(result, answer, rtol=0)


def test_threads_share_plans_on_their_own_streams(cupy, rng):
    hosts = [random(rng, (16, 16, 16)), random(rng, (16, 16)), random(rng, (4, 30), "complex64")]
    inputs = [[cupy.asarray(host * np.float32(number)) for host in hosts] for number in range(1, 5)]
    expected = [[get(call()) for call in calls(*arrays)] for arrays in inputs]
    right = []

    def work(arrays, answers):
        with cupy.cuda.Stream(non_blocking=True):
            rounds = [[call() for call in calls(*arrays)] for _ in range(50)]
            right.append(
                all(
                    np.array_equal(get(r), a)
                    for results in rounds
                    for r, a in zip(results, answers, strict=True)
                )
            )

    threads = [
        threading.Thread(target=work, args=pair) for pair in zip(inputs, expected, strict=True)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert right == [True] * 4


def test_a_replayed_plan_notices_every_change(torch):
    memory = torch.arange(100_000, device="cuda") / 7
    x, out = memory[:40_000], torch.empty(40_000, device="cuda")
    planned = blasify.plan(blasify.ceil, x, out=out)
    for source, target in [
        (x, out),
        (x, out),
        (memory[4:40_004], out),
        (memory[1:40_001], out),
        (memory[:80_000:2], out),
        (x._neg_view(), out),
        (x, memory[4:40_004]),
        (x, x),
    ]:
        expected, version = torch.ceil(source), target._version
        assert planned(source, out=target) is target
        assert torch.equal(target, expected)
        assert target._version > version
    thread = threading.Thread(target=planned, args=(x,), kwargs={"out": out.zero_()})  # no context
    thread.start()
    thread.join()
    assert torch.equal(out, x)
    with pytest.raises(ValueError, match="gradient"):
        planned(x.clone().requires_grad_(), out=out)


def test_tf32_is_used_only_when_asked_for(cupy):
    a = cupy.full((512, 512), 1 + 2**-12, np.float32)
    identity = cupy.eye(512, dtype=np.float32)
    assert bool((blasify.einsum("ij,jk", a, identity, route="cublas") == a).all())
    rounded = blasify.einsum("ij,jk", a, identity, route="cublas", precision="tf32")
    assert bool((rounded == (1 if backends.device(0).target.capability >= 80 else a)).all())


def test_devices_and_libraries_do_not_mix(cupy, torch):
    with pytest.raises(ValueError, match="operand 0 is on GPU 0 and operand 1 is on the CPU"):
        blasify.add(cupy.ones(3), np.ones(3))
    with pytest.raises(ValueError, match="out is on the CPU"):
        blasify.ceil(cupy.ones(3), out=np.ones(3))
    with pytest.raises(ValueError, match="CuPy and operand 1 is from PyTorch"):
        blasify.add(cupy.ones(3), torch.ones(3, device="cuda"))


def test_the_missing_extra_is_named(torch):
    script = "import sys, torch, blasify; x = torch.ones(3).cuda(); "
    script += "sys.modules['cuda.bindings'] = None; blasify.ceil(x)"
    error = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "pip install 'blasify[cu13]'" in error


def test_many_fft_shapes_keep_the_cache_bounded(cupy):
    from blasify.backends.cuda import cufft

    x = cupy.ones((2, 400), np.complex64)
    for length in range(100, 200):
        blasify.fft_filter(x[:, :length], x[0, :length], route="cufft")
    plans = backends.device(0)._fft_plans.items
    assert 0 < sum(plan.nbytes for plan in plans.values()) <= cufft.CACHE_BYTES
    planned = blasify.plan(blasify.fft_filter, x, x[0], route="cufft")
    blasify.clear_caches()
    assert not plans
    assert_agrees(planned(x, x[0]), get(x))


def test_a_transform_too_large_for_the_cache_leaves_nothing_behind(cupy):
    needs_memory(cupy, 12)
    x = cupy.ones(2**25 + 1, np.complex64)  # its largest prime factor is 4051

    def free_bytes():
        cupy.get_default_memory_pool().free_all_blocks()
        return cupy.cuda.runtime.memGetInfo()[0]

    blasify.fft_filter(x[:4051], x[:4051], route="cufft")
    blasify.clear_caches()
    device, before = backends.device(0), free_bytes()
    for _ in range(2):
        assert abs(complex(blasify.fft_filter(x, x, route="cufft")[5]) - 1) < 1e-3
        assert not device._fft_plans.items and not device._retired
    if "PYTEST_XDIST_WORKER" not in os.environ:  # other workers take memory too
        assert before - free_bytes() < 256 << 20


def test_a_stream_that_the_caller_uses_stays_current(cupy, torch):
    kernel = blasify.rewrite("__global__ void k(float *x) { x[threadIdx.x] = 1; }", "k")
    stream = cupy.cuda.Stream().use()
    try:
        blasify.pulse_compress(np.ones((4, 64), "c8"), np.ones(8, "c8"), device="cuda")
        kernel(1, 4, (torch.zeros(4, device="cuda"),))
        assert cupy.cuda.get_current_stream() is stream
    finally:
        cupy.cuda.Stream.null.use()


def test_each_thread_s_default_stream_has_its_own_handle(cupy, rng):
    a = cupy.asarray(host := random(rng, (32, 100_000)))
    expected, handles, meeting = host @ host.astype(float).T, [], threading.Barrier(3)
    cupy.cuda.runtime.deviceSynchronize()

    def work():
        with cupy.cuda.Stream.ptds:
            results = [blasify.einsum("ik,jk", a, a, route="cublas") for _ in range(50)]
            handle = backends.device(0)._cublas_handles.by_stream[
                streams.identity(streams.PER_THREAD)
            ]
            meeting.wait(60)
            if all(np.allclose(result.get(), expected, atol=0.5) for result in results):
                handles.append(handle)

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(set(handles)) == 3


def test_a_card_newer_than_nvrtc_runs_ptx(cupy, rng, own_cache, monkeypatch):
    from blasify.backends.cuda import compiler, device

    monkeypatch.setattr(compiler, "capabilities", lambda: [75])
    monkeypatch.setitem(backends._devices, 0, device.CudaDevice(0))
    x, replica = random(rng, (300, 512), "complex64"), random(rng, 30, "complex64")
    result = blasify.pulse_compress(cupy.asarray(x), cupy.asarray(replica))
    assert_agrees(result, reference.pulse_compress(x, replica))


def test_a_driver_that_reports_no_clocks(cupy, monkeypatch):
    from blasify.backends.cuda import driver

    real = driver.driver.cuDeviceGetAttribute
    monkeypatch.setattr(
        driver.driver,
        "cuDeviceGetAttribute",
        lambda key, card: (0, 0) if "CLOCK_RATE" in key.name else real(key, card),
    )
    target = driver.describe(0)
    assert 5 < target.float32_flops / target.bytes_per_second < 100


def test_a_broadcast_operand_is_not_expanded(cupy):
    a, b = cupy.ones((4096, 4096), np.float32), cupy.ones((192, 4096, 1), np.float32)
    planned = blasify.plan(
        blasify.einsum, "...ij,...jk", cupy.broadcast_to(a, (192, 4096, 4096)), b
    )
    assert planned.workspace_bytes <= a.nbytes + 3 * b.nbytes
    assert bool((planned(cupy.broadcast_to(a, (192, 4096, 4096)), b) == 4096).all())


def test_elementwise_past_2_to_the_31(cupy):
    needs_memory(cupy, 12)
    rows = cupy.arange(46_400, dtype=np.int32).astype(np.int8)
    table = blasify.add(rows[:, None], rows * 3)
    assert table.size > 2**31
    turned = blasify.abs(table.T, out=cupy.empty_like(table))
    flat = blasify.multiply(table.ravel()[1:], 5)
    for row in (0, 23_456, 46_300, 46_399):
        assert bool((table[row] == rows[row] + rows * 3).all())
        assert bool((turned[row] == abs(rows + rows[row] * 3)).all())
    assert bool((flat[-99_999:] == table.ravel()[-99_999:] * 5).all())
    assert int(blasify.einsum("ij->", table)) == int(
        table.sum(axis=0, dtype=np.int8).sum(dtype=np.int8)
    )


@pytest.mark.parametrize("route", ["cublas", "fused"])
def test_contractions_past_2_to_the_31_with_small_extents(cupy, rng, route):
    needs_memory(cupy, 24)
    a, b = (rng.integers(-1, 2, (216, 216, 2)).astype("f2") for _ in range(2))
    large = blasify.einsum("abk,cdk->acbd", cupy.asarray(a), cupy.asarray(b), route=route)
    assert large.size > 2**31
    for first in (0, 215):
        assert_agrees(
            large[first, 210:], reference.einsum("bk,cdk->cbd", a[first], b[210:]), rtol=0
        )
    weights = rng.integers(-1, 2, (216, 216)).astype("f2")
    small = blasify.einsum("acbd,cd->ab", large, cupy.asarray(weights), route=route)
    assert_agrees(small, reference.einsum("abk,cdk,cd->ab", a, b, weights), rtol=0)
    loop = blasify.leaky_contract(
        large.reshape(216, -1, 216), cupy.asarray(weights), 0.5, route=route
    )
    assert_agrees(loop[-9:], reference.leaky_contract(get(large[:, -1, -9:]), weights, 0.5), rtol=0)


@pytest.mark.parametrize("route", ["cufft", "fused"])
def test_filters_past_2_to_the_31(cupy, rng, route):
    needs_memory(cupy, 16)
    if route == "fused" and not backends.device(0).target.has_cufftdx:
        pytest.skip("cuFFTDx is not installed")
    parts = [
        cupy.asarray(random(rng, shape, "int8")) for shape in [(1040, 1, 2048, 2), (1024, 2048, 2)]
    ]
    raw, spectrum = blasify.add(*parts), random(rng, 1024, "complex64")
    options = {"axis": 1, "transpose": (2, 1, 0), "epilogue": np.real}
    planned = blasify.plan(
        blasify.fft_filter, blasify.iq(raw), cupy.asarray(spectrum), route=route, **options
    )
    assert planned.workspace_bytes < 600e6
    result = planned(blasify.iq(raw), cupy.asarray(spectrum))
    assert result.size > 2**31
    for corner in (slice(3), slice(-3, None)):
        expected = reference.fft_filter(
            blasify.iq(get(raw[corner, :, corner])), spectrum, **options
        )
        assert_agrees(result[corner, :, corner], expected)


@pytest.mark.parametrize(
    "shape",
    [
        (20, 256, 9),
        (20, 1024, 9),
        (12, 2048, 5),
        (21, 4096, 5),
        (10, 8192, 3),
        (44, 16384, 5),
        (9, 3000, 5),
    ],
)
def test_the_fused_filter_as_large_batches_run_it(cupy, rng, shape, monkeypatch):
    """Clusters, persistent grids and ragged last groups, in the plan that a large cube gets."""
    if not backends.device(0).target.has_cufftdx:
        pytest.skip("cuFFTDx is not installed")
    monkeypatch.setattr(blasify.routes.costs, "LAUNCH_SECONDS", 0)
    blasify.clear_caches()
    raw, spectrum = random(rng, (*shape, 2), "int16"), random(rng, shape[1], "complex64")
    options = {"axis": 1, "transpose": (2, 1, 0), "route": "fused"}
    result = blasify.fft_filter(blasify.iq(cupy.asarray(raw)), cupy.asarray(spectrum), **options)
    assert_agrees(result, reference.fft_filter(blasify.iq(raw), spectrum, **options))


def test_benchmark_sees_a_copy_to_the_host(cupy):
    x = cupy.ones(1 << 20, np.float32)
    assert blasify.benchmark(lambda x: blasify.ceil(x).get(), x).synchronizes
    timing = blasify.benchmark(blasify.ceil, x)
    assert (timing.synchronizes, timing.nbytes) == (False, 2 * x.nbytes)


def test_verify_takes_the_tuned_paths(cupy, capsys):
    assert main(["verify", "--device", "cuda"]) == 0
    printed = capsys.readouterr().out
    assert all(route in printed for route in ("fused", "cublas", "cufft"))
