// Loops with independent passes, as a tile for each thread.
template <int RANK, int AXIS, int COUNT, int GAP, int WIDTH = 1> struct Tiles {
  explicit Tiles(Shape<RANK> shape) : tiles(shape), end(shape[AXIS]), width(shape[RANK - 1]) {
    tiles.resize(AXIS, (end + COUNT * GAP - 1) / (COUNT * GAP) * GAP);
    if (WIDTH > 1) tiles.resize(RANK - 1, (width + WIDTH * 32 - 1) / (WIDTH * 32) * 32);
  }
  dim3 grid() const { return unsigned((tiles.count + THREADS - 1) / THREADS); }
  bool next_stage() { return false; }

  template <class F> __device__ __forceinline__ void each_tile(F f) const {
    const long long thread = blockIdx.x * (long long)THREADS + threadIdx.x;
    if (thread >= tiles.count) return;
    Index<RANK> first = tiles.at(thread);
    const auto spread = [](unsigned long long n, int count, int gap) { return n / gap * (count * gap) + n % gap; };
    first.at[AXIS] = spread(first.at[AXIS], COUNT, GAP);
    if constexpr (WIDTH > 1) {
      long long& column = first.at[RANK - 1] = spread(first.at[RANK - 1], WIDTH, 32);
      if (column + (WIDTH - 1) * 32 < width) return Tile<RANK, AXIS, COUNT, GAP, WIDTH>{first}.cut(end, f);
#pragma unroll 1
      for (; column < width; column += 32) Tile<RANK, AXIS, COUNT, GAP>{first}.cut(end, f);
    } else {
      Tile<RANK, AXIS, COUNT, GAP>{first}.cut(end, f);
    }
  }
  template <class F> __device__ __forceinline__ void each(F f) const {
    each_tile([&](auto tile) { tile.each([&](int, auto... at) { f(at...); }); });
  }
  Axes<RANK> tiles;
  long long end, width;
};
