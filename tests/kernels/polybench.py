"""Model-written kernels in the style of PolyBench."""

import numpy as np

from .build import case, pos, put, real, slide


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


POLYBENCH_HEADER = r"""
#define DATA_TYPE float
#define POLYBENCH_LOOP_BOUND(fixed, given) given
#define _PB_NI POLYBENCH_LOOP_BOUND(NI, ni)
#define _PB_NJ POLYBENCH_LOOP_BOUND(NJ, nj)
#define _PB_NK POLYBENCH_LOOP_BOUND(NK, nk)
"""

KERNELS = [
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
