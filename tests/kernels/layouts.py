"""Kernels that move or broadcast data: permutations, padding, slices and resampling."""

import numpy as np

from .build import case, cplx, f64, ints, put, real, u8, windows


def _rope(q, *_):
    t, _, pairs, _ = q.shape
    angle = np.outer(np.arange(t), 10000.0 ** (-np.arange(pairs) / pairs))
    z = (q @ [1, 1j]) * np.exp(1j * angle)[:, None]
    return {0: np.stack([z.real, z.imag], -1)}


KERNELS = [
    case(
        "add_bias",
        r"""
__global__ void add_bias(float *output, float *biases, int n, int size)
{
    int offset = blockIdx.x * blockDim.x + threadIdx.x;
    int filter = blockIdx.y;
    int batch = blockIdx.z;
    if(offset < size) output[(batch*n+filter)*size + offset] += biases[filter];
}
""",
        (2, 5, 3),
        16,
        [real(3, 5, 27), real(5), 5, 27],
        lambda x, b, *_: {0: x + b[:, None]},
    ),
    case(
        "concat_channels",
        r"""
__global__ void concat_channels(const float* a, const float* b, float* out, int N, int Ca, int Cb,
                                int HW) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= N * (Ca + Cb) * HW) return;
    int s = i % HW, c = i / HW % (Ca + Cb), n = i / HW / (Ca + Cb);
    if (c < Ca) out[i] = a[(n * Ca + c) * HW + s];
    else        out[i] = b[(n * Cb + c - Ca) * HW + s];
}
""",
        3,
        64,
        [real(2, 3, 11), real(2, 5, 11), real(2, 8, 11), 2, 3, 5, 11],
        lambda a, b, *_: {2: np.concatenate([a, b], 1)},
    ),
    case(
        "crop_pitched",
        r"""
struct Rect { int x, y, w, h; };
__global__ void crop_pitched(const float *src, size_t pitch, float *dst, int x0, int y0,
                             int w, int h) {
    Rect roi = {x0, y0, w, h};
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < roi.w && y < roi.h) {
        const float *line = (const float *)((const char *)src + (y + roi.y) * pitch);
        dst[y * roi.w + x] = line[x + roi.x];
    }
}
""",
        (2, 2),
        (8, 4),
        [real(14, 24), np.uint64(96), real(7, 13), 5, 3, 13, 7],
        lambda s, *_: {2: s[3:10, 5:18]},
    ),
    case(
        "zero_pad",
        r"""
#include <cufft.h>
__global__ void zero_pad(const float *in, cufftComplex *out, int n, int nfft) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y;
    if (i < nfft) {
        out[row * nfft + i].x = i < n ? in[row * n + i] : 0.0f;
        out[row * nfft + i].y = 0.0f;
    }
}
""",
        (2, 3),
        32,
        [real(3, 37), cplx(3, 60), 37, 60],
        lambda x, *_: {1: np.pad(x + 0j, [(0, 0), (0, 23)])},
    ),
    case(
        "reflect_pad",
        r"""
__device__ int mirror(int i, int n) {
    if (i < 0) return -i;
    if (i >= n) return 2 * n - 2 - i;
    return i;
}
__global__ void reflect_pad(const float *in, float *out, int H, int W, int p) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < W + 2 * p && y < H + 2 * p)
        out[y * (W + 2 * p) + x] = in[mirror(y - p, H) * W + mirror(x - p, W)];
}
""",
        (3, 2),
        (8, 8),
        [real(7, 12), real(13, 18), 7, 12, 3],
        lambda x, *_: {1: np.pad(x, 3, "reflect")},
    ),
    case(
        "reverse_in_place",
        r"""
__global__ void reverse_in_place(float* v, int N) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < N / 2) { float t = v[i]; v[i] = v[N - 1 - i]; v[N - 1 - i] = t; }
}
""",
        2,
        32,
        [real(101), 101],
        lambda v, n: {0: v[::-1]},
    ),
    case(
        "reverse_blocks",
        r"""
__global__ void reverse_blocks(int *d_out, int *d_in) {
    extern __shared__ int s_data[];
    s_data[blockDim.x - 1 - threadIdx.x] = d_in[blockDim.x * blockIdx.x + threadIdx.x];
    __syncthreads();
    d_out[blockDim.x * (gridDim.x - 1 - blockIdx.x) + threadIdx.x] = s_data[threadIdx.x];
}
""",
        5,
        24,
        [ints(120), ints(120)],
        lambda o, x: {0: x[::-1]},
        shared_bytes=96,
    ),
    case(
        "split_heads",
        r"""
__global__ void split_heads(float* q, float* k, float* v, const float* inp, int B, int T, int NH,
                            int d) {
    int idx = blockIdx.x * blockDim.x + threadIdx.x;
    if (idx < B * NH * T * d) {
        int b = idx / (NH * T * d), rest = idx % (NH * T * d);
        int h = rest / (T * d);
        rest = rest % (T * d);
        int from = (b * T + rest / d) * 3 * NH * d + h * d + rest % d;
        q[idx] = inp[from];
        k[idx] = inp[from + NH * d];
        v[idx] = inp[from + 2 * (NH * d)];
    }
}
""",
        5,
        64,
        [real(280), real(280), real(280), real(2, 7, 3, 4, 5), 2, 7, 4, 5],
        lambda q, k, v, x, *_: dict(enumerate(x.transpose(2, 0, 3, 1, 4))),
    ),
    case(
        "hwc_to_chw",
        r"""
#include <cstdint>
__global__ void hwc_to_chw(const uint8_t* bgr, float* blob, int area) {
    const float mean[3] = {0.485f, 0.456f, 0.406f}, sd[] = {0.229f, 0.224f, 0.225f};
    int p = blockDim.x * blockIdx.x + threadIdx.x;
    if (p >= area) return;
    for (int c = 0; c < 3; ++c)
        blob[c * area + p] = (bgr[3 * p + 2 - c] / 255.0f - mean[c]) / sd[c];
}
""",
        3,
        32,
        [u8(91, 3), real(3, 91), 91],
        lambda p, *_: {1: ((p[:, ::-1] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).T},
    ),
    case(
        "upsample_nearest",
        r"""
__global__ void upsample_nearest(size_t N, float *x, int w, int h, int stride, float scale,
                                 float *out)
{
    size_t i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= N) return;
    int at = i;
    int ox = i % (w*stride); i = i / (w*stride);
    int oy = i % (h*stride); i = i / (h*stride);
    out[at] += scale * x[i*w*h + (oy / stride)*w + ox / stride];
}
""",
        7,
        64,
        [np.uint64(420), real(3, 5, 7), 7, 5, 2, 0.5, real(3, 10, 14)],
        lambda n, x, w, h, s, k, o: {6: o + k * x.repeat(2, 1).repeat(2, 2)},
    ),
    case(
        "unfold_patches",
        r"""
__global__ void unfold_patches(int n, const float* im, int H, int W, int k, int pad, float* col) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  const int OH = H + 2 * pad - k + 1, OW = W + 2 * pad - k + 1;
  for (; index < n; index += blockDim.x * gridDim.x) {
    int x = index % OW, y = index / OW % OH, c = index / OW / OH;
    float* dst = col + (c * k * k * OH + y) * OW + x;
    for (int i = 0; i < k; ++i)
      for (int j = 0; j < k; ++j) {
        int h = y - pad + i, w = x - pad + j;
        *dst = (h >= 0 && w >= 0 && h < H && w < W) ? im[(c * H + h) * W + w] : 0;
        dst += OH * OW;
      }
  }
}
""",
        2,
        32,
        [96, real(2, 6, 8), 6, 8, 3, 1, real(864)],
        lambda n, x, *_: {
            6: windows(np.pad(x, [(0, 0), (1, 1), (1, 1)]), 3, 3).transpose(0, 3, 4, 1, 2)
        },
    ),
    case(
        "fftshift2d",
        r"""
__global__ void fftshift2d(const float2 *in, float2 *out, int nx, int ny) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < nx && y < ny) out[((y + ny / 2) % ny) * nx + (x + nx / 2) % nx] = in[y * nx + x];
}
""",
        (2, 3),
        (8, 4),
        [cplx(10, 15), cplx(10, 15), 15, 10],
        lambda x, *_: {1: np.fft.fftshift(x)},
    ),
    case(
        "checkerboard",
        r"""
// centres the spectrum by flipping every other sign before the transform
__global__ void checkerboard(double2 *data, int N1, int N2) {
    int i = threadIdx.y + blockDim.y * blockIdx.y, j = threadIdx.x + blockDim.x * blockIdx.x;
    if (i < N1 && j < N2) {
        double a = 1 - 2 * ((i + j) & 1);
        data[i * N2 + j].x *= a;
        data[i * N2 + j].y *= a;
    }
}
""",
        (2, 2),
        (8, 4),
        [cplx(6, 14, dtype=np.complex128), 6, 14],
        lambda z, *_: {0: z * (-1) ** np.indices(z.shape).sum(0)},
    ),
    case(
        "unpack_iq",
        r"""
__global__ void unpack_iq(const short *raw, float *I, float *Q, int nChan, int nSamp) {
    int s = blockIdx.x * blockDim.x + threadIdx.x;
    if (s >= nSamp) return;
    for (int ch = 0; ch < nChan; ch++) {
        I[ch * nSamp + s] = raw[2 * (s * nChan + ch)] / 32768.0f;
        Q[ch * nSamp + s] = raw[2 * (s * nChan + ch) + 1] / 32768.0f;
    }
}
""",
        2,
        32,
        [ints(43, 3, 2, low=-32768, high=32768, dtype=np.int16), real(3, 43), real(3, 43), 3, 43],
        lambda r, *_: {1: r.T[0] / 32768, 2: r.T[1] / 32768},
    ),
    case(
        "set_identity",
        r"""
__global__ void set_identity(double *A, int rows, int cols, int lda) {
    int r = blockDim.x * blockIdx.x + threadIdx.x, c = blockDim.y * blockIdx.y + threadIdx.y;
    if (r < rows && c < cols) {
        if (r == c) A[r + c * lda] = 1; else A[r + c * lda] = 0;
    }
}
""",
        (2, 3),
        (8, 4),
        [f64(9, 16), 13, 9, 16],
        lambda a, *_: {0: put(a, np.s_[:, :13], np.eye(9, 13))},
    ),
    case(
        "causal_mask",
        r"""
__global__ void causal_mask(float *s, int T, float scale) {
    int q = blockIdx.x, head = blockIdx.y;
    for (int k = threadIdx.x; k < T; k += blockDim.x) {
        float *p = &s[(head * T + q) * T + k];
        *p = k <= q ? *p * scale : -100.0f;
    }
}
""",
        (13, 3),
        8,
        [real(3, 13, 13), 13, 0.125],
        lambda s, t, k: {0: np.where(np.tri(t), s * k, -100)},
    ),
    case(
        "rotary",
        r"""
__global__ void rotary(float *q, int heads, int hd) {
    int pos = blockIdx.x, h = blockIdx.y, i = threadIdx.x * 2;
    if (i >= hd) return;
    float turn = pos * (1.0f / powf(10000.0f, i / (float)hd));
    float *v = q + (pos * heads + h) * hd;
    float a = v[i], b = v[i + 1];
    v[i] = a * cosf(turn) - b * sinf(turn);
    v[i + 1] = a * sinf(turn) + b * cosf(turn);
}
""",
        (7, 3),
        8,
        [real(7, 3, 5, 2), 3, 10],
        _rope,
    ),
    case(
        "eliminate_below",
        r"""
// one step of Gaussian elimination, with the multipliers already in m
__global__ void eliminate_below(float *m, float *a, float *b, int Size, int t)
{
    if (threadIdx.x + blockIdx.x * blockDim.x >= Size - 1 - t) return;
    if (threadIdx.y + blockIdx.y * blockDim.y >= Size - t) return;
    int r = blockIdx.x * blockDim.x + threadIdx.x + 1 + t;
    int c = blockIdx.y * blockDim.y + threadIdx.y;
    a[Size * r + c + t] -= m[Size * r + t] * a[Size * t + c + t];
    if (c == 0) b[r] -= m[Size * r + t] * b[t];
}
""",
        (4, 4),
        (4, 4),
        [real(14, 14), real(14, 14), real(14), 14, 3],
        lambda m, a, b, *_: {
            1: put(a, np.s_[4:, 3:], a[4:, 3:] - np.outer(m[4:, 3], a[3, 3:])),
            2: put(b, np.s_[4:], b[4:] - m[4:, 3] * b[3]),
        },
    ),
    case(
        "corner_turn",
        r"""
const int TILE = 16, ROWS = 4;
__global__ void corner_turn(float2 *out, const float2 *in, int w, int h) {
  __shared__ float2 t[TILE][TILE + 1];
  in += blockIdx.z * w * h; out += blockIdx.z * w * h;
  int x = blockIdx.x * TILE + threadIdx.x, y = blockIdx.y * TILE + threadIdx.y;
  for (int j = 0; j < TILE; j += ROWS)
    if (x < w && y + j < h) t[threadIdx.y + j][threadIdx.x] = in[(y + j) * w + x];
  __syncthreads();
  x = blockIdx.y * TILE + threadIdx.x; y = blockIdx.x * TILE + threadIdx.y;
  for (int j = 0; j < TILE; j += ROWS)
    if (x < h && y + j < w) out[(y + j) * h + x] = t[threadIdx.x][threadIdx.y + j];
}
""",
        (2, 1, 2),
        (16, 4),
        [cplx(2, 21, 13), cplx(2, 13, 21), 21, 13],
        lambda o, x, *_: {0: x.mT},
    ),
]
