__device__ inline void* shared_values() {
  __shared__ double2 values[THREADS];
  return values;
}

// Reductions, with a row of terms for each result. Several lanes share a row: neighbouring threads
// if the terms are CONTIGUOUS. Where rows are too few to fill the card, each is cut into parts, and
// the kernel is launched once for each round of its reductions and once more for its stores.
template <int KEPT, int SUMMED, bool CONTIGUOUS> struct Rows {
  Rows(Shape<KEPT> kept, Shape<SUMMED> summed, int rounds, int totals, bool stores_terms)
      : rows(kept), terms(summed), rounds(rounds), stores_terms(stores_terms) {
    const auto is_worthwhile = [&](int lanes) {
      if (CONTIGUOUS) return terms.count >= lanes * (lanes <= 8 ? 4 : 16);
      return terms.count >= lanes * 8 && rows.count * lanes <= (lanes <= 8 ? 1 << 18 : THREADS);
    };
    while (1 << lane_bits < THREADS && is_worthwhile(2 << lane_bits)) lane_bits++;
    blocks = ((rows.count << lane_bits) + THREADS - 1) / THREADS;
    const long long most = terms.count >> lane_bits >> 4, wanted = 1024 / (blocks ? blocks : 1024);
    if (wanted > 2 && most > 2) parts = int(wanted < most ? wanted : most);
    share = ((terms.count + parts - 1) / parts + THREADS - 1) / THREADS * THREADS;
    if (!CONTIGUOUS) share = (terms.count + parts - 1) / parts;
    partial_bytes = parts > 1 ? totals * 16 * parts * rows.count : 0;
  }
  dim3 grid() const { return dim3(unsigned(blocks), stage < rounds || stores_terms ? parts : 1); }
  bool next_stage() { return parts > 1 && stage++ < rounds; }

  struct Row {
    // Calls `f` for this thread's terms, unless an earlier launch has made this round.
    template <class F> __device__ __forceinline__ void each(F f) const {
      if (!exists || (all.parts > 1 && round != all.stage)) return;
      const long long step = 1 << all.lane_bits, first = blockIdx.y * all.share;
      const long long end = first + all.share < all.terms.count ? first + all.share : all.terms.count;
      long long term = first + lane;
      for (; all.terms.is_narrow() && term + 7 * step < end; term += 8 * step) {
#pragma unroll
        for (int u = 0; u < 8; u++) call_at(f, all.terms.template split<true>(term + u * step));
      }
#pragma unroll 1
      for (; term < end; term += step) call_at(f, all.terms.at(term));
    }
    // Gives each lane the row's total. The order of the terms is fixed, so results repeat exactly.
    template <class T, class F> __device__ __forceinline__ T total(T value, F combine) {
      const long long count = all.rows.count, place = slot++ * 16 * all.parts * count;
      if (all.parts > 1 && round < all.stage)
        for (int part = lane; part < all.parts; part += 1 << all.lane_bits)
          value = combine(value, reinterpret_cast<T*>(all.partials + place)[part * count + number]);
      const unsigned low = CONTIGUOUS ? 1 : THREADS >> all.lane_bits, high = low << all.lane_bits;
      for (unsigned bit = low; bit < high && bit < 32; bit *= 2)
        value = combine(value, from_lane(value, threadIdx.x % 32 ^ bit));
      if (const unsigned step = low > 32 ? low : 32; high > step) {
        T* const values = static_cast<T*>(shared_values());
        values[threadIdx.x] = value;
        __syncthreads();
        const unsigned first = threadIdx.x & ~(high - step);
        value = values[first];
        for (unsigned other = step; other < high; other += step) value = combine(value, values[first + other]);
        __syncthreads();
      }
      if (all.parts > 1 && round == all.stage && exists && lane == 0)
        reinterpret_cast<T*>(all.partials + place)[blockIdx.y * count + number] = value;
      return value;
    }
    // Ends a round, and says whether its totals are whole only in the next launch.
    __device__ __forceinline__ bool must_wait() { return all.parts > 1 && round++ == all.stage; }
    __device__ __forceinline__ bool is_first() const { return exists && lane == 0 && blockIdx.y == 0; }

    const Rows& all;
    Index<KEPT> index;
    long long number;
    int lane, round, slot;
    bool exists;
  };
  __device__ __forceinline__ Row mine() const {
    const unsigned thread = threadIdx.x, across = THREADS >> lane_bits;
    const int lane = CONTIGUOUS ? thread & ((1 << lane_bits) - 1) : thread >> (8 - lane_bits);
    const long long own = blockIdx.x * (long long)across + (CONTIGUOUS ? thread >> lane_bits : thread & (across - 1));
    const long long number = own < rows.count ? own : 0;
    return {*this, rows.at(number), number, lane, 0, 0, own < rows.count};
  }

  Axes<KEPT> rows;
  Axes<SUMMED> terms;
  long long blocks, share, partial_bytes;
  char* partials = nullptr;
  int rounds, lane_bits = 0, parts = 1, stage = 0;
  bool stores_terms;
};
