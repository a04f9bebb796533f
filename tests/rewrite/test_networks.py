"""Scans and irregular trees that the threads of a block make together."""

import numpy as np
import pytest

import blasify
from tests.rewrite.other_sizes import by_interpreter
from tests.rewrite.rows import right_or_refused, unchecked
from tests.rewrite.support import launched

BLOCK = 128
SOURCE = """#define B 128
#define SYNC __syncthreads();
#define GAPS(end) for (int d = 1; d < end; d *= 2)
__global__ void f(const float *x, float *y, int n) {
    __shared__ float s[2 * B];
    int t = threadIdx.x, g = blockIdx.x * B + t;
    float v = g < n ? x[g] : 0;
    %s
}"""
LOAD, STORE = "s[t] = v; SYNC", "if (g < n) y[g] = s[t];"
HALVES = "for (int live = B - 7; live > 1; live -= live / 2)"
IN_WARP = "GAPS(32) { float w = __shfl_up_sync(~0u, V, d); if (t % 32 >= d) V += w; }"
NETWORKS = {
    "mirrored": f"{LOAD} {HALVES} {{ if (t < live / 2) s[t] = fmaxf(s[t], s[live - 1 - t]); SYNC }}"
    "if (g < n) y[g] = v - s[0];",
    "Hillis and Steele": f"{LOAD} GAPS(B) {{ v = t >= d ? s[t - d] : 0; SYNC s[t] += v; SYNC }} {STORE}",
    "two buffers": f"int o = 0; {LOAD} GAPS(B) {{ o = B - o; float *from = s + B - o;"
    "if (t >= d) s[o + t] = from[t] + from[t - d]; else s[o + t] = from[t]; SYNC }"
    "if (g < n) y[g] = s[o + t] - v;",
    "Brent and Kung": f"{LOAD} GAPS(B) {{ int at = 2 * d * (t + 1) - 1; if (at < B) s[at] += s[at - d]; SYNC }}"
    "for (int d = B / 4; d; d /= 2) { int at = 2 * d * (t + 1) - 1; if (at + d < B) s[at + d] += s[at]; SYNC }"
    + STORE,
    "Blelloch": """g *= 2; s[2 * t] = x[g]; s[2 * t + 1] = x[g + 1];
        GAPS(2 * B) { SYNC if (t < B / d) s[d * (2 * t + 2) - 1] += s[d * (2 * t + 1) - 1]; }
        if (t == 0) s[2 * B - 1] = 0;
        for (int d = B; d; d /= 2) {
            SYNC int a = d * (2 * t + 1) - 1;
            if (t < B / d) { v = s[a]; s[a] = s[a + d]; s[a + d] += v; }
        }
        SYNC y[g] = s[2 * t]; y[g + 1] = s[2 * t + 1];""",
    "each warp": IN_WARP.replace("V", "v") + "if (g < n) y[g] = v;",
    "warps, then their totals": IN_WARP.replace("V", "v")
    + "if (t % 32 == 31) s[t / 32] = v; SYNC if (t < 32) { float u = t < B / 32 ? s[t] : 0;"
    + IN_WARP.replace("V", "u")
    + "s[32 + t] = u; } SYNC if (t >= 32) v += s[31 + t / 32]; if (g < n) y[g] = v;",
}
NEAR_MISSES = [
    f"{LOAD} for (int d = 1; d < 20; d *= 3) {{ v = t >= d ? s[t - d] : 0; SYNC s[t] += v; SYNC }} {STORE}",
    f"{LOAD} GAPS(4) {{ v = t >= 1 ? s[t - 1] : 0; SYNC s[t] += v; SYNC }} {STORE}",
    f"{LOAD} GAPS(8) {{ v = t >= d ? s[t - d] : 0; SYNC s[t] += v; SYNC }} {STORE}",
    f"{LOAD} GAPS(8) {{ v = t >= d ? s[t - d] : 1; SYNC s[t] += v; SYNC }} {STORE}",
    "GAPS(8) v += __shfl_up_sync(~0u, v, d); if (g < n) y[g] = v;",
]


def rewritten(body, rng):
    """Gives the text of its rewrite, having compared that with the original."""
    kernel = blasify.rewrite(SOURCE % body)
    call = (3, 1, 1), (BLOCK, 1, 1), [*rng.standard_normal((2, 6 * BLOCK), "f"), 3 * BLOCK - 5], 0
    with unchecked():
        after, text = launched(kernel, *call), kernel.to_python(*call)
    np.testing.assert_allclose(after[1], by_interpreter(kernel, call)[1], atol=1e-4)
    return text


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_is_a_scan_or_a_reduction(name, rng):
    text = rewritten(NETWORKS[name], rng)
    assert ("cumsum" in text) == (name != "mirrored")
    assert text.count("out=") <= 4


@pytest.mark.parametrize("body", NEAR_MISSES)
def test_a_near_miss_is_right_or_refused(body, rng):
    with right_or_refused():
        rewritten(body, rng)
