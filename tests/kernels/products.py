"""Matrix and vector products, from the naive loop to register tiles, and all-pairs sums."""

import numpy as np

from .build import case, cplx, f16, f64, ints, put, real


def _gravity(p, acc, n, soft):
    d = p[None, :, :3] - p[:, None, :3]
    return {1: np.einsum("ijk,ij,j->ik", d, ((d * d).sum(-1) + soft) ** -1.5, p[:, 3])}


KERNELS = [
    case(
        "gemm_in_place",
        r"""
#define NI 13
#define NJ 21
#define NK 17
typedef float DATA_TYPE;
__global__ void gemm_in_place(DATA_TYPE alpha, DATA_TYPE beta, DATA_TYPE *a, DATA_TYPE *b,
                              DATA_TYPE *c)
{
    int j = blockIdx.x * blockDim.x + threadIdx.x;
    int i = blockIdx.y * blockDim.y + threadIdx.y;
    if ((i < NI) && (j < NJ)) {
        c[i * NJ + j] *= beta;
        int k;
        for (k = 0; k < NK; k++) c[i * NJ + j] += alpha * a[i * NK + k] * b[k * NJ + j];
    }
}
""",
        (2, 4),
        (16, 4),
        [1.5, 0.5, real(13, 17), real(17, 21), real(13, 21)],
        lambda al, be, a, b, c: {4: al * a @ b + be * c},
    ),
    case(
        "sgemm_coalesced",
        r"""
template <const unsigned BS>
__global__ void sgemm_coalesced(int M, int N, int K, float alpha, const float *A, const float *B,
                                float beta, float *C) {
  const int r = blockIdx.x * BS + (threadIdx.x / BS);
  const int c = blockIdx.y * BS + (threadIdx.x % BS);
  if (r < M && c < N) {
    float t = 0.0;
    for (int i = 0; i < K; ++i) t += A[r * K + i] * B[i * N + c];
    C[r * N + c] = alpha * t + beta * C[r * N + c];
  }
}
template __global__ void sgemm_coalesced<8>(int, int, int, float, const float *, const float *,
                                            float, float *);
""",
        (2, 3),
        64,
        [11, 19, 14, 0.5, real(11, 14), real(14, 19), 2.0, real(11, 19)],
        lambda m, n, k, al, a, b, be, c: {7: al * a @ b + be * c},
    ),
    case(
        "matMulSteps",
        r"""
#define BLOCK 8
__global__ void matMulSteps(float *C, float *A, float *B, int wA, int wB) {
  int tx = threadIdx.x, ty = threadIdx.y;
  int aFirst = wA * BLOCK * blockIdx.y, aLast = aFirst + wA - 1;
  float acc = 0;
  for (int a = aFirst, b = BLOCK * blockIdx.x; a <= aLast; a += BLOCK, b += BLOCK * wB) {
    __shared__ float As[BLOCK][BLOCK];
    __shared__ float Bs[BLOCK][BLOCK];
    As[ty][tx] = A[a + wA * ty + tx];
    Bs[ty][tx] = B[b + wB * ty + tx];
    __syncthreads();
#pragma unroll
    for (int k = 0; k < BLOCK; ++k) acc += As[ty][k] * Bs[k][tx];
    __syncthreads();
  }
  C[wB * BLOCK * blockIdx.y + BLOCK * blockIdx.x + wB * ty + tx] = acc;
}
""",
        (3, 2),
        (8, 8),
        [real(16, 24), real(16, 32), real(32, 24), 32, 24],
        lambda c, a, b, *_: {0: a @ b},
    ),
    case(
        "sgemm_reg2d",
        r"""
constexpr int BM = 16, BN = 16, BK = 8, TM = 4, TN = 2;
__global__ void sgemm_reg2d(int M, int N, int K, const float *A, const float *B, float *C) {
  __shared__ float sA[BM * BK], sB[BK * BN];
  const int tc = threadIdx.x % (BN / TN), tr = threadIdx.x / (BN / TN);
  A += blockIdx.y * BM * K;
  B += blockIdx.x * BN;
  C += blockIdx.y * BM * N + blockIdx.x * BN;
  float acc[TM * TN] = {0.0f}, ra[TM], rb[TN];
  for (int k0 = 0; k0 < K; k0 += BK) {
    for (int e = threadIdx.x; e < BM * BK; e += blockDim.x) sA[e] = A[e / BK * K + e % BK];
    for (int e = threadIdx.x; e < BK * BN; e += blockDim.x) sB[e] = B[e / BN * N + e % BN];
    __syncthreads();
    A += BK;
    B += BK * N;
    for (int d = 0; d < BK; ++d) {
      for (int i = 0; i < TM; ++i) ra[i] = sA[(tr * TM + i) * BK + d];
      for (int j = 0; j < TN; ++j) rb[j] = sB[d * BN + tc * TN + j];
      for (int i = 0; i < TM; ++i)
        for (int j = 0; j < TN; ++j) acc[i * TN + j] += ra[i] * rb[j];
    }
    __syncthreads();
  }
  for (int i = 0; i < TM; ++i)
    for (int j = 0; j < TN; ++j) C[(tr * TM + i) * N + tc * TN + j] = acc[i * TN + j];
}
""",
        (3, 2),
        32,
        [32, 48, 24, real(32, 24), real(24, 48), real(32, 48)],
        lambda m, n, k, a, b, c: {5: a @ b},
    ),
    case(
        "linear_vec4",
        r"""
#define FLOAT4(v) (reinterpret_cast<float4*>(&(v))[0])
__global__ void linear_vec4(float* x, float* w, float* bias, float* y, int B, int I, int O) {
  int b = blockIdx.x * blockDim.x + threadIdx.x, o = blockIdx.y * blockDim.y + threadIdx.y;
  if (b >= B || o >= O) return;
  float s = (bias != NULL) ? bias[o] : 0.0f;
  for (int i = 0; i < I; i += 4) {
    float4 p = FLOAT4(x[b * I + i]), q = FLOAT4(w[o * I + i]);
    s += p.x * q.x + p.y * q.y + p.z * q.z + p.w * q.w;
  }
  y[b * O + o] = s;
}
""",
        (2, 3),
        (8, 4),
        [real(13, 20), real(11, 20), real(11), real(13, 11), 13, 20, 11],
        lambda x, w, b, *_: {3: x @ w.T + b},
    ),
    case(
        "gemm_splitk",
        r"""
__global__ void gemm_splitk(const float* A, const float* B, float* C, int M, int N, int K) {
    int n = blockIdx.x * blockDim.x + threadIdx.x, m = blockIdx.y * blockDim.y + threadIdx.y;
    int chunk = (K + gridDim.z - 1) / gridDim.z;
    int k0 = blockIdx.z * chunk, k1 = min(K, k0 + chunk);
    if (m < M && n < N) {
        float part = 0.f;
        for (int k = k0; k < k1; k++) part = fmaf(A[m * K + k], B[k * N + n], part);
        atomicAdd(&C[m * N + n], part);
    }
}
""",
        (2, 2, 3),
        (8, 4),
        [real(7, 41), real(41, 13), real(7, 13), 7, 13, 41],
        lambda a, b, c, *_: {2: c + a @ b},
    ),
    case(
        "gemv_warp",
        r"""
__global__ void gemv_warp(const float* mat, const float* vec, float* res, int rows, int cols) {
    int warp = (blockIdx.x * blockDim.x + threadIdx.x) >> 5;
    int lane = threadIdx.x & 31;
    if (warp < rows) {
        float s = 0;
        for (int c = lane; c < cols; c += warpSize) s += mat[warp * cols + c] * vec[c];
        for (int off = 16; off > 0; off /= 2) s += __shfl_down_sync(0xffffffff, s, off);
        if (lane == 0) res[warp] = s;
    }
}
""",
        4,
        64,
        [real(7, 75), real(75), real(7), 7, 75],
        lambda a, x, *_: {2: a @ x},
    ),
    case(
        "zgemm_herm",
        r"""
#include <cuComplex.h>
__global__ void zgemm_herm(const cuDoubleComplex *A, const cuDoubleComplex *B, cuDoubleComplex *C,
                           int m, int n, int k) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, j = blockIdx.y * blockDim.y + threadIdx.y;
    if (i >= m || j >= n) return;
    cuDoubleComplex s = make_cuDoubleComplex(0.0, 0.0);
    for (int l = 0; l < k; l++) s = cuCadd(s, cuCmul(cuConj(A[l + i * k]), B[l + j * k]));
    C[i + j * m] = s;
}
""",
        (2, 2),
        (8, 4),
        [*(cplx(*s, dtype=np.complex128) for s in [(9, 12), (7, 12), (7, 9)]), 9, 7, 12],
        lambda a, b, *_: {2: b @ a.conj().T},
    ),
    case(
        "imatmul",
        r"""
__global__ void imatmul(int *a, int *b, int *c, int m, int n, int k)
{
    int row = blockIdx.y * blockDim.y + threadIdx.y;
    int col = blockIdx.x * blockDim.x + threadIdx.x;
    int sum = 0;
    if (col < k && row < m) {
        for (int i = 0; i < n; i++) sum += a[row * n + i] * b[i * k + col];
        c[row * k + col] = sum;
    }
}
""",
        (2, 2),
        (8, 8),
        [ints(10, 19), ints(19, 13), ints(10, 13), 10, 19, 13],
        lambda a, b, *_: {2: a @ b},
    ),
    case(
        "hgemm_batched",
        r"""
#include <cuda_fp16.h>
__global__ void hgemm_batched(const half* A, const half* B, float* C, int nb, int M, int N, int K) {
  long id = blockIdx.x * (long)blockDim.x + threadIdx.x;
  if (id >= (long)nb * M * N) return;
  int n = id % N; id /= N;
  int m = id % M;
  int b = id / M;
  const half *pa = A + (b * M + m) * K, *pb = B + b * K * N + n;
  float s = 0;
  for (int k = K; k > 0; --k, ++pa, pb += N) s += (float)*pa * (float)*pb;
  C[(b * M + m) * N + n] = s;
}
""",
        2,
        64,
        [f16(3, 5, 11), f16(3, 11, 7), real(3, 5, 7), 3, 5, 7, 11],
        lambda a, b, *_: {2: a @ b},
    ),
    case(
        "syrk_lower",
        r"""
__global__ void syrk_lower(int n, int m, float alpha, float beta, const float *a, float *c) {
    int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y;
    if (i >= n || j > i) return;
    float s = 0;
    for (int k = 0; k < m; k++) s += a[i * m + k] * a[j * m + k];
    c[i * n + j] = beta * c[i * n + j] + alpha * s;
}
""",
        (2, 2),
        (8, 8),
        [13, 9, 1.25, 0.5, real(13, 9), real(13, 13)],
        lambda n, m, al, be, a, c: {5: np.tril(be * c + al * a @ a.T) + np.triu(c, 1)},
    ),
    case(
        "atax",
        r"""
void atax(int m, int n, double *A, double *x, double *y, double *tmp)
{
  int i, j;
  for (i = 0; i < n; i++) y[i] = 0;
  for (i = 0; i < m; i++) {
    tmp[i] = 0.0;
    for (j = 0; j < n; j++) tmp[i] = tmp[i] + A[i * n + j] * x[j];
    for (j = 0; j < n; j++) y[j] = y[j] + A[i * n + j] * tmp[i];
  }
}
""",
        1,
        1,
        [11, 17, f64(11, 17), f64(17), f64(17), f64(11)],
        lambda m, n, a, x, *_: {4: a.T @ a @ x, 5: a @ x},
    ),
    case(
        "mvt_both",
        r"""
__global__ void mvt_both(int n, float *a, float *x1, float *x2, float *y1, float *y2) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        for (int j = 0; j < n; j++) {
            x1[i] += a[i * n + j] * y1[j];
            x2[i] += a[j * n + i] * y2[j];
        }
}
""",
        2,
        16,
        [23, real(23, 23), real(23), real(23), real(23), real(23)],
        lambda n, a, p, q, u, v: {2: p + a @ u, 3: q + v @ a},
    ),
    case(
        "gemm_ikj",
        r"""
void gemm_ikj(int M, int N, int K, float ALPHA, float *A, int lda, float *B, int ldb,
              float *C, int ldc)
{
    #pragma omp parallel for
    for (int i = 0; i < M; ++i)
        for (int k = 0; k < K; ++k) {
            float part = ALPHA*A[i*lda+k];
            for (int j = 0; j < N; ++j) C[i*ldc+j] += part*B[k*ldb+j];
        }
}
""",
        1,
        1,
        [7, 10, 13, 0.7, real(7, 15), 15, real(13, 12), 12, real(7, 11), 11],
        lambda m, n, k, al, a, lda, b, ldb, c, ldc: {
            8: put(c, np.s_[:, :n], c[:, :n] + al * a[:, :k] @ b[:, :n])
        },
    ),
    case(
        "matvec_unrolled",
        r"""
__global__ void matvec_unrolled(const float *W, const float *x, float *y, int h, int w) {
    int r = blockIdx.x * blockDim.x + threadIdx.x;
    if (r >= h) return;
    const float *p = W + r * w;
    float s0 = 0, s1 = 0, s2 = 0, s3 = 0;
    int c = 0;
    for (; c + 3 < w; c += 4) {
        s0 += p[c] * x[c];         s1 += p[c + 1] * x[c + 1];
        s2 += p[c + 2] * x[c + 2]; s3 += p[c + 3] * x[c + 3];
    }
    for (; c < w; c++) s0 += p[c] * x[c];
    y[r] = (s0 + s1) + (s2 + s3);
}
""",
        2,
        16,
        [real(21, 31), real(31), real(21), 21, 31],
        lambda a, x, *_: {2: a @ x},
    ),
    case(
        "tiled_abt",
        r"""
#define TW 8
__global__ void tiled_abt(const float* P, const float* Q, float* R, int m, int n, int d) {
    extern __shared__ float smem[];
    float *tp = smem, *tq = &smem[TW * TW];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * TW + y, col = blockIdx.x * TW + x;
    float v = 0.0f;
    for (int ph = 0; ph < ceil(d / (float)TW); ++ph) {
        int k = ph * TW + x, qrow = blockIdx.x * TW + y;
        if (row < m && k < d) tp[y * TW + x] = P[row * d + k]; else tp[y * TW + x] = 0.0f;
        if (qrow < n && k < d) tq[x * TW + y] = Q[qrow * d + k]; else tq[x * TW + y] = 0.0f;
        __syncthreads();
        for (int e = 0; e < TW; ++e) v += tp[y * TW + e] * tq[e * TW + x];
        __syncthreads();
    }
    if (row < m && col < n) R[row * n + col] = v;
}
""",
        (3, 2),
        (8, 8),
        [real(11, 21), real(18, 21), real(11, 18), 11, 18, 21],
        lambda p, q, *_: {2: p @ q.T},
        shared_bytes=512,
    ),
    case(
        "bodyAccel",
        r"""
__global__ void bodyAccel(const float4 *body, float3 *accel, int n, float soft) {
  int i = blockDim.x * blockIdx.x + threadIdx.x;
  if (i >= n) return;
  float3 a = {0.f, 0.f, 0.f};
  for (int j = 0; j < n; j++) {
    if (j == i) continue;
    float dx = body[j].x - body[i].x, dy = body[j].y - body[i].y, dz = body[j].z - body[i].z;
    float inv = rsqrtf(dx*dx + dy*dy + dz*dz + soft);
    float s = body[j].w * inv * inv * inv;
    a.x += dx * s; a.y += dy * s; a.z += dz * s;
  }
  accel[i] = a;
}
""",
        2,
        32,
        [real(37, 4), real(37, 3), 37, 0.25],
        _gravity,
    ),
    case(
        "cosine_sim",
        r"""
__global__ void cosine_sim(const float *q, const float *db, float *sim, int nq, int nd, int dim) {
    int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y;
    if (j >= nd) return;
    float dot = 0, qq = 0, dd = 0;
    int k = 0;
    do {
        float u = q[i * dim + k], v = db[j * dim + k];
        dot += u * v; qq += u * u; dd += v * v;
    } while (++k < dim);
    sim[i * nd + j] = dot / (sqrtf(qq) * sqrtf(dd) + 1e-8f);
}
""",
        (2, 5),
        16,
        [real(5, 12), real(27, 12), real(5, 27), 5, 27, 12],
        lambda q, d, *_: {2: q @ d.T / np.sqrt(np.outer((q * q).sum(1), (d * d).sum(1)))},
    ),
    case(
        "manhattan",
        r"""
__global__ void manhattan(float *ref, int nref, float *query, int nquery, int dim, float *dist) {
    unsigned r = blockIdx.x * blockDim.x + threadIdx.x, q = blockIdx.y * blockDim.y + threadIdx.y;
    if (r < nref && q < nquery) {
        float d = 0;
        for (int k = 0; k < dim; k++) d += fabs(ref[k * nref + r] - query[k * nquery + q]);
        dist[r * nquery + q] = d;
    }
}
""",
        (3, 3),
        (8, 4),
        [real(6, 19), 19, real(6, 10), 10, 6, real(19, 10)],
        lambda r, n, q, *_: {5: abs(r[:, :, None] - q[:, None]).sum(0)},
    ),
    case(
        "attend_values",
        r"""
__global__ void attend_values(float* out, const float* att, const float* qkv,
                              int T, int C, int NH) {
    int b = blockIdx.z, h = blockIdx.y, t = blockIdx.x, hs = C / NH;
    for (int i = threadIdx.x; i < hs; i += blockDim.x) {
        const float* w = att + ((b * NH + h) * T + t) * T;
        float val = 0.0f;
        for (int t2 = 0; t2 < T; t2++) val += w[t2] * qkv[(b * T + t2) * 3 * C + 2*C + h*hs + i];
        out[(b * T + t) * C + h * hs + i] = val;
    }
}
""",
        (7, 3, 2),
        4,
        [real(2, 7, 15), real(2, 3, 7, 7), real(2, 7, 3, 3, 5), 7, 15, 3],
        lambda o, a, v, *_: {0: np.einsum("bhts,bshi->bthi", a, v[:, :, 2])},
    ),
]
