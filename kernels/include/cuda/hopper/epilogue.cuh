// Takes a warp's finished sums to c: registers, then shared memory, then TMA.
#pragma once

#include <cuda/fragment.cuh>
#include <cuda/hopper/config.cuh>

namespace flopwatch::cuda::hopper {

// Holds a tile as bf16, in half the registers of its sums, so that the next tile can begin while
// this one leaves patch by patch. Each warp has its own buffers, so none waits for another.
template <class C>
class Epilogue {
 public:
  static constexpr int kPatchesPerSlab = ceil_div(C::kBlockN, C::kPatchCols);
  static constexpr int kPatches = C::kSlabs * kPatchesPerSlab;

  __device__ Epilogue(const Problem& problem, uint32_t staging)
      : problem_(problem), staging_(staging) {}

  // Takes the sums, which begin at `tile.corner` in c. The last tile must have left.
  __device__ void hold(const float (&sums)[C::kSlabs][C::kSums], Tile tile) {
#pragma unroll
    for (int slab = 0; slab < C::kSlabs; ++slab)
#pragma unroll
      for (int i = 0; i < C::kSums; i += 2)
        pairs_[(slab * C::kSums + i) / 2] = pack_bf16(sums[slab][i], sums[slab][i + 1]);
    tile_ = tile;
    sent_ = 0;
  }

  // Forgets the tile, which is another block's to store.
  __device__ void discard() { sent_ = kPatches; }

  // Sends the next patch, if one is held.
  __device__ void send_one() {
    if (sent_ == kPatches) return;
    // Unrolled, because an index known only at run time would move pairs_ out of registers.
#pragma unroll
    for (int patch = 0; patch < kPatches; ++patch)
      if (patch == sent_) send(patch);
    ++sent_;
  }

  __device__ void send_rest() {
#pragma unroll
    for (int patch = 0; patch < kPatches; ++patch)
      if (patch >= sent_) send(patch);
    sent_ = kPatches;
  }

 private:
  static constexpr int kPairsPerPatch = C::kPatchRows * C::kPatchCols / 2 / 32;

  __device__ __forceinline__ void send(int patch) {
    const int row = tile_.corner.row + patch / kPatchesPerSlab * kWgmmaRows;
    const int col = tile_.corner.col + patch % kPatchesPerSlab * C::kPatchCols;
    // TMA drops a store past the edge. A branch here would cost the widest tiles their registers.
    const bool own = row >= tile_.own.row && col >= tile_.own.col;
    const int lane = threadIdx.x % 32;
    const uint32_t buffer = staging_ + buffer_ * C::kPatchBytes;
    buffer_ ^= 1;
    const bool narrow = patch % kPatchesPerSlab == C::kBlockN / C::kPatchCols;
    const uint32_t* pairs =
        &pairs_[patch / kPatchesPerSlab * C::kSums / 2 + patch % kPatchesPerSlab * kPairsPerPatch];
    if (lane == 0) tma_store_wait<1>();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < (narrow ? C::kNarrowCols : C::kPatchCols) / 16; ++i) {
      const int piece = 2 * i + lane / 16;
      store_matrices(buffer + (narrow ? lane % 16 * C::kNarrowCols * sizeof(bf16) + 16 * piece
                                      : swizzled<kBoxBytes>(lane % 16, piece)),
                     pairs + 4 * i);
    }
    tma_store_fence();
    __syncwarp();
    if (lane == 0)
      tma_store(narrow ? problem_.narrow_c : problem_.c, own ? row : problem_.m, col, buffer);
    __syncwarp();
  }

  const Problem& problem_;
  const uint32_t staging_;
  uint32_t pairs_[C::kSlabs * C::kSums / 2];
  Tile tile_{};
  int sent_ = kPatches, buffer_ = 0;
};

}  // namespace flopwatch::cuda::hopper
