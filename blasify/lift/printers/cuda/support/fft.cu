#include <cufft.h>
#include <list>
#include <memory>
#include <mutex>
#include <vector>
// A batch of dense transforms. Each call brings its own work area, so streams can share a plan.
class Fft {
 public:
  // This is cufftPlanMany, less the work area. The last 16 plans are kept, and any that a graph holds.
  int plan(cufftType type, std::vector<long long> key, long long batch, cudaStream_t stream) {
    static std::mutex lock;
    static auto &recent = *new Plans, &in_graphs = *new Plans;
    const int rank = int(key.size());
    if (batch <= 0) return BLASIFY_OK;
    for (long long length : key) if (length <= 0) return BLASIFY_OK;
    int device = 0;
    cudaStreamCaptureStatus capture;
    if (cudaGetDevice(&device) || cudaStreamIsCapturing(stream, &capture)) return BLASIFY_CUDA_ERROR;
    key.insert(key.end(), {batch, type, device});
    stream_ = stream;
    std::shared_ptr<Plan> dropped;  // it is destroyed once the lock is free
    std::lock_guard guard(lock);
    for (auto& plan : in_graphs) if (plan->key == key) return plan_ = plan, BLASIFY_OK;
    auto found = recent.begin();
    while (found != recent.end() && (*found)->key != key) ++found;
    if (found == recent.end()) {
      auto made = std::make_shared<Plan>();
      cufftResult error = cufftCreate(&made->handle);
      if (!error) made->key = key, error = cufftSetAutoAllocation(made->handle, 0);
      if (!error) error = cufftMakePlanMany64(made->handle, rank, key.data(), nullptr, 1, 0, nullptr, 1, 0,
                                              type, batch, &made->work_bytes);
      if (error) return cudaGetLastError(), error == CUFFT_ALLOC_FAILED   ? BLASIFY_NO_MEMORY
                                            : error == CUFFT_INVALID_SIZE ? BLASIFY_TOO_LARGE
                                                                          : BLASIFY_CUDA_ERROR;
      found = recent.insert(recent.begin(), made);
    }
    plan_ = *found;
    Plans& home = capture == cudaStreamCaptureStatusNone ? recent : in_graphs;
    home.splice(home.begin(), recent, found);
    if (recent.size() > 16) dropped = recent.back(), recent.pop_back();
    return BLASIFY_OK;
  }

  long long work_bytes() const { return plan_ ? plan_->work_bytes : 0; }
  char* work = nullptr;

  template <class Exec, class In, class Out, class... Direction>
  bool run(Exec exec, const In* in, Out* out, Direction... direction) const {
    if (!plan_) return false;
    std::lock_guard guard(plan_->lock);
    return cufftSetStream(plan_->handle, stream_) || (work_bytes() && cufftSetWorkArea(plan_->handle, work)) ||
           exec(plan_->handle, const_cast<In*>(in), out, direction...);
  }

 private:
  struct Plan {
    ~Plan() {  // Queued transforms may still read its tables.
      int device = 0;
      if (key.empty() || cudaGetDevice(&device) || cudaSetDevice(int(key.back()))) return;
      cudaDeviceSynchronize();
      cufftDestroy(handle);
      cudaSetDevice(device);
    }
    std::vector<long long> key;  // its lengths, batch, type and device
    cufftHandle handle = 0;
    size_t work_bytes = 0;
    std::mutex lock;
  };
  using Plans = std::list<std::shared_ptr<Plan>>;
  std::shared_ptr<Plan> plan_;
  cudaStream_t stream_ = nullptr;
};
