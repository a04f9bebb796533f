// Splits floats into three bfloat16 parts, whose sum is exact. A thread writes a vector of each.

extern "C" __global__ void __launch_bounds__(THREADS) split(const Parameters p) {
  index_t batch = index_t(blockIdx.x) * THREADS + threadIdx.x;
  if (batch >= p.count) return;
  const index_t inner = p.vectors.take(batch) * VECTOR, chunk = p.chunks.take(batch), outer = p.lines.take(batch);
  const source_t* source = SOURCE_ARRAY + offset_t(batch) * p.source_batch;
  const auto row_of = [&](int i) { return ALONG_TERMS ? outer : inner + i; };

  float values[VECTOR];
#pragma unroll
  for (int i = 0; i < VECTOR; ++i) {
    const index_t row = row_of(i) >> DOUBLES_ROWS, column = chunk * p.chunk_terms + (ALONG_TERMS ? inner + i : outer);
    const index_t term = column >> IS_COMPLEX;
    complex64 z = {};
    if (row < p.rows && term < p.terms) {
      z = convert<complex64>(read<false>(source + (offset_t(row) * p.source_row + offset_t(term) * p.source_term)));
    }
    const bool is_second_row = DOUBLES_ROWS && row_of(i) % 2, is_second_term = IS_COMPLEX && column % 2;
    values[i] = is_second_row == is_second_term ? z.real : DOUBLES_ROWS && is_second_term ? -z.imag : z.imag;
  }

  Vector<bfloat16, VECTOR> parts[3];
#pragma unroll
  for (int i = 0; i < VECTOR; ++i) {
    // Threads that meet at a flag all store the same value.
    if (!(fabsf(values[i]) <= __uint_as_float(p.limit))) {
      ARRAY(bool, 2)[offset_t(batch) * p.flags_batch + offset_t(row_of(i) >> DOUBLES_ROWS)] = true;
    }
    float rest = values[i] * SCALE;
#pragma unroll
    for (int part = 0; part < 3; ++part) {
      parts[part].at[i] = convert<bfloat16>(rest);
      rest -= held(parts[part].at[i]);
    }
  }
  bfloat16* first = ARRAY(bfloat16, 0) + (offset_t(batch) * p.parts_batch + offset_t(chunk) * p.parts_chunk);
  first += offset_t(outer) * p.parts_line + offset_t(inner);
  constexpr int order[] = {ORDER};
#pragma unroll
  for (int place = 0; place < sizeof(order) / sizeof(int); ++place) store(first + place * p.parts_place, parts[order[place]]);
}
