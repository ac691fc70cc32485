// Estimates a Hopper GEMM's time, so that a shape can choose its kernel and tile. Plain C++, so
// that it is tested without a GPU.
//
// Times are in cycles. What differs between cards is asked of the device. The constants are rates
// and latencies of the architecture, fitted to timings of many tilings; none names a shape.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>

namespace flopwatch::cuda {

inline constexpr int kStepBytes = 128;  // of each row of a and b, in one step along K
inline constexpr int kSharedLimit = 227 * 1024;
inline constexpr int kLargestCluster = 8;
inline constexpr double kNever = std::numeric_limits<double>::infinity();

constexpr int64_t cover(int64_t size, int64_t unit) { return (size + unit - 1) / unit; }
constexpr int64_t round_up(int64_t size, int64_t unit) { return cover(size, unit) * unit; }

struct Machine {
  // How many clusters of each size run at once, with a multiprocessor for each block. A cluster
  // lies within one GPC, so the larger sizes leave multiprocessors unused.
  std::array<int, kLargestCluster + 1> clusters;
  double dram_bytes_per_cycle;
  int l2_bytes;

  constexpr int multiprocessors() const { return clusters[1]; }
};

struct Extent {
  int64_t m, n, row_bytes;  // of c, and of a row of a or b

  constexpr int steps() const { return cover(row_bytes, kStepBytes); }

  // In a model the kernel before has just written a, so L2 has it if it fits.
  constexpr bool keeps_a(const Machine& machine) const {
    return double(m) * row_bytes < machine.l2_bytes / 2;
  }
  constexpr double dram_bytes(const Machine& machine) const {
    constexpr double kWrittenBack = 0.05;  // the share of c that leaves L2 before the kernel ends
    return double(n + (keeps_a(machine) ? 0 : m)) * row_bytes + kWrittenBack * 2 * m * n;
  }
};

// A grid of clusters that walks c in bands, `band` clusters high and `across` wide. Each cluster
// has `cluster_m` by `cluster_n` tiles, and `size` blocks.
struct Grid {
  int cluster_m, cluster_n, size;
  int64_t band, across;

  // The rows that a block's step takes from L2, for tiles of these sizes. Blocks of one GPC that
  // ask for the same line at about the same time have their requests merged.
  double rows_from_l2(int rows_a, int rows_b, const Machine& machine) const {
    constexpr double kBlocksPerGpc = 12.8;  // as fitted; most GPCs have 16 multiprocessors
    constexpr double kUnmerged = 0.24;      // the share of requests that are never merged
    constexpr double kMulticast = 0.94, kOddBand = 1.1;  // factors on the traffic
    // Single blocks fill one GPC after another, so a GPC has a patch of the band.
    double with_same_b = std::min<double>(band, kBlocksPerGpc);
    double with_same_a = std::min<double>(kBlocksPerGpc / with_same_b, across);
    // Clusters go to the GPCs round-robin, so each reads one of `choices` tiles as if at random.
    const auto expected_readers = [&](double choices) {
      constexpr double kInStep = 0.73;  // the share of them that ask at about the same time
      const double clusters = kBlocksPerGpc / size;
      return 1 + kInStep * (clusters / (choices * (1 - std::pow(1 - 1 / choices, clusters))) - 1);
    };
    if (size > 1) {
      with_same_a = expected_readers(band);
      with_same_b =
          expected_readers(std::clamp<double>(1.0 * machine.clusters[size] / band, 1, across));
    }
    const auto share = [&](int multicast_to, double readers) {
      return multicast_to > 1 ? kMulticast / multicast_to
                              : kUnmerged + (1 - kUnmerged) / std::max(readers, 1.0);
    };
    // The two multiprocessors of a TPC merge best, and an odd band splits some of those pairs.
    return (rows_a * share(cluster_n, with_same_a) + rows_b * share(cluster_m, with_same_b)) *
           (size == 1 && band > 1 && band % 2 ? kOddBand : 1);
  }
};

// One block's work in one step along K.
struct Step {
  int slabs, width;  // it multiplies so many times 64 rows by `width` rows
  double rows_from_l2;
  int stages;

  // The tensor cores take 2 cycles for each row of the width.
  constexpr double matrix_cycles() const { return 2.0 * slabs * width; }

  // The longest of its limits, and somewhat more where several are close. The blocks share L2, and
  // `busy` is the share of the multiprocessors that have one.
  double cycles(const Extent& extent, double busy) const {
    constexpr double kOperandRow = 1.12;  // for wgmma to read from shared memory
    constexpr double kLoop = 64, kRefill = 2020;
    constexpr double kL2Rate = 30.8;      // bytes a cycle, when all multiprocessors are busy
    constexpr double kContention = 0.39;  // the exponent of `busy` in the time of a load
    constexpr double kMisaligned = 1.7;   // a row that does not start on a cache line touches two
    const double l2_bytes =
        rows_from_l2 * kStepBytes * (extent.row_bytes % kStepBytes ? kMisaligned : 1);
    double sum = 0;
    for (const double limit :
         {std::max(matrix_cycles(), kOperandRow * slabs * (64 + width)) + kLoop,
          kRefill / (stages - 1), l2_bytes / kL2Rate * std::pow(std::min(busy, 1.0), kContention)})
      sum += std::pow(limit, 8);
    return std::pow(sum, 1.0 / 8);
  }
};

// The time of a launch between its set-up and its last epilogue. Its busiest block would take
// `path` if DRAM kept up, and its blocks take `steps` in all.
inline double streaming_cycles(double path, const Step& step, double steps, double dram_bytes,
                               const Machine& machine) {
  constexpr double kDuringSetUp = 0.1;  // the share of the bytes that load during set-up
  constexpr double kClockLoss = 0.19;
  const double dram = (1 - kDuringSetUp) * dram_bytes / machine.dram_bytes_per_cycle;
  // Products draw power, even wasted ones, and power lowers the clock.
  return std::sqrt(std::hypot(path * path, dram * dram)) +
         kClockLoss * steps * step.matrix_cycles() / machine.multiprocessors();
}

}  // namespace flopwatch::cuda
