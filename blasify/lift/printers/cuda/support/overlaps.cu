inline bool overlaps(const void* x, long long x_bytes, const void* y, long long y_bytes) {
  const long long gap = size_t(y) - size_t(x);
  return x_bytes > 0 && y_bytes > 0 && gap < x_bytes && -gap < y_bytes;
}
