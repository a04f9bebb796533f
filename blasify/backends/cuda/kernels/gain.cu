// A cuFFT store callback that multiplies each row by a vector, and so saves a pass over the data.
// The vector lies DISTANCE elements from the start of the data. Its address is not passed in,
// since cuFFT would fix that when it plans, and calls on several streams share one plan.

__device__ void store_with_gain(void* data, unsigned long long offset, complex_t a, void*, void*) {
  complex_t* start = static_cast<complex_t*>(data);
  const complex_t b = __ldg(start + DISTANCE + unsigned(offset) % LENGTH);
  start[offset] = {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x};
}
