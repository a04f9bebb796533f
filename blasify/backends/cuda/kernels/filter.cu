// ifft(fft(x) * spectrum) in registers; `FusedFilter` in steps.py describes the segments.
//
// cuFFTDx supplies the forward transform of SIZE points. The inverse is the same transform with
// real and imaginary parts exchanged before and after. A length of RADIX * SIZE takes one
// decimation-in-frequency step first, which leaves frequency RADIX * k + q at point k of part q.

extern "C" __device__ void block_fft(value_t* points, void* scratch);

constexpr int STRIDE = SIZE / PER_THREAD;  // between a thread's points; also threads for a line
constexpr int THREADS = STRIDE * LINES, LENGTH = RADIX * SIZE, POINTS = RADIX * PER_THREAD;
constexpr int GROUP = LINES * CLUSTER, PART = LENGTH / CLUSTER, MOVED_STEP = THREADS / GROUP;
typedef decltype(value_t().real) real_t;
typedef decltype(Parameters().lines.at(0)) offsets_t;

#define EACH_POINT _Pragma("unroll") for (int q = 0; q < RADIX; ++q) \
                   _Pragma("unroll") for (int i = 0; i < PER_THREAD; ++i)

FUNCTION value_t times(value_t a, value_t b) {
  return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
}

FUNCTION complex64 root_of_unity(float turns) {
  complex64 root;
  sincospif(-2 * turns, &root.imag, &root.real);
  return root;
}
FUNCTION complex128 root_of_unity(double turns) {
  complex128 root;
  sincospi(-2 * turns, &root.imag, &root.real);
  return root;
}

struct Line {
  value_t points[RADIX][PER_THREAD];

  // A transform of RADIX points across the parts. Terms r and RADIX - r are taken together.
  FUNCTION void butterfly(int i) {
    constexpr value_t roots[] = RADIX_ROOTS;
    value_t results[RADIX];
#pragma unroll
    for (int q = 0; 2 * q <= RADIX; ++q) {
      value_t even = points[0][i], odd = {};
#pragma unroll
      for (int r = 1; 2 * r <= RADIX; ++r) {
        const value_t root = roots[r * q % RADIX], a = points[r][i];
        const value_t b = 2 * r == RADIX ? value_t{} : points[RADIX - r][i];
        even = {even.real + root.real * (a.real + b.real), even.imag + root.real * (a.imag + b.imag)};
        if (2 * r < RADIX && 2 * q % RADIX != 0) {
          odd = {odd.real - root.imag * (a.imag - b.imag), odd.imag + root.imag * (a.real - b.real)};
        }
      }
      results[(RADIX - q) % RADIX] = {even.real - odd.real, even.imag - odd.imag};
      results[q] = {even.real + odd.real, even.imag + odd.imag};
    }
#pragma unroll
    for (int q = 0; q < RADIX; ++q) points[q][i] = results[q];
  }

  // `turn` is exp(-2 pi j t / LENGTH) for the thread's first sample t.
  FUNCTION void twiddle(int i, value_t turn) {
    constexpr value_t steps[] = STEP_ROOTS;
    const value_t once = times(turn, steps[i]);
    value_t factor = once;
#pragma unroll
    for (int q = 1; q < RADIX; ++q, factor = times(factor, once)) points[q][i] = times(points[q][i], factor);
  }

  static FUNCTION value_t first_turn() { return root_of_unity(real_t(threadIdx.x) / LENGTH); }

  // The steps before the forward transforms of the parts.
  FUNCTION void begin(const x_t (&samples)[POINTS]) {
    EACH_POINT points[q][i] = convert<value_t>(samples[q * PER_THREAD + i]);
    if constexpr (RADIX > 1) {
      const value_t turn = first_turn();
#pragma unroll
      for (int i = 0; i < PER_THREAD; ++i) butterfly(i), twiddle(i, turn);
    }
  }

  FUNCTION void transform_parts(char* shared) {
#pragma unroll
    for (int q = 0; q < RADIX; ++q) block_fft(points[q], shared + SCRATCH_OFFSET);
  }

  FUNCTION void swap_components() { EACH_POINT points[q][i] = {points[q][i].imag, points[q][i].real}; }

  // The steps after the inverse transforms of the parts.
  FUNCTION void end() {
    if constexpr (RADIX > 1) {
      const value_t turn = first_turn();
#pragma unroll
      for (int i = 0; i < PER_THREAD; ++i) twiddle(i, turn), butterfly(i);
    }
    swap_components();
  }

  FUNCTION value_t sample(int i) const { return points[i / PER_THREAD][i % PER_THREAD]; }
};

// Lines whose samples lie far apart are read or written by a whole group, with neighbouring
// threads on neighbouring lines. Each block of the group moves PART samples of every line, and
// holds them in shared memory on the way.
template <class T> struct Exchange {
  static constexpr int PITCH = PART + (sizeof(T) * GROUP < 128 ? 128 / (sizeof(T) * GROUP) : 1);
  char* shared;

  FUNCTION T* at(int line, int sample) const { return reinterpret_cast<T*>(shared) + line * PITCH + sample; }
  FUNCTION void* mailbox() const { return shared + SCRATCH_OFFSET - 16; }

  // Hands over sample `first + thread` of a line. `first` is a multiple of STRIDE, as PART is.
  FUNCTION void send(int line, int first, int thread, T value) const {
    if constexpr (CLUSTER == 1) {
      write(at(line, first + thread), value);
    } else {
      uint64 words[sizeof(T) / 8];
      memcpy(words, &value, sizeof(T));
#pragma unroll
      for (int i = 0; i < sizeof(T) / 8; ++i) {
        mailbox_send(mailbox(), first / PART, at(line, thread), first % PART * sizeof(T) + 8 * i, words[i]);
      }
    }
  }

  // Says that this block can take a round of samples.
  FUNCTION void offer(bool leads) const {
    if constexpr (CLUSTER > 1) {
      if (leads) mailbox_expect(mailbox(), LINES * LENGTH * sizeof(T));
      cluster_arrive();
    }
  }
  FUNCTION void await_offers() const { if constexpr (CLUSTER > 1) cluster_wait(); else __syncthreads(); }
  FUNCTION void await_samples(int round) const { if constexpr (CLUSTER > 1) mailbox_wait(mailbox(), round); else __syncthreads(); }
};

// A thread's POINTS samples of one line: `first`, and then every STEP.
// A thread past the last line reads the first, so as to meet the barriers, and stores nothing.
template <int STEP> struct Samples {
  index_t line;
  int first;

  FUNCTION offsets_t at(const Parameters& p) const { return p.lines.at(line < p.lines.size ? line : 0); }

  FUNCTION void load(const Parameters& p, offset_t start, x_t (&values)[POINTS]) const {
    const x_t* x = X_ARRAY + at(p).of[X_NUMBER];
    const offset_t step = X_IS_DENSE ? 1 : p.samples.stride[0].of[X_NUMBER];
    const offset_t position = LOADS_WHOLE ? first : start + p.first + first;
#pragma unroll
    for (int i = 0; i < POINTS; ++i) {
      if constexpr (CIRCULAR && !LOADS_WHOLE) {
        index_t laps = position + i * STEP;
        values[i] = read<false>(x + offset_t(p.length.take(laps)) * step);
      } else {
        const bool inside = LOADS_WHOLE || index_t(position + i * STEP) < p.length.value;
        values[i] = inside ? read<false>(x + position * step + i * STEP * step) : x_t{};
      }
    }
  }

  template <class Value> FUNCTION void store(const Parameters& p, offset_t start, index_t filter, Value value) const {
    if (line >= p.lines.size) return;
    const int count = int(op::minimum<offset_t>(p.hop, p.samples.size - start)) - first;
    offsets_t here = at(p) + p.bank.at(filter) + p.samples.at(start + first), apart = p.samples.at(STEP);
    if (OUT_IS_DENSE) apart.of[0] = STEP;
#pragma unroll
    for (int i = 0; i < POINTS; ++i, here = here + apart) {
      if (STORES_WHOLE || i * STEP < count) finish(p, here, value(i));
    }
  }
};

// What one thread has of one group of lines, in one segment.
struct Job {
  offset_t start;
  Samples<STRIDE> own;
  Samples<MOVED_STEP> moved;

  static FUNCTION int flat() { return threadIdx.y * STRIDE + threadIdx.x; }
  static FUNCTION int own_line() { return blockIdx.x % CLUSTER * LINES + threadIdx.y; }
  template <class T> static FUNCTION T* moved_sample(Exchange<T> exchange, int i) {
    return exchange.at(flat() % GROUP, flat() / GROUP + i * MOVED_STEP);
  }

  FUNCTION Job(const Parameters& p, index_t group) {
    // A block's neighbours are lines if it moves them together, and otherwise segments.
    index_t line = GATHERS || SCATTERS ? group : group * GROUP + own_line();
    start = SEGMENTED ? offset_t(p.segments.take(line) * p.hop) : 0;
    group = line;
    own = {GATHERS || SCATTERS ? group * GROUP + own_line() : line, int(threadIdx.x)};
    moved = {group * GROUP + flat() % GROUP, int(blockIdx.x % CLUSTER) * PART + flat() / GROUP};
  }

  FUNCTION void load(const Parameters& p, char* shared, x_t (&loaded)[POINTS]) const {
    if constexpr (GATHERS) {  // within one block
      const Exchange<x_t> samples = {shared};
      moved.load(p, start, loaded);
#pragma unroll
      for (int i = 0; i < POINTS; ++i) write(moved_sample(samples, i), loaded[i]);
      __syncthreads();
#pragma unroll
      for (int i = 0; i < POINTS; ++i) loaded[i] = read<false>(samples.at(own_line(), own.first + i * STRIDE));
      __syncthreads();
    } else {
      own.load(p, start, loaded);
    }
  }

  // Multiplies by the spectrum, and leaves the line ready for its inverse transform.
  FUNCTION void multiply(const Parameters& p, Line& line, index_t filter) const {
    const offset_t step = SPECTRUM_IS_DENSE ? 1 : p.samples.stride[0].of[SPECTRUM_NUMBER];
    const offset_t first = (own.at(p) + p.bank.at(filter)).of[SPECTRUM_NUMBER] + RADIX * own.first * step;
    const spectrum_t* spectrum = SPECTRUM_ARRAY + first;
    EACH_POINT {
      const value_t gain = convert<value_t>(read<false>(spectrum + (RADIX * i * STRIDE + q) * step));
      line.points[q][i] = times(line.points[q][i], CONJUGATE ? op::conjugate(gain) : gain);
    }
    line.swap_components();
  }

  // Both transforms, with `midway` between them. With ROLLED they are one loop, so that a long
  // transform's code stays in the instruction cache.
  template <class Midway> FUNCTION void filter(const Parameters& p, Line& line, char* shared, Midway midway) const {
    constexpr int UNROLLED = ROLLED ? 1 : 2;
#pragma unroll UNROLLED
    for (int pass = 0; pass < 2; ++pass) {
      line.transform_parts(shared);
      if (pass == 0) midway(), multiply(p, line, 0);
    }
    line.end();
  }

  FUNCTION void send(const Line& result, Exchange<value_t> results) const {
    results.await_offers();
#pragma unroll
    for (int i = 0; i < POINTS; ++i) results.send(own_line(), i * STRIDE, own.first, result.sample(i));
  }

  FUNCTION void store_received(const Parameters& p, Exchange<value_t> results, int round, index_t filter) const {
    results.await_samples(round);
    moved.store(p, start, filter, [&](int i) { return read<false>(moved_sample(results, i)); });
  }
};

#if CLUSTER == 1

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) filter(const Parameters p) {
  DYNAMIC_SHARED(shared);
  const Job job(p, blockIdx.x);
  x_t loaded[POINTS];
  job.load(p, shared, loaded);
  Line line;
  line.begin(loaded);
  const auto store = [&](const Line& result, index_t filter) {
    if constexpr (SCATTERS) {
      job.send(result, {shared});
      job.store_received(p, {shared}, 0, filter);
    } else {
      job.own.store(p, job.start, filter, [&](int i) { return result.sample(i); });
    }
  };

  if constexpr (!HAS_SPECTRUM) {
    line.transform_parts(shared);
    const offsets_t at = job.own.at(p);
    EACH_POINT {
      const int frequency = RADIX * (job.own.first + i * STRIDE) + q;
      if (job.own.line < p.lines.size) finish(p, at + p.samples.at(frequency), line.points[q][i]);
    }
  } else if constexpr (BANK) {
    line.transform_parts(shared);
#pragma unroll 1
    for (index_t filter = 0; filter < p.bank.size; ++filter) {
      Line result = line;
      job.multiply(p, result, filter);
      result.transform_parts(shared);
      result.end();
      store(result, filter);
      if (SCATTERS) __syncthreads();
    }
  } else {
    job.filter(p, line, shared, [] {});
    store(line, 0);
  }
}

#else

// With PERSISTENT, the grid is as many clusters as are resident, and each takes group after group.
// A group's results are stored during the next one's turn, so that no block waits for a slower one.
extern "C" __global__ void CLUSTER_OF(CLUSTER) __launch_bounds__(THREADS, BLOCKS) filter(const Parameters p) {
  DYNAMIC_SHARED(shared);
  const Exchange<value_t> results = {shared};
  const index_t clusters = gridDim.x / CLUSTER;
  if (Job::flat() == 0) mailbox_open(results.mailbox());
  if (!PERSISTENT) results.offer(Job::flat() == 0);
  int round = 0;
  index_t group = blockIdx.x / CLUSTER;
#pragma unroll 1
  do {
    const Job job(p, group);
    x_t loaded[POINTS];
    job.load(p, shared, loaded);
    Line line;
    line.begin(loaded);
    job.filter(p, line, shared, [&] {
      if (round > 0) Job(p, group - clusters).store_received(p, results, round - 1, 0);
      if (PERSISTENT) results.offer(Job::flat() == 0);
    });
    job.send(line, results);
    group += clusters, ++round;
  } while (PERSISTENT && group < p.groups);
  Job(p, group - clusters).store_received(p, results, round - 1, 0);
}

#endif
