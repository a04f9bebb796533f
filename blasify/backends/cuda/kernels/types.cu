// Element types, conversions between them, vector accesses and index arithmetic.

typedef signed char int8;
typedef unsigned char uint8;
typedef short int16;
typedef unsigned short uint16;
typedef int int32;
typedef unsigned uint32;
typedef long long int64;
typedef unsigned long long uint64;
typedef float float32;
typedef double float64;

// The half types are for storage. Their values are held and computed as float.
struct float16 { uint16 bits; };
struct bfloat16 { uint16 bits; };

template <class T> struct alignas(2 * sizeof(T)) Complex { T real, imag; };
typedef Complex<float> complex64;
typedef Complex<double> complex128;

template <class T, bool SWAP, bool CONJUGATE> struct alignas(2 * sizeof(T)) Pair { T first, second; };

#define FUNCTION __device__ __forceinline__

template <class T> FUNCTION T held(T x) { return x; }
FUNCTION float held(float16 x) { return float16_to_float(x.bits); }
FUNCTION float held(bfloat16 x) { return __uint_as_float(uint32(x.bits) << 16); }
// A GPU converts short integers at an eighth of the rate at which it adds. So the integer, made
// positive, becomes the low bits of the float 2^23, and a subtraction does the rest, exactly.
template <class T, bool SWAP, bool CONJUGATE> FUNCTION complex64 held(Pair<T, SWAP, CONJUGATE> x) {
  complex64 z;
  if constexpr (sizeof(T) < 4) {
    constexpr uint32 BITS = 8 * sizeof(T), BIAS = T(-1) < 0 ? 1u << BITS - 1 : 0, TWO_TO_23 = 0x4b000000;
    uint32 both = 0;
    memcpy(&both, &x, sizeof(x));
    both ^= BIAS | BIAS << BITS;
    z = {__uint_as_float(__byte_perm(both, TWO_TO_23, BITS == 8 ? 0x7650 : 0x7610)) - float(0x800000 + BIAS),
         __uint_as_float(__byte_perm(both, TWO_TO_23, BITS == 8 ? 0x7651 : 0x7632)) - float(0x800000 + BIAS)};
  } else {
    z = {float(x.first), float(x.second)};
  }
  if (SWAP) z = {z.imag, z.real};
  return {z.real, CONJUGATE ? -z.imag : z.imag};
}
FUNCTION complex128 held(Pair<double, false, true> x) { return {x.first, -x.second}; }

template <class To> struct Convert {
  template <class From> static FUNCTION To from(From x) { return To(x); }
  template <class T> static FUNCTION To from(Complex<T> x) { return from(x.real); }
};
// Through a wider integer, so that a float out of range wraps as it does on the host.
#define CONVERT_THROUGH(To, Wide)                                                      \
  template <> struct Convert<To> {                                                     \
    template <class From> static FUNCTION To from(From x) { return To(Wide(x)); }      \
    template <class T> static FUNCTION To from(Complex<T> x) { return from(x.real); }  \
  };
CONVERT_THROUGH(int8, int32)
CONVERT_THROUGH(uint8, int32)
CONVERT_THROUGH(int16, int32)
CONVERT_THROUGH(uint16, int32)
CONVERT_THROUGH(uint32, int64)
template <> struct Convert<bool> {
  template <class From> static FUNCTION bool from(From x) { return x != 0; }
  template <class T> static FUNCTION bool from(Complex<T> x) { return x.real != 0 || x.imag != 0; }
};
template <class R> struct Convert<Complex<R>> {
  template <class From> static FUNCTION Complex<R> from(From x) { return {R(x), R(0)}; }
  template <class T> static FUNCTION Complex<R> from(Complex<T> x) { return {R(x.real), R(x.imag)}; }
};
template <> struct Convert<float16> {
  template <class From> static FUNCTION float16 from(From x) { return {float_to_float16(float(x))}; }
  static FUNCTION float16 from(double x) { return {double_to_float16(x)}; }
  template <class T> static FUNCTION float16 from(Complex<T> x) { return from(x.real); }
};
template <> struct Convert<bfloat16> {
  template <class From> static FUNCTION bfloat16 from(From x) { return {float_to_bfloat16(float(x))}; }
  template <class T> static FUNCTION bfloat16 from(Complex<T> x) { return from(x.real); }
};
template <class To, class From> FUNCTION To convert(From x) { return Convert<To>::from(held(x)); }

template <class T, int N> struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Vector { T at[N]; };

template <int BYTES> struct Word;
template <> struct Word<1> { typedef uint8 type; };
template <> struct Word<2> { typedef uint16 type; };
template <> struct Word<4> { typedef uint32 type; };
template <> struct Word<8> { typedef uint2 type; };
template <> struct Word<16> { typedef uint4 type; };

// One instruction, whatever T is. STREAM tells the caches that the data will not be read again.
template <bool STREAM, class T> FUNCTION T read(const T* address) {
  typedef typename Word<sizeof(T)>::type word_t;
  const word_t* source = reinterpret_cast<const word_t*>(address);
  const word_t word = STREAM ? __ldcs(source) : *source;
  T value;
  memcpy(&value, &word, sizeof(T));
  return value;
}

template <class T> FUNCTION void write(T* address, T value) {
  typename Word<sizeof(T)>::type word;
  memcpy(&word, &value, sizeof(T));
  *reinterpret_cast<decltype(word)*>(address) = word;
}

// How N neighbouring elements are loaded. A positive value is the number of elements by which
// they lie past an aligned vector.
enum Access { ALIGNED = 0, STREAMED = -1, BROADCAST = -2, STRIDED = -3, STAGED = -4, WRAPPED = -5 };

template <int ACCESS, int N, class T> FUNCTION Vector<T, N> fetch(const T* first, offset_t step) {
  Vector<T, N> result;
  if constexpr (ACCESS == ALIGNED || ACCESS == STREAMED) {
    result = read<ACCESS == STREAMED>(reinterpret_cast<const Vector<T, N>*>(first));
  } else if constexpr (ACCESS > 0 && N > 1) {
    const Vector<T, N>* aligned = reinterpret_cast<const Vector<T, N>*>(first - ACCESS);
    const Vector<T, N> low = read<false>(aligned), high = read<false>(aligned + 1);
#pragma unroll
    for (int i = 0; i < N; ++i) result.at[i] = (i + ACCESS < N ? low : high).at[(i + ACCESS) % N];
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) result.at[i] = read<false>(ACCESS == BROADCAST ? first : first + i * step);
  }
  return result;
}

#define ARRAY(T, number) (reinterpret_cast<T*>(p.address##number + p.offset##number))

// Stands for a pointer into an array whose elements are their own offsets.
template <class T> struct Iota {
  offset_t at;
  FUNCTION Iota operator+(offset_t step) const { return {offset_t(index_t(at) + step)}; }
};

// Stands for a pointer to element `at` of an array of `count`, with zeros before and after it.
template <class T> struct Padded {
  const T* array;
  index_t count;
  offset_t at;
  FUNCTION Padded operator+(offset_t step) const { return {array, count, offset_t(index_t(at) + step)}; }
  FUNCTION bool has(offset_t step) const { return index_t(at) + step < count; }
};

template <int ACCESS> FUNCTION offset_t pitch(offset_t step) { return ACCESS == STRIDED ? step : ACCESS != BROADCAST; }

// Whether `fetch` may take the `unguarded` form of a pointer.
template <int ACCESS, int N, class Pointer> FUNCTION bool inside(Pointer, offset_t) { return true; }
template <int ACCESS, int N, class T> FUNCTION bool inside(Padded<T> first, offset_t step) {
  if constexpr (ACCESS > 0) return first.has(-ACCESS) & first.has(2 * N - 1 - ACCESS);
  else return first.has(0) & first.has((N - 1) * pitch<ACCESS>(step));
}
template <class Pointer> FUNCTION Pointer unguarded(Pointer first) { return first; }
template <class T> FUNCTION const T* unguarded(Padded<T> first) { return first.array + first.at; }

template <int ACCESS, int N, class T> FUNCTION Vector<T, N> fetch(Iota<T> first, offset_t step) {
  Vector<T, N> result;
#pragma unroll
  for (int i = 0; i < N; ++i) result.at[i] = (first + i * pitch<ACCESS>(step)).at;
  return result;
}

template <int ACCESS, int N, class T> FUNCTION Vector<T, N> fetch(Padded<T> first, offset_t step) {
  if (N > 1 && inside<ACCESS, N>(first, step)) return fetch<ACCESS, N>(unguarded(first), step);
  Vector<T, N> result;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const Padded<T> element = first + i * pitch<ACCESS>(step);
    result.at[i] = element.has(0) ? read<false>(unguarded(element)) : T{};
  }
  return result;
}

template <int N, class T> FUNCTION void store(T* first, Vector<T, N> values) {
  write(reinterpret_cast<Vector<T, N>*>(first), values);
}

FUNCTION uint32 multiply_high(uint32 a, uint32 b) { return __umulhi(a, b); }
FUNCTION uint64 multiply_high(uint64 a, uint64 b) { return __umul64hi(a, b); }

// Division by a run-time constant, as a multiplication and a shift.
struct Divisor {
  index_t value, multiplier, shift;
  FUNCTION index_t quotient(index_t n) const { return (multiply_high(n, multiplier) + n) >> shift; }
  // Returns the remainder, and leaves the quotient in n.
  FUNCTION index_t take(index_t& n) const {
    const index_t whole = n;
    n = quotient(n);
    return whole - n * value;
  }
};

// One element offset for each of COUNT arrays.
template <int COUNT> struct Offsets {
  offset_t of[COUNT];
  FUNCTION Offsets operator+(const Offsets& other) const {
    Offsets sum;
#pragma unroll
    for (int i = 0; i < COUNT; ++i) sum.of[i] = of[i] + other.of[i];
    return sum;
  }
};

// Axes, fastest first, that are walked as one flat index.
template <int RANK, int COUNT> struct Axes {
  index_t size;
  Divisor extent[RANK];
  Offsets<COUNT> stride[RANK];

  FUNCTION Offsets<COUNT> at(index_t index) const {
    Offsets<COUNT> offsets = {};
#pragma unroll
    for (int axis = 0; axis < RANK; ++axis) {
      const index_t position = axis + 1 < RANK ? extent[axis].take(index) : index;
#pragma unroll
      for (int i = 0; i < COUNT; ++i) offsets.of[i] += offset_t(position * index_t(stride[axis].of[i]));
    }
    return offsets;
  }
};
