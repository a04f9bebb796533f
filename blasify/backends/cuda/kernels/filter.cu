// ifft(fft(x) * spectrum), or one transform, in registers. `FusedFilter` describes the segments.

// What one thread has of one group of lines, in one segment.
struct Job {
  offset_t start;
  Samples<STRIDE, HAS_SPECTRUM ? 1 : RADIX> own;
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
      moved.load<X_NUMBER, X_IS_DENSE>(p, X_ARRAY, start, loaded);
#pragma unroll
      for (int i = 0; i < POINTS; ++i) write(moved_sample(samples, i), loaded[i]);
      __syncthreads();
      const int first = (HAS_SPECTRUM ? 1 : RADIX) * own.first;
#pragma unroll
      for (int i = 0; i < POINTS; ++i) loaded[i] = read<false>(samples.at(own_line(), first + own.past_first(i)));
      __syncthreads();
    } else {
      own.load<X_NUMBER, X_IS_DENSE>(p, X_ARRAY, start, loaded);
    }
  }

  // Loads the line, and leaves it ready for its first transform.
  FUNCTION void begin(const Parameters& p, char* shared, Line& line) const {
    x_t loaded[POINTS];
    load(p, shared, loaded);
#if HAS_WINDOW
    window_t weights[POINTS];
    own.load<WINDOW_NUMBER, WINDOW_IS_DENSE>(p, WINDOW_ARRAY, start, weights);
#endif
    EACH_POINT {
      const int sample = q * PER_THREAD + (i + SHIFTS_X * PER_THREAD / 2) % PER_THREAD;
      line.points[q][i] = convert<value_t>(loaded[sample]);
#if HAS_WINDOW
      line.points[q][i] = weighted(line.points[q][i], held(weights[sample]));
#endif
    }
    line.begin();
  }

  // Multiplies by the spectrum, and leaves the line ready for its inverse transform.
  FUNCTION void multiply(const Parameters& p, Line& line, index_t filter) const {
#if HAS_SPECTRUM
    const offset_t step = SPECTRUM_IS_DENSE ? 1 : p.samples.stride[0].of[SPECTRUM_NUMBER];
    const offset_t first = (own.at(p) + p.bank.at(filter)).of[SPECTRUM_NUMBER] + RADIX * own.first * step;
    const spectrum_t* spectrum = SPECTRUM_ARRAY + first;
    EACH_POINT {
      const value_t gain = convert<value_t>(read<false>(spectrum + (RADIX * i * STRIDE + q) * step));
      line.points[q][i] = times(line.points[q][i], CONJUGATE ? op::conjugate(gain) : gain);
    }
    line.swap_components();
#endif
  }

  // The transforms, with `midway` after the first. With ROLLED they are one loop, so that a long
  // transform's code stays in the instruction cache.
  template <class Midway> FUNCTION void filter(const Parameters& p, Line& line, char* shared, Midway midway) const {
    constexpr int UNROLLED = ROLLED ? 1 : 2;
#pragma unroll UNROLLED
    for (int pass = 0; pass < 1 + HAS_SPECTRUM; ++pass) {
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

  // The line is the transform of even + j * odd samples. Its points k and LENGTH - k give those
  // two frequencies of the real signal, so the upper half goes to the threads of the lower.
  FUNCTION void store_real(const Parameters& p, const Line& line, Exchange<value_t> upper) const {
    constexpr value_t steps[] = REAL_ROOTS;
    constexpr int HALF = LENGTH / 2;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < POINTS / 2; ++i) write(upper.at(own_line(), own.first + i * STRIDE), line.sample(i + POINTS / 2));
    if (own.first == 0) write(upper.at(own_line(), HALF), line.sample(0));
    __syncthreads();
    if (own.line >= p.lines.size) return;
    const auto place = [&, at = own.at(p)](int first, int past) {
      offsets_t apart = p.samples.at(past);
      if (OUT_IS_DENSE) apart.of[0] = past;
      return at + p.samples.at(first) + apart;
    };
    const value_t turn = op::scale(root_of_unity(real_t(own.first) / (2 * LENGTH)), real_t(0.5));
#pragma unroll
    for (int i = 0; i < POINTS / 2; ++i) {
      const value_t a = line.sample(i), b = read<false>(upper.at(own_line(), HALF - own.first - i * STRIDE));
      const value_t even = {a.real + b.real, a.imag - b.imag};
      const value_t odd = times({a.imag + b.imag, b.real - a.real}, times(turn, steps[i]));
      finish(p, place(own.first, i * STRIDE), {even.real / 2 + odd.real, even.imag / 2 + odd.imag});
      finish(p, place(LENGTH - own.first, -i * STRIDE), {even.real / 2 - odd.real, odd.imag - even.imag / 2});
    }
    if (own.first == 0) finish(p, place(HALF, 0), op::conjugate(line.sample(POINTS / 2)));
  }
};

#if CLUSTER == 1

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) filter(const Parameters p) {
  DYNAMIC_SHARED(shared);
  const Job job(p, blockIdx.x);
  Line line;
  job.begin(p, shared, line);
  const auto store = [&](const Line& result, index_t filter) {
    if constexpr (REAL) {
      job.store_real(p, result, {shared});
    } else if constexpr (SCATTERS) {
      job.send(result, {shared});
      job.store_received(p, {shared}, 0, filter);
    } else {
      job.own.store(p, job.start, filter, [&](int i) { return result.sample(i); });
    }
  };

  if constexpr (BANK) {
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
    Line line;
    job.begin(p, shared, line);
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
