// What follows from a Tiling: warps, registers, shared memory, and each block's share of the tiles.
#pragma once

#include <cuda/hopper/order.h>
#include <cuda/hopper/plan.h>
#include <cuda/hopper/stream_k.h>

#include <cuda/barrier.cuh>
#include <cuda/wgmma.cuh>

namespace flopwatch::cuda::hopper {

template <class Input, Tiling kTiling>
struct Config {
  using In = Input;
  static constexpr int kBlockM = kTiling.block_m, kBlockN = kTiling.block_n;
  static constexpr int kBlockK = kBoxBytes / sizeof(In);
  static constexpr int kClusterM = kTiling.cluster_m, kClusterN = kTiling.cluster_n;
  static constexpr int kCluster = kClusterM * kClusterN;
  static constexpr bool kOverlap = kTiling.overlap, kStreamK = kTiling.stream_k;

  // Each consumer warpgroup multiplies kSlabs slabs of 64 rows. The producer comes after them.
  static constexpr int kConsumers = kTiling.consumers();
  static constexpr int kSlabs = kBlockM / kWgmmaRows / kConsumers;
  // Two consumers need more than an even share of the registers. Only a whole warpgroup can give
  // its own up, so the producer is then one; otherwise a warp is enough.
  static constexpr bool kRebalance = kConsumers > 1;
  static constexpr int kThreads = kConsumers * kWarpgroup + (kRebalance ? kWarpgroup : 32);
  static constexpr int kSums = kBlockN / 2;  // for each thread and slab

  // fp8 tensor cores keep only some 14 bits of a sum. Each K step's products are therefore added to
  // the totals with ordinary fp32 instructions.
  static constexpr bool kPromote = std::is_same_v<In, e4m3>;

  static constexpr int kProducerRegisters = 40, kConsumerRegisters = 232;
  static constexpr int kDataRegisters =
      kSlabs * kSums + (kPromote ? kSums : 0) + (kOverlap ? kSlabs * kSums / 2 : 0);

  // c leaves in patches of 16 rows by one box's width, or what is left of the tile's.
  static constexpr int kPatchRows = 16, kPatchCols = kBoxBytes / sizeof(bf16);
  static constexpr int kNarrowCols = kBlockN % kPatchCols;
  static constexpr int kPatchBytes = kPatchRows * kBoxBytes;
  static constexpr int kStagingBytes = kTiling.staging_bytes();

  static constexpr int kABytes = kBlockM * kBoxBytes, kBBytes = kBlockN * kBoxBytes;
  static constexpr int kStageBytes = kABytes + kBBytes;
  static constexpr int kStages = kTiling.stages();
  static constexpr int kSharedBytes = kStages * (kStageBytes + 2 * kBarrierBytes) + kStagingBytes;

  static_assert(kBlockM == 64 || kBlockM == 128 || kBlockM == 256,
                "BLOCK_M must be 64, 128 or 256");
  static_assert(kBlockN % 16 == 0 && kBlockN <= 256, "BLOCK_N must be a multiple of 16, up to 256");
  static_assert(kCluster == 1 || kCluster == 2 || kCluster == 4, "a cluster is 1, 2 or 4 blocks");
  static_assert(kDataRegisters + 32 <= kConsumerRegisters, "the tile does not fit in registers");
  static_assert(kStages >= 2, "the pipeline needs two stages");
  static_assert(kSharedBytes <= kSharedLimit, "the stages do not fit in shared memory");
};

// Addresses in a block's shared memory: the stages, the staging buffers, then the barriers.
template <class C>
struct Shared {
  uint32_t base;

  __device__ uint32_t a(int stage) const { return base + stage * C::kStageBytes; }
  __device__ uint32_t b(int stage) const { return a(stage) + C::kABytes; }
  __device__ uint32_t staging(int warp) const { return a(C::kStages) + warp * 2 * C::kPatchBytes; }
  // A phase of `full` ends when the stage's bytes have landed; of `empty`, when every consumer in
  // the cluster has finished with them.
  __device__ uint32_t full(int stage) const {
    return a(C::kStages) + C::kStagingBytes + stage * kBarrierBytes;
  }
  __device__ uint32_t empty(int stage) const { return full(C::kStages + stage); }
};

// The kernel's argument.
struct Problem {
  CUtensorMap a, b, c, narrow_c;
  TileOrder order;  // of whole clusters' tiles
  int m, n;
  StreamK work;      // in steps of kBlockK along K
  float4* partials;  // see exchange_partials
  uint64_t *flags, token;
  bool zigzag;
  const char *rows_a, *rows_b;
  int64_t row_bytes;
  int prefetch_bytes;
};

// A block computes the tile of c at `corner`, and stores the part of it from `own` on.
struct Tile {
  Position corner, own;
};

// This block's place in its cluster, and in its share of the tiles.
template <class C>
class Worker {
 public:
  const int rank_m = blockIdx.x % C::kClusterM, rank_n = blockIdx.x % C::kCluster / C::kClusterM;

  __device__ explicit Worker(const Problem& problem)
      : problem_(problem), piece_(problem.work.first(index())) {
    locate();
  }
  __device__ static int index() { return blockIdx.x / C::kCluster; }
  __device__ bool busy() const { return piece_.steps > 0; }
  __device__ Piece piece() const { return piece_; }
  __device__ Tile tile() const { return tile_; }

  // Its divisions take some hundreds of cycles: call it while something else is under way.
  __device__ void advance() {
    piece_ = problem_.work.template next<C::kStreamK>(index(), piece_);
    if (busy()) locate();
  }

 private:
  __device__ void locate() {
    const Position place = problem_.order[piece_.tile];
    tile_.own = {(place.row * C::kClusterM + rank_m) * C::kBlockM,
                 (place.col * C::kClusterN + rank_n) * C::kBlockN};
    tile_.corner = {start_inside(tile_.own.row, C::kBlockM, problem_.m, C::kPatchRows),
                    start_inside(tile_.own.col, C::kBlockN, problem_.n, C::kPatchCols)};
  }

  const Problem& problem_;
  Piece piece_;
  Tile tile_;
};

}  // namespace flopwatch::cuda::hopper
