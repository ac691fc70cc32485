// The split-K kernel's argument, and what each block makes of it.
#pragma once

#include <cuda/hopper/order.h>
#include <cuda/split/partition.h>

#include <cuda/barrier.cuh>
#include <cuda/fragment.cuh>
#include <cuda/wgmma.cuh>

namespace flopwatch::cuda::split {

using hopper::Position;

inline constexpr int kStep = kStepBytes / sizeof(bf16);
inline constexpr int kProducerThreads = 64;  // a warp for each of a and b
inline constexpr int kFullToEmpty = kMostStages * kBarrierBytes;

// How a or b is loaded.
struct Operand {
  const char* rows;
  int offset, bytes;  // of its box in a stage
  int slice_rows;     // that one block loads
  uint16_t ranks;     // the blocks that share the box, from the first; 0 if it is not shared
};

// A short launch feels every instruction before its first load, so the host works out all it can.
// Partition explains most of these.
struct Problem {
  Operand operands[2];
  bf16* c;
  int64_t row_bytes;
  int m, n, tile_m, tile_n, band;
  int shift_m, shift_n;              // logarithms of cluster_m and cluster_n
  Position tiles;                    // down and across the grid
  int splits, steps, longer_splits;  // the first `longer_splits` have one step more than `steps`
  int warpgroups, stages, stage_bytes, left_bytes;
  int prefetch_shift;
  int groups_per_split, received_bytes, staging_pitch;
  int copy_shift;  // logarithm of the lanes that copy one row to c
  bool swapped, clustered;
  bool vector_stores;  // each row of c starts on 16 bytes
  CUtensorMap maps[2];
};

// A block's place in its cluster and in the problem, and the addresses in its shared memory.
struct Block {
  uint32_t base;
  int sharers;  // blocks of the cluster with the same split, whose ranks are adjacent
  int split, sharer, rank_m, rank_n;
  Position place;        // among the tiles
  Position corner, own;  // it computes the tile at `corner`, and stores the part from `own` on
  int first_step, steps;

  // The grid is the clusters down a band, by those across c, by the bands. Every other band runs
  // backwards, as in TileOrder.
  __device__ Block(const Problem& problem, const void* memory) : base(shared_address(memory)) {
    sharers = 1 << (problem.shift_m + problem.shift_n);
    split = rank_in_cluster() >> (problem.shift_m + problem.shift_n);
    sharer = rank_in_cluster() & (sharers - 1);
    rank_n = sharer >> problem.shift_m;
    rank_m = sharer - (rank_n << problem.shift_m);
    const int down = blockIdx.z * problem.band + cluster_x();
    const int across = blockIdx.z % 2 ? gridDim.y - 1 - blockIdx.y : blockIdx.y;
    place = {(down << problem.shift_m) + rank_m, (across << problem.shift_n) + rank_n};
    own = {place.row * problem.tile_m, place.col * problem.tile_n};
    // A tile that hangs over an edge is moved inside: TMA is slow to fill with zeros.
    corner = {max(0, min(own.row, problem.m - problem.tile_m)),
              max(0, min(own.col, problem.n - problem.tile_n))};
    first_step = split * problem.steps + min(split, problem.longer_splits);
    steps = problem.steps + (split < problem.longer_splits);
  }

  // A phase of `full` ends when the stage's bytes have landed; of `empty`, which lies kFullToEmpty
  // further, when every sharer has finished with them; of `received`, when the other splits' sums
  // have landed.
  __device__ uint32_t full(int stage) const { return base + stage * kBarrierBytes; }
  __device__ uint32_t received() const { return base + 2 * kFullToEmpty; }
  __device__ uint32_t data() const { return base + kHeaderBytes; }
};

}  // namespace flopwatch::cuda::split
