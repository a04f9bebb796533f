"""The same kinds of argument on a GPU, and those that only a GPU has."""

from types import SimpleNamespace

import numpy as np
import pytest

import blasify
from blasify import CannotRewrite
from blasify.errors import CaptureError
from blasify.lift.kernel import RewrittenKernel
from tests.rewrite.test_arguments import (
    AXPY,
    BY_REFERENCE,
    MATRIX,
    ROW_SUMS,
    SPANS,
    slow_launches,  # noqa: F401
    whole,
)
from tests.rewrite.test_arguments_accessors import PRODUCT, ROUND_UP
from tests.rewrite.test_arguments_globals import FILTER, INITIALISED

GATHER = """struct Table { const float *at; const int *order; };
__constant__ float gain[2];
__device__ int launches;
__global__ void k(Table t, float *y) {
    y[threadIdx.x] = gain[1] * t.at[t.order[threadIdx.x]];
    if (threadIdx.x == 0) launches++;
}"""
SLOW_FILL = """extern "C" __global__ void fill(float *x, float value) {
    for (long long start = clock64(); clock64() - start < 100000000;) {}
    x[threadIdx.x] = value;
}"""


def lent(array, **entries):
    return SimpleNamespace(
        __cuda_array_interface__=array.__cuda_array_interface__ | entries, owner=array
    )


def assert_compiled(kernel, *launch):
    assert "against the original compiled" in kernel.explain(*launch)


@pytest.mark.parametrize(
    "passed",
    [lambda x: x.data.ptr, lambda x: np.uint64(x.data.ptr), lambda x: x.data, lent],
    ids=["int", "uint64", "MemoryPointer", "interface"],
)
def test_other_memory_stays_on_the_hot_path(cupy, rng, slow_launches, passed):  # noqa: F811
    kernel, wanted = blasify.rewrite(AXPY), whole(rng, 6, 100)
    rows = [cupy.asarray(row) for row in wanted]
    for y, x in (0, 1), (3, 2), (4, 1):
        kernel(4, 32, (passed(rows[y]), rows[x] if passed is lent else passed(rows[x]), 2.0, 100))
        wanted[y] += 2 * wanted[x]
    assert (cupy.stack(rows).get() == wanted).all()
    assert len(slow_launches) == 1
    assert_compiled(kernel, 4, 32, (passed(rows[0]), rows[1], 2.0, 100))


def test_numbas_arrays_are_taken(cupy, rng, slow_launches):  # noqa: F811
    cuda = pytest.importorskip("numba.cuda")
    kernel, (x, y) = blasify.rewrite(AXPY), whole(rng, 2, 100)
    for _ in range(2):
        kernel(4, 32, (out := cuda.to_device(y), cuda.to_device(x), 2.0, 100))
        assert (out.copy_to_host() == y + 2 * x).all()
    assert len(slow_launches) == 1
    kernel(4, 32, (out, cupy.asarray(x), 1.0, 100))
    assert (out.copy_to_host() == y + 3 * x).all()
    (managed := cuda.managed_array(100, "f4"))[:] = x
    kernel(4, 32, (out, managed, 1.0, 100))
    assert (out.copy_to_host() == y + 4 * x).all()


def test_a_tensors_data_ptr_is_taken(torch):
    x, y = torch.arange(100.0, device="cuda"), torch.ones(100, device="cuda")
    blasify.rewrite(AXPY)(4, 32, (y.data_ptr(), x.data_ptr(), 2.0, 100))
    assert torch.equal(y, 1 + 2 * x)


@pytest.mark.parametrize("fallback", [False, True])
def test_an_address_is_held_to_its_allocation(cupy, fallback):
    kernel, memory = blasify.rewrite(AXPY, fallback=fallback), cupy.cuda.Memory(1 << 22)
    x, last = cupy.ones(100, "f4"), memory.ptr + memory.size - 400
    kernel(4, 32, (last, x, 1.0, 100))
    for y in last + 16, cupy.zeros(200, "f4").data + 800:
        with pytest.raises(CannotRewrite, match="out of bounds"):
            kernel(4, 32, (y, x, 1.0, 100))
    with pytest.raises(TypeError, match="address of no allocation"):
        kernel(4, 32, (64, x, 1.0, 100))


def test_a_lent_arrays_stream_is_waited_for_and_held_back(cupy):
    kernel, fill = blasify.rewrite(AXPY), cupy.RawKernel(SLOW_FILL, "fill")
    own, other = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    x, y = cupy.zeros(32, "f4"), cupy.zeros(32, "f4")
    args = lent(y, stream=other.ptr), lent(x, stream=other.ptr), 1.0, 32
    cupy.cuda.Device().synchronize()
    for value, total in (1, 1), (2, 3), (4, 7):
        fill((1,), (32,), (x, np.float32(value)), stream=other)
        with own:
            kernel(1, 32, args)
        assert (y.get(stream=other) == total).all()
    with pytest.raises(ValueError, match="read-only"):
        kernel(1, 32, (lent(y, data=(y.data.ptr, True)), x, 1.0, 32))


def test_references_and_sizes_in_memory(cupy, rng):
    kernel, x = blasify.rewrite(BY_REFERENCE), cupy.asarray(whole(rng, 100))
    a, n = cupy.array(2, "f4"), cupy.array([37], "i4")
    for scalars in (2.0, 37), (a, n), (a.data.ptr, n.data.ptr):
        kernel(4, 32, args := (y := cupy.zeros(100, "f4"), x, *scalars))
        assert (y == 2 * x * (cupy.arange(100) < 37)).all()
        assert_compiled(kernel, 4, 32, args)
    kernel, shape = blasify.rewrite(ROW_SUMS), cupy.array([4, 25], "i4")
    kernel(1, 32, (y, x, shape))
    assert (y[:4] == x.reshape(4, 25).sum(1)).all()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        with pytest.raises(CaptureError, match="fetched from `shape`"):
            kernel(1, 32, (y, x, shape))
        stream.end_capture()


def test_structs(cupy, rng):
    kernel, x, y = blasify.rewrite(SPANS), cupy.asarray(whole(rng, 20)), cupy.zeros(5, "f4")
    for matrix in (x, 5, 4, 2.0), np.array([(x.data.ptr, 5, 4, 2.0)], MATRIX):
        y[:] = 0
        kernel(1, 8, (matrix, y))
        assert (y == 2 * x[::4]).all()
        assert_compiled(kernel, 1, 8, (matrix, y))


def test_accessors(cupy, rng):
    kernel, a, b = blasify.rewrite(PRODUCT), whole(rng, 9, 70), whole(rng, 70, 11)
    args = (
        cupy.asarray(a.T.copy()).T,
        lent(cupy.asarray(b[::-1].copy())[::-1]),
        cupy.zeros((9, 11), "f4"),
    )
    kernel((2, 2), (8, 8), args)
    assert (args[2].get() == a @ b).all()
    assert_compiled(kernel, (2, 2), (8, 8), args)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_accessors_take_tensors(torch, dtype):
    x = (torch.arange(105.0, device="cuda") / 8).to(getattr(torch, dtype)).reshape(7, 3, 5)
    x, y = x.permute(1, 2, 0), x.new_zeros(3, 5, 7)
    (kernel := blasify.rewrite(ROUND_UP))(2, 64, (0, x, y))
    assert torch.equal(y, torch.ceil((x * 3).float() + 0.5).to(x.dtype))
    assert_compiled(kernel, 2, 64, (0, x, y))


def test_variables_outside_the_kernel(cupy, rng):
    kernel, x, taps = blasify.rewrite(FILTER), whole(rng, 40), whole(rng, 5)
    for count in 5, cupy.array([5], "i4"):
        y, total = cupy.zeros(36, "f4"), cupy.zeros(1, "f4")
        kernel(2, 32, args := (y, cupy.asarray(x), 36, cupy.asarray(taps), count, total))
        assert (y.get() == np.correlate(x, taps)).all()
        assert total == y.sum()
        assert_compiled(kernel, 2, 32, args)


def test_the_callers_own_module_is_only_read(cupy):
    module, y = cupy.RawModule(code=INITIALISED), cupy.zeros(4, "f4")
    gain = cupy.ndarray(2, "f4", module.get_global("gain"))
    gain[...] = cupy.array([5, 7], "f4")
    kernel = RewrittenKernel(INITIALISED, "k", False, filled=["gain"])
    for table in gain, module.get_global("gain"):
        y[:] = 0
        kernel(1, 4, (y, table))
        assert y.tolist() == 2 * gain.tolist() == [5, 7, 5, 7]


def test_the_original_runs_with_them_all(cupy):
    x, order, gain = (
        cupy.arange(4, dtype="f4"),
        cupy.array([2, 0, 3, 1], "i4"),
        cupy.full(2, 3, "f4"),
    )
    kernel, launches = blasify.rewrite(GATHER, fallback=True), cupy.zeros(1, "i4")
    for table in (x, order), np.array([(x.data.ptr, order.data.ptr)], "u8,u8"):
        kernel(1, 4, (table, y := cupy.zeros(4, "f4"), gain, launches))
        assert (y == 3 * order).all()
    assert launches == 2


def test_with_fallback_a_table_that_is_left_out_holds_zeros(cupy):
    source = "__constant__ float t[4]; __global__ void k(float *y) { y[threadIdx.x] = t[1] + 2; }"
    blasify.rewrite(source, fallback=True)(1, 4, (y := cupy.zeros(4, "f4"),))
    assert (y == 2).all()


def test_a_size_behind_a_pointer_that_only_masks_can_be_captured(cupy):
    kernel = blasify.rewrite(
        "__global__ void k(float *y, const int *n) { if (threadIdx.x < *n) y[threadIdx.x] += 1; }"
    )
    with cupy.cuda.Stream() as stream:
        y, n = cupy.zeros(8, np.float32), cupy.asarray(np.int32([3]))
        kernel(1, 8, (y, n))
        stream.begin_capture()
        kernel(1, 8, (y, n))
        graph = stream.end_capture()
        n.set(np.int32([5]))
        graph.launch()
        assert y.get().tolist() == [2, 2, 2, 1, 1, 0, 0, 0]
