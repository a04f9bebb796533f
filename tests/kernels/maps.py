"""Elementwise kernels: activations, optimisers, losses, pixels and small vectors."""

import numpy as np
from scipy.special import ndtr

from .build import case, cplx, f16, f64, ints, pos, put, real, sigmoid, u8


def _black_scholes(call, put_, s, k, t, r, v, n):
    d1 = (np.log(s / k) + (r + v * v / 2) * t) / (v * np.sqrt(t))
    price = s * ndtr(d1) - k * np.exp(-r * t) * ndtr(d1 - v * np.sqrt(t))
    return {0: price, 1: price - s + k * np.exp(-r * t)}


def _momentum(w, v, g, lr, mu, decay, n):
    v = mu * v - lr * (g + decay * w)
    return {0: w + v, 1: v, 2: 0 * g}


KERNELS = [
    case(
        "vecAdd",
        r"""
#include <stdio.h>
#include <cuda_runtime.h>
#define CHECK(call) do { cudaError_t e = (call); if (e) printf("error %d\n", e); } while (0)
__global__ void vecAdd(double *a, double *b, double *c, int n)
{
    int id = blockIdx.x*blockDim.x+threadIdx.x;
    if (id < n) c[id] = a[id] + b[id];
}
int main(int argc, char **argv)
{
    double *d; int n = 1000;
    CHECK(cudaMalloc((void **)&d, 3 * n * sizeof(double)));
    vecAdd<<<(n + 63) / 64, 64>>>(d, d + n, d + 2 * n, n);
    CHECK(cudaDeviceSynchronize());
    cudaFree(d);
    return 0;
}
""",
        3,
        64,
        [f64(150), f64(150), f64(150), 150],
        lambda a, b, *_: {2: a + b},
    ),
    case(
        "gelu_fwd",
        r"""
#define GELU_K sqrtf(2.0f / M_PI)
__global__ void gelu_fwd(float* out, const float* inp, int N) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= N) return;
    float v = inp[i];
    float cubic = 0.044715f * v * v * v;
    out[i] = 0.5f * v * (1.0f + tanhf(GELU_K * (v + cubic)));
}
""",
        3,
        64,
        [real(171), real(171), 171],
        lambda o, x, n: {0: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))},
    ),
    case(
        "LeakyBackward",
        r"""
#define KERNEL_LOOP(i, n) \
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < (n); i += blockDim.x * gridDim.x)
template <typename Dtype>
__global__ void LeakyBackward(const int count, const Dtype* top_diff, const Dtype* bottom,
    Dtype* bottom_diff, Dtype slope) {
  KERNEL_LOOP(k, count) {
    bottom_diff[k] = top_diff[k] * ((bottom[k] > 0) + (bottom[k] <= 0) * slope);
  }
}
template __global__ void LeakyBackward<float>(int, const float*, const float*, float*, float);
""",
        2,
        32,
        [203, real(203), real(203), real(203), 0.1],
        lambda n, g, x, d, s: {3: np.where(x > 0, g, g * s)},
    ),
    case(
        "activate_all",
        r"""
typedef enum { LOGISTIC, RELU, ELU, LINEAR } ACT;
__device__ float apply(float x, ACT a)
{
    switch(a){
        case LOGISTIC: return 1.f/(1.f + expf(-x));
        case RELU: return x*(x>0);
        case ELU: return (x >= 0)*x + (x < 0)*(expf(x)-1);
        default: break;
    }
    return x;
}
__global__ void activate_all(float *x, int n, ACT a)
{
    int i = (blockIdx.x + blockIdx.y*gridDim.x) * blockDim.x + threadIdx.x;
    if(i < n) x[i] = apply(x[i], a);
}
""",
        (3, 2),
        32,
        [real(173), 173, 2],
        lambda x, *_: {0: np.where(x < 0, np.expm1(x), x)},
    ),
    case(
        "swiglu",
        r"""
#include <cstdint>
__device__ __forceinline__ float silu(float z) { return __fdividef(z, 1.0f + __expf(-z)); }
__global__ void swiglu(float* __restrict__ out, const float* __restrict__ in, const int d) {
  const int64_t token = blockIdx.x;
  for (int64_t j = threadIdx.x; j < d; j += blockDim.x)
    out[token * d + j] = silu(__ldg(&in[token * 2 * d + j])) * __ldg(&in[token * 2 * d + d + j]);
}
""",
        5,
        32,
        [real(5, 45), real(5, 2, 45), 45],
        lambda o, x, d: {0: x[:, 0] * sigmoid(x[:, 0]) * x[:, 1]},
    ),
    case(
        "sgd_momentum",
        r"""
extern "C" __global__ void sgd_momentum(float *w, float *vel, float *grad, float lr, float mu,
                                        float decay, size_t n) {
  size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
  while (i < n) {
    vel[i] = mu * vel[i] - lr * (grad[i] + decay * w[i]);
    w[i] += vel[i];
    grad[i] = 0;
    i += (size_t)gridDim.x * blockDim.x;
  }
}
""",
        2,
        48,
        [real(211), real(211), real(211), 0.1, 0.9, 0.01, np.uint64(211)],
        _momentum,
    ),
    case(
        "smooth_l1",
        r"""
__global__ void smooth_l1(int n, float *pred, float *truth, float *delta, float *error)
{
    int i = blockIdx.x*blockDim.x + threadIdx.x;
    if(i < n){
        float d = truth[i] - pred[i];
        if(fabsf(d) < 1){ error[i] = d*d; delta[i] = d; }
        else { error[i] = 2*fabsf(d) - 1; delta[i] = (d > 0) ? 1 : -1; }
    }
}
""",
        2,
        64,
        [99, real(99), real(99), real(99), real(99)],
        lambda n, p, t, *_: {
            3: np.clip(t - p, -1, 1),
            4: np.where(abs(t - p) < 1, (t - p) ** 2, 2 * abs(t - p) - 1),
        },
    ),
    case(
        "priceOptions",
        r"""
__device__ inline float phi(float d) { return 0.5f * erfcf(-d * 0.70710678f); }
__device__ void priceOne(float &c, float &p, float S, float K, float T, float r, float vol) {
    float rootT = sqrtf(T);
    float d1 = (logf(S / K) + (r + 0.5f * vol * vol) * T) / (vol * rootT), d2 = d1 - vol * rootT;
    float disc = K * expf(-r * T);
    c = S * phi(d1) - disc * phi(d2);
    p = disc * (1.0f - phi(d2)) - S * (1.0f - phi(d1));
}
__global__ void __launch_bounds__(128) priceOptions(float *call, float *put, float *spot,
        float *strike, float *years, float r, float vol, int count) {
    const int o = blockDim.x * blockIdx.x + threadIdx.x;
    if (o < count) priceOne(call[o], put[o], spot[o], strike[o], years[o], r, vol);
}
""",
        2,
        128,
        [real(141), real(141), pos(141), pos(141), pos(141), 0.02, 0.3, 141],
        _black_scholes,
    ),
    case(
        "rgbToGrey",
        r"""
#define CHANNELS 3
__global__ void rgbToGrey(unsigned char *grey, const unsigned char *rgb, int width, int height) {
    int Col = threadIdx.x + blockIdx.x * blockDim.x;
    int Row = threadIdx.y + blockIdx.y * blockDim.y;
    if (Col < width && Row < height) {
        int at = Row * width + Col;
        const unsigned char *px = &rgb[at * CHANNELS];
        grey[at] = (77 * px[0] + 150 * px[1] + 29 * px[2] + 128) >> 8;
    }
}
""",
        (3, 2),
        (8, 8),
        [u8(13, 21), u8(13, 21, 3), 21, 13],
        lambda g, p, *_: {0: (p @ [77, 150, 29] + 128) >> 8},
    ),
    case(
        "luma_rgba",
        r"""
__global__ void luma_rgba(const uchar4* const image, float* const luma, int numRows, int numCols)
{
  const int2 p = make_int2(blockIdx.x * blockDim.x + threadIdx.x,
                           blockIdx.y * blockDim.y + threadIdx.y);
  if (p.x >= numCols || p.y >= numRows) return;
  uchar4 c = image[p.y * numCols + p.x];
  luma[p.y * numCols + p.x] = (.299f * c.x + .587f * c.y + .114f * c.z) / 255.f;
}
""",
        (3, 3),
        (8, 4),
        [u8(11, 19, 4), real(11, 19), 11, 19],
        lambda p, *_: {1: p @ [0.299, 0.587, 0.114, 0] / 255},
    ),
    case(
        "brightenBGR",
        r"""
__device__ unsigned char sat(int v) { return v < 0 ? 0 : (v > 255 ? 255 : v); }
__global__ void brightenBGR(uchar3 *img, int pixels, int gain) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= pixels) return;
    uchar3 p = img[i];
    img[i] = make_uchar3(sat(p.z + gain), sat(p.y + gain), sat(p.x + gain));  // BGR → RGB
}
""",
        2,
        64,
        [u8(101, 3), 101, 40],
        lambda p, n, g: {0: np.clip(p[:, ::-1] + g, 0, 255)},
    ),
    case(
        "quantize_i8",
        r"""
#include <stdint.h>
__global__ void quantize_i8(const float* x, int8_t* q, float inv_scale, int zero, int n) {
    int i = threadIdx.x + blockDim.x * blockIdx.x;
    if (i < n) {
        int level = __float2int_rn(x[i] * inv_scale) + zero;
        q[i] = static_cast<int8_t>(max(-128, min(127, level)));
    }
}
""",
        3,
        64,
        [real(157), ints(157, dtype=np.int8), 64.0, 3, 157],
        lambda x, q, s, z, n: {1: np.clip(np.rint(x * s) + z, -128, 127)},
    ),
    case(
        "residual_half",
        r"""
#include <cuda_fp16.h>
__global__ void residual_half(const half* x, const half* skip, half* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = __float2half(fmaxf(__half2float(x[i]) + __half2float(skip[i]), 0.0f));
}
""",
        2,
        64,
        [f16(117), f16(117), f16(117), 117],
        lambda x, s, *_: {2: np.maximum(x + s, 0)},
    ),
    case(
        "haxpy2",
        r"""
#include <cuda_fp16.h>
__global__ void haxpy2(int n, float a, const __half* x, __half* y) {
    const __half2* x2 = (const __half2*)x;
    __half2* y2 = (__half2*)y;
    __half2 a2 = __float2half2_rn(a);
    for (int i = threadIdx.x + blockDim.x * blockIdx.x; i < n / 2; i += blockDim.x * gridDim.x)
        y2[i] = __hfma2(a2, x2[i], y2[i]);
}
""",
        1,
        32,
        [150, 0.75, f16(150), f16(150)],
        lambda n, a, x, y: {3: a * x + y},
    ),
    case(
        "advance",
        r"""
struct Particle { float3 pos; float3 vel; };
inline __host__ __device__ float3 operator*(float3 a, float s) {
    return make_float3(a.x * s, a.y * s, a.z * s);
}
inline __host__ __device__ void operator+=(float3 &a, float3 b) { a.x+=b.x; a.y+=b.y; a.z+=b.z; }
__global__ void advance(Particle *ps, float dt, unsigned int count) {
    unsigned int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    Particle &p = ps[i];
    p.vel.z -= 9.81f * dt;
    p.pos += p.vel * dt;
}
""",
        3,
        32,
        [real(77, 2, 3), 0.05, np.uint32(77)],
        lambda p, dt, n: {0: np.stack([p[:, 0] + (v := p[:, 1] - [0, 0, 9.81 * dt]) * dt, v], 1)},
    ),
    case(
        "unit_normals",
        r"""
__global__ void unit_normals(float4 *v, int n) {
    int i = __mul24(blockIdx.x, blockDim.x) + threadIdx.x;
    if (i < n) {
        float4 a = v[i];
        float inv = rsqrtf(a.x * a.x + a.y * a.y + a.z * a.z);
        a.x *= inv; a.y *= inv; a.z *= inv;
        v[i] = a;
    }
}
""",
        3,
        32,
        [real(83, 4), 83],
        lambda v, n: {
            0: v / put(np.linalg.norm(v[:, :3], axis=1)[:, None] + 0 * v, np.s_[:, 3], 1)
        },
    ),
    case(
        "transform",
        r"""
struct SoftSign { __device__ float operator()(float v) const { return v / (1.f + fabsf(v)); } };
template <class Op, int ITEMS>
__global__ void transform(const float* in, float* out, int n) {
  Op op;
  int base = blockIdx.x * blockDim.x * ITEMS + threadIdx.x;
#pragma unroll
  for (int k = 0; k < ITEMS; ++k, base += blockDim.x) {
    if (base >= n) break;
    out[base] = op(in[base]);
  }
}
template __global__ void transform<SoftSign, 4>(const float*, float*, int);
""",
        3,
        32,
        [real(301), real(301), 301],
        lambda x, *_: {1: x / (1 + abs(x))},
    ),
    case(
        "square_some",
        r"""
// only one block is launched, so the end of the array keeps its values
__global__ void square_some(float *a, int N)
{
  int idx = blockIdx.x * blockDim.x + threadIdx.x;
  if (idx<N) a[idx] = pow(a[idx], 2);
}
""",
        1,
        96,
        [real(130), 130],
        lambda a, n: {0: put(a, np.s_[:96], a[:96] ** 2)},
    ),
    case(
        "mix_down",
        r"""
#include <cufft.h>
__global__ void mix_down(cufftComplex *iq, float cyclesPerSample, int n) {
    int t = blockIdx.x * blockDim.x + threadIdx.x;
    if (t < n) {
        float s, c;
        sincosf(-6.28318530718f * cyclesPerSample * t, &s, &c);
        cufftComplex z = iq[t];
        iq[t].x = z.x * c - z.y * s;
        iq[t].y = z.x * s + z.y * c;
    }
}
""",
        2,
        64,
        [cplx(109), 0.013, 109],
        lambda z, f, n: {0: z * np.exp(-2j * np.pi * f * np.arange(n))},
    ),
    case(
        "horner",
        r"""
void horner(const double *x, double *y, int n, const double *coef, int degree)
{
    while (n--) {
        double r = coef[degree];
        for (int k = degree - 1; k >= 0; k--) r = r * *x + coef[k];
        *y++ = r;
        x++;
    }
}
""",
        1,
        1,
        [f64(53), f64(53), 53, f64(5), 4],
        lambda x, y, n, c, d: {1: np.polyval(c[::-1], x)},
    ),
]
