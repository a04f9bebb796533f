"""CUDA graphs, made by CuPy and by PyTorch, and the state that the libraries share with blasify."""

import contextlib
import gc
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import blasify
from blasify import backends, reference
from blasify.arrays import READERS, spec_of
from blasify.operations import prepared
from tests.support.places import assert_agrees, get, random


class Library:
    def __init__(self, xp):
        self.xp, self.is_torch = xp, xp.__name__ == "torch"
        self.stream = self.new_stream()

    def new_stream(self):
        return self.xp.cuda.Stream() if self.is_torch else self.xp.cuda.Stream(non_blocking=True)

    def on(self, stream):
        return self.xp.cuda.stream(stream) if self.is_torch else stream

    def put(self, array):
        return self.xp.from_numpy(array).cuda() if self.is_torch else self.xp.asarray(array)

    @contextlib.contextmanager
    def capturing(self):
        backends.device(0).synchronize()
        if self.is_torch:
            self.graph = self.xp.cuda.CUDAGraph()
            with self.xp.cuda.graph(self.graph, stream=self.stream):
                yield
            return
        with self.stream:
            self.stream.begin_capture()  # relaxed, since CuPy's own pool may have to grow
            try:
                yield
            finally:
                self.graph = self.stream.end_capture()

    def replay(self):
        backends.device(0).synchronize()
        self.graph.replay() if self.is_torch else self.graph.launch(self.stream)
        backends.device(0).synchronize()


@pytest.fixture(params=["cupy", "torch"])
def library(request):
    return Library(request.getfixturevalue(request.param))


def hosts(rng):
    shapes = [(16, 16, 16), (16, 16), (16,), (8, 20_000)]
    return [*(random(rng, shape) for shape in shapes), random(rng, (4, 131), "complex64")]


def steps(a, b, bias, deep, z):
    """A kernel, cuBLAS with a workspace, cuBLASLt, a split sum, Bluestein's FFT and a window."""
    return [
        ("add", (a, 1.5), {}),
        ("leaky_contract", (a, b, bias), {"route": "cublas"}),
        ("einsum", ("ij,jk", a[0], b), {"route": "cublas", "epilogue": lambda s: s + bias}),
        ("einsum", ("ik,jk", deep, deep), {"route": "cublas"}),
        ("fft_filter", (z, z[0]), {"route": "cufft"}),
        ("pulse_compress", (z, z[0, :5]), {"route": "cufft", "window": "hann"}),
    ]


def plans(arrays):
    return [
        (blasify.plan(getattr(blasify, name), *arguments, **options), arguments[name == "einsum" :])
        for name, arguments, options in steps(*arrays)
    ]


def assert_right(results, values):
    for result, (name, arguments, options) in zip(results, steps(*values), strict=True):
        assert_agrees(result, getattr(reference, name)(*arguments, **options))


def test_a_graph_outlives_plans_caches_and_freed_memory(library, rng):
    arrays = [library.put(host) for host in hosts(rng)]
    planned = plans(arrays)
    blasify.clear_caches()  # the plans hold what they need
    with library.capturing():
        results = [plan(*operands) for plan, operands in planned]
    del planned
    for _ in range(2):
        gc.collect()
        blasify.clear_caches()
        litter, z = [], arrays[-1]
        for stream in (contextlib.nullcontext(), library.on(library.stream)):
            with stream:
                litter += [library.put(np.full(n, 7.0)) for n in (5, 64, 512, 2048, 8192) * 8]
        for taps in range(60, 70):
            blasify.pulse_compress(z, z[0, :taps], window="boxcar", route="cufft")
        values = hosts(rng)
        for array, value in zip(arrays, values, strict=True):
            array[...] = library.put(value)
        library.replay()
        assert_right(results, values)
        assert all((get(block) == 7).all() for block in litter)


@pytest.mark.parametrize("relation", [prepared.DISJOINT, prepared.UNKNOWN])
def test_a_prepared_map_is_captured_after_one_run_with_its_borrowed_kernel(
    library, rng, monkeypatch, relation
):
    device = backends.device(0)
    blasify.clear_caches()
    loads, binder = [], device._binder
    monkeypatch.setattr(device, "_binder", lambda kernel: loads.append(kernel) or binder(kernel))
    formula = (("operand", 0), ("multiply", 0, 0), ("add", 1, 0), ("tanh", 2), ("divide", 3, 0))
    host = random(rng, (256, 260))
    x, y = library.put(host), library.put(np.zeros_like(host))

    def over(width):
        source, out = x[:, :width], y[:, :width]
        request = (prepared.pose_map, None, formula)
        run = prepared.prepare(request, [spec_of(source)], [spec_of(out)], [relation])
        return lambda: run([READERS[type(each)](each)[1] for each in (source, out)])

    def written_by(work):
        y[...] = 0
        work()
        return get(y).tobytes()

    over(255)  # its kernel has no vectors, so the next may borrow it
    aligned = over(256)
    first = written_by(aligned)
    assert_agrees(y[:, :256], (np.tanh(host * host + host) / host)[:, :256])
    assert loads and not any("#define VECTOR 4" in kernel.body for kernel in loads)
    loads.clear()
    with library.capturing():
        aligned()
    assert not loads
    assert written_by(library.replay) == first
    assert written_by(aligned) == first
    assert ["#define VECTOR 4" in kernel.body for kernel in loads] == [True]
    blasify.clear_caches()


def test_plain_calls_once_made_can_be_captured_from_a_new_thread(library, rng):
    values = hosts(rng)
    arrays, results = [library.put(host) for host in values], []

    def call_all():
        return [getattr(blasify, name)(*a, **options) for name, a, options in steps(*arrays)]

    def capture():
        with backends.current(backends.device(0)), library.capturing():
            results.extend(call_all())

    call_all()
    with ThreadPoolExecutor(1) as thread:
        thread.submit(capture).result()
    library.replay()
    assert_right(results, values)


def test_a_plan_is_captured_with_an_out_and_in_a_process_that_never_ran_it(library):
    script = f"""
import numpy as np, {library.xp.__name__} as xp
from tests.gpu.test_graphs import *
library, values = Library(xp), hosts(np.random.default_rng(0))
planned = plans([library.put(value) for value in values])
outs = [library.put(0 * getattr(reference, name)(*a, **o)) for name, a, o in steps(*values)]
with library.capturing():
    for (plan, operands), out in zip(planned, outs):
        plan(*operands, out=out)
library.replay()
assert_right(outs, values)
"""
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr


def test_a_call_that_would_plan_says_so_and_the_capture_goes_on(library):
    x, z = library.put(np.arange(6.0)), library.put(np.ones((3, 67), "c8"))
    out, y = library.put(np.full((3, 67), 7, "c8")), library.put(np.zeros(6))
    blasify.clear_caches()
    blasify.add(x, x, out=y)
    blasify.fft_filter(z, z[0], route="cufft", out=out)
    out[...] = 7
    backends.device(0).clear_caches()  # as an eviction of the cuFFT plan would
    with library.capturing():
        for text, call in [
            ("has not been planned", lambda: blasify.ceil(x)),
            ("has not been planned", lambda: blasify.add(x, x, out=x)),
            ("has not been planned", lambda: blasify.plan(blasify.abs, z)),
            ("cuFFT has to plan", lambda: blasify.fft_filter(z, z[0], route="cufft", out=out)),
            ("window", lambda: blasify.pulse_compress(z, z[0], window="hann", out=out)),
        ]:
            with pytest.raises(blasify.BlasifyError, match=f"being captured and .*{text}"):
                call()
        blasify.add(x, x, out=y)
    y[...] = 0
    library.replay()
    assert get(y).tolist() == [0, 2, 4, 6, 8, 10]
    assert (get(out) == 7).all()


def test_graphs_and_plain_calls_that_run_at_once_share_no_scratch(library, rng):
    """A deep product is split by cuBLAS, in a work area that is each graph's own."""
    inputs = [library.put(random(rng, (32, 200_000))) for _ in range(3)]
    backends.device(0).synchronize()
    planned = blasify.plan(blasify.einsum, "ik,jk", inputs[0], inputs[0], route="cublas")
    with library.on(library.stream):
        expected = [get(planned(x, x)) for x in inputs]
    graphs, results = [], []
    for x in inputs[1:]:
        with library.capturing():
            results.append([planned(x, x) for _ in range(100)])
        graphs.append(library.graph)
    streams = [library.new_stream() for _ in graphs]
    for _ in range(3):
        for graph, stream in zip(graphs, streams, strict=True):
            with library.on(stream):
                graph.replay() if library.is_torch else graph.launch(stream)
        with library.on(library.stream):
            plain = [planned(inputs[0], inputs[0]) for _ in range(100)]
        backends.device(0).synchronize()
        for each, answer in zip([plain, *results], expected, strict=True):
            for result in each:
                assert_agrees(result, answer)


@pytest.mark.parametrize("shape", [(32, 200_000), (512, 512)])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_captured_product_holds_no_allocation(library, shape, dtype, rng):
    from cuda.bindings import driver

    x = library.put(random(rng, shape, dtype) / 16)
    expected = get(blasify.einsum("ik,jk", x, x, route="cublas"))
    with library.capturing():
        result = blasify.einsum("ik,jk", x, x, route="cublas")
        stream = library.stream.cuda_stream if library.is_torch else library.stream.ptr
        graph = driver.cuStreamGetCaptureInfo(stream)[3]
        nodes = driver.cuGraphGetNodes(graph, driver.cuGraphGetNodes(graph)[2])[1]
        kinds = {driver.cuGraphNodeGetType(node)[1].name for node in nodes}
    assert "CU_GRAPH_NODE_TYPE_KERNEL" in kinds and "CU_GRAPH_NODE_TYPE_MEM_ALLOC" not in kinds
    library.replay()
    assert_agrees(result, expected)


def test_what_a_graph_held_goes_with_it(library):
    z = library.put(np.ones((3, 71), "c8"))
    blasify.clear_caches()
    blasify.fft_filter(z, z[0], route="cufft")
    (held,) = map(weakref.ref, backends.device(0)._fft_plans.items.values())
    with library.capturing():
        _result = blasify.fft_filter(z, z[0], route="cufft")
    blasify.clear_caches()
    library.replay()
    assert held() is not None
    del library.graph
    for _ in range(500):  # the driver reports it from another thread
        blasify.clear_caches()
        if held() is None:
            break
        time.sleep(0.01)
    assert held() is None


def test_one_plan_on_more_streams_than_there_are_handles_never_waits(library, rng):
    values = hosts(rng)
    planned, device = plans([library.put(host) for host in values]), backends.device(0)
    for plan, operands in planned:
        plan(*operands)
    blasify.clear_caches()
    streams, results = [library.new_stream() for _ in range(20)], []
    for stream in streams:
        with library.on(stream):  # so that the allocator has memory for this stream
            spare = [library.put(np.zeros(n, "u1")) for n in (1 << 19, 1 << 22)]
            del spare
    device.synchronize()
    blocker = library.new_stream()
    device._hold(3, blocker.cuda_stream if library.is_torch else blocker.ptr)
    for stream in streams:
        with library.on(stream):
            results.append([plan(*operands) for plan, operands in planned])
    assert not (blocker.query() if library.is_torch else blocker.done)
    device.synchronize()
    for each in results:
        assert_right(each, values)


def test_compiled_graphs_with_reduced_overhead(torch):
    def function(x, replica):
        y = blasify.pulse_compress(x, replica, window="hann", route="cufft")
        return blasify.einsum("ij,kj->ik", blasify.abs(y), x, route="cublas") + 1

    compiled = torch.compile(function, fullgraph=True, mode="reduce-overhead")
    for number in range(5):
        inputs = torch.randn(8, 50, device="cuda"), torch.randn(7, device="cuda")
        torch.testing.assert_close(compiled(*inputs), function(*inputs))
        if number > 1:  # it has been captured by now
            blasify.clear_caches()


def test_no_global_state_changes(cupy, torch, rng):
    from cuda.bindings import driver
    from cupy_backends.cuda.libs import cublas

    def state():
        handle = cupy.cuda.device.get_cublas_handle()
        return (
            int(driver.cuCtxGetCurrent()[1]),
            (cupy.cuda.get_device_id(), cupy.cuda.get_current_stream().ptr),
            (cupy.cuda.get_allocator(), cupy.get_default_memory_pool().get_limit()),
            (cublas.getMathMode(handle), cublas.getPointerMode(handle), cublas.getStream(handle)),
            cupy.fft.config.get_plan_cache().get_curr_size(),
            (torch.cuda.current_device(), torch.cuda.current_stream().cuda_stream),
            (torch.get_float32_matmul_precision(), torch.backends.cuda.cufft_plan_cache.size),
            (torch.is_grad_enabled(), torch.get_default_dtype(), torch.get_num_threads()),
            (torch.get_rng_state().tolist(), torch.cuda.get_rng_state().tolist()),
        )

    values = hosts(rng)
    placed = [[Library(xp).put(host) for host in values] for xp in (cupy, torch)]
    before = state()
    for arrays in placed:
        assert_right([plan(*operands) for plan, operands in plans(arrays)], values)
        blasify.plan(blasify.einsum, "ij,jk", arrays[1], arrays[1], precision="tf32", tune=True)
    blasify.fft_filter(values[-1], values[-1][0], route="cufft", device="cuda")
    assert state() == before


def test_arrays_whose_context_is_not_current(library, rng):
    """As when another GPU is current, but it takes only one."""
    from cuda.bindings import driver

    values = hosts(rng)
    arrays = [library.put(host) for host in values]
    calls = steps(*arrays)
    blasify.clear_caches()
    backends.device(0).synchronize()
    no_parameters = [None] if driver.CUDA_VERSION >= 13000 else []
    _, other = driver.cuCtxCreate(*no_parameters, 0, 0)
    try:
        results = [getattr(blasify, name)(*a, **options) for name, a, options in calls[:-1]]
        assert int(driver.cuCtxGetCurrent()[1]) == int(other)
        results.append(blasify.pulse_compress(*calls[-1][1], **calls[-1][2]))
        assert int(driver.cuCtxGetCurrent()[1]) == int(other)
    finally:
        driver.cuCtxDestroy(other)
    assert_right(results, values)


def test_arrays_on_a_second_gpu(cupy, rng):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("it needs two GPUs")
    values = hosts(rng)
    with cupy.cuda.Device(1):
        arrays = [cupy.asarray(host) for host in values]
    results = [plan(*operands) for plan, operands in plans(arrays)]
    assert ({result.device.id for result in results}, cupy.cuda.get_device_id()) == ({1}, 0)
    assert_right(results, values)
    with pytest.raises(ValueError, match="operand 0 is on GPU 1 and operand 1 is on GPU 0"):
        blasify.add(arrays[0], cupy.ones(1))


def test_matrix_routines_replay_on_new_values(library, rng):
    def draw():
        floats = [random(rng, shape) / 64 for shape in [(301, 300), (12, 16, 16), (12, 16, 3)]]
        return [*floats, random(rng, (37, 50), "int8"), random(rng, (2048, 64), "complex128")]

    def calls(xp, x, triangles, sides, ints, z):
        return [
            xp.einsum("ik,kj->ij", x, x[:300], route="split"),
            xp.einsum("ik,jk->ij", ints, ints, dtype="int32", route="cublas"),
            xp.einsum("ik,jk->ij", z, xp.conj(z)),
            xp.solve_triangular(triangles, sides, unit_diagonal=True),
            xp.solve_triangular(x[:300], x.T, "T", True, True),
        ]

    arrays = [*map(library.put, draw())]
    calls(blasify, *arrays)
    with library.capturing():
        results = calls(blasify, *arrays)
    for _ in range(2):
        for array, value in zip(arrays, values := draw(), strict=True):
            array[...] = library.put(value)
        library.replay()
        for result, expected in zip(results, calls(reference, *values), strict=True):
            assert_agrees(result, expected)
