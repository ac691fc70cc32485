// Stream-K's hand-over of fp32 sums from a tile's helpers to its owner, through global memory.
#pragma once

#include <cuda/hopper/config.cuh>

namespace flopwatch::cuda::hopper {

// A helper's warp writes its sums and raises a flag. The same warp of the owner adds them to its
// own, in a fixed order, so the result is the same in every launch.
//
// A raised flag holds the launch's 64-bit token, so scratch memory needs no clearing. The owner
// lowers it again, because a CUDA graph replays a launch with the same token.
template <class C>
__device__ __forceinline__ void exchange_partials(const Problem& problem, Piece piece,
                                                  float (&sums)[C::kSlabs][C::kSums], int warp) {
  const StreamK& work = problem.work;
  if (piece.tile < work.whole) return;
  constexpr int kVectors = C::kSlabs * C::kSums / 4;
  const int lane = threadIdx.x % 32;
  const auto place = [&](int helper) {
    const int block = work.slot(helper, piece.tile) * C::kCluster + blockIdx.x % C::kCluster;
    return block * C::kConsumers * 4 + warp;
  };
  const auto four = [&](int i) { return &sums[4 * i / C::kSums][4 * i % C::kSums]; };

  if (piece.start > 0) {
    const int mine = place(Worker<C>::index());
    float4* vectors = problem.partials + mine * kVectors * 32 + lane;
#pragma unroll
    for (int i = 0; i < kVectors; ++i)
      __stcg(vectors + i * 32, {four(i)[0], four(i)[1], four(i)[2], four(i)[3]});
    __syncwarp();
    if (lane == 0)
      asm volatile("st.release.gpu.u64 [%0], %1;" ::"l"(problem.flags + mine), "l"(problem.token)
                   : "memory");
    __syncwarp();
    return;
  }
  // Each lane watches one helper's flag.
  static_assert(kMostHelpers <= 32);
  const int first = work.first_helper(piece.tile), last = work.last_helper(piece.tile);
  uint64_t* const flag = problem.flags + place(min(first + lane, last));
  uint64_t seen;
  do asm volatile("ld.acquire.gpu.u64 %0, [%1];" : "=l"(seen) : "l"(flag) : "memory");
  while (!__all_sync(~0u, seen == problem.token));
  __syncwarp();
  if (first + lane <= last) *flag = 0;
  // Where registers allow, two helpers' sums are on their way at once.
#pragma unroll(kVectors <= 16 ? 2 : 1)
  for (int helper = first; helper <= last; ++helper) {
    const float4* vectors = problem.partials + place(helper) * kVectors * 32 + lane;
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const float4 v = __ldcg(vectors + i * 32);
      four(i)[0] += v.x, four(i)[1] += v.y, four(i)[2] += v.z, four(i)[3] += v.w;
    }
  }
}

}  // namespace flopwatch::cuda::hopper
