// ifft(fft(x) * spectrum) in registers; `FusedFilter` in steps.py describes the segments.
//
// cuFFTDx supplies the forward transform of SIZE points. The inverse is the same transform with
// real and imaginary parts exchanged before and after. A length of RADIX * SIZE takes one
// decimation-in-frequency step first, which leaves frequency RADIX * k + q at point k of part q.

extern "C" __device__ void block_fft(value_t* points, void* scratch);

constexpr int STRIDE = SIZE / PER_THREAD;  // between a thread's points; also threads for a line
constexpr int THREADS = STRIDE * LINES, LENGTH = RADIX * SIZE;
typedef decltype(value_t().real) real_t;
typedef decltype(Parameters().lines.at(0)) offsets_t;

#define EACH_POINT _Pragma("unroll") for (int q = 0; q < RADIX; ++q) \
                   _Pragma("unroll") for (int i = 0; i < PER_THREAD; ++i)

FUNCTION value_t times(value_t a, value_t b) {
  return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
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

  FUNCTION void transform_parts(char* scratch) {
#pragma unroll
    for (int q = 0; q < RADIX; ++q) block_fft(points[q], scratch);
  }
};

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

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) filter(const Parameters p) {
  DYNAMIC_SHARED(scratch);
  const int thread = INTERLEAVED ? threadIdx.y : threadIdx.x;
  index_t block = blockIdx.x;
  const offset_t start = SEGMENTED ? offset_t(p.segments.take(block) * p.hop) : 0;
  // A thread past the last line repeats the first, so as to meet the barriers, and stores nothing.
  const index_t line = block * LINES + (INTERLEAVED ? threadIdx.x : threadIdx.y);
  const bool present = line < p.lines.size;
  offsets_t at = p.lines.at(present ? line : 0);
  const offsets_t step = p.samples.stride[0];

  Line signal;
  const x_t* x = X_ARRAY + at.of[X_NUMBER];
  const offset_t x_step = X_IS_DENSE ? 1 : step.of[X_NUMBER];
  const offset_t first = LOADS_WHOLE ? thread : start + p.first + thread;
  const index_t wrapped = CIRCULAR && !LOADS_WHOLE ? index_t(first) : 0;
  EACH_POINT {
    const int sample = q * SIZE + i * STRIDE;
    if constexpr (LOADS_WHOLE) {
      signal.points[q][i] = convert<value_t>(read<X_STREAMS>(x + first * x_step + sample * x_step));
    } else if constexpr (CIRCULAR) {
      index_t laps = wrapped + sample;
      signal.points[q][i] = convert<value_t>(read<false>(x + offset_t(p.length.take(laps)) * x_step));
    } else {
      const bool inside = index_t(first + sample) < p.length.value;
      signal.points[q][i] = convert<value_t>(inside ? read<false>(x + first * x_step + sample * x_step) : x_t{});
    }
  }

  const value_t turn = RADIX > 1 ? root_of_unity(real_t(thread) / LENGTH) : value_t{};
  if constexpr (RADIX > 1) {
#pragma unroll
    for (int i = 0; i < PER_THREAD; ++i) signal.butterfly(i), signal.twiddle(i, turn);
  }
  signal.transform_parts(scratch);

  const int count = present ? int(op::minimum<offset_t>(p.hop, p.samples.size - start)) : 0;
#pragma unroll 1
  for (index_t filter = 0; filter < (BANK ? p.bank.size : 1); ++filter, at = at + p.bank.stride[0]) {
    Line result;
    const offset_t spectrum_step = SPECTRUM_IS_DENSE ? 1 : step.of[SPECTRUM_NUMBER];
    const spectrum_t* spectrum = SPECTRUM_ARRAY + at.of[SPECTRUM_NUMBER] + RADIX * thread * spectrum_step;
    EACH_POINT {
      const value_t gain = convert<value_t>(read<false>(spectrum + (RADIX * i * STRIDE + q) * spectrum_step));
      const value_t product = times(signal.points[q][i], CONJUGATE ? op::conjugate(gain) : gain);
      result.points[q][i] = {product.imag, product.real};
    }
    result.transform_parts(scratch);
    if constexpr (RADIX > 1) {
#pragma unroll
      for (int i = 0; i < PER_THREAD; ++i) result.twiddle(i, turn), result.butterfly(i);
    }

    offsets_t here = at + p.samples.at(start + thread), apart = p.samples.at(STRIDE);
    if (OUT_IS_DENSE) apart.of[0] = STRIDE;
    EACH_POINT {
      if (STORES_WHOLE ? present : q * SIZE + i * STRIDE + thread < count) {
        finish(p, here, {result.points[q][i].imag, result.points[q][i].real});
      }
      here = here + apart;
    }
  }
}
