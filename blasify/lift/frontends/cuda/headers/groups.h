// The basics of cooperative_groups.h and of its reduce.h.
namespace cooperative_groups {
struct thread_block {
    static void sync() { __syncthreads(); }
    static unsigned size() { return blockDim.x * blockDim.y * blockDim.z; }
    static unsigned num_threads() { return size(); }
    static unsigned thread_rank() {
        return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    }
    static dim3 group_index() { return blockIdx; }
    static dim3 thread_index() { return threadIdx; }
    static dim3 group_dim() { return blockDim; }
    static dim3 dim_threads() { return blockDim; }
};

struct grid_group {
    typedef unsigned long long Count;
    BLASIFY_MARK("refuse on a grid waits for every block; split the kernel in two there")
    static void sync();
    static Count num_blocks() { return (Count)gridDim.x * gridDim.y * gridDim.z; }
    static Count block_rank() {
        return ((Count)blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    }
    static Count size() { return num_blocks() * thread_block::size(); }
    static Count num_threads() { return size(); }
    static Count thread_rank() {
        return block_rank() * thread_block::size() + thread_block::thread_rank();
    }
};

template <unsigned N, class Parent = void> struct thread_block_tile {
    static_assert(N <= 32 && (N & (N - 1)) == 0, "a tile must be a power of two up to a warp");
    static void sync() { __syncwarp(); }
    static constexpr unsigned size() { return N; }
    static constexpr unsigned num_threads() { return N; }
    static unsigned thread_rank() { return thread_block::thread_rank() % N; }
    static unsigned meta_group_rank() { return thread_block::thread_rank() / N; }
    static unsigned meta_group_size() { return (thread_block::size() + N - 1) / N; }
    template <class T> T shfl(T x, int lane) const { return __shfl_sync(~0u, x, lane, N); }
    template <class T> T shfl_up(T x, int by) const { return __shfl_up_sync(~0u, x, by, N); }
    template <class T> T shfl_down(T x, int by) const { return __shfl_down_sync(~0u, x, by, N); }
    template <class T> T shfl_xor(T x, int by) const { return __shfl_xor_sync(~0u, x, by, N); }
};

inline thread_block this_thread_block() { return {}; }
inline grid_group this_grid() { return {}; }
template <unsigned N> thread_block_tile<N> tiled_partition(const thread_block&) { return {}; }
template <class Group> void sync(const Group& group) { group.sync(); }

#define OPERATION(name, result) \
    template <class T> struct name { T operator()(T a, T b) const { return result; } };
OPERATION(plus, a + b) OPERATION(less, b < a ? b : a) OPERATION(greater, a < b ? b : a)
OPERATION(bit_and, a & b) OPERATION(bit_or, a | b) OPERATION(bit_xor, a ^ b)
#undef OPERATION

template <unsigned N, class Parent, class T, class Operation>
T reduce(const thread_block_tile<N, Parent>& tile, T x, Operation operation) {
    for (int by = N / 2; by > 0; by /= 2) x = operation(x, tile.shfl_xor(x, by));
    return x;
}
}
