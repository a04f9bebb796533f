"""What a pass reads of earlier passes: running sums in memory, delay lines and double buffers."""

import numpy as np
import pytest

import blasify
from tests.rewrite.rows import Rows, normal, unchecked
from tests.rewrite.support import assert_buffers, launched

EACH = "for (int k = 0; k < n; k++)"
LATER = "for (int k = 1; k < n; k++)"
COPY = f"{EACH} y[k] = x[k];"
SCANS = {
    f"y[0] = x[0]; {LATER} y[k] = y[k - 1] + x[k];": lambda x: x.cumsum(1),
    f"{EACH} y[k] = (k ? y[k - 1] : 0) + x[k];": lambda x: x.cumsum(1),
    f"{EACH} {{ y[k] = x[k]; if (k > 0) y[k] += y[k - 1]; }}": lambda x: x.cumsum(1),
    f"{COPY} {LATER} y[k] += y[k - 1];": lambda x: x.cumsum(1),
    f"{COPY} for (int k = n - 2; k >= 0; k--) y[k] += y[k + 1];": (
        lambda x: x[:, ::-1].cumsum(1)[:, ::-1]
    ),
    "y[0] = 0; for (int k = 0; k + 1 < n; k++) y[k + 1] = y[k] + x[k];": lambda x: x.cumsum(1) - x,
    f"y[0] = x[0]; {LATER} y[k] = fmaxf(x[k], y[k - 1]);": lambda x: np.maximum.accumulate(x, 1),
    "y[0] = x[0]; y[1] = x[1];"
    "for (int k = 2; k < n; k += 2) for (int c = 0; c < 2; c++) y[k + c] = y[k + c - 2] + x[k + c];": (
        lambda x: x.reshape(len(x), -1, 2).cumsum(1).reshape(x.shape)
    ),
}


@pytest.mark.parametrize("body", SCANS)
def test_a_running_sum_through_memory(body, rng):
    x = normal(rng)
    np.testing.assert_allclose(Rows(body, x).y, SCANS[body](x), atol=1e-4)


CARRIED = [
    f"T a = 0, b = 1, c = 2; {EACH} {{ a = b; b = c; c = x[k]; y[k] = a + 2 * b + 4 * c; }}",
    f"T next = x[0]; {EACH} {{ T now = next; if (k + 1 < n) next = x[k + 1]; y[k] = now * w[k]; }}",
    f"T last = 3; {EACH} {{ y[k] = last; if (k >= 10) last = x[k]; }}",
    f"T z[5] = {{1, 2, 3, 4, 5}}; {EACH} {{ for (int d = 4; d > 0; d--) z[d] = z[d - 1]; z[0] = x[k];"
    "T s = 0; for (int d = 0; d < 5; d++) s += z[d] * w[d]; y[k] = s; }",
    f"T z[9]; for (int d = 0; d < 9; d++) z[d] = w[d]; {EACH} {{ T s = 0;"
    "for (int d = 0; d < 9; d++) s += z[d] * w[d + 3]; y[k] = s;"
    "for (int d = 0; d < 8; d++) z[d] = z[d + 1]; z[8] = x[k]; }",
    f"T z[3] = {{0}}; {EACH} {{ z[2] = z[1]; z[1] = z[0]; z[0] = x[k]; y[k] = z[0] - z[2]; }}",
    f"T z[2]; z[0] = x[0]; {EACH} {{ if (k + 1 < n) z[(k + 1) % 2] = x[k + 1]; y[k] = z[k & 1]; }}",
    f"T z[3] = {{7, 8, 9}}; {EACH} {{ y[k] = z[k % 3]; z[k % 3] = x[k]; }}",
    f"T s = 0, z[8] = {{0}}; int p = 3; {EACH} {{ s += x[k] - z[p]; z[p] = x[k]; p = (p + 1) % 8; y[k] = s; }}",
    f"int p = 0; {EACH} {{ y[k] = x[p]; if (++p == n / 4) p = 0; }}",
    "T s = 0; for (int k = 0, j = n - 1; k < n; j = k++) s += x[k] * w[j]; y[0] = s;",
    f"T z[2]; z[0] = x[0]; int c = 0; {EACH} {{ y[k] = z[c]; if (k + 1 < n) z[c ^= 1] = x[k + 1]; }}",
    f"T z[2], *a = z, *b = z + 1; *a = 7; {EACH} {{ *b = x[k]; y[k] = *a; T *t = a; a = b; b = t; }}",
    f"T v; {EACH} y[k] = 2 * (v = x[k]); y[0] = v;",
    f"T s = 0; {EACH} {{ s += y[k]; y[k] = 0; }} y[0] = s;",
    "T z[1] = {5}; for (int k = 0; k < n; k++) { if (i < 3) z[0] += x[k]; y[k] = z[0]; }",
    f"{EACH} {{ for (int d = 0; d < 3; d++) y[d] += x[k]; for (int d = 0; d < 3; d++) y[d] -= w[k] * d; }}",
]


@pytest.mark.parametrize("body", CARRIED)
def test_a_value_from_an_earlier_pass(body, rng):
    Rows(body, normal(rng), normal(rng)).assert_as_original(1e-5)


NEAR_MISSES = [
    "for (int k = 2; k < n; k++) y[k] = y[k - 2] + x[k];",
    "for (int k = 2; k < n; k++) y[k] = 0.3f * y[k - 1] + 0.3f * y[k - 2] + x[k];",
    f"{LATER} if (k % 3) y[k] = y[k - 1] + x[k];",
    f"{LATER} if (w[k] > 0) y[k] = y[k - 1] + x[k];",
    f"{LATER} y[k] = y[k / 2] + x[k];",
    f"{LATER} {{ y[k] = y[k - 1] + x[k]; y[k - 1] = 0; }}",
    f"{LATER} y[k] = y[k - 1];",
    f"T s = 0; {EACH} y[k] = s = 0.9f * s + x[k];",
    f"int c = 0; {EACH} {{ y[k] = x[c]; if (k < 90) c ^= 1; }}",
    f"int c = 0; {EACH} {{ y[k] = x[c]; if (k + 1 < n) c ^= 1; }} *at = c;",
    f"T z[8] = {{0}}; {EACH} {{ y[k] = x[k] + 0.5f * z[k % 8]; z[k % 8] = y[k]; }}",
    f"T last = 3; {EACH} {{ y[k] = last; if (k % 4 == 0) last = x[k]; }}",
    f"T last = 3; {EACH} {{ y[k] = last; if (k < 9) last = x[k]; }}",
    f"T a = 1, b = 2; {EACH} {{ T t = a; a = b; b = t; y[k] = a; }}",
    f"T z[4] = {{1, 2, 3, 4}}; {EACH} {{ T t = z[0]; for (int d = 0; d < 3; d++) z[d] = z[d + 1]; z[3] = t; y[k] = t; }}",
    f"T z[2] = {{1, 2}}; {EACH} {{ if (k % 3) z[(k + 1) % 2] = x[k]; y[k] = z[k % 2]; }}",
]


@pytest.mark.parametrize("body", NEAR_MISSES)
def test_a_near_miss_is_right_or_refused(body, rng):
    Rows.assert_right_or_refused(body, normal(rng), normal(rng), 1e-4)


def test_a_moving_window_is_one_scan(rng):
    x = normal(rng)
    rows = Rows(f"T s = 0; {EACH} {{ s += x[k]; if (k >= 5) s -= x[k - 5]; y[k] = s; }}", x)
    np.testing.assert_allclose(rows.y, [np.convolve(row, np.ones(5))[:-4] for row in x], atol=1e-4)
    text = rows.kernel.to_python(*rows.call)
    assert text.count("out=") == text.count("cumsum") == 1


GEMM = """
#define A(t) a[row * depth + (t) * 4 + tx]
#define B(t) b[((t) * 4 + ty) * n + col]
#define USE(s) for (int k = 0; k < 4; k++) sum += sa[s][ty][k] * sb[s][k][tx];
#define FILL(s, t) {{ sa[s][ty][tx] = A(t); sb[s][ty][tx] = B(t); }}
__global__ void f(const float *a, const float *b, float *c, int n, int depth) {{
    __shared__ float sa[3][4][4], sb[3][4][4];
    int tx = threadIdx.x, ty = threadIdx.y, row = blockIdx.y * 4 + ty, col = blockIdx.x * 4 + tx;
    int tiles = depth / 4;
    float sum = 0;
    {}
    c[row * n + col] = sum;
}}
"""
PIPELINES = {
    "registers": """float ra = A(0), rb = B(0);
        for (int t = 0; t < tiles; t++) {
            sa[0][ty][tx] = ra; sb[0][ty][tx] = rb; __syncthreads();
            if (t + 1 < tiles) { ra = A(t + 1); rb = B(t + 1); }
            USE(0) __syncthreads();
        }""",
    "one buffer": """FILL(0, 0) __syncthreads();
        for (int t = 0; t < tiles; t++) {
            USE(0) __syncthreads();
            if (t < tiles - 1) FILL(0, t + 1) __syncthreads();
        }""",
    "two buffers": """FILL(0, 0) __syncthreads();
        for (int t = 0; t < tiles; t++) {
            if (t + 1 < tiles) FILL((t & 1) ^ 1, t + 1) USE(t & 1) __syncthreads();
        }""",
    "a switch": """int now = 0; FILL(0, 0) __syncthreads();
        for (int t = 0; t < tiles; t++) {
            if (t + 1 < tiles) FILL(1 - now, t + 1) USE(now) __syncthreads(); now ^= 1;
        }""",
    "the last tile apart": """FILL(0, 0) __syncthreads();
        for (int t = 1; t < tiles; t++) { FILL(t % 2, t) USE((t - 1) % 2) __syncthreads(); }
        USE((tiles - 1) % 2)""",
    "three buffers": """for (int t = 0; t < 2; t++) FILL(t, t)
        for (int t = 0; t < tiles; t++) {
            __syncthreads(); if (t + 2 < tiles) FILL((t + 2) % 3, t + 2) USE(t % 3)
        }""",
}


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipelined_gemm_is_one_gemm(name, rng):
    a, b = rng.standard_normal((16, 280), np.float32), rng.standard_normal((280, 16), np.float32)
    kernel, args = (
        blasify.rewrite(GEMM.format(PIPELINES[name])),
        [a.ravel(), b.ravel(), np.zeros(256, np.float32), 16, 280],
    )
    with unchecked():
        assert_buffers(launched(kernel, (4, 4), (4, 4), args), args, {2: (a @ b).ravel()})
    assert kernel.to_python((4, 4), (4, 4), args).count("out=") == 1


VECTORS = """
#define V(x) (*(float4 *)&(x))
#define FILL(s, t) { V(r[0]) = V(a[(16 * blockIdx.y + id) * depth + 4 * (t)]); \\
    sa[s][0][id] = r[0]; sa[s][1][id] = r[1]; sa[s][2][id] = r[2]; sa[s][3][id] = r[3]; \\
    V(sb[s][ty][4 * tx]) = V(b[(4 * (t) + ty) * n + 16 * blockIdx.x + 4 * tx]); __syncthreads(); }
#define TAKE(f, s, k) { V(fa[f][0]) = V(sa[s][k][4 * ty]); V(fb[f][0]) = V(sb[s][k][4 * tx]); }
#define EACH for (int p = 0; p < 4; p++) for (int q = 0; q < 4; q++)
__global__ void f(const float *a, const float *b, float *c, int n, int depth) {
    __shared__ float sa[2][4][16], sb[2][4][16];
    int id = threadIdx.x, tx = id % 4, ty = id / 4, now = 0;
    float r[4], fa[2][4], fb[2][4], sum[4][4] = {0};
    FILL(0, 0) TAKE(0, 0, 0)
    for (int t = 1; t <= depth / 4; t++) {
        for (int k = 0; k < 3; k++) { TAKE((k + 1) % 2, now, k + 1) EACH sum[p][q] += fa[k % 2][p] * fb[k % 2][q]; }
        if (t < depth / 4) { now ^= 1; FILL(now, t) TAKE(0, now, 0) }
        EACH sum[p][q] += fa[1][p] * fb[1][q];
    }
    EACH c[(16 * blockIdx.y + 4 * ty + p) * n + 16 * blockIdx.x + 4 * tx + q] = sum[p][q];
}
"""


def test_a_gemm_that_prefetches_vectors_twice_over_is_one_gemm(rng):
    a, b = rng.standard_normal((32, 280), np.float32), rng.standard_normal((280, 32), np.float32)
    kernel, args = blasify.rewrite(VECTORS), [a.ravel(), b.ravel(), np.zeros(1024, "f"), 32, 280]
    with unchecked():
        assert_buffers(launched(kernel, (2, 2), 16, args), args, {2: (a @ b).ravel()})
    assert kernel.to_python((2, 2), 16, args).count("out=") == 1


def test_a_row_that_is_scaled_and_then_added_to_is_stored_once(rng):
    source = """void f(const float *a, const float *b, float *c, int n) {
        for (int i = 0; i < n; i++) {
            for (int j = 0; j < n; j++) c[i * n + j] *= 0.5f;
            for (int k = 0; k < n; k++) for (int j = 0; j < n; j++) c[i * n + j] += a[i * n + k] * b[k * n + j];
        }
    }"""
    a, b, c = rng.standard_normal((3, 10, 10), np.float32)
    kernel, args = blasify.rewrite(source), [a.ravel(), b.ravel(), c.ravel(), 10]
    assert_buffers(launched(kernel, 1, 1, args), args, {2: (c / 2 + a @ b).ravel()})
    assert kernel.to_python(1, 1, args).count("out=") == 1
