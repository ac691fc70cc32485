// How one launch of the split-K kernel cuts up a GEMM, and the shared memory that follows from it.
// Plain C++, so that it is tested without a GPU.
#pragma once

#include <cuda/cost.h>

namespace flopwatch::cuda::split {

inline constexpr int kMostStages = 16, kMostWarpgroups = 3;
inline constexpr int kHeaderBytes = 1024;  // the barriers
inline constexpr int kDataBytes = kSharedLimit - kHeaderBytes;

// wgmma multiplies 64 rows of its left operand by any multiple of 8 rows of its right one, the
// width. `swapped` puts b on the left, so that a small M wastes none of the 64.
struct Partition {
  bool swapped = true;
  int tile_m = 0, tile_n = 0;        // one block's tile of c, in multiples of 8
  int splits = 1;                    // blocks of a cluster that share a tile's K
  int cluster_m = 1, cluster_n = 1;  // neighbouring tiles that share their loads
  bool early_start = true;           // set up while the stream's previous kernel still runs
  int band = 1;                      // clusters down c that are neighbours in the grid
  int width = 0, stages = 0;
  int prefetch_shift = -1;  // logarithm of the steps asked of L2 during set-up; -1 for none

  constexpr int left_rows() const { return swapped ? tile_n : tile_m; }
  constexpr int right_rows() const { return swapped ? tile_m : tile_n; }
  constexpr int warpgroups() const { return cover(left_rows(), 64); }
  constexpr int cluster_size() const { return splits * cluster_m * cluster_n; }
  constexpr int64_t clusters_down(const Extent& e) const { return cover(e.m, tile_m * cluster_m); }
  constexpr int64_t clusters_across(const Extent& e) const {
    return cover(e.n, tile_n * cluster_n);
  }
  constexpr int stage_bytes() const { return (tile_m + tile_n) * kStepBytes; }

  // A stage is the left box, then the right one. wgmma reads past a box that is short of its full
  // size, which spoils only sums that are never stored.
  constexpr int overrun_bytes() const {
    return std::max(64 * warpgroups() - tile_m - tile_n, width - right_rows()) * kStepBytes;
  }
  constexpr int most_stages() const {
    return std::min(kMostStages, (kDataBytes - overrun_bytes()) / stage_bytes());
  }

  // The epilogue reuses the stages. Each split finishes this many groups of 8 right rows: it
  // receives their fp32 sums, and stages them as bf16 in rows of c, padded to spread the banks.
  constexpr int groups_per_split() const { return cover(right_rows() / 8, splits); }
  constexpr int received_bytes() const {
    return groups_per_split() * (splits - 1) * warpgroups() * 128 * 16;
  }
  constexpr int staging_pitch() const {
    return (swapped ? warpgroups() * 128 : groups_per_split() * 16) | 16;
  }
  constexpr int epilogue_bytes() const {
    return received_bytes() +
           staging_pitch() * (swapped ? groups_per_split() * 8 : warpgroups() * 64);
  }
};

}  // namespace flopwatch::cuda::split
