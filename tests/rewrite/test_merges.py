"""Trees whose threads merge a maximum with its position, or with a softmax's sum."""

import numpy as np
import pytest

import blasify
from tests.rewrite.other_sizes import by_interpreter
from tests.rewrite.rows import right_or_refused, unchecked
from tests.rewrite.support import launched

ROWS, LENGTH = 6, 300
SOURCE = """#define EACH for (int k = t; k < n; k += blockDim.x)
#define HALVES for (int d = blockDim.x / 2; d > 0; d >>= 1)
#define DOWN(v) __shfl_down_sync(~0u, v, d)
#define XOR(v) __shfl_xor_sync(~0u, v, d)
#define SYNC __syncthreads();
__global__ void f(const float *x, float *y, int *at, int n) {
    __shared__ float s[32], u[32];
    __shared__ int p[32];
    int t = threadIdx.x, j = -1;
    float m = -1e30f, z = 0;
    x += blockIdx.x * n; y += blockIdx.x * n; at += blockIdx.x;
    %s
}"""
SEARCH = "EACH if (x[k] > m) { m = x[k]; j = k; }"
SHARED = (
    SEARCH
    + """s[t] = m; p[t] = j; SYNC
    HALVES { if (t < d && (%s)) { s[t] = s[t + d]; p[t] = p[t + d]; } SYNC }
    if (t == 0) { *at = p[0]; *y = s[0]; }"""
)
SHUFFLED = (
    SEARCH
    + "HALVES { float a = %s(m); int b = %s(j); if (%s) { m = a; j = b; } } if (t == %d) *at = j;"
)
ONLINE = "EACH { float q = fmaxf(m, x[k]); z = z * expf(m - q) + expf(x[k] - q); m = q; }"
SCALE = "EACH y[k] = expf(x[k] - m) / z;"
MERGES = {
    "the lower thread wins a tie": SHARED % "s[t + d] > s[t]",
    "the higher thread wins": SHARED % "s[t] <= s[t + d]",
    "the first position wins": SHARED % "s[t + d] > s[t] || (s[t + d] == s[t] && p[t + d] < p[t])",
    "down the warp": SHUFFLED % ("DOWN", "DOWN", "a > m", 0),
    "a butterfly, at one lane": SHUFFLED % ("XOR", "XOR", "a > m", 11),
    "the last position wins": SHUFFLED % ("XOR", "XOR", "a > m || (a == m && b > j)", 0),
    "a softmax by butterfly": f"{ONLINE} HALVES {{ float a = XOR(m), b = XOR(z), q = fmaxf(m, a);"
    f"z = z * expf(m - q) + b * expf(a - q); m = q; }} {SCALE}",
    "a softmax with branches": f"{ONLINE} HALVES {{ float a = DOWN(m), b = DOWN(z);"
    "if (a > m) { z *= expf(m - a); m = a; } else b *= expf(a - m); z += b; }"
    f"m = __shfl_sync(~0u, m, 0); z = __shfl_sync(~0u, z, 0); {SCALE}",
    "a softmax in shared memory": f"{ONLINE} s[t] = m; u[t] = z; SYNC HALVES {{ if (t < d) {{"
    "float q = fmaxf(s[t], s[t + d]); u[t] = u[t] * expf(s[t] - q) + u[t + d] * expf(s[t + d] - q);"
    f"s[t] = q; }} SYNC }} m = s[0]; z = u[0]; {SCALE}",
    "a softmax that is rescaled once": f"{ONLINE} float own = m; HALVES m = fmaxf(m, XOR(m));"
    f"z *= expf(own - m); HALVES z += XOR(z); {SCALE}",
}
FOUR = "for (int d = 2; d; d /= 2)"
NEAR_MISSES = [
    "for (int k = t; k < 20; k += 32) if (x[k] > m) { m *= x[k]; j = k; }"
    "HALVES { float a = XOR(m); int b = XOR(j); if (a > m) { m = a; j = b; } } if (t == 11) *at = j;",
    f"{SEARCH} {FOUR} {{ float a = XOR(m); int b = XOR(j); if (a > m) j = b; }} if (t == 0) *at = j;",
    f"{SEARCH} {FOUR} {{ float a = XOR(m); int b = DOWN(j); if (a > m) {{ m = a; j = b; }} }} if (t == 1) *at = j;",
    f"{ONLINE} {FOUR} {{ float a = XOR(m), q = fmaxf(m, a); z = z * expf(m - q) + XOR(z); m = q; }}"
    "if (t == 0) *y = z;",
]


def rewritten(body, rng):
    """Gives the text of its rewrite, having compared that with the original on many ties."""
    kernel, x = blasify.rewrite(SOURCE % body), rng.integers(-9, 9, ROWS * LENGTH).astype("f")
    call = (ROWS, 1, 1), (32, 1, 1), [x, np.zeros_like(x), np.zeros(ROWS, np.int32), LENGTH], 0
    with unchecked():
        after, text = launched(kernel, *call), kernel.to_python(*call)
    wanted = by_interpreter(kernel, call)
    np.testing.assert_allclose(after[1], wanted[1], 1e-5)
    np.testing.assert_array_equal(after[2], wanted[2])
    return text


@pytest.mark.parametrize("name", MERGES)
def test_a_tree_of_merges_is_a_few_reductions(name, rng):
    assert rewritten(MERGES[name], rng).count("out=") <= (1 if "softmax" in name else 5)


@pytest.mark.parametrize("body", NEAR_MISSES)
def test_a_near_miss_is_right_or_refused(body, rng):
    with right_or_refused():
        rewritten(body, rng)
