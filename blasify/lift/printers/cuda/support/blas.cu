#include <cublas_v2.h>
#include <map>
#include <mutex>
// A thread has one handle for each device, and leaves them to the next thread when it ends.
inline int get_handle(cublasHandle_t& handle, cudaStream_t stream) {
  static std::mutex lock;
  static auto& spare = *new std::multimap<int, cublasHandle_t>;
  thread_local struct Own : std::map<int, cublasHandle_t> {
    ~Own() { std::lock_guard guard(lock); spare.insert(begin(), end()); }
  } own;
  int device = 0;
  if (cudaGetDevice(&device)) return BLASIFY_CUDA_ERROR;
  if (!(handle = own[device])) {
    std::lock_guard guard(lock);
    if (auto old = spare.extract(device)) handle = old.mapped();
    else if (cublasCreate(&handle)) return cudaGetLastError(), BLASIFY_NO_MEMORY;
  }
  return cublasSetStream(own[device] = handle, stream) ? BLASIFY_CUDA_ERROR : BLASIFY_OK;
}
