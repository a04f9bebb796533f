// A Fusion in one kernel; `Sweep` in steps/sweeps.py describes how threads share it.
//
// `Arrays` has a Share of each array, and `Row` the values that do not vary along the reduced axes.
// Pass<0> works out those that need no reduction, Pass<1> to Pass<PASSES> reduce, and WRITING_PASS, which
// is the last of those or the one after, writes the long results. A thread reads all that it needs of
// an element before it writes there, so an out may be an input. A pass makes the scans that it needs
// before it visits the terms.

#define EACH_ROW EACH(row, ROWS) EACH(lane, KEPT_VECTOR)

struct Thread {
  Arrays arrays;
  bool present[ROWS];
  index_t first, end;  // of its terms
  Team team;
};

// Left alone, the compiler moves each load down to its first use, past the branches of a division or
// a root, and the thread then waits for one load after another.
FUNCTION void pin_loads() { asm volatile("" ::: "memory"); }

// UNROLL vectors of each row, of which the first KNOWN are known to lie inside it.
template <int PASS, int KNOWN> FUNCTION void trip(const Parameters& p, Thread& thread, Rows& rows, index_t k) {
  Arrays& arrays = thread.arrays;
  // A scan has no registers to spare for the place of each vector.
  const offset_t left = thread.end - k;
  const auto inside = [&](int u) { return u < KNOWN || (u < UNROLL && (SCANS ? u * STRIDE < left : k + u * STRIDE < thread.end)); };
  if (CHAINED && inside(UNROLL - 1)) {
    EACH(u, UNROLL) Pass<PASS>::load(p, arrays, k, u);
  } else {
    EACH(u, UNROLL) {
      if (inside(u)) Pass<PASS>::load(p, arrays, k, u);
      else if (SCANS) Pass<PASS>::blank(arrays, u);
    }
  }
#if CHAINED
  if (p.lookahead && k + p.lookahead + (UNROLL - 1) * STRIDE < p.terms.size) arrays.prefetch(p, k);
#endif
#if SCANS
  quick::warp_barrier();  // or the first shuffles would come before the last loads
  Pass<PASS>::scan(p, arrays, rows, thread.team);
#endif
  EACH(u, AHEAD) {
    if (inside(u)) Pass<PASS>::load_late(p, arrays, k, u);
  }
  EACH(u, UNROLL) {
    if (inside(u + AHEAD)) Pass<PASS>::load_late(p, arrays, k, u + AHEAD);
    if (RESIDENT) pin_loads();
    if (!inside(u)) continue;
    EACH(row, ROWS) {
      EACH(lane, VECTOR) Pass<PASS>::visit(p, arrays, rows[row][VECTOR_ALONG_TERMS ? 0 : lane], row, u, lane);
      if (PASS == WRITING_PASS && thread.present[row]) arrays.save_long(p, row, k, u);
    }
  }
}

template <int PASS, class F> FUNCTION void each_total(Rows& rows, Rows& others, F f) {
  EACH_ROW Pass<PASS>::each_total(rows[row][lane], others[row][lane], f);
}

template <int PASS> FUNCTION void walk(const Parameters& p, Thread& thread, Rows& rows) {
  index_t k = thread.first;
  thread.arrays.restart_scans();
  if constexpr (RESIDENT || CHAINED) {
    trip<PASS, SURE>(p, thread, rows, k);
  } else {
    // The threads of a scan wait for each other, so all must make the same trips.
    const auto is_whole = [&] { return SCANS ? k - lead() + TRIP <= thread.end : k + (UNROLL - 1) * STRIDE < thread.end; };
#pragma unroll 1
    while (is_whole()) {
      if constexpr (CHUNK && PASS <= PASSES) {
        // A short sum of short sums rounds far less than one long one.
        Rows chunk;
        EACH_ROW chunk[row][lane] = rows[row][lane];
        each_total<PASS>(chunk, chunk, Restart());
#pragma unroll 1
        for (int n = 0; n < CHUNK && is_whole(); ++n, k += TRIP) trip<PASS, UNROLL>(p, thread, chunk, k);
        each_total<PASS>(rows, chunk, Absorb());
      } else {
        trip<PASS, UNROLL>(p, thread, rows, k);
        k += TRIP;
      }
    }
    if (SCANS ? k - lead() < thread.end : UNROLL > 1 && k < thread.end) trip<PASS, !SCANS>(p, thread, rows, k);
  }
}

template <int PASS> FUNCTION void passes_from(const Parameters& p, Thread& thread, Rows& rows) {
  if constexpr (PASS > 0) {
    each_total<PASS>(rows, rows, Restart());
    walk<PASS>(p, thread, rows);
#pragma unroll
    for (int mask = LANE_STEP; mask < 32; mask *= 2) {
      if (mask >= LANE_STEP * IN_WARP) break;
      each_total<PASS>(rows, rows, Shuffle{mask});
    }
    if (WARPS > 1) each_total<PASS>(rows, rows, Exchange{thread.team});
  }
  EACH_ROW Pass<PASS>::settle(p, thread.arrays, rows[row][lane], row, 0, lane);
  if constexpr (PASS < PASSES) passes_from<PASS + 1>(p, thread, rows);
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) sweep(const Parameters p) {
#if CHAINED
  index_t split = take_ticket(LINKS_ARRAY);
#else
  index_t split = blockIdx.x;
#endif
  const index_t tile = SPLIT ? p.tiles.take(split) : split;
  Thread thread;
  thread.first = (SPLIT ? split * p.part : 0) + lead();
  thread.end = SPLIT ? op::minimum(p.terms.size, (split + 1) * p.part) : p.terms.size;

  // A thread past the end goes over the last row again, and stores nothing.
  offsets_t offsets[ROWS];
  index_t band = tile * KEPT_THREADS + kept_thread();
  const index_t column = ROW_AXIS ? p.columns.take(band) : 0;
  EACH(row, ROWS) {
    const index_t x = (ROW_AXIS ? column : (tile * ROWS + row) * KEPT_THREADS + kept_thread()) * KEPT_VECTOR;
    const index_t y = ROW_AXIS ? band * ROWS + row : 0;
    thread.present[row] = ROW_AXIS ? y < p.rows.size : x < p.kept.size;
    offsets[row] = p.kept.at(op::minimum(x, p.kept.size - KEPT_VECTOR));
    if (ROW_AXIS) offsets[row] = offsets[row] + p.rows.at(op::minimum(y, p.rows.size - 1));
  }
  thread.arrays.aim(p, offsets, thread.first, SPLIT ? int64(split) * p.split_stride : 0);
  Pass<0>::load(p, thread.arrays, 0, 0);
  pin_loads();

  __shared__ Slots slots[2];
  thread.team = {slots, 0, split};
#if CHAINED
  thread.team.links = LINKS_ARRAY + TICKET_LINKS + int64(tile) * p.splits * LINKS * KEPT_THREADS + kept_thread();
  if (reduced_thread() == 0) {  // the links have left the cache since they were cleared
    const int64 later = op::minimum(split + p.lookahead / TRIP, p.splits - 1);
    EACH(i, LINKS) prefetch_to_l2(thread.team.links + (later * LINKS + i) * KEPT_THREADS);
  }
#endif
  Rows rows;
  passes_from<0>(p, thread, rows);
  if constexpr (HAS_LONG && WRITING_PASS > PASSES) walk<PASSES + 1>(p, thread, rows);
  if constexpr (HAS_SHORT) {
    if (REDUCED_THREADS > 1) quick::warp_barrier();  // the row's other threads have read it
    EACH(row, ROWS) {
      if (reduced_thread() == 0 && thread.present[row]) thread.arrays.save_short(p, row);
    }
  }
}
