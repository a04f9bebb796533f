// One thread's COUNT elements, which lie GAP apart along AXIS. Their loads can overlap in time.
template <int RANK, int AXIS, int COUNT, int GAP> struct Tile {
  template <class F> __device__ __forceinline__ void each(F f) const {
#pragma unroll
    for (int u = 0; u < COUNT; u++) {
      Index<RANK> index = first;
      index.at[AXIS] += u * GAP;
      call_at([&](auto... at) { f(u, at...); }, index);
    }
  }
  // Gives `f` the whole tile, or else each element before `end` as a tile of its own.
  template <class F> __device__ __forceinline__ void cut(long long end, F f) {
    if (first.at[AXIS] + (COUNT - 1) * GAP < end) return f(*this);
#pragma unroll 1
    for (; first.at[AXIS] < end; first.at[AXIS] += GAP) f(Tile<RANK, AXIS, 1, GAP>{first});
  }
  Index<RANK> first;
};
