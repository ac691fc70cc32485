// The choices that make one launch of the warp-specialised GEMM, and how a shape decides them.
// Plain C++, so that it is tested without a GPU.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

namespace flopwatch::cuda::hopper {

// Fixed when the kernel is compiled.
struct Tiling {
  int block_m = 128, block_n = 256;  // one block's tile of c
  int cluster_m = 1, cluster_n = 1;  // neighbouring blocks that share their loads
  int stages = 0;                    // 0 for as many as fit
  bool overlap = false;              // store each tile during the products of the next
};

// Chosen at each launch.
struct Schedule {
  bool persistent = true;  // each block loops over tiles; otherwise it has one
  int band_rows = 2048;    // rows of c in a band of TileOrder
  bool zigzag = true;      // every other tile runs K backwards, from what L2 read last
  bool stream_a = false, stream_b = false, stream_c = false;  // see l2_policy
  int prefetch_bytes = 0;  // of each row of a and b, asked of L2 at the start; a multiple of 16
};

struct Extent {
  int64_t m, n, row_bytes;  // of c, and of a row of a or b
};

struct Candidate {
  Tiling tiling;
  double speed;                 // on a shape that it fills, relative to the other candidates
  int64_t least_row_bytes = 0;  // a shorter K rules it out
};

// How many tiles the busiest block computes.
constexpr int64_t rounds(const Tiling& t, const Extent& extent, int multiprocessors) {
  const auto cover = [](int64_t size, int64_t step) { return (size + step - 1) / step; };
  const int64_t tiles =
      cover(extent.m, t.block_m * t.cluster_m) * cover(extent.n, t.block_n * t.cluster_n);
  return cover(tiles, std::max(1, multiprocessors / (t.cluster_m * t.cluster_n)));
}

// The index of the candidate whose busiest block finishes first. Large tiles load the least for
// each product, but small ones leave fewer multiprocessors idle in the last round.
constexpr int best_candidate(std::span<const Candidate> candidates, const Extent& extent,
                             int multiprocessors) {
  const auto time = [&](const Candidate& c) {
    if (extent.row_bytes < c.least_row_bytes) return 1e300;
    return rounds(c.tiling, extent, multiprocessors) * c.tiling.block_m * c.tiling.block_n /
           c.speed;
  };
  return std::ranges::min_element(candidates, {}, time) - candidates.begin();
}

constexpr Schedule schedule_for(const Tiling& tiling, const Extent& extent, int multiprocessors) {
  // The first two steps of K. A larger prefetch keeps DRAM from the first loads.
  if (rounds(tiling, extent, multiprocessors) == 1) return {.prefetch_bytes = 256};
  // A round spans a narrow c from side to side. It then reads its rows of a once, and all of b
  // again.
  if (extent.n <= 2048) return {.band_rows = 1, .stream_a = true, .stream_c = true};
  return {.stream_b = true, .stream_c = true};
}

}  // namespace flopwatch::cuda::hopper
