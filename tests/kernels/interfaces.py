"""Sources whose parameters, names or loops the C++ printer has to pass on, each with a launch."""

# ruff: noqa: E501

import numpy as np


def floats(count):
    return np.random.default_rng(count).standard_normal(count).astype(np.float32)


def struct(value, **fields):
    return np.array(value, np.dtype(list(fields.items()), align=True))[()]


# fmt: off
INTERFACES = {
    "structs": ("""
struct Shape { char tag; double gain; int counts[2]; };
struct Span { float *at; int step; };
typedef float real;
__global__ void structs(Span y, const real *__restrict__ x, Shape shape, float2 z, bool flag) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < shape.counts[1] && flag) y.at[i * y.step] = x[i] * shape.gain + z.y + shape.tag;
}""", 2, 32, [(floats(120), 3), floats(40), struct((5, 0.5, 0, 40), tag="i1", gain="f8", a="i4", b="i4"), struct((1, 2), x="f4", y="f4"), True]),
    "variables": ("""
__constant__ float taps[8];
__constant__ int count;
__device__ float total[40];
__global__ void variables(float *y, const float *x, const int *n, const int &shift) {
    float sum = 0;
    if (threadIdx.x >= n[1]) return;
    for (int k = 0; k < count; k++) sum += taps[k] * x[threadIdx.x * n[0] + k + shift];
    y[threadIdx.x] = sum;
    total[threadIdx.x] += sum;
}""", 1, 32, [floats(30), floats(70), np.array([2, 30], np.int32), 2, floats(8), 5, floats(40)]),
    "accessor": ("""
template <typename scalar_t>
__global__ void accessor(const torch::PackedTensorAccessor32<scalar_t, 2> x, scalar_t *y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < x.size(0) * x.size(1)) y[i] = std::ceil(x[i / x.size(1)][i % x.size(1)]);
}""", 4, 32, [floats(120).reshape(12, 10).T, floats(120)]),
    "returned": ("""
#include <math.h>
double returned(int n, const float a[n][n], const float *x) {
    double s = 0;
    for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) s += fabs(a[i][j]) * x[j];
    return sqrt(s * s);
}""", 1, 1, [12, floats(144), floats(12)]),
    "stepped": ("""
void stepped(float *a, float *b, float *probe, int n, int steps) {
    float sums[n];
    for (int t = 0; t < steps; t++) {
        for (int i = 1; i < n - 1; i++) sums[i] = a[i - 1] + a[i + 1];
        for (int i = 1; i < n - 1; i++) b[i] = 0.25f * sums[i] + 0.5f * a[i];
        probe[t] = b[n / 2];
        float *held = a; a = b; b = held;
    }
}""", 1, 1, [floats(50), floats(50), floats(11), 50, 11]),
    "rows_by_grid": ("""
__global__ void rows_by_grid(const float *x, const float *w, float *y, int n, int m) {
    int row = blockIdx.y, out = blockIdx.x * blockDim.x + threadIdx.x;
    if (out >= m) return;
    float sum = 0;
    for (int k = 0; k < n; k++) sum += x[row * n + k] * w[out * n + k];
    y[row * m + out] = sum;
}""", (2, 8), 32, [floats(8 * 10), floats(50 * 10), floats(8 * 50), 10, 50]),
    "original": (r"""
#define THREADS 2
#define launch(x) (x) /* */ // a comment that ends in a backslash and so goes on \
   onto this line
#define std 3
namespace test { __device__ float run(float x) { return x * THREADS; } }
__device__ float2 min(float2 a, float2 b) { return a.x < b.x ? a : b; }
__global__ void original(float *stream, const float *Tiles, float *loops, float sqrtf_, int errno, int handle, int i, int EOF_, float exp) {
    int größe = blockIdx.x * blockDim.x + threadIdx.x;
    if (größe >= errno) return;
    float sum = 0;
    for (int k = 0; k < handle; k++) sum += expf(Tiles[größe * i + k] * exp);
    stream[größe] = test::run(launch(sum)) + std + min(sqrtf_, sum) + EOF_;
    loops[größe] = min(make_float2(sum, 1), make_float2(9, 2)).y;
}""", 2, 32, [floats(40), floats(400), floats(40), 0.5, 40, 7, 10, 3, 0.25]),
}
# fmt: on
