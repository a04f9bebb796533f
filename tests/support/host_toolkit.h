// With this, g++ compiles a printed C++ file, and host_toolkit.cpp runs it. See toolkit.py.

#include <cuComplex.h>
#include <cublas_v2.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <cufft.h>
#include <math.h>

#include <bits/stdc++.h>

#undef __shared__
#define __shared__ static
#define __launch_bounds__(...)
using std::isfinite, std::isinf, std::isnan, std::signbit;

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;
void __syncthreads();
int __shfl_sync(unsigned, int value, int lane);
cudaError_t run_grid(dim3 grid, dim3 block, const std::function<void()>& thread);

inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline double __dmul_rn(double a, double b) { return a * b; }
#define sinpi(x) sin(M_PI * (x))
#define cospi(x) cos(M_PI * (x))
#define sinpif(x) float(sinpi(x))
#define cospif(x) float(cospi(x))

template <class... P, class... A>
cudaError_t launch_typed(const cudaLaunchConfig_t* config, void (*kernel)(P...), A... arguments) {
  return run_grid(config->gridDim, config->blockDim, [&] { kernel(arguments...); });
}
template <class P> P passed(void* place) {
  if constexpr (std::is_reference_v<P>) return **(std::remove_reference_t<P>**)place;
  else return *(P*)place;
}
template <class... P, size_t... N> void unpack(void (*kernel)(P...), void** places, std::index_sequence<N...>) {
  kernel(passed<P>(places[N])...);
}
template <class... P>
cudaError_t launch_packed(void (*kernel)(P...), dim3 grid, dim3 block, void** places, size_t, cudaStream_t) {
  return run_grid(grid, block, [&] { unpack(kernel, places, std::index_sequence_for<P...>()); });
}
#define cudaLaunchKernelEx launch_typed
#define cudaLaunchKernel launch_packed
#define cudaFuncSetAttribute(...) void()
#define cudaGetSymbolAddress(place, variable) (*(place) = (void*)&(variable), 0)
