// The packed, threaded GEMM behind the AVX2 and AVX-512 rungs.
//
// Each thread owns a rectangle of c, so threads share nothing that is written and meet only at the
// end. A thread packs a block of b into its own L2, then runs the rows of a past it. Only b is
// packed: micro-kernels broadcast from a where it lies.
#pragma once

#include <omp.h>

#include <cpu/micro_kernel.h>
#include <cpu/pack.h>

#include <algorithm>
#include <new>

namespace flopwatch::cpu {

struct Blocking {
  int rows, vectors;     // a micro-kernel's tile of c
  int block_n, block_k;  // the most of b that is packed at once
};

struct Range {
  int begin, end;
  int size() const { return end - begin; }
};

constexpr int ceil_div(int x, int y) { return (x - 1) / y + 1; }

// Part `index` of `whole`, cut into `parts` nearly equal ones at multiples of `unit`.
inline Range part(Range whole, int index, int parts, int unit) {
  const long units = ceil_div(whole.size(), unit);
  const auto cut = [&](int i) {
    return int(std::min<long>(whole.begin + units * i / parts * unit, whole.end));
  };
  return {cut(index), cut(index + 1)};
}

// Calls work(thread, threads, buffer) on each thread that the number of products is worth. A
// thread's buffer holds kFloats.
template <std::size_t kFloats, class Work>
void on_threads(double products, Work work) {
  // Below some million products for each, waking a thread costs more than it saves.
  const int wanted = std::clamp<double>(1e-6 * products, 1, omp_get_max_threads());
  bool out_of_memory = false;
#pragma omp parallel num_threads(wanted) reduction(|| : out_of_memory)
  {
    float* const buffer = pack_buffer<kFloats>();
    out_of_memory = !buffer;
    if (buffer) work(omp_get_thread_num(), omp_get_num_threads(), buffer);
  }
  if (out_of_memory) throw std::bad_alloc();
}

template <class Simd, Blocking kBlocking>
class PackedGemm {
 public:
  // Overwrites g.c with g.a @ g.b.T. `g` has the fields of flopwatch::Gemm.
  template <class Operands>
  static void multiply(const Operands& g) {
    constexpr std::size_t kFloats = kBlocking.block_n * kBlocking.block_k;
    on_threads<kFloats>(double(g.m) * g.n * g.k, [&](int thread, int threads, float* buffer) {
      const int across = threads_across(g.m, g.n, threads);
      const Range rows = part({0, g.m}, thread / across, threads / across, kRows);
      const Range cols = part({0, g.n}, thread % across, across, kSplitCols);
      if (rows.size() > 0 && cols.size() > 0) multiply_rectangle(g, rows, cols, buffer);
    });
  }

 private:
  static constexpr int kRows = kBlocking.rows, kCols = kBlocking.vectors * Simd::kWidth;
  // Threads divide c's columns at multiples of this: a wide panel would make their shares uneven.
  static constexpr int kSplitCols = std::min(kCols, 2 * kLine);
  static_assert((kRows + 1) * kBlocking.vectors + 1 <= Simd::kRegisters,
                "the tile does not fit in registers");
  static_assert(kBlocking.block_n % kCols == 0, "BLOCK_N must be a whole number of panels");
  static_assert(kBlocking.block_k % kLine == 0, "BLOCK_K must be a multiple of 16");

  // How many columns the grid of threads has. Threads in one column pack the same part of b, and
  // packing it costs about as much as multiplying it by 32 rows.
  static int threads_across(int m, int n, int threads) {
    const auto cost = [&](int across) {
      const long rows = long(ceil_div(ceil_div(m, kRows), threads / across)) * kRows;
      return (rows + 32) * ceil_div(ceil_div(n, kSplitCols), across);
    };
    int best = 1;
    for (int across = 2; across <= threads; ++across)
      if (threads % across == 0 && cost(across) < cost(best)) best = across;
    return best;
  }

  template <class Operands>
  static void multiply_rectangle(const Operands& g, Range rows, Range cols, float* buffer) {
    const int blocks_n = ceil_div(cols.size(), kBlocking.block_n);
    const int blocks_k = ceil_div(g.k, kBlocking.block_k);
    for (int j = 0; j < blocks_n; ++j)
      for (int k = 0; k < blocks_k; ++k)
        multiply_block(g, rows, part(cols, j, blocks_n, kCols), part({0, g.k}, k, blocks_k, kLine),
                       buffer);
  }

  template <class Operands>
  static void multiply_block(const Operands& g, Range rows, Range cols, Range depth,
                             float* buffer) {
    MicroTile tile{.stride_a = std::size_t(g.k),
                   .stride_c = std::size_t(g.n),
                   .depth = depth.size(),
                   .add = depth.begin > 0};
    const auto row_of = [&](const float* matrix, int row) {
      return matrix + row * tile.stride_a + depth.begin;
    };

    for (int top = rows.begin; top < rows.end; top += kRows) {
      tile.a = row_of(g.a, top);
      for (int left = cols.begin, index = 0; left < cols.end; left += kCols, ++index) {
        const int width = std::min(kCols, cols.end - left), vectors = ceil_div(width, Simd::kWidth);
        float* const panel = buffer + index * kCols * tile.depth;
        if (top == rows.begin) pack_panel<Simd>(row_of(g.b, left), g.k, width, tile.depth, panel);
        tile.panel = panel;
        tile.c = g.c + top * tile.stride_c + left;
        // Each panel in turn fetches one of the next rows of a.
        tile.upcoming = row_of(g.a, std::min(top + kRows + index % kRows, rows.end - 1));
        tile.last_lanes = width - (vectors - 1) * Simd::kWidth;
        micro_kernel_for<Simd, kRows, kBlocking.vectors>(std::min(kRows, rows.end - top),
                                                         vectors)(tile);
      }
    }
  }
};

}  // namespace flopwatch::cpu
