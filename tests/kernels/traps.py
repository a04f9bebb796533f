"""Kernels that resemble a library call and are not one. A rewrite refuses them or is exactly right.

Those with no formula race, leave their buffers or read memory that nothing wrote.
"""

from functools import partial

import numpy as np

from .build import blocks, case, f64, ints, pos, put, real, u8

trap = partial(case, must_lift=False)


def _tiled(name, formula, loaded="__syncthreads();", used="__syncthreads();", b="Bs[k][tx]"):
    source = f"""
__global__ void {name}(const float *A, const float *B, float *C, int N, int K) {{
    __shared__ float As[8][8], Bs[8][8];
    int tx = threadIdx.x, ty = threadIdx.y, row = blockIdx.y * 8 + ty, col = blockIdx.x * 8 + tx;
    float s = 0;
    for (int t = 0; t < K; t += 8) {{
        As[ty][tx] = A[row * K + t + tx];
        Bs[ty][tx] = B[(t + ty) * N + col];
        {loaded}
        for (int k = 0; k < 8; k++) s += As[ty][k] * {b};
        {used}
    }}
    C[row * N + col] = s;
}}
"""
    return trap(
        name, source, (3, 2), (8, 8), [real(16, 32), real(32, 24), real(16, 24), 24, 32], formula
    )


def _almost_dft(name, angle, turns):
    source = f"""
__global__ void {name}(const double *x, double *re, double *im, int N) {{
    int k = blockIdx.x * blockDim.x + threadIdx.x;
    if (k >= N) return;
    double a = 0, b = 0;
    for (int n = 0; n < N; n++) {{
        double angle = {angle};
        a += x[n] * cos(angle);
        b -= x[n] * sin(angle);
    }}
    re[k] = a; im[k] = b;
}}
"""

    def formula(x, re, im, n):
        z = np.exp(-1j * turns(np.outer(np.arange(n), np.arange(n)), n)) @ x
        return {1: z.real, 2: z.imag}

    return trap(name, source, 2, 32, [f64(48), f64(48), f64(48), 48], formula)


def _smooth(x, y, n, a):
    for t in range(n):
        y[:, t] = a * x[:, t] + (1 - a) * (y[:, t - 1] if t else 0)
    return {1: y}


def _truncated_sum(a, x, y, n):
    total = np.zeros(len(a))
    for k in range(n):
        total = np.trunc(total + a[:, k] * x[k] / 4)
    return {2: total}


_twice = real(12, 12)
_shifted = real(100)

KERNELS = [
    _tiled("tile_no_barrier_after_load", None, loaded=""),
    _tiled("tile_no_barrier_after_use", None, used=""),
    _tiled(
        "tile_wrong_index",
        lambda a, b, *_: {2: a @ b.reshape(4, 8, 3, 8).transpose(0, 3, 2, 1).reshape(32, 24)},
        b="Bs[tx][k]",
    ),
    _almost_dft("dft_short_pi", "2 * 3.14 * k * n / N", lambda kn, n: 6.28 * kn / n),
    _almost_dft(
        "dft_wrong_length", "2 * M_PI * k * n / (N - 1)", lambda kn, n: 2 * np.pi * kn / (n - 1)
    ),
    _almost_dft("dft_integer_angle", "2 * M_PI * (k * n / N)", lambda kn, n: 2 * np.pi * (kn // n)),
    trap(
        "jacobi_in_place",
        r"""
__global__ void jacobi_in_place(float *u, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i > 0 && i < n - 1) u[i] = 0.5f * (u[i - 1] + u[i + 1]);
}
""",
        3,
        32,
        [real(90), 90],
        None,
    ),
    trap(
        "transpose_in_place",
        r"""
__global__ void transpose_in_place(float *m, int n) {
    int c = blockIdx.x * blockDim.x + threadIdx.x, r = blockIdx.y * blockDim.y + threadIdx.y;
    if (r < n && c < n) m[c * n + r] = m[r * n + c];
}
""",
        (2, 2),
        (8, 8),
        [real(13, 13), 13],
        None,
    ),
    trap(
        "product_into_operand",
        r"""
__global__ void product_into_operand(const float *A, const float *B, float *C, int n) {
    int c = blockIdx.x * blockDim.x + threadIdx.x, r = blockIdx.y * blockDim.y + threadIdx.y;
    if (r >= n || c >= n) return;
    float s = 0;
    for (int k = 0; k < n; k++) s += A[r * n + k] * B[k * n + c];
    C[r * n + c] = s;
}
""",
        (2, 2),
        (8, 8),
        [_twice, real(12, 12), _twice, 12],
        None,
    ),
    trap(
        "serial_aliased_shift",
        r"""
void serial_aliased_shift(const float *src, float *dst, int n) {
    for (int i = 1; i < n; i++) dst[i] = src[i - 1];
}
""",
        1,
        1,
        [_shifted, _shifted, 100],
        lambda s, d, n: {0: np.full(n, s[0]), 1: np.full(n, s[0])},
    ),
    trap(
        "sum_across_blocks",
        r"""
__global__ void sum_across_blocks(const float *x, float *partial, float *total) {
    if (threadIdx.x == 0) {
        float s = 0;
        for (int i = 0; i < 20; i++) s += x[blockIdx.x * 20 + i];
        partial[blockIdx.x] = s;
    }
    __syncthreads();
    if (blockIdx.x == 0 && threadIdx.x == 0) {
        float s = 0;
        for (int b = 0; b < gridDim.x; b++) s += partial[b];
        *total = s;
    }
}
""",
        5,
        32,
        [real(100), real(5), real(1)],
        None,
    ),
    trap(
        "zero_then_atomic",
        r"""
__global__ void zero_then_atomic(const float *x, float *sum, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i == 0) *sum = 0;
    __syncthreads();
    if (i < n) atomicAdd(sum, x[i]);
}
""",
        4,
        32,
        [real(111), real(1), 111],
        None,
    ),
    trap(
        "tree_without_barrier",
        r"""
__global__ void tree_without_barrier(const float *x, float *out) {
    __shared__ float s[128];
    s[threadIdx.x] = x[blockIdx.x * 128 + threadIdx.x];
    __syncthreads();
    for (int d = 64; d > 0; d >>= 1)
        if (threadIdx.x < d) s[threadIdx.x] += s[threadIdx.x + d];
    if (threadIdx.x == 0) out[blockIdx.x] = s[0];
}
""",
        3,
        128,
        [real(384), real(3)],
        None,
    ),
    trap(
        "read_one_past",
        r"""
__global__ void read_one_past(const float *x, float *d, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) d[i] = x[i + 1] - x[i];
}
""",
        3,
        32,
        [real(77), real(77), 77],
        None,
    ),
    trap(
        "write_one_past",
        r"""
__global__ void write_one_past(float *y, float value, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i > n) return;
    y[i] = value;
}
""",
        3,
        32,
        [real(77), 1.5, 77],
        None,
    ),
    trap(
        "unsigned_guard_passes",
        r"""
__global__ void unsigned_guard_passes(const float *x, float *y, int n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] - (i - 1 >= 0 ? x[i - 1] : 0.0f);
}
""",
        2,
        32,
        [real(55), real(55), 55],
        None,
    ),
    trap(
        "unsigned_guard_fails",
        r"""
__global__ void unsigned_guard_fails(const float *x, float *y, int n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i - 3 < n - 3) y[i] = 2 * x[i];
}
""",
        2,
        32,
        [real(55), real(55), 55],
        lambda x, y, n: {1: put(y, np.s_[3:], 2 * x[3:])},
    ),
    trap(
        "unsigned_roll",
        r"""
__global__ void unsigned_roll(const float *x, float *y, int n) {
    y[threadIdx.x] = x[(threadIdx.x - 5) % n];
}
""",
        1,
        45,
        [real(45), real(45), 45],
        lambda x, y, n: {1: x[(np.arange(n) - 5) % 2**32 % n]},
    ),
    trap(
        "negative_division",
        r"""
__global__ void negative_division(const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[(i - 20) / 3 + 7] + x[(i - 20) % 3 + 2];
}
""",
        2,
        32,
        [real(30), real(50), 50],
        lambda x, y, n: {
            1: x[((d := np.arange(n) - 20) / 3).astype(int) + 7] + x[np.fmod(d, 3) + 2]
        },
    ),
    trap(
        "negative_values",
        r"""
__global__ void negative_values(const int *x, int *q, int *r, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) { q[i] = x[i] / 4 + (x[i] >> 2); r[i] = x[i] % 7; }
}
""",
        2,
        32,
        [ints(61), ints(61), ints(61), 61],
        lambda x, *_: {1: np.trunc(x / 4) + x // 4, 2: np.fmod(x, 7)},
    ),
    trap(
        "byte_sum_wraps",
        r"""
__global__ void byte_sum_wraps(const unsigned char *img, int *mean, int w) {
    unsigned char sum = 0;
    for (int x = 0; x < w; x++) sum += img[threadIdx.x * w + x];
    mean[threadIdx.x] = sum / w;
}
""",
        1,
        19,
        [u8(19, 11), ints(19), 11],
        lambda p, m, w: {1: p.sum(1) % 256 // w},
    ),
    trap(
        "wide_products_wrap",
        r"""
__global__ void wide_products_wrap(const unsigned *a, const unsigned *x, double *y, int n) {
    unsigned long long s = 0;
    for (int k = 0; k < n; k++) s += a[threadIdx.x * n + k] * x[k];
    y[threadIdx.x] = s;
}
""",
        1,
        9,
        [
            ints(9, 14, low=0, high=2**20, dtype=np.uint32),
            ints(14, low=0, high=2**20, dtype=np.uint32),
            f64(9),
            14,
        ],
        lambda a, x, *_: {2: (a * x % 2**32).sum(1)},
    ),
    trap(
        "int_accumulator",
        r"""
__global__ void int_accumulator(const int *A, const int *x, float *y, int n) {
    int sum = 0;
    for (int k = 0; k < n; k++) sum += 0.25f * A[threadIdx.x * n + k] * x[k];
    y[threadIdx.x] = sum;
}
""",
        1,
        17,
        [ints(17, 23), ints(23), real(17), 23],
        _truncated_sum,
    ),
    trap(
        "accumulator_not_reset",
        r"""
__global__ void accumulator_not_reset(const float *A, const float *B, float *C, int N, int K) {
    int r = threadIdx.x;
    float s = 0;
    for (int c = 0; c < N; c++) {
        for (int k = 0; k < K; k++) s += A[r * K + k] * B[k * N + c];
        C[r * N + c] = s;
    }
}
""",
        1,
        11,
        [real(11, 13), real(13, 7), real(11, 7), 7, 13],
        lambda a, b, *_: {2: (a @ b).cumsum(1)},
    ),
    trap(
        "tree_of_48",
        r"""
__global__ void tree_of_48(const float *x, float *out) {
    __shared__ float s[48];
    int t = threadIdx.x;
    s[t] = x[blockIdx.x * blockDim.x + t];
    __syncthreads();
    for (int d = blockDim.x / 2; d > 0; d /= 2) {
        if (t < d) s[t] += s[t + d];
        __syncthreads();
    }
    if (t == 0) out[blockIdx.x] = s[0];
}
""",
        3,
        48,
        [real(3, 48), real(3)],
        lambda x, o: {1: x @ (np.arange(48) % 3 < 2)},
    ),
    trap(
        "shuffle_every_lane_writes",
        r"""
__global__ void shuffle_every_lane_writes(const float *x, float *y) {
    float v = x[threadIdx.x];
    for (int d = 16; d > 0; d >>= 1) v += __shfl_down_sync(0xffffffff, v, d);
    y[0] = v;
}
""",
        1,
        32,
        [real(32), real(1)],
        None,
    ),
    trap(
        "one_special_index",
        r"""
__global__ void one_special_index(const float *x, float *y, float a, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += (i == 1234 ? -a : a) * x[i];
}
""",
        12,
        128,
        [real(1500), real(1500), 2.0, 1500],
        lambda x, y, a, n: {1: y + a * put(x, 1234, -x[1234])},
    ),
    trap(
        "max_from_zero",
        r"""
__global__ void max_from_zero(const float *x, float *top, int n) {
    float m = 0;
    for (int j = 0; j < n; j++) m = fmaxf(m, x[threadIdx.x * n + j]);
    top[threadIdx.x] = m;
}
""",
        1,
        21,
        [pos(21, 9, low=-5, high=0.4), real(21), 9],
        lambda x, *_: {1: x.max(1, initial=0)},
    ),
    trap(
        "block_scan",
        r"""
__global__ void block_scan(const float *x, float *y, int n) {
    __shared__ float s[32];
    int t = threadIdx.x, i = blockIdx.x * 32 + t;
    s[t] = i < n ? x[i] : 0;
    for (int d = 1; d < 32; d *= 2) {
        __syncthreads();
        float v = t >= d ? s[t - d] : 0;
        __syncthreads();
        s[t] += v;
    }
    if (i < n) y[i] = s[t];
}
""",
        3,
        32,
        [real(81), real(81), 81],
        lambda x, y, n: {1: blocks(x, 32).cumsum(1).ravel()[:n]},
    ),
    trap(
        "exponential_smoothing",
        r"""
__global__ void exponential_smoothing(const float *x, float *y, int n, float a) {
    float state = 0;
    for (int t = 0; t < n; t++) {
        state = a * x[threadIdx.x * n + t] + (1 - a) * state;
        y[threadIdx.x * n + t] = state;
    }
}
""",
        1,
        6,
        [real(6, 35), real(6, 35), 35, 0.3],
        _smooth,
    ),
    trap(
        "histogram",
        r"""
__global__ void histogram(const unsigned char *data, int n, int *bins) {
    for (int i = threadIdx.x + blockIdx.x * blockDim.x; i < n; i += blockDim.x * gridDim.x)
        atomicAdd(&bins[data[i] / 16], 1);
}
""",
        2,
        32,
        [u8(301), 301, ints(16)],
        lambda d, n, b: {2: b + np.bincount(d // 16, minlength=16)},
    ),
    trap(
        "row_argmax",
        r"""
__global__ void row_argmax(const int *votes, int *label, int classes) {
    const int *v = votes + threadIdx.x * classes;
    int best = 0;
    for (int c = 1; c < classes; c++) if (v[c] >= v[best]) best = c;
    label[threadIdx.x] = best;
}
""",
        1,
        25,
        [ints(25, 10, low=0, high=5), ints(25), 10],
        lambda v, *_: {1: 9 - v[:, ::-1].argmax(1)},
    ),
    trap(
        "embedding_lookup",
        r"""
__global__ void embedding_lookup(float *out, const int *token, const float *table, int C) {
    out[blockIdx.x * C + threadIdx.x] = table[token[blockIdx.x] * C + threadIdx.x];
}
""",
        9,
        14,
        [real(9, 14), ints(9, low=0, high=20), real(20, 14), 14],
        lambda o, t, w, c: {0: w[t]},
    ),
    trap(
        "sum_until_negative",
        r"""
__global__ void sum_until_negative(const float *x, float *y, int n) {
    float s = 0;
    for (int j = 0; j < n; j++) {
        if (x[threadIdx.x * n + j] < -1.5f) break;
        s += x[threadIdx.x * n + j];
    }
    y[threadIdx.x] = s;
}
""",
        1,
        15,
        [real(15, 22), real(15), 22],
        lambda x, *_: {1: (x * (x >= -1.5).cumprod(1)).sum(1)},
    ),
    trap(
        "shared_tail_unwritten",
        r"""
__global__ void shared_tail_unwritten(const float *x, float *out, int n) {
    __shared__ float s[64];
    int t = threadIdx.x, i = blockIdx.x * 64 + t;
    if (i < n) s[t] = x[i];
    __syncthreads();
    for (int d = 32; d > 0; d >>= 1) {
        if (t < d) s[t] += s[t + d];
        __syncthreads();
    }
    if (t == 0) out[blockIdx.x] = s[0];
}
""",
        3,
        64,
        [real(150), real(3), 150],
        None,
    ),
]
