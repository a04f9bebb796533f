// Loops that read along AXIS and write along the last axis. A block takes 64 x 32 elements, and a
// warp 4 x 8 at a time, so that both its loads and its stores use whole sectors of memory.
template <int RANK, int AXIS> struct Patches {
  explicit Patches(Shape<RANK> shape) : patches(shape), end(shape[AXIS]), width(shape[RANK - 1]) {
    patches.resize(AXIS, (end + 63) / 64);
    patches.resize(RANK - 1, (width + 31) / 32);
  }
  dim3 grid() const { return unsigned(patches.count); }
  bool next_stage() { return false; }

  template <class F> __device__ __forceinline__ void each(F f) const {
    const unsigned warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    Tile<RANK, AXIS, 8, 4> tile = {patches.at(blockIdx.x)};
    long long &down = tile.first.at[AXIS], &across = tile.first.at[RANK - 1];
    down = down * 64 + warp / 4 * 32 + lane / 8, across = across * 32 + warp % 4 * 8 + lane % 8;
    if (across >= width) return;
    const long long last = down / 32 * 32 + 32;
    tile.cut(last < end ? last : end, [&](auto part) { part.each([&](int, auto... at) { f(at...); }); });
  }
  Axes<RANK> patches;
  long long end, width;
};
