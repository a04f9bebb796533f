// A contraction in one pass; `Reduce` in steps.py describes how threads share it.
// EACH_FACTOR gives each factor's number, type, access, and whether a thread's rows share it.

constexpr int KEPT_VECTOR = ALONG_SUM ? 1 : VECTOR, SUMMED_VECTOR = ALONG_SUM ? VECTOR : 1;
// Of the threads that share a sum, this many are in one warp, LANE_STEP lanes apart.
constexpr int LANE_STEP = RUN_TIME_BLOCK ? 32 : ALONG_SUM ? 1 : KEPT_THREADS;
constexpr int IN_WARP = LANE_STEP >= 32 ? 1 : SUMMED_THREADS < 32 / LANE_STEP ? SUMMED_THREADS : 32 / LANE_STEP;
typedef decltype(Parameters().kept.at(0)) offsets_t;

struct Terms {
#define FACTOR(number, T, ACCESS, SHARED) Vector<T, VECTOR> x##number[SHARED ? 1 : ROWS];
  EACH_FACTOR(FACTOR)

  FUNCTION void load(const Parameters& p, const offsets_t* rows, offsets_t term) {
    const offsets_t step = ALONG_SUM ? p.summed.stride[0] : p.kept.stride[0];
#define LOAD_FACTOR(number, T, ACCESS, SHARED)                                                   \
  if (row == 0 || !SHARED) {                                                                     \
    const T* first = ARRAY(const T, number) + (rows[row].of[number] + term.of[number]);          \
    x##number[SHARED ? 0 : row] = fetch<ACCESS, VECTOR>(first, step.of[number]);                 \
  }
#pragma unroll
    for (int row = 0; row < ROWS; ++row) { EACH_FACTOR(LOAD_FACTOR) }
  }

  template <class... Rest> static FUNCTION value_t added(value_t sum, value_t a, value_t b, Rest... rest) {
    if constexpr (sizeof...(rest) == 0) return op::multiply_add(a, b, sum);
    else return added(sum, op::multiply(a, b), rest...);
  }
  static FUNCTION value_t added(value_t sum, value_t a) { return op::add(sum, a); }

  FUNCTION void add_to(value_t (&sums)[ROWS][KEPT_VECTOR]) const {
#define TERM(number, T, ACCESS, SHARED) , convert<value_t>(x##number[SHARED ? 0 : row].at[lane])
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
#pragma unroll
      for (int lane = 0; lane < VECTOR; ++lane) {
        value_t& sum = sums[row][ALONG_SUM ? 0 : lane];
        sum = added(sum EACH_FACTOR(TERM));
      }
    }
  }
};

FUNCTION value_t from_lane(value_t value, int mask) {
  int words[(sizeof(value_t) + 3) / 4] = {};
  memcpy(words, &value, sizeof(value_t));
#pragma unroll
  for (int& word : words) word = __shfl_xor_sync(0xffffffff, word, mask);
  memcpy(&value, words, sizeof(value_t));
  return value;
}

extern "C" __global__ void __launch_bounds__(THREADS) reduce(const Parameters p) {
  const unsigned kept_thread = RUN_TIME_BLOCK ? threadIdx.x : ALONG_SUM ? threadIdx.x / SUMMED_THREADS : threadIdx.x % KEPT_THREADS;
  const unsigned summed_thread = RUN_TIME_BLOCK ? threadIdx.y : ALONG_SUM ? threadIdx.x % SUMMED_THREADS : threadIdx.x / KEPT_THREADS;
  index_t split = blockIdx.x;
  const index_t fast = p.fast_tiles.take(split), slow = p.slow_tiles.take(split);
  const index_t column_tile = p.rows_are_fast ? slow : fast, row_tile = p.rows_are_fast ? fast : slow;

  // A thread with no output reads nothing, or its first row again, but meets the barriers.
  offsets_t rows[ROWS];
  bool present[ROWS];
#pragma unroll
  for (int row = 0; row < ROWS; ++row) {
    const index_t group = ROW_AXIS ? column_tile : column_tile * ROWS + row;
    const index_t x = (group * KEPT_THREADS + kept_thread) * KEPT_VECTOR;
    const index_t y = ROW_AXIS ? row_tile * ROWS + row : 0;
    present[row] = x < p.kept.size && y < p.rows.size;
    rows[row] = present[row] || row == 0 ? p.kept.at(x) + p.rows.at(y) : rows[0];
  }

  value_t sums[ROWS][KEPT_VECTOR] = {};
  const int STEP = SUMMED_THREADS * SUMMED_VECTOR;
  const index_t end = present[0] ? op::minimum(p.summed.size, (split + 1) * p.part) : 0;
#pragma unroll 1
  for (index_t k = split * p.part + summed_thread * SUMMED_VECTOR; k < end; k += STEP * UNROLL) {
    Terms terms[UNROLL];
#pragma unroll
    for (int u = 0; u < UNROLL; ++u) {
      if (u == 0 || k + u * STEP < end) terms[u].load(p, rows, p.summed.at(k + u * STEP));
    }
#pragma unroll
    for (int u = 0; u < UNROLL; ++u) {
      if (u == 0 || k + u * STEP < end) terms[u].add_to(sums);
    }
  }

#define EACH_SUM _Pragma("unroll") for (int row = 0; row < ROWS; ++row) \
                 _Pragma("unroll") for (int lane = 0; lane < KEPT_VECTOR; ++lane)
#pragma unroll
  for (int mask = LANE_STEP; mask < LANE_STEP * IN_WARP; mask *= 2) {
    EACH_SUM sums[row][lane] = op::add(sums[row][lane], from_lane(sums[row][lane], mask));
  }
  if constexpr (RUN_TIME_BLOCK || SUMMED_THREADS > IN_WARP) {
    __shared__ value_t partial[ROWS][KEPT_VECTOR][THREADS / IN_WARP];
    if (summed_thread % IN_WARP == 0) {
      EACH_SUM partial[row][lane][summed_thread / IN_WARP * KEPT_THREADS + kept_thread] = sums[row][lane];
    }
    __syncthreads();
    for (int warp = 1; warp < SUMMED_THREADS / IN_WARP && summed_thread == 0; ++warp) {
      EACH_SUM sums[row][lane] = op::add(sums[row][lane], partial[row][lane][warp * KEPT_THREADS + kept_thread]);
    }
  }

  if (summed_thread != 0) return;
#pragma unroll
  for (int row = 0; row < ROWS; ++row) {
    offsets_t at = rows[row];
    at.of[0] += offset_t(split) * p.split_stride;
#pragma unroll
    for (int lane = 0; lane < KEPT_VECTOR; lane += OUT_VECTOR) {
      if (present[row]) finish<OUT_VECTOR>(p, at, p.kept.stride[0], sums[row] + lane);
#pragma unroll
      for (int i = 0; i < OUT_VECTOR; ++i) at = at + p.kept.stride[0];
    }
  }
}
