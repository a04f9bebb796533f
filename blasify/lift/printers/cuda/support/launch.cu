constexpr int THREADS = 256;  // of every block

template <int RANK> struct Index { long long at[RANK]; };
template <int RANK> using Shape = const long long (&)[RANK];

template <class F, int RANK, class... Given>
__device__ __forceinline__ auto call_at(F f, const Index<RANK>& index, Given... given) {
  if constexpr (sizeof...(Given) == RANK) return f(given...);
  else return call_at(f, index, given..., index.at[sizeof...(Given)]);
}

// A nest of loops as one flat index, with the last axis fastest.
template <int RANK> struct Axes {
  explicit Axes(Shape<RANK> shape) { for (int axis = 0; axis < RANK; axis++) resize(axis, shape[axis]); }
  void resize(int axis, long long n) {
    extent[axis] = n = n > 0 ? n : 0, count = 1, shift[axis] = 0;
    for (long long each : extent) count *= each;
    while (axis && shift[axis] < 31 && 1LL << shift[axis] < n) shift[axis]++;
    if (axis && n && !(n >> 31)) magic[axis] = unsigned((((1ULL << shift[axis]) - n) << 32) / n + 1);
  }
  // Below 2^31, a multiplication and a shift do the work of a division.
  template <bool NARROW> __device__ __forceinline__ Index<RANK> split(long long flat) const {
    Index<RANK> index;
#pragma unroll
    for (int axis = RANK - 1; axis > 0; axis--) {
      const unsigned low = unsigned(flat), rest = (__umulhi(low, magic[axis]) + low) >> shift[axis];
      index.at[axis] = NARROW ? low - rest * unsigned(extent[axis]) : flat % extent[axis];
      flat = NARROW ? rest : flat / extent[axis];
    }
    index.at[0] = flat;
    return index;
  }
  __device__ __forceinline__ bool is_narrow() const { return RANK == 1 || !(count >> 31); }
  __device__ __forceinline__ Index<RANK> at(long long flat) const {
    return is_narrow() ? split<true>(flat) : split<false>(flat);
  }
  long long extent[RANK] = {}, count = 0;
  unsigned magic[RANK] = {}, shift[RANK] = {};
};

// Launches a kernel for each stage of its loops, and says whether that failed.
template <class Kernel, class Loops, class... Arguments>
bool launch(Kernel kernel, Loops loops, cudaStream_t stream, Arguments... arguments) {
  do {
    const cudaLaunchConfig_t config = {loops.grid(), dim3(THREADS), 0, stream, nullptr, 0};
    if (config.gridDim.x && cudaLaunchKernelEx(&config, kernel, loops, arguments...)) return true;
  } while (loops.next_stage());
  return false;
}
