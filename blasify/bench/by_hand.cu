// Kernels of the kinds that the forum posts describe, to time blasify against.

// One element for each thread, through three decoded indices. The caller zeroes the result first.
extern "C" __global__ void ceil_by_index(const float* in, float* out, int planes, int rows, int columns) {
  const int id = blockIdx.x * blockDim.x + threadIdx.x;
  const int column = id % columns, row = id / columns % rows, plane = id / columns / rows;
  const int at = (plane * rows + row) * columns + column;
  if (plane < planes) out[at] = ceilf(in[at]);
}

// Four at a time in a grid-stride loop. The count must be a multiple of four.
extern "C" __global__ void add_by_fours(const int4* x, const int4* y, int4* sum, int fours) {
  for (int at = blockIdx.x * blockDim.x + threadIdx.x; at < fours; at += gridDim.x * blockDim.x) {
    const int4 a = x[at], b = y[at];
    sum[at] = make_int4(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w);
  }
}

// A two-dimensional grid of 16 x 16 blocks over the image.
extern "C" __global__ void magnitude_by_pixel(const float2* image, float* out, int width) {
  const int at = (blockIdx.y * 16 + threadIdx.y) * width + blockIdx.x * 16 + threadIdx.x;
  out[at] = sqrtf(image[at].x * image[at].x + image[at].y * image[at].y);
}

// The triple loop, with the outputs shared among however many threads are launched.
extern "C" __global__ void triple_loop(const float* a, const float* b, const float* slope, float* out,
                                       int columns, int rows, int depth, int pitch) {
  for (int at = blockIdx.x * blockDim.x + threadIdx.x; at < rows * columns; at += gridDim.x * blockDim.x) {
    const int column = at % columns;
    float sum = 0;
    for (int k = 0; k < depth; ++k) sum += a[k * pitch * columns + at] * b[k * columns + column];
    out[at] = sum < 0 ? sum * *slope : sum;
  }
}
