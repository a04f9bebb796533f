#include <type_traits>
// Division that rounds down, and what it leaves over.
template <class T> __device__ __forceinline__ T floor_remainder(T a, T b) {
  T rest;
  if constexpr (std::is_integral_v<T>) rest = a % b;
  else if ((rest = fmod(a, b)) == 0) return copysign(T(0), b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}
template <class T> __device__ __forceinline__ T floor_divide(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
  } else {
    const T rest = fmod(a, b), whole = (a - rest) / b - T(rest != 0 && (rest < 0) != (b < 0));
    return b == 0 ? a / b : whole == 0 ? copysign(T(0), a / b) : floor(whole) + T(whole - floor(whole) > T(0.5));
  }
}
