// What threads do together: barriers, atomics and shuffles.
BLASIFY_FUNCTION BLASIFY_MARK("barrier block") void __syncthreads();
BLASIFY_FUNCTION BLASIFY_MARK("barrier warp") void __syncwarp();
BLASIFY_FUNCTION BLASIFY_MARK("barrier warp") void __syncwarp(unsigned);

#define ATOMIC(name, ufunc, T) \
    BLASIFY_FUNCTION BLASIFY_MARK("atomic " #ufunc) T name(T*, T); \
    BLASIFY_FUNCTION BLASIFY_MARK("atomic " #ufunc) T name##_block(T*, T); \
    BLASIFY_FUNCTION BLASIFY_MARK("atomic " #ufunc) T name##_system(T*, T);
#define ON_INTEGERS(name, ufunc) \
    ATOMIC(name, ufunc, int) ATOMIC(name, ufunc, unsigned) ATOMIC(name, ufunc, unsigned long long)
ON_INTEGERS(atomicAdd, add) ATOMIC(atomicAdd, add, float) ATOMIC(atomicAdd, add, double)
ATOMIC(atomicSub, subtract, int) ATOMIC(atomicSub, subtract, unsigned)
ON_INTEGERS(atomicMin, minimum) ATOMIC(atomicMin, minimum, long long)
ON_INTEGERS(atomicMax, maximum) ATOMIC(atomicMax, maximum, long long)
ON_INTEGERS(atomicAnd, bitwise_and) ON_INTEGERS(atomicOr, bitwise_or)
ON_INTEGERS(atomicXor, bitwise_xor)
ON_INTEGERS(atomicExch, exchange) ATOMIC(atomicExch, exchange, float)
#define SWAP(T) BLASIFY_FUNCTION BLASIFY_MARK("atomic swap_if_equal") T atomicCAS(T*, T, T);
SWAP(int) SWAP(unsigned) SWAP(unsigned long long) SWAP(unsigned short)

#define SHUFFLE(name, kind, T) \
    BLASIFY_FUNCTION BLASIFY_MARK("shuffle " #kind) T name(T, int); \
    BLASIFY_FUNCTION BLASIFY_MARK("shuffle " #kind) T name(T, int, int); \
    BLASIFY_FUNCTION BLASIFY_MARK("masked_shuffle " #kind) T name##_sync(unsigned, T, int); \
    BLASIFY_FUNCTION BLASIFY_MARK("masked_shuffle " #kind) T name##_sync(unsigned, T, int, int);
#define SHUFFLES(T) \
    SHUFFLE(__shfl, index, T) SHUFFLE(__shfl_up, up, T) SHUFFLE(__shfl_down, down, T) \
    SHUFFLE(__shfl_xor, xor, T)
SHUFFLES(int) SHUFFLES(unsigned) SHUFFLES(long) SHUFFLES(unsigned long) SHUFFLES(long long)
SHUFFLES(unsigned long long) SHUFFLES(float) SHUFFLES(double)

#define VOTE(name) \
    BLASIFY_REFUSE(unsigned, name, "asks which threads are running; reduce with shuffles instead")
VOTE(__activemask) VOTE(__ballot) VOTE(__ballot_sync) VOTE(__any) VOTE(__any_sync) VOTE(__all)
VOTE(__all_sync) VOTE(__match_any_sync) VOTE(__match_all_sync) VOTE(__syncthreads_count)
VOTE(__syncthreads_and) VOTE(__syncthreads_or) VOTE(__reduce_add_sync) VOTE(__reduce_min_sync)
VOTE(__reduce_max_sync)
BLASIFY_REFUSE(unsigned, atomicInc, "wraps at a bound; use atomicAdd")
BLASIFY_REFUSE(unsigned, atomicDec, "wraps at a bound; use atomicSub")
// A fence orders one thread's accesses and makes no thread wait, so it removes no race.
BLASIFY_FUNCTION void __threadfence() {}
BLASIFY_FUNCTION void __threadfence_block() {}
BLASIFY_FUNCTION void __threadfence_system() {}

#undef ATOMIC
#undef ON_INTEGERS
#undef SWAP
#undef SHUFFLE
#undef SHUFFLES
#undef VOTE
