"""Model-written kernels in the styles of the CUDA samples, PolyBench, Rodinia and SGEMM ladders."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr

from .build import Case, blocks, case, f64, ints, pos, put, real, slide


def instance(arguments, template):
    """The case `template`, whose kernel is a template, with these template arguments."""
    return replace(template, kernel=f"{template.kernel}<{arguments}>")


def per_block(x, span, grid):
    """What each of `grid` blocks sums, when they take turns at runs of `span` elements."""
    return blocks(x, span * grid).reshape(-1, grid, span).sum((0, 2))


def _options(call, puts, s, x, t, r, v, n):
    d1 = (np.log(s / x) + (r + v * v / 2) * t) / (v * np.sqrt(t))
    d2, strike = d1 - v * np.sqrt(t), x * np.exp(-r * t)
    return {0: s * ndtr(d1) - strike * ndtr(d2), 1: strike * ndtr(-d2) - s * ndtr(-d1)}


def _bodies(new, old, velocity, dt, damping, soft, n, tiles):
    r = old[None, :, :3] - old[:, None, :3]
    pull = (r * (old[:, 3] * ((r * r).sum(-1) + soft) ** -1.5)[..., None]).sum(1)
    v = (velocity[:, :3] + pull * dt) * damping
    return {0: put(old, np.s_[:, :3], old[:, :3] + v * dt), 2: put(velocity, np.s_[:, :3], v)}


def _star(out, x, c, *_):
    taps = np.zeros((5, 5, 5))
    taps[:, 2, 2] = taps[2, :, 2] = taps[2, 2, :] = c[[2, 1, 0, 1, 2]]
    return {0: put(out, np.s_[2:-2, 2:-2, 2:-2], slide(x, taps))}


def _correlation(m, n, out, data):
    product = data.T @ data
    np.fill_diagonal(product, 1)
    product[-1, -1] = out[-1, -1]
    return {2: product}


def _project(ni, nj, a, r, q, k):
    row = q[:, k] @ a[:, k + 1 :]
    rest = a[:, k + 1 :] - np.outer(q[:, k], row)
    return {2: put(a, np.s_[:, k + 1 :], rest), 3: put(r, np.s_[k, k + 1 :], row)}


def _plane(ni, nj, nk, a, b, i):
    taps = np.zeros((3, 3, 3))
    taps[0, 0, 0], taps[2, 0, 0] = 2 + 5 - 8, 4 + 7 + 10
    taps[1, :, 1] = -3, 6, -9
    taps[0, :, 2], taps[2, :, 2] = (2, 5, -8), (4, 7, 10)
    return {4: put(b, np.s_[i, 1:-1, 1:-1], slide(a, taps)[i - 1])}


def _sweep(a, b):
    for j in range(1, b.shape[1]):
        b[:, j] -= a[:, j] ** 2 / b[:, j - 1]
    return b


def _adjust(delta, hid, ly, n, w, old):
    step = 0.3 * np.outer(put(ly, 0, 1), delta[1:]) + 0.3 * old[:, 1:]
    return {4: put(w, np.s_[:, 1:], w[:, 1:] + step), 5: put(old, np.s_[:, 1:], step)}


def _fan(m, a, b, n, _, t):
    factors = m[t + 1 :, t]
    return {
        1: put(a, np.s_[t + 1 :, t:], a[t + 1 :, t:] - np.outer(factors, a[t, t:])),
        2: put(b, np.s_[t + 1 :], b[t + 1 :] - factors * b[t]),
    }


def _speckle(rows, count, north, south, west, east, q0, c, image):
    padded = np.pad(image, 1, "edge")
    sides = [padded[1:-1, :-2], padded[1:-1, 2:], padded[:-2, 1:-1], padded[2:, 1:-1]]
    d = np.array(sides) - image
    gradient, laplacian = (d * d).sum(0) / image**2, d.sum(0) / image
    q = (gradient / 2 - laplacian**2 / 16) / (1 + laplacian / 4) ** 2
    return {**dict(enumerate(d, 2)), 7: np.clip(1 / (1 + (q - q0) / (q0 * (1 + q0))), 0, 1)}


def _hotspot(power, t, out, cols, rows, cap, rx, ry, rz, step):
    flow = slide(t, np.array([[0, 1 / ry, 0], [1 / rx, 0, 1 / rx], [0, 1 / ry, 0]]), 1, "edge")
    return {2: t + step / cap * (power + flow - 2 * t * (1 / rx + 1 / ry) + (80 - t) / rz)}


def _gemm(m, n, k, alpha, a, b, beta, c):
    return {7: alpha * a @ b + beta * c}


def _gemm_args(m, n, k):
    return [m, n, k, 0.5, real(m, k), real(k, n), 3.0, real(m, n)]


SHARED_MEMORY = r"""
#include <cooperative_groups.h>
namespace cg = cooperative_groups;

template <class T> struct SharedMemory {
    __device__ inline operator T *() {
        extern __shared__ int raw_words[];
        return (T *)raw_words;
    }
    __device__ inline operator const T *() const {
        extern __shared__ int raw_words[];
        return (T *)raw_words;
    }
};
template <> struct SharedMemory<double> {
    __device__ inline operator double *() {
        extern __shared__ double raw_doubles[];
        return (double *)raw_doubles;
    }
};
"""

SAMPLES = [
    instance(
        "double",
        case(
            "reduce_modulo",
            SHARED_MEMORY
            + r"""
template <class T> __global__ void reduce_modulo(T *src, T *partial, unsigned int n) {
    cg::thread_block cta = cg::this_thread_block();
    T *buf = SharedMemory<T>();
    unsigned int t = threadIdx.x;
    unsigned int g = blockIdx.x * blockDim.x + threadIdx.x;
    buf[t] = (g < n) ? src[g] : 0;
    cg::sync(cta);
    for (unsigned int gap = 1; gap < blockDim.x; gap *= 2) {
        if ((t % (2 * gap)) == 0) { buf[t] += buf[t + gap]; }   // slow, divergent
        cg::sync(cta);
    }
    if (t == 0) partial[blockIdx.x] = buf[0];
}
""",
            5,
            128,
            [f64(601), f64(5), np.uint32(601)],
            lambda x, out, n: {1: blocks(x, 128).sum(1)},
            shared_bytes=1024,
        ),
    ),
    instance(
        "int, 256",
        case(
            "reduce_unrolled",
            SHARED_MEMORY
            + r"""
template <class T, unsigned int THREADS>
__global__ void reduce_unrolled(T *src, T *partial, unsigned int n) {
    cg::thread_block cta = cg::this_thread_block();
    T *buf = SharedMemory<T>();
    unsigned int t = threadIdx.x;
    unsigned int g = blockIdx.x * (THREADS * 2) + threadIdx.x;
    T mine = (g < n) ? src[g] : 0;
    if (g + THREADS < n) mine += src[g + THREADS];
    buf[t] = mine;
    cg::sync(cta);
    if ((THREADS >= 512) && (t < 256)) { buf[t] = mine = mine + buf[t + 256]; }
    cg::sync(cta);
    if ((THREADS >= 256) && (t < 128)) { buf[t] = mine = mine + buf[t + 128]; }
    cg::sync(cta);
    if ((THREADS >= 128) && (t < 64)) { buf[t] = mine = mine + buf[t + 64]; }
    cg::sync(cta);
    cg::thread_block_tile<32> warp = cg::tiled_partition<32>(cta);
    if (cta.thread_rank() < 32) {
        if (THREADS >= 64) mine += buf[t + 32];
        for (int d = warp.size() / 2; d > 0; d /= 2) mine += warp.shfl_down(mine, d);
    }
    if (cta.thread_rank() == 0) partial[blockIdx.x] = mine;
}
""",
            3,
            256,
            [ints(1301), ints(3), np.uint32(1301)],
            lambda x, out, n: {1: blocks(x, 512).sum(1)},
            shared_bytes=1024,
        ),
    ),
    instance(
        "float, 64, false",
        case(
            "reduce_many_each",
            SHARED_MEMORY
            + r"""
template <class T> __device__ __forceinline__ T laneSum(unsigned int mask, T v) {
    for (int d = warpSize / 2; d > 0; d /= 2) v += __shfl_down_sync(mask, v, d);
    return v;
}
template <typename T, unsigned int THREADS, bool POW2>
__global__ void reduce_many_each(const T *__restrict__ src, T *__restrict__ partial, unsigned n) {
    T *buf = SharedMemory<T>();
    unsigned int t = threadIdx.x;
    unsigned int step = THREADS * gridDim.x;
    unsigned int spare = (THREADS & 31);
    spare = (spare > 0) ? (32 - spare) : spare;
    const unsigned int mask = (0xffffffff) >> spare;
    T mine = 0;
    unsigned int g = blockIdx.x * THREADS * 2 + threadIdx.x;
    step = step << 1;
    while (g < n) {
        mine += src[g];
        if (POW2 || (g + THREADS) < n) mine += src[g + THREADS];
        g += step;
    }
    mine = laneSum<T>(mask, mine);
    if ((t % warpSize) == 0) buf[t / warpSize] = mine;
    __syncthreads();
    const unsigned int warps = (THREADS / warpSize) > 0 ? (THREADS / warpSize) : 1;
    if (t < warpSize) {
        mine = t < warps ? buf[t] : T(0);
        mine = laneSum<T>(mask, mine);
    }
    if (t == 0) partial[blockIdx.x] = mine;
}
""",
            3,
            64,
            [real(26003), real(3), np.uint32(26003)],
            lambda x, out, n: {1: per_block(x, 128, 3)},
            shared_bytes=8,
        ),
    ),
    case(
        "reduce_groups",
        r"""
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
using namespace cooperative_groups;
__device__ float ownShare(const float *v, int n) {
    float s = 0;
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    for (; i < n / 4; i += blockDim.x * gridDim.x) {
        float4 q = ((const float4 *)v)[i];
        s += q.x + q.y + q.z + q.w;
    }
    int last = n / 4 * 4 + blockIdx.x * blockDim.x + threadIdx.x;   // up to three are left
    if (last < n) s += v[last];
    return s;
}
__global__ void reduce_groups(float *total, const float *v, int n) {
    auto tile = tiled_partition<32>(this_thread_block());
    float s = reduce(tile, ownShare(v, n), plus<float>());
    if (tile.thread_rank() == 0) atomicAdd(total, s);
}
""",
        2,
        64,
        [real(1), pos(34003), 34003],
        lambda total, v, n: {0: total + v.sum()},
    ),
    case(
        "scalar_products",
        r"""
#define IMUL(a, b) __mul24(a, b)
#define SLOTS 128
__global__ void scalar_products(float *d_C, float *d_A, float *d_B, int vectors, int length) {
    __shared__ float slot[SLOTS];
    for (int v = blockIdx.x; v < vectors; v += gridDim.x) {
        int first = IMUL(length, v);
        int end = first + length;
        for (int s = threadIdx.x; s < SLOTS; s += blockDim.x) {
            float sum = 0;
            for (int p = first + s; p < end; p += SLOTS) sum += d_A[p] * d_B[p];
            slot[s] = sum;
        }
        for (int half = SLOTS / 2; half > 0; half >>= 1) {
            __syncthreads();
            for (int s = threadIdx.x; s < half; s += blockDim.x) slot[s] += slot[half + s];
        }
        __syncthreads();
        if (threadIdx.x == 0) d_C[v] = slot[0];
    }
}
""",
        3,
        32,
        [real(7), real(7, 8411), real(7, 8411), 7, 8411],
        lambda c, a, b, *_: {0: (a * b).sum(1)},
    ),
    instance(
        "8",
        case(
            "MatrixMulSteps",
            r"""
#define AS(i, j) As[i][j]
#define BS(i, j) Bs[i][j]
template <int BLOCK> __global__ void MatrixMulSteps(float *C, float *A, float *B, int wA, int wB) {
    int bx = blockIdx.x, by = blockIdx.y;
    int tx = threadIdx.x, ty = threadIdx.y;
    int aBegin = wA * BLOCK * by;
    int aEnd = aBegin + wA - 1;
    int aStep = BLOCK;
    int bBegin = BLOCK * bx;
    int bStep = BLOCK * wB;
    float piece = 0;
    for (int a = aBegin, b = bBegin; a <= aEnd; a += aStep, b += bStep) {
        __shared__ float As[BLOCK][BLOCK];
        __shared__ float Bs[BLOCK][BLOCK];
        AS(ty, tx) = A[a + wA * ty + tx];
        BS(ty, tx) = B[b + wB * ty + tx];
        __syncthreads();
#pragma unroll
        for (int k = 0; k < BLOCK; ++k) piece += AS(ty, k) * BS(k, tx);
        __syncthreads();
    }
    int corner = wB * BLOCK * by + BLOCK * bx;
    C[corner + wB * ty + tx] = piece;
}
""",
            (5, 3),
            (8, 8),
            [real(24, 40), real(24, 536), real(536, 40), 536, 40],
            lambda c, a, b, *_: {0: a @ b},
        ),
    ),
    case(
        "transposeDiagonal",
        r"""
#define TILE_DIM 16
#define BLOCK_ROWS 4
__global__ void transposeDiagonal(float *odata, float *idata, int width, int height) {
    __shared__ float tile[TILE_DIM][TILE_DIM + 1];
    int col, row;   // blocks are renumbered along diagonals, against partition camping
    if (width == height) {
        row = blockIdx.x;
        col = (blockIdx.x + blockIdx.y) % gridDim.x;
    } else {
        int serial = blockIdx.x + gridDim.x * blockIdx.y;
        row = serial % gridDim.y;
        col = ((serial / gridDim.y) + row) % gridDim.x;
    }
    int x = col * TILE_DIM + threadIdx.x;
    int y = row * TILE_DIM + threadIdx.y;
    int from = x + (y)*width;
    x = row * TILE_DIM + threadIdx.x;
    y = col * TILE_DIM + threadIdx.y;
    int to = x + (y)*height;
    for (int i = 0; i < TILE_DIM; i += BLOCK_ROWS)
        tile[threadIdx.y + i][threadIdx.x] = idata[from + i * width];
    __syncthreads();
    for (int i = 0; i < TILE_DIM; i += BLOCK_ROWS)
        odata[to + i * height] = tile[threadIdx.x][threadIdx.y + i];
}
""",
        (5, 3),
        (16, 4),
        [real(80, 48), real(48, 80), 80, 48],
        lambda out, x, *_: {0: x.T},
    ),
    case(
        "separable_rows",
        r"""
#define RADIUS 5
#define BX 8
#define BY 4
#define RESULT_STEPS 4
#define HALO_STEPS 1
__global__ void separable_rows(float *dst, float *src, const float *taps, int w, int h, int pitch) {
    __shared__ float line[BY][(RESULT_STEPS + 2 * HALO_STEPS) * BX];
    const int x0 = (blockIdx.x * RESULT_STEPS - HALO_STEPS) * BX + threadIdx.x;
    const int y0 = blockIdx.y * BY + threadIdx.y;
    src += y0 * pitch + x0;
    dst += y0 * pitch + x0;
#pragma unroll
    for (int i = HALO_STEPS; i < HALO_STEPS + RESULT_STEPS; i++)
        line[threadIdx.y][threadIdx.x + i * BX] = src[i * BX];
#pragma unroll
    for (int i = 0; i < HALO_STEPS; i++)
        line[threadIdx.y][threadIdx.x + i * BX] = (x0 >= -i * BX) ? src[i * BX] : 0;
#pragma unroll
    for (int i = HALO_STEPS + RESULT_STEPS; i < HALO_STEPS + RESULT_STEPS + HALO_STEPS; i++)
        line[threadIdx.y][threadIdx.x + i * BX] = (w - x0 > i * BX) ? src[i * BX] : 0;
    __syncthreads();
#pragma unroll
    for (int i = HALO_STEPS; i < HALO_STEPS + RESULT_STEPS; i++) {
        float sum = 0;
#pragma unroll
        for (int j = -RADIUS; j <= RADIUS; j++)
            sum += taps[RADIUS - j] * line[threadIdx.y][threadIdx.x + i * BX + j];
        dst[i * BX] = sum;
    }
}
""",
        (3, 3),
        (8, 4),
        [real(12, 101), real(12, 101), real(11), 96, 12, 101],
        lambda dst, src, taps, *_: {0: put(dst, np.s_[:, :96], slide(src[:, :96], taps[::-1], 5))},
    ),
    case(
        "options_in_pairs",
        r"""
__device__ inline float normalCdf(float d) {
    const float B1 = 0.31938153f, B2 = -0.356563782f, B3 = 1.781477937f;
    const float B4 = -1.821255978f, B5 = 1.330274429f;
    float k = __fdividef(1.0f, (1.0f + 0.2316419f * fabsf(d)));
    float tail = 0.3989422804f * __expf(-0.5f * d * d) *
                 (k * (B1 + k * (B2 + k * (B3 + k * (B4 + k * B5)))));
    if (d > 0) tail = 1.0f - tail;
    return tail;
}
__device__ inline void price(float &call, float &put, float S, float X, float T, float R, float V) {
    float root = __fdividef(1.0F, rsqrtf(T));
    float d1 = __fdividef(__logf(S / X) + (R + 0.5f * V * V) * T, V * root);
    float n1 = normalCdf(d1), n2 = normalCdf(d1 - V * root);
    float discount = __expf(-R * T);
    call = S * n1 - X * discount * n2;
    put = X * discount * (1.0f - n2) - S * (1.0f - n1);
}
__launch_bounds__(128) __global__
void options_in_pairs(float2 *__restrict calls, float2 *__restrict puts, float2 *__restrict S,
                      float2 *__restrict X, float2 *__restrict T, float R, float V, int n) {
    const int o = blockDim.x * blockIdx.x + threadIdx.x;
    if (o < (n / 2)) {
        float c1, c2, p1, p2;
        price(c1, p1, S[o].x, X[o].x, T[o].x, R, V);
        price(c2, p2, S[o].y, X[o].y, T[o].y, R, V);
        calls[o] = make_float2(c1, c2);
        puts[o] = make_float2(p1, p2);
    }
}
""",
        2,
        128,
        [real(346), real(346), pos(346), pos(346), pos(346, high=5), 0.02, 0.3, 346],
        _options,
    ),
    instance(
        "float",
        case(
            "integrate_tiles",
            SHARED_MEMORY
            + r"""
template <typename T> struct vec3 { typedef float Type; };
template <typename T> struct vec4 { typedef float Type; };
template <> struct vec3<float> { typedef float3 Type; };
template <> struct vec4<float> { typedef float4 Type; };
template <typename T> __device__ typename vec3<T>::Type
attract(typename vec3<T>::Type a, typename vec4<T>::Type me, typename vec4<T>::Type other, T soft) {
    typename vec3<T>::Type r;
    r.x = other.x - me.x; r.y = other.y - me.y; r.z = other.z - me.z;
    T d2 = r.x * r.x + r.y * r.y + r.z * r.z;
    d2 += soft;
    T inv = rsqrtf(d2);
    T s = other.w * (inv * inv * inv);
    a.x += r.x * s; a.y += r.y * s; a.z += r.z * s;
    return a;
}
template <typename T> __global__ void
integrate_tiles(typename vec4<T>::Type *__restrict__ next, typename vec4<T>::Type *__restrict__ now,
                typename vec4<T>::Type *vel, float dt, float damping, T soft, unsigned n, int tiles)
{
    cg::thread_block cta = cg::this_thread_block();
    int me = blockIdx.x * blockDim.x + threadIdx.x;
    if (me >= n) return;
    typename vec4<T>::Type p = now[me];
    typename vec4<T>::Type *cache = SharedMemory<typename vec4<T>::Type>();
    typename vec3<T>::Type a = {0.0f, 0.0f, 0.0f};
    for (int tile = 0; tile < tiles; tile++) {
        cache[threadIdx.x] = now[tile * blockDim.x + threadIdx.x];
        cg::sync(cta);
#pragma unroll 128
        for (unsigned int j = 0; j < blockDim.x; j++) a = attract<T>(a, p, cache[j], soft);
        cg::sync(cta);
    }
    typename vec4<T>::Type v = vel[me];
    v.x += a.x * dt; v.y += a.y * dt; v.z += a.z * dt;
    v.x *= damping; v.y *= damping; v.z *= damping;
    p.x += v.x * dt; p.y += v.y * dt; p.z += v.z * dt;
    next[me] = p;
    vel[me] = v;
}
""",
            3,
            96,
            [real(288, 4), pos(288, 4), real(288, 4), 0.01, 0.99, 0.05, np.uint32(288), 3],
            _bodies,
            shared_bytes=1536,
        ),
    ),
    case(
        "marching_star",
        r"""
#define R 2
__global__ void marching_star(float *out, const float *in, const float *c, int nx, int ny, int nz) {
    const int gx = blockIdx.x * blockDim.x + threadIdx.x;
    const int gy = blockIdx.y * blockDim.y + threadIdx.y;
    const int sy = nx + 2 * R, sz = sy * (ny + 2 * R);
    bool live = true;
    if ((gx >= nx) || (gy >= ny)) live = false;
    int reading = R * sy + R + gy * sy + gx, writing = 0;
    float ahead[R], behind[R], here;
    for (int i = R - 2; i >= 0; i--) { if (live) behind[i] = in[reading]; reading += sz; }
    if (live) here = in[reading];
    writing = reading;
    reading += sz;
    for (int i = 0; i < R; i++) { if (live) ahead[i] = in[reading]; reading += sz; }
    for (int z = 0; z < nz; z++) {   // slide the registers one plane on
        for (int i = R - 1; i > 0; i--) behind[i] = behind[i - 1];
        behind[0] = here;
        here = ahead[0];
        for (int i = 0; i < R - 1; i++) ahead[i] = ahead[i + 1];
        if (live) ahead[R - 1] = in[reading];
        reading += sz;
        writing += sz;
        if (!live) continue;
        float v = c[0] * here;
        for (int i = 1; i <= R; i++)
            v += c[i] * (ahead[i - 1] + behind[i - 1] + in[writing - i] + in[writing + i] +
                         in[writing - i * sy] + in[writing + i * sy]);
        out[writing] = v;
    }
}
""",
        (2, 2),
        (8, 4),
        [real(71, 11, 17), real(71, 11, 17), real(3), 13, 7, 67],
        _star,
    ),
]

POLYBENCH_HEADER = r"""
#define DATA_TYPE float
#define POLYBENCH_LOOP_BOUND(fixed, given) given
#define _PB_NI POLYBENCH_LOOP_BOUND(NI, ni)
#define _PB_NJ POLYBENCH_LOOP_BOUND(NJ, nj)
#define _PB_NK POLYBENCH_LOOP_BOUND(NK, nk)
"""

POLYBENCH = [
    case(
        "mm2_second",
        POLYBENCH_HEADER
        + r"""
#define NJ 75
#define NL 40
__global__ void mm2_second(int ni, int nj, int nk, int nl, DATA_TYPE alpha, DATA_TYPE beta,
                           DATA_TYPE *tmp, DATA_TYPE *C, DATA_TYPE *D) {
    int j = blockIdx.x * blockDim.x + threadIdx.x;
    int i = blockIdx.y * blockDim.y + threadIdx.y;
    if ((i < _PB_NI) && (j < nl)) {
        D[i * NL + j] *= beta;
        int k;
        for (k = 0; k < _PB_NJ; k++) { D[i * NL + j] += alpha * tmp[i * NJ + k] * C[k * NL + j]; }
    }
}
""",
        (2, 3),
        (32, 8),
        [19, 71, 5, 37, 1.5, 1.2, real(19, 75), real(71, 40), real(19, 40)],
        lambda ni, nj, nk, nl, alpha, beta, t, c, d: {
            8: put(d, np.s_[:, :nl], (beta * d + alpha * t[:, :nj] @ c)[:, :nl])
        },
    ),
    case(
        "bicg_both",
        POLYBENCH_HEADER
        + r"""
__global__ void bicg_both(int ni, int nj, DATA_TYPE *A, DATA_TYPE *r, DATA_TYPE *s, DATA_TYPE *p,
                          DATA_TYPE *q) {
    int t = blockIdx.x * blockDim.x + threadIdx.x;
    int i, j;
    if (t < _PB_NJ) {
        s[t] = 0.0f;
        for (i = 0; i < _PB_NI; i++) s[t] += r[i] * A[i * nj + t];
    }
    if (t < _PB_NI) {
        q[t] = 0.0f;
        for (j = 0; j < _PB_NJ; j++) q[t] += A[t * nj + j] * p[j];
    }
}
""",
        2,
        64,
        [67, 91, real(67, 91), real(67), real(91), real(91), real(67)],
        lambda ni, nj, a, r, s, p, q: {4: r @ a, 6: a @ p},
    ),
    case(
        "gemver_columns",
        POLYBENCH_HEADER
        + r"""
__global__ void gemver_columns(int ni, DATA_TYPE beta, DATA_TYPE *a, DATA_TYPE *u, DATA_TYPE *v,
                               DATA_TYPE *x, DATA_TYPE *y, DATA_TYPE *z) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < _PB_NI) {
        int j;
        for (j = 0; j < _PB_NI; j++) {
            a[j * ni + i] += u[j] * v[i] + u[ni + j] * v[ni + i];
            x[i] += beta * a[j * ni + i] * y[j];
        }
        x[i] += z[i];
    }
}
""",
        3,
        32,
        [77, 1.2, real(77, 77), real(2, 77), real(2, 77), real(77), real(77), real(77)],
        lambda n, beta, a, u, v, x, y, z: {2: a + u.T @ v, 5: x + beta * y @ (a + u.T @ v) + z},
    ),
    case(
        "syr2k_kernel",
        POLYBENCH_HEADER
        + r"""
#define ALPHA 12435
#define BETA 4546
__global__ void syr2k_kernel(int ni, int nj, DATA_TYPE *a, DATA_TYPE *b, DATA_TYPE *c) {
    int j = blockIdx.x * blockDim.x + threadIdx.x;
    int i = blockIdx.y * blockDim.y + threadIdx.y;
    if ((i < _PB_NI) && (j < _PB_NI)) {
        c[i * ni + j] *= BETA;
        for (int k = 0; k < _PB_NJ; k++)
            c[i * ni + j] += ALPHA * a[i * nj + k] * b[j * nj + k] +
                             ALPHA * b[i * nj + k] * a[j * nj + k];
    }
}
""",
        (2, 5),
        (32, 8),
        [35, 69, real(35, 69), real(35, 69), real(35, 35)],
        lambda ni, nj, a, b, c: {4: 4546 * c + 12435 * (a @ b.T + b @ a.T)},
    ),
    case(
        "corr_triangle",
        POLYBENCH_HEADER
        + r"""
__global__ void corr_triangle(int m, int n, DATA_TYPE *sym, DATA_TYPE *data) {
    int j1 = blockIdx.x * blockDim.x + threadIdx.x;
    int i, j2;
    if (j1 < (m - 1)) {
        sym[j1 * m + j1] = 1.0;
        for (j2 = (j1 + 1); j2 < m; j2++) {
            sym[j1 * m + j2] = 0.0;
            for (i = 0; i < n; i++) { sym[j1 * m + j2] += data[i * m + j1] * data[i * m + j2]; }
            sym[j2 * m + j1] = sym[j1 * m + j2];
        }
    }
}
""",
        3,
        32,
        [67, 66, real(67, 67), real(66, 67)],
        _correlation,
    ),
    case(
        "covar_one_based",
        POLYBENCH_HEADER
        + r"""
#define FLOAT_N 3214212.01
__global__ void covar_one_based(int m, int n, DATA_TYPE *mean, DATA_TYPE *data) {
    int j = blockIdx.x * blockDim.x + threadIdx.x + 1;
    if ((j >= 1) && (j < (m + 1))) {
        mean[j] = 0.0;
        int i;
        for (i = 1; i < (n + 1); i++) mean[j] += data[i * (m + 1) + j];
        mean[j] /= (DATA_TYPE)n;
        for (i = 1; i <= n; i++) {
            data[i * (m + 1) + j] -= mean[j];
            data[i * (m + 1) + j] /= sqrt(FLOAT_N);
        }
    }
}
""",
        2,
        32,
        [45, 83, real(46), pos(84, 46, high=900)],
        lambda m, n, mean, x: {
            2: put(mean, np.s_[1:], x[1:, 1:].mean(0)),
            3: put(x, np.s_[1:, 1:], (x[1:, 1:] - x[1:, 1:].mean(0)) / 3214212.01**0.5),
        },
    ),
    case(
        "gramschmidt_project",
        POLYBENCH_HEADER
        + r"""
__global__ void gramschmidt_project(int ni, int nj, DATA_TYPE *a, DATA_TYPE *r, DATA_TYPE *q, int k)
{
    int j = blockIdx.x * blockDim.x + threadIdx.x;
    if ((j > k) && (j < _PB_NJ)) {
        r[k * nj + j] = 0.0;
        int i;
        for (i = 0; i < _PB_NI; i++) { r[k * nj + j] += q[i * nj + k] * a[i * nj + j]; }
        for (i = 0; i < _PB_NI; i++) { a[i * nj + j] -= q[i * nj + k] * r[k * nj + j]; }
    }
}
""",
        2,
        32,
        [73, 41, real(73, 41), real(41, 41), real(73, 41), 6],
        _project,
    ),
    case(
        "conv3d_one_plane",
        POLYBENCH_HEADER
        + r"""
#define AT(di, dj, dk) A[(i + di) * (nk * nj) + (j + dj) * nk + (k + dk)]
__global__ void conv3d_one_plane(int ni, int nj, int nk, DATA_TYPE *A, DATA_TYPE *B, int i) {
    int k = blockIdx.x * blockDim.x + threadIdx.x;
    int j = blockIdx.y * blockDim.y + threadIdx.y;
    DATA_TYPE c11, c12, c13, c21, c22, c23, c31, c32, c33;
    c11 = +2; c21 = +5; c31 = -8;
    c12 = -3; c22 = +6; c32 = -9;
    c13 = +4; c23 = +7; c33 = +10;
    if ((i < (ni - 1)) && (j < (nj - 1)) && (k < (nk - 1)) && (i > 0) && (j > 0) && (k > 0)) {
        B[i * (nk * nj) + j * nk + k] =
            c11 * AT(-1, -1, -1) + c13 * AT(1, -1, -1) + c21 * AT(-1, -1, -1) +
            c23 * AT(1, -1, -1) + c31 * AT(-1, -1, -1) + c33 * AT(1, -1, -1) +
            c12 * AT(0, -1, 0) + c22 * AT(0, 0, 0) + c32 * AT(0, 1, 0) +
            c11 * AT(-1, -1, 1) + c13 * AT(1, -1, 1) + c21 * AT(-1, 0, 1) +
            c23 * AT(1, 0, 1) + c31 * AT(-1, 1, 1) + c33 * AT(1, 1, 1);
    }
}
""",
        (2, 3),
        (32, 8),
        [5, 19, 37, real(5, 19, 37), real(5, 19, 37), 2],
        _plane,
    ),
    case(
        "fdtd_source_row",
        POLYBENCH_HEADER
        + r"""
__global__ void fdtd_source_row(int ni, int nj, DATA_TYPE *_fict_, DATA_TYPE *ex, DATA_TYPE *ey,
                                DATA_TYPE *hz, int t) {
    int j = blockIdx.x * blockDim.x + threadIdx.x;
    int i = blockIdx.y * blockDim.y + threadIdx.y;
    if ((i < _PB_NI) && (j < _PB_NJ)) {
        if (i == 0) { ey[i * nj + j] = _fict_[t]; }
        else { ey[i * nj + j] = ey[i * nj + j] - 0.5f * (hz[i * nj + j] - hz[(i - 1) * nj + j]); }
        if (j > 0) ex[i * (nj + 1) + j] -= 0.5 * (hz[i * nj + j] - hz[i * nj + (j - 1)]);
    }
}
""",
        (2, 3),
        (32, 8),
        [21, 43, real(9), real(21, 44), real(21, 43), real(21, 43), 4],
        lambda ni, nj, source, ex, ey, hz, t: {
            3: put(ex, np.s_[:, 1:-1], ex[:, 1:-1] - np.diff(hz) / 2),
            4: np.vstack([np.full(nj, source[t]), ey[1:] - np.diff(hz, axis=0) / 2]),
        },
    ),
    case(
        "adi_row_sweep",
        POLYBENCH_HEADER
        + r"""
__global__ void adi_row_sweep(int ni, int nj, DATA_TYPE *A, DATA_TYPE *B) {
    int i1 = blockIdx.x * blockDim.x + threadIdx.x;
    if ((i1 < _PB_NI)) {
        for (int i2 = 1; i2 < _PB_NJ; i2++)
            B[i1 * nj + i2] -= A[i1 * nj + i2] * A[i1 * nj + i2] / B[i1 * nj + (i2 - 1)];
    }
}
""",
        1,
        32,
        [23, 71, pos(23, 71), pos(23, 71, low=2, high=3)],
        lambda ni, nj, a, b: {3: _sweep(a, b)},
        must_lift=False,
    ),
]

RODINIA = [
    case(
        "bpnn_forward",
        r"""
#define WIDTH 16
#define HEIGHT 16
__global__ void bpnn_forward(float *units, float *weights, float *partial, int in, int hid) {
    int by = blockIdx.y, tx = threadIdx.x, ty = threadIdx.y;
    int index = (hid + 1) * HEIGHT * by + (hid + 1) * ty + tx + 1 + (hid + 1);
    __shared__ float node[HEIGHT];
    __shared__ float w[HEIGHT][WIDTH];
    if (tx == 0) node[ty] = units[HEIGHT * by + ty + 1];
    __syncthreads();
    w[ty][tx] = weights[index];
    __syncthreads();
    w[ty][tx] = w[ty][tx] * node[ty];
    __syncthreads();
    for (int i = 1; i <= rintf(log2f(HEIGHT)); i++) {
        int two = powf(2, i) + 0.5f;
        if (ty % two == 0) w[ty][tx] = w[ty][tx] + w[ty + two / 2][tx];
        __syncthreads();
    }
    if (tx == 0) partial[by * hid + ty] = w[tx][ty];
}
""",
        (1, 5),
        (16, 16),
        [real(81), real(81, 17), real(5, 16), 80, 16],
        lambda x, w, *_: {2: (x[1:, None] * w[1:, 1:]).reshape(5, 16, 16).sum(1)},
    ),
    case(
        "bpnn_adjust",
        r"""
#define ETA 0.3
#define MOMENTUM 0.3
__global__ void bpnn_adjust(float *delta, int hid, float *ly, int in, float *w, float *oldw) {
    int by = blockIdx.y, tx = threadIdx.x, ty = threadIdx.y;
    int at = (hid + 1) * 16 * by + (hid + 1) * ty + tx + 1 + (hid + 1);
    int from = 16 * by + ty + 1;
    int to = tx + 1;
    w[at] += ((ETA * delta[to] * ly[from]) + (MOMENTUM * oldw[at]));
    oldw[at] = ((ETA * delta[to] * ly[from]) + (MOMENTUM * oldw[at]));
    __syncthreads();
    if (ty == 0 && by == 0) {   // the bias row
        w[to] += ((ETA * delta[to]) + (MOMENTUM * oldw[to]));
        oldw[to] = ((ETA * delta[to]) + (MOMENTUM * oldw[to]));
    }
}
""",
        (1, 5),
        (16, 16),
        [real(17), 16, real(81), 80, real(81, 17), real(81, 17)],
        _adjust,
    ),
    case(
        "Fan2",
        r"""
__global__ void Fan2(float *m, float *a, float *b, int Size, int unused, int t) {
    if (threadIdx.x + blockIdx.x * blockDim.x >= Size - 1 - t) return;
    if (threadIdx.y + blockIdx.y * blockDim.y >= Size - t) return;
    int r = blockIdx.x * blockDim.x + threadIdx.x;
    int c = blockIdx.y * blockDim.y + threadIdx.y;
    *(a + Size * (r + 1 + t) + (c + t)) -= *(m + Size * (r + 1 + t) + t) * a[Size * t + (c + t)];
    if (c == 0) {
        // printf("row %d\n", r);
        b[r + 1 + t] -= m[Size * (r + 1 + t) + (c + t)] * b[t];
    }
}
""",
        (10, 10),
        (4, 4),
        [real(37, 37), real(37, 37), real(37), 37, 32, 5],
        _fan,
    ),
    case(
        "euclid_records",
        r"""
typedef struct place { float lat; float lng; } Place;
__global__ void euclid_records(Place *places, float *distances, int records, float lat, float lng) {
    int id = blockDim.x * (gridDim.x * blockIdx.y + blockIdx.x) + threadIdx.x;
    Place *p = places + id;
    if (id < records) {
        float *d = distances + id;
        *d = (float)sqrt((lat - p->lat) * (lat - p->lat) + (lng - p->lng) * (lng - p->lng));
    }
}
""",
        (3, 2),
        64,
        [real(331, 2), real(331), 331, 0.3, -0.9],
        lambda p, d, n, lat, lng: {1: np.hypot(p[:, 0] - lat, p[:, 1] - lng)},
    ),
    case(
        "kmeans_point",
        r"""
#include <float.h>
__global__ void kmeans_point(float *features, int nfeatures, int npoints, int nclusters,
                             int *membership, float *clusters) {
    const unsigned int block = gridDim.x * blockIdx.y + blockIdx.x;
    const unsigned int point = block * blockDim.x * blockDim.y + threadIdx.x;
    int index = -1;
    if (point < npoints) {
        float best = FLT_MAX;
        for (int i = 0; i < nclusters; i++) {
            int base = i * nfeatures;
            float dist = 0.0;
            for (int j = 0; j < nfeatures; j++) {
                float diff = (features[point + j * npoints] - clusters[base + j]);
                dist += diff * diff;
            }
            if (dist < best) { best = dist; index = i; }
        }
    }
    if (point < npoints) membership[point] = index;
}
""",
        (2, 2),
        32,
        [real(67, 101), 67, 101, 7, ints(101), real(7, 67)],
        lambda x, f, n, k, out, c: {4: ((x - c[..., None]) ** 2).sum(1).argmin(0)},
        must_lift=False,
    ),
    case(
        "srad_coefficient",
        r"""
#define fp float
#define NUMBER_THREADS 128
__global__ void srad_coefficient(int Nr, long Ne, fp *dN, fp *dS, fp *dW, fp *dE, fp q0sqr, fp *c,
                                 fp *I) {
    int ei = blockIdx.x * NUMBER_THREADS + threadIdx.x;
    int row = (ei + 1) % Nr - 1;   // column-major, counted as in MATLAB
    int col = (ei + 1) / Nr + 1 - 1;
    if ((ei + 1) % Nr == 0) { row = Nr - 1; col = col - 1; }
    if (ei < Ne) {
        int Nc = Ne / Nr;
        fp J = I[ei];
        fp n = I[(row == 0 ? 0 : row - 1) + Nr * col] - J;
        fp s = I[(row == Nr - 1 ? row : row + 1) + Nr * col] - J;
        fp w = I[row + Nr * max(col - 1, 0)] - J;
        fp e = I[row + Nr * min(col + 1, Nc - 1)] - J;
        fp G2 = (n * n + s * s + w * w + e * e) / (J * J);
        fp L = (n + s + w + e) / J;
        fp num = (0.5 * G2) - ((1.0 / 16.0) * (L * L));
        fp den = 1 + (0.25 * L);
        fp qsqr = num / (den * den);
        den = (qsqr - q0sqr) / (q0sqr * (1 + q0sqr));
        fp k = 1.0 / (1.0 + den);
        if (k < 0) { k = 0; } else if (k > 1) { k = 1; }
        dN[ei] = n; dS[ei] = s; dW[ei] = w; dE[ei] = e;
        c[ei] = k;
    }
}
""",
        4,
        128,
        [23, np.int64(437), *(real(437) for _ in range(4)), 0.2, real(437), pos(19, 23)],
        _speckle,
    ),
    case(
        "hotspot_overlap",
        r"""
#define BLOCK_SIZE 16
#define IN_RANGE(x, lo, hi) ((x) >= (lo) && (x) <= (hi))
__global__ void hotspot_overlap(float *power, float *src, float *dst, int cols, int rows, float Cap,
                                float Rx, float Ry, float Rz, float step) {
    __shared__ float T[BLOCK_SIZE][BLOCK_SIZE], P[BLOCK_SIZE][BLOCK_SIZE];
    float ambient = 80.0;
    int tx = threadIdx.x, ty = threadIdx.y;
    int top = (BLOCK_SIZE - 2) * blockIdx.y - 1, left = (BLOCK_SIZE - 2) * blockIdx.x - 1;
    int bottom = top + BLOCK_SIZE - 1, right = left + BLOCK_SIZE - 1;
    int index = cols * (top + ty) + left + tx;
    if (IN_RANGE(top + ty, 0, rows - 1) && IN_RANGE(left + tx, 0, cols - 1)) {
        T[ty][tx] = src[index];
        P[ty][tx] = power[index];
    }
    __syncthreads();
    int yMin = (top < 0) ? -top : 0, xMin = (left < 0) ? -left : 0;
    int yMax = (bottom > rows - 1) ? BLOCK_SIZE - 1 - (bottom - rows + 1) : BLOCK_SIZE - 1;
    int xMax = (right > cols - 1) ? BLOCK_SIZE - 1 - (right - cols + 1) : BLOCK_SIZE - 1;
    int N = ty - 1, S = ty + 1, W = tx - 1, E = tx + 1;
    N = (N < yMin) ? yMin : N;  S = (S > yMax) ? yMax : S;
    W = (W < xMin) ? xMin : W;  E = (E > xMax) ? xMax : E;
    bool computed = false;
    float next;
    if (IN_RANGE(tx, 1, BLOCK_SIZE - 2) && IN_RANGE(ty, 1, BLOCK_SIZE - 2) &&
        IN_RANGE(tx, xMin, xMax) && IN_RANGE(ty, yMin, yMax)) {
        computed = true;
        next = T[ty][tx] + step / Cap * (P[ty][tx] + (T[S][tx] + T[N][tx] - 2.0 * T[ty][tx]) / Ry +
               (T[ty][E] + T[ty][W] - 2.0 * T[ty][tx]) / Rx + (ambient - T[ty][tx]) / Rz);
    }
    __syncthreads();
    if (computed) dst[index] = next;
}
""",
        (3, 3),
        (16, 16),
        [real(31, 37), real(31, 37), real(31, 37), 37, 31, 0.5, 2.0, 3.0, 40.0, 0.1],
        _hotspot,
    ),
]

LADDER = [
    instance(
        "16, 16, 4, 4",
        case(
            "sgemm_column_each",
            r"""
#include <cassert>
template <const int BM, const int BN, const int BK, const int TM>
__global__ void sgemm_column_each(int M, int N, int K, float alpha, const float *A, const float *B,
                                  float beta, float *C) {
    const uint tileRow = blockIdx.y, tileCol = blockIdx.x;
    const int col = threadIdx.x % BN, row = threadIdx.x / BN;
    __shared__ float As[BM * BK];
    __shared__ float Bs[BK * BN];
    A += tileRow * BM * K;
    B += tileCol * BN;
    C += tileRow * BM * N + tileCol * BN;
    assert(BM * BK == blockDim.x);
    const uint aCol = threadIdx.x % BK, aRow = threadIdx.x / BK;
    const uint bCol = threadIdx.x % BN, bRow = threadIdx.x / BN;
    float mine[TM] = {0.0};
    for (uint k0 = 0; k0 < K; k0 += BK) {
        As[aRow * BK + aCol] = A[aRow * K + aCol];
        Bs[bRow * BN + bCol] = B[bRow * N + bCol];
        __syncthreads();
        A += BK;
        B += BK * N;
        for (uint k = 0; k < BK; ++k) {
            float b = Bs[k * BN + col];
            for (uint r = 0; r < TM; ++r) mine[r] += As[(row * TM + r) * BK + k] * b;
        }
        __syncthreads();
    }
    for (uint r = 0; r < TM; ++r)
        C[(row * TM + r) * N + col] = alpha * mine[r] + beta * C[(row * TM + r) * N + col];
}
""",
            (3, 2),
            64,
            _gemm_args(32, 48, 268),
            _gemm,
        ),
    ),
    instance(
        "32, 32, 8, 4, 4",
        case(
            "sgemm_quads",
            r"""
template <const int BM, const int BN, const int BK, const int TM, const int TN>
__global__ void sgemm_quads(int M, int N, int K, float alpha, float *A, float *B, float beta,
                            float *C) {
    const int col = threadIdx.x % (BN / TN), row = threadIdx.x / (BN / TN);
    __shared__ __align__(16) float As[BM * BK];
    __shared__ __align__(16) float Bs[BK * BN];
    A += blockIdx.y * BM * K;
    B += blockIdx.x * BN;
    C += blockIdx.y * BM * N + blockIdx.x * BN;
    const uint aRow = threadIdx.x / (BK / 4), aCol = threadIdx.x % (BK / 4);
    const uint bRow = threadIdx.x / (BN / 4), bCol = threadIdx.x % (BN / 4);
    float acc[TM * TN] = {0.0}, left[TM] = {0.0}, right[TN] = {0.0};
    for (uint k0 = 0; k0 < K; k0 += BK) {
        float4 q = reinterpret_cast<float4 *>(&A[aRow * K + aCol * 4])[0];
        As[(aCol * 4 + 0) * BM + aRow] = q.x;   // A is transposed on the way in
        As[(aCol * 4 + 1) * BM + aRow] = q.y;
        As[(aCol * 4 + 2) * BM + aRow] = q.z;
        As[(aCol * 4 + 3) * BM + aRow] = q.w;
        reinterpret_cast<float4 *>(&Bs[bRow * BN + bCol * 4])[0] =
            reinterpret_cast<float4 *>(&B[bRow * N + bCol * 4])[0];
        __syncthreads();
        A += BK;
        B += BK * N;
        for (uint k = 0; k < BK; ++k) {
            for (uint i = 0; i < TM; ++i) left[i] = As[k * BM + row * TM + i];
            for (uint j = 0; j < TN; ++j) right[j] = Bs[k * BN + col * TN + j];
            for (uint i = 0; i < TM; ++i)
                for (uint j = 0; j < TN; ++j) acc[i * TN + j] += left[i] * right[j];
        }
        __syncthreads();
    }
    for (uint i = 0; i < TM; i += 1)
        for (uint j = 0; j < TN; j += 4) {
            float4 q = reinterpret_cast<float4 *>(&C[(row * TM + i) * N + col * TN + j])[0];
            q.x = alpha * acc[i * TN + j] + beta * q.x;
            q.y = alpha * acc[i * TN + j + 1] + beta * q.y;
            q.z = alpha * acc[i * TN + j + 2] + beta * q.z;
            q.w = alpha * acc[i * TN + j + 3] + beta * q.w;
            reinterpret_cast<float4 *>(&C[(row * TM + i) * N + col * TN + j])[0] = q;
        }
}
""",
            (3, 2),
            64,
            _gemm_args(64, 96, 536),
            _gemm,
        ),
    ),
    case(
        "sgemm_by_warps",
        r"""
namespace shape {
constexpr int BM = 32, BN = 32, BK = 4, WM = 32, WN = 16, TM = 2, TN = 2, WNITER = 2, THREADS = 64;
constexpr int WMITER = (WM * WN) / (32 * TM * TN * WNITER), SUBM = WM / WMITER, SUBN = WN / WNITER;
__device__ void stage(int N, int K, const float *A, const float *B, float *As, float *Bs) {
    for (uint off = 0; off + THREADS / BK <= BM; off += THREADS / BK) {
        uint r = threadIdx.x / BK + off, c = threadIdx.x % BK;
        As[c * BM + r] = A[r * K + c];
    }
    for (uint e = threadIdx.x; e < BK * BN; e += THREADS) Bs[e] = B[e / BN * N + e % BN];
}
}
__global__ void __launch_bounds__(shape::THREADS)
sgemm_by_warps(int M, int N, int K, float alpha, float *A, float *B, float beta, float *C) {
    using namespace shape;
    const uint warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const uint wCol = warp % (BN / WN), wRow = warp / (BN / WN);
    const uint tCol = lane % (SUBN / TN), tRow = lane / (SUBN / TN);
    __shared__ float As[BM * BK], Bs[BK * BN];
    A += blockIdx.y * BM * K;
    B += blockIdx.x * BN;
    C += (blockIdx.y * BM + wRow * WM) * N + blockIdx.x * BN + wCol * WN;
    float acc[WMITER * TM * WNITER * TN] = {0.0}, a[WMITER * TM], b[WNITER * TN];
    for (uint k0 = 0; k0 < K; k0 += BK, A += BK, B += BK * N) {
        stage(N, K, A, B, As, Bs);
        __syncthreads();
        for (uint k = 0; k < BK; ++k) {
            for (uint s = 0; s < WMITER; ++s) for (uint i = 0; i < TM; ++i)
                a[s * TM + i] = As[k * BM + wRow * WM + s * SUBM + tRow * TM + i];
            for (uint t = 0; t < WNITER; ++t) for (uint j = 0; j < TN; ++j)
                b[t * TN + j] = Bs[k * BN + wCol * WN + t * SUBN + tCol * TN + j];
            for (uint s = 0; s < WMITER; ++s) for (uint t = 0; t < WNITER; ++t)
                for (uint i = 0; i < TM; ++i) for (uint j = 0; j < TN; ++j)
                    acc[(s * TM + i) * (WNITER * TN) + t * TN + j] += a[s * TM + i] * b[t * TN + j];
        }
        __syncthreads();
    }
    for (uint s = 0; s < WMITER; ++s) for (uint t = 0; t < WNITER; ++t) {
        float *part = C + (s * SUBM) * N + t * SUBN;
        for (uint i = 0; i < TM; ++i) for (uint j = 0; j < TN; ++j) {
            float &c = part[(tRow * TM + i) * N + tCol * TN + j];
            c = alpha * acc[(s * TM + i) * (WNITER * TN) + t * TN + j] + beta * c;
        }
    }
}
""",
        (3, 2),
        64,
        _gemm_args(64, 96, 268),
        _gemm,
    ),
    case(
        "sgemm_two_buffers",
        r"""
#define TS 8
#define CEIL_DIV(a, b) (((a) + (b)-1) / (b))
__global__ void sgemm_two_buffers(int M, int N, int K, float alpha, const float *A, const float *B,
                                  float beta, float *C) {
    __shared__ float As[2][TS][TS], Bs[2][TS][TS];
    const int tx = threadIdx.x, ty = threadIdx.y;
    const int row = blockIdx.y * TS + ty, col = blockIdx.x * TS + tx;
    As[0][ty][tx] = (row < M && tx < K) ? A[row * K + tx] : 0.f;
    Bs[0][ty][tx] = (col < N && ty < K) ? B[ty * N + col] : 0.f;
    __syncthreads();
    float acc = 0.f;
    int now = 0;
    const int tiles = CEIL_DIV(K, TS);
    for (int t = 0; t < tiles; t++) {
        if (t + 1 < tiles) {   // fetch the next pair while this one is used
            int k = (t + 1) * TS;
            As[now ^ 1][ty][tx] = (row < M && k + tx < K) ? A[row * K + k + tx] : 0.f;
            Bs[now ^ 1][ty][tx] = (col < N && k + ty < K) ? B[(k + ty) * N + col] : 0.f;
        }
#pragma unroll
        for (int k = 0; k < TS; k++) acc = fmaf(As[now][ty][k], Bs[now][k][tx], acc);
        __syncthreads();
        now ^= 1;
    }
    if (row < M && col < N) C[row * N + col] = alpha * acc + beta * C[row * N + col];
}
""",
        (3, 2),
        (8, 8),
        _gemm_args(13, 19, 533),
        _gemm,
    ),
    case(
        "sgemm_rank_one",
        r"""
__device__ void saxpy4(float a, const float *b, float *c) {
    c[0] += a * b[0]; c[1] += a * b[1]; c[2] += a * b[2]; c[3] += a * b[3];
}
// Column-major C = alpha A B' + beta C, with the next columns of A prefetched into registers.
__global__ void sgemm_rank_one(const float *A, int lda, const float *B, int ldb, float *C, int ldc,
                               int k, float alpha, float beta) {
    const int id = threadIdx.x + threadIdx.y * 4;
    A += blockIdx.x * 16 + id;
    B += blockIdx.y * 4 + threadIdx.x + __mul24(threadIdx.y, ldb);
    C += blockIdx.x * 16 + id + __mul24(blockIdx.y * 4, ldc);
    const float *Bend = B + k * ldb;
    float c[4] = {0, 0, 0, 0};
    __shared__ float bs[4][5];
    do {
        float a[4] = {A[0 * lda], A[1 * lda], A[2 * lda], A[3 * lda]};
        bs[threadIdx.y][threadIdx.x] = B[0];
        __syncthreads();
        A += 4 * lda;
        saxpy4(a[0], &bs[0][0], c);
        saxpy4(a[1], &bs[1][0], c);
        saxpy4(a[2], &bs[2][0], c);
        saxpy4(a[3], &bs[3][0], c);
        B += 4 * ldb;
        __syncthreads();
    } while (B < Bend);
    for (int i = 0; i < 4; i++, C += ldc) C[0] = alpha * c[i] + beta * C[0];
}
""",
        (3, 5),
        (4, 4),
        [real(268, 51), 51, real(268, 23), 23, real(20, 48), 48, 268, 0.5, 3.0],
        lambda a, lda, b, ldb, c, ldc, k, alpha, beta: {
            4: alpha * b[:, :20].T @ a[:, :48] + beta * c
        },
    ),
]

KERNELS: list[Case] = [*SAMPLES, *POLYBENCH, *RODINIA, *LADDER]
