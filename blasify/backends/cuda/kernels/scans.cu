// The scans of a Sweep. They ask of a combiner only that it be associative and have an identity.
//
// In each trip a warp takes a run of a row's terms, and scans it with shuffles. The warps then pass
// on their totals through shared memory. The total of the terms before the trip is carried from the
// last one, or in a CHAINED kernel, whose blocks make one trip each, is fetched from other blocks.

// Adding -0 leaves even -0 as it was.
REDUCTION(Cumsum, add, op::negative(T{}))
REDUCTION(Cumprod, multiply, convert<T>(1))
REDUCTION(Logcumsumexp, logaddexp, lowest<T>())
typedef Max Cummax;
typedef Min Cummin;
typedef Nanmax Nancummax;
typedef Nanmin Nancummin;

// What a thread needs in order to work with the others that share its rows.
struct Team {
  Slots* slots;
  int& turn;
  uint64* links;  // its own, for this block
  index_t split;
};

// A total for each of a thread's rows.
template <class How, class T> struct Totals {
  static constexpr int COUNT = ROWS * KEPT_VECTOR, BYTES = COUNT * sizeof(T), WORDS = (BYTES + 3) / 4;
  alignas(BYTES % 16 ? BYTES & -BYTES : 16) T at[COUNT];

  static FUNCTION Totals identity() {
    Totals none;
    EACH(i, COUNT) none.at[i] = How::template identity<T>();
    return none;
  }

  FUNCTION Totals then(const Totals& later) const {
    Totals both;
    EACH(i, COUNT) both.at[i] = How::of(at[i], later.at[i]);
    return both;
  }

  template <class F> FUNCTION Totals shuffled(F shuffle) const {
    int words[WORDS] = {};
    memcpy(words, at, BYTES);
    EACH(i, WORDS) words[i] = shuffle(words[i]);
    Totals other;
    memcpy(other.at, words, BYTES);
    return other;
  }

  FUNCTION Totals from_earlier(int threads) const {
    return shuffled([=](int word) { return __shfl_up_sync(0xffffffff, word, threads * LANE_STEP); });
  }

  FUNCTION Totals from_last() const {
    if (LANE_STEP >= 32 || (!RUN_TIME_BLOCK && IN_WARP == 1)) return *this;
    const int last = (threadIdx.y * blockDim.x + threadIdx.x) % 32 | (IN_WARP - 1) * LANE_STEP;
    return shuffled([=](int word) { return __shfl_sync(0xffffffff, word, last); });
  }

  // Each of `totals` takes in those of the earlier threads of its row in this warp.
  template <int N> static FUNCTION void scan_in_warp(Totals (&totals)[N]) {
#pragma unroll
    for (int threads = 1; threads * LANE_STEP < 32; threads *= 2) {
      if (threads >= IN_WARP) break;
      EACH(u, N) {
        const Totals earlier = totals[u].from_earlier(threads);
        if (reduced_thread() % IN_WARP >= threads) totals[u] = earlier.then(totals[u]);
      }
    }
  }

  // This is a warp's total. It becomes that of the first `warps`, and the result is that of those
  // before its own.
  FUNCTION Totals scan_warps(Team& team, int warps) {
    Totals before = identity();
    if constexpr (SLOTS > 1) {
      const int warp = reduced_thread() / IN_WARP, step = THREADS_ALONG_TERMS ? 1 : KEPT_THREADS;
      Totals* const own = reinterpret_cast<Totals*>(team.slots + team.turn++ % 2) + kept_thread() * (THREADS_ALONG_TERMS ? WARPS : 1);
      if (reduced_thread() % IN_WARP == 0) own[warp * step] = *this;
      __syncthreads();
      *this = own[0];
#pragma unroll 4
      for (int other = 1; other < warps; ++other) {
        if (other == warp) before = *this;
        *this = then(own[other * step]);
      }
    }
    return before;
  }

  // A link starts as 0, and gets a word of a total and a 1 in one store, so it needs no fence.
  FUNCTION void publish(volatile uint64* links) const {
    uint32 words[WORDS] = {};
    memcpy(words, at, BYTES);
    EACH(i, WORDS) links[i * KEPT_THREADS] = uint64(1) << 32 | words[i];
  }

  FUNCTION void await(const volatile uint64* links) {
    uint32 words[WORDS], arrived;
    do {
      arrived = 1;
      EACH(i, WORDS) {
        const uint64 link = links[i * KEPT_THREADS];
        words[i] = uint32(link), arrived &= link >> 32;
      }
    } while (!arrived);
    memcpy(at, words, BYTES);
  }

  // This is a block's total, and the result is that of the blocks before it.
  //
  // The blocks of a row form a Fenwick tree whose radix is REDUCED_THREADS, so the order of the
  // additions is fixed. Each publishes the total of the largest group that it ends, and at each
  // level fetches those of the earlier groups, one for each thread. It waits only for blocks with
  // earlier tickets, which are running.
  FUNCTION Totals look_back(Team& team, uint64* links) {
    Totals before = identity();
    bool ends_group = true;
    for (index_t place = team.split, span = 1;; place /= REDUCED_THREADS, span *= REDUCED_THREADS) {
      const int earlier = place % REDUCED_THREADS;
      if (ends_group && earlier != REDUCED_THREADS - 1) {
        if (reduced_thread() == 0) publish(links + int64(team.split) * LINKS * KEPT_THREADS);
        ends_group = false;
      }
      if (place == 0) return before;
      if (earlier == 0) continue;
      Totals group[1] = {identity()};
      if (reduced_thread() < earlier) {
        group[0].await(links + int64((place - earlier + reduced_thread() + 1) * span - 1) * LINKS * KEPT_THREADS);
      }
      scan_in_warp(group);
      group[0] = group[0].from_last();
      group[0].scan_warps(team, (earlier + IN_WARP - 1) / IN_WARP);
      before = group[0].then(before);
      *this = group[0].then(*this);
    }
  }
};

// The values of one scan that a thread holds. Its links start at number LINK of the thread's LINKS.
template <class How, class T, int LINK> struct Running {
  typedef Totals<How, T> totals_t;
  T values[ROWS][UNROLL][VECTOR];
  totals_t carry;

  FUNCTION T& at(int row, int u, int lane) { return values[row][u][lane]; }
  FUNCTION void skip(int row, int u, int lane) { at(row, u, lane) = How::template identity<T>(); }
  FUNCTION void restart() { carry = totals_t::identity(); }
  static FUNCTION T& total_of(totals_t& totals, int row, int lane) { return totals.at[row * KEPT_VECTOR + lane % KEPT_VECTOR]; }

  FUNCTION void follow(totals_t before, int u) {
    EACH(row, ROWS) EACH(lane, VECTOR) at(row, u, lane) = How::of(total_of(before, row, lane), at(row, u, lane));
  }

  // Turns the terms of a trip into running totals.
  FUNCTION void scan(Team& team) {
    totals_t own[UNROLL], total = totals_t::identity();
    EACH(u, UNROLL) EACH(row, ROWS) EACH(lane, VECTOR) {
      if (VECTOR_ALONG_TERMS && lane) at(row, u, lane) = How::of(at(row, u, lane - 1), at(row, u, lane));
      total_of(own[u], row, lane) = at(row, u, lane);
    }
    totals_t::scan_in_warp(own);
    EACH(u, UNROLL) {
      totals_t before = total;
      if constexpr (TERM_VECTOR == 1) {
        EACH(row, ROWS) EACH(lane, VECTOR) at(row, u, lane) = total_of(own[u], row, lane);
      } else if (RUN_TIME_BLOCK || IN_WARP > 1) {
        const totals_t earlier = own[u].from_earlier(1);
        if (reduced_thread() % IN_WARP) before = total.then(earlier);
      }
      follow(before, u);
      total = total.then(own[u].from_last());
    }
    if constexpr (SLOTS > 1 || !RESIDENT) {
      const totals_t in_block = total.scan_warps(team, WARPS);
      if constexpr (CHAINED) carry = total.look_back(team, team.links + LINK * KEPT_THREADS);
      EACH(u, UNROLL) follow(carry.then(in_block), u);
      carry = carry.then(total);
    }
  }
};

// Blocks take their work in the order in which they start, whatever order that is.
FUNCTION index_t take_ticket(uint64* counter) {
  __shared__ index_t ticket;
  if (threadIdx.x == 0 && threadIdx.y == 0) ticket = atomicAdd(counter, uint64(1));
  __syncthreads();
  return ticket;
}
