// Reductions over overlapping windows, along three axes.
//
// A block loads a tile and its halo, the box, into shared memory. A thread makes RUN neighbouring
// outputs along AXIS: it keeps a line of weights in registers, and each element that it reads
// serves every output that the line reaches. Taps that do not fit go in further stages. No tap is
// added as padding, since zero times infinity is not zero.
//
// Generated before this: the structs Element, Weight, Totals and Results, the functions that make
// them, and `restart`, `take` and `join`. EACH_OUT numbers the arrays that the results go to.

#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)

// Keeps the compiler from working out each address anew under its guard.
template <class T> FUNCTION void write_if(bool holds, T* address, T value) {
#ifdef __CUDA_ARCH__
  asm volatile("" : "+l"(address));
  __builtin_assume(__isGlobal(address));
#endif
  if (holds) write(address, value);
}

// The other two axes, the slower first.
constexpr int OUTER = AXIS == 0 ? 1 : 0, INNER = AXIS == 2 ? 1 : 2;

struct Triple {
  int of[3];
  FUNCTION int operator[](int axis) const { return of[axis]; }
  FUNCTION int dot(Triple other) const { return of[0] * other[0] + of[1] * other[1] + of[2] * other[2]; }
};

// How a block's threads visit every place of a `size`, in passes. Each axis has `lanes` threads,
// whose numbers lie `spacing` apart.
struct Cover {
  Triple size, lanes, spacing;

  // Gives whether the place is this thread's own. A spare thread repeats another's.
  FUNCTION bool place(int pass, Triple& at) const {
    const unsigned used = lanes[0] * lanes[1] * lanes[2];
    bool has = used == THREADS || threadIdx.x < used;
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) {
      const int passes = (size[axis] + lanes[axis] - 1) / lanes[axis], first = pass % passes * lanes[axis];
      at.of[axis] = first + threadIdx.x / unsigned(spacing[axis]) % unsigned(lanes[axis]);
      if (first + lanes[axis] > size[axis] && at[axis] >= size[axis]) at.of[axis] = size[axis] - 1, has = false;
      pass /= passes;
    }
    return has;
  }
};

// A position along the three axes. One before the start wraps around to a large number.
struct Place {
  index_t of[3];

  FUNCTION Place operator+(Triple step) const { return {{of[0] + step[0], of[1] + step[1], of[2] + step[2]}}; }
  FUNCTION bool is_within(Place size) const { return (of[0] < size.of[0]) & (of[1] < size.of[1]) & (of[2] < size.of[2]); }

  FUNCTION Place limited(Place size) const {
    Place inside;
    EACH(axis, 3) inside.of[axis] = op::minimum(of[axis], size.of[axis] - 1);
    return inside;
  }

  FUNCTION offsets_t offsets(const Parameters& p, offsets_t batch) const {
    return batch + p.axis0.at(of[0]) + p.axis1.at(of[1]) + p.axis2.at(of[2]);
  }
};

// The edges are handled here alone: an element outside the input is zero. The load is made all the
// same, from a place inside, since a guarded one has its whole address worked out anew.
FUNCTION Loaded load_element(const Parameters& p, offsets_t batch, Place at) {
  const Place extents = {{p.extent0, p.extent1, p.extent2}};
  const Loaded value = loaded(p, at.limited(extents).offsets(p, batch));
  return at.is_within(extents) ? value : Loaded{};
}

FUNCTION void load_box(const Parameters& p, offsets_t batch, Place corner, Element* box) {
  EACH(group, (LOAD_PASSES + IN_FLIGHT - 1) / IN_FLIGHT) {
    Loaded values[IN_FLIGHT];
    Triple at[IN_FLIGHT];
    EACH(i, IN_FLIGHT) {
      if (group * IN_FLIGHT + i >= LOAD_PASSES) continue;
      LOADS.place(group * IN_FLIGHT + i, at[i]);
      values[i] = load_element(p, batch, corner + at[i]);
    }
    EACH(i, IN_FLIGHT) {
      if (group * IN_FLIGHT + i < LOAD_PASSES) box[at[i].dot(PITCH)] = element(p, values[i]);
    }
  }
}

#if WEIGHTED
constexpr int PER_VECTOR = 16 / sizeof(Weight);
typedef Vector<Weight, PER_VECTOR> weights_t;

// The slots past `count`, which are never used, repeat the last weight.
FUNCTION Weight load_weight(const Parameters& p, offsets_t batch, Place first, Triple count, unsigned slot) {
  Triple at;
  at.of[AXIS] = slot % WEIGHT_PITCH;
  at.of[INNER] = slot / WEIGHT_PITCH % STAGE[INNER];
  at.of[OUTER] = slot / WEIGHT_PITCH / STAGE[INNER];
  EACH(axis, 3) at.of[axis] = op::minimum(at[axis], count[axis] - 1);
  return weight(p, (first + at).offsets(p, batch));
}

// Takes TAPS taps of each line into the totals.
template <int TAPS>
FUNCTION void slide(const Parameters& p, Totals* totals, const Element* first, const Weight* weights, Triple count) {
#pragma unroll 1
  for (int outer = 0; outer < count[OUTER]; ++outer) {
#pragma unroll(LINE_UNROLL)
    for (int inner = 0; inner < count[INNER]; ++inner) {
      const Element* line = first + outer * PITCH[OUTER] + inner * PITCH[INNER];
      const weights_t* vectors = reinterpret_cast<const weights_t*>(weights + (outer * STAGE[INNER] + inner) * WEIGHT_PITCH);
      weights_t taps[(TAPS + PER_VECTOR - 1) / PER_VECTOR];
      EACH(i, (TAPS + PER_VECTOR - 1) / PER_VECTOR) taps[i] = read<false>(vectors + i);
      EACH(i, RUN + TAPS - 1) {
        const Element value = line[i * PITCH[AXIS]];
        EACH(j, RUN) {
          if (i >= j && i - j < TAPS) take(p, totals[j], value, taps[(i - j) / PER_VECTOR].at[(i - j) % PER_VECTOR]);
        }
      }
    }
  }
}
#else
// Joins to each total the `spans`, of WIDTH and of its doubles, that make up TAPS in binary.
template <int TAPS, int WIDTH> FUNCTION void join_spans(Totals* totals, Totals* spans) {
  if constexpr (TAPS & WIDTH) EACH(j, RUN) join(totals[j], spans[j + TAPS % WIDTH]);
  if constexpr (2 * WIDTH <= TAPS) {
    EACH(i, RUN + TAPS - 2 * WIDTH) join(spans[i], spans[i + WIDTH]);
    join_spans<TAPS, 2 * WIDTH>(totals, spans);
  }
}

// With no weights the window is separable: the lines are reduced first, and then the result slides.
template <int TAPS>
FUNCTION void slide(const Parameters& p, Totals* totals, const Element* first, const Weight*, Triple count) {
  Totals spans[RUN + TAPS - 1];
  EACH(i, RUN + TAPS - 1) restart(spans[i]);
#pragma unroll 1
  for (int outer = 0; outer < count[OUTER]; ++outer) {
#pragma unroll(LINE_UNROLL)
    for (int inner = 0; inner < count[INNER]; ++inner) {
      const Element* line = first + outer * PITCH[OUTER] + inner * PITCH[INNER];
      EACH(i, RUN + TAPS - 1) take(p, spans[i], line[i * PITCH[AXIS]], {});
    }
  }
  join_spans<TAPS, 1>(totals, spans);
}
#endif

// Takes one stage, which starts at tap `first` and has `count` taps, into `totals`.
FUNCTION void run_stage(const Parameters& p, offsets_t batch, Place corner, Triple own, Place first, Triple count,
                        char* shared, Totals* totals) {
  Element* const box = reinterpret_cast<Element*>(shared);
  Weight* const weights = reinterpret_cast<Weight*>(shared + WEIGHTS_AT);
  const offset_t starts[] = {p.first0, p.first1, p.first2};
  EACH(axis, 3) corner.of[axis] += starts[axis] + first.of[axis];
#if WEIGHTED
  const Weight early = load_weight(p, batch, first, count, threadIdx.x);  // it travels with the box
  load_box(p, batch, corner, box);
  if (threadIdx.x < WEIGHT_SLOTS) weights[threadIdx.x] = early;
#pragma unroll 4
  for (unsigned slot = THREADS + threadIdx.x; slot < WEIGHT_SLOTS; slot += THREADS) {
    weights[slot] = load_weight(p, batch, first, count, slot);
  }
#else
  load_box(p, batch, corner, box);
#endif
  __syncthreads();

  EACH(j, RUN) restart(totals[j]);
  const Element* const mine = box + own.dot(PITCH);
  int tap = 0;
#pragma unroll 1
  for (; tap + CHUNK <= count[AXIS]; tap += CHUNK) slide<CHUNK>(p, totals, mine + tap * PITCH[AXIS], weights + tap, count);
#if REST
  if (tap < count[AXIS]) slide<REST>(p, totals, mine + tap * PITCH[AXIS], weights + tap, count);
#endif
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) stencil(const Parameters p) {
  __shared__ uint4 words[SHARED_BYTES / 16];
  char* const shared = reinterpret_cast<char*>(words);

  index_t block = blockIdx.x;
  Place corner;
  corner.of[2] = p.tiles2.take(block) * TILE[2];
  corner.of[1] = p.tiles1.take(block) * TILE[1];
  corner.of[0] = p.tiles0.take(block) * TILE[0];
  const offsets_t batch = p.batch.at(block);
  Triple own;
  OWNERS.place(0, own);
  own.of[AXIS] *= RUN;

  Totals totals[RUN];
#if STAGES
  // Adding each stage's own total keeps the rounding error of a long sum down.
  EACH(j, RUN) restart(totals[j]);
#pragma unroll 1
  for (index_t stage = 0; stage < p.stages; ++stage) {
    index_t rest = stage;
    Place first;
    first.of[2] = p.stages2.take(rest) * STAGE[2];
    first.of[1] = p.stages1.take(rest) * STAGE[1];
    first.of[0] = rest * STAGE[0];
    const index_t left[] = {p.taps0 - first.of[0], p.taps1 - first.of[1], p.taps2 - first.of[2]};
    Triple count;
    EACH(axis, 3) count.of[axis] = STAGE[axis] > 1 && left[axis] < STAGE[axis] ? left[axis] : STAGE[axis];
    Totals parts[RUN];
    run_stage(p, batch, corner, own, first, count, shared, parts);
    EACH(j, RUN) join(totals[j], parts[j]);
    __syncthreads();
  }
#else
  run_stage(p, batch, corner, own, {}, STAGE, shared, totals);
#endif

#if EXCHANGES
  Totals* const exchange = reinterpret_cast<Totals*>(shared);
  if (!STAGES) __syncthreads();
  EACH(j, RUN) exchange[threadIdx.x * RUN + j] = totals[j];
  __syncthreads();
#endif

  // All the epilogue's loads come before any store, so that none has to wait for one.
  const Place shape = {{p.axis0.size, p.axis1.size, p.axis2.size}};
  Results results[STORE_PASSES];
  EACH(saves, 2) {
    EACH(pass, STORE_PASSES) {
      Triple at = own;
      at.of[AXIS] += pass;
#if EXCHANGES
      const bool has = STORES.place(pass, at);
      const Totals& total = exchange[(at[0] * TILE[1] + at[1]) * TILE[2] + at[2]];
#else
      const bool has = true;
      const Totals& total = totals[pass];
#endif
      const Place place = corner + at;
#define SAVE(number) \
  write_if(has & place.is_within(shape), FIRST##number + place.offsets(p, batch).of[number], results[pass].x##number);
      if (saves) { EACH_OUT(SAVE) }
      else results[pass] = result(p, place.limited(shape).offsets(p, batch), total);
    }
  }
}
