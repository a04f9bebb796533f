#include <utility>
// Running totals along lines, with LANES threads to a line: a warp, or one. Where lines are too few
// to fill the card, each is cut into parts, and a first launch finds the total of each part.
template <int KEPT, int LANES> struct Lines {
  Lines(Shape<KEPT> kept, long long length, bool may_cut = true) : lines(kept), length(length) {
    const long long wanted = lines.count ? (1 << 17) / LANES / lines.count : 0, step = 16 * LANES;
    const long long most = length / (2 * step) < 128 * LANES ? length / (2 * step) : 128 * LANES;
    if (may_cut && wanted > 4 && most > 4) parts = int(wanted < most ? wanted : most);
    share = ((length + parts - 1) / parts + step - 1) / step * step;
    is_storing = parts == 1;
    partial_bytes = is_storing ? 0 : 16 * parts * lines.count;
  }
  dim3 grid() const { return length > 0 ? unsigned((lines.count * parts * LANES + THREADS - 1) / THREADS) : 0; }
  bool next_stage() { return !std::exchange(is_storing, true); }

  template <class T, class F, class Term, class Store>
  __device__ __forceinline__ void scan(T nothing, F combine, Term term, Store store) const {
    constexpr int DEPTH = LANES == 1 ? 16 : sizeof(T) > 8 ? 4 : 8;  // loads that a thread has under way
    const long long unit = (blockIdx.x * (long long)THREADS + threadIdx.x) / LANES;
    if (unit >= lines.count * parts) return;
    const long long part = parts > 1 ? unit / lines.count : 0, line = unit - part * lines.count;
    const long long end = (part + 1) * share < length ? (part + 1) * share : length;
    const int lane = threadIdx.x % LANES;
    const Index<KEPT> index = lines.at(line);
    T* const totals = reinterpret_cast<T*>(partials);
    // Gives the total up to this lane, and moves `carry` past the last lane.
    T carry = nothing;
    const auto advance = [&](T value) {
#pragma unroll
      for (int gap = 1; gap < LANES; gap *= 2) {
        const T earlier = from_lane(value, (lane - gap) & 31);
        if (lane >= gap) value = combine(earlier, value);
      }
      carry = value = combine(carry, value);
      if constexpr (LANES > 1) carry = from_lane(value, LANES - 1);
      return value;
    };
    for (long long first = 0; is_storing && first < part; first += LANES)
      advance(first + lane < part ? totals[(first + lane) * lines.count + line] : nothing);
    for (long long first = part * share + lane; first - lane < end; first += DEPTH * LANES) {
      T values[DEPTH];
#pragma unroll
      for (int u = 0; u < DEPTH; u++) {
        const long long at = first + u * LANES;
        values[u] = at < end ? call_at([&](auto... kept) { return term(kept..., at); }, index) : nothing;
      }
#pragma unroll
      for (int u = 0; u < DEPTH; u++) {
        const long long at = first + u * LANES;
        const T total = advance(values[u]);
        if (is_storing && at < end) call_at([&](auto... kept) { store(kept..., at, total); }, index);
      }
    }
    if (!is_storing && lane == 0) totals[unit] = carry;
  }

  Axes<KEPT> lines;
  long long length, share, partial_bytes;
  char* partials = nullptr;
  int parts = 1;
  bool is_storing;
};
