// Follows a printed GEMM or DFT, and times its calls on the host beside the library call that it makes.
#include <algorithm>
#include <chrono>

// Gives the least mean over some bursts, each short enough that no queue fills.
template <class F> static double seconds_for(F call) {
  double least = 1;
  for (int burst = 0; burst < 50; burst++) {
    cudaDeviceSynchronize();
    const auto start = std::chrono::steady_clock::now();
    for (int count = 0; count < 100; count++) call();
    least = std::min(least, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / 100);
  }
  return least;
}

#ifdef CUFFT_FORWARD
extern "C" int host_time(float2* x, float2* y, float2*, int n, double* seconds) {
  cufftHandle plan;
  int error = cufftPlan1d(&plan, n, CUFFT_C2C, 1);
  seconds[0] = seconds_for([&] { error |= dft_blasify(x, y, n, nullptr); });
  seconds[1] = seconds_for([&] { error |= cufftExecC2C(plan, x, y, CUFFT_FORWARD); });
  return cudaDeviceSynchronize() | cufftDestroy(plan) | error;
}
#else
extern "C" int host_time(float* a, float* b, float* c, int n, double* seconds) {
  const float one = 1, zero = 0;
  cublasHandle_t handle;
  int error = cublasCreate(&handle);
  seconds[0] = seconds_for([&] { error |= gemm_blasify(a, b, c, n, nullptr); });
  seconds[1] = seconds_for([&] { error |= cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &one, b, n, a, n, &zero, c, n); });
  return cudaDeviceSynchronize() | cublasDestroy(handle) | error;
}
#endif
