inline bool overlaps(const void* x, size_t x_bytes, const void* y, size_t y_bytes) {
  return x_bytes && y_bytes && (size_t(y) - size_t(x) < x_bytes || size_t(x) - size_t(y) < y_bytes);
}
