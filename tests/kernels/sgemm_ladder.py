"""Model-written kernels in the style of tutorials that tune SGEMM step by step."""

from .build import case, instance, real


def _gemm(m, n, k, alpha, a, b, beta, c):
    return {7: alpha * a @ b + beta * c}


def _gemm_args(m, n, k):
    return [m, n, k, 0.5, real(m, k), real(k, n), 3.0, real(m, n)]


KERNELS = [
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
