// The reductions of a Sweep: where each starts, how it takes in a value, and how threads join theirs.

// One instruction each, where the card has it.
namespace quick {
using op::add, op::multiply, op::maximum, op::minimum, op::fmax, op::fmin;
#if __CUDA_ARCH__ >= 800
FUNCTION float maximum(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
FUNCTION float minimum(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif
#ifdef __CUDA_ARCH__
FUNCTION float inverse_root(float a) { return ::rsqrtf(a); }
FUNCTION void warp_barrier() { __syncwarp(); }
#else
FUNCTION float inverse_root(float a) { return 1 / op::sqrt(a); }
FUNCTION void warp_barrier() {}
#endif
}  // namespace quick

template <class T> constexpr bool is_float = T(0.5) != T(0) && T(0.5) != T(1);
template <class T> FUNCTION T highest() {
  if constexpr (is_float<T>) return __uint_as_float(0x7f800000);
  else return T(~uint64(0) >> (64 - 8 * sizeof(T) + op::is_signed<T>));
}
template <class T> FUNCTION T lowest() {
  if constexpr (is_float<T>) return -highest<T>();
  else return op::invert(highest<T>());
}
template <class T> FUNCTION T nan_or(T other) {
  if constexpr (is_float<T>) return __uint_as_float(0x7fc00000);
  else return other;
}

#define REDUCTION(Name, ufunc, start)                                                 \
  struct Name {                                                                       \
    template <class T> static FUNCTION T identity() { return start; }                 \
    template <class T> static FUNCTION T of(T a, T b) { return quick::ufunc(a, b); }  \
  };
REDUCTION(Sum, add, T{})
REDUCTION(Prod, multiply, T(1))
REDUCTION(Max, maximum, lowest<T>())
REDUCTION(Min, minimum, highest<T>())
REDUCTION(Nanmax, fmax, nan_or(lowest<T>()))
REDUCTION(Nanmin, fmin, nan_or(highest<T>()))

// Of the threads that share a row, IN_WARP are in one warp, LANE_STEP lanes apart.
#define WARPS int(SLOTS == 1 ? 1 : REDUCED_THREADS / IN_WARP)

FUNCTION unsigned kept_thread() {
  if (RUN_TIME_BLOCK) return threadIdx.y;
  return KEPT_THREADS == 1 ? 0 : THREADS_ALONG_TERMS ? threadIdx.x / REDUCED_THREADS : threadIdx.x % KEPT_THREADS;
}
FUNCTION unsigned reduced_thread() {
  if (RUN_TIME_BLOCK) return threadIdx.x;
  return REDUCED_THREADS == 1 ? 0 : THREADS_ALONG_TERMS ? threadIdx.x % REDUCED_THREADS : threadIdx.x / KEPT_THREADS;
}

// What is done to each total of a pass, given the same total of another Row.
#define ACTION template <class How, class T> FUNCTION void operator()(How, T& total, T other) const

struct Restart {
  ACTION { total = How::template identity<T>(); }
};

struct Shuffle {
  int mask;

  ACTION {
    int words[(sizeof(T) + 3) / 4] = {};
    memcpy(words, &total, sizeof(T));
    EACH(i, (sizeof(T) + 3) / 4) words[i] = __shfl_xor_sync(0xffffffff, words[i], mask);
    memcpy(&other, words, sizeof(T));
    total = How::of(total, other);
  }
};

struct Absorb {
  ACTION { total = How::of(total, other); }
};

struct alignas(16) Slots { char bytes[SLOTS * TOTAL_BYTES]; };

// Joins the totals of a row's warps, in every thread. Totals take turns at two sets of slots, so
// that one barrier each keeps them apart.
struct Exchange {
  Slots* slots;
  int& turn;

  ACTION {
    const int warp_step = THREADS_ALONG_TERMS ? 1 : KEPT_THREADS;
    T* const own = reinterpret_cast<T*>(slots + turn++ % 2) + kept_thread() * (THREADS_ALONG_TERMS ? WARPS : 1);
    const int lane = reduced_thread() % IN_WARP;
    if (lane == 0) own[reduced_thread() / IN_WARP * warp_step] = total;
    __syncthreads();
    total = lane < WARPS ? own[lane * warp_step] : How::template identity<T>();
    if constexpr (!RUN_TIME_BLOCK) {
      for (int warp = IN_WARP; warp < WARPS; warp += IN_WARP) total = How::of(total, own[(warp + lane) * warp_step]);
    }
#pragma unroll
    for (int mask = LANE_STEP; mask < LANE_STEP * IN_WARP; mask *= 2) Shuffle{mask}(How(), total, total);
  }
};
