// A cuFFT load callback that multiplies each row by a vector, and so saves a pass over the data.
// The vector lies DISTANCE elements from the start of the data. Its address is not passed in,
// since cuFFT would fix that when it plans, and calls on several streams share one plan.

__device__ complex_t load_with_gain(void* data, unsigned long long offset, void*, void*) {
  const complex_t* start = static_cast<const complex_t*>(data);
  const complex_t a = start[offset], b = start[DISTANCE + (long long)(unsigned(offset) % LENGTH)];
  return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x};
}
