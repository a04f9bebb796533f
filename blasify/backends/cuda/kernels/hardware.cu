// The instructions that need PTX. No CUDA header is included: that keeps compilation quick.

__device__ inline float float16_to_float(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

__device__ inline unsigned short float_to_float16(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

__device__ inline unsigned short double_to_float16(double value) {
  unsigned short bits;
  asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(value));
  return bits;
}

__device__ inline unsigned short float_to_bfloat16(float value) {
#if __CUDA_ARCH__ >= 800
  unsigned short bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  const unsigned bits = __float_as_uint(value);
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

__device__ inline void prefetch_to_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

#define DYNAMIC_SHARED(name) extern __shared__ __align__(16) char name[]

// Thread-block clusters, from compute capability 9.0. Data goes between blocks by asynchronous
// stores that count themselves into the receiver's mailbox, which takes no memory fence.
#define CLUSTER_OF(blocks) __attribute__((cluster_dims(blocks, 1, 1)))
__device__ inline void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
__device__ inline void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

__device__ inline unsigned in_shared(const void* address) { return __cvta_generic_to_shared(address); }

__device__ inline void mailbox_open(void* mailbox) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(in_shared(mailbox)) : "memory");
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

__device__ inline void mailbox_expect(void* mailbox, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(in_shared(mailbox)), "r"(bytes) : "memory");
}

__device__ inline void mailbox_wait(void* mailbox, int round) {
  asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }"
               ::"r"(in_shared(mailbox)), "r"(round & 1) : "memory");
}

// Stores 8 bytes at `base + offset` in the shared memory of the cluster's block `rank`.
__device__ inline void mailbox_send(void* mailbox, int rank, void* base, int offset, unsigned long long word) {
  unsigned remote_mailbox, remote_base;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote_mailbox) : "r"(in_shared(mailbox)), "r"(rank));
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote_base) : "r"(in_shared(base)), "r"(rank));
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b64 [%0], %1, [%2];"
               ::"r"(remote_base + offset), "l"(word), "r"(remote_mailbox) : "memory");
}
