// Runs a grid on the host: one block or cluster at a time, each thread a fiber that runs from barrier to
// barrier. The compiler's sanitizer hooks report any access that is misaligned or out of bounds.

#include <complex>
#include <cstdint>
#include <ucontext.h>
#include <vector>

extern "C" void __syncthreads();

struct Index { unsigned x, y; };
struct Span { uintptr_t low, high; };

constexpr int MOST_THREADS = 4096, STACK_BYTES = 1 << 16;
alignas(64) static char stacks[MOST_THREADS][STACK_BYTES];
// swapcontext makes a system call, so a context only starts a fiber, and jumps do the rest.
static void *scheduler[5], *fibers[MOST_THREADS][5];
static bool started[MOST_THREADS], finished[MOST_THREADS];
static unsigned thread, shuffles[MOST_THREADS];
static char* shared;
static int shared_bytes;
static void (*kernel)(const void*);
alignas(64) static char parameters[4096];
static std::vector<Span> allowed;
static int faults;

static void transform(std::vector<std::complex<double>>& x) {
  const size_t n = x.size();
  if (n == 1) return;
  size_t radix = 2;
  while (n % radix) ++radix;
  std::vector parts(radix, std::vector<std::complex<double>>(n / radix));
  for (size_t i = 0; i < n; ++i) parts[i % radix][i / radix] = x[i];
  for (auto& part : parts) transform(part);
  for (size_t k = 0; k < n; ++k) {
    x[k] = parts[0][k % (n / radix)];
    for (size_t r = 1; r < radix; ++r) x[k] += parts[r][k % (n / radix)] * std::polar(1.0, -2 * M_PI * (r * k % n) / n);
  }
}

[[gnu::noinline]] static void jump(void** to) { __builtin_longjmp(to, 1); }

// A fiber outlives its block, and runs the same thread of the next.
static void run_threads() {
  for (;;) {
    kernel(parameters), finished[thread] = true;
    __syncthreads();
  }
}

[[gnu::noinline]] static void resume() {
  if (__builtin_setjmp(scheduler)) return;
  if (started[thread]) jump(fibers[thread]);
  static ucontext_t start;
  getcontext(&start);
  start.uc_stack = {stacks[thread], 0, STACK_BYTES};
  makecontext(&start, run_threads, 0);
  started[thread] = true;
  setcontext(&start);
}

extern "C" {

Index threadIdx, blockIdx, blockDim, gridDim;

char* cluster_address(char*, int rank) { return shared + rank * shared_bytes; }

[[gnu::noinline]] void __syncthreads() {
  if (!__builtin_setjmp(fibers[thread])) jump(scheduler);
}

// A thread's shuffles take turns at two places, so that one barrier each keeps them apart.
int __shfl_sync(unsigned, int value, int lane) {
  static int values[2][MOST_THREADS];
  int* const place = values[shuffles[thread]++ % 2];
  place[thread] = value;
  __syncthreads();
  return place[thread - thread % 32 + lane % 32];
}

int __shfl_xor_sync(unsigned all, int value, int mask) { return __shfl_sync(all, value, thread % 32 ^ mask); }

int __shfl_up_sync(unsigned all, int value, unsigned lanes) {
  return __shfl_sync(all, value, thread % 32 - (thread % 32 < lanes ? 0 : lanes));
}

void emulated_fft(void* points, int size, int per_thread, bool is_double) {
  static std::vector<std::complex<double>> lines[MOST_THREADS];
  const unsigned first = threadIdx.x, stride = size / per_thread;
  auto& line = lines[thread / stride];
  auto* singles = static_cast<std::complex<float>*>(points);
  auto* doubles = static_cast<std::complex<double>*>(points);
  line.resize(size);
  for (int i = 0; i < per_thread; ++i) line[first + i * stride] = is_double ? doubles[i] : std::complex<double>(singles[i]);
  __syncthreads();
  if (first == 0) transform(line);
  __syncthreads();
  for (int i = 0; i < per_thread; ++i) {
    if (is_double) doubles[i] = line[first + i * stride];
    else singles[i] = line[first + i * stride];
  }
  __syncthreads();
}

static void check(uintptr_t address, size_t size) {
  for (const Span& span : allowed) {
    if (span.low <= address && address + size <= span.high) return;
  }
  faults |= 1;
}
#define HOOKS(size)                                                        \
  void __asan_load##size##_noabort(uintptr_t at) { check(at, size); }      \
  void __asan_store##size##_noabort(uintptr_t at) { check(at, size); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __asan_loadN_noabort(uintptr_t at, size_t size) { check(at, size); }
void __asan_storeN_noabort(uintptr_t at, size_t size) { check(at, size); }
void __ubsan_handle_type_mismatch_v1(void*, uintptr_t) { faults |= 2; }
void __ubsan_handle_out_of_bounds(void*, uintptr_t) { faults |= 4; }

extern char __ehdr_start[] __attribute__((visibility("hidden"))), _end[] __attribute__((visibility("hidden")));

// Returns the faults: 1 outside every span, 2 misaligned, 4 outside a local or shared array.
int launch(void (*entry)(const void*), const char* packed, int packed_bytes, unsigned blocks, unsigned x,
           unsigned y, unsigned cluster, int block_bytes, const Span* spans, int span_count) {
  allowed = {{uintptr_t(__ehdr_start), uintptr_t(_end)}};
  allowed.insert(allowed.end(), spans, spans + span_count);
  std::copy(packed, packed + packed_bytes, parameters);
  std::vector<std::complex<double>> memory(cluster * (block_bytes / 16 + 1));
  blockDim = {x, y}, gridDim = {blocks, 1}, kernel = entry, faults = 0, shared = reinterpret_cast<char*>(memory.data()), shared_bytes = (block_bytes / 16 + 1) * 16;
  for (unsigned rank = 0; rank < cluster; ++rank) {
    const uintptr_t low = uintptr_t(cluster_address(nullptr, rank));
    allowed.push_back({low, low + block_bytes});
  }
  for (unsigned first = 0; first < blocks; first += cluster) {
    for (thread = 0; thread < x * y * cluster; ++thread) finished[thread] = false, shuffles[thread] = 0;
    for (bool running = true; running;) {
      running = false;
      for (thread = 0; thread < x * y * cluster; ++thread) {
        if (finished[thread]) continue;
        threadIdx = {thread % x, thread / x % y}, blockIdx = {first + thread / (x * y), 0};
        resume();
        running = true;
      }
    }
  }
  return faults;
}

}
