"""Model-written kernels in the style of llm.c."""

import numpy as np

from .build import (
    case,
    f16,
    instance,
    ints,
    pos,
    real,
    softmax,
    standardise,
)


def _norm_backward(dx, dw, db, dy, x, w, mean, rstd, *_):
    xhat, g = (x - mean) * rstd, dy * w
    change = g - g.mean(1, keepdims=True) - xhat * (g * xhat).mean(1, keepdims=True)
    return {0: dx + change * rstd, 1: dw + (dy * xhat).sum(0), 2: db + dy.sum(0)}


def _causal(x):
    return softmax(np.where(np.tri(x.shape[-1], dtype=bool), x, -np.inf))


def _scores(out, qkv, b, t, c, heads):
    scores = np.einsum("bthd,bshd->bhts", qkv[:, :, 0], qkv[:, :, 1]) / np.sqrt(c // heads)
    return {0: np.where(np.tri(t, dtype=bool), scores, -np.inf)}


def _gelu_backward(dy, x, n):
    scale = np.sqrt(2 / np.pi)
    tanh = np.tanh(scale * (x + 0.044715 * x**3))
    return {0: dy * (1 + tanh + x * (1 - tanh**2) * scale * (1 + 3 * 0.044715 * x * x)) / 2}


def _adamw(p, g, m, v, n, rate, beta1, beta2, t, eps, decay):
    m, v = beta1 * m + (1 - beta1) * g, beta2 * v + (1 - beta2) * g * g
    step = m / (1 - beta1**t) / (np.sqrt(v / (1 - beta2**t)) + eps)
    return {0: p - rate * (step + decay * p), 2: m, 3: v}


KERNELS = [
    case(
        "layernorm_by_warp",
        r"""
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
namespace cg = cooperative_groups;
__global__ void layernorm_by_warp(float *__restrict__ out, float *__restrict__ mean,
                                  float *__restrict__ rstd, const float *__restrict__ inp,
                                  const float *weight, const float *bias, int N, int C) {
    cg::thread_block block = cg::this_thread_block();
    cg::thread_block_tile<32> warp = cg::tiled_partition<32>(block);
    int row = blockIdx.x * warp.meta_group_size() + warp.meta_group_rank();
    if (row >= N) { return; }
    const float *x = inp + row * C;
    float sum = 0.0f;
    for (int i = warp.thread_rank(); i < C; i += warp.size()) sum += x[i];
    float m = cg::reduce(warp, sum, cg::plus<float>{}) / C;
    if (warp.thread_rank() == 0 && mean != nullptr) __stcs(mean + row, m);
    sum = 0.0f;
    for (int i = warp.thread_rank(); i < C; i += warp.size()) { float d = x[i] - m; sum += d * d; }
    sum = cg::reduce(warp, sum, cg::plus<float>{});
    float s = rsqrtf(sum / C + 1e-5f);
    if (warp.thread_rank() == 0 && rstd != nullptr) __stcs(rstd + row, s);
    float *o = out + row * C;
    for (int c = warp.thread_rank(); c < C; c += warp.size())
        __stcs(o + c, s * (__ldcs(x + c) - m) * weight[c] + bias[c]);
}
""",
        2,
        128,
        [real(7, 2101), real(7), real(7), real(7, 2101), real(2101), real(2101), 7, 2101],
        lambda out, m, s, x, w, b, *_: {
            0: standardise(x, 1e-5) * w + b,
            1: x.mean(1),
            2: (x.var(1) + 1e-5) ** -0.5,
        },
    ),
    case(
        "layernorm_backward_atomic",
        r"""
__global__ void layernorm_backward_atomic(float *dinp, float *dweight, float *dbias,
        const float *dout, const float *inp, const float *weight, const float *mean,
        const float *rstd, int B, int T, int C) {
    int idx = blockIdx.x * blockDim.x + threadIdx.x;
    if (idx >= B * T) return;
    int b = idx / T, t = idx % T;
    const float *dy = dout + b * T * C + t * C;
    const float *x = inp + b * T * C + t * C;
    float *dx = dinp + b * T * C + t * C;
    const float mu = mean[b * T + t], r = rstd[b * T + t];
    float plain = 0.0f, weighted = 0.0f;
    for (int i = 0; i < C; i++) {
        float g = weight[i] * dy[i];
        plain += g;
        weighted += g * ((x[i] - mu) * r);
    }
    plain = plain / C;
    weighted = weighted / C;
    for (int i = 0; i < C; i++) {
        float norm = (x[i] - mu) * r;
        atomicAdd(&dbias[i], dy[i]);
        atomicAdd(&dweight[i], norm * dy[i]);
        float v = 0.0f;
        v += weight[i] * dy[i];
        v -= plain;
        v -= norm * weighted;
        v *= r;
        dx[i] += v;
    }
}
""",
        2,
        32,
        [
            *(real(39, 77), real(77), real(77), real(39, 77), real(39, 77), real(77)),
            *(real(39, 1), pos(39, 1), 3, 13, 77),
        ],
        _norm_backward,
    ),
    case(
        "softmax_warps_then_serial",
        r"""
__device__ float warpMax(float v) {
    for (int d = 16; d > 0; d /= 2) v = fmaxf(v, __shfl_down_sync(0xFFFFFFFF, v, d));
    return v;
}
__device__ float warpSum(float v) {
    for (int d = 16; d > 0; d /= 2) v += __shfl_down_sync(0xFFFFFFFF, v, d);
    return v;
}
__global__ void softmax_warps_then_serial(float *out, const float *inp, int N, int C) {
    extern __shared__ float shared[];
    int row = blockIdx.x, tid = threadIdx.x;
    int warp = threadIdx.x / 32, lane = threadIdx.x % 32, warps = blockDim.x / 32;
    float *tops = shared, *sums = &shared[warps];
    const float *x = inp + row * C;
    float top = -INFINITY;
    for (int i = tid; i < C; i += blockDim.x) top = fmaxf(top, x[i]);
    top = warpMax(top);
    if (lane == 0) tops[warp] = top;
    __syncthreads();
    if (tid == 0) {
        float v = tops[tid];
        for (int i = 1; i < warps; i++) v = fmaxf(v, tops[i]);
        tops[0] = v;
    }
    __syncthreads();
    float offset = tops[0];
    for (int i = tid; i < C; i += blockDim.x) out[row * C + i] = expf(x[i] - offset);
    x = out + row * C;
    float sum = 0.0f;
    for (int i = tid; i < C; i += blockDim.x) sum += x[i];
    sum = warpSum(sum);
    if (lane == 0) sums[warp] = sum;
    __syncthreads();
    if (tid == 0) {
        float v = sums[tid];
        for (int i = 1; i < warps; ++i) v += sums[i];
        sums[0] = v;
    }
    __syncthreads();
    for (int i = tid; i < C; i += blockDim.x) out[row * C + i] = x[i] / sums[0];
}
""",
        3,
        96,
        [real(3, 6301), real(3, 6301), 3, 6301],
        lambda out, x, *_: {0: softmax(x)},
        shared_bytes=24,
    ),
    case(
        "softmax_causal_online",
        r"""
#include <float.h>
__global__ void softmax_causal_online(float *out, float scale, const float *inp, int N, int T) {
    int lane = threadIdx.x & 31;
    int idx = (gridDim.x - blockIdx.x - 1) * (blockDim.x >> 5) + (threadIdx.x >> 5);  // backwards
    if (idx >= N * T) return;
    int own = idx % T;
    const float *x = inp + idx * T;
    float top = -FLT_MAX, sum = 0.0f;
    for (int i = lane; i <= own; i += 32) {
        float old = top;
        top = fmaxf(top, x[i]);
        sum *= expf(scale * (old - top));
        sum += expf(scale * (x[i] - top));
    }
    float all = top;
    for (int m = 16; m; m >>= 1) all = fmaxf(all, __shfl_xor_sync(~0u, all, m));
    sum *= expf(scale * (top - all));
    for (int m = 16; m; m >>= 1) sum += __shfl_xor_sync(~0u, sum, m);
    float norm = 1.f / sum;
    for (int i = lane; i <= own; i += 32) out[idx * T + i] = expf(scale * (x[i] - all)) * norm;
}
""",
        38,
        128,
        [pos(2, 75, 75), 0.25, real(2, 75, 75), 2, 75],
        lambda out, scale, x, n, t: {0: np.where(np.tri(t), _causal(scale * x), out)},
    ),
    case(
        "permute_qkv",
        r"""
__global__ void permute_qkv(float *q, float *k, float *v, const float *inp, int B, int N, int NH,
                            int d) {
    int idx = blockIdx.x * blockDim.x + threadIdx.x;
    if (idx < B * NH * N * d) {
        int b = idx / (NH * N * d);
        int rest = idx % (NH * N * d);
        int head = rest / (N * d);
        rest = rest % (N * d);
        int n = rest / d;
        int e = rest % d;
        int from = (b * N * 3 * NH * d) + (n * 3 * NH * d) + (0 * NH * d) + (head * d) + e;
        q[idx] = __ldcs(&inp[from]);
        k[idx] = __ldcs(&inp[from + NH * d]);
        v[idx] = __ldcs(&inp[from + 2 * (NH * d)]);
    }
}
""",
        7,
        128,
        [real(770), real(770), real(770), real(2, 11, 3, 5, 7), 2, 11, 5, 7],
        lambda q, k, v, x, *_: dict(enumerate(x.transpose(2, 0, 3, 1, 4))),
    ),
    case(
        "gelu_backward_packed",
        r"""
#include <cuda_fp16.h>
typedef half floatX;
template <class E> struct alignas(16) Packed128 {
    Packed128() = default;
    __device__ explicit Packed128(int4 bits) { memcpy(&payload, &bits, sizeof(bits)); }
    __device__ E &operator[](int i) { return payload[i]; }
    __device__ const E &operator[](int i) const { return payload[i]; }
    __device__ int4 bits() const { int4 b; memcpy(&b, &payload, sizeof(b)); return b; }
    static constexpr const size_t size = sizeof(int4) / sizeof(E);
    E payload[size];
};
template <class E> __device__ Packed128<E> load128(const E *p) {
    return Packed128<E>{*reinterpret_cast<const int4 *>(p)};
}
template <class E> __device__ void store128(E *p, Packed128<E> v) {
    *reinterpret_cast<int4 *>(p) = v.bits();
}
typedef Packed128<floatX> x128;
#define SCALING sqrtf(2.0f / M_PI)
__global__ void gelu_backward_packed(floatX *grad, const floatX *inp, int n) {
    int idx = (blockIdx.x * blockDim.x + threadIdx.x) * x128::size;
    if (idx >= n) return;
    x128 result, xs = load128(inp + idx), dys = load128(grad + idx);
    for (int k = 0; k < xs.size; ++k) {
        float x = (float)xs[k];
        float arg = SCALING * (x + 0.044715f * x * x * x);
        float sech2 = 1.0f / (coshf(arg) * coshf(arg));
        float local = 0.5f * (1.0f + tanhf(arg)) +
                      x * 0.5f * sech2 * SCALING * (1.0f + 3.0f * 0.044715f * x * x);
        result[k] = (floatX)(local * (float)dys[k]);
    }
    store128(grad + idx, result);
}
""",
        2,
        64,
        [f16(808), f16(808), 808],
        _gelu_backward,
    ),
    case(
        "attention_query_key",
        r"""
__global__ void attention_query_key(float *preatt, const float *inp, int B, int T, int C, int NH) {
    int idx = blockIdx.x * blockDim.x + threadIdx.x;
    int total = B * NH * T * T;
    if (idx < total) {
        int t2 = idx % T;
        int t = (idx / T) % T;
        if (t2 > t) { preatt[idx] = -INFINITY; return; }
        int h = (idx / (T * T)) % NH;
        int b = idx / (NH * T * T);
        int C3 = C * 3, hs = C / NH;
        const float *query = inp + b * T * C3 + t * C3 + h * hs;
        const float *key = inp + b * T * C3 + t2 * C3 + h * hs + C;
        float val = 0.0f;
        for (int i = 0; i < hs; i++) val += query[i] * key[i];
        val *= 1.0 / sqrtf(hs);
        preatt[idx] = val;
    }
}
""",
        6,
        128,
        [real(2, 3, 11, 11), real(2, 11, 3, 3, 68), 2, 11, 204, 3],
        _scores,
    ),
    case(
        "attention_value_causal",
        r"""
__global__ void attention_value_causal(float *out, const float *att, const float *inp, int B, int T,
                                       int C, int NH) {
    int idx = blockIdx.x * blockDim.x + threadIdx.x;
    if (idx < B * T * NH) {
        int h = idx % NH, t = (idx / NH) % T, b = idx / (NH * T);
        int C3 = C * 3, hs = C / NH;
        float *o = out + b * T * C + t * C + h * hs;
        const float *weights = att + b * NH * T * T + h * T * T + t * T;
        for (int i = 0; i < hs; i++) { o[i] = 0.0f; }
        for (int t2 = 0; t2 <= t; t2++) {
            const float *value = inp + b * T * C3 + t2 * C3 + h * hs + C * 2;
            float a = weights[t2];
            for (int i = 0; i < hs; i++) o[i] += a * value[i];
        }
    }
}
""",
        4,
        128,
        [real(2, 69, 15), pos(2, 3, 69, 69), real(2, 69, 3, 3, 5), 2, 69, 15, 3],
        lambda out, att, x, *_: {0: np.einsum("bhts,bshd->bthd", np.tril(att), x[:, :, 2])},
    ),
    case(
        "crossentropy_softmax_backward",
        r"""
__global__ void crossentropy_softmax_backward(float *dlogits, const float *dlosses,
        const float *probs, const int *targets, int B, int T, int V) {
    int64_t i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < B * T * V) {
        int b = i / (T * V), t = (i / V) % T, v = i % V;
        float *row = dlogits + b * T * V + t * V;
        float indicator = v == targets[b * T + t] ? 1.0f : 0.0f;
        row[v] += ((probs + b * T * V + t * V)[v] - indicator) * dlosses[b * T + t];
    }
}
""",
        9,
        128,
        [real(15, 73), real(15, 1), pos(15, 73), ints(15, low=0, high=73), 3, 5, 73],
        lambda d, loss, p, target, b, t, v: {0: d + (p - np.eye(v)[target]) * loss},
    ),
    case(
        "crossentropy_forward",
        r"""
__global__ void crossentropy_forward(float *losses, const float *probs, const int *targets, int B,
                                     int T, int V) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < B * T) {
        int b = i / T, t = i % T;
        const float *row = probs + b * T * V + t * V;
        losses[b * T + t] = -logf(row[targets[b * T + t]]);
    }
}
""",
        2,
        32,
        [real(39), pos(39, 73), ints(39, low=0, high=73), 3, 13, 73],
        lambda out, p, target, *_: {0: -np.log(p[np.arange(39), target])},
        must_lift=False,
    ),
    case(
        "backward_bias_columns",
        r"""
__global__ void backward_bias_columns(float *dbias, const float *dout, int B, int T, int OC) {
    extern __shared__ float smem[];
    const int warp = threadIdx.x / warpSize, lane = threadIdx.x % warpSize;
    const int first = blockIdx.x * warpSize;
    const int stride = blockDim.x / warpSize;
    const float *column = dout + first + lane;
    float sum = 0.0f;
    for (int row = warp; row < B * T; row += stride) sum += column[row * OC];
    smem[lane + warp * warpSize] = sum;
    __syncthreads();
    sum = 0.0f;
    if (warp == 0) {
        for (int j = 0; j < stride; j++) sum += smem[lane + j * warpSize];
        dbias[first + lane] += sum;
    }
}
""",
        3,
        128,
        [real(96), real(267, 96), 3, 89, 96],
        lambda db, dy, *_: {0: db + dy.sum(0)},
        shared_bytes=512,
    ),
    instance(
        "float, float",
        case(
            "adamw_slices",
            r"""
__device__ inline float mix(float a, float b, float w) { return fma(w, b, fma(-w, a, a)); }
template <typename Tp, typename Tg>
__device__ void update(Tp *p, const Tg *g, float *m_, float *v_, size_t n, float rate, float b1,
                       float b2, int t, float eps, float decay) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) { return; }
    float grad = (float)g[i], m = m_[i], v = v_[i];
    m_[i] = m = mix(grad, m, b1);
    v_[i] = v = mix(grad * grad, v, b2);
    m /= 1.0f - powf(b1, t);
    v /= 1.0f - powf(b2, t);
    float old = (float)p[i];
    p[i] = (Tp)(old - (rate * (m / (sqrtf(v) + eps) + decay * old)));
}
template <typename Tp, typename Tg>
__global__ void adamw_slices(Tp *p, const Tg *g, float *m, float *v, size_t n, float rate, float b1,
                             float b2, int t, float eps, float decay) {
    ptrdiff_t at = blockIdx.y * n;
    update(p + at, g + at, m + at, v + at, n, rate, b1, b2, t, eps, decay);
}
""",
            (3, 3),
            64,
            [
                *(real(3, 157), real(3, 157), real(3, 157), pos(3, 157), np.uint64(157)),
                *(0.1, 0.9, 0.95, 7, 1e-8, 0.1),
            ],
            _adamw,
        ),
    ),
]
