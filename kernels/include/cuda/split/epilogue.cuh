// Adds up the splits of a tile across their cluster, and takes the result to c.
#pragma once

#include <cuda/split/block.cuh>

namespace flopwatch::cuda::split {

// Each split finishes a run of the tile's groups of 8 right rows. A thread sends its sums for a
// group to the same thread of that split, which adds them in a fixed order.
//
// One warp runs a chain of address arithmetic at some ten cycles an instruction, and a short launch
// ends that much later. So the constructor does it, while the first loads are under way.
template <int kWidth>
class Epilogue {
 public:
  using Sums = float[kWidth / 2];

  __device__ Epilogue(const Problem& problem, const Block& block, int warp)
      : problem_(problem), block_(block) {
    const bool swapped = problem.swapped;
    const int left_rows = swapped ? problem.tile_n : problem.tile_m;
    const int lane = threadIdx.x % 32, pitch = problem.staging_pitch;
    const int groups = (swapped ? problem.tile_m : problem.tile_n) / 8;
    const int first = block.split * problem.groups_per_split;
    const int mine = max(0, min(problem.groups_per_split, groups - first));
    // A warp whose 16 left rows all lie outside the tile has no groups.
    all_ = 16 * warp < left_rows ? ~0u >> (32 - groups) : 0;
    mine_ = mine ? all_ & (~0u >> (32 - mine) << first) : 0;
    if (problem.splits > 1) {
      if (threadIdx.x == 0)
        barrier_expect(block.received(),
                       mine * (problem.splits - 1) * ((left_rows + 15) / 16) * 512);
      // A split keeps a run of slots for each of the others, beginning with the next.
      const int owner = unsigned(min(lane, groups - 1)) / problem.groups_per_split;
      const int sender = block.split - owner - 1 + (block.split > owner ? 0 : problem.splits);
      const int slot = (sender - owner) * problem.groups_per_split + lane;
      const int rank = owner * block.sharers + block.sharer;
      remote_slot_ = address_at(block.data() + slot * slot_bytes(), rank);
      remote_barrier_ = address_at(block.received(), rank);
    }

    const uint32_t staging = block.data() + problem.received_bytes;
    group_bytes_ = swapped ? 8 * pitch : 16;
    fragment_ =
        staging - first * group_bytes_ +
        (swapped ? lane % 8 * pitch + 32 * warp + (lane & 8) * 2 : (16 * warp + lane % 16) * pitch);

    // The part of the staging buffer that no other tile owns, and that lies inside c.
    const int top = block.corner.row + (swapped ? 8 * first : 0);
    const int left = block.corner.col + (swapped ? 0 : 8 * first);
    const int shift = problem.copy_shift, row = max(top, block.own.row) + (threadIdx.x >> shift);
    const int col = max(left, block.own.col) +
                    (threadIdx.x & ((1 << shift) - 1)) * (problem.vector_stores ? 8 : 1);
    cols_ = min(left + (swapped ? left_rows : 8 * mine), problem.n) - col;
    rows_ = cols_ > 0 ? min(top + (swapped ? 8 * mine : left_rows), problem.m) - row : 0;
    source_ = staging + (row - top) * pitch + (col - left) * sizeof(bf16);
    target_ = problem.c + size_t(row) * problem.n + col;
    // Or the compiler would move all of the above to where it is used.
    asm volatile(""
                 : "+r"(all_), "+r"(mine_), "+r"(fragment_), "+r"(rows_), "+r"(source_),
                   "+l"(target_));
  }

  // Adds the other splits' sums to this split's groups. No split may still read its stages.
  __device__ __forceinline__ void reduce(Sums& sums) const {
#pragma unroll
    for (int group = 0; group < kGroups; ++group)
      send_if(__shfl_sync(~0u, remote_slot_, group) + threadIdx.x * 16, &sums[4 * group],
              __shfl_sync(~0u, remote_barrier_, group), (all_ & ~mine_) >> group & 1);
    barrier_wait(block_.received(), 0);
    if (mine_ == 0) return;

    // Narrow tiles have too few groups to hide a load's latency, so they take several senders at
    // once.
    constexpr int kAtOnce = kGroups == 1 ? 7 : kGroups <= 3 ? 3 : 1;
    const int run_bytes = problem_.groups_per_split * slot_bytes();
    uint32_t from = block_.data() + threadIdx.x * 16 - block_.split * run_bytes;
#pragma unroll 1
    for (int left = problem_.splits - 1; left > 0; left -= kAtOnce, from += kAtOnce * run_bytes)
#pragma unroll
      for (int base = 0; base < kGroups; base += 3) {
        if ((mine_ >> base & 7) == 0) continue;
        float4 parts[kAtOnce][3];
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i)
#pragma unroll
          for (int group = base; group < min(base + 3, kGroups); ++group)
            parts[i][group - base] = load_shared_if(from + i * run_bytes + group * slot_bytes(),
                                                    i < left && mine_ >> group & 1);
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i)
#pragma unroll
          for (int group = base; group < min(base + 3, kGroups); ++group) {
            const float4 part = parts[i][group - base];
            float* four = &sums[4 * group];
            four[0] += part.x, four[1] += part.y, four[2] += part.z, four[3] += part.w;
          }
      }
  }

  // Leaves this split's groups in the staging buffer, as rows of c.
  __device__ __forceinline__ void stage(const Sums& sums) const {
    if (problem_.swapped)
      stage<true>(sums);
    else
      stage<false>(sums);
  }

  // Copies this thread's share of the staging buffer to c.
  __device__ void store() const {
    const int stride = problem_.warpgroups * kWarpgroup >> problem_.copy_shift;
    const int source_step = stride * problem_.staging_pitch;
    const size_t target_step = size_t(stride) * problem_.n;
    uint32_t source = source_;
    bf16* target = target_;
    if (problem_.vector_stores) {
      constexpr int kAtOnce = kGroups <= 2 ? 1 : 4;
#pragma unroll 1
      for (int rows = rows_; rows > 0; rows -= kAtOnce * stride) {
        float4 vectors[kAtOnce];
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i, source += source_step)
          vectors[i] = load_shared_if(source, i * stride < rows);
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i, target += target_step)
          if (i * stride < rows) __stwb(reinterpret_cast<float4*>(target), vectors[i]);
      }
      return;
    }
#pragma unroll 1
    for (int rows = rows_; rows > 0; rows -= stride, source += source_step, target += target_step)
#pragma unroll 1
      for (int col = 0; col < cols_; col += 1 << problem_.copy_shift)
        target[col] = static_cast<const bf16*>(__cvta_shared_to_generic(source))[col];
  }

 private:
  static constexpr int kGroups = kWidth / 8;

  __device__ int slot_bytes() const { return problem_.warpgroups * kWarpgroup * 16; }

  template <bool kTransposed>
  __device__ __forceinline__ void stage(const Sums& sums) const {
#pragma unroll
    for (int group = 0; group < kGroups; ++group)
      stage_fragment<kTransposed>(fragment_ + group * group_bytes_, &sums[4 * group],
                                  mine_ >> group & 1);
  }

  const Problem& problem_;
  const Block& block_;
  uint32_t all_, mine_;  // a bit for each group: of the tile, and of those that this split finishes
  uint32_t remote_slot_ = 0, remote_barrier_ = 0;  // in lane i, where group i is sent
  uint32_t fragment_, group_bytes_;  // where this lane stages group 0, and how far on the next lies
  int rows_, cols_;                  // to copy, counted from this thread's first element
  uint32_t source_;
  bf16* target_;
};

}  // namespace flopwatch::cuda::split
