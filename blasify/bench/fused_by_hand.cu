// A thread for each output, as such kernels are usually written.

extern "C" __global__ void distances(float* out, const float* p, const float* c, int n, int m, int k) {
  const int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y;
  if (i >= n || j >= m) return;
  float sum = 0;
  for (int d = 0; d < k; ++d) {
    const float difference = p[i * k + d] - c[j * k + d];
    sum += difference * difference;
  }
  out[i * m + j] = sum;
}

extern "C" __global__ void forces(float* out, const float4* bodies, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  const float4 own = bodies[i];
  float x = 0, y = 0, z = 0;
  for (int j = 0; j < n; ++j) {
    const float4 other = bodies[j];
    const float dx = other.x - own.x, dy = other.y - own.y, dz = other.z - own.z;
    const float inverse = rsqrtf(dx * dx + dy * dy + dz * dz + 0.01f);
    const float pull = other.w * inverse * inverse * inverse;
    x += dx * pull, y += dy * pull, z += dz * pull;
  }
  out[3 * i] = x, out[3 * i + 1] = y, out[3 * i + 2] = z;
}

extern "C" __global__ void convolve(float* out, const float* image, const float* weights, int height, int width) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  if (y >= height || x >= width) return;
  float sum = 0;
  for (int i = 0; i < 5; ++i) {
    for (int j = 0; j < 5; ++j) sum += image[(y + i) * (width + 4) + x + j] * weights[5 * i + j];
  }
  out[y * width + x] = sum;
}
