// Kernels as people write them, for `blasify bench rewrite`.
#include <cuComplex.h>

#ifndef INFINITY
#define INFINITY __int_as_float(0x7f800000)
#endif
#define ID (blockIdx.x * blockDim.x + threadIdx.x)
#define ROW (blockIdx.y * blockDim.y + threadIdx.y)

__global__ void gemm(const float* a, const float* b, float* c, int n) {
  int row = ROW, column = ID;
  if (row >= n || column >= n) return;
  float sum = 0;
  for (int k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + column];
  c[row * n + column] = sum;
}

__global__ void gemm_tiled(const float* a, const float* b, float* c, int n) {
  __shared__ float left[16][16], right[16][16];
  int x = threadIdx.x, y = threadIdx.y, row = ROW, column = ID;
  float sum = 0;
  for (int start = 0; start < n; start += 16) {
    left[y][x] = row < n && start + x < n ? a[row * n + start + x] : 0;
    right[y][x] = column < n && start + y < n ? b[(start + y) * n + column] : 0;
    __syncthreads();
    for (int k = 0; k < 16; k++) sum += left[y][k] * right[k][x];
    __syncthreads();
  }
  if (row < n && column < n) c[row * n + column] = sum;
}

// The loop of docs/kernels.md, on one thread.
__global__ void triple_loop(float* a, float* b, float* slope, float* d, int columns, int rows,
                            int depth, int pitch) {
  for (int i = 0; i < rows; i++)
    for (int j = 0; j < columns; j++) {
      float sum = 0, *x = a + i * columns + j, *y = b + j;
      for (int k = 0; k < depth; k++, x += pitch * columns, y += columns) sum += *x * *y;
      *d++ = sum < 0 ? sum * *slope : sum;
    }
}

__global__ void axpy(const float* x, float* y, float factor, int n) {
  int i = ID;
  if (i < n) y[i] += factor * x[i];
}

__global__ void add_by_fours(const float4* a, const float4* b, float4* c, int n) {
  int i = ID;
  if (i >= n) return;
  float4 p = a[i], q = b[i];
  c[i] = make_float4(p.x + q.x, p.y + q.y, p.z + q.z, p.w + q.w);
}

__global__ void adam(float* w, float* m, float* v, const float* g, float rate, int n) {
  int i = ID;
  if (i >= n) return;
  float mean = 0.9f * m[i] + 0.1f * g[i], square = 0.99f * fabsf(v[i]) + 0.01f * g[i] * g[i];
  m[i] = mean, v[i] = square;
  w[i] -= rate * mean / (sqrtf(square) + 1e-8f);
}

__global__ void complex_product(const cuComplex* a, const cuComplex* b, cuComplex* c, int n) {
  int i = ID;
  if (i < n) c[i] = cuCmulf(a[i], cuConjf(b[i]));
}

__global__ void magnitude(const float2* z, float* size, int n) {
  int i = ID;
  if (i < n) size[i] = sqrtf(z[i].x * z[i].x + z[i].y * z[i].y);
}

__global__ void grey(const uchar3* colour, unsigned char* level, int n) {
  int i = ID;
  if (i >= n) return;
  uchar3 c = colour[i];
  level[i] = (77 * c.x + 150 * c.y + 29 * c.z) >> 8;
}

__global__ void channel_bias(float* x, const float* bias, int channels, int area, int n) {
  int i = ID;
  if (i < n) x[i] = fmaxf(x[i] + bias[i / area % channels], 0);
}

__global__ void ramp(float* x, float step, int n) {
  int i = ID;
  if (i < n) x[i] *= 1 + step * i / n;
}

__global__ void transpose_tiled(const float* in, float* out, int n) {
  __shared__ float tile[32][33];
  int x = blockIdx.x * 32, y = blockIdx.y * 32;
  for (int j = threadIdx.y; j < 32; j += 8) tile[j][threadIdx.x] = in[(y + j) * n + x + threadIdx.x];
  __syncthreads();
  for (int j = threadIdx.y; j < 32; j += 8) out[(x + j) * n + y + threadIdx.x] = tile[threadIdx.x][j];
}

__device__ float warp_sum(float v) {
  for (int mask = 16; mask; mask /= 2) v += __shfl_xor_sync(~0u, v, mask);
  return v;
}

__global__ void dot(const float* x, const float* y, float* total, int n) {
  float sum = 0;
  for (int i = ID; i < n; i += gridDim.x * blockDim.x) sum += x[i] * y[i];
  sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0) atomicAdd(total, sum);
}

__global__ void block_maxima(const float* x, float* most, int n) {
  __shared__ float best[256];
  int t = threadIdx.x;
  best[t] = ID < n ? x[ID] : -1e30f;
  for (int half = 128; half; half /= 2) {
    __syncthreads();
    if (t < half) best[t] = fmaxf(best[t], best[t + half]);
  }
  if (t == 0) most[blockIdx.x] = best[0];
}

__global__ void gemv_by_warps(const float* a, const float* x, float* y, int rows, int columns) {
  int row = ID / 32;
  if (row >= rows) return;
  float sum = 0;
  for (int k = threadIdx.x % 32; k < columns; k += 32) sum += a[row * columns + k] * x[k];
  sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0) y[row] = sum;
}

__global__ void column_norms(const float* a, float* norms, int rows, int columns) {
  int column = ID;
  if (column >= columns) return;
  float sum = 0;
  for (int row = 0; row < rows; row++) sum += fabsf(a[row * columns + column]);
  norms[column] = sum;
}

__global__ void softmax(const float* in, float* out, int rows, int columns) {
  int row = ID / 32, lane = threadIdx.x % 32;
  if (row >= rows) return;
  in += row * columns, out += row * columns;
  float top = -INFINITY, sum = 0;
  for (int j = lane; j < columns; j += 32) top = fmaxf(top, in[j]);
  for (int mask = 16; mask; mask /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, mask));
  for (int j = lane; j < columns; j += 32) sum += expf(in[j] - top);
  sum = warp_sum(sum);
  for (int j = lane; j < columns; j += 32) out[j] = expf(in[j] - top) / sum;
}

__global__ void layer_norm(const float* in, const float* gain, float* out, float* means, int rows,
                           int columns) {
  int row = ID / 32, lane = threadIdx.x % 32;
  if (row >= rows) return;
  in += row * columns, out += row * columns;
  float mean = 0, variance = 0;
  for (int j = lane; j < columns; j += 32) mean += in[j];
  mean = warp_sum(mean) / columns;
  for (int j = lane; j < columns; j += 32) variance += (in[j] - mean) * (in[j] - mean);
  float scale = rsqrtf(warp_sum(variance) / columns + 1e-5f);
  for (int j = lane; j < columns; j += 32) out[j] = (in[j] - mean) * scale * gain[j];
  if (lane == 0) means[row] = mean;
}

__global__ void max_pool(const float* in, float* out, int n) {
  int x = ID, y = ROW;
  if (x >= n / 2 || y >= n / 2) return;
  float most = -INFINITY;
  for (int i = 0; i < 2; i++)
    for (int j = 0; j < 2; j++) most = fmaxf(most, in[(2 * y + i) * n + 2 * x + j]);
  out[y * (n / 2) + x] = most;
}

__global__ void jacobi(const float* u, float* next, int n) {
  int x = ID, y = ROW, at = y * n + x;
  if (x > 0 && y > 0 && x < n - 1 && y < n - 1)
    next[at] = 0.25f * (u[at - 1] + u[at + 1] + u[at - n] + u[at + n]);
}

__global__ void laplacian_clamped(const float* u, float* out, int n) {
  int x = ID, y = ROW;
  if (x >= n || y >= n) return;
  out[y * n + x] = u[y * n + max(x - 1, 0)] + u[y * n + min(x + 1, n - 1)] +
                   u[max(y - 1, 0) * n + x] + u[min(y + 1, n - 1) * n + x] - 4 * u[y * n + x];
}

__global__ void convolve_5x5(const float* in, const float* weights, float* out, int n) {
  int x = ID, y = ROW;
  if (x >= n || y >= n) return;
  float sum = 0;
  for (int i = -2; i <= 2; i++)
    for (int j = -2; j <= 2; j++)
      if (y + i >= 0 && y + i < n && x + j >= 0 && x + j < n)
        sum += in[(y + i) * n + x + j] * weights[(i + 2) * 5 + j + 2];
  out[y * n + x] = sum;
}

__global__ void convolve_layer(const float* in, const float* weights, float* out, int channels,
                               int side, int n) {
  int i = ID;
  if (i >= n) return;
  int x = i % side, y = i / side % side, made = i / side / side % channels;
  const float* image = in + i / (side * side * channels) * side * side * channels;
  float sum = 0;
  for (int c = 0; c < channels; c++)
    for (int p = 0; p < 3; p++)
      for (int q = 0; q < 3; q++)
        if (y + p >= 1 && y + p <= side && x + q >= 1 && x + q <= side)
          sum += image[(c * side + y + p - 1) * side + x + q - 1] *
                 weights[((made * channels + c) * 3 + p) * 3 + q];
  out[i] = sum;
}

__global__ void fir(const float* x, const float* taps, float* y, int count, int n) {
  int i = ID;
  if (i >= n) return;
  float sum = 0;
  for (int k = 0; k < count && k <= i; k++) sum += taps[k] * x[i - k];
  y[i] = sum;
}

__global__ void dft(const float2* x, float2* spectrum, int n) {
  int k = ID;
  if (k >= n) return;
  x += blockIdx.y * n;
  float2 sum = {0, 0};
  for (int t = 0; t < n; t++) {
    float s, c;
    sincosf(-6.2831853f * (k * t % n) / n, &s, &c);
    sum.x += x[t].x * c - x[t].y * s;
    sum.y += x[t].x * s + x[t].y * c;
  }
  spectrum[blockIdx.y * n + k] = sum;
}

__global__ void distances(const float* points, const float* centres, float* out, int n, int depth) {
  int i = ROW, j = ID;
  if (i >= n || j >= n) return;
  float sum = 0;
  for (int k = 0; k < depth; k++) {
    float gap = points[k * n + i] - centres[k * n + j];
    sum += gap * gap;
  }
  out[i * n + j] = sum;
}

__global__ void upsample(const float* in, float* out, int n) {
  int x = ID, y = ROW;
  if (x < n && y < n) out[y * n + x] = in[y / 2 * (n / 2) + x / 2];
}

__global__ void pad(const float* in, float* out, int n) {
  int x = ID, y = ROW;
  if (x >= n || y >= n) return;
  bool inside = x >= 3 && y >= 3 && x < n - 3 && y < n - 3;
  out[y * n + x] = inside ? in[(y - 3) * (n - 6) + x - 3] : 0;
}

__global__ void reverse(const float* in, float* out, int n) {
  int i = ID;
  if (i < n) out[i] = in[n - 1 - i];
}

__global__ void particles(float3* place, float3* speed, float step, int n) {
  int i = ID;
  if (i >= n) return;
  float3 p = place[i], v = speed[i];
  v.z -= 9.8f * step;
  place[i] = make_float3(p.x + step * v.x, p.y + step * v.y, p.z + step * v.z);
  speed[i].z = v.z;
}

__global__ void rank_8_update(const float* u, const float* v, float* c, float beta, int n) {
  int j = ID, i = ROW;
  if (i >= n || j >= n) return;
  float sum = 0;
  for (int k = 0; k < 8; k++) sum += u[i * 8 + k] * v[k * n + j];
  c[i * n + j] = sum + beta * c[i * n + j];
}

__global__ void planes_to_pixels(const float* in, float* out, int n) {
  int i = ID;
  if (i < n)
    for (int c = 0; c < 3; c++) out[3 * i + c] = in[c * n + i];
}

__global__ void moments(const float* x, float* totals, int n) {
  float sum = 0, squares = 0;
  for (int i = ID; i < n; i += gridDim.x * blockDim.x) sum += x[i], squares += x[i] * x[i];
  sum = warp_sum(sum), squares = warp_sum(squares);
  if (threadIdx.x % 32 == 0) atomicAdd(totals, sum), atomicAdd(totals + 1, squares);
}
