// One complex<T> for thrust's, libcu++'s and CuPy's, which are laid out alike. Clang and NVRTC both
// read this.
namespace thrust {
template <class T> struct alignas(2 * sizeof(T)) complex {
    typedef T value_type;
    T re = 0, im = 0;
    complex() = default;
    __device__ constexpr complex(T re, T im = 0) : re(re), im(im) {}
    template <class U> __device__ constexpr complex(const complex<U>& z) : re(z.re), im(z.im) {}
    __device__ T real() const { return re; }
    __device__ T imag() const { return im; }
    __device__ void real(T value) { re = value; }
    __device__ void imag(T value) { im = value; }
#define UPDATE(op) \
    template <class U> __device__ complex& operator op##=(U z) { return *this = *this op z; }
    UPDATE(+) UPDATE(-) UPDATE(*) UPDATE(/)
#undef UPDATE
};

#define FUNCTION template <class T> __device__
FUNCTION T real(complex<T> z) { return z.re; }
FUNCTION T imag(complex<T> z) { return z.im; }
FUNCTION T norm(complex<T> z) { return z.re * z.re + z.im * z.im; }
FUNCTION T abs(complex<T> z) { return ::hypot(z.re, z.im); }
FUNCTION T arg(complex<T> z) { return ::atan2(z.im, z.re); }
FUNCTION complex<T> conj(complex<T> z) { return complex<T>(z.re, -z.im); }
FUNCTION complex<T> operator+(complex<T> z) { return z; }
FUNCTION complex<T> operator-(complex<T> z) { return complex<T>(-z.re, -z.im); }
FUNCTION complex<T> polar(T size, T angle = 0) {
    return complex<T>(size * ::cos(angle), size * ::sin(angle));
}
FUNCTION complex<T> exp(complex<T> z) { return polar(::exp(z.re), z.im); }
FUNCTION complex<T> log(complex<T> z) { return complex<T>(::log(abs(z)), arg(z)); }
FUNCTION complex<T> sqrt(complex<T> z) { return polar(::sqrt(abs(z)), arg(z) / 2); }
FUNCTION bool operator==(complex<T> a, complex<T> b) { return a.re == b.re && a.im == b.im; }
FUNCTION bool operator!=(complex<T> a, complex<T> b) { return !(a == b); }
#undef FUNCTION

template <class T> constexpr bool is_number = std::is_floating_point_v<T> || std::is_integral_v<T>;
// Mixed precisions give the wider one.
#define OPERATOR(op, Left, Right, ...) \
    template <class A, class B, class = std::enable_if_t<is_number<A> && is_number<B>>, \
              class T = decltype(A() + B())> \
    __device__ complex<T> operator op(Left a, Right b) { return complex<T>(__VA_ARGS__); }
OPERATOR(+, complex<A>, complex<B>, a.re + b.re, a.im + b.im)
OPERATOR(+, complex<A>, B, a.re + b, a.im)
OPERATOR(+, A, complex<B>, a + b.re, b.im)
OPERATOR(-, complex<A>, complex<B>, a.re - b.re, a.im - b.im)
OPERATOR(-, complex<A>, B, a.re - b, a.im)
OPERATOR(-, A, complex<B>, a - b.re, -b.im)
OPERATOR(*, complex<A>, complex<B>, a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re)
OPERATOR(*, complex<A>, B, a.re * b, a.im * b)
OPERATOR(*, A, complex<B>, a * b.re, a * b.im)
OPERATOR(/, complex<A>, B, a.re / b, a.im / b)
#undef OPERATOR
template <class A, class B, class T = decltype(A() + B())>
__device__ complex<T> operator/(complex<A> a, complex<B> b) {
    T scale = ::fabs(b.re) + ::fabs(b.im);
    return a / scale * conj(b / scale) / norm(b / scale);
}
template <class T>
__device__ complex<T> operator/(typename complex<T>::value_type a, complex<T> b) {
    return complex<T>(a) / b;
}
}
namespace std {
using thrust::complex, thrust::real, thrust::imag, thrust::norm, thrust::abs, thrust::arg;
using thrust::conj, thrust::polar, thrust::exp, thrust::log, thrust::sqrt;
}
using thrust::complex;
