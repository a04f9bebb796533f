// Loops with independent passes, as a tile for each thread.
template <int RANK, int AXIS, int COUNT, int GAP> struct Tiles {
  explicit Tiles(Shape<RANK> shape) : tiles(shape), end(shape[AXIS]) {
    tiles.resize(AXIS, (end + COUNT * GAP - 1) / (COUNT * GAP) * GAP);
  }
  dim3 grid() const { return unsigned((tiles.count + THREADS - 1) / THREADS); }
  bool next_stage() { return false; }

  template <class F> __device__ __forceinline__ void each_tile(F f) const {
    const long long thread = blockIdx.x * (long long)THREADS + threadIdx.x;
    if (thread >= tiles.count) return;
    Tile<RANK, AXIS, COUNT, GAP> tile = {tiles.at(thread)};
    const unsigned long long place = tile.first.at[AXIS];
    tile.first.at[AXIS] = place / GAP * (COUNT * GAP) + place % GAP;
    tile.cut(end, f);
  }
  template <class F> __device__ __forceinline__ void each(F f) const {
    each_tile([&](auto tile) { tile.each([&](int, auto... at) { f(at...); }); });
  }
  Axes<RANK> tiles;
  long long end;
};
