#include <algorithm>
#include <cstring>
#include <initializer_list>
#include <map>
#include <mutex>
// Temporary arrays, in one block that is taken and given back in the stream's order.
class Workspace {
 public:
  struct Part {
    template <class T> Part(T*& array, long long count)
        : array(&array), bytes(std::clamp(count, 0LL, 1LL << 50) * sizeof(T)) {}
    size_t padded() const { return (bytes + 255) / 256 * 256; }
    void* array;
    size_t bytes;
  };
  explicit Workspace(cudaStream_t stream) : stream_(stream) {}
  Workspace(const Workspace&) = delete;
  ~Workspace() { if (block_) cudaFreeAsync(block_, stream_); }

  int allocate(std::initializer_list<Part> parts) {
    size_t bytes = 0;
    for (const Part& part : parts) bytes += part.padded();
    cudaMemPool_t pool = nullptr;
    cudaError_t error = bytes ? get_pool(pool) : cudaSuccess;
    if (bytes && !error) error = cudaMallocFromPoolAsync(&block_, bytes, pool, stream_);
    if (error) {
      block_ = nullptr;
      cudaGetLastError();
      return error == cudaErrorMemoryAllocation ? BLASIFY_NO_MEMORY : BLASIFY_CUDA_ERROR;
    }
    char* next = static_cast<char*>(block_);
    for (const Part& part : parts) std::memcpy(part.array, &next, sizeof next), next += part.padded();
    return BLASIFY_OK;
  }

 private:
  // The default pool frees its memory at each wait. This one keeps up to an eighth of the card's.
  static cudaError_t get_pool(cudaMemPool_t& pool) {
    static std::mutex lock;
    static auto& pools = *new std::map<int, cudaMemPool_t>;
    cudaMemPoolProps where = {};
    where.allocType = cudaMemAllocationTypePinned;
    where.location.type = cudaMemLocationTypeDevice;
    if (cudaError_t error = cudaGetDevice(&where.location.id)) return error;
    std::lock_guard guard(lock);
    if ((pool = pools[where.location.id])) return cudaSuccess;
    size_t unused = 0, total = 0;
    if (cudaError_t error = cudaMemGetInfo(&unused, &total)) return error;
    if (cudaError_t error = cudaMemPoolCreate(&pool, &where)) return error;
    unsigned long long kept = total / 8;
    return cudaMemPoolSetAttribute(pools[where.location.id] = pool, cudaMemPoolAttrReleaseThreshold, &kept);
  }
  cudaStream_t stream_;
  void* block_ = nullptr;
};
