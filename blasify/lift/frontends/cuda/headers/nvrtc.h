// What NVRTC lacks of what a kernel may assume. Its own built-in functions do the rest.
#line 1 "blasify.h"
#define NDEBUG
#undef assert
#define assert(...) ((void)0)
#define BLASIFY_FUNCTION template <class = void>
#define BLASIFY_INFINITY __builtin_bit_cast(float, 0x7f800000)
#define BLASIFY_NAN __builtin_bit_cast(float, 0x7fc00000)
#define BLASIFY_FORWARD(name) \
    template <class... A> __device__ auto blasify_own_##name(A... a) -> decltype(name(a...)) { \
        return name(a...); \
    }
#define __shfl(...) __shfl_sync(__activemask(), __VA_ARGS__)
#define __shfl_up(...) __shfl_up_sync(__activemask(), __VA_ARGS__)
#define __shfl_down(...) __shfl_down_sync(__activemask(), __VA_ARGS__)
#define __shfl_xor(...) __shfl_xor_sync(__activemask(), __VA_ARGS__)
#define register

template <class T> using blasify_same = T;
__device__ inline bool blasify_is_first_thread() {
    return !(threadIdx.x | threadIdx.y | threadIdx.z | blockIdx.x | blockIdx.y | blockIdx.z);
}
