// The scan of a first-order recurrence: state = gain * state + term.
//
// Each thread takes a run of consecutive terms, and finds the affine map that the run makes of a
// state. The maps are scanned as any other totals are, which gives the state before each run, and
// the thread then runs the recurrence itself from there. One that has a row to itself does only that.

// The map of x to fraction * 2^exponent * x + offset. With its exponent apart, a product of gains
// never becomes an infinity that spoils a state of 0, nor a 0 that drops a large state.
struct AffineMap {
  double fraction, offset;  // the fraction's size is from 1 to 2, unless it is 0 or not finite
  float exponent;           // a float cannot wrap

  static FUNCTION double power_of_two(int exponent) {
    const uint64 bits = uint64(exponent + 1023) << 52;
    double power;
    memcpy(&power, &bits, sizeof(power));
    return power;
  }

  FUNCTION double operator()(double x) const {
    const int whole = fraction == 0 ? 0 : int(op::fmax(op::fmin(exponent, 2400.0f), -2400.0f)), third = whole / 3;
    return op::fma(fraction, x * power_of_two(third) * power_of_two(third) * power_of_two(whole - 2 * third), offset);
  }
};

struct Composition {
  typedef AffineMap total_t;
  static FUNCTION AffineMap identity() { return {1, -0.0, 0}; }
  static FUNCTION AffineMap of(AffineMap earlier, AffineMap later) {
    const double product = earlier.fraction * later.fraction;
    const bool is_large = op::fabs(product) >= 2;
    return {product * (is_large ? 0.5 : 1), later(earlier.offset), earlier.exponent + later.exponent + is_large};
  }
};

// The threads of a warp load neighbouring vectors, and each needs UNROLL consecutive ones. They trade
// them through the warp's own shared memory, which is padded to keep them in different banks.
FUNCTION char* warp_room() {
  __shared__ Vector<char, 36 * RUN_BYTES> rooms[THREADS / 32];
  return rooms[threadIdx.x / 32].at;
}

template <bool TO_RUNS, class T> FUNCTION void trade(T (&values)[UNROLL][VECTOR]) {
  if constexpr (IN_WARP > 1 && UNROLL > 1) {
    typedef Vector<T, VECTOR> V;
    static_assert(UNROLL * sizeof(V) <= RUN_BYTES);
    const unsigned lane = threadIdx.x % 32, own = reduced_thread() % IN_WARP;
    const unsigned first = (lane / (IN_WARP * LANE_STEP) * LANE_STEP + lane % LANE_STEP) * IN_WARP * UNROLL;
    const auto slot = [&](bool in_runs, int u) -> V& {
      const unsigned place = first + (in_runs ? own * UNROLL + u : u * IN_WARP + own);
      return reinterpret_cast<V*>(warp_room())[place + place / (sizeof(V) < 16 ? 128 / sizeof(V) : 8)];
    };
    __syncwarp();
    EACH(u, UNROLL) {
      V vector;
      EACH(i, VECTOR) vector.at[i] = values[u][i];
      slot(!TO_RUNS, u) = vector;
    }
    __syncwarp();
    EACH(u, UNROLL) {
      const V vector = slot(TO_RUNS, u);
      EACH(i, VECTOR) values[u][i] = vector.at[i];
    }
  }
}

// Otherwise the compiler keeps a term's wide copy from one use to the next, and runs out of registers.
template <class T> FUNCTION void forget(T&) {}
#ifdef __CUDA_ARCH__
FUNCTION void forget(float& term) { asm volatile("" : "+f"(term)); }
#endif

// As `Running`. The states have the type of the gains, G, which is at least as wide as that of the
// terms and results. A STEADY gain is the same all along a row.
template <class T, class G, bool STEADY, int LINK> struct Recurrence {
  typedef Totals<Composition> totals_t;
  static constexpr int RUN = UNROLL * TERM_VECTOR;
  static_assert(RUN < 64);
  T values[ROWS][UNROLL][VECTOR];
  G gains[ROWS][UNROLL][VECTOR], states[ROWS][KEPT_VECTOR];  // the states before this trip
  bool has_begun;

  FUNCTION void restart() { has_begun = false; }
  FUNCTION T result(int row, int u, int lane) { return values[row][u][lane]; }
  FUNCTION void put(int row, int u, int lane, G gain, T term, T initial) {
    gains[row][u][lane] = gain, values[row][u][lane] = term;
    if (!has_begun) states[row][lane % KEPT_VECTOR] = initial;
  }

  template <class V> static FUNCTION V& in_run(V (&held)[UNROLL][VECTOR], int lane, int i) {
    return held[i / TERM_VECTOR][lane + i % TERM_VECTOR];
  }

  FUNCTION G run(int row, int lane, G state) {
    EACH(i, RUN) {
      T& value = in_run(values[row], lane, i);
      value = T(state = op::fma(in_run(gains[row], lane, i), state, G(value)));
    }
    return state;
  }

  FUNCTION AffineMap map_of_run(int row, int lane) {
    G offset = in_run(values[row], lane, 0);
    double product = 1;
    int exponent = 0;
    const auto fraction_of = [&](double x) {
      int own = 0;
      x = ::frexp(x, &own), exponent += own;
      return x;
    };
    EACH(i, RUN) {
      const G gain = in_run(gains[row], lane, i);
      if (i) offset = op::fma(gain, offset, G(in_run(values[row], lane, i)));
      if (sizeof(T) < sizeof(G)) forget(in_run(values[row], lane, i));
      if (STEADY) continue;
      if (sizeof(G) == 8) product *= fraction_of(gain);
      else product = (i % 6 == 5 ? fraction_of(product) : product) * gain;  // a double holds six floats' product
    }
    if constexpr (STEADY) {
      double power = fraction_of(gains[row][0][lane]);
      exponent *= RUN;
      EACH(bit, 6) product *= RUN >> bit & 1 ? power : 1, power *= power;
    }
    const double fraction = fraction_of(product);
    return {2 * fraction, offset, float(exponent - 1)};
  }

  // Turns the terms of a trip into states.
  FUNCTION void scan(Team& team) {
    has_begun = true;
    if constexpr (REDUCED_THREADS == 1) {
      EACH(row, ROWS) EACH(lane, KEPT_VECTOR) states[row][lane] = run(row, lane, states[row][lane]);
    } else {
      totals_t own[1], earlier = totals_t::identity();
      EACH(row, ROWS) {
        trade<true>(values[row]);
        if constexpr (!STEADY) trade<true>(gains[row]);
        EACH(lane, KEPT_VECTOR) own[0].at[row * KEPT_VECTOR + lane] = map_of_run(row, lane);
      }
      totals_t::scan_in_warp(own);
      totals_t total = own[0].from_last(), before = total.scan_warps(team, WARPS);
      if constexpr (CHAINED) before = total.look_back(team, team.links + LINK * KEPT_THREADS, before);
      if constexpr (IN_WARP > 1) earlier = own[0].from_earlier(1);
      EACH(row, ROWS) {
        EACH(lane, KEPT_VECTOR) {
          const int i = row * KEPT_VECTOR + lane;
          const double state = SLOTS > 1 || CHAINED ? before.at[i](states[row][lane]) : states[row][lane];
          run(row, lane, G(reduced_thread() % IN_WARP ? earlier.at[i](state) : state));
          states[row][lane] = G(total.at[i](states[row][lane]));
        }
        trade<false>(values[row]);
      }
    }
  }
};
