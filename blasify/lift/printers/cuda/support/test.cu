#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <random>
#include <vector>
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
