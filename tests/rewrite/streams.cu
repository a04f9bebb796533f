// Follows the files of `every_other`, `centred` and `softmax` in tests/kernels/printed.py. Between
// them they use cuBLAS, cuFFT, workspace and a kernel of several launches.
#include <atomic>
#include <cstdio>
#include <thread>
#include <vector>

constexpr int COUNT = 1 << 16;
static std::atomic<int> failures;
#define EXPECT(x) ((x) ? 0 : (std::printf("line %d: %s\n", __LINE__, #x), failures++))

__global__ void fill(float* x, int seed) { x[blockIdx.x * 256 + threadIdx.x] = (blockIdx.x * 7 + threadIdx.x * seed) % 13 - 6.0f; }
__global__ void hold(volatile int* is_free) { for (long long start = clock64(); !*is_free && clock64() - start < 4e9;) {} }

struct Work {
  explicit Work(int size) : size(size) { EXPECT(!cudaMalloc(&x, 4 * COUNT * sizeof(float))); }
  ~Work() { cudaFree(x); }
  void queue(cudaStream_t stream) {
    fill<<<4 * COUNT / 256, 256, 0, stream>>>(x, size);
    EXPECT(!every_other_blasify(x, x + COUNT, x + 2 * COUNT, size, 40, 30, stream));
    EXPECT(!centred_blasify((float2*)(x + 2 * COUNT), x + 3 * COUNT, 9, 2 * size + 1, stream));
    EXPECT(!softmax_blasify(x, x + COUNT, 2, 30000, stream));
  }
  std::vector<float> result(cudaStream_t stream) {
    std::vector<float> found(4 * COUNT);
    EXPECT(!cudaMemcpyAsync(found.data(), x, 4 * COUNT * sizeof(float), cudaMemcpyDefault, stream));
    EXPECT(!cudaStreamSynchronize(stream));
    return found;
  }
  int size;
  float* x;
};

int main() {
  int devices = 0;
  EXPECT(!cudaGetDeviceCount(&devices));
  // More sizes than plans are kept, from several threads, on every device.
  std::vector<std::vector<float>> wanted;
  for (int size = 10; size < 30; size++) {
    Work work(size);
    work.queue(nullptr);
    wanted.push_back(work.result(nullptr));
  }
  std::vector<std::thread> threads;
  for (int number = 0; number < 8; number++) threads.emplace_back([&, number] {
    EXPECT(!cudaSetDevice(number % devices));
    for (int turn = 0; turn < 20; turn++) {
      Work work(10 + (turn + number / 2) % 20);
      work.queue(cudaStreamPerThread);
      const std::vector<float> got = work.result(cudaStreamPerThread);
      if (number % devices == 0) EXPECT(got == wanted[work.size - 10]);
      else EXPECT(std::equal(&got[2 * COUNT], &got[3 * COUNT], &wanted[work.size - 10][2 * COUNT]));  // the exact part
    }
  });
  for (std::thread& thread : threads) thread.join();

  // A call returns while its stream is held up.
  cudaStream_t stream;
  int* is_free;
  Work work(10);
  EXPECT(!cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) && !cudaMallocHost(&is_free, sizeof(int)));
  work.queue(stream);
  EXPECT(work.result(stream) == wanted[0]);
  *is_free = 0;
  hold<<<1, 1, 0, stream>>>(is_free);
  work.queue(stream);
  EXPECT(cudaStreamQuery(stream) == cudaErrorNotReady);
  *(volatile int*)is_free = 1;
  EXPECT(work.result(stream) == wanted[0]);

  // A graph outlives the cache's bound.
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  EXPECT(!cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  work.queue(stream);
  EXPECT(!cudaStreamEndCapture(stream, &graph) && !cudaGraphInstantiate(&replay, graph, 0));
  for (int size = 11; size < 30; size++) Work(size).queue(nullptr);
  EXPECT(!cudaMemsetAsync(work.x, 0, 4 * COUNT * sizeof(float), stream) && !cudaGraphLaunch(replay, stream));
  EXPECT(work.result(stream) == wanted[0]);

  // After an error, the next call works.
  float* const far = (float*)(size_t(1) << 44);  // it is never read
  EXPECT(every_other_blasify(far, far + (1LL << 40), far + (1LL << 41), 1 << 19, 1 << 19, 8, stream) != 0);
  work.queue(stream);
  EXPECT(work.result(stream) == wanted[0] && !cudaGetLastError());
  return failures != 0;
}
