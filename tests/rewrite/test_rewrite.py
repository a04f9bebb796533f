"""What `rewrite` promises its callers."""

import ast
import pickle
import re
import threading
from dataclasses import replace

import numpy as np
import pytest

import blasify
from blasify import reference
from blasify.lift.calls.builder import Builder
from blasify.lift.calls.model import Window
from blasify.lift.check import checking
from tests.kernels.cases import SHARED
from tests.rewrite.support import assert_buffers, launched

GEMM = """
__global__ void gemm(const float *a, const float *b, float *c, float beta, int n) {
    int i = blockIdx.y * blockDim.y + threadIdx.y, j = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n || j >= n) return;
    float sum = 0;
    for (int k = 0; k < n; k++) sum += a[i * n + k] * b[k * n + j];
    c[i * n + j] = sum + beta * c[i * n + j];
}
"""
GATHER = """
__global__ void pick(const float *x, const int *at, float *y) {
    y[threadIdx.x] = x[at[threadIdx.x]];
}
"""


def line_kernel(body, parameters="const float *x, float *y, int n", fallback=False):
    head = f"__global__ void f({parameters}) {{\n    int i = blockIdx.x * blockDim.x + threadIdx.x;"
    return blasify.rewrite(f"{head}\n    {body}\n}}", "f", fallback)


def floats(rng, *sizes):
    return [rng.standard_normal(size, np.float32) for size in sizes]


def forum_thread(thread):
    posts = sorted((SHARED.parent / "forum").glob(f"{thread}_*"))
    if not posts:
        pytest.skip("../shared/forum is absent")
    return posts[0].read_text(encoding="utf-8")


def forum_kernel(thread, name, is_whole=False):
    """As it was posted, with the underscores lost: alone, or in all the text of its thread."""
    text = forum_thread(thread)
    if is_whole:
        return text
    start = re.search(rf"global void\s+{name}", text).start()
    depth = 0
    for brace in re.finditer("[{}]", text[start:]):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return text[start : start + brace.end()]


@pytest.mark.parametrize("is_whole", [False, True])
def test_thread_001_is_a_contraction_with_a_leaky_epilogue(is_whole, rng, library):
    kernel = blasify.rewrite(forum_kernel("001", "my_kernel", is_whole), "my_kernel")
    args = [*floats(rng, 6 * 9 * 11, 6 * 11, 1, 7 * 11), 11, 7, 6, 9]
    a, b = args[0].reshape(6, 9, 11)[:, :7], args[1].reshape(6, 11)
    expected = reference.leaky_contract(a, b, args[2][0]).ravel()
    assert_buffers(launched(kernel, (1,), (1,), args, 0, library), args, {3: expected})
    module = kernel.to_python((1,), (1,), args)
    assert '"kij,kj->ij"' in module and "np.where(s < 0.0, s * C_view, s)" in module
    assert "lost their underscores" in kernel.explain((1,), (1,), args)


@pytest.mark.parametrize("name", ["device_add_vector4_kernel", "device_add_v1_kernel"])
@pytest.mark.parametrize("is_whole", [False, True])
def test_thread_002_keeps_its_untouched_tail(name, is_whole, rng, library):
    kernel = blasify.rewrite(forum_kernel("002", name, is_whole), name)
    args = [*(rng.integers(-(2**31), 2**31, 1003, np.int32) for _ in range(3)), 1003]
    count = 1000 if "vector4" in name else 1003
    expected = np.append((args[0] + args[1])[:count], args[2][count:])
    assert_buffers(launched(kernel, (2,), (64,), args, 0, library), args, {2: expected})


def test_thread_003_with_a_launch_that_covers_a_part(rng, library):
    source = "#define BLOCK_SIZE 16\n" + forum_kernel("003", "abs_complex")
    size, parts = floats(rng, 48 * 40, 2 * 48 * 40)
    args = [size, parts.view(np.complex64), 40]
    expected = size.reshape(48, 40).copy()
    expected[:32, :32] = np.abs(args[1]).reshape(48, 40)[:32, :32]
    after = launched(blasify.rewrite(source, "abs_complex"), (2, 2), (16, 16), args, 0, library)
    assert_buffers(after, args, {0: expected.ravel()})
    assert (after[0] == size).sum() == 48 * 40 - 32 * 32


def test_repeated_calls_see_new_buffers_and_floats_and_are_analysed_once(rng, library, monkeypatch):
    checks = []
    real = checking.check
    monkeypatch.setattr(checking, "check", lambda *args: checks.append(args) or real(*args))
    kernel = blasify.rewrite(GEMM, "gemm")
    for beta in (0.5, 0.5, -2.0, 0.0, -0.0, 0.5):
        args = [*floats(rng, 81, 81, 81), beta, 9]
        expected = (args[0].reshape(9, 9) @ args[1].reshape(9, 9)).ravel() + beta * args[2]
        assert_buffers(launched(kernel, (2, 3), (8, 4), args, 0, library), args, {2: expected})
    assert len(checks) == 1


def test_each_way_of_aliasing_has_its_own_verdict(rng):
    kernel = line_kernel("if (i < n) y[i] = 2 * x[i];")
    (memory,) = floats(rng, 40)
    before = memory.copy()
    kernel(2, 8, (memory[:16], memory[16:32], 16))
    kernel(2, 8, (memory[:16], memory[:16], 16))
    expected = np.concatenate([2 * before[:16], 2 * before[:16], before[32:]])
    np.testing.assert_array_equal(memory, expected)
    with pytest.raises(blasify.CannotRewrite, match="data race"):
        kernel(2, 8, (memory[:16], memory[4:20], 16))
    np.testing.assert_array_equal(memory, expected)


def test_a_serial_function_may_shift_a_buffer_down(rng):
    kernel = blasify.rewrite(
        "void f(float *x, int n) { for (int i = 0; i < n; i++) x[i] = x[i + 3]; }", "f"
    )
    args = [*floats(rng, 203), 200]
    assert_buffers(launched(kernel, 1, 1, args), args, {0: np.append(args[0][3:], args[0][200:])})


def test_a_swap_reads_before_it_writes(rng, library):
    kernel = line_kernel("if (i < n) { float old = x[i]; x[i] = y[i / 4 * 4 + 3 - i % 4]; y[i / 4 * 4 + 3 - i % 4] = old; }", "float *x, float *y, int n")  # fmt: skip
    x, y = floats(rng, 40, 40)
    flipped = [v.reshape(-1, 4)[:, ::-1].ravel() for v in (y, x)]
    assert_buffers(
        launched(kernel, 2, 32, [x, y, 40], 0, library), [x, y, 40], dict(enumerate(flipped))
    )


def test_a_pitched_view_is_the_memory_that_its_pointer_reaches(rng):
    (whole,) = floats(rng, (6, 10))
    expected = whole.copy()
    expected[1:, 2:7] *= 2
    kernel = line_kernel("x[blockIdx.x * pitch + threadIdx.x] *= 2;", "float *x, int pitch")
    kernel(5, 5, (whole[1:, 2:7], 10))
    np.testing.assert_array_equal(whole, expected)


def test_null_pointers_and_structs_by_value(rng, library):
    kernel = line_kernel(
        "y[i] = (bias ? bias[i] : gain.x) + gain.y * y[i];",
        "float *y, const float *bias, float2 gain",
    )
    y, bias = floats(rng, 8, 8)
    for given, expected in ((None, 2 + 3 * y), (bias, bias + 3 * y)):
        args = [y, given, np.complex64(2 + 3j)]
        assert_buffers(launched(kernel, 1, 8, args, 0, library), args, {0: expected})


def test_nans_and_infinities_go_where_the_original_puts_them(library):
    x = np.array([np.nan, -np.inf, -0.0, 2, np.inf, 1], np.float32)
    kernel = line_kernel(
        "y[i] = x[i] > 0 ? x[i] : 0; z[i] = x[i] < 0 ? 0 : x[i];", "float *x, float *y, float *z"
    )
    _, y, z = launched(kernel, 1, 6, [x, np.ones_like(x), np.ones_like(x)], 0, library)
    assert y.tobytes() == np.where(x > 0, x, 0).tobytes()
    np.testing.assert_array_equal(z, [np.nan, 0, 0, 2, np.inf, 1])
    kernel = line_kernel("float m = x[3 * i]; for (int k = 1; k < 3; k++) if (x[3 * i + k] > m) m = x[3 * i + k]; y[i] = m;")  # fmt: skip
    x = np.array([np.nan, 1, 2, 1, np.nan, 3, 1, 2, np.nan], np.float32)
    after = launched(kernel, 1, 3, [x, np.zeros(3, np.float32), 3], 0, library)
    np.testing.assert_array_equal(after[1], [np.nan, 3, 2])


@pytest.mark.parametrize(
    ("declared", "dtype", "expected"),
    [
        ("int", np.int32, [0, -(2**31), -5, 0, 300, 2**31 - 1, 2**31 - 1]),
        ("unsigned", np.uint32, [0, 0, 0, 0, 300, 3_000_000_000, 2**32 - 1]),
        ("unsigned char", np.uint8, [0, 0, 0, 0, 44, 0, 255]),
        ("short", np.int16, [0, 0, -5, 0, 300, -1, -1]),
    ],
)
def test_floats_out_of_range_convert_as_on_a_gpu(declared, dtype, expected, library):
    x = np.array([np.nan, -np.inf, -5.5, -0.5, 300.7, 3e9, np.inf], np.float32)
    kernel = line_kernel("y[i] = x[i];", f"float *x, {declared} *y")
    assert launched(kernel, 1, 7, [x, np.ones(7, dtype)], 0, library)[1].tolist() == expected
    if library == "cupy":
        import cupy

        original = cupy.RawKernel(
            f'extern "C" __global__ void f(float *x, {declared} *y) {{ y[threadIdx.x] = x[threadIdx.x]; }}',
            "f",
        )
        original((1,), (7,), (cupy.asarray(x), y := cupy.ones(7, dtype)))
        assert y.tolist() == expected


@pytest.mark.parametrize(
    ("first", "step", "count", "value", "expected"),
    [
        ("1", "s *= x[k] * 0.5f", 200, 2, 1),
        ("0", "s += -1000.f + x[k]", 100_000, 1000 + 2**-14, 100_000 * 2**-14),
        ("0", "s *= x[0]", 60, 1e10, 0),
        ("0", "s *= x[0]", 200, 1e10, 0),
        ("0", "s *= s + x[0]", 200, 1e10, None),
        ("-1", "if (x[k] > 1 && x[k] > s) s = x[k]", 100, 0.5, -1),
        ("-1", "if (x[k] > 1 && x[k] > s) s = x[k]", 100, 1.5, 1.5),
        ("7", "if (x[k] > 1) s = 3", 100, 0.5, 7),
        ("7", "if (x[k] > 1) s = 3", 100, 1.5, 3),
        ("-__int_as_float(0x7f800000)", "s = fmaxf(s, x[k])", 100, np.nan, -np.inf),
    ],
)
def test_what_a_loop_carries(first, step, count, value, expected):
    kernel = line_kernel(f"float s = {first}; for (int k = 0; k < n; k++) {step}; y[0] = s;")
    args = [np.full(count, value, np.float32), np.ones(1, np.float32), count]
    if expected is None:
        with pytest.raises(blasify.CannotRewrite, match="`s` depends on its value"):
            kernel(1, 1, args)
    else:
        assert launched(kernel, 1, 1, args)[1][0] == expected


def test_a_formula_too_long_for_one_kernel_is_a_refusal():
    terms = " + ".join(
        f"({' + '.join(f'sinf(x[i] * {20 * a + b}.5f)' for b in range(20))})" for a in range(30)
    )
    with pytest.raises(blasify.CannotRewrite, match="its calls cannot run"):
        line_kernel(f"y[i] = {terms};")(1, 4, (X[:4].copy(), X[:4].copy(), 4))


def test_any_and_all(library):
    kernel = line_kernel(
        "bool some = false, all = true; for (int k = 0; k < n; k++) { some = some || x[i * n + k] > 0; all = all && x[i * n + k] > 0; } y[i] = some + 2 * all;"
    )
    x = np.array([[0] * 100, [0] * 99 + [1], [1] * 100], np.float32)
    assert launched(kernel, 1, 3, [x.ravel(), np.ones(3, np.float32), 100], 0, library)[
        1
    ].tolist() == [0, 1, 3]


def test_a_hash_of_the_index_wraps(library):
    kernel = line_kernel("y[i] = (i * 0x9E3779B97F4A7C15ULL + 1) >> 7;", "unsigned long long *y")
    expected = [(i * 0x9E3779B97F4A7C15 + 1) % 2**64 >> 7 for i in range(40)]
    assert launched(kernel, 5, 8, [np.zeros(40, np.uint64)], 0, library)[0].tolist() == expected


@pytest.mark.parametrize("layout", [np.transpose, lambda whole: whole[:, :1]])
def test_a_snapshot_keeps_the_layout_of_its_buffer(layout):
    kernel = line_kernel("float t = x[i]; x[i] = y[i]; y[i] = t;", "float *x, float *y")
    whole, y = np.arange(16, dtype=np.float32).reshape(4, 4), np.full(8, -1, np.float32)
    kernel(1, 8, (layout(whole), y))
    assert y.tolist() == list(range(8)) and whole.ravel().tolist() == [-1] * 8 + list(range(8, 16))


def test_the_module_refuses_other_aliasing_and_other_structs():
    kernel = line_kernel("y[i] = (m ? x[i] : 0) + c.y;", "float *x, float *y, float *m, float2 c")
    a, b, c = np.zeros(16, np.float32), np.zeros(8, np.float32), np.complex64(2j)
    exec(kernel.to_python(1, 4, (a[:8], a[4:12], b, c)), module := {})
    for wrong in (
        (a[:8], a[6:14], b, c),
        (a[:8], b.copy(), b, c),
        (a[:8], a[4:12], None, c),
        (a[:8], a[4:12], b, 2j),
    ):
        with pytest.raises(ValueError, match="only for the sizes"):
            module["f"](*wrong)
    assert not a.any()
    module["f"](a[4:12], a[8:], b, c)
    assert a.tolist() == [0] * 8 + [2] * 4 + [0] * 4


def test_a_struct_of_one_field():
    kernel = blasify.rewrite("struct P { float a; }; void f(float *y, P p) { *y = p.a; }", "f")
    assert (
        launched(kernel, 1, 1, [np.zeros(1, np.float32), np.array((2.5,), [("a", "f4")])[()]])[0]
        == 2.5
    )


def test_attention_is_two_products_around_a_softmax(rng, library):
    kernel = line_kernel(
        """__shared__ float p[96];
        int row = blockIdx.x, t = threadIdx.x;
        float s = 0, top = -1e30f, total = 0, o = 0;
        for (int d = 0; d < n; d++) s += q[row * n + d] * v[t * n + d];
        p[t] = s / 8;
        __syncthreads();
        for (int j = 0; j < 96; j++) top = fmaxf(top, p[j]);
        for (int j = 0; j < 96; j++) total += expf(p[j] - top);
        if (t >= n) return;
        for (int j = 0; j < 96; j++) o += expf(p[j] - top) / total * v[j * n + t];
        y[row * n + t] = o;""",
        "float *q, float *v, float *y, int n",
    )
    args = [*floats(rng, 20 * 70, 96 * 70, 20 * 70), 70]
    q, v = (x.reshape(-1, 70).astype(float) for x in args[:2])
    weights = np.exp(q @ v.T / 8)
    expected = weights / weights.sum(1, keepdims=True) @ v
    assert_buffers(launched(kernel, 20, 96, args, 0, library), args, {2: expected.ravel()})
    assert kernel.to_python(20, 96, args).count("blasify.einsum") == 2


def test_the_last_thread_may_take_the_rest(rng):
    kernel = line_kernel(
        "int each = n / 7, end = i == 6 ? n : (i + 1) * each; for (int k = i * each; k < end; k++) y[k] = x[k] + 1;"
    )
    args = [*floats(rng, 1000, 1000), 1000]
    assert_buffers(launched(kernel, 1, 7, args), args, {1: args[0] + 1})


def test_a_barrier_in_a_loop_that_may_not_run_orders_nothing(rng):
    kernel = line_kernel(
        "__shared__ float s[8]; s[i % 8] = x[i]; for (int k = 0; k < blockIdx.x; k++) __syncthreads(); y[i] = s[7 - i % 8];"
    )
    with pytest.raises(blasify.CannotRewrite, match="data race"):
        kernel(3, 8, [*floats(rng, 24, 24), 24])


def test_nothing_to_do():
    args = [np.zeros(0, np.float32), np.ones(3, np.float32), 0]
    kernel = line_kernel("if (i < n) y[i] = x[i];")
    assert launched(kernel, 2, 8, args)[1].tolist() == [1, 1, 1]
    assert "it changes nothing" in kernel.explain(2, 8, args)


def test_a_sum_that_starts_by_storing_zero_is_one_call(rng):
    kernel = line_kernel(
        "y[i] = 0; for (int k = 0; k < n; k++) y[i] += x[i / 5 * n + k] * x[i % 5 * n + k];"
    )
    args = [*floats(rng, 5 * 70, 25), 70]
    rows = args[0].reshape(5, 70)
    assert_buffers(launched(kernel, 1, 25, args), args, {1: (rows @ rows.T).ravel()})
    assert kernel.to_python(1, 25, args).count("out=") == 1


def test_a_long_index_is_not_read_from_a_long_array(library):
    n = 300_001
    kernel = line_kernel("if (i < n) y[i] = 3 * i + 1;", "int *y, int n")
    args = [np.zeros(n, np.int32), n]
    np.testing.assert_array_equal(
        launched(kernel, 1200, 256, args, 0, library)[0], 3 * np.arange(n) + 1
    )
    module = kernel.to_python(1200, 256, args)
    assert "blasify.iota" in module and module.count("out=") == 1 and "np.empty" not in module


def test_a_long_convolution_becomes_a_filter(rng, library):
    body = "if (i < n) { float s = 0; for (int k = 0; k < 200; k++) s += x[i + 199 - k] * h[k]; y[i] = s; }"
    kernel = line_kernel(body, "float *x, float *h, float *y, int n")
    args = [*floats(rng, 90_199, 200, 90_000), 90_000]
    expected = np.convolve(args[0], args[1].astype(float), "valid")
    assert_buffers(launched(kernel, 704, 128, args, 0, library), args, {2: expected})
    text = kernel.explain(704, 128, args)
    assert "blasify.correlate" in text and "by FFT" in text


@pytest.mark.parametrize(("turn", "is_transform"), [("6.2831853f", True), ("6.2832f", False)])
def test_only_a_true_dft_becomes_an_fft(turn, is_transform, rng):
    kernel = line_kernel(f"float s = 0; for (int t = 0; t < n; t++) s += x[t] * sinf({turn} * i * t / n); y[i] = s;")  # fmt: skip
    args = [*floats(rng, 24, 24), 24]
    angles = float(turn[:-1]) * np.outer(np.arange(24), np.arange(24)) / 24
    assert_buffers(launched(kernel, 1, 24, args), args, {1: np.sin(angles) @ args[0]})
    assert ("blasify.fft" in kernel.to_python(1, 24, args)) == is_transform


def test_a_running_sum_is_refused_where_it_would_be_quadratic():
    body = "float s = 0; for (int k = 0; k < n; k++) { s += x[k]; if (k % 2) y[k] = s; }"
    with pytest.raises(blasify.CannotRewrite, match="times the arithmetic"):
        line_kernel(body)(1, 1, (np.zeros(10**5, np.float32), np.zeros(10**5, np.float32), 10**5))


def test_the_module_is_views_and_calls_and_refuses_what_is_not_proved(rng):
    args = [*floats(rng, 81, 81, 81), 0.5, 9]
    text = blasify.rewrite(GEMM, "gemm").to_python((1, 1), (16, 16), args)
    loops = ast.For | ast.While | ast.comprehension
    assert not any(isinstance(node, loops) for node in ast.walk(ast.parse(text)))
    assert set(re.findall(r"blasify\.(\w+)", text)) <= set(blasify.__all__)
    module = {}
    exec(text, module)
    a, b, c = (x.copy() for x in args[:3])
    module["gemm"](a=a, b=b, c=c, beta=3.0, n=9)
    np.testing.assert_allclose(
        c, (a.reshape(9, 9) @ b.reshape(9, 9)).ravel() + 3 * args[2], atol=1e-5
    )
    done = c.copy()
    for wrong in (
        (a, b, c, 1, 10),
        (a[:80], b, c, 1, 9),
        (a.astype(float), b, c, 1, 9),
        (c, b, c, 1, 9),
    ):
        with pytest.raises(ValueError, match="only for the sizes"):
            module["gemm"](*wrong)
    np.testing.assert_array_equal(c, done)


@pytest.mark.parametrize(
    ("result", "sums"),
    [
        ("y[i] = s < 0 ? 0.1f * s : s;", 1),
        ("int t = 0; for (int k = 0; k < n; k++) t += (int)x[i * n + k]; y[i] = t / n;", 1),
        ("s /= n; float v = 0; for (int k = 0; k < n; k++) v += fabsf(x[i * n + k] - s); y[i] = v / s;", 2),
    ],
)  # fmt: skip
def test_a_formula_spells_out_each_sum_once(result, sums, rng):
    kernel = line_kernel(f"float s = 0; for (int k = 0; k < n; k++) s += x[i * n + k]; {result}")
    text = kernel.explain(1, 8, [*floats(rng, 800, 8), 100])
    assert text.split("Calls:")[0].count("sum(") == sums


def test_sums_side_by_side_have_their_letters_in_the_order_of_the_formula(rng):
    loops = "".join(f"for (int k = 0; k < {n}; k++) s += x[i + {n} * k];" for n in range(70, 75))
    source = f"__global__ void f(float *x, float *y) {{ int i = threadIdx.x; float s = 0; {loops} y[i] = s; }}"
    kernel, args = blasify.rewrite(source), floats(rng, 6000, 8)
    for _ in range(3):
        named = re.findall(r"for (\w) < (7\d)", kernel.explain(1, 8, args))
        assert sorted(named) == list(zip("klmnp", map(str, range(70, 75)), strict=True))


def test_explain_changes_nothing_and_says_what_it_found(rng):
    args = [*floats(rng, 81, 81, 81), 0.5, 9]
    before = args[2].copy()
    text = blasify.rewrite(GEMM, "gemm").explain((1, 1), (16, 16), args)
    np.testing.assert_array_equal(args[2], before)
    for part in ("sum(", "a[9 * i + k]", '"ik,kj->ij"', "no data race", "the whole launch"):
        assert part in text
    kernel = line_kernel("if (i < n) y[i] = 2 * x[i];")
    assert "already at the limit" in kernel.explain(1, 64, [*floats(rng, 9, 9), 9])


@pytest.mark.parametrize(
    ("n", "checked"), [(512, "of the 1,024 blocks write"), (4096, "grid cut to")]
)
def test_a_large_launch_is_checked_in_part(n, checked):
    args = [*(np.empty(n * n, np.float32) for _ in range(3)), 0.5, n]
    text = blasify.rewrite(GEMM, "gemm").explain((n // 16, n // 16), (16, 16), args)
    assert checked in text and f"({n}, {n})" in text


def test_a_long_serial_kernel_is_checked_with_its_loops_cut(rng):
    kernel = line_kernel("float s = 0; for (int k = 0; k < n; k++) s += x[k]; y[0] = s;")
    args = [np.ones(10**7, np.float32), np.zeros(1, np.float32), 10**7]
    assert launched(kernel, 1, 1, args)[1] == 10**7
    assert "loops cut to" in kernel.explain(1, 1, args)


@pytest.mark.parametrize(
    ("lengthened", "message"),
    [
        pytest.param({"k": -1}, "`c` gets", id="a sum too short"),
        pytest.param({"j": -1}, "`c` gets", id="an edge left out"),
        pytest.param({"i": 1}, "only one of them changes some element of `c`", id="a row too many"),
    ],
)
def test_the_check_stops_a_wrong_rewrite(lengthened, message, rng, library, monkeypatch):
    def resized(window, labels):
        shape = (n + lengthened.get(x, 0) for n, x in zip(window.shape, labels, strict=True))
        return replace(window, shape=tuple(shape))

    def spoiled(self):
        calls = finish(self)
        (call,) = calls.calls
        assert call.subscripts == "ik,kj->ij"
        factors = tuple(map(resized, call.factors, ("ik", "kj")))
        nodes = (resized(x, "ij") if isinstance(x, Window) else x for x in call.epilogue.nodes)
        epilogue = replace(call.epilogue, nodes=tuple(nodes))
        call = replace(call, factors=factors, epilogue=epilogue, out=resized(call.out, "ij"))
        return replace(calls, calls=(call,))

    finish = Builder.finish
    monkeypatch.setattr(Builder, "finish", spoiled)
    args = [*floats(rng, 100, 100, 100), 0.5, 9]
    with pytest.raises(blasify.CannotRewrite, match=f"on random data .*{message}"):
        launched(blasify.rewrite(GEMM, "gemm"), (1, 1), (16, 16), args, 0, library)


def test_a_refusal_names_the_line_and_writes_nothing(rng):
    args = [*floats(rng, 4), np.array([3, 0, 1, 1], np.int32), np.zeros(4, np.float32)]
    with pytest.raises(
        blasify.CannotRewrite, match=r"line 3: an address depends on the contents.*\n.*x\[at"
    ) as caught:
        blasify.rewrite(GATHER, "pick")(1, 4, args)
    assert not args[2].any() and isinstance(caught.value, blasify.BlasifyError)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_fallback_runs_the_original_and_says_so(rng, library):
    kernel = blasify.rewrite(GATHER, "pick", fallback=True)
    args = [*floats(rng, 4), np.array([3, 0, 1, 1], np.int32), np.zeros(4, np.float32)]
    assert_buffers(launched(kernel, 1, 4, args, 0, library), args, {2: args[0][args[1]]})
    assert re.search("the original runs.\nline 3", kernel.explain(1, 4, args))
    with pytest.raises(blasify.CannotRewrite, match="line 3"):
        kernel.to_python(1, 4, args)


def test_fallback_never_runs_past_a_buffer(rng):
    kernel = blasify.rewrite(
        "__global__ void f(float *y) { y[0] = 1; y[4] = 1; }", "f", fallback=True
    )
    y = np.zeros(4, np.float32)
    with pytest.raises(blasify.CannotRewrite, match="writes element 4 of `y`, which has 4"):
        kernel(1, 1, (y,))
    source = GATHER.replace("y[thr", "y[threadIdx.x] = 7; y[thr")
    with pytest.raises(blasify.CannotRewrite, match="out of bounds"):
        blasify.rewrite(source, "pick", fallback=True)(1, 4, (y.copy(), np.full(4, 9, np.int32), y))
    assert not y.any()


def test_a_misaligned_vector_is_reported():
    kernel = line_kernel("*(float4 *)(y + 4 * i) = make_float4(1, 2, 3, 4);", "float *y")
    memory = np.zeros(20, np.float32)
    with pytest.raises(blasify.CannotRewrite, match="misaligned"):
        kernel(1, 4, (memory[1:],))


X = np.zeros(8, np.float32)


@pytest.mark.parametrize(
    ("grid", "block", "args", "error", "message"),
    [
        (1, 8, (X, X), TypeError, "2 items; pass a tuple with one for each of"),
        (1, 8, X, TypeError, "args is a ndarray"),
        (1, 8, (X.astype(float), X, 8), TypeError, r"`x` is declared const float \* and the array is float64"),
        (1, 8, (X.astype(">f4"), X, 8), TypeError, "the array is >f4"),
        (1, 8, (list(X), X, 8), TypeError, "got a list"),
        (1, 8, (X, X, 8.0), TypeError, "`n` is declared int and got a float"),
        (1, 8, (X, X, 2**31), ValueError, "cannot hold 2147483648"),
        (1, 8, (X[::-1], X, 8), ValueError, "none may be negative"),
        (1, 8, (X, np.broadcast_to(X.copy(), 8), 8), ValueError, "`y`, which is read-only"),
        (0, 8, (X, X, 8), ValueError, "grid is 0"),
        ((1.5,), 8, (X, X, 8), TypeError, "grid is"),
        (1, (64, 32), (X, X, 8), ValueError, "at most 1024 threads"),
    ],
)  # fmt: skip
def test_bad_arguments(grid, block, args, error, message):
    with pytest.raises(error, match=message) as caught:
        line_kernel("if (i < n) y[i] = x[i] + 1;")(grid, block, args)
    assert isinstance(caught.value, blasify.BlasifyError) and not X.any()


def test_it_pickles_and_serves_several_threads(rng):
    kernel, results = pickle.loads(pickle.dumps(blasify.rewrite(GEMM, "gemm"))), {}

    def work(n, args):
        results[n] = [
            launched(kernel, (1, 1), (16, 16), [*args, beta, n])[2] for beta in (0, 1) * 5
        ]

    given = {n: floats(rng, n * n, n * n, n * n) for n in (3, 4, 5, 6)}
    threads = [threading.Thread(target=work, args=item) for item in given.items()]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for n, (a, b, c) in given.items():
        product = (a.reshape(n, n) @ b.reshape(n, n)).ravel()
        np.testing.assert_allclose(results[n], [product, product + c] * 5, atol=1e-5)


def test_tensors_on_the_cpu_and_their_gradients():
    torch = pytest.importorskip("torch")
    kernel = line_kernel("if (i < n) y[i] = x[i] + 1;")
    x, y = torch.arange(8.0), torch.zeros(8)
    kernel(1, 8, (x, y, 8))
    assert torch.equal(y, x + 1) and y._version > 0 == x._version
    with pytest.raises(ValueError, match="`x` requires a gradient"):
        kernel(1, 8, (x.requires_grad_(), y, 8))


def test_it_runs_on_the_current_stream_of_torch_and_in_its_graphs(torch):
    kernel, n = blasify.rewrite(GEMM, "gemm"), 256
    with torch.cuda.stream(torch.cuda.Stream()):
        a, b, c = (torch.zeros(n, n, device="cuda") for _ in range(3))
        kernel((16, 16), (16, 16), (a, b, c, 0.0, n))
        torch.cuda._sleep(50_000_000)
        a += 1
        b += 2
        kernel((16, 16), (16, 16), (a, b, c, 0.0, n))
        assert bool((c == 2 * n).all())
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kernel((16, 16), (16, 16), (a, b, c, 0.0, n))
        with pytest.raises(blasify.BlasifyError, match="has not been planned"):
            kernel((16, 16), (16, 16), (a, b, c, 0.0, n - 1))
    a += 1
    graph.replay()
    assert bool((c == 4 * n).all())


def test_a_graph_of_cupy_keeps_its_temporaries(cupy):
    kernel = line_kernel("if (i < n) y[i] = x[min(i, n - 1 - i) * 2] + i;")
    x, y = cupy.ones(1000, np.float32), cupy.zeros(1000, np.float32)
    with cupy.cuda.Stream() as stream:
        kernel(4, 256, (x, y, 1000))
        stream.begin_capture()
        kernel(4, 256, (x, y, 1000))
        graph = stream.end_capture()
        others = [cupy.full(1000, 7, np.int32) for _ in range(8)]
        x += 1
        graph.launch()
        assert y.tolist() == list(range(2, 1002))
        assert all(bool((other == 7).all()) for other in others)


def test_explain_times_both_with_cupy(cupy):
    args = [*(cupy.zeros(512 * 512, np.float32) for _ in range(3)), 0.5, 512]
    text = blasify.rewrite(GEMM, "gemm").explain((32, 32), (16, 16), args)
    assert "compiled by NVRTC" in text and re.search(r"before [\d,.]+ us, after [\d,.]+ us", text)


def test_view(library, rng):
    from tests.support import places

    (flat,) = floats(rng, 24)
    if library == "torch":
        with pytest.raises(TypeError, match="NumPy or CuPy"):
            blasify.view(places.Gpu(library).put(flat), (24,))
        return
    buffer = flat if library == "numpy" else places.Gpu(library).put(flat)
    seen = blasify.view(buffer.reshape(4, 6), (3, 2), (-2, 7), start=4)
    assert seen.tolist() == [[flat[4 - 2 * i + 7 * j] for j in range(2)] for i in range(3)]
    assert (
        blasify.view(buffer, (2,), start=1, dtype=np.complex64).tolist()
        == flat.view("c8")[1:3].tolist()
    )
    seen[0, 0] = 9
    assert float(buffer[4]) == 9
    for layout, message in ((((25,),), "0 to 24 and the buffer has 24"), (((2,), (-1,)), "-1 to 0"), (((2,), (1, 1)), "one stride for each")):  # fmt: skip
        with pytest.raises(ValueError, match=message):
            blasify.view(buffer, *layout)
