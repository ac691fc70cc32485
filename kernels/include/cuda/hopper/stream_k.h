// How persistent workers share the tiles and their steps of K. Plain C++, so that it is tested
// without a GPU.
#pragma once

#include <cuda/hopper/order.h>

namespace flopwatch::cuda::hopper {

inline constexpr int kMostHelpers = 16;  // of one tile

// Some steps of one tile. A piece of no steps means that the worker has finished.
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
// If `tail` is all the steps, rounded up to whole shares, there are no owners. A tile's helpers
// then finish it together and wait for each other, so all must be on the device at once.
struct StreamK {
  int tiles = 0, steps = 0, workers = 0;
  int whole = 0;  // `tiles`, or a multiple of `workers`
  int tail = 0, share = 1;

  FW_HOST_DEVICE constexpr int owners() const { return tiles - whole; }
  FW_HOST_DEVICE constexpr int helpers() const { return (owners() * tail + share - 1) / share; }
  FW_HOST_DEVICE constexpr bool has_owners() const { return tail < steps; }
  constexpr int grid() const { return whole ? workers : helpers() + has_owners() * owners(); }

  FW_HOST_DEVICE constexpr Piece first(int worker) const {
    return whole ? Piece{worker, 0, steps} : in_last_round(worker);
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
    return (tile - whole) * tail / share;
  }
  FW_HOST_DEVICE constexpr int last_helper(int tile) const {
    return ((tile + 1 - whole) * tail - 1) / share;
  }

  // Where a helper leaves its sums for a tile. Each piece has its own slot, below `workers`.
  FW_HOST_DEVICE constexpr int slot(int helper, int tile) const {
    return has_owners() ? helper + tile - whole : helper;
  }

 private:
  FW_HOST_DEVICE constexpr Piece in_last_round(int worker) const {
    const int owner = worker - helpers();
    if (owner < 0) return of_helper(worker, worker * share);
    return has_owners() && owner < owners() ? Piece{whole + owner, 0, steps - tail} : Piece{};
  }

  // The helper's piece that begins at `position` in the row of tails.
  FW_HOST_DEVICE constexpr Piece of_helper(int helper, int position) const {
    const int owner = position / tail, done = position % tail;
    const int left = (helper + 1) * share - position;
    if (owner >= owners() || left <= 0) return {};
    const int start = steps - tail + done, count = left < tail - done ? left : tail - done;
    return start < 0 ? Piece{whole + owner, 0, count + start} : Piece{whole + owner, start, count};
  }
};

}  // namespace flopwatch::cuda::hopper
