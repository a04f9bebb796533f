"""Model-written kernels in the style of the CUDA samples."""

import numpy as np
from scipy.special import ndtr

from .build import blocks, case, f64, instance, ints, pos, put, real, slide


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

KERNELS = [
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
