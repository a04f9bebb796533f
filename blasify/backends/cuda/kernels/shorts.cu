// CUDA 13.0 assembles a 16-bit negation or absolute value that is then widened without wrapping it,
// so that -32768 becomes 32768. A 32-bit difference that the compiler cannot narrow avoids both.

namespace op {

FUNCTION uint32 difference(uint32 a, uint32 b) {
  uint32 result = a - b;
  asm("" : "+r"(result));
  return result;
}

#define SHORT(T)                                                          \
  template <> FUNCTION T subtract(T a, T b) { return difference(a, b); }  \
  template <> FUNCTION T negative(T a) { return difference(0, a); }
SHORT(int16)
SHORT(uint16)

}  // namespace op
