// A matrix product whose batch, m, n and k are each any number of strided axes.
//
// A block makes a TILE_M x TILE_N tile. The next TILE_K terms travel from memory to registers
// while the last are multiplied from shared memory. A thread's outputs come in fours along each
// side, so that it reads shared memory and writes the result in vectors. With SPREAD the result
// allows no vectors, so neighbouring threads take neighbouring rows instead.

constexpr int M_THREADS = TILE_M / THREAD_M, N_THREADS = TILE_N / THREAD_N;
constexpr int THREADS = M_THREADS * N_THREADS;
typedef decltype(Parameters().m.at(0)) offsets_t;
typedef Vector<value_t, 4> four_t;

// One factor's side of the tile. Its loads are vectors along k if ALONG_K, else along its side.
template <class T, int NUMBER, int SIDE, bool ALONG_K, int VECTOR> struct Panel {
  static constexpr int SLOTS = SIDE * TILE_K / VECTOR, LOADS = (SLOTS + THREADS - 1) / THREADS;
  static constexpr int PITCH = SIDE / 4 + (ALONG_K ? 1 : 0);  // in fours
  offset_t offsets[LOADS];
  Vector<T, VECTOR> loaded[LOADS];

  static FUNCTION unsigned slot(int i) { return threadIdx.x + i * THREADS; }
  static FUNCTION bool has(int i) { return SLOTS % THREADS == 0 || slot(i) < SLOTS; }
  static FUNCTION unsigned row(int i) { return ALONG_K ? slot(i) / (TILE_K / VECTOR) : slot(i) % (SIDE / VECTOR) * VECTOR; }
  static FUNCTION unsigned term(int i) { return ALONG_K ? slot(i) % (TILE_K / VECTOR) * VECTOR : slot(i) / (SIDE / VECTOR); }

  // Rows past the edge read the first row instead. Their sums are never stored.
  template <class Side> FUNCTION Panel(const Side& side, index_t first, offsets_t batch) {
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
      offsets[i] = side.at(first + row(i) < side.size ? first + row(i) : 0).of[NUMBER] + batch.of[NUMBER];
    }
  }

  FUNCTION void load(const Parameters& p, const T* array, index_t k) {
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
      loaded[i] = {};
      if (has(i) && k + term(i) < p.k.size) {
        loaded[i] = fetch<ALIGNED, VECTOR>(array + (offsets[i] + p.k.at(k + term(i)).of[NUMBER]), 1);
      }
    }
  }

  FUNCTION void stage(four_t (&tile)[TILE_K][PITCH]) const {
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
      if (!has(i)) continue;
      if constexpr (!ALONG_K && VECTOR == 4) {
        four_t four;
#pragma unroll
        for (int lane = 0; lane < 4; ++lane) four.at[lane] = convert<value_t>(loaded[i].at[lane]);
        tile[term(i)][row(i) / 4] = four;
      } else {
#pragma unroll
        for (int lane = 0; lane < VECTOR; ++lane) {
          const unsigned at = row(i) + (ALONG_K ? 0 : lane);
          tile[term(i) + (ALONG_K ? lane : 0)][at / 4].at[at % 4] = convert<value_t>(loaded[i].at[lane]);
        }
      }
    }
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) product(const Parameters p) {
  typedef Panel<a_t, A_NUMBER, TILE_M, A_ALONG_K, A_VECTOR> PanelA;
  typedef Panel<b_t, B_NUMBER, TILE_N, B_ALONG_K, B_VECTOR> PanelB;
  __shared__ four_t a_tile[2][TILE_K][PanelA::PITCH], b_tile[2][TILE_K][PanelB::PITCH];
  __shared__ offsets_t n_offsets[TILE_N];

  index_t block = blockIdx.x;
  const index_t fast = p.fast_tiles.take(block), slow = p.slow_tiles.take(block);
  const index_t first_m = (p.m_is_fast ? fast : slow) * TILE_M, first_n = (p.m_is_fast ? slow : fast) * TILE_N;
  const offsets_t batch = p.batch.at(block);
  const unsigned m_thread = threadIdx.x % M_THREADS, n_thread = threadIdx.x / M_THREADS;
  const auto row_of = [&](int i) {
    return SPREAD ? i * M_THREADS + m_thread : (i / 4 * M_THREADS + m_thread) * 4 + i % 4;
  };

#ifdef M_FLAGS_ARRAY
  __shared__ bool is_flagged;
  if (threadIdx.x == 0) is_flagged = false;
  __syncthreads();
  for (int i = threadIdx.x; i < TILE_M + TILE_N; i += THREADS) {
    const index_t m = first_m + i, n = first_n + i - TILE_M;
    if (i < TILE_M ? m < p.m.size && M_FLAGS_ARRAY[(p.m.at(m) + batch).of[M_FLAGS_NUMBER]]
                   : n < p.n.size && N_FLAGS_ARRAY[(p.n.at(n) + batch).of[N_FLAGS_NUMBER]]) is_flagged = true;
  }
  __syncthreads();
  if (!is_flagged) return;
#endif

  PanelA a(p.m, first_m, batch);
  PanelB b(p.n, first_n, batch);
  a.load(p, A_ARRAY, 0);
  b.load(p, B_ARRAY, 0);
  for (int i = threadIdx.x; i < TILE_N; i += THREADS) n_offsets[i] = p.n.at(first_n + i) + batch;

  value_t sums[THREAD_N][THREAD_M] = {};
  int side = 0;
#pragma unroll 1
  for (index_t k = 0; k < p.k.size; k += TILE_K, side ^= 1) {
    a.stage(a_tile[side]);
    b.stage(b_tile[side]);
    __syncthreads();
    if (k + TILE_K < p.k.size) {
      a.load(p, A_ARRAY, k + TILE_K);
      b.load(p, B_ARRAY, k + TILE_K);
    }
#pragma unroll
    for (int term = 0; term < TILE_K; ++term) {
      four_t left[THREAD_M / 4], right[THREAD_N / 4];
#pragma unroll
      for (int i = 0; i < THREAD_M; i += SPREAD ? 1 : 4) {
        const four_t& four = a_tile[side][term][row_of(i) / 4];
        if (SPREAD) left[i / 4].at[i % 4] = four.at[row_of(i) % 4];
        else left[i / 4] = four;
      }
#pragma unroll
      for (int j = 0; j < THREAD_N / 4; ++j) right[j] = b_tile[side][term][j * N_THREADS + n_thread];
#pragma unroll
      for (int j = 0; j < THREAD_N; ++j) {
#pragma unroll
        for (int i = 0; i < THREAD_M; ++i) {
          sums[j][i] = op::multiply_add(left[i / 4].at[i % 4], right[j / 4].at[j % 4], sums[j][i]);
        }
      }
    }
  }

#pragma unroll
  for (int i = 0; i < THREAD_M; i += OUT_VECTOR) {
    const index_t m = first_m + row_of(i);
    const offsets_t row = p.m.at(m);
#pragma unroll
    for (int j = 0; j < THREAD_N; ++j) {
      const unsigned n = (j / 4 * N_THREADS + n_thread) * 4 + j % 4;
      if (m < p.m.size && first_n + n < p.n.size) finish<OUT_VECTOR>(p, row + n_offsets[n], p.m.stride[0], sums[j] + i);
    }
  }
}
