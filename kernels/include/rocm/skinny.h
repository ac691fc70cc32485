// A tile for small M, where the time goes on reading b, the weights, once.
//
// No other wave wants the same weights, so they go from global memory straight to the matrix unit. The
// tile is narrow, so that there is one for every CU, and its waves take turns along K, so that each CU
// has many loads in flight. The waves' sums meet in LDS.
#pragma once

#include <rocm/edges.h>

namespace flopwatch::rocm {

// A wave loads `wave_k` of K before it multiplies any.
template <class In, int block_m, int block_n, int wave_k, int waves>
struct SkinnyTile {
  static constexpr unsigned kM = block_m, kN = block_n, kMostK = wave_k * waves, kThreads = waves * kWave;
  // Down M first, so that tiles which want the same weights run together.
  static constexpr unsigned kXcds = 1, kGroup = 4;
  using Slice = GlobalSlice<In, block_m, block_n>;
  static_assert(waves > 1 && wave_k % Slice::kDepth == 0, "it needs several waves, and whole slices");

  // Calls store(sums, 0, 0) in the first wave.
  static FLOPWATCH_DEVICE void multiply(const Part<In>& part, auto store) {
    __shared__ Vector<float, 4> others[waves - 1][kM / 16][kN / 16][kWave];
    Accumulator<block_m, block_n> sums;
    const unsigned wave = wave_id();
    unsigned k = wave * wave_k;
    for (; k + wave_k <= part.depth; k += kMostK) {
      Slice slices[wave_k / Slice::kDepth];
#pragma unroll
      for (unsigned i = 0; i < wave_k / Slice::kDepth; ++i) slices[i].load(part, 0, 0, k + i * Slice::kDepth);
      // Or the compiler would save registers by putting each load off until its data is needed.
      fence_schedule();
#pragma unroll
      for (const Slice& slice : slices) sums.add_product(slice.a, slice.b);
    }
    if (k < part.depth) add_remainder(sums, part, 0, 0, k);

    const auto each_sum = [&](auto visit) __attribute__((always_inline)) {
#pragma unroll
      for (unsigned i = 0; i < kM / 16; ++i)
#pragma unroll
        for (unsigned j = 0; j < kN / 16; ++j) visit(sums.sums[i][j], i, j);
    };
    if (wave) each_sum([&](auto& sum, unsigned i, unsigned j) { others[wave - 1][i][j][lane_id()] = sum; });
    __syncthreads();
    if (wave) return;
#pragma nounroll
    for (auto& other : others)
      each_sum([&](auto& sum, unsigned i, unsigned j) { sum += other[i][j][lane_id()]; });
    store(sums, 0, 0);
  }
};

}  // namespace flopwatch::rocm
