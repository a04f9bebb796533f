// Stands in for CUDA when a generated kernel is compiled for the host. See emulator.py.

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
#define DYNAMIC_SHARED(name) char* const name = cluster_address(nullptr, blockIdx.x % CLUSTER)
#define CLUSTER_OF(blocks)
#define cluster_wait __syncthreads
#define cluster_arrive() (void)0
#define mailbox_open(mailbox) (void)(*(long*)(mailbox) = 0)
#define mailbox_expect(mailbox, bytes) (void)0
#define mailbox_wait(mailbox, round) __syncthreads()
#define mailbox_send(mailbox, rank, base, offset, word) \
  *(unsigned long long*)(cluster_address(0, rank) + ((char*)(base) - shared) + (offset)) = word
#define memcpy __builtin_memcpy

struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct Index { unsigned x, y; };

#define ONE(name) float name##f(float); double name(double);
#define TWO(name) float name##f(float, float); double name(double, double);
extern "C" {
extern Index threadIdx, blockIdx, blockDim, gridDim;
char* cluster_address(char*, int rank);
void __syncthreads();
int __shfl_xor_sync(unsigned, int value, int mask);
int __shfl_up_sync(unsigned, int value, unsigned lanes);
int __shfl_sync(unsigned, int value, int lane);
inline void __syncwarp() { __shfl_sync(0xffffffff, 0, 0); }
void emulated_fft(void* points, int size, int per_thread, bool is_double);
ONE(fabs) ONE(sqrt) ONE(cbrt) ONE(ceil) ONE(floor) ONE(trunc) ONE(rint) ONE(exp) ONE(exp2)
ONE(expm1) ONE(erf) ONE(erfc) ONE(log) ONE(log2) ONE(log10) ONE(log1p) ONE(sin) ONE(cos) ONE(tan)
ONE(asin) ONE(acos) ONE(atan) ONE(sinh) ONE(cosh) ONE(tanh) ONE(asinh) ONE(acosh) ONE(atanh)
TWO(fmax) TWO(fmin) TWO(fmod) TWO(pow) TWO(atan2) TWO(hypot) TWO(copysign)
float frexpf(float, int*), ldexpf(float, int);
double frexp(double, int*), ldexp(double, int);
void sincosf(float, float*, float*), sincos(double, double*, double*);
float fmaf(float, float, float);
double fma(double, double, double);
}

template <class T> T __ldcs(const T* address) { return *address; }
template <class T> void __stwb(T* address, T value) { *address = value; }
inline void __nanosleep(unsigned) { __builtin_trap(); }  // blocks run in turn, so a wait would never end
inline char prefetch_to_l2(const void* address) { return *static_cast<const char*>(address); }
template <class T> T atomicAdd(T* address, T value) { return (*address += value) - value; }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
  const unsigned long long bytes = (unsigned long long)high << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (picks >> 4 * i & 7) & 255) << 8 * i;
  return result;
}
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}
#define ROUNDED(T, letter)                                 \
  inline T __##letter##add_rn(T a, T b) { return a + b; }  \
  inline T __##letter##sub_rn(T a, T b) { return a - b; }  \
  inline T __##letter##mul_rn(T a, T b) { return a * b; }
ROUNDED(float, f)
ROUNDED(double, d)
template <class T> void sincospi(T x, T* sine, T* cosine) {
  *sine = sin(3.141592653589793 * x);
  *cosine = cos(3.141592653589793 * x);
}
#define sincospif sincospi

inline float float16_to_float(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short double_to_float16(double x) { return __builtin_bit_cast(unsigned short, _Float16(x)); }
inline unsigned short float_to_float16(float x) { return double_to_float16(x); }
inline unsigned short float_to_bfloat16(float x) {
  const unsigned bits = __builtin_bit_cast(unsigned, x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
