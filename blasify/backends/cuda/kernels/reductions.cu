// Each reduction as a struct: where it starts, and how it joins two values.

// One instruction each, where the card has it.
namespace quick {
using op::add, op::multiply, op::maximum, op::minimum, op::fmax, op::fmin, op::logaddexp;
#if __CUDA_ARCH__ >= 800
FUNCTION float maximum(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
FUNCTION float minimum(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif
#ifdef __CUDA_ARCH__
FUNCTION float inverse_root(float a) { return ::rsqrtf(a); }
FUNCTION void warp_barrier() { __syncwarp(); }
#else
FUNCTION float inverse_root(float a) { return 1 / op::sqrt(a); }
FUNCTION void warp_barrier() {}
#endif
}  // namespace quick

template <class T> constexpr bool is_float = T(0.5) != T(0) && T(0.5) != T(1);
template <class T> FUNCTION T highest() {
  if constexpr (is_float<T>) return __uint_as_float(0x7f800000);
  else return T(~uint64(0) >> (64 - 8 * sizeof(T) + op::is_signed<T>));
}
template <class T> FUNCTION T lowest() {
  if constexpr (is_float<T>) return -highest<T>();
  else return op::invert(highest<T>());
}
template <class T> FUNCTION T nan_or(T other) {
  if constexpr (is_float<T>) return __uint_as_float(0x7fc00000);
  else return other;
}

#define REDUCTION(Name, ufunc, start)                                                 \
  struct Name {                                                                       \
    template <class T> static FUNCTION T identity() { return start; }                 \
    template <class T> static FUNCTION T of(T a, T b) { return quick::ufunc(a, b); }  \
  };
REDUCTION(Sum, add, T{})
REDUCTION(Prod, multiply, T(1))
REDUCTION(Max, maximum, lowest<T>())
REDUCTION(Min, minimum, highest<T>())
REDUCTION(Nanmax, fmax, nan_or(lowest<T>()))
REDUCTION(Nanmin, fmin, nan_or(highest<T>()))

template <class T, class Index> struct Located {
  T value;
  Index index;
};

// A NaN beats any number, and of equals the least index wins. The identity's index is right if its
// value is never beaten.
template <bool IS_MAX> struct Arg {
  template <class L> static FUNCTION L identity() {
    typedef decltype(L::value) T;
    return {IS_MAX ? lowest<T>() : highest<T>(), 0};
  }
  template <class T> static FUNCTION bool beats(T a, T b) { return !(IS_MAX ? a <= b : a >= b) & (b == b); }
  template <class L> static FUNCTION L pick(bool second, L a, L b) { return {second ? b.value : a.value, second ? b.index : a.index}; }
  template <class L> static FUNCTION L of(L a, L b) {
    return pick(beats(b.value, a.value) | (!beats(a.value, b.value) & (b.index < a.index)), a, b);
  }
  // The same, where `b` has the greater index.
  template <class L> static FUNCTION L of_later(L a, L b) { return pick(beats(b.value, a.value), a, b); }
};
typedef Arg<true> Argmax;
typedef Arg<false> Argmin;
