// The overloads of <cmath> that NVRTC lacks: integers and mixed arguments are computed in double.
template <class> struct blasify_number;
#define NUMBER(T) template <> struct blasify_number<T> { typedef double type; };
#define INTEGERS(T) NUMBER(signed T) NUMBER(unsigned T)
NUMBER(bool) NUMBER(char) NUMBER(float) NUMBER(double)
INTEGERS(char) INTEGERS(short) INTEGERS(int) INTEGERS(long) INTEGERS(long long)
template <class T> using blasify_double = typename blasify_number<T>::type;

#define UNARY(name) \
    template <class T, class = blasify_double<T>> __device__ double name(T x) { \
        return name((double)x); \
    }
UNARY(sqrt) UNARY(rsqrt) UNARY(cbrt) UNARY(fabs) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log)
UNARY(log2) UNARY(log10) UNARY(log1p) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos)
UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(floor)
UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(nearbyint) UNARY(round) UNARY(erf) UNARY(erfc)
#define BINARY(name) \
    template <class A, class B, class = blasify_double<A>, class = blasify_double<B>> \
    __device__ auto name(A a, B b) { \
        if constexpr (!BLASIFY_HOST_MATH && sizeof(a + b + 0.f) == 4 && decltype(a + b)(0.5) != 0) \
            return name((float)a, (float)b); \
        else return name((double)a, (double)b); \
    }
#if BLASIFY_HOST_MATH
// NVRTC's pow(float, int) gives a float, and a host's gives a double.
__device__ inline float blasify_pow(float a, float b) { return powf(a, b); }
__device__ inline double blasify_pow(double a, double b) { return pow(a, b); }
#define pow blasify_pow
#endif
BINARY(pow) BINARY(atan2) BINARY(hypot) BINARY(fmod) BINARY(fmin) BINARY(fmax) BINARY(copysign)
#undef NUMBER
#undef INTEGERS
#undef UNARY
#undef BINARY
// Unlike NVRTC's variable, this can size an array.
#define warpSize 32
