// How persistent workers share the tiles and their steps of K. Plain C++, so that it is tested
// without a GPU.
#pragma once

#include <cuda/hopper/order.h>

namespace flopwatch::cuda::hopper {

inline constexpr int kMostHelpers = 16;  // of one tile
inline constexpr int kMostPeers = 8;

// Some steps of one tile, `StreamK::peers` apart. A piece of no steps means that the worker has
// finished.
struct Piece {
  int tile, start, steps;
};

// The first `whole` tiles go round the workers. Each of the others has an owner, which computes all
// but its last `tail` steps. Those tails, laid end to end, are cut into runs of `share` steps for
// the helpers: the workers that the last round would leave idle.
//
// Unlike in plain stream-K, all the owners are at the same step, so they still share loads in L2.
// Helpers come first in the grid and wait for nobody, so no order of scheduling can deadlock.
//
// Where tiles are very few, each may have `peers` instead: helpers that take its steps in turn and
// finish it together. They wait for each other, so they are neighbours in the grid and few. A
// launch that is partly on the device then holds fewer than kMostPeers clusters that cannot end.
struct StreamK {
  int tiles = 0, steps = 0, workers = 0;
  int whole = 0;  // `tiles`, or a multiple of `workers`
  int tail = 0, share = 1;
  int peers = 1;  // if more, `whole` and `tail` are 0

  constexpr bool is_shared() const { return tail > 0 || peers > 1; }
  FW_HOST_DEVICE constexpr bool has_owners() const { return peers == 1; }
  FW_HOST_DEVICE constexpr int owners() const { return tiles - whole; }
  FW_HOST_DEVICE constexpr int helpers() const { return (owners() * tail + share - 1) / share; }
  constexpr int grid() const { return whole ? workers : helpers() + owners() * peers; }

  FW_HOST_DEVICE constexpr Piece first(int worker) const {
    if (whole) return {worker, 0, steps};
    if (has_owners()) return in_last_round(worker);
    return {worker / peers, worker % peers, (steps - worker % peers + peers - 1) / peers};
  }

  template <bool kShared = true>
  FW_HOST_DEVICE constexpr Piece next(int worker, Piece last) const {
    if (last.tile + workers < whole) return {last.tile + workers, 0, steps};
    if (!kShared || tail == 0) return {};
    if (last.tile < whole) return in_last_round(worker);
    return last.start > 0 ? of_helper(worker, (last.tile + 1 - whole) * tail) : Piece{};
  }

  // The helpers of a tile of the last round, inclusive.
  FW_HOST_DEVICE constexpr int first_helper(int tile) const {
    return has_owners() ? (tile - whole) * tail / share : tile * peers;
  }
  FW_HOST_DEVICE constexpr int last_helper(int tile) const {
    return has_owners() ? ((tile + 1 - whole) * tail - 1) / share : (tile + 1) * peers - 1;
  }

  // Where a helper leaves its sums for a tile. Each piece has its own slot, below `workers`.
  FW_HOST_DEVICE constexpr int slot(int helper, int tile) const {
    return has_owners() ? helper + tile - whole : helper;
  }

 private:
  FW_HOST_DEVICE constexpr Piece in_last_round(int worker) const {
    const int owner = worker - helpers();
    if (owner < 0) return of_helper(worker, worker * share);
    return owner < owners() ? Piece{whole + owner, 0, steps - tail} : Piece{};
  }

  // The helper's piece that begins at `position` in the row of tails.
  FW_HOST_DEVICE constexpr Piece of_helper(int helper, int position) const {
    const int owner = position / tail, done = position % tail;
    const int left = (helper + 1) * share - position;
    if (owner >= owners() || left <= 0) return {};
    return {whole + owner, steps - tail + done, left < tail - done ? left : tail - done};
  }
};

}  // namespace flopwatch::cuda::hopper
