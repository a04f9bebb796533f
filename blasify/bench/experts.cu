// Kernels that an expert would replace by one routine, for `blasify bench experts`.
#include <cuda_fp16.h>

#define ID (blockIdx.x * blockDim.x + threadIdx.x)
#define ROW (blockIdx.y * blockDim.y + threadIdx.y)

__global__ void half_gemm(const __half* a, const __half* b, float* c, int n) {
  int i = ROW, j = ID;
  if (i >= n || j >= n) return;
  float sum = 0;
  for (int k = 0; k < n; k++) sum += __half2float(a[i * n + k]) * __half2float(b[k * n + j]);
  c[i * n + j] = sum;
}

__global__ void int8_gemm(const signed char* a, const signed char* b, int* c, int n) {
  int i = ROW, j = ID;
  if (i >= n || j >= n) return;
  int sum = 0;
  for (int k = 0; k < n; k++) sum += a[i * n + k] * b[j * n + k];
  c[i * n + j] = sum;
}

__global__ void complex_gemm(const float2* a, const float2* b, float2* c, int n) {
  int i = ROW, j = ID;
  if (i >= n || j >= n) return;
  float2 sum = {0, 0};
  for (int k = 0; k < n; k++) {
    float2 p = a[i * n + k], q = b[k * n + j];
    sum.x += p.x * q.x - p.y * q.y;
    sum.y += p.x * q.y + p.y * q.x;
  }
  c[i * n + j] = sum;
}

__global__ void lower_gram(const float* a, float* c, int n, int depth) {
  int i = ROW, j = ID;
  if (i >= n || j > i) return;
  float sum = 0;
  for (int k = 0; k < depth; k++) sum += a[i * depth + k] * a[j * depth + k];
  c[i * n + j] = sum;
}

__global__ void triangular_product(const float* a, const float* b, float* c, int n) {
  int i = ROW, j = ID;
  if (i >= n || j >= n) return;
  float sum = 0;
  for (int k = 0; k <= i; k++) sum += a[i * n + k] * b[k * n + j];
  c[i * n + j] = sum;
}

// A thread for each query, which keeps its scores in `weights`.
__global__ void attention(const float* q, const float* k, const float* v, float* weights,
                          float* out, int n, int width) {
  int i = ID, head = blockIdx.y;
  if (i >= n) return;
  float *row = weights + (head * n + i) * n, most = -1e30f, total = 0;
  for (int j = 0; j < n; j++) {
    float score = 0;
    for (int d = 0; d < width; d++)
      score += q[(head * n + i) * width + d] * k[(head * n + j) * width + d];
    row[j] = score * 0.125f;
    most = fmaxf(most, row[j]);
  }
  for (int j = 0; j < n; j++) total += row[j] = expf(row[j] - most);
  for (int j = 0; j < n; j++) row[j] /= total;
  for (int d = 0; d < width; d++) {
    float sum = 0;
    for (int j = 0; j < n; j++) sum += row[j] * v[(head * n + j) * width + d];
    out[(head * n + i) * width + d] = sum;
  }
}

__global__ void blur(const float* image, const float* weights, float* out, int n, int radius) {
  int i = ROW, j = ID;
  if (i >= n || j >= n) return;
  float sum = 0;
  for (int y = i - radius; y <= i + radius; y++)
    for (int x = j - radius; x <= j + radius; x++, weights++)
      if (y >= 0 && y < n && x >= 0 && x < n) sum += image[y * n + x] * *weights;
  out[i * n + j] = sum;
}

__global__ void matched_filter(const float2* x, const float2* replica, float2* y, int n, int taps) {
  int t = ID, line = blockIdx.y;
  if (t >= n) return;
  float2 sum = {0, 0};
  for (int k = 0; k < taps && t + k < n; k++) {
    float2 p = x[line * n + t + k], q = replica[k];
    sum.x += p.x * q.x + p.y * q.y;
    sum.y += p.y * q.x - p.x * q.y;
  }
  y[line * n + t] = sum;
}

__global__ void plane_dft(const float2* x, float2* y, int n) {
  int u = ROW, v = ID;
  if (u >= n || v >= n) return;
  float2 sum = {0, 0};
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++) {
      float sine, cosine;
      sincosf(-6.2831853f * (u * i + v * j) / n, &sine, &cosine);
      sum.x += x[i * n + j].x * cosine - x[i * n + j].y * sine;
      sum.y += x[i * n + j].x * sine + x[i * n + j].y * cosine;
    }
  y[u * n + v] = sum;
}

__global__ void layer(const float* x, const float* w, float* y, int ins, int maps, int side) {
  int i = ID / side, j = ID % side, map = blockIdx.y, image = blockIdx.z;
  if (i >= side) return;
  float sum = 0;
  for (int c = 0; c < ins; c++)
    for (int a = 0; a < 3; a++)
      for (int b = 0; b < 3; b++) {
        int u = i + a - 1, v = j + b - 1;
        if (u >= 0 && u < side && v >= 0 && v < side)
          sum += x[((image * ins + c) * side + u) * side + v] * w[((map * ins + c) * 3 + a) * 3 + b];
      }
  y[((image * maps + map) * side + i) * side + j] = sum;
}

__global__ void substitution(const float* a, const float* b, float* x, int n, int count) {
  int j = ID;
  if (j >= count) return;
  for (int i = 0; i < n; i++) {
    float rest = b[i * count + j];
    for (int k = 0; k < i; k++) rest -= a[i * n + k] * x[k * count + j];
    x[i * count + j] = rest / a[i * n + i];
  }
}

__global__ void nearest(const float* x, const float* centres, int* labels, int n, int count,
                        int width) {
  int i = ID, label = 0;
  if (i >= n) return;
  float least = 1e30f;
  for (int c = 0; c < count; c++) {
    float distance = 0;
    for (int d = 0; d < width; d++) {
      float gap = x[i * width + d] - centres[c * width + d];
      distance += gap * gap;
    }
    if (distance < least) least = distance, label = c;
  }
  labels[i] = label;
}

__global__ void running_sums(const float* x, float* y, int rows, int n) {
  int row = ID;
  if (row >= rows) return;
  float sum = 0;
  for (int t = 0; t < n; t++) y[row * n + t] = sum += x[row * n + t];
}

__global__ void one_pole(const float* x, float* y, float keep, int rows, int n) {
  int row = ID;
  if (row >= rows) return;
  float state = 0;
  for (int t = 0; t < n; t++) y[row * n + t] = state = keep * state + x[row * n + t];
}
