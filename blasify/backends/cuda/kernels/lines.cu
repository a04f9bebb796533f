// The parts of filter.cu: a line in a block's registers, and its ways to and from memory.
//
// cuFFTDx supplies the forward transform of SIZE points. The inverse is the same transform with
// real and imaginary parts exchanged before and after. A length of RADIX * SIZE ends with one
// decimation-in-time step, which takes element RADIX * k + q from point k of part q. A filter
// begins with a decimation-in-frequency step, which leaves its frequencies in that order.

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

template <class T> FUNCTION value_t weighted(value_t a, T weight) { return op::scale(a, real_t(weight)); }
template <class T> FUNCTION value_t weighted(value_t a, Complex<T> weight) {
  const value_t b = convert<value_t>(weight);
  return REAL ? value_t{a.real * b.real, a.imag * b.imag} : times(a, b);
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

  // The steps before the first transforms of the parts.
  FUNCTION void begin() {
    if constexpr (INVERSE) swap_components();
    if constexpr (RADIX > 1 && HAS_SPECTRUM) {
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

  // The steps after the last transforms of the parts.
  FUNCTION void end() {
    if constexpr (RADIX > 1) {
      const value_t turn = first_turn();
#pragma unroll
      for (int i = 0; i < PER_THREAD; ++i) twiddle(i, turn), butterfly(i);
    }
    if constexpr (HAS_SPECTRUM || INVERSE) swap_components();
  }

  FUNCTION value_t sample(int i) const {
    i = (i + SHIFTS_OUT * POINTS / 2) % POINTS;
    return points[i / PER_THREAD][i % PER_THREAD];
  }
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

// A thread's POINTS samples of one line: `first`, and then every STEP. It loads them so from each
// of PARTS interleaved parts of the line.
// A thread past the last line reads the first, so as to meet the barriers, and stores nothing.
template <int STEP, int PARTS = 1> struct Samples {
  index_t line;
  int first;

  FUNCTION offsets_t at(const Parameters& p) const { return p.lines.at(line < p.lines.size ? line : 0); }
  static FUNCTION int past_first(int i) { return i % (POINTS / PARTS) * PARTS * STEP + i / (POINTS / PARTS); }

  template <int NUMBER, bool IS_DENSE, class T>
  FUNCTION void load(const Parameters& p, const T* array, offset_t start, T (&values)[POINTS]) const {
    array += at(p).of[NUMBER];
    const offset_t step = IS_DENSE ? 1 : p.samples.stride[0].of[NUMBER];
    const offset_t position = PARTS * first + (LOADS_WHOLE ? 0 : start + p.first);
#pragma unroll
    for (int i = 0; i < POINTS; ++i) {
      if constexpr (CIRCULAR && !LOADS_WHOLE) {
        index_t laps = position + past_first(i);
        values[i] = read<false>(array + offset_t(p.length.take(laps)) * step);
      } else {
        const bool inside = LOADS_WHOLE || index_t(position + past_first(i)) < p.length.value;
        values[i] = inside ? read<false>(array + position * step + past_first(i) * step) : T{};
      }
    }
  }

  template <class Value> FUNCTION void store(const Parameters& p, offset_t start, index_t filter, Value value) const {
    if (line >= p.lines.size) return;
    const int place = first - (SKIPS ? int(p.skip) : 0);
    const int count = int(op::minimum<offset_t>(p.hop, p.samples.size - start)) - place;
    offsets_t here = at(p) + p.bank.at(filter) + p.samples.at(start + place), apart = p.samples.at(STEP);
    if (OUT_IS_DENSE) apart.of[0] = STEP;
#pragma unroll
    for (int i = 0; i < POINTS; ++i, here = here + apart) {
      if (STORES_WHOLE || (i * STEP < count && (!SKIPS || i * STEP >= -place))) finish(p, here, value(i));
    }
  }
};
