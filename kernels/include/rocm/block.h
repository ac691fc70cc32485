// How a workgroup divides its tile of C among its waves, and K into steps and slices.
#pragma once

#include <rocm/operands.h>
#include <rocm/order.h>
#include <rocm/tile.h>

namespace flopwatch::rocm {

// `most_k` is the K step, unless `stages` of it overflow this arch's LDS: then it is halved to fit.
template <class In, class Out, int block_m, int block_n, int most_k, int waves_m, int waves_n,
          Layout layout = Layout::swizzled, int stages = 2>
struct Block {
  using Problem = Operands<In, Out>;
  static constexpr int kM = block_m, kN = block_n, kMostK = most_k;
  static constexpr int kK = [] {
    int k = most_k;
    while (stages * (block_m + block_n) * k * sizeof(In) > kLdsBytes) k /= 2;
    return k;
  }();
  static constexpr int kThreads = waves_m * waves_n * kWave;
  static constexpr int kWaveM = kM / waves_m, kWaveN = kN / waves_n;
  static constexpr int kSlices = kK * sizeof(In) / Fragment<In>::kSliceBytes;
  static_assert(kWaveM % 16 == 0 && kWaveN % 16 == 0, "each wave needs a multiple of 16 rows and columns");
  static_assert(kSlices > 0, "BLOCK_K is less than one matrix instruction takes");

  using SharedA = SharedTile<In, kM, kK, layout>;
  using SharedB = SharedTile<In, kN, kK, layout>;
  using Sums = Accumulator<kWaveM, kWaveN>;

  // One K step in LDS.
  struct Stage {
    SharedA a;
    SharedB b;
  };

  // One K step on its way to LDS through registers.
  template <class Piece = Chunk>
  struct Staged {
    StagedTile<SharedA, kThreads, Piece> a;
    StagedTile<SharedB, kThreads, Piece> b;

    FLOPWATCH_DEVICE void load(const Block& block, unsigned k) {
      a.load(block.a.from(0, k));
      b.load(block.b.from(0, k));
    }
    FLOPWATCH_DEVICE void store(Stage& stage) const {
      a.store(stage.a);
      b.store(stage.b);
    }
  };

  // This wave's operands for one slice of a step.
  struct Slice {
    RegisterTile<In, kWaveM> a;
    RegisterTile<In, kWaveN> b;

    FLOPWATCH_DEVICE Slice(Stage& stage, int slice) {
      a.load(stage.a, wave_id() / waves_n * kWaveM, slice);
      b.load(stage.b, wave_id() % waves_n * kWaveN, slice);
    }
  };

  GlobalTile<const In> a, b;
  GlobalTile<Out> c;

  static __host__ __device__ unsigned tiles(const Problem& p) { return p.m / kM * (p.n / kN); }

  template <unsigned xcds = 1, unsigned group = 1>
  static FLOPWATCH_DEVICE Block at(const Problem& p, unsigned index) {
    const Place place = place_of<xcds, group>(index, p.m / kM, p.n / kN);
    const unsigned row = place.row * kM, col = place.col * kN;
    return {GlobalTile<const In>{p.a, p.k}.from(row, 0), GlobalTile<const In>{p.b, p.k}.from(col, 0),
            GlobalTile<Out>{p.c, p.n}.from(row, col)};
  }

  // Called by the first `threads` of the workgroup.
  template <int threads = kThreads>
  FLOPWATCH_DEVICE void load_direct(Stage& stage, unsigned k) const {
    rocm::load_direct<threads>(stage.a, a.from(0, k));
    rocm::load_direct<threads>(stage.b, b.from(0, k));
  }

  // Calls step(now, next, k) along K, with the two stages changing places. A turn of the loop is
  // two steps, so that each stage's address is a constant in the instructions.
  static FLOPWATCH_DEVICE void alternate(Stage& even, Stage& odd, unsigned depth, auto step) {
    unsigned k = 0;
    for (; k + kK < depth; k += 2 * kK) {
      step(even, odd, k);
      step(odd, even, k + kK);
    }
    if (k < depth) step(even, odd, k);
  }

  // Adds the product of a whole step.
  static FLOPWATCH_DEVICE void multiply(Sums& sums, Stage& stage) {
#pragma unroll
    for (int index = 0; index < kSlices; ++index) {
      const Slice slice(stage, index);
      sums.add_product(slice.a, slice.b);
    }
  }

  FLOPWATCH_DEVICE void store(const Sums& sums) const {
    sums.store(c.from(wave_id() / waves_n * kWaveM, wave_id() % waves_n * kWaveN));
  }
};

}  // namespace flopwatch::rocm
