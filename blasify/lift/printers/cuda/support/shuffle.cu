#include <cstring>
// Gives the `value` of another lane of the warp, whatever its type.
template <class T> __device__ __forceinline__ T from_lane(T value, int lane) {
  int words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (int& word : words) word = __shfl_sync(0xffffffff, word, lane);
  memcpy(&value, words, sizeof(T));
  return value;
}
