// The parts of std:: that kernels use. Clang and NVRTC both read this.
#define FUNCTION __device__ constexpr
namespace std {
using ::size_t, ::ptrdiff_t, ::int8_t, ::int16_t, ::int32_t, ::int64_t;
using ::uint8_t, ::uint16_t, ::uint32_t, ::uint64_t, ::intptr_t, ::uintptr_t;
#define BOTH(name) using ::name, ::name##f;
BOTH(sqrt) BOTH(cbrt) BOTH(fabs) BOTH(exp) BOTH(exp2) BOTH(expm1) BOTH(log) BOTH(log2) BOTH(log10)
BOTH(log1p) BOTH(sin) BOTH(cos) BOTH(tan) BOTH(asin) BOTH(acos) BOTH(atan) BOTH(sinh) BOTH(cosh)
BOTH(tanh) BOTH(asinh) BOTH(acosh) BOTH(atanh) BOTH(floor) BOTH(ceil) BOTH(trunc) BOTH(rint)
BOTH(nearbyint) BOTH(round) BOTH(lround) BOTH(lrint) BOTH(erf) BOTH(erfc) BOTH(pow) BOTH(atan2)
BOTH(hypot) BOTH(fmod) BOTH(fmin) BOTH(fmax) BOTH(copysign) BOTH(fma) BOTH(fdim) BOTH(ldexp)
BOTH(modf) BOTH(lgamma) BOTH(tgamma)
#undef BOTH
using ::abs, ::isnan, ::isinf, ::isfinite, ::signbit, ::printf;

// Unlike CUDA's, these keep their first argument when the other is NaN.
template <class T> FUNCTION T min(const T& a, const T& b) { return b < a ? b : a; }
template <class T> FUNCTION T max(const T& a, const T& b) { return a < b ? b : a; }
template <class T> FUNCTION T clamp(const T& x, const T& low, const T& high) {
    return x < low ? low : high < x ? high : x;
}
template <class T> FUNCTION void swap(T& a, T& b) { T first = a; a = b; b = first; }

template <class T, T v> struct integral_constant { static constexpr T value = v; };
typedef integral_constant<bool, true> true_type;
typedef integral_constant<bool, false> false_type;
template <class A, class B> struct is_same : false_type {};
template <class A> struct is_same<A, A> : true_type {};
template <class A, class B> constexpr bool is_same_v = is_same<A, B>::value;
template <bool, class T = void> struct enable_if {};
template <class T> struct enable_if<true, T> { typedef T type; };
template <bool c, class T = void> using enable_if_t = typename enable_if<c, T>::type;
template <bool, class A, class B> struct conditional { typedef A type; };
template <class A, class B> struct conditional<false, A, B> { typedef B type; };
template <bool c, class A, class B> using conditional_t = typename conditional<c, A, B>::type;
template <class T, class... Among>
constexpr bool blasify_is = (is_same_v<const T, const Among> || ...);
template <class T> constexpr bool is_floating_point_v = blasify_is<T, float, double>;
template <class T>
constexpr bool is_integral_v =
    blasify_is<T, bool, char, signed char, unsigned char, short, unsigned short, int, unsigned,
               long, unsigned long, long long, unsigned long long>;
template <class T> struct is_floating_point : integral_constant<bool, is_floating_point_v<T>> {};
template <class T> struct is_integral : integral_constant<bool, is_integral_v<T>> {};

template <class T = void> struct plus { FUNCTION T operator()(T a, T b) const { return a + b; } };
template <> struct plus<void> { template <class T> FUNCTION T operator()(T a, T b) const { return a + b; } };

template <class T> struct numeric_limits;
#define LIMITS(T, least, smallest, largest, step, infinite, not_a_number) \
    template <> struct numeric_limits<T> { \
        static constexpr bool has_infinity = is_floating_point_v<T>, is_integer = !has_infinity; \
        static FUNCTION T lowest() { return least; } \
        static FUNCTION T min() { return smallest; } \
        static FUNCTION T max() { return largest; } \
        static FUNCTION T epsilon() { return step; } \
        static FUNCTION T infinity() { return infinite; } \
        static FUNCTION T quiet_NaN() { return not_a_number; } \
    };
#define REAL(T, smallest, largest, step) \
    LIMITS(T, -largest, smallest, largest, step, BLASIFY_INFINITY, BLASIFY_NAN)
#define INTEGERS(T, largest) \
    LIMITS(signed T, -largest - 1, -largest - 1, largest, 0, 0, 0) \
    LIMITS(unsigned T, 0, 0, (unsigned T)-1, 0, 0, 0)
REAL(float, 0x1p-126f, 0x1.fffffep127f, 0x1p-23f)
REAL(double, 0x1p-1022, 0x1.fffffffffffffp1023, 0x1p-52)
INTEGERS(char, 0x7f) INTEGERS(short, 0x7fff) INTEGERS(int, 0x7fffffff)
INTEGERS(long, long(~0ul >> 1)) INTEGERS(long long, 0x7fffffffffffffff)
#undef LIMITS
#undef REAL
#undef INTEGERS
}
namespace cuda { namespace std { using namespace ::std; } }
#undef FUNCTION
