// A Map in the output's order. Each thread loads UNROLL vectors before it uses any.
// With EDGES the arrays are flat: p.head elements come before the aligned vectors, p.tail after.
// A vector may then pass the end of a row, so each lane of a WRAPPED input finds its own offset.

extern "C" __global__ void __launch_bounds__(THREADS) map_direct(const Parameters p) {
  const index_t first = index_t(blockIdx.x) * (THREADS * UNROLL) + threadIdx.x;
  const auto offsets = [&](int u, int lane = 0) {
    return p.axes.at((first + u * THREADS) * VECTOR + (EDGES ? p.head : 0) + lane);
  };

  Inputs<VECTOR> inputs[UNROLL];
#pragma unroll
  for (int u = 0; u < UNROLL; ++u) {
    if (first + u * THREADS < p.vectors) inputs[u].load(p, offsets(u), p.axes.stride[0]);
  }
#pragma unroll
  for (int u = 0; u < UNROLL; ++u) {
    if (first + u * THREADS >= p.vectors) continue;
#define WRAP(number, T, ACCESS) \
  if (ACCESS == WRAPPED) inputs[u].x##number.at[lane] = fetch<ALIGNED, 1>(FIRST##number + offsets(u, lane).of[number], 0).at[0];
#pragma unroll
    for (int lane = 0; lane < VECTOR; ++lane) { EACH_INPUT(WRAP) }
    store(ARRAY(out_t, 0) + offsets(u).of[0], inputs[u].evaluate_all(p));
  }
  if (EDGES && first < p.head + p.tail) {
    finish(p, p.axes.at(first < p.head ? first : first + p.vectors * VECTOR), {});
  }
}
