// A two-dimensional copy to or from pinned host memory. The copy engines slow down on short rows.
// The grid is small: the link is the limit, and the rest of the GPU is left to the filter.

extern "C" __global__ void pitched_copy(char* target, long long target_pitch, const char* source,
                                        long long source_pitch, unsigned row_words, unsigned words) {
#pragma unroll 4
  for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < words; i += gridDim.x * blockDim.x) {
    const unsigned row = i / row_words, column = i % row_words;
    reinterpret_cast<Word*>(target + row * target_pitch)[column] =
        __ldg(reinterpret_cast<const Word*>(source + row * source_pitch) + column);
  }
}
