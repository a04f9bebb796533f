"""Model-written kernels in the style of questions on forums."""

import numpy as np

from .build import (
    case,
    f64,
    pos,
    put,
    real,
    slide,
    u8,
)


def _blur(x, out, width, height, step, size):
    planes, box = x[:, :width].transpose(2, 0, 1), np.ones((size, size), int)
    means = slide(planes, box, size // 2) // slide(np.ones_like(planes), box, size // 2)
    return {1: put(out, np.s_[:, :width], means.transpose(1, 2, 0))}


KERNELS = [
    case(
        "MatMulKernelCeil",
        r"""
#include <stdio.h>
#include <math.h>
#define TILE_WIDTH 4
__global__ void MatMulKernelCeil(float* Md, float* Nd, float* Pd, int ARows, int ACols, int BCols)
{
  __shared__ float Mds[TILE_WIDTH][TILE_WIDTH];
  __shared__ float Nds[TILE_WIDTH][TILE_WIDTH];
  int tx = threadIdx.x; int ty = threadIdx.y;
  int Row = blockIdx.y*TILE_WIDTH + ty;
  int Col = blockIdx.x*TILE_WIDTH + tx;
  double Pvalue = 0;
  for (int m = 0; m < ceil(ACols/(float)TILE_WIDTH); ++m) {
      Mds[ty][tx] = 0.0; Nds[ty][tx] = 0.0;
      __syncthreads();
      if (Row < ARows && m*TILE_WIDTH+tx < ACols) Mds[ty][tx] = Md[Row*ACols + m*TILE_WIDTH+tx];
      __syncthreads();
      if (Col < BCols && m*TILE_WIDTH+ty < ACols) Nds[ty][tx] = Nd[(m*TILE_WIDTH+ty)*BCols + Col];
      __syncthreads();
      for (int k = 0; k < TILE_WIDTH; ++k) {
          Pvalue += Mds[ty][k] * Nds[k][tx];
          __syncthreads();   // is this needed??
      }
  }
  if (Row < ARows) if (Col < BCols) Pd[Row*BCols+Col] = Pvalue;
}
""",
        (3, 4),
        (4, 4),
        [real(13, 267), real(267, 11), real(13, 11), 13, 267, 11],
        lambda a, b, *_: {2: a @ b},
    ),
    case(
        "pitchedRowDistance",
        r"""
__global__ void pitchedRowDistance(float* devPtr, size_t pitch, double* dist, size_t distPitch,
                                   int width, unsigned int height)
{
    unsigned int a = blockIdx.y * blockDim.y + threadIdx.y;
    size_t b = blockIdx.x * blockDim.x + threadIdx.x;
    if ((a < height) & (b < height)) {
        float* rowA = (float*)((char*)devPtr + a * pitch);
        float* rowB = (float*)((char*)devPtr + b * pitch);
        double* cell = (double*)((char*)dist + a * distPitch) + b;
        *cell = 0;
        for (short c = 0; c <= width - 1; c++)
            *cell = *cell + pow((double)rowA[c] - rowB[c], 2.0);
        *cell = pow(*cell, 0.5);
    }
}
""",
        (3, 3),
        (8, 8),
        [real(19, 80), np.uint64(320), f64(19, 24), np.uint64(192), 73, np.uint32(19)],
        lambda x, pitch, out, _, w, h: {
            2: put(out, np.s_[:, :h], np.linalg.norm(x[:, None, :w] - x[:, :w], axis=-1))
        },
    ),
    case(
        "haarLevelPow",
        r"""
__global__ void haarLevelPow(double *signal, int levels, int level)
{
    int n = (int)round(pow(2.0, (double)levels));
    int gap = (int)(pow(2.0, level) + 0.5);
    int id = threadIdx.x + blockIdx.x * blockDim.x;
    int left = id * (int)round(pow(2.0, level + 1));
    if (left + gap < n) {
        double a = signal[left], b = signal[left + gap];
        signal[left] = (a + b) / sqrt(2.0);
        signal[left + gap] = (a - b) / sqrt(2.0);
    }
    __syncthreads();
}
""",
        3,
        50,
        [f64(128, 8), 10, 2],
        lambda x, *_: {0: put(x, np.s_[:, ::4], x[:, ::4] @ [[1, 1], [1, -1]] / np.sqrt(2))},
    ),
    case(
        "dotWithSerialTail",
        r"""
#define THREADS_PER_BLOCK 50
__global__ void dotWithSerialTail(float *a, float *b, float *result, long N)
{
    __shared__ double temp[THREADS_PER_BLOCK];
    const std::size_t workers = static_cast<std::size_t>(gridDim.x) * static_cast<int>(blockDim.x);
    const auto chunk = static_cast<long>(floor(static_cast<double>(N) / workers));
    const auto me = static_cast<unsigned long>(threadIdx.x + blockIdx.x * blockDim.x);
    temp[threadIdx.x] = 0.0;
    for (auto i = me * chunk; i != (me + 1) * chunk; i++)
        temp[threadIdx.x] += static_cast<double>(a[i]) * b[i];
    __syncthreads();
    if (0 == threadIdx.x) {
        double sum = 0;
        for (int i = THREADS_PER_BLOCK - 1; i >= 0; i--) sum += temp[i];
        if (blockIdx.x == gridDim.x - 1)   // whatever did not divide evenly
            for (long i = chunk * workers; i < N; i++) sum += a[i] * b[i];
        atomicAdd(result, static_cast<float>(sum));
    }
}
""",
        3,
        50,
        [pos(10133), pos(10133), real(1), np.int64(10133)],
        lambda a, b, total, n: {2: total + a @ b},
    ),
    case(
        "blurColourImage",
        r"""
typedef unsigned char uchar;
__global__ void blurColourImage(uchar* input, uchar* output, int width, int height, int step,
                                int size)
{
    const int xIndex = blockIdx.x * blockDim.x + threadIdx.x;
    const int yIndex = blockIdx.y * blockDim.y + threadIdx.y;
    if ((xIndex > width - 1) || (yIndex > height - 1)) return;
    for (int channel = 0; channel < 3; channel++) {
        int pixVal = 0; int pixels = 0;
        for (int dy = -size / 2; dy < size / 2 + 1; ++dy)
            for (int dx = -size / 2; dx < size / 2 + 1; ++dx) {
                int curRow = yIndex + dy; int curCol = xIndex + dx;
                if (curRow > -1 && curRow < height && curCol > -1 && curCol < width) {
                    pixVal += input[curRow * step + 3 * curCol + channel];
                    pixels++;
                }
            }
        output[yIndex * step + (3 * xIndex) + channel] = static_cast<uchar>(pixVal / pixels);
    }
}
""",
        (3, 2),
        (8, 8),
        [u8(13, 20, 3), u8(13, 20, 3), 19, 13, 60, 9],
        _blur,
    ),
    case(
        "sumWithVolatileTail",
        r"""
#define STEP(d) do { v += s[t + d]; __syncwarp(); s[t] = v; __syncwarp(); } while (0)
__device__ void lastWarp(volatile float *s, unsigned int t) {
    float v = s[t];
    STEP(32); STEP(16); STEP(8); STEP(4); STEP(2); STEP(1);
}
extern "C" __global__ void sumWithVolatileTail(const float *matrix, float *rowMeans, int cols)
{
    __shared__ float s[128];
    unsigned int t = threadIdx.y * blockDim.x + threadIdx.x;
    int each = ceilf((float)cols / 128.0f);
    s[t] = 0;
    int i = 0;
    while (true) {
        if (i >= each || i * 128 + t >= cols) break;
        s[t] = s[t] + matrix[blockIdx.y * cols + i * 128 + t];
        i = i + 1;
    }
    __syncthreads();
    if (t < 64) s[t] += s[t + 64];
    __syncthreads();
    if (t < 32) lastWarp(s, t);
    __syncthreads();
    if (!t) rowMeans[blockIdx.y] = (float)(s[0] * (1. / cols));
}
""",
        (1, 3),
        (16, 8),
        [pos(3, 8501), real(3), 8501],
        lambda x, *_: {1: x.mean(1)},
    ),
]
