// pulse_compression_blasify replaces pulse_compression<<<grid, dim3(32)>>>, where the grid covers its guards, for any
// sizes that pass its tests. At nx = 1024, ny = 32, nz = 8, taps = 128:
//   pulse_compression.cu, line 14, for i < 8, j < 1024, a < 32:
//     t1 = src[2 * i + 16 * j + 16384 * a + 16 * k + l].astype(float32) * replica[2 * k + l]
//     dest[65536 * i + 64 * j + 2 * a] = sum(t1 for k < 128, l < 2, j + k <= 1023)
//   pulse_compression.cu, line 14, for i < 8, j < 1024, a < 32:
//     t1 = src[2 * i + 16 * j + 16384 * a + 16 * k + 1].astype(float32) * replica[2 * k]
//     t2 = src[2 * i + 16 * j + 16384 * a + 16 * k].astype(float32) * replica[2 * k + 1]
//     dest[65536 * i + 64 * j + 2 * a + 1] = sum(t1 - t2 for k < 128, j + k <= 1023)
// It tests that ny >= 0, nz >= 0, nx * ny * nz <= 2^31, taps >= 1, nx >= 1, replica is aligned to 8 bytes, dest is
// aligned to 8 bytes. The arrays must hold short src[2 * nx * ny * nz], float replica[2 * taps], float dest[2 * nx *
// ny * nz]; what it writes overlaps no other.
// It returns 0 or an error, which comes before any write unless it is CUDA_ERROR. What may differ: the order of a
// sum, and where a multiply and an add round once; a complex sum that meets an infinity may give NaN where the
// original gives an infinity; the correlation may be done by FFT, so its rounding error goes by the largest samples
// nearby, and one NaN or infinity spreads beyond the taps.
// Build: nvcc -std=c++17 -c pulse_compression_blasify.cu, and link with -lcufft
// Test:  nvcc -std=c++17 -DBLASIFY_TEST pulse_compression_blasify.cu -lcufft && ./a.out
#include <algorithm>
#include <cstring>
#include <cuComplex.h>
#include <cuda_runtime.h>
#include <cufft.h>
#include <initializer_list>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <vector>
namespace blasify_pulse_compression {
enum { BLASIFY_OK, BLASIFY_PRECONDITION, BLASIFY_TOO_LARGE, BLASIFY_NO_MEMORY, BLASIFY_CUDA_ERROR };
inline bool overlaps(const void* x, size_t x_bytes, const void* y, size_t y_bytes) {
  return x_bytes && y_bytes && (size_t(y) - size_t(x) < x_bytes || size_t(x) - size_t(y) < y_bytes);
}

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

// Gives the least even length from `least` on that has only the factors 2, 3 and 5.
inline long long fast_length(long long least) {
  long long best = 2;
  while (best < least) best *= 2;
  for (long long fives = 2; fives < best; fives *= 5)
    for (long long threes = fives; threes < best; threes *= 3) {
      long long length = threes;
      while (length < least) length *= 2;
      best = length < best ? length : best;
    }
  return best;
}

// A long line is filtered in overlapping blocks, since short transforms make one pass over memory.
inline long long block_length(long long results, long long taps) {
  long long block = 4096;
  while (block < 4 * taps) block *= 2;
  return results + taps - 1 > 4 * block ? block : fast_length(results + taps - 1);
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

// One thread's elements: COUNT that lie GAP apart along AXIS, in each of WIDTH columns that lie 32
// apart along the last axis. Their loads overlap in time, and some are the same.
template <int RANK, int AXIS, int COUNT, int GAP, int WIDTH = 1> struct Tile {
  __device__ __forceinline__ Index<RANK> at(int u) const {
    Index<RANK> index = first;
    index.at[AXIS] += u % COUNT * GAP, index.at[RANK - 1] += u / COUNT * 32;
    return index;
  }
  template <class F> __device__ __forceinline__ void each(F f) const {
#pragma unroll
    for (int u = 0; u < COUNT * WIDTH; u++) call_at([&](auto... index) { f(u, index...); }, at(u));
  }
  // Gives `f` the whole tile, or else each element before `end` as a tile of its own.
  template <class F> __device__ __forceinline__ void cut(long long end, F f) {
    if (first.at[AXIS] + (COUNT - 1) * GAP < end) return f(*this);
#pragma unroll 1
    for (; first.at[AXIS] < end; first.at[AXIS] += GAP) f(Tile<RANK, AXIS, 1, GAP, WIDTH>{first});
  }
  Index<RANK> first;
};

// Loops with independent passes, as a tile for each thread.
template <int RANK, int AXIS, int COUNT, int GAP, int WIDTH = 1> struct Tiles {
  explicit Tiles(Shape<RANK> shape) : tiles(shape), end(shape[AXIS]), width(shape[RANK - 1]) {
    tiles.resize(AXIS, (end + COUNT * GAP - 1) / (COUNT * GAP) * GAP);
    if (WIDTH > 1) tiles.resize(RANK - 1, (width + WIDTH * 32 - 1) / (WIDTH * 32) * 32);
  }
  dim3 grid() const { return unsigned((tiles.count + THREADS - 1) / THREADS); }
  bool next_stage() { return false; }

  template <class F> __device__ __forceinline__ void each_tile(F f) const {
    const long long thread = blockIdx.x * (long long)THREADS + threadIdx.x;
    if (thread >= tiles.count) return;
    Index<RANK> first = tiles.at(thread);
    const auto spread = [](unsigned long long n, int count, int gap) { return n / gap * (count * gap) + n % gap; };
    first.at[AXIS] = spread(first.at[AXIS], COUNT, GAP);
    if constexpr (WIDTH > 1) {
      long long& column = first.at[RANK - 1] = spread(first.at[RANK - 1], WIDTH, 32);
      if (column + (WIDTH - 1) * 32 < width) return Tile<RANK, AXIS, COUNT, GAP, WIDTH>{first}.cut(end, f);
#pragma unroll 1
      for (; column < width; column += 32) Tile<RANK, AXIS, COUNT, GAP>{first}.cut(end, f);
    } else {
      Tile<RANK, AXIS, COUNT, GAP>{first}.cut(end, f);
    }
  }
  template <class F> __device__ __forceinline__ void each(F f) const {
    each_tile([&](auto tile) { tile.each([&](int, auto... at) { f(at...); }); });
  }
  Axes<RANK> tiles;
  long long end, width;
};

// Loops that read along AXIS and write along the last axis. A block takes 64 x 32 elements, and a
// warp 4 x 8 at a time, so that both its loads and its stores use whole sectors of memory.
template <int RANK, int AXIS> struct Patches {
  explicit Patches(Shape<RANK> shape) : patches(shape), end(shape[AXIS]), width(shape[RANK - 1]) {
    patches.resize(AXIS, (end + 63) / 64);
    patches.resize(RANK - 1, (width + 31) / 32);
  }
  dim3 grid() const { return unsigned(patches.count); }
  bool next_stage() { return false; }

  template <class F> __device__ __forceinline__ void each(F f) const {
    const unsigned warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    Tile<RANK, AXIS, 8, 4> tile = {patches.at(blockIdx.x)};
    long long &down = tile.first.at[AXIS], &across = tile.first.at[RANK - 1];
    down = down * 64 + warp / 4 * 32 + lane / 8, across = across * 32 + warp % 4 * 8 + lane % 8;
    if (across >= width) return;
    const long long last = down / 32 * 32 + 32;
    tile.cut(last < end ? last : end, [&](auto part) { part.each([&](int, auto... at) { f(at...); }); });
  }
  Axes<RANK> patches;
  long long end, width;
};

__global__ void store_factor(Tiles<3, 0, 8, 1> loops, const short* __restrict__ src, float* __restrict__ factor,
    long long nz, long long nx, long long ny) {
  loops.each([&](long long i, long long j, long long a) {
    const float result = float(src[i * 2 + j * (2 * nz) + a * (2 * nx * nz)]);
    const float result_2 = float(src[i * 2 + j * (2 * nz) + a * (2 * nx * nz) + 1]);
    factor[i * (2 * nx * ny) + j * (2 * ny) + a * 2] = result;
    factor[i * (2 * nx * ny) + j * (2 * ny) + a * 2 + 1] = result_2;
  });
}

__global__ void store_samples(Patches<3, 1> loops, const cuComplex* __restrict__ factor,
    cuComplex* __restrict__ samples, long long nx, long long ny, long long length) {
  loops.each([&](long long i, long long j, long long a) {
    const cuComplex factor_here = (size_t(a) < size_t(nx) ? factor[i * (nx * ny) + j + a * ny] : make_cuComplex(0.0f, 0.0f));
    samples[i * (ny * length) + j * length + a] = factor_here;
  });
}

__global__ void store_weights(Tiles<1, 0, 4, 32> loops, const cuComplex* __restrict__ replica,
    cuComplex* __restrict__ weights, long long taps) {
  loops.each([&](long long i) {
    const cuComplex replica_here = (size_t(i) < size_t(taps) ? replica[i] : make_cuComplex(0.0f, 0.0f));
    weights[i] = replica_here;
  });
}

__global__ void store_samples_2(Tiles<2, 0, 4, 1> loops, cuComplex* __restrict__ samples,
    const cuComplex* __restrict__ weights, long long length) {
  loops.each([&](long long i, long long j) {
    const float t = 1.0f / float(length);
    const cuComplex t_2 = cuCmulf(samples[i * length + j], cuConjf(weights[j]));
    samples[i * length + j] = make_cuComplex(t_2.x * t, t_2.y * t);
  });
}

__global__ void store_dest(Patches<3, 1> loops, cuComplex* __restrict__ dest, const cuComplex* __restrict__ samples,
    long long ny, long long length, long long nx) {
  loops.each([&](long long i, long long j, long long a) {
    dest[i * (nx * ny) + j * ny + a] = samples[i * (ny * length) + j + a * length];
  });
}

inline int run(const short* src, const cuComplex* replica, cuComplex* dest, long long nx, long long ny, long long nz,
    long long taps, cudaStream_t stream) {
  if ((nx + 1.0) * (ny + 1.0) * (nz + 1.0) > 0x1p56 || (ny + 1.0) * (nz + 1.0) * (taps + 1.0) > 0x1p56)
    return BLASIFY_TOO_LARGE;
  if (!(ny >= 0 && nz >= 0 && nx * ny * nz <= (1LL << 31) && taps >= 1 && nx >= 1)) return BLASIFY_PRECONDITION;
  const long long src_size = 2 * nx * ny * nz, replica_size = 2 * taps, dest_size = 2 * nx * ny * nz;
  if (overlaps(src, 2 * src_size, dest, 4 * dest_size) || overlaps(replica, 4 * replica_size, dest, 4 * dest_size) ||
      size_t(replica) % 8 || size_t(dest) % 8) return BLASIFY_PRECONDITION;
  const long long length = fast_length(nx + taps - 1);
  Fft fft;
  if (int error = fft.plan(CUFFT_C2C, {length}, 1, stream)) return error;
  Fft fft_2;
  if (int error = fft_2.plan(CUFFT_C2C, {length}, ny * nz, stream)) return error;
  cuComplex* factor = nullptr;
  cuComplex* samples = nullptr;
  cuComplex* weights = nullptr;
  Workspace workspace(stream);
  if (int error = workspace.allocate({{factor, nx * ny * nz}, {samples, ny * nz * length}, {weights, length},
      {fft.work, fft.work_bytes()}, {fft_2.work, fft_2.work_bytes()}})) return error;
  if (launch(store_factor, Tiles<3, 0, 8, 1>({nz, nx, ny}), stream, src, (float*)factor, nz, nx, ny))
    return BLASIFY_CUDA_ERROR;
  // A correlation is a product of spectra. Zeros keep the ends of a line from meeting.
  if (launch(store_samples, Patches<3, 1>({nz, ny, length}), stream, factor, samples, nx, ny, length))
    return BLASIFY_CUDA_ERROR;
  if (launch(store_weights, Tiles<1, 0, 4, 32>({length}), stream, replica, weights, taps)) return BLASIFY_CUDA_ERROR;
  if (fft.run(cufftExecC2C, weights, weights, CUFFT_FORWARD)) return BLASIFY_CUDA_ERROR;
  if (fft_2.run(cufftExecC2C, samples, samples, CUFFT_FORWARD)) return BLASIFY_CUDA_ERROR;
  if (launch(store_samples_2, Tiles<2, 0, 4, 1>({ny * nz, length}), stream, samples, weights, length))
    return BLASIFY_CUDA_ERROR;
  if (fft_2.run(cufftExecC2C, samples, samples, CUFFT_INVERSE)) return BLASIFY_CUDA_ERROR;
  if (launch(store_dest, Patches<3, 1>({nz, nx, ny}), stream, dest, samples, ny, length, nx)) return BLASIFY_CUDA_ERROR;
  return BLASIFY_OK;
}
}  // namespace blasify_pulse_compression

extern "C" int pulse_compression_blasify(const short2* src, const float2* replica, float2* dest, int nx, int ny,
    int nz, int taps, cudaStream_t stream) {
  return blasify_pulse_compression::run((const short*)src, (const cuComplex*)replica, (cuComplex*)dest, nx, ny, nz,
      taps, stream);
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
namespace blasify_pulse_compression {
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
}  // namespace blasify_pulse_compression

// The original, with what it uses.
#pragma nv_diag_suppress 68, 111, 128, 174, 177, 186, 549, 550, 1675, 2361
namespace blasify_original {
__global__ void pulse_compression(const short2* src, const float2* replica, float2* dest, int nx,
                                  int ny, int nz, int taps) {
  int y = blockIdx.x * blockDim.x + threadIdx.x, x = blockIdx.y, z = blockIdx.z;
  if (y >= ny || x >= nx || z >= nz) return;
  float re = 0, im = 0;
  for (int k = 0; k < taps && x + k < nx; k++) {
    short2 sample = src[(y * nx + x + k) * nz + z];
    float i = sample.x, q = sample.y;
    re += i * replica[k].x + q * replica[k].y;
    im += q * replica[k].x - i * replica[k].y;
  }
  dest[(z * nx + x) * ny + y] = make_float2(re, im);
}
auto* const blasify_entry = pulse_compression;
}  // namespace blasify_original

int main() {
  using namespace blasify_pulse_compression::test;
  return run_all({
    {
      "nx = 1024, ny = 32, nz = 8, taps = 128",
      {{"src", type_of<short>(), 1048576, 0}, {"replica", type_of<float>(), 1024, 0},
          {"dest", type_of<float>(), 2097152, 0}},
      {},
      {{2, type_of<float>(), 0, {8, 1024, 32}, {65536, 64, 2}, 1.53e-05},
          {2, type_of<float>(), 1, {8, 1024, 32}, {65536, 64, 2}, 1.53e-05}},
      true, true, false,
      []([[maybe_unused]] char** at, [[maybe_unused]] cudaStream_t stream) {
        return launch_original(blasify_original::blasify_entry, dim3(1, 1024, 8), dim3(32), 0, stream, (const short2*)at[0],
            (const float2*)at[1], (float2*)at[2], 1024, 32, 8, 128);
      },
      []([[maybe_unused]] char** at, [[maybe_unused]] cudaStream_t stream) {
        return pulse_compression_blasify((const short2*)at[0], (const float2*)at[1], (float2*)at[2], 1024, 32, 8, 128,
            stream);
      }
    },
    {
      "nx = 35, ny = 31, nz = 15, taps = 33",
      {{"src", type_of<short>(), 65106, 0}, {"replica", type_of<float>(), 276, 0}, {"dest", type_of<float>(), 130212, 0}},
      {},
      {{2, type_of<float>(), 0, {15, 35, 31}, {2170, 62, 2}, 9.6e-06},
          {2, type_of<float>(), 1, {15, 35, 31}, {2170, 62, 2}, 9.6e-06}},
      true, true, false,
      []([[maybe_unused]] char** at, [[maybe_unused]] cudaStream_t stream) {
        return launch_original(blasify_original::blasify_entry, dim3(2, 35, 15), dim3(32), 0, stream, (const short2*)at[0],
            (const float2*)at[1], (float2*)at[2], 35, 31, 15, 33);
      },
      []([[maybe_unused]] char** at, [[maybe_unused]] cudaStream_t stream) {
        return pulse_compression_blasify((const short2*)at[0], (const float2*)at[1], (float2*)at[2], 35, 31, 15, 33, stream);
      }
    },
  });
}
#endif  // BLASIFY_TEST
