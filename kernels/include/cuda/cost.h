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
  constexpr double least_bytes() const { return double(m + n) * row_bytes + 2.0 * m * n; }
};

// The rows of a or b that a block asks of L2 itself, and how many clusters ask for the same ones.
struct Reads {
  int rows;
  int64_t readers;

  // L2 serves many readers of one line more cheaply than it serves one or two.
  constexpr double bytes() const {
    constexpr double kAmongMany = 0.735;
    return rows * kStepBytes * (kAmongMany + (1 - kAmongMany) * std::min(1.0, 2.0 / readers));
  }
};

// One block's work in one step along K.
struct Step {
  int slabs, width;  // it multiplies so many times 64 rows by `width` rows
  int rows;          // that land in its shared memory, by multicast too
  Reads a, b;
  int stages;

  // The tensor cores take 2 cycles for each row of the width.
  constexpr double matrix_cycles() const { return 2.0 * slabs * width; }

  // A row that does not start on a cache line touches two.
  constexpr double l2_bytes(const Extent& extent) const {
    constexpr double kMisaligned = 1.72;
    return (a.bytes() + b.bytes()) * (extent.row_bytes % kStepBytes ? kMisaligned : 1);
  }

  // The longest of its limits, and somewhat more where several are close.
  double cycles(const Extent& extent) const {
    constexpr double kOperandRow = 1.07;  // for wgmma to read from shared memory
    constexpr double kLoop = 125, kRefill = 367;
    constexpr double kLandingRate = 96, kL2Rate = 52;  // bytes a cycle
    double sum = 0;
    for (const double limit :
         {std::max(matrix_cycles(), kOperandRow * slabs * (64 + width)), kLoop,
          kRefill / (stages - 1), rows * kStepBytes / kLandingRate, l2_bytes(extent) / kL2Rate}) {
      const double fourth = limit * limit * limit * limit;
      sum += fourth * fourth;
    }
    return std::sqrt(std::sqrt(std::sqrt(sum)));
  }
};

// Of the last tile's way out to c, for each of its elements.
inline constexpr double kStoreCycles = 0.055;

// The time of a launch between its set-up and its last epilogue. Its busiest block would take
// `path` if DRAM kept up, and its blocks take `steps` in all.
inline double streaming_cycles(double path, const Step& step, double steps, double dram_bytes,
                               const Extent& extent, const Machine& machine) {
  constexpr double kDramEfficiency = 0.96, kClockLoss = 0.234, kL2Energy = 0.02;
  const double dram = dram_bytes / (kDramEfficiency * machine.dram_bytes_per_cycle);
  // Products and loads draw power, even wasted ones, and power lowers the clock.
  const double energy = steps * (step.matrix_cycles() + kL2Energy * step.l2_bytes(extent));
  return std::hypot(path, dram) + kClockLoss * energy / machine.multiprocessors();
}

}  // namespace flopwatch::cuda
