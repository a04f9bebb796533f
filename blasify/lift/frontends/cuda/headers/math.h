// CUDA's mathematical functions, in terms of NumPy's ufuncs.
#define BLASIFY_INFINITY __builtin_inff()
#define BLASIFY_NAN __builtin_nanf("")

// As in <cmath>, integers and mixed arguments are computed in double.
template <bool> struct blasify_double_if {};
template <> struct blasify_double_if<true> { typedef double type; };
template <class T> using blasify_from_integer = typename blasify_double_if<__is_integral(T)>::type;
// NVRTC has no such overloads, so there an integer beside a float is converted to float.
template <bool> struct blasify_float_if { typedef double type; };
template <> struct blasify_float_if<true> { typedef float type; };
template <class A, class B, class = typename blasify_double_if<__is_arithmetic(A) && __is_arithmetic(B)>::type>
using blasify_from_numbers =
    typename blasify_float_if<!BLASIFY_HOST_MATH && __is_same(decltype(A() + B()), float)>::type;

#define UNARY(name, ufunc) \
    BLASIFY_APPLY(ufunc) float name##f(float); \
    BLASIFY_APPLY(ufunc) float name(float); \
    BLASIFY_APPLY(ufunc) double name(double); \
    template <class T> BLASIFY_MARK("apply " #ufunc) blasify_from_integer<T> name(T);
UNARY(sqrt, sqrt) UNARY(rsqrt, rsqrt) UNARY(cbrt, cbrt) UNARY(fabs, fabs)
UNARY(exp, exp) UNARY(exp2, exp2) UNARY(expm1, expm1)
UNARY(log, log) UNARY(log2, log2) UNARY(log10, log10) UNARY(log1p, log1p)
UNARY(sin, sin) UNARY(cos, cos) UNARY(tan, tan)
UNARY(asin, arcsin) UNARY(acos, arccos) UNARY(atan, arctan)
UNARY(sinh, sinh) UNARY(cosh, cosh) UNARY(tanh, tanh)
UNARY(asinh, arcsinh) UNARY(acosh, arccosh) UNARY(atanh, arctanh)
UNARY(floor, floor) UNARY(ceil, ceil) UNARY(trunc, trunc) UNARY(rint, rint) UNARY(nearbyint, rint)
UNARY(erf, erf) UNARY(erfc, erfc) UNARY(sinpi, sinpi) UNARY(cospi, cospi)

#define BINARY(name, ufunc) \
    BLASIFY_APPLY(ufunc) float name##f(float, float); \
    BLASIFY_APPLY(ufunc) float name(float, float); \
    BLASIFY_APPLY(ufunc) double name(double, double); \
    template <class A, class B> BLASIFY_MARK("apply " #ufunc) blasify_from_numbers<A, B> name(A, B);
#if BLASIFY_FAST_MATH
#define BLASIFY_POWER fast_power
#else
#define BLASIFY_POWER power
#endif
#define POWER(ufunc) BINARY(pow, ufunc)
POWER(BLASIFY_POWER) BINARY(atan2, arctan2) BINARY(hypot, hypot) BINARY(fmod, fmod)
BINARY(fmin, fmin) BINARY(fmax, fmax) BINARY(copysign, copysign)
#if !BLASIFY_HOST_MATH
BLASIFY_APPLY(power) float pow(float, int);
#endif

#define EXTREME(name, integer, real) \
    BLASIFY_APPLY(integer) int name(int, int); \
    BLASIFY_APPLY(integer) unsigned u##name(unsigned, unsigned); \
    BLASIFY_APPLY(integer) long long ll##name(long long, long long); \
    BLASIFY_APPLY(integer) unsigned long long ull##name(unsigned long long, unsigned long long); \
    BLASIFY_APPLY(integer) long name(long, long); \
    BLASIFY_APPLY(integer) long long name(long long, long long); \
    MIXED(name, integer, unsigned, int) \
    MIXED(name, integer, unsigned long, long) \
    MIXED(name, integer, unsigned long long, long long) \
    BLASIFY_APPLY(real) float name(float, float); \
    MIXED(name, real, double, float)
#define MIXED(name, ufunc, Wide, Narrow) \
    BLASIFY_APPLY(ufunc) Wide name(Wide, Wide); \
    BLASIFY_APPLY(ufunc) Wide name(Wide, Narrow); \
    BLASIFY_APPLY(ufunc) Wide name(Narrow, Wide);
EXTREME(min, minimum, fmin)
EXTREME(max, maximum, fmax)

BLASIFY_APPLY(absolute) int abs(int);
BLASIFY_APPLY(absolute) long abs(long);
BLASIFY_APPLY(absolute) long long abs(long long);
BLASIFY_APPLY(absolute) long labs(long);
BLASIFY_APPLY(absolute) long long llabs(long long);
BLASIFY_APPLY(fabs) float abs(float);
BLASIFY_APPLY(fabs) double abs(double);
BLASIFY_APPLY(fma) float fmaf(float, float, float);

#define FOR_REAL(T) \
    BLASIFY_APPLY(fma) T fma(T, T, T); \
    BLASIFY_APPLY(isnan) bool isnan(T); \
    BLASIFY_APPLY(isinf) bool isinf(T); \
    BLASIFY_APPLY(isfinite) bool isfinite(T); \
    BLASIFY_APPLY(signbit) bool signbit(T);
FOR_REAL(float) FOR_REAL(double)

// The functions that no one ufunc gives.
#define COMPOSED(T, f) \
    BLASIFY_FUNCTION T round##f(T x) { \
        T whole = trunc(x); \
        return fabs(x - whole) >= T(0.5) ? whole + copysign(T(1), x) : whole; \
    } \
    BLASIFY_FUNCTION long lround##f(T x) { return (long)round##f(x); } \
    BLASIFY_FUNCTION long long llround##f(T x) { return (long long)round##f(x); } \
    BLASIFY_FUNCTION long lrint##f(T x) { return (long)rint(x); } \
    BLASIFY_FUNCTION long long llrint##f(T x) { return (long long)rint(x); } \
    BLASIFY_FUNCTION T exp10##f(T x) { return pow(T(10), x); } \
    BLASIFY_FUNCTION T rcbrt##f(T x) { return 1 / cbrt(x); } \
    BLASIFY_FUNCTION T rhypot##f(T x, T y) { return 1 / hypot(x, y); } \
    BLASIFY_FUNCTION T norm3d##f(T x, T y, T z) { return hypot(hypot(x, y), z); } \
    BLASIFY_FUNCTION T rnorm3d##f(T x, T y, T z) { return 1 / hypot(hypot(x, y), z); } \
    BLASIFY_FUNCTION T fdim##f(T x, T y) { return x <= y ? T(0) : x - y; } \
    BLASIFY_FUNCTION T normcdf##f(T x) { return erfc(x * T(-0.70710678118654752440)) / 2; } \
    BLASIFY_FUNCTION T ldexp##f(T x, int n) { \
        return x * exp2(double(n / 2)) * exp2(double(n - n / 2)); \
    } \
    BLASIFY_FUNCTION T scalbn##f(T x, int n) { return ldexp##f(x, n); } \
    BLASIFY_FUNCTION T modf##f(T x, T* whole) { \
        *whole = trunc(x); \
        return copysign(isinf(x) ? T(0) : x - trunc(x), x); \
    } \
    BLASIFY_FUNCTION void sincos##f(T x, T* sine, T* cosine) { *sine = sin(x), *cosine = cos(x); } \
    BLASIFY_FUNCTION void sincospi##f(T x, T* sine, T* cosine) { \
        *sine = sinpi##f(x), *cosine = cospi##f(x); \
    }
COMPOSED(float, f) COMPOSED(float, ) COMPOSED(double, )
template <class T> BLASIFY_MARK("apply cast") blasify_from_integer<T> round(T);

#define FAST(name, ufunc) BLASIFY_APPLY(ufunc) float name(float);
FAST(__expf, exp) FAST(__logf, log) FAST(__log2f, log2) FAST(__log10f, log10) FAST(__sinf, sin)
FAST(__cosf, cos) FAST(__tanf, tan) FAST(__tanhf, tanh) FAST(__frsqrt_rn, rsqrt)
BLASIFY_APPLY(fast_power) float __powf(float, float);
BLASIFY_APPLY(divide) float __fdividef(float, float);
BLASIFY_APPLY(divide) float fdividef(float, float);
BLASIFY_APPLY(fma) float __fmaf_rn(float, float, float);
BLASIFY_APPLY(fma) double __fma_rn(double, double, double);
BLASIFY_FUNCTION float __exp10f(float x) { return exp10f(x); }
BLASIFY_FUNCTION void __sincosf(float x, float* sine, float* cosine) { sincosf(x, sine, cosine); }
BLASIFY_FUNCTION float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
BLASIFY_FUNCTION float saturate(float x) { return __saturatef(x); }

#define ROUNDED(T, letter) \
    BLASIFY_APPLY(add) T __##letter##add_rn(T, T); \
    BLASIFY_APPLY(subtract) T __##letter##sub_rn(T, T); \
    BLASIFY_APPLY(multiply) T __##letter##mul_rn(T, T); \
    BLASIFY_APPLY(divide) T __##letter##div_rn(T, T); \
    BLASIFY_APPLY(sqrt) T __##letter##sqrt_rn(T); \
    BLASIFY_FUNCTION T __##letter##rcp_rn(T x) { return 1 / x; }
ROUNDED(float, f) ROUNDED(double, d)

#define CONVERTED(Real, Integer, name) \
    BLASIFY_APPLY(cast) Real __##name##2##Real##_rn(Integer); \
    BLASIFY_APPLY(cast) Integer __##Real##2##name##_rz(Real); \
    BLASIFY_FUNCTION Integer __##Real##2##name##_rn(Real x) { return (Integer)rint(x); } \
    BLASIFY_FUNCTION Integer __##Real##2##name##_rd(Real x) { return (Integer)floor(x); } \
    BLASIFY_FUNCTION Integer __##Real##2##name##_ru(Real x) { return (Integer)ceil(x); }
CONVERTED(float, int, int) CONVERTED(float, unsigned, uint) CONVERTED(float, long long, ll)
CONVERTED(double, int, int) CONVERTED(double, unsigned, uint) CONVERTED(double, long long, ll)
CONVERTED(float, unsigned long long, ull) CONVERTED(double, unsigned long long, ull)
BLASIFY_APPLY(cast) float __double2float_rn(double);
BLASIFY_APPLY(reinterpret) int __float_as_int(float);
BLASIFY_APPLY(reinterpret) unsigned __float_as_uint(float);
BLASIFY_APPLY(reinterpret) float __int_as_float(int);
BLASIFY_APPLY(reinterpret) float __uint_as_float(unsigned);
BLASIFY_APPLY(reinterpret) long long __double_as_longlong(double);
BLASIFY_APPLY(reinterpret) double __longlong_as_double(long long);

// Only the low 24 bits of each factor count. A remainder says so in terms that ranges can settle.
BLASIFY_FUNCTION unsigned __umul24(unsigned a, unsigned b) {
    return a % 0x1000000 * (b % 0x1000000);
}
BLASIFY_FUNCTION int blasify_low_24(int a) {
    return a >= -0x800000 && a < 0x800000 ? a : (int)((unsigned)a << 8) >> 8;
}
BLASIFY_FUNCTION int __mul24(int a, int b) { return blasify_low_24(a) * blasify_low_24(b); }
BLASIFY_FUNCTION int __mulhi(int a, int b) { return (long long)a * b >> 32; }
BLASIFY_FUNCTION unsigned __umulhi(unsigned a, unsigned b) { return 1ull * a * b >> 32; }
BLASIFY_FUNCTION unsigned __sad(int a, int b, unsigned c) { return c + max(a, b) - min(a, b); }
BLASIFY_FUNCTION unsigned __usad(unsigned a, unsigned b, unsigned c) {
    return c + max(a, b) - min(a, b);
}
#define DOT(T, Byte) \
    BLASIFY_FUNCTION T __dp4a(T a, T b, T c) { \
        const Byte *x = (const Byte*)&a, *y = (const Byte*)&b; \
        return c + (T(x[0]) * T(y[0]) + T(x[1]) * T(y[1]) + T(x[2]) * T(y[2]) + T(x[3]) * T(y[3])); \
    }
DOT(int, signed char) DOT(unsigned, unsigned char)
#undef DOT
BLASIFY_FUNCTION int __popc(unsigned x) {
    x -= x >> 1 & 0x55555555;
    x = (x & 0x33333333) + (x >> 2 & 0x33333333);
    return ((x + (x >> 4)) & 0x0f0f0f0f) * 0x01010101 >> 24;
}
BLASIFY_FUNCTION int __popcll(unsigned long long x) { return __popc(x) + __popc(x >> 32); }
BLASIFY_FUNCTION int __ffs(int x) { return x ? __popc(x ^ (x - 1u)) : 0; }
BLASIFY_FUNCTION int __clz(int given) {
    unsigned x = given;
    x |= x >> 1, x |= x >> 2, x |= x >> 4, x |= x >> 8, x |= x >> 16;
    return __popc(~x);
}
BLASIFY_FUNCTION unsigned __brev(unsigned x) {
    x = (x >> 1 & 0x55555555) | (x & 0x55555555) << 1;
    x = (x >> 2 & 0x33333333) | (x & 0x33333333) << 2;
    x = (x >> 4 & 0x0f0f0f0f) | (x & 0x0f0f0f0f) << 4;
    x = (x >> 8 & 0x00ff00ff) | (x & 0x00ff00ff) << 8;
    return x >> 16 | x << 16;
}

#define ABSENT(name) \
    BLASIFY_REFUSE(float, name##f, "has no library counterpart; compute it outside the kernel") \
    BLASIFY_REFUSE(double, name, "has no library counterpart; compute it outside the kernel")
ABSENT(lgamma) ABSENT(tgamma) ABSENT(erfinv) ABSENT(erfcinv) ABSENT(erfcx) ABSENT(normcdfinv)
ABSENT(frexp) ABSENT(remainder) ABSENT(nextafter) ABSENT(logb) ABSENT(j0) ABSENT(j1) ABSENT(jn)
ABSENT(cyl_bessel_i0) ABSENT(cyl_bessel_i1)

#undef UNARY
#undef BINARY
#undef POWER
#undef EXTREME
#undef MIXED
#undef FOR_REAL
#undef COMPOSED
#undef FAST
#undef ROUNDED
#undef CONVERTED
#undef ABSENT
