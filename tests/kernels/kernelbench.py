"""Model-written kernels in the style of KernelBench's solutions."""

import numpy as np

from .build import (
    case,
    instance,
    ints,
    real,
    spread,
    standardise,
    windows,
)


def _grouped(x, w, bias, *_):
    padded = np.pad(x, [(0, 0), (0, 0), (0, 0), (2, 2), (2, 2)])
    patches = windows(padded, 5, 5)[:, :, :, ::2, ::2, ::2, ::2]
    return {3: np.einsum("ngchwij,gocij->ngohw", patches, w) + bias[..., None, None]}


def _average_pool(x, *_):
    def total(v):
        return windows(np.pad(v, [(0, 0), *[(1, 1)] * 3]), 3, 3, 3).sum((-3, -2, -1))

    return {1: (total(x) / total(np.ones_like(x)))[:, ::2, ::2, ::2]}


KERNELS = [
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
        lambda x, w, *_: {2: spread(np.einsum("nchw,coij->nohwij", x, w), 2, 1, (9, 13))},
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
