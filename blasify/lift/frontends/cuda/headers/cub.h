// CUB's reductions in a block and in a warp. As there, only the first thread has the result.
namespace cub {
#define OPERATION(name, result) \
    struct name { template <class T> T operator()(T a, T b) const { return result; } };
OPERATION(Sum, a + b) OPERATION(Max, b > a ? b : a) OPERATION(Min, b < a ? b : a)
#undef OPERATION

enum BlockReduceAlgorithm {
    BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY, BLOCK_REDUCE_RAKING, BLOCK_REDUCE_WARP_REDUCTIONS
};

template <class T, int X, BlockReduceAlgorithm = BLOCK_REDUCE_WARP_REDUCTIONS, int Y = 1, int Z = 1>
struct BlockReduce {
    struct TempStorage { T items[X * Y * Z]; };
    T* items;
    BlockReduce(TempStorage& storage) : items(storage.items) {}

    template <class Operation> T Reduce(T x, Operation operation, int count = X * Y * Z) {
        const int rank = (threadIdx.z * Y + threadIdx.y) * X + threadIdx.x;
        items[rank] = x;
        if (X * Y * Z > 32) __syncthreads(); else __syncwarp();
        T total;
        if (rank == 0) {
            total = items[0];
            for (int i = 1; i < (count < X * Y * Z ? count : X * Y * Z); i++) total = operation(total, items[i]);
        }
        return total;
    }
    template <int N, class Operation> T Reduce(T (&x)[N], Operation operation) {
        T own = x[0];
        for (int i = 1; i < N; i++) own = operation(own, x[i]);
        return Reduce(own, operation);
    }
    T Sum(T x, int count = X * Y * Z) { return Reduce(x, cub::Sum(), count); }
    template <int N> T Sum(T (&x)[N]) { return Reduce(x, cub::Sum()); }
};

template <class T, int N = 32> struct WarpReduce {
    static_assert(N <= 32 && (N & (N - 1)) == 0, "a logical warp must be a power of two up to 32");
    struct TempStorage { char unused; };
    WarpReduce(TempStorage&) {}

    template <class Operation> T Reduce(T x, Operation operation) {
        for (int by = N / 2; by > 0; by /= 2) x = operation(x, __shfl_down_sync(~0u, x, by, N));
        T total;
        if (((threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x) % N == 0) total = x;
        return total;
    }
    T Sum(T x) { return Reduce(x, cub::Sum()); }
};
}
