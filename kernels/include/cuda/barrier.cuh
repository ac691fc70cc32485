// Hopper's shared-memory barriers (mbarrier), each named by its shared-memory address.
#pragma once

#include <cstdint>

namespace flopwatch::cuda {

inline constexpr int kBarrierBytes = 8;

__device__ inline void barrier_init(uint32_t barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

// Shows newly initialised barriers to the copy engine and the cluster. Synchronise after it.
__device__ inline void barrier_publish() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// Arrives, and keeps the phase open until copies have delivered `bytes`.
__device__ inline void barrier_expect(uint32_t barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

__device__ inline void barrier_arrive(uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// The same place in the shared memory of the cluster's block `rank`.
__device__ inline uint32_t address_at(uint32_t address, int rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

__device__ inline void barrier_arrive_at(uint32_t barrier, int rank) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address_at(barrier, rank))
               : "memory");
}

// Arrives at a result of address_at, unless it is 0, and without a branch.
__device__ inline void barrier_arrive_if(uint32_t barrier) {
  asm volatile(
      "{\n.reg .pred some;\nsetp.ne.u32 some, %0, 0;\n"
      "@some mbarrier.arrive.shared::cluster.b64 _, [%0];\n}" ::"r"(barrier)
      : "memory");
}

// If `wanted`, writes four sums to another block, and counts their bytes on its barrier. Both are
// results of address_at. It needs no fence.
__device__ inline void send_if(uint32_t address, const float* sums, uint32_t barrier, bool wanted) {
  asm volatile(
      "{\n.reg .pred wanted;\nsetp.ne.u32 wanted, %6, 0;\n"
      "@wanted st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], "
      "{%1, %2, %3, %4}, [%5];\n}" ::"r"(address),
      "f"(sums[0]), "f"(sums[1]), "f"(sums[2]), "f"(sums[3]), "r"(barrier), "r"(int(wanted))
      : "memory");
}

// Waits for the end of the phase of this parity. On a new barrier, parity 1 passes at once.
__device__ inline void barrier_wait(uint32_t barrier, int parity) {
  asm volatile(
      "{\n.reg .pred done;\nagain:\n"
      "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
      "@!done bra again;\n}" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

// This block's rank in its cluster, and the cluster's place along the grid's x. A grid with no
// clusters counts as one with clusters of one block.
__device__ inline int rank_in_cluster() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

__device__ inline int cluster_x() {
  int place;
  asm("mov.u32 %0, %%clusterid.x;" : "=r"(place));
  return place;
}

// The two halves of a barrier for all the threads of a cluster.
__device__ inline void cluster_arrive() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
}

__device__ inline void cluster_wait() {
  asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
}

// A barrier for the block's first `threads` threads.
__device__ inline void sync_first(int threads) {
  asm volatile("bar.sync 1, %0;" ::"r"(threads) : "memory");
}

// Programmatic dependent launch: a kernel may start while the stream's previous one still runs. It
// must wait for that one before it reads or writes global memory.
__device__ inline void wait_for_previous_kernel() {
  asm volatile("griddepcontrol.wait;" ::: "memory");
}

__device__ inline void allow_next_kernel() {
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
}

// A position in a ring of stages, with the parity of the current lap.
struct Ring {
  const int stages;
  int stage = 0, parity = 0;

  __device__ void advance() {
    if (++stage < stages) return;
    stage = 0;
    parity ^= 1;
  }
};

}  // namespace flopwatch::cuda
