// triple_loop_blasify replaces triple_loop<<<dim3(1), dim3(1)>>>, for any sizes that pass its tests. At sz1 = 256,
// sz2 = 128, sz3 = 256, sz4 = 128:
//   triple_loop.cu, line 8, for i < 128, j < 256:
//     t1 = sum(A[256 * i + j + 32768 * k] * B[j + 256 * k] for k < 256)
//     D[256 * i + j] = where(t1 < 0.0, t1 * C[0], t1)
// It tests that sz1 >= 0, sz2 >= 0, sz3 >= 0, sz4 >= 0, sz1 * sz3 * sz4 + sz1 * sz2 - sz1 * sz4 <= 2^31, sz1 * sz3 <=
// 2^31, sz1 * sz2 <= 2^31. The arrays must hold float A[max(0, sz1 * sz3 * sz4 + sz1 * sz2 - sz1 * sz4)], float B[sz1
// * sz3], float C[1], float D[sz1 * sz2]; what it writes overlaps no other.
// One pass over memory beats cuBLAS here, which would need a copy in another order or has no operand to reuse. For
// the cuBLAS form, print this file with --route cublas.
// It returns 0 or an error, which comes before any write unless it is CUDA_ERROR. What may differ: the order of a
// sum, and where a multiply and an add round once.
// Build: nvcc -std=c++17 -c triple_loop_blasify.cu
// Test:  nvcc -std=c++17 -DBLASIFY_TEST triple_loop_blasify.cu && ./a.out
#include <algorithm>
#include <cstring>
#include <cuda_runtime.h>
#include <initializer_list>
#include <map>
#include <mutex>
namespace blasify_triple_loop {
enum { BLASIFY_OK, BLASIFY_PRECONDITION, BLASIFY_TOO_LARGE, BLASIFY_NO_MEMORY, BLASIFY_CUDA_ERROR };
inline bool overlaps(const void* x, size_t x_bytes, const void* y, size_t y_bytes) {
  return x_bytes && y_bytes && (size_t(y) - size_t(x) < x_bytes || size_t(x) - size_t(y) < y_bytes);
}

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

constexpr int THREADS = 256;  // of every block

template <int RANK> struct Index { long long at[RANK]; };
template <int RANK> using Shape = const long long (&)[RANK];

template <class F, int RANK, class... Given>
__device__ __forceinline__ auto call_at(F f, const Index<RANK>& index, Given... given) {
  if constexpr (sizeof...(Given) == RANK) return f(given...);
  else return call_at(f, index, given..., index.at[sizeof...(Given)]);
}

// A nest of loops as one flat index, with the last axis fastest.
template <int RANK> struct Axes {
  explicit Axes(Shape<RANK> shape) { for (int axis = 0; axis < RANK; axis++) resize(axis, shape[axis]); }
  void resize(int axis, long long n) {
    extent[axis] = n = n > 0 ? n : 0, count = 1, shift[axis] = 0;
    for (long long each : extent) count *= each;
    while (axis && shift[axis] < 31 && 1LL << shift[axis] < n) shift[axis]++;
    if (axis && n && !(n >> 31)) magic[axis] = unsigned((((1ULL << shift[axis]) - n) << 32) / n + 1);
  }
  // Below 2^31, a multiplication and a shift do the work of a division.
  template <bool NARROW> __device__ __forceinline__ Index<RANK> split(long long flat) const {
    Index<RANK> index;
#pragma unroll
    for (int axis = RANK - 1; axis > 0; axis--) {
      const unsigned low = unsigned(flat), rest = (__umulhi(low, magic[axis]) + low) >> shift[axis];
      index.at[axis] = NARROW ? low - rest * unsigned(extent[axis]) : flat % extent[axis];
      flat = NARROW ? rest : flat / extent[axis];
    }
    index.at[0] = flat;
    return index;
  }
  __device__ __forceinline__ bool is_narrow() const { return RANK == 1 || !(count >> 31); }
  __device__ __forceinline__ Index<RANK> at(long long flat) const {
    return is_narrow() ? split<true>(flat) : split<false>(flat);
  }
  long long extent[RANK] = {}, count = 0;
  unsigned magic[RANK] = {}, shift[RANK] = {};
};

// Launches a kernel for each stage of its loops, and says whether that failed.
template <class Kernel, class Loops, class... Arguments>
bool launch(Kernel kernel, Loops loops, cudaStream_t stream, Arguments... arguments) {
  do {
    const cudaLaunchConfig_t config = {loops.grid(), dim3(THREADS), 0, stream, nullptr, 0};
    if (config.gridDim.x && cudaLaunchKernelEx(&config, kernel, loops, arguments...)) return true;
  } while (loops.next_stage());
  return false;
}

// Gives the `value` of another lane of the warp, whatever its type.
template <class T> __device__ __forceinline__ T from_lane(T value, int lane) {
  int words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (int& word : words) word = __shfl_sync(0xffffffff, word, lane);
  memcpy(&value, words, sizeof(T));
  return value;
}

__device__ inline void* shared_values() {
  __shared__ double2 values[THREADS];
  return values;
}

// Reductions, with a row of terms for each result. Several lanes share a row: neighbouring threads
// if the terms are CONTIGUOUS. Where rows are too few to fill the card, each is cut into parts, and
// the kernel is launched once for each round of its reductions and once more for its stores.
template <int KEPT, int SUMMED, bool CONTIGUOUS> struct Rows {
  Rows(Shape<KEPT> kept, Shape<SUMMED> summed, int rounds, int totals, bool stores_terms)
      : rows(kept), terms(summed), rounds(rounds), stores_terms(stores_terms) {
    const auto is_worthwhile = [&](int lanes) {
      if (CONTIGUOUS) return terms.count >= lanes * (lanes <= 8 ? 4 : 16);
      return terms.count >= lanes * 8 && rows.count * lanes <= (lanes <= 8 ? 1 << 18 : THREADS);
    };
    while (1 << lane_bits < THREADS && is_worthwhile(2 << lane_bits)) lane_bits++;
    blocks = ((rows.count << lane_bits) + THREADS - 1) / THREADS;
    const long long most = terms.count >> lane_bits >> 4, wanted = 1024 / (blocks ? blocks : 1024);
    if (wanted > 2 && most > 2) parts = int(wanted < most ? wanted : most);
    share = ((terms.count + parts - 1) / parts + THREADS - 1) / THREADS * THREADS;
    if (!CONTIGUOUS) share = (terms.count + parts - 1) / parts;
    partial_bytes = parts > 1 ? totals * 16 * parts * rows.count : 0;
  }
  dim3 grid() const { return dim3(unsigned(blocks), stage < rounds || stores_terms ? parts : 1); }
  bool next_stage() { return parts > 1 && stage++ < rounds; }

  struct Row {
    // Calls `f` for this thread's terms, unless an earlier launch has made this round.
    template <class F> __device__ __forceinline__ void each(F f) const {
      if (!exists || (all.parts > 1 && round != all.stage)) return;
      const long long step = 1 << all.lane_bits, first = blockIdx.y * all.share;
      const long long end = first + all.share < all.terms.count ? first + all.share : all.terms.count;
      long long term = first + lane;
      for (; all.terms.is_narrow() && term + 7 * step < end; term += 8 * step) {
#pragma unroll
        for (int u = 0; u < 8; u++) call_at(f, all.terms.template split<true>(term + u * step));
      }
#pragma unroll 1
      for (; term < end; term += step) call_at(f, all.terms.at(term));
    }
    // Gives each lane the row's total. The order of the terms is fixed, so results repeat exactly.
    template <class T, class F> __device__ __forceinline__ T total(T value, F combine) {
      const long long count = all.rows.count, place = slot++ * 16 * all.parts * count;
      if (all.parts > 1 && round < all.stage)
        for (int part = lane; part < all.parts; part += 1 << all.lane_bits)
          value = combine(value, reinterpret_cast<T*>(all.partials + place)[part * count + number]);
      const unsigned low = CONTIGUOUS ? 1 : THREADS >> all.lane_bits, high = low << all.lane_bits;
      for (unsigned bit = low; bit < high && bit < 32; bit *= 2)
        value = combine(value, from_lane(value, threadIdx.x % 32 ^ bit));
      if (const unsigned step = low > 32 ? low : 32; high > step) {
        T* const values = static_cast<T*>(shared_values());
        values[threadIdx.x] = value;
        __syncthreads();
        const unsigned first = threadIdx.x & ~(high - step);
        value = values[first];
        for (unsigned other = step; other < high; other += step) value = combine(value, values[first + other]);
        __syncthreads();
      }
      if (all.parts > 1 && round == all.stage && exists && lane == 0)
        reinterpret_cast<T*>(all.partials + place)[blockIdx.y * count + number] = value;
      return value;
    }
    // Ends a round, and says whether its totals are whole only in the next launch.
    __device__ __forceinline__ bool must_wait() { return all.parts > 1 && round++ == all.stage; }
    __device__ __forceinline__ bool is_first() const { return exists && lane == 0 && blockIdx.y == 0; }

    const Rows& all;
    Index<KEPT> index;
    long long number;
    int lane, round, slot;
    bool exists;
  };
  __device__ __forceinline__ Row mine() const {
    const unsigned thread = threadIdx.x, across = THREADS >> lane_bits;
    const int lane = CONTIGUOUS ? thread & ((1 << lane_bits) - 1) : thread >> (8 - lane_bits);
    const long long own = blockIdx.x * (long long)across + (CONTIGUOUS ? thread >> lane_bits : thread & (across - 1));
    const long long number = own < rows.count ? own : 0;
    return {*this, rows.at(number), number, lane, 0, 0, own < rows.count};
  }

  Axes<KEPT> rows;
  Axes<SUMMED> terms;
  long long blocks, share, partial_bytes;
  char* partials = nullptr;
  int rounds, lane_bits = 0, parts = 1, stage = 0;
  bool stores_terms;
};

__global__ void store_D(Rows<2, 1, false> loops, const float* __restrict__ A, const float* __restrict__ B,
    const float* __restrict__ C, float* __restrict__ D, long long sz1, long long sz4) {
  auto row = loops.mine();
  [[maybe_unused]] const long long i = row.index.at[0], j = row.index.at[1];
  float sum = 0.0f;
  row.each([&](long long k) { sum += A[i * sz1 + j + k * (sz1 * sz4)] * B[j + k * sz1]; });
  sum = row.total(sum, [](float a, float b) -> float { return a + b; });
  if (row.must_wait()) return;
  if (!row.is_first()) return;
  D[i * sz1 + j] = sum < 0.0f ? sum * C[0] : sum;
}

inline int run(const float* A, const float* B, const float* C, float* D, long long sz1, long long sz2, long long sz3,
    long long sz4, cudaStream_t stream) {
  if ((sz1 + 1.0) * (sz2 + 1.0) > 0x1p60 || (sz1 + 1.0) * (sz3 + 1.0) * (sz4 + 1.0) > 0x1p60) return BLASIFY_TOO_LARGE;
  if (!(sz1 >= 0 && sz2 >= 0 && sz3 >= 0 && sz4 >= 0 && sz1 * sz3 * sz4 + sz1 * sz2 - sz1 * sz4 <= (1LL << 31) &&
      sz1 * sz3 <= (1LL << 31) && sz1 * sz2 <= (1LL << 31))) return BLASIFY_PRECONDITION;
  const long long A_size = std::max<long long>({0, sz1 * sz3 * sz4 + sz1 * sz2 - sz1 * sz4}), B_size = sz1 * sz3,
      C_size = 1, D_size = sz1 * sz2;
  if (overlaps(A, 4 * A_size, D, 4 * D_size) || overlaps(B, 4 * B_size, D, 4 * D_size) ||
      overlaps(C, 4 * C_size, D, 4 * D_size)) return BLASIFY_PRECONDITION;
  Rows<2, 1, false> rows({sz2, sz1}, {sz3}, 1, 1, false);
  Workspace workspace(stream);
  if (int error = workspace.allocate({{rows.partials, rows.partial_bytes}})) return error;
  if (launch(store_D, rows, stream, A, B, C, D, sz1, sz4)) return BLASIFY_CUDA_ERROR;
  return BLASIFY_OK;
}
}  // namespace blasify_triple_loop

extern "C" int triple_loop_blasify(const float* A, const float* B, const float* C, float* D, int sz1, int sz2,
    int sz3, int sz4, cudaStream_t stream) {
  return blasify_triple_loop::run(A, B, C, D, sz1, sz2, sz3, sz4, stream);
}
#ifdef BLASIFY_TEST
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <random>
#include <vector>
namespace blasify_triple_loop {
namespace test {
inline void check(int error, const char* what) {
  if (error) std::printf("%s failed with error %d: %s\n", what, error, cudaGetErrorString(cudaGetLastError())), std::exit(2);
}

// How to read and write one type of element.
struct Type {
  int bytes;
  bool is_float, is_signed, is_bool;
  double (*get)(const char*);
  void (*set)(char*, double);
};
template <class T> Type type_of() {
  return {int(sizeof(T)), !std::is_integral_v<T>, !std::is_unsigned_v<T>, std::is_same_v<T, bool>,
          [](const char* at) { T x; std::memcpy((void*)&x, at, sizeof x); return double(std::conditional_t<std::is_class_v<T>, float, T>(x)); },
          [](char* at, double value) { const T x = T(value); std::memcpy(at, &x, sizeof x); }};
}

// Memory that one or more pointers share. Its floats are scaled by 2^exponent.
struct Buffer { const char* name; Type type; long long bytes; int exponent; };
// Strided elements of a buffer. `value` is a tolerance for results, and the content for inputs.
struct Box {
  int buffer;
  Type type;
  long long start;
  std::vector<long long> shape, strides;
  double value;
  template <class F> void each(F f, size_t axis = 0, long long at = 0) const {
    if (axis == shape.size()) return f((start + at) * type.bytes);
    for (long long i = 0; i < shape[axis]; i++) each(f, axis + 1, at + i * strides[axis]);
  }
};
using Call = std::function<int(char**, cudaStream_t)>;
using Memory = std::vector<std::vector<char>>;
struct Trial {
  const char* title;
  std::vector<Buffer> buffers;
  std::vector<Box> fixed, results;
  bool has_zeros, has_fft, is_original_on_host;
  Call original, replacement;
};

// While `jitter` is not 0, every float is changed by about that part of itself.
inline double jitter = 0;
inline std::mt19937 noise;
inline double rounded(double x) { return x * (1 + jitter * (noise() / 1073741824.0 - 2)); }

// Floats are small multiples of a power of two, so that most sums are exact in any order.
inline Memory draw(const Trial& trial, bool is_signed) {
  std::mt19937 random(is_signed);
  Memory memory;
  for (const Buffer& buffer : trial.buffers) {
    const Type& type = buffer.type;
    std::vector<char> content(buffer.bytes);
    const long long period = std::min(buffer.bytes / type.bytes, 100003LL) * type.bytes;
    for (long long at = 0; at < period; at += type.bytes) {
      double x = 1 + random() % (type.bytes == 1 && !type.is_signed ? 255 : 31);
      if (is_signed && trial.has_zeros && random() % 32 == 0) x = 0;
      if (is_signed && type.is_signed && random() % 2) x = -x;
      if (type.is_float) x = rounded(std::ldexp(x, buffer.exponent - 5 + is_signed));
      type.set(&content[at], type.is_bool ? random() % 2 : x);
    }
    for (long long at = period; period && at < buffer.bytes; at += period)
      std::memcpy(&content[at], content.data(), std::min(period, buffer.bytes - at));
    memory.push_back(std::move(content));
  }
  for (const Box& box : trial.fixed) box.each([&](long long at) { box.type.set(&memory[box.buffer][at], box.value); });
  return memory;
}

// Gives the memory after one call. With `seconds`, it then times some more.
inline Memory after(const Call& call, Memory memory, bool is_on_host, double* seconds = nullptr) {
  cudaStream_t stream;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreate");
  Memory copy = is_on_host ? memory : Memory();
  std::vector<char*> at(memory.size());
  for (size_t n = 0; n < at.size(); n++) {
    if (is_on_host) { at[n] = copy[n].data(); continue; }
    check(cudaMalloc((void**)&at[n], memory[n].size() + !memory[n].size()), "cudaMalloc");
    check(cudaMemcpyAsync(at[n], memory[n].data(), memory[n].size(), cudaMemcpyDefault, stream), "cudaMemcpy");
  }
  const auto time = [&](int count) {
    check(cudaStreamSynchronize(stream), "a copy");
    const auto start = std::chrono::steady_clock::now();
    for (int n = 0; n < count; n++) check(call(at.data(), stream), "the call");
    check(cudaStreamSynchronize(stream), "a kernel");
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / count;
  };
  time(1);
  for (size_t n = 0; n < at.size(); n++)
    check(cudaMemcpyAsync(memory[n].data(), at[n], memory[n].size(), cudaMemcpyDefault, stream), "cudaMemcpy");
  if (seconds && (*seconds = time(1)) < 0.01) *seconds = std::min(time(10), time(10));
  check(cudaStreamSynchronize(stream), "a copy");
  for (char* array : at) if (!is_on_host) check(cudaFree(array), "cudaFree");
  check(cudaStreamDestroy(stream), "cudaStreamDestroy");
  return memory;
}

inline double mean_size(const Trial& trial, int buffer, const Memory& memory) {
  double sum = 0, count = 0;
  for (const Box& box : trial.results) {
    if (box.buffer == buffer) box.each([&](long long at) {
      if (const double x = box.type.get(&memory[buffer][at]); std::isfinite(x)) sum += std::fabs(x), count++;
    });
  }
  return sum / std::max(count, 1.0);
}

// A result may be off by its tolerance times its own size and a usual one, or by what a rounding of
// the inputs does to the original. Every other byte must be the same.
inline bool agrees(const Trial& trial, bool is_signed, Memory got, const Memory& wanted) {
  for (const Box& box : trial.results) {
    const auto get = [&](const Memory& memory, long long at) { return box.type.get(&memory[box.buffer][at]); };
    std::vector<long long> wrong;
    std::vector<double> sizes = {0};
    long long seen = 0;
    box.each([&](long long at) {
      if (!std::memcmp(&got[box.buffer][at], &wanted[box.buffer][at], box.type.bytes)) return;
      const double a = get(got, at), b = get(wanted, at);
      if (box.type.is_float && (a == b || (a != a && b != b))) return;
      wrong.push_back(at);
      if (std::isfinite(b) && (++seen < 4096 || seen % 251 == 0)) sizes.push_back(std::fabs(b));
    });
    std::nth_element(sizes.begin(), sizes.begin() + sizes.size() / 2, sizes.end());
    double usual = sizes[sizes.size() / 2];
    if (trial.has_fft) usual = mean_size(trial, box.buffer, wanted);  // its noise goes by all results
    const auto excuse = [&](auto is_near) {
      wrong.erase(std::remove_if(wrong.begin(), wrong.end(), [&](long long at) {
        return is_near(std::fabs(get(got, at) - get(wanted, at)), get(wanted, at), at);
      }), wrong.end());
    };
    if (box.value) excuse([&](double gap, double b, long long) {
      return std::isfinite(b) && gap <= box.value * (box.type.is_float ? std::fabs(b) + usual : 1);
    });
    for (int count = 0; count < 16 && box.value && !wrong.empty(); count++) {
      jitter = box.type.is_float ? std::min(box.value, 1e-2) / 8 : 1e-6;
      const Memory other = after(trial.original, draw(trial, is_signed), trial.is_original_on_host);
      jitter = 0;
      excuse([&](double gap, double b, long long at) {
        return std::isfinite(get(other, at)) != std::isfinite(b) || gap <= 4 * std::fabs(get(other, at) - b);
      });
    }
    if (!wrong.empty()) {
      std::printf("%s: DIFFERS in %zu elements; %s[%lld] is %.9g, and the original gives %.9g\n", trial.title, wrong.size(),
                  trial.buffers[box.buffer].name, wrong[0] / box.type.bytes, get(got, wrong[0]), get(wanted, wrong[0]));
      return false;
    }
  }
  for (const Box& box : trial.results)
    box.each([&](long long at) { std::memcpy(&got[box.buffer][at], &wanted[box.buffer][at], box.type.bytes); });
  for (size_t n = 0; n < got.size(); n++)
    if (got[n] != wanted[n]) return std::printf("%s: DIFFERS; only one of them changes some element of %s\n", trial.title, trial.buffers[n].name), false;
  return true;
}

inline int run_all(const std::vector<Trial>& trials) {
  int status = 0;
  for (const Trial& trial : trials) {
    double before = 0, now = 0;
    bool is_same = true;
    for (bool is_signed : {true, false}) {
      const Memory given = draw(trial, is_signed);
      const Memory wanted = after(trial.original, given, trial.is_original_on_host, is_signed ? &before : nullptr);
      is_same = is_same && agrees(trial, is_signed, after(trial.replacement, given, false, is_signed ? &now : nullptr), wanted);
    }
    std::printf("%s: %s. The original takes %.1f us%s, and the replacement %.1f us.\n", trial.title,
                is_same ? "the same" : "NOT the same", before * 1e6, trial.is_original_on_host ? " on the CPU" : "", now * 1e6);
    status |= !is_same;
  }
  return status;
}

// The arguments have the layouts of the original's parameters, though not always their types.
template <class... P, class... A>
int launch_original(void (*kernel)(P...), dim3 grid, dim3 block, int shared_bytes, cudaStream_t stream, A... arguments) {
  void* places[] = {(void*)&arguments..., nullptr};
  if (shared_bytes > 48 << 10) cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
  return cudaLaunchKernel(kernel, grid, block, places, shared_bytes, stream);
}
template <class P, class A> P same_bytes(A& argument) {
  if constexpr (std::is_reference_v<P>) return static_cast<P>(*(std::remove_reference_t<P>*)argument);
  else { std::remove_cv_t<P> x; std::memcpy((void*)&x, &argument, sizeof x); return x; }
}
template <class R, class... P, class... A> R call_original(R (*function)(P...), A... arguments) {
  return function(same_bytes<P>(arguments)...);
}
// Gives a copy of a number in the GPU's memory, which lasts until that line runs again.
template <int LINE, class T> T* uploaded(T value, cudaStream_t stream) {
  static T* copy = nullptr;
  if (!copy) check(cudaMalloc((void**)&copy, sizeof value), "cudaMalloc");
  return check(cudaMemcpyAsync(copy, &value, sizeof value, cudaMemcpyDefault, stream), "cudaMemcpy"), copy;
}
// Copies to or from one of the original's variables.
template <class T> void exchange(T& variable, void* array, size_t bytes, bool is_in, cudaStream_t stream) {
  void* own = nullptr;
  check(cudaGetSymbolAddress(&own, variable), "cudaGetSymbolAddress");
  check(cudaMemcpyAsync(is_in ? own : array, is_in ? array : own, bytes, cudaMemcpyDefault, stream), "cudaMemcpy");
}
}  // namespace test
}  // namespace blasify_triple_loop

// The original, with what it uses.
#pragma nv_diag_suppress 68, 111, 128, 174, 177, 186, 549, 550, 1675, 2361
namespace blasify_original {
__global__ void triple_loop(const float* A, const float* B, const float* C, float* D, int sz1,
                            int sz2, int sz3, int sz4) {
  for (int i = 0; i < sz2; i++)
    for (int j = 0; j < sz1; j++) {
      float s = 0;
      for (int k = 0; k < sz3; k++) s += A[(k * sz4 + i) * sz1 + j] * B[k * sz1 + j];
      D[i * sz1 + j] = s < 0 ? s * C[0] : s;
    }
}
auto* const blasify_entry = triple_loop;
}  // namespace blasify_original

int main() {
  using namespace blasify_triple_loop::test;
  return run_all({
    {
      "sz1 = 256, sz2 = 128, sz3 = 256, sz4 = 128",
      {{"A", type_of<float>(), 33554432, 0}, {"B", type_of<float>(), 262144, 0}, {"C", type_of<float>(), 4, 0},
          {"D", type_of<float>(), 131072, 0}},
      {},
      {{3, type_of<float>(), 0, {128, 256}, {256, 1}, 1.53e-05}},
      true, false, false,
      []([[maybe_unused]] char** at, [[maybe_unused]] cudaStream_t stream) {
        return launch_original(blasify_original::blasify_entry, dim3(1), dim3(1), 0, stream, (const float*)at[0],
            (const float*)at[1], (const float*)at[2], (float*)at[3], 256, 128, 256, 128);
      },
      []([[maybe_unused]] char** at, [[maybe_unused]] cudaStream_t stream) {
        return triple_loop_blasify((const float*)at[0], (const float*)at[1], (const float*)at[2], (float*)at[3], 256, 128,
            256, 128, stream);
      }
    },
    {
      "sz1 = 57, sz2 = 67, sz3 = 33, sz4 = 7",
      {{"A", type_of<float>(), 66360, 0}, {"B", type_of<float>(), 7536, 0}, {"C", type_of<float>(), 16, 0},
          {"D", type_of<float>(), 15288, 0}},
      {},
      {{3, type_of<float>(), 0, {67, 57}, {57, 1}, 8.61e-06}},
      true, false, false,
      []([[maybe_unused]] char** at, [[maybe_unused]] cudaStream_t stream) {
        return launch_original(blasify_original::blasify_entry, dim3(1), dim3(1), 0, stream, (const float*)at[0],
            (const float*)at[1], (const float*)at[2], (float*)at[3], 57, 67, 33, 7);
      },
      []([[maybe_unused]] char** at, [[maybe_unused]] cudaStream_t stream) {
        return triple_loop_blasify((const float*)at[0], (const float*)at[1], (const float*)at[2], (float*)at[3], 57, 67, 33,
            7, stream);
      }
    },
  });
}
#endif  // BLASIFY_TEST
