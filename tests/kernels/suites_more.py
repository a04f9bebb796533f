"""Model-written kernels in the styles of llm.c, KernelBench, Darknet, radar code and forums."""

import numpy as np

from .build import (
    Case,
    case,
    cplx,
    f16,
    f64,
    ints,
    pos,
    put,
    real,
    slide,
    softmax,
    standardise,
    u8,
    windows,
)
from .suites import instance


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


def _grouped(x, w, bias, *_):
    padded = np.pad(x, [(0, 0), (0, 0), (0, 0), (2, 2), (2, 2)])
    patches = windows(padded, 5, 5)[:, :, :, ::2, ::2, ::2, ::2]
    return {3: np.einsum("ngchwij,gocij->ngohw", patches, w) + bias[..., None, None]}


def _spread(patches, stride, pad, shape):
    """The sum of `patches[..., y, x, i, j]` at `(y, x) * stride + (i, j) - pad` of an image."""
    *lead, h, w, kh, kw = patches.shape
    image = np.zeros((*lead, h * stride + kh, w * stride + kw))
    for i, j in np.ndindex(kh, kw):
        image[..., i : i + h * stride : stride, j : j + w * stride : stride] += patches[..., i, j]
    return image[..., pad : pad + shape[0], pad : pad + shape[1]]


def _average_pool(x, *_):
    def total(v):
        return windows(np.pad(v, [(0, 0), *[(1, 1)] * 3]), 3, 3, 3).sum((-3, -2, -1))

    return {1: (total(x) / total(np.ones_like(x)))[:, ::2, ::2, ::2]}


def _cfar(x, snr, hit, nr, nd, guard, train, factor):
    ring = np.pad(np.zeros((2 * guard + 1,) * 2), train, constant_values=1)
    reach = guard + train
    noise = slide(np.pad(x, [(0, 0), (reach, reach)], "wrap"), ring / ring.sum())
    rows = np.s_[reach:-reach]
    return {1: put(snr, rows, x[rows] / noise), 2: put(hit, rows, x[rows] > factor * noise)}


def _blur(x, out, width, height, step, size):
    planes, box = x[:, :width].transpose(2, 0, 1), np.ones((size, size), int)
    means = slide(planes, box, size // 2) // slide(np.ones_like(planes), box, size // 2)
    return {1: put(out, np.s_[:, :width], means.transpose(1, 2, 0))}


LLM = [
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

BENCH = [
    instance(
        "float",
        case(
            "conv2d_grouped",
            r"""
template <typename scalar_t> __global__ void conv2d_grouped(const scalar_t *__restrict__ input,
        const scalar_t *__restrict__ weight, const scalar_t *__restrict__ bias, scalar_t *output,
        int batch, int in_c, int in_h, int in_w, int out_c, int out_h, int out_w, int k, int stride,
        int padding, int dilation, int groups) {
    const int ow = blockIdx.x * blockDim.x + threadIdx.x;
    const int oh = blockIdx.y * blockDim.y + threadIdx.y;
    const int oc = blockIdx.z % out_c, n = blockIdx.z / out_c;
    if (ow >= out_w || oh >= out_h || n >= batch) return;
    const int per_group = in_c / groups, group = oc / (out_c / groups);
    scalar_t sum = bias != nullptr ? bias[oc] : static_cast<scalar_t>(0);
    for (int ic = group * per_group; ic < (group + 1) * per_group; ++ic)
        for (int kh = 0; kh < k; ++kh) {
            int ih = oh * stride - padding + kh * dilation;
            if (ih < 0 || ih >= in_h) continue;
            for (int kw = 0; kw < k; ++kw) {
                int iw = ow * stride - padding + kw * dilation;
                if (iw < 0 || iw >= in_w) continue;
                sum += __ldg(&input[((n * in_c + ic) * in_h + ih) * in_w + iw]) *
                       __ldg(&weight[((oc * per_group + ic % per_group) * k + kh) * k + kw]);
            }
        }
    output[((n * out_c + oc) * out_h + oh) * out_w + ow] = sum;
}
""",
            (2, 2, 12),
            (4, 4),
            [
                *(real(2, 2, 9, 11, 13), real(2, 3, 9, 3, 3), real(2, 3), real(2, 6, 6, 7)),
                *(2, 18, 11, 13, 6, 6, 7, 3, 2, 2, 2, 2),
            ],
            _grouped,
        ),
    ),
    case(
        "conv3d_relu_flat",
        r"""
#define CUDA_KERNEL_LOOP(i, n) \
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < (n); i += blockDim.x * gridDim.x)
__global__ void conv3d_relu_flat(const float *x, const float *w, float *y, int N, int C, int D,
                                 int H,
                                 int W, int OC, int KD, int KH, int KW) {
    const int OD = D - KD + 1, OH = H - KH + 1, OW = W - KW + 1;
    CUDA_KERNEL_LOOP(index, N * OC * OD * OH * OW) {
        int tmp = index;
        const int ow = tmp % OW; tmp /= OW;
        const int oh = tmp % OH; tmp /= OH;
        const int od = tmp % OD; tmp /= OD;
        const int oc = tmp % OC; tmp /= OC;
        const float *filter = w + oc * C * KD * KH * KW;
        float acc = 0.0f;
        for (int c = 0; c < C; ++c)
            for (int t = 0; t < KD * KH * KW; ++t) {
                int kd = t / (KH * KW), r = t - kd * KH * KW, kh = r / KW, kw = r - kh * KW;
                acc += x[(((tmp * C + c) * D + od + kd) * H + oh + kh) * W + ow + kw] * *filter++;
            }
        y[index] = acc > 0.0f ? acc : 0.0f;
    }
}
""",
        3,
        128,
        [real(2, 3, 5, 7, 9), real(5, 3, 2, 3, 4), real(1200), 2, 3, 5, 7, 9, 5, 2, 3, 4],
        lambda x, w, *_: {2: np.einsum("ncdhwijk,ocijk->nodhw", windows(x, 2, 3, 4), w).clip(0)},
    ),
    case(
        "conv_transpose2d_gather",
        r"""
__global__ void conv_transpose2d_gather(const float *x, const float *w, float *y, int N, int IC,
        int IH, int IW, int OC, int OH, int OW, int K, int stride, int pad) {
    long idx = (long)blockIdx.x * blockDim.x + threadIdx.x;
    if (idx >= (long)N * OC * OH * OW) return;
    int ow = idx % OW, oh = (idx / OW) % OH, oc = (idx / (OW * OH)) % OC, n = idx / (OW * OH * OC);
    float value = 0.f;
    for (int ic = 0; ic < IC; ic++)
        for (int kh = 0; kh < K; kh++)
            for (int kw = 0; kw < K; kw++) {
                int h = oh + pad - kh, v = ow + pad - kw;
                if (h % stride != 0 || v % stride != 0) continue;
                h /= stride;
                v /= stride;
                if (h >= 0 && h < IH && v >= 0 && v < IW)
                    value += x[((n * IC + ic) * IH + h) * IW + v] *
                             w[((ic * OC + oc) * K + kh) * K + kw];
            }
    y[idx] = value;
}
""",
        6,
        128,
        [real(2, 9, 5, 7), real(9, 3, 3, 3), real(702), 2, 9, 5, 7, 3, 9, 13, 3, 2, 1],
        lambda x, w, *_: {2: _spread(np.einsum("nchw,coij->nohwij", x, w), 2, 1, (9, 13))},
    ),
    case(
        "avg_pool3d_clipped",
        r"""
__global__ void avg_pool3d_clipped(const float *in, float *out, int D, int H, int W, int OD, int OH,
                                   int OW, int k, int stride, int pad) {
    int plane = blockIdx.z / OD, od = blockIdx.z % OD;
    int oh = blockIdx.y * blockDim.y + threadIdx.y, ow = blockIdx.x * blockDim.x + threadIdx.x;
    if (oh >= OH || ow >= OW) return;
    int d0 = od * stride - pad, h0 = oh * stride - pad, w0 = ow * stride - pad;
    int d1 = min(d0 + k, D), h1 = min(h0 + k, H), w1 = min(w0 + k, W);
    d0 = max(d0, 0); h0 = max(h0, 0); w0 = max(w0, 0);
    float sum = 0.0f;
    int count = 0;
    for (int d = d0; d < d1; ++d)
        for (int h = h0; h < h1; ++h)
            for (int w = w0; w < w1; ++w) { sum += in[((plane * D + d) * H + h) * W + w]; ++count; }
    out[((plane * OD + od) * OH + oh) * OW + ow] = count > 0 ? sum / static_cast<float>(count) : 0;
}
""",
        (2, 2, 12),
        (4, 4),
        [real(3, 7, 9, 13), real(3, 4, 5, 7), 7, 9, 13, 4, 5, 7, 3, 2, 1],
        _average_pool,
    ),
    case(
        "cumsum_middle",
        r"""
__global__ void cumsum_middle(const float *in, float *out, int64_t outer, int64_t len,
                              int64_t inner)
{
    for (int64_t j = threadIdx.x; j < inner; j += blockDim.x) {
        const int64_t base = blockIdx.x * len * inner + j;
        float running = 0.0f;
#pragma unroll 8
        for (int64_t i = 0; i < len; ++i) out[base + i * inner] = running += in[base + i * inner];
    }
}
""",
        3,
        32,
        [real(3, 71, 37), real(3, 71, 37), np.int64(3), np.int64(71), np.int64(37)],
        lambda x, *_: {1: x.cumsum(1)},
        must_lift=False,
    ),
    case(
        "argmax_pairs",
        r"""
#include <cfloat>
__global__ void argmax_pairs(const float *__restrict__ x, int64_t *indices, int len, int inner) {
    extern __shared__ char bytes[];
    float *values = reinterpret_cast<float *>(bytes);
    int *places = reinterpret_cast<int *>(values + blockDim.x);
    const int outer = blockIdx.x / inner, j = blockIdx.x % inner, t = threadIdx.x;
    float best = -FLT_MAX;
    int where = 0;
    for (int i = t; i < len; i += blockDim.x) {
        float v = x[(outer * len + i) * inner + j];
        if (v > best) { best = v; where = i; }
    }
    values[t] = best;
    places[t] = where;
    __syncthreads();
    for (unsigned s = blockDim.x / 2; s > 0; s >>= 1) {
        if (t < s && (values[t + s] > values[t] ||
                      (values[t + s] == values[t] && places[t + s] < places[t]))) {
            values[t] = values[t + s];
            places[t] = places[t + s];
        }
        __syncthreads();
    }
    if (t == 0) indices[blockIdx.x] = places[0];
}
""",
        6,
        32,
        [real(2, 2111, 3), ints(6, dtype=np.int64), 2111, 3],
        lambda x, *_: {1: x.argmax(1)},
        shared_bytes=256,
        must_lift=False,
    ),
    case(
        "instance_norm_moments",
        r"""
__inline__ __device__ float2 blockSum2(float a, float b) {
    static __shared__ float2 stash[32];
    int lane = threadIdx.x % warpSize, warp = threadIdx.x / warpSize;
    for (int d = warpSize / 2; d > 0; d /= 2) {
        a += __shfl_down_sync(0xffffffff, a, d);
        b += __shfl_down_sync(0xffffffff, b, d);
    }
    if (lane == 0) stash[warp] = make_float2(a, b);
    __syncthreads();
    float2 v = (threadIdx.x < (blockDim.x + 31) / 32) ? stash[lane] : make_float2(0.f, 0.f);
    if (warp == 0)
        for (int d = warpSize / 2; d > 0; d /= 2) {
            v.x += __shfl_down_sync(0xffffffff, v.x, d);
            v.y += __shfl_down_sync(0xffffffff, v.y, d);
        }
    return v;
}
__global__ void instance_norm_moments(const float *x, float *y, const float *gamma,
                                      const float *beta,
                                      int C, int HW, float eps) {
    const int c = blockIdx.x % C;
    const float4 *x4 = reinterpret_cast<const float4 *>(x + (size_t)blockIdx.x * HW);
    float sum = 0.f, squares = 0.f;
    for (int i = threadIdx.x; i < HW >> 2; i += blockDim.x) {
        float4 v = __ldg(x4 + i);
        sum += v.x + v.y + v.z + v.w;
        squares += v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w;
    }
    float2 total = blockSum2(sum, squares);
    __shared__ float mean, scale;
    if (threadIdx.x == 0) {
        mean = total.x / HW;
        scale = rsqrtf(fmaxf(total.y / HW - mean * mean, 0.f) + eps);
    }
    __syncthreads();
    x += blockIdx.x * HW;
    y += blockIdx.x * HW;
    for (int i = threadIdx.x; i < HW; i += blockDim.x)
        y[i] = (x[i] - mean) * scale * (gamma ? gamma[c] : 1.f) + (beta ? beta[c] : 0.f);
}
""",
        6,
        64,
        [real(2, 3, 16900), real(2, 3, 16900), real(3, 1), real(3, 1), 3, 16900, 1e-5],
        lambda x, y, gamma, beta, c, hw, eps: {1: standardise(x, eps) * gamma + beta},
    ),
    case(
        "welford_columns",
        r"""
struct Running {
    float mean = 0.f, m2 = 0.f;
    int n = 0;
    __device__ void push(float x) {
        float delta = x - mean;
        mean += delta / ++n;
        m2 += delta * (x - mean);
    }
};
__global__ void welford_columns(const float *x, float *mean, float *var, int rows, int cols) {
    int c = blockIdx.x * blockDim.x + threadIdx.x;
    if (c >= cols) return;
    Running r;
    for (int i = 0; i < rows; i++) r.push(x[i * cols + c]);
    mean[c] = r.mean;
    var[c] = r.m2 / (r.n - 1);
}
""",
        2,
        32,
        [real(83, 45), real(45), real(45), 83, 45],
        lambda x, *_: {1: x.mean(0), 2: x.var(0, ddof=1)},
        must_lift=False,
    ),
    case(
        "lower_times_lower",
        r"""
__global__ void lower_times_lower(const float *__restrict__ A, const float *__restrict__ B,
                                  float *__restrict__ C, const int N) {
    int row = blockIdx.y * blockDim.y + threadIdx.y;
    int col = blockIdx.x * blockDim.x + threadIdx.x;
    if (row < N && col < N) {
        if (row < col) {
            C[row * N + col] = 0.f;
        } else {
            float sum = 0.f;
            for (int k = col; k <= row; ++k) sum += A[row * N + k] * B[k * N + col];
            C[row * N + col] = sum;
        }
    }
}
""",
        (5, 5),
        (16, 16),
        [real(71, 71), real(71, 71), real(71, 71), 71],
        lambda a, b, *_: {2: np.tril(a) @ np.tril(b)},
    ),
    case(
        "diagonal_times_matrix",
        r"""
__global__ void diagonal_times_matrix(const float *d, const float *B, float *C, const int64_t N,
                                      const int64_t M) {
    const int64_t quads = N * M / 4;
    const int64_t me = blockIdx.x * blockDim.x + threadIdx.x, all = gridDim.x * blockDim.x;
    for (int64_t q = me; q < quads; q += all) {   // a quad may straddle two rows
        float4 v = reinterpret_cast<const float4 *>(B)[q];
        v.x *= d[(4 * q) / M];
        v.y *= d[(4 * q + 1) / M];
        v.z *= d[(4 * q + 2) / M];
        v.w *= d[(4 * q + 3) / M];
        reinterpret_cast<float4 *>(C)[q] = v;
    }
    for (int64_t i = quads * 4 + me; i < N * M; i += all) C[i] = d[i / M] * B[i];
}
""",
        2,
        32,
        [real(131, 1), real(131, 133), real(131, 133), np.int64(131), np.int64(133)],
        lambda d, b, *_: {2: d * b},
    ),
]

DARKNET = [
    case(
        "col2im_gather",
        r"""
__global__ void col2im_gather(const int n, const float *col, const int height, const int width,
        const int ksize, const int pad, const int stride, const int col_h, const int col_w,
        float *im) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    for (; index < n; index += blockDim.x * gridDim.x) {
        float val = 0;
        int w = index % width + pad;
        int h = (index / width) % height + pad;
        int c = index / (width * height);
        int x0 = (w < ksize) ? 0 : (w - ksize) / stride + 1, x1 = min(w / stride + 1, col_w);
        int y0 = (h < ksize) ? 0 : (h - ksize) / stride + 1, y1 = min(h / stride + 1, col_h);
        int offset = (c * ksize * ksize + h * ksize + w) * col_h * col_w;
        int per_y = (1 - stride * ksize * col_h) * col_w;
        int per_x = (1 - stride * col_h * col_w);
        for (int y = y0; y < y1; ++y)
            for (int x = x0; x < x1; ++x) val += col[offset + y * per_y + x * per_x];
        im[index] += val;
    }
}
""",
        2,
        128,
        [429, real(3, 3, 3, 6, 7), 11, 13, 3, 1, 2, 6, 7, real(3, 11, 13)],
        lambda n, col, *rest: {9: rest[-1] + _spread(col.transpose(0, 3, 4, 1, 2), 2, 1, (11, 13))},
    ),
    case(
        "upsample_either_way",
        r"""
__global__ void upsample_either_way(size_t N, float *x, int w, int h, int c, int batch, int stride,
                                    int forward, float scale, float *out) {
    size_t i = (blockIdx.x + blockIdx.y * gridDim.x) * blockDim.x + threadIdx.x;
    if (i >= N) return;
    int big = i;
    int ox = i % (w * stride);  i = i / (w * stride);
    int oy = i % (h * stride);  i = i / (h * stride);
    int ch = i % c;             i = i / c;
    int b = i % batch;
    int small = b * w * h * c + ch * w * h + oy / stride * w + ox / stride;
    if (forward) out[big] += scale * x[small];
    else atomicAdd(x + small, scale * out[big]);
}
""",
        (4, 4),
        128,
        [np.uint64(1890), real(6, 5, 7), 7, 5, 3, 2, 3, 0, 0.5, real(6, 5, 3, 7, 3)],
        lambda n, x, *rest: {1: x + 0.5 * rest[-1].sum((2, 4))},
    ),
    case(
        "fast_variance",
        r"""
#define BLOCK 32
__global__ void fast_variance(float *x, float *mean, int batch, int filters, int spatial,
                              float *var)
{
    const int threads = BLOCK;
    __shared__ float local[threads];
    int id = threadIdx.x, filter = blockIdx.x;
    local[id] = 0;
    int i, j;
    for (j = 0; j < batch; ++j) {
        for (i = 0; i < spatial; i += threads) {
            int index = j * spatial * filters + filter * spatial + i + id;
            local[id] += (i + id < spatial) ? powf((x[index] - mean[filter]), 2) : 0;
        }
    }
    __syncthreads();
    if (id == 0) {
        var[filter] = 0;
        for (i = 0; i < threads; ++i) { var[filter] += local[i]; }
        var[filter] /= (spatial * batch - 1);
    }
}
""",
        5,
        32,
        [real(3, 5, 2107), real(5, 1), 3, 5, 2107, real(5)],
        lambda x, mean, b, f, s, var: {5: ((x - mean) ** 2).sum((0, 2)) / (b * s - 1)},
    ),
    case(
        "lrn_running_scale",
        r"""
__global__ void lrn_running_scale(const int n, const float *const in, const int channels,
        const int step, const int size, const float alpha, const float k, float *const scale) {
    int index = (blockIdx.x + blockIdx.y * gridDim.x) * blockDim.x + threadIdx.x;
    if (index >= n) return;
    const int offset = index / step * channels * step + index % step;
    const float *const x = in + offset;
    float *const s = scale + offset;
    const int before = (size - 1) / 2, after = size - before - 1;
    float window = 0;
    for (int head = 0; head < channels + after; ++head) {   // add the newest, drop the oldest
        if (head < channels) window += x[head * step] * x[head * step];
        if (head - size >= 0) window -= x[(head - size) * step] * x[(head - size) * step];
        if (head >= after) s[(head - after) * step] = k + window * alpha;
    }
}
""",
        (2, 2),
        32,
        [105, real(3, 67, 35), 67, 35, 5, 0.2, 2.0, real(3, 67, 35)],
        lambda n, x, c, step, size, alpha, k, out: {
            7: k + alpha * (abs(np.arange(c)[:, None] - np.arange(c)) <= 2) @ x**2
        },
        must_lift=False,
    ),
]

RADAR = [
    case(
        "resample_polyphase",
        r"""
__global__ void resample_polyphase(const float *__restrict__ x, int nx, const float *__restrict__ h,
                                   int per_phase, int up, int down, float *y, int ny) {
    for (size_t m = blockIdx.x * blockDim.x + threadIdx.x; m < ny; m += blockDim.x * gridDim.x) {
        const int newest = static_cast<int>((m * down) / up);
        int tap = (m * down) % up;
        float acc{};
        for (int n = newest; n > newest - per_phase; n--, tap += up)
            if (n >= 0 && n < nx) acc += x[n] * h[tap];
        y[m] = acc;
    }
}
""",
        2,
        64,
        [real(151), 151, real(201), 67, 3, 2, real(227), 227],
        lambda x, nx, h, *_: {6: np.convolve(np.kron(x, [1, 0, 0]), h)[:454:2]},
    ),
    case(
        "decimate_iq_shared",
        r"""
#include <cuComplex.h>
__global__ void decimate_iq_shared(const cuFloatComplex *in, cuFloatComplex *out, const float *taps,
                                   int ntaps, int decim, int nin, int nout) {
    extern __shared__ cuFloatComplex span[];
    const int need = (blockDim.x - 1) * decim + ntaps;
    float *h = (float *)&span[need];
    const int start = blockIdx.x * blockDim.x * decim;
    in += blockIdx.y * nin;
    for (int i = threadIdx.x; i < need; i += blockDim.x)
        span[i] = start + i < nin ? in[start + i] : make_cuFloatComplex(0, 0);
    for (int i = threadIdx.x; i < ntaps; i += blockDim.x) h[i] = taps[ntaps - 1 - i];
    __syncthreads();
    int o = blockIdx.x * blockDim.x + threadIdx.x;
    if (o >= nout) return;
    cuFloatComplex acc = make_cuFloatComplex(0.0f, 0.0f);
    for (int k = 0; k < ntaps; k++) {
        acc.x += span[threadIdx.x * decim + k].x * h[k];
        acc.y += span[threadIdx.x * decim + k].y * h[k];
    }
    out[blockIdx.y * nout + o] = acc;
}
""",
        (3, 2),
        32,
        [cplx(2, 293), cplx(2, 75), real(71), 71, 3, 293, 75],
        lambda x, out, taps, *_: {1: windows(x, 71)[:, ::3] @ taps[::-1]},
        shared_bytes=164 * 8 + 71 * 4,
    ),
    case(
        "dft_shared_twiddles",
        r"""
#define MAX_N 128
__global__ void dft_shared_twiddles(const float *re, const float *im, float *RE, float *IM, int N) {
    __shared__ float c[MAX_N], s[MAX_N];
    for (int i = threadIdx.x; i < N; i += blockDim.x) sincospif(-2.0f * i / N, &s[i], &c[i]);
    __syncthreads();
    const int line = blockIdx.x * N;
    for (int k = threadIdx.x; k < N; k += blockDim.x) {
        float a = 0, b = 0;
        for (int n = 0; n < N; n++) {
            int w = (k * n) % N;
            a += re[line + n] * c[w] - im[line + n] * s[w];
            b += re[line + n] * s[w] + im[line + n] * c[w];
        }
        RE[line + k] = a;
        IM[line + k] = b;
    }
}
""",
        3,
        32,
        [real(3, 75), real(3, 75), real(3, 75), real(3, 75), 75],
        lambda re, im, *_: {2: np.fft.fft(re + 1j * im).real, 3: np.fft.fft(re + 1j * im).imag},
    ),
    case(
        "doppler_windowed_shifted",
        r"""
#include <cufft.h>
#define TWO_PI 6.283185307179586
__global__ void doppler_windowed_shifted(const cufftComplex *cube, float *power, int pulses,
                                         int gates)
{
    int gate = blockIdx.x * blockDim.x + threadIdx.x;
    int bin = blockIdx.y;
    if (gate >= gates) return;
    double sumI = 0.0, sumQ = 0.0;
    for (int p = 0; p < pulses; p++) {
        double hamming = 0.54 - 0.46 * cos(TWO_PI * p / (pulses - 1));
        double phase = -TWO_PI * (double)(bin - pulses / 2) * (double)p / (double)pulses;
        cufftComplex v = cube[(blockIdx.z * pulses + p) * gates + gate];
        sumI += hamming * (v.x * cos(phase) - v.y * sin(phase));
        sumQ += hamming * (v.x * sin(phase) + v.y * cos(phase));
    }
    power[(blockIdx.z * gates + gate) * pulses + bin] = 10 * log10(sumI * sumI + sumQ * sumQ + 1);
}
""",
        (1, 66, 2),
        16,
        [cplx(2, 66, 13), real(2, 13, 66), 66, 13],
        lambda x, *_: {
            1: 10 * np.log10(abs(np.fft.fftshift(np.fft.fft(x.mT * np.hamming(66)), -1)) ** 2 + 1)
        },
    ),
    case(
        "doppler_ramp_bank",
        r"""
struct Cx {
    float re, im;
    __device__ Cx(float r = 0, float i = 0) : re(r), im(i) {}
    __device__ Cx operator*(const Cx &o) const {
        return Cx(re * o.re - im * o.im, re * o.im + im * o.re);
    }
    __device__ Cx conj() const { return Cx(re, -im); }
};
__global__ void doppler_ramp_bank(Cx *bank, const Cx *echo, const Cx *ref, unsigned n, int shifts,
                                  float hz_per_shift, float rate) {
    unsigned i = threadIdx.x + blockDim.x * blockIdx.x;
    if (!(i < n)) return;
    const Cx product = echo[i] * ref[i].conj();
    Cx *dst = bank + i;
    for (int d = -shifts; d <= shifts; ++d, dst += n) {
        Cx turn;
        __sincosf(-2.f * 3.14159265f * d * hz_per_shift * i / rate, &turn.im, &turn.re);
        *dst = product * turn;
    }
}
""",
        2,
        64,
        [cplx(67, 101), cplx(101), cplx(101), np.uint32(101), 33, 2.5, 8000.0],
        lambda bank, x, ref, n, d, hz, rate: {
            0: x
            * ref.conj()
            * np.exp(-2j * np.pi * np.outer(np.r_[-d : d + 1], np.r_[:n]) * hz / rate)
        },
    ),
    case(
        "cfar_ring",
        r"""
__global__ void cfar_ring(const float *map, float *snr, unsigned char *hit, int nr, int nd,
                          int guard,
                          int train, float factor) {
    int d = blockIdx.x * blockDim.x + threadIdx.x;
    int r = blockIdx.y * blockDim.y + threadIdx.y;
    const int reach = guard + train;
    if (d >= nd || r < reach || r >= nr - reach) return;
    float noise = 0;
    int cells = 0;
    for (int i = -reach; i <= reach; i++)
        for (int j = -reach; j <= reach; j++) {
            if (abs(i) <= guard && abs(j) <= guard) continue;
            noise += map[(r + i) * nd + (d + j + nd) % nd];   // Doppler wraps round
            cells++;
        }
    noise /= cells;
    snr[r * nd + d] = map[r * nd + d] / noise;
    hit[r * nd + d] = map[r * nd + d] > factor * noise;
}
""",
        (3, 4),
        (8, 8),
        [pos(29, 19), real(29, 19), u8(29, 19), 29, 19, 1, 3, 1.5],
        _cfar,
    ),
]

FORUM = [
    case(
        "MatMulKernelCeil",
        r"""
#include <stdio.h>
#include <math.h>
#define TILE_WIDTH 4
__global__ void MatMulKernelCeil(float* Md, float* Nd, float* Pd, int ARows, int ACols, int BCols)
{
  __shared__ float Mds[TILE_WIDTH][TILE_WIDTH];
  __shared__ float Nds[TILE_WIDTH][TILE_WIDTH];
  int tx = threadIdx.x; int ty = threadIdx.y;
  int Row = blockIdx.y*TILE_WIDTH + ty;
  int Col = blockIdx.x*TILE_WIDTH + tx;
  double Pvalue = 0;
  for (int m = 0; m < ceil(ACols/(float)TILE_WIDTH); ++m) {
      Mds[ty][tx] = 0.0; Nds[ty][tx] = 0.0;
      __syncthreads();
      if (Row < ARows && m*TILE_WIDTH+tx < ACols) Mds[ty][tx] = Md[Row*ACols + m*TILE_WIDTH+tx];
      __syncthreads();
      if (Col < BCols && m*TILE_WIDTH+ty < ACols) Nds[ty][tx] = Nd[(m*TILE_WIDTH+ty)*BCols + Col];
      __syncthreads();
      for (int k = 0; k < TILE_WIDTH; ++k) {
          Pvalue += Mds[ty][k] * Nds[k][tx];
          __syncthreads();   // is this needed??
      }
  }
  if (Row < ARows) if (Col < BCols) Pd[Row*BCols+Col] = Pvalue;
}
""",
        (3, 4),
        (4, 4),
        [real(13, 267), real(267, 11), real(13, 11), 13, 267, 11],
        lambda a, b, *_: {2: a @ b},
    ),
    case(
        "pitchedRowDistance",
        r"""
__global__ void pitchedRowDistance(float* devPtr, size_t pitch, double* dist, size_t distPitch,
                                   int width, unsigned int height)
{
    unsigned int a = blockIdx.y * blockDim.y + threadIdx.y;
    size_t b = blockIdx.x * blockDim.x + threadIdx.x;
    if ((a < height) & (b < height)) {
        float* rowA = (float*)((char*)devPtr + a * pitch);
        float* rowB = (float*)((char*)devPtr + b * pitch);
        double* cell = (double*)((char*)dist + a * distPitch) + b;
        *cell = 0;
        for (short c = 0; c <= width - 1; c++)
            *cell = *cell + pow((double)rowA[c] - rowB[c], 2.0);
        *cell = pow(*cell, 0.5);
    }
}
""",
        (3, 3),
        (8, 8),
        [real(19, 80), np.uint64(320), f64(19, 24), np.uint64(192), 73, np.uint32(19)],
        lambda x, pitch, out, _, w, h: {
            2: put(out, np.s_[:, :h], np.linalg.norm(x[:, None, :w] - x[:, :w], axis=-1))
        },
    ),
    case(
        "haarLevelPow",
        r"""
__global__ void haarLevelPow(double *signal, int levels, int level)
{
    int n = (int)round(pow(2.0, (double)levels));
    int gap = (int)(pow(2.0, level) + 0.5);
    int id = threadIdx.x + blockIdx.x * blockDim.x;
    int left = id * (int)round(pow(2.0, level + 1));
    if (left + gap < n) {
        double a = signal[left], b = signal[left + gap];
        signal[left] = (a + b) / sqrt(2.0);
        signal[left + gap] = (a - b) / sqrt(2.0);
    }
    __syncthreads();
}
""",
        3,
        50,
        [f64(128, 8), 10, 2],
        lambda x, *_: {0: put(x, np.s_[:, ::4], x[:, ::4] @ [[1, 1], [1, -1]] / np.sqrt(2))},
    ),
    case(
        "dotWithSerialTail",
        r"""
#define THREADS_PER_BLOCK 50
__global__ void dotWithSerialTail(float *a, float *b, float *result, long N)
{
    __shared__ double temp[THREADS_PER_BLOCK];
    const std::size_t workers = static_cast<std::size_t>(gridDim.x) * static_cast<int>(blockDim.x);
    const auto chunk = static_cast<long>(floor(static_cast<double>(N) / workers));
    const auto me = static_cast<unsigned long>(threadIdx.x + blockIdx.x * blockDim.x);
    temp[threadIdx.x] = 0.0;
    for (auto i = me * chunk; i != (me + 1) * chunk; i++)
        temp[threadIdx.x] += static_cast<double>(a[i]) * b[i];
    __syncthreads();
    if (0 == threadIdx.x) {
        double sum = 0;
        for (int i = THREADS_PER_BLOCK - 1; i >= 0; i--) sum += temp[i];
        if (blockIdx.x == gridDim.x - 1)   // whatever did not divide evenly
            for (long i = chunk * workers; i < N; i++) sum += a[i] * b[i];
        atomicAdd(result, static_cast<float>(sum));
    }
}
""",
        3,
        50,
        [pos(10133), pos(10133), real(1), np.int64(10133)],
        lambda a, b, total, n: {2: total + a @ b},
    ),
    case(
        "blurColourImage",
        r"""
typedef unsigned char uchar;
__global__ void blurColourImage(uchar* input, uchar* output, int width, int height, int step,
                                int size)
{
    const int xIndex = blockIdx.x * blockDim.x + threadIdx.x;
    const int yIndex = blockIdx.y * blockDim.y + threadIdx.y;
    if ((xIndex > width - 1) || (yIndex > height - 1)) return;
    for (int channel = 0; channel < 3; channel++) {
        int pixVal = 0; int pixels = 0;
        for (int dy = -size / 2; dy < size / 2 + 1; ++dy)
            for (int dx = -size / 2; dx < size / 2 + 1; ++dx) {
                int curRow = yIndex + dy; int curCol = xIndex + dx;
                if (curRow > -1 && curRow < height && curCol > -1 && curCol < width) {
                    pixVal += input[curRow * step + 3 * curCol + channel];
                    pixels++;
                }
            }
        output[yIndex * step + (3 * xIndex) + channel] = static_cast<uchar>(pixVal / pixels);
    }
}
""",
        (3, 2),
        (8, 8),
        [u8(13, 20, 3), u8(13, 20, 3), 19, 13, 60, 9],
        _blur,
    ),
    case(
        "sumWithVolatileTail",
        r"""
#define STEP(d) do { v += s[t + d]; __syncwarp(); s[t] = v; __syncwarp(); } while (0)
__device__ void lastWarp(volatile float *s, unsigned int t) {
    float v = s[t];
    STEP(32); STEP(16); STEP(8); STEP(4); STEP(2); STEP(1);
}
extern "C" __global__ void sumWithVolatileTail(const float *matrix, float *rowMeans, int cols)
{
    __shared__ float s[128];
    unsigned int t = threadIdx.y * blockDim.x + threadIdx.x;
    int each = ceilf((float)cols / 128.0f);
    s[t] = 0;
    int i = 0;
    while (true) {
        if (i >= each || i * 128 + t >= cols) break;
        s[t] = s[t] + matrix[blockIdx.y * cols + i * 128 + t];
        i = i + 1;
    }
    __syncthreads();
    if (t < 64) s[t] += s[t + 64];
    __syncthreads();
    if (t < 32) lastWarp(s, t);
    __syncthreads();
    if (!t) rowMeans[blockIdx.y] = (float)(s[0] * (1. / cols));
}
""",
        (1, 3),
        (16, 8),
        [pos(3, 8501), real(3), 8501],
        lambda x, *_: {1: x.mean(1)},
    ),
]

KERNELS: list[Case] = [*LLM, *BENCH, *DARKNET, *RADAR, *FORUM]
