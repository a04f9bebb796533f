// The scans of a Sweep. A combiner has to be associative, but need not commute.
//
// In each trip a warp takes a run of a row's terms, and scans it with shuffles. The warps then pass
// on their totals through shared memory. The total of the terms before the trip is carried from the
// last one, or in a CHAINED kernel, whose blocks make one trip each, is fetched from other blocks.

// A combiner makes a `total_t` of each term, joins those with `of`, and makes a result of a total.
// In this one all three have the same type.
template <class How, class T> struct Plain {
  typedef T total_t;
  static FUNCTION T identity() { return How::template identity<T>(); }
  static FUNCTION T from(T term) { return term; }
  static FUNCTION T of(T earlier, T later) { return How::of(earlier, later); }
  static FUNCTION T result(T total) { return total; }
};

// A product that keeps its exponent apart. Otherwise that of some neighbouring terms could overflow
// where the running product does not, and make NaN of an earlier zero.
template <class T> struct ScaledProduct {
  struct total_t {
    T fraction, exponent;  // a float cannot wrap
  };
  static FUNCTION total_t identity() { return {T(0.5), 1}; }
  static FUNCTION total_t from(T term) {
    int exponent = 0;
    const T fraction = sizeof(T) == 4 ? T(::frexpf(term, &exponent)) : T(::frexp(double(term), &exponent));
    return {fraction, T(exponent)};
  }
  static FUNCTION total_t of(total_t a, total_t b) {
    const T product = op::multiply(a.fraction, b.fraction);
    const bool is_small = op::fabs(product) < T(0.5);
    return {is_small ? 2 * product : product, a.exponent + b.exponent - T(is_small)};
  }
  static FUNCTION T result(total_t total) {
    const int exponent = op::fmax(op::fmin(total.exponent, T(4096)), T(-4096));
    return sizeof(T) == 4 ? T(::ldexpf(total.fraction, exponent)) : T(::ldexp(double(total.fraction), exponent));
  }
};

REDUCTION(SignedSum, add, op::negative(T{}))  // adding -0 leaves even -0 as it was
REDUCTION(AnyProduct, multiply, convert<T>(1))
REDUCTION(LogSum, logaddexp, lowest<T>())
template <class T> struct Cumsum : Plain<SignedSum, T> {};
template <class T> struct Cumprod : Plain<AnyProduct, T> {};
template <> struct Cumprod<float> : ScaledProduct<float> {};
template <> struct Cumprod<double> : ScaledProduct<double> {};
template <class T> struct Cummax : Plain<Max, T> {};
template <class T> struct Cummin : Plain<Min, T> {};
template <class T> struct Nancummax : Plain<Nanmax, T> {};
template <class T> struct Nancummin : Plain<Nanmin, T> {};
template <class T> struct Logcumsumexp : Plain<LogSum, T> {};

// A total for each of a thread's rows.
template <class How> struct Totals {
  typedef typename How::total_t T;
  static constexpr int COUNT = ROWS * KEPT_VECTOR, BYTES = COUNT * sizeof(T), WORDS = (BYTES + 3) / 4;
  alignas(BYTES % 16 ? BYTES & -BYTES : 16) T at[COUNT];

  static FUNCTION Totals identity() {
    Totals none;
    EACH(i, COUNT) none.at[i] = How::identity();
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
      if (!arrived) __nanosleep(200);
    } while (!arrived);
    memcpy(at, words, BYTES);
  }

  // This is a block's total. The result is that of the blocks before it, and then `before`.
  //
  // The blocks of a row form a Fenwick tree whose radix is REDUCED_THREADS, so the order of the
  // additions is fixed. Each publishes the total of the largest group that it ends, and at each
  // level fetches those of the earlier groups, one for each thread. It waits only for blocks with
  // earlier tickets, which are running.
  FUNCTION Totals look_back(Team& team, uint64* links, Totals before) {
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
template <class How, int LINK> struct Running {
  typedef typename How::total_t T;
  typedef Totals<How> totals_t;
  T values[ROWS][UNROLL][VECTOR];
  totals_t carry;

  FUNCTION T& at(int row, int u, int lane) { return values[row][u][lane]; }
  FUNCTION void skip(int row, int u, int lane) { at(row, u, lane) = How::template identity<T>(); }
  template <class Term> FUNCTION void put(int row, int u, int lane, Term term) { at(row, u, lane) = How::from(term); }
  FUNCTION auto result(int row, int u, int lane) { return How::result(at(row, u, lane)); }
  FUNCTION void restart() { carry = totals_t::identity(); }
  static FUNCTION T& total_of(totals_t& totals, int row, int lane) { return totals.at[row * KEPT_VECTOR + lane % KEPT_VECTOR]; }

  // Turns the terms of a trip into running totals.
  FUNCTION void scan(Team& team) {
    totals_t own[UNROLL], total = totals_t::identity();
    EACH(u, UNROLL) EACH(row, ROWS) EACH(lane, VECTOR) {
      if (VECTOR_ALONG_TERMS && lane) at(row, u, lane) = How::of(at(row, u, lane - 1), at(row, u, lane));
      total_of(own[u], row, lane) = at(row, u, lane);
    }
    totals_t::scan_in_warp(own);
    EACH(u, UNROLL) {
      totals_t before = total, through = total.then(own[u]);
      if (TERM_VECTOR > 1 && (RUN_TIME_BLOCK || IN_WARP > 1)) {
        const totals_t earlier = through.from_earlier(1);
        if (reduced_thread() % IN_WARP) before = earlier;
      }
      EACH(row, ROWS) EACH(lane, VECTOR) {
        const bool is_last = !VECTOR_ALONG_TERMS || lane == VECTOR - 1;
        at(row, u, lane) = is_last ? total_of(through, row, lane) : How::of(total_of(before, row, lane), at(row, u, lane));
      }
      total = total.then(own[u].from_last());
    }
    if constexpr (SLOTS > 1 || !RESIDENT) {
      totals_t before = total.scan_warps(team, WARPS);
      if constexpr (CHAINED) before = total.look_back(team, team.links + LINK * KEPT_THREADS, before);
      before = carry.then(before);
      EACH(u, UNROLL) EACH(row, ROWS) EACH(lane, VECTOR) at(row, u, lane) = How::of(total_of(before, row, lane), at(row, u, lane));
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
