// Pulse compression in the layout of docs/kernels.md, as a matched filter with a thread for each
// result. src is [ny][nx][nz] int16 I/Q, and dest is [nz][nx][ny].
__global__ void pulse_compression(const short2* src, const float2* replica, float2* dest, int nx,
                                  int ny, int nz, int taps) {
  int y = blockIdx.x * blockDim.x + threadIdx.x, x = blockIdx.y, z = blockIdx.z;
  if (y >= ny || x >= nx || z >= nz) return;
  float re = 0, im = 0;
  for (int k = 0; k < taps && x + k < nx; k++) {
    short2 sample = src[(y * nx + x + k) * nz + z];
    float i = sample.x, q = sample.y;
    re += i * replica[k].x + q * replica[k].y;
    im += q * replica[k].x - i * replica[k].y;
  }
  dest[(z * nx + x) * ny + y] = make_float2(re, im);
}
