"""Model-written kernels in the style of Darknet."""

import numpy as np

from .build import (
    case,
    real,
    spread,
)

KERNELS = [
    case(
        "col2im_gather",
        r"""
__global__ void col2im_gather(const int n, const float *col, const int height, const int width,
        const int ksize, const int pad, const int stride, const int col_h, const int col_w,
        float *im) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    for (; index < n; index += blockDim.x * gridDim.x) {
        float val = 0;
        int w = index % width + pad;
        int h = (index / width) % height + pad;
        int c = index / (width * height);
        int x0 = (w < ksize) ? 0 : (w - ksize) / stride + 1, x1 = min(w / stride + 1, col_w);
        int y0 = (h < ksize) ? 0 : (h - ksize) / stride + 1, y1 = min(h / stride + 1, col_h);
        int offset = (c * ksize * ksize + h * ksize + w) * col_h * col_w;
        int per_y = (1 - stride * ksize * col_h) * col_w;
        int per_x = (1 - stride * col_h * col_w);
        for (int y = y0; y < y1; ++y)
            for (int x = x0; x < x1; ++x) val += col[offset + y * per_y + x * per_x];
        im[index] += val;
    }
}
""",
        2,
        128,
        [429, real(3, 3, 3, 6, 7), 11, 13, 3, 1, 2, 6, 7, real(3, 11, 13)],
        lambda n, col, *rest: {9: rest[-1] + spread(col.transpose(0, 3, 4, 1, 2), 2, 1, (11, 13))},
    ),
    case(
        "upsample_either_way",
        r"""
__global__ void upsample_either_way(size_t N, float *x, int w, int h, int c, int batch, int stride,
                                    int forward, float scale, float *out) {
    size_t i = (blockIdx.x + blockIdx.y * gridDim.x) * blockDim.x + threadIdx.x;
    if (i >= N) return;
    int big = i;
    int ox = i % (w * stride);  i = i / (w * stride);
    int oy = i % (h * stride);  i = i / (h * stride);
    int ch = i % c;             i = i / c;
    int b = i % batch;
    int small = b * w * h * c + ch * w * h + oy / stride * w + ox / stride;
    if (forward) out[big] += scale * x[small];
    else atomicAdd(x + small, scale * out[big]);
}
""",
        (4, 4),
        128,
        [np.uint64(1890), real(6, 5, 7), 7, 5, 3, 2, 3, 0, 0.5, real(6, 5, 3, 7, 3)],
        lambda n, x, *rest: {1: x + 0.5 * rest[-1].sum((2, 4))},
    ),
    case(
        "fast_variance",
        r"""
#define BLOCK 32
__global__ void fast_variance(float *x, float *mean, int batch, int filters, int spatial,
                              float *var)
{
    const int threads = BLOCK;
    __shared__ float local[threads];
    int id = threadIdx.x, filter = blockIdx.x;
    local[id] = 0;
    int i, j;
    for (j = 0; j < batch; ++j) {
        for (i = 0; i < spatial; i += threads) {
            int index = j * spatial * filters + filter * spatial + i + id;
            local[id] += (i + id < spatial) ? powf((x[index] - mean[filter]), 2) : 0;
        }
    }
    __syncthreads();
    if (id == 0) {
        var[filter] = 0;
        for (i = 0; i < threads; ++i) { var[filter] += local[i]; }
        var[filter] /= (spatial * batch - 1);
    }
}
""",
        5,
        32,
        [real(3, 5, 2107), real(5, 1), 3, 5, 2107, real(5)],
        lambda x, mean, b, f, s, var: {5: ((x - mean) ** 2).sum((0, 2)) / (b * s - 1)},
    ),
    case(
        "lrn_running_scale",
        r"""
__global__ void lrn_running_scale(const int n, const float *const in, const int channels,
        const int step, const int size, const float alpha, const float k, float *const scale) {
    int index = (blockIdx.x + blockIdx.y * gridDim.x) * blockDim.x + threadIdx.x;
    if (index >= n) return;
    const int offset = index / step * channels * step + index % step;
    const float *const x = in + offset;
    float *const s = scale + offset;
    const int before = (size - 1) / 2, after = size - before - 1;
    float window = 0;
    for (int head = 0; head < channels + after; ++head) {   // add the newest, drop the oldest
        if (head < channels) window += x[head * step] * x[head * step];
        if (head - size >= 0) window -= x[(head - size) * step] * x[(head - size) * step];
        if (head >= after) s[(head - after) * step] = k + window * alpha;
    }
}
""",
        (2, 2),
        32,
        [105, real(3, 67, 35), 67, 35, 5, 0.2, 2.0, real(3, 67, 35)],
        lambda n, x, c, step, size, alpha, k, out: {
            7: k + alpha * (abs(np.arange(c)[:, None] - np.arange(c)) <= 2) @ x**2
        },
        must_lift=False,
    ),
]
