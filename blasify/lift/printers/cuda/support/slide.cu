// A filter's loop over `count` taps. With each tap its samples move by STEP along the tile, so only
// one of them has to be loaded.
template <int STEP, int RANK, int AXIS, int COUNT, class Load, class Use>
__device__ __forceinline__ void slide(Tile<RANK, AXIS, COUNT, 1> tile, long long count, Load load, Use use) {
  if (count <= 0) return;
  const auto place = [](int n) { return STEP > 0 ? n : COUNT - 1 - n; };
  const auto sample = [&](int n, long long tap) {
    return call_at([&](auto... index) { return load(index..., tap); }, tile.at(place(n)));
  };
  decltype(sample(0, 0)) samples[COUNT];
#pragma unroll
  for (int n = 1; n < COUNT; n++) samples[n] = sample(n - 1, 0);
  const auto step = [&](long long tap) {
#pragma unroll
    for (int n = 1; n < COUNT; n++) samples[n - 1] = samples[n];
    samples[COUNT - 1] = sample(COUNT - 1, tap);
    tile.each([&](int u, auto... index) { use(u, index..., tap, samples[place(u)]); });
  };
  // After COUNT steps each sample is back in its register, so none has to be moved.
  long long tap = 0;
  for (; tap + COUNT <= count; tap += COUNT) {
#pragma unroll
    for (int n = 0; n < COUNT; n++) step(tap + n);
  }
#pragma unroll
  for (int n = 1; n < COUNT; n++) {
    if (tap + n > count) break;
    step(tap + n - 1);
  }
}
