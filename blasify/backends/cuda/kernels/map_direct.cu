// A Map in the output's order. Each thread loads UNROLL vectors before it uses any.
// With EDGES there is one axis: p.head elements come before the aligned vectors, p.tail after.

extern "C" __global__ void __launch_bounds__(THREADS) map_direct(const Parameters p) {
  const index_t first = index_t(blockIdx.x) * (THREADS * UNROLL) + threadIdx.x;
  const auto offsets = [&](int u) { return p.axes.at((first + u * THREADS) * VECTOR + (EDGES ? p.head : 0)); };

  Inputs<VECTOR> inputs[UNROLL];
#pragma unroll
  for (int u = 0; u < UNROLL; ++u) {
    if (first + u * THREADS < p.vectors) inputs[u].load(p, offsets(u), p.axes.stride[0]);
  }
#pragma unroll
  for (int u = 0; u < UNROLL; ++u) {
    if (first + u * THREADS < p.vectors) store(ARRAY(out_t, 0) + offsets(u).of[0], inputs[u].evaluate_all(p));
  }
  if (EDGES && first < p.head + p.tail) {
    finish(p, p.axes.at(first < p.head ? first : first + p.vectors * VECTOR), {});
  }
}
