// How the threads of a Sweep join their totals.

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

// How far a thread's first term lies past that of its row's first thread.
FUNCTION index_t lead() {
  if (!SCANS) return reduced_thread() * TERM_VECTOR;
  return (reduced_thread() / IN_WARP * IN_WARP * UNROLL + reduced_thread() % IN_WARP) * TERM_VECTOR;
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

// What a thread needs in order to work with the others that share its rows.
struct Team {
  Slots* slots;
  int turn;       // the totals that it has exchanged
  index_t split;  // the block's part of the rows
  uint64* links;  // its own, in the first part
};

// Joins the totals of a row's warps, in every thread. Totals take turns at two sets of slots, so
// that one barrier each keeps them apart.
struct Exchange {
  Team& team;

  ACTION {
    const int warp_step = THREADS_ALONG_TERMS ? 1 : KEPT_THREADS;
    T* const own = reinterpret_cast<T*>(team.slots + team.turn++ % 2) + kept_thread() * (THREADS_ALONG_TERMS ? WARPS : 1);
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
