"""Sums, extremes and norms by trees, shuffles, atomics and plain loops."""

import numpy as np

from .build import blocks, case, f64, ints, pos, real

KERNELS = [
    case(
        "sum_interleaved",
        r"""
__global__ void sum_interleaved(int *g_in, int *g_out, unsigned n) {
    extern __shared__ int part[];
    unsigned tid = threadIdx.x, i = blockIdx.x * blockDim.x + tid;
    part[tid] = (i < n) ? g_in[i] : 0;
    __syncthreads();
    for (unsigned s = 1; s < blockDim.x; s *= 2) {
        if (tid % (2 * s) == 0) part[tid] += part[tid + s];
        __syncthreads();
    }
    if (tid == 0) g_out[blockIdx.x] = part[0];
}
""",
        3,
        64,
        [ints(170), ints(3), np.uint32(170)],
        lambda x, *_: {1: blocks(x, 64).sum(1)},
        shared_bytes=256,
    ),
    case(
        "sum_strided_index",
        r"""
__global__ void sum_strided_index(const double *in, double *out) {
    __shared__ double buf[32];
    buf[threadIdx.x] = in[blockIdx.x * 32 + threadIdx.x];
    for (int s = 1; s < 32; s <<= 1) {
        __syncthreads();
        int at = 2 * s * threadIdx.x;
        if (at < 32) buf[at] += buf[at + s];
    }
    if (!threadIdx.x) out[blockIdx.x] = buf[0];
}
""",
        5,
        32,
        [f64(5, 32), f64(5)],
        lambda x, o: {1: x.sum(1)},
    ),
    case(
        "sum_last_warp",
        r"""
__device__ void finish(volatile float *s, int t) {
    float v = s[t] + s[t + 32];
    v += __shfl_down_sync(0xffffffff, v, 16); v += __shfl_down_sync(0xffffffff, v, 8);
    v += __shfl_down_sync(0xffffffff, v, 4);  v += __shfl_down_sync(0xffffffff, v, 2);
    v += __shfl_down_sync(0xffffffff, v, 1);
    if (t == 0) s[0] = v;
}
template <unsigned THREADS>
__global__ void sum_last_warp(const float *in, float *out, int n) {
    __shared__ float s[THREADS];
    int t = threadIdx.x, i = blockIdx.x * (THREADS * 2) + t;
    float mine = i < n ? in[i] : 0;
    if (i + THREADS < n) mine += in[i + THREADS];
    s[t] = mine;
    __syncthreads();
    if (THREADS >= 256) { if (t < 128) s[t] += s[t + 128]; __syncthreads(); }
    if (THREADS >= 128) { if (t < 64) s[t] += s[t + 64]; __syncthreads(); }
    if (t < 32) finish(s, t);
    if (t == 0) out[blockIdx.x] = s[0];
}
template __global__ void sum_last_warp<128>(const float *, float *, int);
""",
        3,
        128,
        [real(700), real(3), 700],
        lambda x, *_: {1: blocks(x, 256).sum(1)},
    ),
    case(
        "sumsq_two_level",
        r"""
__inline__ __device__ float warpSum(float v) {
  for (int d = warpSize / 2; d > 0; d /= 2) v += __shfl_down_sync(0xffffffff, v, d);
  return v;
}
__inline__ __device__ float blockSum(float v) {
  static __shared__ float perWarp[32];
  int lane = threadIdx.x % warpSize, wid = threadIdx.x / warpSize;
  v = warpSum(v);
  if (lane == 0) perWarp[wid] = v;
  __syncthreads();
  v = (threadIdx.x < blockDim.x / warpSize) ? perWarp[lane] : 0;
  if (wid == 0) v = warpSum(v);
  return v;
}
__global__ void sumsq_two_level(const float *x, float *total, int N) {
  float s = 0;
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < N; i += blockDim.x * gridDim.x)
    s += x[i] * x[i];
  s = blockSum(s);
  if (threadIdx.x == 0) atomicAdd(total, s);
}
""",
        2,
        96,
        [real(517), real(1), 517],
        lambda x, t, n: {1: t + x @ x},
    ),
    case(
        "dot_partials",
        r"""
const int N = 333;
const int threadsPerBlock = 32;
__global__ void dot_partials(float *a, float *b, float *c) {
    __shared__ float cache[threadsPerBlock];
    int tid = threadIdx.x + blockIdx.x * blockDim.x;
    float temp = 0;
    while (tid < N) { temp += a[tid] * b[tid]; tid += blockDim.x * gridDim.x; }
    cache[threadIdx.x] = temp;
    __syncthreads();
    int half = blockDim.x / 2;
    while (half != 0) {
        if (threadIdx.x < half) cache[threadIdx.x] += cache[threadIdx.x + half];
        __syncthreads();
        half /= 2;
    }
    if (threadIdx.x == 0) c[blockIdx.x] = cache[0];
}
""",
        3,
        32,
        [real(333), real(333), real(3)],
        lambda a, b, c: {2: blocks(a * b, 96).reshape(-1, 3, 32).sum((0, 2))},
    ),
    case(
        "dot_thread0",
        r"""
__global__ void dot_thread0(int *a, int *b, int *c) {
    __shared__ int prod[48];
    int i = threadIdx.x + blockIdx.x * blockDim.x;
    prod[threadIdx.x] = a[i] * b[i];
    __syncthreads();
    if (0 == threadIdx.x) {
        int sum = 0;
        for (int k = 0; k < 48; k++) sum += prod[k];
        atomicAdd(c, sum);
    }
}
""",
        3,
        48,
        [ints(144), ints(144), ints(1)],
        lambda a, b, c: {2: c + a @ b},
    ),
    case(
        "bce_atomic",
        r"""
__global__ void bce_atomic(float* p, float* target, int size, float* cost) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < size) {
        float term = target[i] * logf(p[i]) + (1.0f - target[i]) * logf(1.0f - p[i]);
        atomicAdd(cost, -term / size);
    }
}
""",
        3,
        64,
        [pos(149), pos(149), 149, real(1)],
        lambda p, t, n, c: {3: c - (t * np.log(p) + (1 - t) * np.log(1 - p)).mean()},
    ),
    case(
        "row_range",
        r"""
#include <float.h>
__global__ void row_range(const float *m, float *lo, float *hi, int cols) {
    __shared__ float smin[32], smax[32];
    int t = threadIdx.x;
    float a = FLT_MAX, b = -FLT_MAX;
    for (int c = t; c < cols; c += 32) {
        float v = m[blockIdx.x * cols + c];
        if (v < a) a = v;
        if (v > b) b = v;
    }
    smin[t] = a; smax[t] = b;
    __syncthreads();
    for (int s = 16; s; s >>= 1) {
        if (t < s) {
            smin[t] = fminf(smin[t], smin[t + s]);
            if (smax[t + s] > smax[t]) smax[t] = smax[t + s];
        }
        __syncthreads();
    }
    if (t == 0) { lo[blockIdx.x] = smin[0]; hi[blockIdx.x] = smax[0]; }
}
""",
        6,
        32,
        [real(6, 83), real(6), real(6), 83],
        lambda m, *_: {1: m.min(1), 2: m.max(1)},
    ),
    case(
        "column_mean",
        r"""
__global__ void column_mean(int m, int n, float *mean, float *data) {
    int j = blockIdx.x * blockDim.x + threadIdx.x;
    if (j < m) {
        mean[j] = 0.0;
        for (int i = 0; i < n; i++) mean[j] += data[i * m + j];
        mean[j] /= (float)n;
    }
}
""",
        2,
        32,
        [45, 19, real(45), real(19, 45)],
        lambda m, n, o, d: {2: d.mean(0)},
    ),
    case(
        "bias_grad",
        r"""
#define BLOCK 32
__global__ void bias_grad(float *updates, float *delta, int batch, int n, int size)
{
    __shared__ float part[BLOCK];
    int f = blockIdx.x, p = threadIdx.x, i, b;
    float sum = 0;
    for(b = 0; b < batch; ++b)
        for(i = 0; i < size; i += BLOCK)
            sum += (p+i < size) ? delta[p + i + size*(f + n*b)] : 0;
    part[p] = sum;
    __syncthreads();
    if (p == 0) for(i = 0; i < BLOCK; ++i) updates[f] += part[i];
}
""",
        5,
        32,
        [real(5), real(3, 5, 49), 3, 5, 49],
        lambda u, d, *_: {0: u + d.sum((0, 2))},
    ),
    case(
        "max_over_dim",
        r"""
__global__ void max_over_dim(const float* x, float* y, int outer, int dim, int inner) {
    int idx = blockIdx.x * blockDim.x + threadIdx.x;
    if (idx >= outer * inner) return;
    const float* p = x + (idx / inner) * dim * inner + idx % inner;
    float best = p[0];
    for (int d = 1; d < dim; ++d) best = p[d * inner] > best ? p[d * inner] : best;
    y[idx] = best;
}
""",
        2,
        32,
        [real(5, 13, 9), real(5, 9), 5, 13, 9],
        lambda x, *_: {1: x.max(1)},
    ),
    case(
        "count_above",
        r"""
__global__ void count_above(const float *v, int n, float limit, int *count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n && v[i] > limit) atomicAdd(count, 1);
}
""",
        4,
        64,
        [real(231), 231, 0.5, ints(1)],
        lambda v, n, t, c: {3: c + (v > t).sum()},
    ),
    case(
        "peak_level",
        r"""
__global__ void peak_level(const int *samples, int *peak, int n) {
    int best = 0;
    for (int i = threadIdx.x + blockIdx.x * blockDim.x; i < n; i += gridDim.x * blockDim.x)
        best = max(best, abs(samples[i]));
    atomicMax(peak, best);
}
""",
        2,
        32,
        [ints(199, low=-9000, high=9000), ints(1), 199],
        lambda s, p, n: {1: np.maximum(p, abs(s).max())},
    ),
    case(
        "rms_error",
        r"""
#include <math.h>
void rms_error(const float *a, const float *b, int n, float *result)
{
    const float *end = a + n;
    double total = 0.0;
    for (; a != end; ++a, ++b) total += (*a - *b) * (*a - *b);
    *result = (float)sqrt(total / n);
}
""",
        1,
        1,
        [real(91), real(91), 91, real(1)],
        lambda a, b, *_: {3: np.sqrt(((a - b) ** 2).mean())},
    ),
    case(
        "colsum_2d",
        r"""
__global__ void colsum_2d(const float* g, float* out, int rows, int cols) {
  __shared__ float tile[4][17];
  int c = blockIdx.x * 16 + threadIdx.x;
  float s = 0.f;
  if (c < cols) for (int r = threadIdx.y; r < rows; r += blockDim.y) s += g[r * cols + c];
  tile[threadIdx.y][threadIdx.x] = s;
  __syncthreads();
  if (threadIdx.y == 0 && c < cols) {
    for (int y = 1; y < 4; y++) s += tile[y][threadIdx.x];
    out[c] = s;
  }
}
""",
        3,
        (16, 4),
        [real(23, 41), real(41), 23, 41],
        lambda g, *_: {1: g.sum(0)},
    ),
]
