"""The front end and the interpreter together give what each kernel of the corpus should."""

import numpy as np
import pytest

from blasify.errors import CannotRewrite
from blasify.lift.check.interpreter import OverBudget, execute
from blasify.lift.frontends.cuda import parse
from tests.kernels.cases import CASES, shared_cases

pytest.importorskip("clang", reason="install blasify[rewrite]")

SHARED = shared_cases()

NOT_LOWERED = {"reduce_many_each"}  # a computed mask


def triple(size):
    return (*np.atleast_1d(size).tolist(), 1, 1)[:3]


def bound(parameter, argument):
    if parameter.is_pointer:
        return None if argument is None else argument.reshape(-1)
    if len(parameter.fields) == 1:
        return (argument,)
    data = np.asarray(argument).tobytes()
    return tuple(
        np.frombuffer(data, field.variable.dtype, 1, field.offset_bytes)[0]
        for field in parameter.fields
    )


def run(source, grid, block, *args, name="k", **options):
    kernel = parse(source, name).lower()
    args = [bound(*pair) for pair in zip(kernel.parameters, args, strict=True)]
    return execute(kernel, triple(grid), triple(block), args, **options)


def check(case, rng):
    grid, block, args = case.make(rng)
    before = [arg.copy() if isinstance(arg, np.ndarray) else arg for arg in args]
    expected = case.expect(before)
    if expected is None:
        pytest.skip("it has no one result")
    written = run(case.source, grid, block, *args, name=case.kernel, shared_bytes=case.shared_bytes)
    assert written
    for index, wanted in expected.items():
        got, wanted = args[index].reshape(-1), np.reshape(wanted, -1)
        if got.dtype.kind in "biu":
            np.testing.assert_array_equal(got, wanted)
        else:
            tolerance = {2: 2e-2, 8: 1e-6}.get(got.real.dtype.itemsize, 2e-4)
            scale = np.abs(wanted[np.isfinite(wanted)]).max()
            got = got.astype(np.result_type(wanted, np.float64))
            np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance * scale)


@pytest.mark.parametrize("name", SHARED or [None])
def test_shared_kernel(name, rng):
    if name is None:
        pytest.skip("../shared/kernels is absent")
    check(SHARED[name], rng)


@pytest.mark.parametrize(
    "name", [name for name, case in CASES.items() if case.must_lift and name not in NOT_LOWERED]
)
def test_corpus_kernel(name, rng):
    check(CASES[name], rng)


def test_only_chosen_blocks_run_and_their_bytes_are_reported():
    source = "__global__ void k(short* a, int* b) { a[blockIdx.y * 6 + blockIdx.x * 2] = 7; }"
    a = np.zeros(12, np.int16)
    written = run(source, (3, 2), 1, a, None, blocks=[(1, 0, 0), (2, 1, 0)])
    assert np.flatnonzero(a).tolist() == [2, 10]
    assert list(written) == [0]
    assert np.flatnonzero(written[0]).tolist() == [4, 5, 20, 21]


def test_blocks_in_many_batches_have_their_own_arrays():
    source = """__global__ void k(int* out) {
        __shared__ int s[256];
        int mine[2] = {blockIdx.x, 1};
        s[threadIdx.x] = mine[threadIdx.x % 2];
        __syncthreads();
        if (threadIdx.x == 5) out[blockIdx.x] = s[254] + s[255];
    }"""
    out = np.zeros(300, np.int32)
    run(source, 300, 256, out)
    np.testing.assert_array_equal(out, np.arange(300) + 1)


def test_overlapping_buffers_share_bytes_and_compare_by_address():
    source = "void k(int* a, int* b, long* gap) { b[0] = 5; a[0] = a[2]; *gap = b - a; }"
    data, gap = np.zeros(4, np.int32), np.zeros(1, np.int64)
    run(source, 9, 9, data, data[2:], gap)
    assert data.tolist() == [5, 0, 5, 0] and gap[0] == 2


def test_threads_may_choose_between_buffers():
    source = """__global__ void k(int* a, int* b) {
        int* p = threadIdx.x % 2 ? a : b;
        p[threadIdx.x / 2] += threadIdx.x;
    }"""
    a, b = np.ones(2, np.int32), np.ones(2, np.int32)
    assert set(run(source, 1, 4, a, b)) == {0, 1}
    assert (a.tolist(), b.tolist()) == ([2, 4], [1, 3])


def test_threads_leave_loops_at_different_turns():
    source = """__global__ void k(int* out) {
        int t = threadIdx.x, sum = 0, i;
        for (i = 0; i < t; i++) {
            if (i == 1) continue;
            if (i == 4) break;
            if (t == 6 && i == 3) return;
            sum += i;
        }
        out[t] = 10 * sum + i;
    }"""
    out = np.full(8, -1, np.int32)
    run(source, 1, 8, out)
    assert out.tolist() == [0, 1, 2, 23, 54, 54, -1, 54]


def test_a_condition_that_assigns_keeps_each_threads_last_value():
    source = """__global__ void k(int* out) {
        int left, i = 0;
        while ((left = threadIdx.x - 2 * i) > 0) i++;
        out[threadIdx.x] = left;
    }"""
    out = np.ones(6, np.int32)
    run(source, 1, 6, out)
    assert out.tolist() == [0, -1, 0, -1, 0, -1]


@pytest.mark.parametrize(
    ("call", "source_lane"),
    [
        ("__shfl_sync(~0u, t, 3, 8)", lambda t: t // 8 * 8 + 3),
        ("__shfl_up_sync(~0u, t, 2, 16)", lambda t: t - 2 if t % 16 >= 2 else t),
        ("__shfl_down(t, 5)", lambda t: t + 5 if t % 32 < 27 else t),
        ("__shfl_xor_sync(~0u, t, 8, 8)", lambda t: t - 8 if t & 8 else t),
    ],
)
def test_shuffles(call, source_lane):
    out = np.zeros(64, np.int32)
    run(f"__global__ void k(int* out) {{ int t = threadIdx.x; out[t] = {call}; }}", 1, 64, out)
    assert out.tolist() == [source_lane(t) for t in range(64)]


def test_what_was_never_written_or_offered_reads_as_nan():
    source = """__global__ void k(float* out) {
        __shared__ float s[4];
        out[0] = s[1];
        out[1] = __shfl_down_sync(~0u, 1.f, 16);
    }"""
    out = np.zeros(2, np.float32)
    run(source, 1, 4, out)
    assert np.isnan(out).all()


def test_atomics_give_each_thread_its_own_old_value():
    source = """
    __device__ double atomicAdd(double* address, double value) {
        unsigned long long* bits = (unsigned long long*)address;
        unsigned long long old = *bits, seen;
        do {
            seen = old;
            old = atomicCAS(bits, seen, __double_as_longlong(value + __longlong_as_double(seen)));
        } while (seen != old);
        return __longlong_as_double(old);
    }
    __global__ void k(int* count, int* tickets, double* sum) {
        tickets[atomicAdd(count, 1)] += 1;
        atomicAdd(sum, threadIdx.x);
    }"""
    count, tickets, total = np.zeros(1, np.int32), np.zeros(20, np.int32), np.zeros(1)
    run(source, 2, 10, count, tickets, total)
    assert count[0] == 20 and (tickets == 1).all() and total[0] == 90


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("a[threadIdx.x + 5] = 0;", "at byte 32 of a"),
        ("a[0] = a[(int)threadIdx.x - 1];", "at byte -4 of a"),
        ("float r[3]; r[threadIdx.x] = 0;", "at byte 12 of r"),
        ("extern __shared__ float s[]; s[0] = 1;", "which has 0"),
        ("float4 v = *(float4*)(a + 1);", "misaligned"),
        ("((float2*)(a + threadIdx.x))[0] = make_float2(0, 0);", "misaligned"),
        ("a[0] = *none;", "null pointer"),
    ],
)
def test_bad_access(statement, reason):
    source = f"__global__ void k(float* a, float* none) {{\n{statement}\n}}"
    with pytest.raises(CannotRewrite, match=reason) as caught:
        run(source, 1, 4, np.zeros(8, np.float32), None)
    assert caught.value.line == 2


@pytest.mark.parametrize(("body", "grid"), [("for (;;) ;", 1), ("a[0] = 1;", (2**31 - 1, 60000))])
def test_budget(body, grid):
    with pytest.raises(OverBudget):
        run(f"__global__ void k(int* a) {{ {body} }}", grid, 32, np.zeros(1, np.int32), budget=0.02)
