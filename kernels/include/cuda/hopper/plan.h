// The choices that make one launch of the persistent GEMM, and how a shape decides them.
// Plain C++, so that it is tested without a GPU.
#pragma once

#include <cuda/cost.h>
#include <cuda/hopper/stream_k.h>

#include <span>

namespace flopwatch::cuda::hopper {

// Fixed when the kernel is compiled.
struct Tiling {
  int block_m = 128, block_n = 256;  // one block's tile of c
  int cluster_m = 1, cluster_n = 1;  // neighbouring blocks that share their loads
  bool overlap = false;              // store each tile during the products of the next
  bool stream_k = false;             // idle blocks may share the last round's tiles; see StreamK

  // Each consumer warp stages c in two buffers of 16 rows. The stages and their barriers have the
  // rest.
  constexpr int consumers() const { return block_m == 64 ? 1 : 2; }
  constexpr int staging_bytes() const { return consumers() * 4 * 2 * 16 * kStepBytes; }
  constexpr int stages() const {
    return (kSharedLimit - staging_bytes()) / ((block_m + block_n) * kStepBytes + 16);
  }
};

// Chosen at each launch.
struct Schedule {
  bool persistent = true;  // each block loops over tiles; otherwise it has one
  int band_rows = 2048;    // rows of c in a band of TileOrder
  bool zigzag = true;      // every other tile runs K backwards, from what L2 read last
  int prefetch_bytes = 0;  // of each row of a and b, asked of L2 at the start; a multiple of 16
  StreamK stream_k{};      // used if it is shared
};

struct Candidate {
  Tiling tiling;
  double speed = 1;  // measured over estimated, where cost.h misses something of this tiling
};

struct Plan {
  int candidate = 0;
  Schedule schedule;
  double cycles = kNever;
};

constexpr Schedule schedule_for(const Extent& extent, bool one_round, bool clustered) {
  // The first two steps of K. A larger prefetch keeps DRAM from the first loads.
  Schedule schedule{.prefetch_bytes = one_round ? 256 : 0};
  // A lower band gives a GPC's blocks more to share; see Grid. But each band reads b again.
  if (!clustered && extent.m > 1536) schedule.band_rows = 1024;
  // A round spans a narrow c from side to side, and then reads its rows of a once.
  if (clustered && !one_round && extent.n <= 2048) schedule.band_rows = 1;
  return schedule;
}

// Calls `visit` with each schedule worth a look and its time: whole tiles only, and then each way
// to share the last round.
template <class Visit>
void each_schedule(const Tiling& t, const Extent& extent, const Machine& machine, Visit visit) {
  constexpr double kSetUp = 6030, kNextTile = 150, kHandOver = 3490;
  // For each sum: storing it to c, a helper's pause to write it, and its way through L2.
  constexpr double kStore = 0.094, kWrite = 0.07, kExchange = 0.16;
  const int size = t.cluster_m * t.cluster_n, workers = machine.clusters[size],
            steps = extent.steps();
  const int64_t rows = cover(extent.m, t.block_m * t.cluster_m),
                columns = cover(extent.n, t.block_n * t.cluster_n);
  if (workers == 0) return;
  const double elements = t.block_m * t.block_n;
  const int64_t tiles = rows * columns, rounds = cover(tiles, workers);
  Schedule schedule = schedule_for(extent, rounds == 1, size > 1);
  const int64_t band = std::min(rows, cover(schedule.band_rows, t.block_m * t.cluster_m));
  const Grid grid{t.cluster_m, t.cluster_n, size, band, columns};
  const Step step{t.block_m / 64, t.block_n, grid.rows_from_l2(t.block_m, t.block_n, machine),
                  t.stages()};
  const auto step_with = [&](int64_t busy_workers) {
    return step.cycles(extent, double(busy_workers) * size / machine.multiprocessors());
  };
  double step_cycles = step_with(cover(tiles, rounds));
  const auto offer = [&](double last_steps, double hand_over) {
    const double path = rounds * kNextTile + ((rounds - 1) * steps + last_steps) * step_cycles;
    visit(schedule, kSetUp + kStore * elements + hand_over +
                        streaming_cycles(path, step, double(tiles) * size * steps,
                                         extent.dram_bytes(machine), machine));
  };
  offer(steps, 0);

  const int owners = tiles % workers, idle = workers - owners;
  if (!t.stream_k || owners == 0) return;
  step_cycles = step_with(workers);
  const double write_steps = kWrite * elements / step_cycles;
  // Each helper has at most `pieces`, and each tile at most `helpers`.
  const auto offer_shared = [&](int tail, int share, int pieces, int helpers) {
    if (tail < 1 || tail >= steps || helpers > kMostHelpers) return;
    schedule.stream_k = {int(tiles), steps, workers, int(tiles) - owners, tail, share};
    offer(std::max<double>(steps - tail, share + pieces * write_steps),
          kHandOver + (pieces + helpers) * kExchange * elements);
  };
  // Several helpers for each tile, or several tiles for each helper, keep all of them in step.
  for (int helpers = 1; helpers <= idle / owners; ++helpers) {
    const int even = (steps - write_steps) / (helpers + 1);
    for (const int share : {even, even + 1}) offer_shared(helpers * share, share, 1, helpers);
  }
  if (const int pieces = cover(owners, idle); pieces > 1) {
    const int tail = (steps - pieces * write_steps) / (pieces + 1);
    offer_shared(tail, pieces * tail, pieces, 1);
  }
  // Runs that end in the middle of a tail leave no worker idle. Out of step, helpers share no loads
  // in L2, so there must be few of them for each tile.
  if (const int pieces = cover(owners, idle) + 1; idle < 2 * owners) {
    const int tail = (steps - pieces * write_steps) * idle / workers;
    offer_shared(tail, cover(int64_t(owners) * tail, idle), pieces, cover(idle, owners) + 1);
  }
  // Each peer reads only some warps' sums, but a warp alone is slow to read.
  constexpr double kPeersRead = 0.23;  // of the time that an owner takes
  for (int peers = 3; peers <= std::min<int64_t>({workers / tiles, steps, kMostPeers}); ++peers) {
    schedule.stream_k = {.tiles = int(tiles), .steps = steps, .workers = workers, .peers = peers};
    step_cycles = step_with(tiles * peers);
    offer(cover(steps, peers) + write_steps,
          kHandOver + (1 + (peers - 1) * kPeersRead) * kExchange * elements);
  }
}

// The candidate and schedule that should finish first.
inline Plan best_plan(std::span<const Candidate> candidates, const Extent& extent,
                      const Machine& machine) {
  Plan best;
  for (int i = 0; const Candidate& candidate : candidates) {
    each_schedule(candidate.tiling, extent, machine, [&](const Schedule& schedule, double cycles) {
      if (cycles / candidate.speed < best.cycles) best = {i, schedule, cycles / candidate.speed};
    });
    ++i;
  }
  return best;
}

}  // namespace flopwatch::cuda::hopper
