template <bool VALUE> struct Known { __device__ constexpr operator bool() const { return VALUE; } };

// Compiles `f` twice, so that a tile whose two ends pass `test` need not test each of its loads.
template <int RANK, int AXIS, int COUNT, class Test, class F>
__device__ __forceinline__ void by_place(Tile<RANK, AXIS, COUNT, 1> tile, Test test, F f) {
  if constexpr (COUNT > 1) {
    if (call_at(test, tile.at(0)) && call_at(test, tile.at(COUNT - 1))) return f(Known<true>());
  }
  f(Known<false>());
}
