// Stream-K's hand-over of fp32 sums between the blocks that share a tile, through global memory.
#pragma once

#include <cuda/hopper/config.cuh>

namespace flopwatch::cuda::hopper {

// Each warp's rows are finished by one block: the owner or, where there is none, the peers in
// turn, since one block is slow to read the sums of many. The same warp of each other block writes
// its sums and raises a flag. They are added in a fixed order, so every launch gives one result.
//
// A raised flag holds the launch's 64-bit token, so scratch memory needs no clearing. Its reader
// lowers it again, because a CUDA graph replays a launch with the same token.
//
// Returns whether this warp now has the finished sums.
template <class C>
__device__ __forceinline__ bool exchange_partials(const Problem& problem, Piece piece,
                                                  float (&sums)[C::kSlabs][C::kSums], int warp) {
  const StreamK& work = problem.work;
  if (piece.tile < work.whole) return true;
  constexpr int kVectors = C::kSlabs * C::kSums / 4;
  const int lane = threadIdx.x % 32;
  const auto place = [&](int helper) {
    const int block = work.slot(helper, piece.tile) * C::kCluster + blockIdx.x % C::kCluster;
    return block * C::kConsumers * 4 + warp;
  };
  const auto four = [&](int i) { return &sums[4 * i / C::kSums][4 * i % C::kSums]; };

  const int self = Worker<C>::index();
  const int first = work.first_helper(piece.tile), last = work.last_helper(piece.tile);
  if (work.has_owners() ? piece.start > 0 : self != first + warp % work.peers) {
    const int mine = place(self);
    float4* vectors = problem.partials + mine * kVectors * 32 + lane;
#pragma unroll
    for (int i = 0; i < kVectors; ++i)
      __stcg(vectors + i * 32, {four(i)[0], four(i)[1], four(i)[2], four(i)[3]});
    __syncwarp();
    if (lane == 0)
      asm volatile("st.release.gpu.u64 [%0], %1;" ::"l"(problem.flags + mine), "l"(problem.token)
                   : "memory");
    __syncwarp();
    return false;
  }
  const int others = last - first + work.has_owners();
  const auto other = [&](int i) { return place(first + i + (first + i >= self)); };
  // Each lane watches one helper's flag.
  static_assert(kMostHelpers <= 32);
  uint64_t* const flag = problem.flags + other(min(lane, others - 1));
  uint64_t seen;
  do asm volatile("ld.acquire.gpu.u64 %0, [%1];" : "=l"(seen) : "l"(flag) : "memory");
  while (!__all_sync(~0u, seen == problem.token));
  __syncwarp();
  if (lane < others) *flag = 0;
  // Where registers allow, two helpers' sums are on their way at once.
#pragma unroll(kVectors <= 16 ? 2 : 1)
  for (int helper = 0; helper < others; ++helper) {
    const float4* vectors = problem.partials + other(helper) * kVectors * 32 + lane;
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const float4 v = __ldcg(vectors + i * 32);
      four(i)[0] += v.x, four(i)[1] += v.y, four(i)[2] += v.z, four(i)[3] += v.w;
    }
  }
  return true;
}

}  // namespace flopwatch::cuda::hopper
