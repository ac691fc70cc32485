// How a shape decides the split-K kernel's Partition. Plain C++, so that it is tested without a
// GPU.
#pragma once

#include <cuda/split/partition.h>

#include <span>
#include <utility>

namespace flopwatch::cuda::split {

// What a rung may use.
struct Techniques {
  int most_splits = kLargestCluster;
  bool early_start = true;  // see Partition
  bool any_layout = true;   // also unswapped operands, and multicast
};

struct Plan {
  Partition cut;
  double cycles = kNever;
};

inline double cycles(const Partition& cut, const Extent& extent, const Machine& machine) {
  constexpr double kSetUp = 4530, kMulticastSetUp = 570;
  constexpr double kStore = 0.15, kReduce = 0.56;  // for each element of c
  const int64_t rows = cut.clusters_down(extent), columns = cut.clusters_across(extent);
  const int64_t waves = cover(rows * columns, machine.clusters[cut.cluster_size()]);
  const Grid grid{cut.cluster_m, cut.cluster_n, cut.cluster_size(), cut.band, columns};
  const Step step{cut.warpgroups(), cut.width,
                  grid.rows_from_l2(std::min<int64_t>(cut.tile_m, extent.m), cut.tile_n, machine),
                  cut.stages};
  const double busy = double(rows * columns) * cut.cluster_size() / machine.multiprocessors();
  const double finished = double(cut.tile_m) * cut.tile_n / cut.splits;  // elements, by each block
  const double overhead = kSetUp + (cut.cluster_m * cut.cluster_n > 1) * kMulticastSetUp +
                          finished * (kStore + kReduce * (cut.splits - 1));
  const double path = waves * cover(extent.steps(), cut.splits) * step.cycles(extent, busy) +
                      (waves - 1) * overhead;
  // Each wave of a band reads its a again unless L2 keeps it, and each later band reads b again.
  const double again = (extent.keeps_a(machine) ? 0 : (std::min(waves, columns) - 1.0) * extent.m) +
                       (waves > 1) * (rows / cut.band - 1.0) * extent.n;
  const double steps = double(rows * columns) * cut.cluster_m * cut.cluster_n * extent.steps();
  const double dram_bytes = extent.dram_bytes(machine) + again * extent.row_bytes;
  return overhead + streaming_cycles(path, step, steps, dram_bytes, machine);
}

// Completes `cut` from its tile and cluster. False if the kernel cannot run it.
inline bool complete(Partition& cut, const Extent& extent, const Machine& machine,
                     std::span<const int> widths) {
  const auto width = std::ranges::lower_bound(widths, cut.right_rows());
  if (width == widths.end() || cut.warpgroups() > kMostWarpgroups) return false;
  cut.width = *width;
  cut.stages = cut.most_stages();
  cut.band = cut.clusters_down(extent);
  // DRAM would idle while the blocks set up. The prefetch is what it delivers in that time.
  constexpr double kGapCycles = 900;
  const double step_bytes = double(extent.m + extent.n) * cut.splits * kStepBytes;
  if (cut.early_start)
    cut.prefetch_shift = std::clamp<int>(
        std::lround(std::log2(kGapCycles * machine.dram_bytes_per_cycle / step_bytes)), -1, 5);
  constexpr int kGridLimit = 65535;
  return cut.epilogue_bytes() <= kDataBytes &&
         std::max(cut.clusters_down(extent), cut.clusters_across(extent)) <= kGridLimit;
}

// Calls `visit` with `cut`, and with each lower band that divides its height. Only single blocks
// gain by those; see Grid.
template <class Visit>
void each_band(Partition cut, Visit visit) {
  constexpr int kHighest = 16;
  visit(cut);
  if (cut.cluster_size() > 1) return;
  const int down = cut.band;
  for (cut.band = 1; cut.band <= std::min(down / 2, kHighest); ++cut.band)
    if (down % cut.band == 0) visit(cut);
}

// Calls `visit` with each partition worth a look: for each height of tile and shape of cluster, the
// narrowest tiles that fit in half a wave, or in few whole ones. `widths` is in ascending order.
template <class Visit>
void each_partition(const Extent& extent, const Machine& machine, std::span<const int> widths,
                    Techniques allowed, Visit visit) {
  constexpr std::pair<int, int> kSharers[] = {{1, 1}, {1, 2}, {2, 1}, {1, 4}, {2, 2}};
  int64_t last_down = 0;
  for (const int height : {192, 128, 96, 64, 48, 32, 16}) {
    const int64_t down = cover(extent.m, height);
    if (down == std::exchange(last_down, down)) continue;
    for (const auto [cluster_m, cluster_n] : std::span(kSharers).first(allowed.any_layout ? 5 : 1))
      for (int splits = 1; splits <= std::min(allowed.most_splits, extent.steps()); ++splits) {
        const int size = splits * cluster_m * cluster_n;
        if (size > kLargestCluster || machine.clusters[size] == 0 || down % cluster_m) continue;
        if (extent.m < 8 * cluster_n && cluster_n > 1) continue;
        const int64_t resident = machine.clusters[size], column = down / cluster_m;
        const int64_t fewest = cover(column * cover(extent.n, cluster_n * widths.back()), resident);
        int64_t last_n = 0;
        for (const int64_t room : {resident / 2, fewest * resident, (fewest + 1) * resident}) {
          if (room < column) continue;
          const int64_t tile_n =
              round_up(cover(extent.n, room / column * cluster_n), 8 * cluster_m);
          if (tile_n == std::exchange(last_n, tile_n) || tile_n > 64 * kMostWarpgroups) continue;
          for (const bool swapped : {true, false}) {
            Partition cut{.swapped = swapped,
                          .tile_m = int(round_up(cover(extent.m, down), 8 * cluster_n)),
                          .tile_n = int(tile_n),
                          .splits = splits,
                          .cluster_m = cluster_m,
                          .cluster_n = cluster_n,
                          .early_start = allowed.early_start};
            if ((swapped || allowed.any_layout) && complete(cut, extent, machine, widths))
              each_band(cut, visit);
          }
        }
      }
  }
}

// The partition that should finish first. Its time is kNever if the shape is too large for a grid.
inline Plan best_plan(const Extent& extent, const Machine& machine, std::span<const int> widths,
                      Techniques allowed) {
  Plan best;
  each_partition(extent, machine, widths, allowed, [&](const Partition& cut) {
    if (const double time = cycles(cut, extent, machine); time < best.cycles) best = {cut, time};
  });
  return best;
}

}  // namespace flopwatch::cuda::split
