"""Kernels at sizes that take each path of the C++ printer, with words that their files must hold."""

# ruff: noqa: E501

import numpy as np

from tests.kernels.build import Buffer, case, cplx, f16, f64, ints, real, u8

PRINTED = {}
LINE = "int i = blockIdx.x * blockDim.x + threadIdx.x;"
PLANE = "int i = blockIdx.y * blockDim.y + threadIdx.y, j = blockIdx.x * blockDim.x + threadIdx.x, z = blockIdx.z;"
HEADERS = "#include <cuComplex.h>\n#include <cuda_fp16.h>\n"


def add(words, name, body, grid, block, args):
    source = f"{HEADERS}__global__ void {name}{body}"
    PRINTED[name] = case(name, source, grid, block, args, None), words.split()


def line(words, name, parameters, body, count, args):
    add(words, name, f"({parameters}) {{ {LINE} {body} }}", -(-count // 64), 64, args)


def plane(words, name, parameters, body, shape, args):
    *batch, rows, columns = shape
    grid = -(-columns // 16), -(-rows // 8), *batch
    add(words, name, f"({parameters}) {{ {PLANE} {body} }}", grid, (16, 8), args)


def triangle(*shape):
    """Matrices whose triangles are well conditioned."""
    eye = np.broadcast_to(np.eye(shape[-1]), shape).ravel()
    return Buffer(shape, np.float32, lambda rng, n: rng.standard_normal(n) / 40 + eye)


def bytes_of(*shape):
    return ints(*shape, dtype=np.int8)


ABC, MNK = "const float *a, const float *b, float *c", "int m, int n, int k"
IN = "if (i >= m || j >= n) return;"
SUM = "float s = 0; for (int l = 0; l < k; l++) s += "

# fmt: off
plane("cublasSgemm( swapped", "gemm", f"{ABC}, {MNK}", f"{IN} {SUM} a[i * k + l] * b[l * n + j]; c[i * n + j] = s;",
      (21, 35), [real(21, 13), real(13, 35), real(21, 35), 21, 35, 13])
plane("cublasSgemm( CUBLAS_OP_T &scale lda ldc", "scaled", f"{ABC}, {MNK}, int lda, int ldc, float scale, float keep",
      f"{IN} {SUM} a[i * lda + l] * b[j * k + l]; c[j * ldc + i] = scale * s - 2 * keep * c[j * ldc + i];",
      (21, 35), [real(21, 17), real(35, 13), real(35, 24), 21, 35, 13, 17, 24, 0.75, 0.5])
plane("cublasSgemmStridedBatched( __global__", "batched", f"{ABC}, const float *bias, {MNK}",
      f"{IN} {SUM} a[(z * m + i) * k + l] * b[(z * k + l) * n + j]; c[(z * m + i) * n + j] = fmaxf(s + bias[j], 0);",
      (3, 9, 18), [real(3, 9, 5), real(3, 5, 18), real(3, 9, 18), real(18), 9, 18, 5])
plane("cublasSgemm( packed_a", "every_other", f"{ABC}, {MNK}", f"{IN} {SUM} a[2 * (i * k + l)] * b[l * n + j]; c[2 * (i * n + j)] += s;",
      (21, 35), [real(21, 13, 2), real(13, 35), real(21, 35, 2), 21, 35, 13])
line("cublasDgemv(", "gemv", "const double *a, const double *x, double *y, int m, int k",
     "if (i >= m) return; double s = 0; for (int l = 0; l < k; l++) s += a[i * k + l] * x[2 * l]; y[3 * i] += s;",
     70, [f64(70, 33), f64(66), f64(210), 70, 33])
plane("cublasSsyrk(", "gram", "const float *a, float *c, int n, int k",
      f"if (i >= n || j > i) return; {SUM} a[i * k + l] * a[j * k + l]; c[i * n + j] = s / k;",
      (66, 66), [real(66, 70), real(66, 66), 66, 70])
plane("cublasCherk(", "covariance", "const cuComplex *a, cuComplex *c, int n, int k",
      "if (i >= n || j >= n) return; cuComplex s = {0, 0}; for (int l = 0; l < k; l++) s = cuCaddf(s, cuCmulf(a[i * k + l], cuConjf(a[j * k + l]))); c[i * n + j] = s;",
      (64, 64), [cplx(64, 65), cplx(64, 64), 64, 65])
plane("cublasGemmEx( CUDA_R_16F", "halves", f"const __half *a, const __half *b, __half *c, {MNK}",
      f"{IN} {SUM} __half2float(a[i * k + l]) * __half2float(b[l * n + j]); c[i * n + j] = __float2half(s);",
      (21, 35), [f16(21, 13), f16(13, 35), f16(21, 35), 21, 35, 13])
plane("cublasGemmEx( CUDA_R_8I else", "bytes", f"const signed char *a, const signed char *b, int *c, {MNK}",
      f"{IN} int s = 0; for (int l = 0; l < k; l++) s += a[i * k + l] * b[l * n + j]; c[i * n + j] = s;",
      (20, 36), [bytes_of(20, 16), bytes_of(16, 36), ints(20, 36), 20, 36, 16])
line("cublasStrsm(", "forward", "const float *a, float *x, int n, int m",
     "if (i >= m) return; for (int r = 0; r < n; r++) { float s = x[r * m + i]; for (int l = 0; l < r; l++) s -= a[r * n + l] * x[l * m + i]; x[r * m + i] = s / a[r * n + r]; }",
     20, [triangle(14, 14), real(14, 20), 14, 20])
line("cublasStrsmBatched(", "backward", "const float *a, const float *b, float *x, int n, int m",
     "if (i >= m) return; a += i * n * n; b += i * n; x += i * n; for (int r = n - 1; r >= 0; r--) { float s = b[r]; for (int l = r + 1; l < n; l++) s -= a[r * n + l] * x[l]; x[r] = s / a[r * n + r]; }",
     5, [triangle(5, 12, 12), real(5, 12), real(5, 12), 12, 5])
plane("cufftExecC2C cufftPlanMany", "centred", "const float2 *x, float *y, int m, int n",
      f"{IN} float re = 0, im = 0; for (int t = 0; t < n; t++) {{ float w = -6.283185307179586f * (j - n / 2) * t / n; float2 v = x[i * n + t]; re += v.x * cosf(w) - v.y * sinf(w); im += v.x * sinf(w) + v.y * cosf(w); }} y[j * m + i] = re * re + im * im;",
      (5, 21), [cplx(5, 21), real(21, 5), 5, 21])
line("cufftExecR2C cufftExecC2R block_length", "long_filter", "const float *x, const float *h, float *y, int n, int taps",
     "if (i >= n) return; float s = 0; for (int l = 0; l < taps; l++) if (i - l >= 0) s += h[l] * x[i - l]; y[i] = s;",
     40000, [real(40000), real(450), real(40000), 40000, 450])
plane("cufftExecR2C fast_length", "wide_blur", "const float *x, const float *h, float *y, int m, int n, int r",
      f"{IN} float s = 0; for (int p = -r; p <= r; p++) for (int q = -r; q <= r; q++) if (i + p >= 0 && i + p < m && j + q >= 0 && j + q < n) s += x[(i + p) * n + j + q] * h[(p + r) * (2 * r + 1) + q + r]; y[i * n + j] = s;",
      (120, 131), [real(120, 131), real(33, 33), real(120, 131), 120, 131, 16])
line("slide<-1>", "fir", "const float *x, const float *h, float *y, int n, int taps",
     "if (i >= n) return; float s = 0; for (int l = 0; l < taps; l++) s += h[l] * x[i + taps - 1 - l]; y[i] = s;",
     500, [real(518), real(19), real(500), 500, 19])
plane("turned_b Tiles<2, 4>", "farthest", f"{ABC}, {MNK}",
      f"{IN} float s = 0; for (int l = 0; l < k; l++) s = fmaxf(s, fabsf(a[i * k + l] - b[j * k + l])); c[i * n + j] = s;",
      (1027, 1030), [real(1027, 17), real(1030, 17), real(1027, 1030), 1027, 1030, 17])
plane("slide<1> by_place", "blur", "const unsigned char *x, const float *h, unsigned char *y, int m, int n",
      f"{IN} float s = 0; for (int p = -2; p <= 2; p++) for (int q = -2; q <= 2; q++) if (i + p >= 0 && i + p < m && j + q >= 0 && j + q < n) s += x[(i + p) * n + j + q] * h[(p + 2) * 5 + q + 2]; y[i * n + j] = fminf(fabsf(s), 255);",
      (43, 37), [u8(43, 37), ints(5, 5, low=-2, high=3, dtype=np.float32), u8(43, 37), 43, 37])
plane("Patches<", "turned", "const float *x, const float *b, float *y, int m, int n", f"{IN} y[(z * n + j) * m + i] = x[(z * m + i) * n + j] + b[j];",
      (2, 75, 101), [real(2, 75, 101), real(101), real(2, 101, 75), 75, 101])
line("(const", "swapped", "float *x, const float *bits, int *y, int n",
     "if (i >= n / 2) return; float t = x[i]; x[i] = x[n - 1 - i]; x[n - 1 - i] = t; y[i] = __float_as_int(bits[i]) >> 23 & 255;",
     550, [real(1101), real(550), ints(550), 1101])
line("Tiles<1", "whole_numbers", "const int *x, short *y, unsigned *w, int n, int d",
     "if (i < n) { y[i] = x[i] / d + x[i] % 7 - (i - 50) / 3 + abs(x[i] >> 2); w[i] = (w[i] << 3 ^ ~x[i]) / 5u + min(x[i], n); }",
     1100, [ints(1100), ints(1100, dtype=np.int16), ints(1100, low=0, dtype=np.uint32), 1100, 3])
line("Rows<1 true> __fmul_rn", "softmax", "float *x, float *most, int m, int n",
     "if (i >= m) return; x += i * n; float top = -INFINITY, s = 0; for (int l = 0; l < n; l++) top = fmaxf(top, 0.3f * x[l]); for (int l = 0; l < n; l++) s += expf(0.3f * x[l] - top); for (int l = 0; l < n; l++) x[l] = expf(0.3f * x[l] - top) / s; most[i] = top;",
     2, [real(2, 17001), real(2), 2, 17001])
line("Rows<1 false>", "column_moments", "const float *x, float *mean, float *power, int m, int n",
     "if (i >= n) return; float s = 0, p = 0; for (int l = 0; l < m; l++) { s += x[l * n + i]; p += x[l * n + i] * x[l * n + i]; } mean[i] = s / m; power[i] += p;",
     45, [real(700, 45), real(45), real(45), 700, 45])
line("Rows<", "nearest", "const float *x, int *best, int m, int n",
     "if (i >= m) return; float least = INFINITY; int at = 0; for (int l = 0; l < n; l++) if (x[i * n + l] < least) { least = x[i * n + l]; at = l; } best[i] = at;",
     11, [ints(11, 600, dtype=np.float32), ints(11), 11, 600])
line("Lines<1, 32>", "running", "const float *x, float *y, int m, int n",
     "if (i >= m) return; float s = 0; for (int l = 0; l < n; l++) { s += x[i * n + l]; y[i * n + l] = s / (l + 1); }",
     2, [real(2, 6001), real(2, 6001), 2, 6001])
line("Affine Lines<1, 32>", "smoothed", "const float *x, float *y, float keep, int m, int n",
     "if (i >= m) return; float s = x[i * n]; for (int l = 0; l < n; l++) { s = keep * s + x[i * n + l]; y[i * n + l] = s; }",
     1, [real(1, 5200), real(1, 5200), 0.96875, 1, 5200])
line("fma(", "last_state", "const double *x, const double *keep, double *y, int m, int n",
     "if (i >= n) return; double s = 1; for (int l = 0; l < m; l++) s = keep[i] * s + x[l * n + i]; y[i] = s;",
     37, [f64(90, 37), Buffer((37,), np.float64, lambda rng, n: rng.random(n)), f64(37), 90, 37])
line("Lines<1, 1>", "running_down", "int *x, int m, int n",
     "if (i >= n) return; int s = 0; for (int l = 0; l < m; l++) { int v = x[l * n + i]; x[l * n + i] = s; s += v; }",
     37, [ints(401, 37), 401, 37])
# fmt: on
