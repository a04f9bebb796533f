// One thread's elements: COUNT that lie GAP apart along AXIS, in each of WIDTH columns that lie 32
// apart along the last axis. Their loads overlap in time, and some are the same.
template <int RANK, int AXIS, int COUNT, int GAP, int WIDTH = 1> struct Tile {
  __device__ __forceinline__ Index<RANK> at(int u) const {
    Index<RANK> index = first;
    index.at[AXIS] += u % COUNT * GAP, index.at[RANK - 1] += u / COUNT * 32;
    return index;
  }
  template <class F> __device__ __forceinline__ void each(F f) const {
#pragma unroll
    for (int u = 0; u < COUNT * WIDTH; u++) call_at([&](auto... index) { f(u, index...); }, at(u));
  }
  // Gives `f` the whole tile, or else each element before `end` as a tile of its own.
  template <class F> __device__ __forceinline__ void cut(long long end, F f) {
    if (first.at[AXIS] + (COUNT - 1) * GAP < end) return f(*this);
#pragma unroll 1
    for (; first.at[AXIS] < end; first.at[AXIS] += GAP) f(Tile<RANK, AXIS, 1, GAP, WIDTH>{first});
  }
  Index<RANK> first;
};
