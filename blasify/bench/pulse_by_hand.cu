// Pulse compression in the three stages that the forum post describes. A block converts CHANNELS
// strided columns into rows of shared memory, filters each with cuFFTDx, and stores them as columns.

extern "C" __device__ void block_fft(float2* points, void* scratch);

constexpr int THREADS = LENGTH / PER_THREAD;

extern "C" __global__ void __launch_bounds__(THREADS)
pulse_by_hand(const short2* in, float2* out, const float2* spectrum, int nz, int ny) {
  extern __shared__ __align__(16) float2 rows[];
  void* scratch = rows + CHANNELS * LENGTH;
  const int y = blockIdx.y, first_z = blockIdx.x * CHANNELS;

  for (int x = threadIdx.x; x < LENGTH; x += THREADS) {
    for (int channel = 0; channel < CHANNELS; ++channel) {
      const short2 sample = in[(y * LENGTH + x) * nz + first_z + channel];
      rows[channel * LENGTH + x] = make_float2(sample.x, sample.y);
    }
  }
  __syncthreads();

  for (int channel = 0; channel < CHANNELS; ++channel) {
    float2* row = rows + channel * LENGTH + threadIdx.x;
    float2 points[PER_THREAD];
#pragma unroll
    for (int i = 0; i < PER_THREAD; ++i) points[i] = row[i * THREADS];
    block_fft(points, scratch);
#pragma unroll
    for (int i = 0; i < PER_THREAD; ++i) {
      const float2 a = points[i], b = spectrum[threadIdx.x + i * THREADS];
      points[i] = make_float2(a.x * b.y + a.y * b.x, a.x * b.x - a.y * b.y);  // swapped, to invert
    }
    block_fft(points, scratch);
#pragma unroll
    for (int i = 0; i < PER_THREAD; ++i) row[i * THREADS] = make_float2(points[i].y, points[i].x);
  }
  __syncthreads();

  for (int channel = 0; channel < CHANNELS; ++channel) {
    for (int x = threadIdx.x; x < LENGTH; x += THREADS) {
      out[((first_z + channel) * LENGTH + x) * ny + y] = rows[channel * LENGTH + x];
    }
  }
}
