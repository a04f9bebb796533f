// CUDA's keywords and built-in variables, in plain C++.
#define __global__ __attribute__((annotate("global")))
#define __device__ __attribute__((annotate("device")))
#define __constant__ __attribute__((annotate("constant")))
// thread_local gives a variable static storage and, unlike static, goes with static and extern.
#define __shared__ __attribute__((annotate("shared"))) thread_local
#define __host__
#define __managed__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __restrict__
#define __restrict
#define __launch_bounds__(...)
#define __maxnreg__(...)
#define __align__(n) __attribute__((aligned(n)))
#define __builtin_assume(...) ((void)0)
#define __builtin_expect(value, expected) ((long)(value))

// Every function is a template, so that the user's own function of the same signature wins.
#define BLASIFY_FUNCTION template <class = void>
// A function that the lowering knows by its mark.
#define BLASIFY_MARK(text) __attribute__((annotate("blasify " text)))
#define BLASIFY_APPLY(name) BLASIFY_FUNCTION BLASIFY_MARK("apply " #name)
#define BLASIFY_REFUSE(result, name, reason) \
    template <class... A> BLASIFY_MARK("refuse " reason) result name(A...);

struct uint3 { unsigned x, y, z; };
struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
    constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
    constexpr operator uint3() const { return {x, y, z}; }
};
extern __attribute__((annotate("thread"))) const uint3 threadIdx, blockIdx;
extern __attribute__((annotate("thread"))) const dim3 blockDim, gridDim;
constexpr int warpSize = 32;
typedef decltype(sizeof 0) size_t;
typedef decltype((char*)0 - (char*)0) ptrdiff_t;

#define BLASIFY_CACHED(name) template <class T> T name(const T* from) { return *from; }
BLASIFY_CACHED(__ldg) BLASIFY_CACHED(__ldca) BLASIFY_CACHED(__ldcg) BLASIFY_CACHED(__ldcs)
BLASIFY_CACHED(__ldlu) BLASIFY_CACHED(__ldcv)
#define BLASIFY_STORED(name) \
    template <class T> void name(T* to, __typeof__(*to) value) { *to = value; }
BLASIFY_STORED(__stwb) BLASIFY_STORED(__stcg) BLASIFY_STORED(__stcs) BLASIFY_STORED(__stwt)

BLASIFY_REFUSE(int, printf, "has an effect that library calls do not; remove it")
BLASIFY_REFUSE(void*, malloc, "allocates memory; pass a buffer as a parameter")
BLASIFY_REFUSE(void, free, "frees memory; pass a buffer as a parameter")
BLASIFY_REFUSE(void*, memcpy, "is understood only between pointers whose types are known; cast them, or use a loop")
BLASIFY_REFUSE(void*, memset, "is understood only on an array of numbers; use a loop")
BLASIFY_REFUSE(long, clock, "differs from run to run; remove it")
BLASIFY_REFUSE(long long, clock64, "differs from run to run; remove it")
BLASIFY_REFUSE(void, __trap, "stops the kernel; check the arguments before the launch")
