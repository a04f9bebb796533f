"""Softmax and normalisation: several passes over a row, each using the one before."""

import numpy as np

from .build import case, pos, real, softmax, standardise

KERNELS = [
    case(
        "softmax_serial",
        r"""
__global__ void softmax_serial(float* out, const float* inp, int N, int C) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < N) {
        const float* x = inp + i * C;
        float* y = out + i * C;
        float top = -INFINITY;
        for (int j = 0; j < C; j++) if (x[j] > top) top = x[j];
        double sum = 0.0;
        for (int j = 0; j < C; j++) { y[j] = expf(x[j] - top); sum += y[j]; }
        for (int j = 0; j < C; j++) y[j] /= (float)sum;
    }
}
""",
        2,
        8,
        [real(13, 29), real(13, 29), 13, 29],
        lambda o, x, *_: {0: softmax(x)},
    ),
    case(
        "softmax_block",
        r"""
__global__ void softmax_block(float* scores, int width) {
    extern __shared__ float red[];
    float* row = scores + blockIdx.x * width;
    int t = threadIdx.x;
    float m = -1e30f;
    for (int j = t; j < width; j += blockDim.x) m = fmaxf(m, row[j]);
    red[t] = m;
    __syncthreads();
    for (int s = blockDim.x / 2; s > 0; s >>= 1) {
        if (t < s) red[t] = fmaxf(red[t], red[t + s]);
        __syncthreads();
    }
    m = red[0];
    __syncthreads();
    float z = 0;
    for (int j = t; j < width; j += blockDim.x) z += (row[j] = __expf(row[j] - m));
    red[t] = z;
    __syncthreads();
    for (int s = blockDim.x / 2; s > 0; s >>= 1) {
        if (t < s) red[t] += red[t + s];
        __syncthreads();
    }
    for (int j = t; j < width; j += blockDim.x) row[j] /= red[0];
}
""",
        5,
        32,
        [real(5, 77), 77],
        lambda x, w: {0: softmax(x)},
        shared_bytes=128,
    ),
    case(
        "softmax_online",
        r"""
__global__ void softmax_online(const float* X, float* P, int M, int N) {
    int r = blockDim.x * blockIdx.x + threadIdx.x;
    if (r >= M) return;
    float m = -INFINITY, norm = 0.0f;
    for (int c = 0; c < N; c++) {
        float next = fmaxf(m, X[r * N + c]);
        norm = norm * expf(m - next) + expf(X[r * N + c] - next);
        m = next;
    }
    for (int c = 0; c < N; c++) P[r * N + c] = expf(X[r * N + c] - m) / norm;
}
""",
        2,
        8,
        [real(11, 23), real(11, 23), 11, 23],
        lambda x, *_: {1: softmax(x)},
    ),
    case(
        "log_softmax_channels",
        r"""
#include <cfloat>
__global__ void log_softmax_channels(const float* x, float* y, int num, int ch, int spatial) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= num * spatial) return;
  int n = index / spatial, s = index - n * spatial;
  float m = -FLT_MAX, z = 0;
  for (int c = 0; c < ch; ++c) m = max(m, x[(n * ch + c) * spatial + s]);
  for (int c = 0; c < ch; ++c) z += exp(x[(n * ch + c) * spatial + s] - m);
  const float lse = m + log(z);
  for (int c = 0; c < ch; ++c) y[(n * ch + c) * spatial + s] = x[(n * ch + c) * spatial + s] - lse;
}
""",
        2,
        32,
        [real(3, 7, 15), real(3, 7, 15), 3, 7, 15],
        lambda x, *_: {1: np.log(softmax(x, 1))},
    ),
    case(
        "softmax_grad",
        r"""
__global__ void softmax_grad(float* dx, const float* dy, const float* y, int n) {
  int off = blockIdx.x * n;
  float dot = 0;
  for (int j = threadIdx.x; j < n; j += 32) dot += dy[off + j] * y[off + j];
  for (int d = 16; d >= 1; d >>= 1) dot += __shfl_down_sync(0xFFFFFFFFu, dot, d);
  dot = __shfl_sync(0xFFFFFFFFu, dot, 0);
  for (int j = threadIdx.x; j < n; j += 32) dx[off + j] = y[off + j] * (dy[off + j] - dot);
}
""",
        6,
        32,
        [real(6, 51), real(6, 51), pos(6, 51), 51],
        lambda d, g, y, n: {0: y * (g - (g * y).sum(1, keepdims=True))},
    ),
    case(
        "layernorm_rows",
        r"""
__global__ void layernorm_rows(float* out, float* mean, float* rstd, const float* inp,
                               const float* weight, const float* bias, int N, int C) {
    int r = blockIdx.x * blockDim.x + threadIdx.x;
    if (r >= N) return;
    const float* x = inp + r * C;
    float m = 0.0f, v = 0.0f;
    for (int i = 0; i < C; i++) m += x[i];
    m = m / C;
    for (int i = 0; i < C; i++) { float d = x[i] - m; v += d * d; }
    float s = 1.0f / sqrtf(v / C + 1e-5f);
    for (int i = 0; i < C; i++) out[r * C + i] = s * (x[i] - m) * weight[i] + bias[i];
    mean[r] = m;
    rstd[r] = s;
}
""",
        2,
        8,
        [real(11, 26), real(11), real(11), real(11, 26), real(26), real(26), 11, 26],
        lambda o, m, s, x, w, b, *_: {
            0: standardise(x, 1e-5) * w + b,
            1: x.mean(1),
            2: (x.var(1) + 1e-5) ** -0.5,
        },
    ),
    case(
        "instance_norm",
        r"""
__global__ void instance_norm(const float* x, float* y, int hw, float eps) {
  __shared__ float s1[64], s2[64], mu, inv;
  x += blockIdx.x * hw; y += blockIdx.x * hw;
  const int t = threadIdx.x;
  s1[t] = s2[t] = 0.f;
  for (int i = t; i < hw; i += 64) { s1[t] += x[i]; s2[t] += x[i] * x[i]; }
  __syncthreads();
  for (int k = 32; k > 0; k /= 2) {
    if (t < k) { s1[t] += s1[t + k]; s2[t] += s2[t + k]; }
    __syncthreads();
  }
  if (t == 0) { mu = s1[0] / hw; inv = rsqrtf(s2[0] / hw - mu * mu + eps); }
  __syncthreads();
  for (int i = t; i < hw; i += 64) y[i] = (x[i] - mu) * inv;
}
""",
        6,
        64,
        [real(6, 143), real(6, 143), 143, 1e-3],
        lambda x, y, n, e: {1: standardise(x, e)},
    ),
    case(
        "rmsnorm_block",
        r"""
template <typename T> __device__ T warp_all(T v) {
#pragma unroll
  for (int m = 16; m > 0; m >>= 1) v += __shfl_xor_sync(0xffffffff, v, m, 32);
  return v;
}
__global__ void rmsnorm_block(float* o, const float* x, const float* g, int dim, float eps) {
  __shared__ float warps[32];
  float ss = 0.0f;
  for (int j = threadIdx.x; j < dim; j += blockDim.x) {
    const float v = x[blockIdx.x * dim + j];
    ss += v * v;
  }
  ss = warp_all(ss);
  const int lane = threadIdx.x & 0x1f;
  if (lane == 0) warps[threadIdx.x >> 5] = ss;
  __syncthreads();
  ss = warp_all(lane < (blockDim.x >> 5) ? warps[lane] : 0.0f);
  const float k = rsqrtf(ss / dim + eps);
  for (int j = threadIdx.x; j < dim; j += blockDim.x)
    o[blockIdx.x * dim + j] = g[j] * k * x[blockIdx.x * dim + j];
}
""",
        5,
        64,
        [real(5, 150), real(5, 150), real(150), 150, 1e-5],
        lambda o, x, g, d, e: {0: g * x / np.sqrt((x * x).mean(1, keepdims=True) + e)},
    ),
    case(
        "batchnorm_train",
        r"""
__global__ void batchnorm_train(float *x, float *running, float momentum, int B, int F, int S) {
    int f = blockIdx.x * blockDim.x + threadIdx.x;
    if (f >= F) return;
    float mean = 0, var = 0;
    for (int i = 0; i < B * S; i++) mean += x[(i / S * F + f) * S + i % S];
    mean *= 1.f / (B * S);
    for (int b = 0; b < B; b++)
        for (int s = 0; s < S; s++) var += powf(x[(b * F + f) * S + s] - mean, 2);
    var /= B * S;
    running[f] = (1 - momentum) * running[f] + momentum * mean;
    for (int b = 0; b < B; b++)
        for (int s = 0; s < S; s++) {
            float &v = x[(b * F + f) * S + s];
            v = (v - mean) / sqrtf(var + .00001f);
        }
}
""",
        2,
        4,
        [real(3, 7, 10), real(7), 0.1, 3, 7, 10],
        lambda x, r, m, *_: {0: standardise(x, 1e-5, (0, 2)), 1: (1 - m) * r + m * x.mean((0, 2))},
    ),
    case(
        "l2_normalize",
        r"""
__global__ void l2_normalize(float *feat, int dim) {
    __shared__ float total;
    if (threadIdx.x == 0) total = 0;
    __syncthreads();
    float v = threadIdx.x < dim ? feat[blockIdx.x * dim + threadIdx.x] : 0;
    atomicAdd(&total, v * v);
    __syncthreads();
    if (threadIdx.x < dim) feat[blockIdx.x * dim + threadIdx.x] = v / fmaxf(sqrtf(total), 1e-12f);
}
""",
        7,
        64,
        [real(7, 50), 50],
        lambda x, d: {0: x / np.linalg.norm(x, axis=1, keepdims=True)},
    ),
]
