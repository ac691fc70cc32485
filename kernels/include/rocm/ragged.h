// The ping-pong loop on tiles that may hang over the edges of the matrices.
#pragma once

#include <rocm/edges.h>
#include <rocm/pingpong.h>

namespace flopwatch::rocm {

template <class In, int block_m, int block_n, int most_k, unsigned xcds, unsigned group>
struct RaggedTile {
  using B = Block<In, In, block_m, block_n, most_k, 2, 4>;
  static constexpr unsigned kM = block_m, kN = block_n, kMostK = most_k, kThreads = B::kThreads;
  static constexpr unsigned kXcds = xcds, kGroup = group;

  // A Block whose direct loads stay inside the part's rows.
  struct Clamped : B {
    Part<In> part;

    template <int threads = kThreads>
    FLOPWATCH_DEVICE void load_direct(typename B::Stage& stage, unsigned k) const {
      rocm::load_direct<threads, true>(stage.a, part.a.from(0, k), part.rows);
      rocm::load_direct<threads, true>(stage.b, part.b.from(0, k), part.cols);
    }
  };

  // Calls store(sums, row, col) in each wave, with where in the part its sums lie.
  static FLOPWATCH_DEVICE void multiply(const Part<In>& part, auto store) {
    __shared__ typename B::Stage even, odd;
    typename B::Sums sums;
    // Direct loads take whole steps of rows that start on 16 bytes. The rest goes through registers.
    const bool aligned = part.a.stride * sizeof(In) % sizeof(Chunk) == 0;
    const unsigned direct = aligned ? part.depth - part.depth % B::kK : 0;
    const Clamped block{{}, part};
    if (direct) block.load_direct(even, 0);
    const unsigned row = wave_id() / 4 * B::kWaveM, col = wave_id() % 4 * B::kWaveN;
    add_remainder(sums, part, row, col, direct);
    pingpong_loop(block, direct, even, odd, sums);
    store(sums, row, col);
  }
};

}  // namespace flopwatch::rocm
