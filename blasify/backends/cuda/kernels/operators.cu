// NumPy's ufuncs, with NumPy's results at the edges. Sums and products round one at a time, so
// that an expression gives the bits that NumPy gives.

namespace op {

// Integers wrap. Unsigned arithmetic makes that defined, and keeps uint16 * uint16 out of int.
template <class T> struct Unsigned { typedef uint32 type; };
template <> struct Unsigned<int64> { typedef uint64 type; };
template <> struct Unsigned<uint64> { typedef uint64 type; };
template <class T> FUNCTION typename Unsigned<T>::type bits(T x) { return x; }
template <class T> constexpr bool is_signed = T(-1) < T(0);

template <class T> FUNCTION T add(T a, T b) { return T(bits(a) + bits(b)); }
template <class T> FUNCTION T subtract(T a, T b) { return T(bits(a) - bits(b)); }
template <class T> FUNCTION T multiply(T a, T b) { return T(bits(a) * bits(b)); }
template <class T> FUNCTION T negative(T a) { return T(0 - bits(a)); }
template <class T> FUNCTION T absolute(T a) { return a < T(0) ? negative(a) : a; }
template <class T> FUNCTION T sign(T a) { return a > T(0) ? T(1) : a < T(0) ? T(-1) : a == T(0) ? T(0) : a; }
template <class T> FUNCTION T positive(T a) { return a; }
template <class T> FUNCTION T conjugate(T a) { return a; }
template <class T> FUNCTION T ceil(T a) { return a; }
template <class T> FUNCTION T floor(T a) { return a; }
template <class T> FUNCTION T trunc(T a) { return a; }
template <class T> FUNCTION bool isnan(T a) { return a != a; }
template <class T> FUNCTION bool isinf(T) { return false; }
template <class T> FUNCTION T maximum(T a, T b) { return a > b || a != a ? a : b; }
template <class T> FUNCTION T minimum(T a, T b) { return a < b || a != a ? a : b; }
template <class T> FUNCTION T fmax(T a, T b) { return a > b || b != b ? a : b; }
template <class T> FUNCTION T fmin(T a, T b) { return a < b || b != b ? a : b; }
template <class T> FUNCTION T where(bool condition, T a, T b) { return condition ? a : b; }

template <class T> FUNCTION T fmod(T a, T b) { return b == 0 || (is_signed<T> && b == T(-1)) ? 0 : a % b; }
template <class T> FUNCTION T remainder(T a, T b) {
  const T r = fmod(a, b);
  return r != 0 && (r < T(0)) != (b < T(0)) ? r + b : r;
}
template <class T> FUNCTION T floor_divide(T a, T b) {
  if (b == 0) return 0;
  if (is_signed<T> && b == T(-1)) return negative(a);
  return a / b - (a % b != 0 && (a < T(0)) != (b < T(0)));
}
template <class T> FUNCTION T power(T a, T b) {
  if (b < T(0)) return a == T(1) || a == T(-1) ? (b & 1 ? a : T(1)) : T(0);
  T result = 1;
  for (; b; b >>= 1, a = multiply(a, a)) result = b & 1 ? multiply(result, a) : result;
  return result;
}

template <class T> FUNCTION T bitwise_and(T a, T b) { return a & b; }
template <class T> FUNCTION T bitwise_or(T a, T b) { return a | b; }
template <class T> FUNCTION T bitwise_xor(T a, T b) { return a ^ b; }
template <class T> FUNCTION T invert(T a) { return ~a; }
FUNCTION bool invert(bool a) { return !a; }
template <class T> FUNCTION T left_shift(T a, T b) { return uint64(b) < 8 * sizeof(T) ? T(bits(a) << b) : 0; }
template <class T> FUNCTION T right_shift(T a, T b) { return uint64(b) < 8 * sizeof(T) ? a >> b : a < T(0) ? -1 : 0; }
FUNCTION bool logical_and(bool a, bool b) { return a && b; }
FUNCTION bool logical_or(bool a, bool b) { return a || b; }
FUNCTION bool logical_xor(bool a, bool b) { return a != b; }
FUNCTION bool logical_not(bool a) { return !a; }

#define COMPARISON(name, symbol)                                                  \
  template <class T> FUNCTION bool name(T a, T b) { return a symbol b; }          \
  FUNCTION bool name(int64 a, uint64 b) { return a < 0 ? -1 symbol 0 : uint64(a) symbol b; } \
  FUNCTION bool name(uint64 a, int64 b) { return b < 0 ? 0 symbol -1 : a symbol uint64(b); }
COMPARISON(equal, ==)
COMPARISON(not_equal, !=)
COMPARISON(less, <)
COMPARISON(less_equal, <=)
COMPARISON(greater, >)
COMPARISON(greater_equal, >=)

#define UNARY(name, function)                                  \
  FUNCTION float name(float a) { return ::function##f(a); }    \
  FUNCTION double name(double a) { return ::function(a); }
#define BINARY(name, single, twice)                                    \
  FUNCTION float name(float a, float b) { return ::single(a, b); }     \
  FUNCTION double name(double a, double b) { return ::twice(a, b); }
UNARY(absolute, fabs) UNARY(fabs, fabs) UNARY(sqrt, sqrt) UNARY(cbrt, cbrt)
UNARY(ceil, ceil) UNARY(floor, floor) UNARY(trunc, trunc) UNARY(rint, rint)
UNARY(exp, exp) UNARY(exp2, exp2) UNARY(expm1, expm1) UNARY(erf, erf) UNARY(erfc, erfc)
UNARY(log, log) UNARY(log2, log2) UNARY(log10, log10) UNARY(log1p, log1p)
UNARY(sin, sin) UNARY(cos, cos) UNARY(tan, tan)
FUNCTION complex64 cis(float a) { complex64 z; ::sincosf(a, &z.imag, &z.real); return z; }
FUNCTION complex128 cis(double a) { complex128 z; ::sincos(a, &z.imag, &z.real); return z; }
UNARY(arcsin, asin) UNARY(arccos, acos) UNARY(arctan, atan)
UNARY(sinh, sinh) UNARY(cosh, cosh) UNARY(tanh, tanh)
UNARY(arcsinh, asinh) UNARY(arccosh, acosh) UNARY(arctanh, atanh)
BINARY(add, __fadd_rn, __dadd_rn) BINARY(subtract, __fsub_rn, __dsub_rn)
BINARY(multiply, __fmul_rn, __dmul_rn) BINARY(fmod, fmodf, fmod) BINARY(general_power, powf, pow)
BINARY(fmax, fmaxf, fmax) BINARY(fmin, fminf, fmin)
BINARY(arctan2, atan2f, atan2) BINARY(hypot, hypotf, hypot) BINARY(copysign, copysignf, copysign)

FUNCTION float fma(float a, float b, float c) { return ::fmaf(a, b, c); }
FUNCTION double fma(double a, double b, double c) { return ::fma(a, b, c); }

#define REAL(T)                                                                              \
  FUNCTION T negative(T a) { return -a; }                                                    \
  FUNCTION T divide(T a, T b) { return a / b; }                                              \
  FUNCTION T reciprocal(T a) { return 1 / a; }                                               \
  FUNCTION T expit(T a) { return 1 / (1 + exp(-a)); }                                        \
  FUNCTION T deg2rad(T a) { return multiply(a, T(0.017453292519943295)); }                   \
  FUNCTION T rad2deg(T a) { return multiply(a, T(57.29577951308232)); }                      \
  FUNCTION bool signbit(T a) { return copysign(T(1), a) < 0; }                               \
  FUNCTION bool isinf(T a) { return fabs(a) == T(__uint_as_float(0x7f800000)); }             \
  FUNCTION T power(T a, T b) {                                                               \
    return b == 2 ? multiply(a, a) : b == T(0.5) && !isinf(a) ? sqrt(a) : general_power(a, b); \
  }                                                                                          \
  FUNCTION T logaddexp(T a, T b) {                                                           \
    return a == b ? a + T(0.6931471805599453) : maximum(a, b) + log1p(exp(-fabs(a - b)));    \
  }                                                                                          \
  FUNCTION T remainder(T a, T b) {                                                           \
    const T r = fmod(a, b);                                                                  \
    return r == 0 ? copysign(T(0), b) : (r < 0) != (b < 0) ? r + b : r;                      \
  }                                                                                          \
  FUNCTION T floor_divide(T a, T b) {                                                        \
    if (b == 0) return a / b;                                                                \
    const T r = fmod(a, b), near = (a - r) / b - T(r != 0 && (r < 0) != (b < 0));            \
    if (near == 0) return copysign(T(0), a / b);                                             \
    return floor(near) + T(near - floor(near) > T(0.5));                                     \
  }
REAL(float)
REAL(double)

#define COMPLEX template <class T> FUNCTION Complex<T>
COMPLEX add(Complex<T> a, Complex<T> b) { return {add(a.real, b.real), add(a.imag, b.imag)}; }
COMPLEX negative(Complex<T> a) { return {-a.real, -a.imag}; }
COMPLEX subtract(Complex<T> a, Complex<T> b) { return add(a, negative(b)); }
COMPLEX conjugate(Complex<T> a) { return {a.real, -a.imag}; }
COMPLEX scale(Complex<T> a, T b) { return {a.real * b, a.imag * b}; }
COMPLEX rint(Complex<T> a) { return {rint(a.real), rint(a.imag)}; }
COMPLEX multiply(Complex<T> a, Complex<T> b) {
  return {a.real * b.real - multiply(a.imag, b.imag), a.real * b.imag + multiply(a.imag, b.real)};
}
// Smith's method: no intermediate overflows unless the quotient does.
COMPLEX divide(Complex<T> a, Complex<T> b) {
  if (b.real == 0 && b.imag == 0) return {a.real / T(0), a.imag / T(0)};
  if (fabs(b.real) < fabs(b.imag)) a = {a.imag, -a.real}, b = {b.imag, -b.real};
  const T ratio = b.imag / b.real, size = b.real + b.imag * ratio;
  return {(a.real + a.imag * ratio) / size, (a.imag - a.real * ratio) / size};
}
COMPLEX reciprocal(Complex<T> a) { return divide(Complex<T>{1, 0}, a); }
template <class T> FUNCTION T real(Complex<T> a) { return a.real; }
template <class T> FUNCTION T imag(Complex<T> a) { return a.imag; }
template <class T> FUNCTION T absolute(Complex<T> a) { return hypot(a.real, a.imag); }
template <class T> FUNCTION bool isnan(Complex<T> a) { return isnan(a.real) || isnan(a.imag); }
template <class T> FUNCTION bool isinf(Complex<T> a) { return isinf(a.real) || isinf(a.imag); }
template <class T> FUNCTION bool equal(Complex<T> a, Complex<T> b) { return a.real == b.real && a.imag == b.imag; }
template <class T> FUNCTION bool not_equal(Complex<T> a, Complex<T> b) { return !equal(a, b); }
COMPLEX exp(Complex<T> a) {
  if (a.imag == 0) return {exp(a.real), a.imag};
  if (isinf(a.real) && a.real < 0) return {0, 0};
  const T root = exp(a.real / 2);  // so that a large modulus times a small cosine stays finite
  return {root * cos(a.imag) * root, root * sin(a.imag) * root};
}
COMPLEX log(Complex<T> a) {
  const T large = maximum(fabs(a.real), fabs(a.imag)), small = minimum(fabs(a.real), fabs(a.imag));
  const T size = large > T(0.5) && large < 2 ? log1p((large - 1) * (large + 1) + small * small) / 2
                 : large > T(1e30)           ? log(hypot(large / 2, small / 2)) + T(0.6931471805599453)
                                             : log(absolute(a));
  return {size, arctan2(a.imag, a.real)};
}
COMPLEX log10(Complex<T> a) { return scale(log(a), T(0.4342944819032518)); }
COMPLEX sqrt(Complex<T> a) {
  if (isinf(a.imag)) return {fabs(a.imag), a.imag};
  if (a.real == 0 && a.imag == 0) return {0, a.imag};
  const T shrink = fabs(a.real) > 1 || fabs(a.imag) > 1 ? T(0.25) : T(4);
  const T large = sqrt((fabs(a.real * shrink) + absolute(scale(a, shrink))) / 2) / sqrt(shrink);
  const T small = fabs(a.imag) / (2 * large);
  return a.real >= 0 ? Complex<T>{large, copysign(small, a.imag)} : Complex<T>{small, copysign(large, a.imag)};
}
COMPLEX power(Complex<T> a, Complex<T> b) {
  if (b.imag == 0 && b.real == rint(b.real) && fabs(b.real) < 100) {
    Complex<T> result = {1, 0};
    bool started = false;
    for (int n = int(fabs(b.real)); n; n >>= 1, a = multiply(a, a)) {
      if (n & 1) result = started ? multiply(result, a) : a, started = true;
    }
    return b.real < 0 ? reciprocal(result) : result;
  }
  if (a.real == 0 && a.imag == 0 && b.real > 0) return {0, 0};
  return exp(multiply(b, log(a)));
}

template <class T> FUNCTION T square(T a) { return multiply(a, a); }
template <class T> FUNCTION bool isfinite(T a) { return !isnan(a) && !isinf(a); }

// sum + a * b, for contractions, where one rounding is better than two.
template <class T> FUNCTION T multiply_add(T a, T b, T sum) { return add(sum, multiply(a, b)); }
FUNCTION float multiply_add(float a, float b, float sum) { return ::fmaf(a, b, sum); }
FUNCTION double multiply_add(double a, double b, double sum) { return ::fma(a, b, sum); }
COMPLEX multiply_add(Complex<T> a, Complex<T> b, Complex<T> sum) {
  return {multiply_add(a.real, b.real, multiply_add(-a.imag, b.imag, sum.real)),
          multiply_add(a.real, b.imag, multiply_add(a.imag, b.real, sum.imag))};
}

}  // namespace op
