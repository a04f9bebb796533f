"""Model-written kernels in the style of Rodinia."""

import numpy as np

from .build import case, ints, pos, put, real, slide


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


KERNELS = [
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
