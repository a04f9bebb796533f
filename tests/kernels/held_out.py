"""Further ordinary kernels, kept out of `CASES` to measure a rewrite on kernels it has not met."""

import numpy as np
from scipy.fft import dct
from scipy.special import logsumexp

from .build import (
    Case,
    blocks,
    case,
    cplx,
    f16,
    f64,
    ints,
    pos,
    put,
    real,
    sigmoid,
    slide,
    softmax,
    standardise,
    u8,
    windows,
)


def _lstm(gates, c, h, *_):
    i, f, o = sigmoid(gates[:, :3]).transpose(1, 0, 2)
    c = f * c + i * np.tanh(gates[:, 3])
    return {1: c, 2: o * np.tanh(c)}


def _rmsprop(w, g, cache, n, lr, rho):
    g = np.clip(g, -1, 1)
    cache = rho * cache + (1 - rho) * g * g
    return {0: w - lr * g / (np.sqrt(cache) + 1e-6), 2: cache}


def _layernorm_grad(dx, dy, xhat, w, rstd, c):
    g = dy * w
    return {0: dx + rstd[:, None] * (g - g.mean(1)[:, None] - xhat * (g * xhat).mean(1)[:, None])}


def _potential(atoms, n, grid, w, h, step):
    y, x = np.indices((h, w))[..., None] * step
    distance = np.sqrt((x - atoms[:, 0]) ** 2 + (y - atoms[:, 1]) ** 2 + atoms[:, 2] ** 2)
    return {2: grid + (atoms[:, 3] / distance).sum(-1)}


def _fields(ex, ey, hz, *_):
    curl = np.diff(ex, axis=1)[:-1] + np.diff(ey, axis=0)[:, :-1]
    return {2: put(hz, np.s_[:-1, :-1], hz[:-1, :-1] - 0.7 * curl)}


KERNELS = [
    case(
        "mish_inplace",
        r"""
__device__ float softplus(float x, float limit = 20.f) {
    if (x > limit) return x;
    else if (x < -limit) return expf(x);
    return log1pf(expf(x));
}
__global__ void mish_inplace(float *x, int n) {
    const int i = threadIdx.x + blockIdx.x * blockDim.x;
    if (i < n) x[i] *= tanhf(softplus(x[i]));
}
""",
        3,
        64,
        [real(163), 163],
        lambda x, n: {0: x * np.tanh(np.log1p(np.exp(x)))},
    ),
    case(
        "lstm_pointwise",
        r"""
__forceinline__ __device__ float sigm(float v) { return 1.f / (1.f + expf(-v)); }
__global__ void lstm_pointwise(const float *gates, float *cell, float *hidden, int H, int batch) {
    int id = blockIdx.x * blockDim.x + threadIdx.x;
    if (id >= H * batch) return;
    float g[4];
    for (int k = 0; k < 4; k++) g[k] = gates[(id / H) * 4 * H + k * H + id % H];
    float c = sigm(g[1]) * cell[id] + sigm(g[0]) * tanhf(g[3]);
    cell[id] = c;
    hidden[id] = sigm(g[2]) * tanhf(c);
}
""",
        2,
        64,
        [real(5, 4, 19), real(5, 19), real(5, 19), 19, 5],
        _lstm,
    ),
    case(
        "rmsprop_clipped",
        r"""
#define CLAMP(v, lo, hi) ((v) < (lo) ? (lo) : (v) > (hi) ? (hi) : (v))
__global__ void rmsprop_clipped(float *w, const float *dw, float *cache, int n, float lr, float rho)
{
    int per = (n + gridDim.x * blockDim.x - 1) / (gridDim.x * blockDim.x);
    int start = (blockIdx.x * blockDim.x + threadIdx.x) * per;
    for (int i = start; i < start + per && i < n; i++) {
        float g = CLAMP(dw[i], -1.0f, 1.0f);
        cache[i] = rho * cache[i] + (1 - rho) * g * g;
        w[i] -= lr * g / (sqrtf(cache[i]) + 1e-6f);
    }
}
""",
        2,
        32,
        [real(217), real(217), pos(217), 217, 0.05, 0.9],
        _rmsprop,
    ),
    case(
        "yuyv_to_rgb",
        r"""
__device__ inline unsigned char clip8(int v) { return (unsigned char)min(max(v, 0), 255); }
__global__ void yuyv_to_rgb(const uchar4 *src, unsigned char *rgb, int pairs) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= pairs) return;
    uchar4 m = src[i];
    int u = m.y - 128, v = m.w - 128;
    unsigned char *o = rgb + 6 * i;
    for (int k = 0; k < 2; k++) {
        int y = (k ? m.z : m.x) << 8;
        *o++ = clip8((y + 359 * v) >> 8);
        *o++ = clip8((y - 88 * u - 183 * v) >> 8);
        *o++ = clip8((y + 454 * u) >> 8);
    }
}
""",
        2,
        32,
        [u8(57, 2, 2), u8(57, 6), 57],
        lambda s, *_: {
            1: np.clip(
                s[:, :, :1] + ((s[:, None, :, 1] - 128) @ [[0, -88, 454], [359, -183, 0]] >> 8),
                0,
                255,
            )
        },
    ),
    case(
        "dequant_groups",
        r"""
#include <cuda_fp16.h>
__global__ void dequant_groups(const signed char *q, const half *scale, half *w, int n, int group) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) w[i] = __float2half(q[i] * __half2float(scale[i / group]));
}
""",
        3,
        64,
        [ints(7, 24, dtype=np.int8), f16(7, 1), f16(168), 168, 24],
        lambda q, s, *_: {2: q * s},
    ),
    case(
        "hardswish4",
        r"""
__device__ float hs(float v) { return v * fminf(fmaxf(v + 3.0f, 0.0f), 6.0f) / 6.0f; }
__global__ void hardswish4(const float* __restrict__ x, float* __restrict__ y, int n) {
    int tid = blockIdx.x * blockDim.x + threadIdx.x, step = gridDim.x * blockDim.x;
    for (int i = tid; i < n / 4; i += step) {
        float4 v = reinterpret_cast<const float4*>(x)[i];
        v.x = hs(v.x); v.y = hs(v.y); v.z = hs(v.z); v.w = hs(v.w);
        reinterpret_cast<float4*>(y)[i] = v;
    }
    for (int i = n / 4 * 4 + tid; i < n; i += step) y[i] = hs(x[i]);
}
""",
        2,
        32,
        [real(403), real(403), 403],
        lambda x, *_: {1: x * np.clip(x + 3, 0, 6) / 6},
    ),
    case(
        "nearest_store",
        r"""
typedef struct latLong { float lat; float lng; } LatLong;
__global__ void nearest_store(LatLong *places, float *dist, int count, float lat, float lng)
{
    int id = blockDim.x * (gridDim.x * blockIdx.y + blockIdx.x) + threadIdx.x;
    LatLong *p = places + id;
    if (id < count) {
        float *d = dist + id;
        *d = (float)sqrt((lat - p->lat) * (lat - p->lat) + (lng - p->lng) * (lng - p->lng));
    }
}
""",
        (2, 2),
        32,
        [real(115, 2), real(115), 115, 0.3, -0.6],
        lambda p, d, n, a, b: {1: np.linalg.norm(p - [a, b], axis=1)},
    ),
    case(
        "fm_demod",
        r"""
#include <cuComplex.h>
__global__ void fm_demod(const cuFloatComplex *iq, float *audio, float gain, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i == 0) audio[0] = 0.0f;
    else if (i < n) {
        cuFloatComplex d = cuCmulf(iq[i], cuConjf(iq[i - 1]));
        audio[i] = gain * atan2f(d.y, d.x);
    }
}
""",
        2,
        64,
        [cplx(97), real(97), 0.4, 97],
        lambda z, a, g, n: {1: np.r_[0, g * np.angle(z[1:] * z[:-1].conj())]},
    ),
    case(
        "prelu_nhwc",
        r"""
template <typename scalar_t>
__global__ void prelu_nhwc(const scalar_t* in, const scalar_t* slope, scalar_t* out,
                           long long numel, int channels) {
  const long long i = static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < numel) {
    const scalar_t v = in[i];
    out[i] = v > scalar_t(0) ? v : v * slope[i % channels];
  }
}
template __global__ void prelu_nhwc<double>(const double*, const double*, double*, long long, int);
""",
        3,
        64,
        [f64(25, 7), f64(7), f64(25, 7), np.int64(175), 7],
        lambda x, s, *_: {2: np.where(x > 0, x, x * s)},
    ),
    case(
        "pixel_shuffle",
        r"""
__global__ void pixel_shuffle(const float *in, float *out, int H, int W, int r) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    int c = blockIdx.z;
    if (x >= W * r || y >= H * r) return;
    int plane = c * r * r + (y % r) * r + x % r;
    out[(c * H * r + y) * W * r + x] = in[(plane * H + y / r) * W + x / r];
}
""",
        (2, 2, 3),
        (8, 8),
        [real(3, 2, 2, 5, 7), real(420), 5, 7, 2],
        lambda x, *_: {1: x.transpose(0, 3, 1, 4, 2)},
    ),
    case(
        "rotate90",
        r"""
__global__ void rotate90(const uchar3* src, uchar3* dst, int w, int h) {
    const unsigned x = blockIdx.x * blockDim.x + threadIdx.x;
    const unsigned y = blockIdx.y * blockDim.y + threadIdx.y;
    if (!(x < w && y < h)) return;
    dst[x * h + (h - y - 1)] = src[y * w + x];
}
""",
        (3, 2),
        (8, 8),
        [u8(10, 17, 3), u8(17, 10, 3), 17, 10],
        lambda p, *_: {1: np.rot90(p, -1)},
    ),
    case(
        "swap_halves",
        r"""
#include <cufft.h>
template <class T> __device__ void exchange(T &a, T &b) { T t = a; a = b; b = t; }
__global__ void swap_halves(cufftComplex *spec, int N) {
    cufftComplex *line = spec + blockIdx.y * N;
    int k = threadIdx.x + blockDim.x * blockIdx.x;
    if (k < N / 2) exchange(line[k], line[k + N / 2]);
}
""",
        (2, 3),
        16,
        [cplx(3, 54), 54],
        lambda z, n: {0: np.fft.fftshift(z, 1)},
    ),
    case(
        "append_cache",
        r"""
__global__ void append_cache(float *cache, const float *fresh, int maxLen, int dim, int at, int T) {
    int head = blockIdx.x;
    for (int e = threadIdx.x; e < T * dim; e += blockDim.x)
        cache[(head * maxLen + at + e / dim) * dim + e % dim] = fresh[head * T * dim + e];
}
""",
        3,
        32,
        [real(3, 13, 10), real(3, 4, 10), 13, 10, 6, 4],
        lambda c, f, *_: {0: put(c, np.s_[:, 6:10], f)},
    ),
    case(
        "kronecker",
        r"""
__global__ void kronecker(const double *A, const double *B, double *K, int m, int n, int p, int q) {
    int i = blockIdx.y, j = blockIdx.x, k = threadIdx.y, l = threadIdx.x;
    K[(i * p + k) * (n * q) + j * q + l] = A[i * n + j] * B[k * q + l];
}
""",
        (4, 3),
        (7, 5),
        [f64(3, 4), f64(5, 7), f64(420), 3, 4, 5, 7],
        lambda a, b, *_: {2: np.kron(a, b)},
    ),
    case(
        "gesummv",
        r"""
#define N 27
__global__ void gesummv(float alpha, float beta, float *a, float *b, float *tmp, float *x, float *y)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < N) {
        for (int j = 0; j < N; j++) {
            tmp[i] += a[i * N + j] * x[j];
            y[i] += b[i * N + j] * x[j];
        }
        y[i] = alpha * tmp[i] + beta * y[i];
    }
}
""",
        2,
        16,
        [1.5, 0.25, real(27, 27), real(27, 27), real(27), real(27), real(27)],
        lambda al, be, a, b, t, x, y: {4: t + a @ x, 6: al * (t + a @ x) + be * (y + b @ x)},
    ),
    case(
        "matmul_submatrix",
        r"""
#define BS 4
typedef struct { int stride; float *e; } Matrix;
__device__ float get(const Matrix m, int r, int c) { return m.e[r * m.stride + c]; }
__device__ Matrix tileOf(Matrix m, int r, int c) {
    Matrix t; t.stride = m.stride; t.e = &m.e[m.stride * BS * r + BS * c]; return t;
}
__global__ void matmul_submatrix(float *a, float *b, float *c, int inner, int width) {
    Matrix A = {inner, a}, B = {width, b}, C = {width, c};
    int r = threadIdx.y, k = threadIdx.x;
    float v = 0;
    for (int m = 0; m < inner / BS; ++m) {
        __shared__ float sa[BS][BS], sb[BS][BS];
        sa[r][k] = get(tileOf(A, blockIdx.y, m), r, k);
        sb[r][k] = get(tileOf(B, m, blockIdx.x), r, k);
        __syncthreads();
        for (int e = 0; e < BS; ++e) v += sa[r][e] * sb[e][k];
        __syncthreads();
    }
    tileOf(C, blockIdx.y, blockIdx.x).e[r * width + k] = v;
}
""",
        (5, 3),
        (4, 4),
        [real(12, 28), real(28, 20), real(12, 20), 28, 20],
        lambda a, b, *_: {2: a @ b},
    ),
    case(
        "matmul_coarse",
        r"""
#define T 8
#define COARSE 2
__global__ void matmul_coarse(float *M, float *N, float *P, int h, int d, int w) {
  __shared__ float Ms[T][T], Ns[T][T];
  int tx = threadIdx.x, ty = threadIdx.y, row = blockIdx.y * T + ty;
  int col0 = blockIdx.x * T * COARSE + tx;
  float acc[COARSE];
  for (int c = 0; c < COARSE; ++c) acc[c] = 0.0f;
  for (int p = 0; p < (d - 1) / T + 1; ++p) {
    Ms[ty][tx] = (row < h && p * T + tx < d) ? M[row * d + p * T + tx] : 0.0f;
    for (int c = 0; c < COARSE; ++c) {
      int col = col0 + c * T;
      Ns[ty][tx] = (p * T + ty < d && col < w) ? N[(p * T + ty) * w + col] : 0.0f;
      __syncthreads();
      for (int k = 0; k < T; ++k) acc[c] += Ms[ty][k] * Ns[k][tx];
      __syncthreads();
    }
  }
  for (int c = 0; c < COARSE; ++c)
    if (row < h && col0 + c * T < w) P[row * w + col0 + c * T] = acc[c];
}
""",
        (2, 2),
        (8, 8),
        [real(13, 19), real(19, 27), real(13, 27), 13, 19, 27],
        lambda a, b, *_: {2: a @ b},
    ),
    case(
        "dense_weight_step",
        r"""
__global__ void dense_weight_step(float* dZ, float* A, float* W, int batch, int nin, int nout,
                                  float rate) {
    int col = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    float dW = 0.0f;
    if (row < nout && col < nin) {
        for (int b = 0; b < batch; b++) dW += dZ[b * nout + row] * A[b * nin + col];
        W[row * nin + col] = W[row * nin + col] - rate * (dW / batch);
    }
}
""",
        (3, 2),
        (8, 8),
        [real(14, 9), real(14, 21), real(9, 21), 14, 21, 9, 0.5],
        lambda g, a, w, n, i, o, r: {2: w - r * g.T @ a / n},
    ),
    case(
        "neuron_per_block",
        r"""
__global__ void neuron_per_block(const float *W, const float *x, const float *b, float *y, int n) {
    extern __shared__ float acc[];
    const unsigned t = threadIdx.x;
    acc[t] = 0;
    for (unsigned k = t; k < n; k += blockDim.x) acc[t] += W[blockIdx.x * n + k] * x[k];
    for (unsigned s = blockDim.x >> 1; s >= 1; s >>= 1) {
        __syncthreads();
        if (t < s) acc[t] += acc[t + s];
    }
    if (t == 0) y[blockIdx.x] = 1.0 / (1.0 + exp(-(acc[0] + b[blockIdx.x])));
}
""",
        9,
        32,
        [real(9, 70), real(70), real(9), real(9), 70],
        lambda w, x, b, *_: {3: sigmoid(w @ x + b)},
        shared_bytes=128,
    ),
    case(
        "visibilities",
        r"""
__global__ void visibilities(const float2 *v, float2 *R, int nAnt, int nTime) {
    int a = threadIdx.x, b = threadIdx.y, f = blockIdx.x;
    float re = 0, im = 0;
    for (int t = 0; t < nTime; ++t) {
        float2 p = v[(t * gridDim.x + f) * nAnt + a], q = v[(t * gridDim.x + f) * nAnt + b];
        re += p.x * q.x + p.y * q.y;
        im += p.y * q.x - p.x * q.y;
    }
    R[(f * nAnt + a) * nAnt + b] = make_float2(re / nTime, im / nTime);
}
""",
        3,
        (6, 6),
        [cplx(17, 3, 6), cplx(108), 6, 17],
        lambda v, r, a, n: {1: np.einsum("tfa,tfb->fab", v, v.conj()) / n},
    ),
    case(
        "doitgen",
        r"""
void doitgen(int nr, int nq, int np, double *A, const double *C4)
{
    double sum[32];
    for (int r = 0; r < nr; r++)
        for (int q = 0; q < nq; q++) {
            for (int p = 0; p < np; p++) {
                sum[p] = 0.0;
                for (int s = 0; s < np; s++) sum[p] += A[(r * nq + q) * np + s] * C4[s * np + p];
            }
            for (int p = 0; p < np; p++) A[(r * nq + q) * np + p] = sum[p];
        }
}
""",
        1,
        1,
        [3, 5, 9, f64(3, 5, 9), f64(9, 9)],
        lambda r, q, p, a, c: {3: a @ c},
    ),
    case(
        "gemm_int8_requant",
        r"""
#include <stdint.h>
__global__ void gemm_int8_requant(const int8_t *X, const int8_t *W, const float *scale, float *Y,
                                  int M, int N, int K) {
    for (int m = blockIdx.y; m < M; m += gridDim.y)
        for (int n = blockIdx.x * blockDim.x + threadIdx.x; n < N; n += gridDim.x * blockDim.x) {
            int32_t acc = 0;
            for (int k = 0; k < K; ++k) acc += (int32_t)X[m * K + k] * (int32_t)W[n * K + k];
            Y[m * N + n] = acc * scale[n];
        }
}
""",
        (2, 3),
        8,
        [ints(7, 18, dtype=np.int8), ints(21, 18, dtype=np.int8), pos(21), real(7, 21), 7, 21, 18],
        lambda x, w, s, *_: {3: x @ w.T * s},
    ),
    case(
        "coulomb_slice",
        r"""
__global__ void coulomb_slice(const float *atoms, int natoms, float *energy, int w, int h, float d)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x, j = blockIdx.y * blockDim.y + threadIdx.y;
    if (i >= w || j >= h) return;
    float x = d * (float)i, y = d * (float)j, e = 0.0f;
    for (int n = 0; n < natoms * 4; n += 4) {
        float dx = x - atoms[n], dy = y - atoms[n + 1], dz = atoms[n + 2];
        e += atoms[n + 3] / sqrtf(dx * dx + dy * dy + dz * dz);
    }
    energy[j * w + i] += e;
}
""",
        (2, 2),
        (8, 4),
        [pos(19, 4), 19, real(7, 11), 11, 7, 0.1],
        _potential,
    ),
    case(
        "transform_points",
        r"""
__global__ void transform_points(const float *M, const float3 *in, float3 *out, int n) {
    __shared__ float m[12];
    if (threadIdx.x < 12) m[threadIdx.x] = M[threadIdx.x];
    __syncthreads();
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float3 p = in[i];
    out[i].x = m[0] * p.x + m[1] * p.y + m[2] * p.z + m[3];
    out[i].y = m[4] * p.x + m[5] * p.y + m[6] * p.z + m[7];
    out[i].z = m[8] * p.x + m[9] * p.y + m[10] * p.z + m[11];
}
""",
        3,
        32,
        [real(3, 4), real(79, 3), real(79, 3), 79],
        lambda m, p, *_: {2: p @ m[:, :3].T + m[:, 3]},
    ),
    case(
        "kl_divergence",
        r"""
__global__ void kl_divergence(const float* p, const float* q, float* loss, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float v = 0.0f;
    if (i < n) v = p[i] * (logf(p[i]) - logf(q[i]));
    for (int o = 16; o; o >>= 1) v += __shfl_down_sync(0xffffffff, v, o);
    if ((threadIdx.x & (warpSize - 1)) == 0) atomicAdd(loss, v);
}
""",
        3,
        64,
        [pos(167), pos(167), real(1), 167],
        lambda p, q, s, n: {2: s + (p * np.log(p / q)).sum()},
    ),
    case(
        "residual_inf_norm",
        r"""
__global__ void residual_inf_norm(const double *now, const double *old, double *worst, int n) {
    __shared__ double s[64];
    int t = threadIdx.x, at = 2 * blockIdx.x * blockDim.x + t;
    s[t] = at < n ? fabs(now[at] - old[at]) : 0.0;
    s[t + 32] = at + 32 < n ? fabs(now[at + 32] - old[at + 32]) : 0.0;
    for (int stride = blockDim.x; stride >= 1; stride >>= 1) {
        __syncthreads();
        if (t < stride) s[t] = fmax(s[t], s[t + stride]);
    }
    if (t == 0) worst[blockIdx.x] = s[0];
}
""",
        3,
        32,
        [f64(171), f64(171), f64(3), 171],
        lambda a, b, *_: {2: blocks(abs(a - b), 64).max(1)},
    ),
    case(
        "midpoint_pi",
        r"""
__global__ void midpoint_pi(double *sum, int nbin, double step, int nthreads, int nblocks) {
    int idx = blockIdx.x * blockDim.x + threadIdx.x;
    for (int i = idx; i < nbin; i += nthreads * nblocks) {
        double x = (i + 0.5) * step;
        sum[idx] += 4.0 / (1.0 + x * x);
    }
}
""",
        3,
        16,
        [f64(48), 500, np.float64(0.002), 16, 3],
        lambda s, n, h, *_: {0: s + blocks(4 / (1 + ((np.arange(n) + 0.5) * h) ** 2), 48).sum(0)},
    ),
    case(
        "column_std",
        r"""
#define EPS 0.005f
__global__ void column_std(int m, int n, float *mean, float *sd, float *data) {
    int j = blockIdx.x * blockDim.x + threadIdx.x;
    if (j < m) {
        sd[j] = 0.0;
        for (int i = 0; i < n; i++) sd[j] += (data[i*m + j] - mean[j]) * (data[i*m + j] - mean[j]);
        sd[j] /= n;
        sd[j] = sqrt(sd[j]);
        if (sd[j] <= EPS) sd[j] = 1.0;
    }
}
""",
        2,
        16,
        [25, 14, real(25), real(25), real(14, 25)],
        lambda m, n, u, s, d: {3: np.sqrt(((d - u) ** 2).mean(0))},
    ),
    case(
        "soft_cross_entropy",
        r"""
__global__ void soft_cross_entropy(const float *z, const float *y, float *loss, int B, int V) {
    int b = blockIdx.x * blockDim.x + threadIdx.x;
    if (b >= B) return;
    z += b * V; y += b * V;
    float top = z[0], sum = 0, l = 0;
    for (int v = 1; v < V; v++) top = fmaxf(top, z[v]);
    for (int v = 0; v < V; v++) sum += expf(z[v] - top);
    for (int v = 0; v < V; v++) l -= y[v] * (z[v] - top - logf(sum));
    loss[b] = l;
}
""",
        2,
        8,
        [real(13, 21), pos(13, 21), real(13), 13, 21],
        lambda z, y, *_: {2: (y * (logsumexp(z, 1)[:, None] - z)).sum(1)},
    ),
    case(
        "masked_softmax",
        r"""
__global__ void masked_softmax(float *s, const int *keep, int n, float temperature) {
    __shared__ float e[64], total;
    int j = threadIdx.x;
    if (j < n) e[j] = expf(s[blockIdx.x * n + j] / temperature + (keep[j] ? 0.0f : -20.0f));
    __syncthreads();
    if (j == 0) {
        total = 0;
        for (int k = 0; k < n; k++) total += e[k];
    }
    __syncthreads();
    if (j < n) s[blockIdx.x * n + j] = e[j] / total;
}
""",
        5,
        64,
        [real(5, 43), ints(43, low=0, high=2), 43, 0.8],
        lambda s, k, n, t: {0: softmax(s / t - 20 * (k == 0))},
    ),
    case(
        "layernorm_grad",
        r"""
__device__ float wsum(float v) {
  for (int m = 16; m > 0; m /= 2) v += __shfl_xor_sync(0xFFFFFFFF, v, m);
  return v;
}
__global__ void layernorm_grad(float* dx, const float* dy, const float* xhat, const float* w,
                               const float* rstd, int C) {
  int row = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
  float a = 0, b = 0;
  for (int i = lane; i < C; i += 32) {
    float g = dy[row * C + i] * w[i];
    a += g; b += g * xhat[row * C + i];
  }
  a = wsum(a) / C; b = wsum(b) / C;
  for (int i = lane; i < C; i += 32)
    dx[row * C + i] += rstd[row] * (dy[row * C + i] * w[i] - a - xhat[row * C + i] * b);
}
""",
        3,
        64,
        [real(6, 45), real(6, 45), real(6, 45), real(45), pos(6), 45],
        _layernorm_grad,
    ),
    case(
        "group_norm",
        r"""
__global__ void group_norm(const float* x, const float* gamma, const float* beta, float* y,
                           int C, int S, int G) {
    int n = blockIdx.x, g = threadIdx.x, per = C / G;
    float s = 0, ss = 0;
    for (int c = g * per; c < (g + 1) * per; c++)
        for (int i = 0; i < S; i++) { float v = x[(n * C + c) * S + i]; s += v; ss += v * v; }
    float mean = s / (per * S), inv = rsqrtf(ss / (per * S) - mean * mean + 1e-5f);
    for (int c = g * per; c < (g + 1) * per; c++)
        for (int i = 0; i < S; i++)
            y[(n * C + c) * S + i] = (x[(n * C + c) * S + i] - mean) * inv * gamma[c] + beta[c];
}
""",
        2,
        3,
        [real(2, 3, 4, 11), real(3, 4, 1), real(3, 4, 1), real(264), 12, 11, 3],
        lambda x, g, b, *_: {3: standardise(x, 1e-5, (2, 3)) * g + b},
    ),
    case(
        "gauss_columns",
        r"""
__constant__ float taps[5] = {0.0625f, 0.25f, 0.375f, 0.25f, 0.0625f};
__global__ void gauss_columns(float *dst, const float *src, int w, int h) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= w || y >= h) return;
    float s = 0;
    for (int k = -2; k <= 2; k++) {
        int d = y + k;
        if (d < 0) d = 0;
        if (d >= h) d = h - 1;
        s += src[d * w + x] * taps[2 - k];
    }
    dst[y * w + x] = s;
}
""",
        (2, 3),
        (8, 4),
        [real(11, 14), real(11, 14), 14, 11],
        lambda d, s, *_: {0: slide(s.T, np.array([1, 4, 6, 4, 1]) / 16, 2, "edge").T},
    ),
    case(
        "conv_filter_grad",
        r"""
__global__ void conv_filter_grad(const float *x, const float *dy, float *dw, int B, int H, int W) {
    int K = blockDim.x, OH = H - K + 1, OW = W - K + 1;
    int m = blockIdx.x, c = blockIdx.y, p = threadIdx.y, q = threadIdx.x;
    float g = 0.f;
    for (int b = 0; b < B; b++)
        for (int h = 0; h < OH; h++)
            for (int w = 0; w < OW; w++)
                g += x[((b * gridDim.y + c) * H + h + p) * W + w + q]
                   * dy[((b * gridDim.x + m) * OH + h) * OW + w];
    dw[((m * gridDim.y + c) * K + p) * K + q] = g;
}
""",
        (5, 4),
        (3, 3),
        [real(2, 4, 8, 9), real(2, 5, 6, 7), real(180), 2, 8, 9],
        lambda x, g, *_: {2: np.einsum("bchwpq,bmhw->mcpq", windows(x, 3, 3), g)},
    ),
    case(
        "update_hz",
        r"""
__global__ void update_hz(float *ex, float *ey, float *hz, int nx, int ny) {
    int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y;
    if ((i < nx - 1) && (j < ny - 1))
        hz[i*ny + j] = hz[i*ny + j] - 0.7f * (ex[i*ny + (j+1)] - ex[i*ny + j]
                                              + ey[(i+1)*ny + j] - ey[i*ny + j]);
}
""",
        (3, 3),
        (8, 4),
        [real(11, 18), real(11, 18), real(11, 18), 11, 18],
        _fields,
    ),
    case(
        "template_ssd",
        r"""
__global__ void template_ssd(const unsigned char *img, const unsigned char *tpl, int *score,
                             int W, int H, int tw, int th) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x + tw > W || y + th > H) return;
    int ssd = 0;
    for (int k = 0; k < tw * th; k++) {
        int d = img[(y + k / tw) * W + x + k % tw] - tpl[k];
        ssd += d * d;
    }
    score[y * (W - tw + 1) + x] = ssd;
}
""",
        (2, 2),
        (8, 8),
        [u8(12, 17), u8(3, 4), ints(10, 14), 17, 12, 4, 3],
        lambda p, t, *_: {2: ((windows(p, 3, 4) - t) ** 2).sum((2, 3))},
    ),
    case(
        "erode3",
        r"""
__global__ void erode3(const unsigned char *src, unsigned char *dst, int width, int height) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (y >= height || x >= width) return;
    int least = 255;
    for (int i = max(y - 1, 0); i <= min(height - 1, y + 1); i++)
        for (int j = max(x - 1, 0); j <= min(width - 1, x + 1); j++)
            least = min(least, (int)src[i * width + j]);
    dst[y * width + x] = least;
}
""",
        (2, 2),
        (8, 8),
        [u8(9, 15), u8(9, 15), 15, 9],
        lambda p, *_: {1: windows(np.pad(p, 1, "edge"), 3, 3).min((2, 3))},
    ),
    case(
        "polyphase_front",
        r"""
__global__ void polyphase_front(const float2 *in, float2 *out, const float *coeff, int nTaps) {
    int nChan = blockDim.x, at = blockIdx.x * nChan + threadIdx.x;
    float2 acc; acc.x = acc.y = 0.0f;
    for (int t = 0; t < nTaps; t++) {
        float c = coeff[t * nChan + threadIdx.x];
        acc.x += c * in[at + t * nChan].x;
        acc.y += c * in[at + t * nChan].y;
    }
    out[at] = acc;
}
""",
        7,
        12,
        [cplx(10, 12), cplx(7, 12), real(4, 12), 4],
        lambda x, o, c, n: {1: np.einsum("cst,tc->sc", windows(x.T, 4), c)},
    ),
    case(
        "dft_image",
        r"""
__global__ void dft_image(const float *img, float *re, float *im, int W, int H) {
    int u = blockIdx.x * blockDim.x + threadIdx.x, v = blockIdx.y * blockDim.y + threadIdx.y;
    if (u >= W || v >= H) return;
    const double TWO_PI = 2.0 * acos(-1.0);
    double a = 0, b = 0;
    for (int y = 0; y < H; y++)
        for (int x = 0; x < W; x++) {
            double th = TWO_PI * ((double)u * x / W + (double)v * y / H);
            a += img[y * W + x] * cos(th);
            b += img[y * W + x] * -sin(th);
        }
    re[v * W + u] = a; im[v * W + u] = b;
}
""",
        (2, 2),
        (8, 4),
        [real(6, 10), real(60), real(60), 10, 6],
        lambda x, *_: {1: np.fft.fft2(x).real, 2: np.fft.fft2(x).imag},
    ),
    case(
        "dct_rows",
        r"""
__global__ void dct_rows(const float *x, float *X, int N) {
    extern __shared__ float row[];
    int k = threadIdx.x;
    row[k] = x[blockIdx.x * N + k];
    __syncthreads();
    float s = 0.0f;
    for (int n = 0; n < N; ++n) s += row[n] * cosf(3.14159265f * (n + 0.5f) * k / N);
    X[blockIdx.x * N + k] = s * (k == 0 ? sqrtf(1.0f / N) : sqrtf(2.0f / N));
}
""",
        5,
        14,
        [real(5, 14), real(5, 14), 14],
        lambda x, *_: {1: dct(x, norm="ortho")},
        shared_bytes=56,
    ),
]

HELD_OUT: dict[str, Case] = {kernel.name: kernel for kernel in KERNELS}
