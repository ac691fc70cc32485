// The GEMM for a few rows of a, where packing b would cost more than multiplying by it.
//
// b is read once, where it lies. Vectors run along K, so each element of c is a dot product whose
// lanes are added at the end. It is a that is packed, since it is small.
#pragma once

#include <cpu/packed_gemm.h>

namespace flopwatch::cpu {

struct DotTile {
  const float* a;  // packed: a vector of each row in turn
  const float* b;
  float* c;
  std::size_t stride_b, stride_c;
  int depth;
  bool add;  // to what c holds, rather than overwrite it
  // Each row of b from `upcoming` on is prefetched into L2, `prefetch_step` floats for every line
  // that is multiplied. The tiles that share rows of b thus share the wait for the next ones.
  const float* upcoming;
  int prefetch_step;
};

template <class Simd, int kRows, int kCols>
void dot_kernel(const DotTile& tile) {
  using Vector = typename Simd::Vector;
  constexpr int kWidth = Simd::kWidth;
  const std::size_t stride = tile.stride_b, prefetch_step = tile.prefetch_step;
  const float *a = tile.a, *b = tile.b, *upcoming = tile.upcoming;

  Vector sums[kRows][kCols];
#pragma GCC unroll 32
  for (int i = 0; i < kRows * kCols; ++i) sums[i / kCols][i % kCols] = Vector{};
  const auto step = [&](auto... mask) __attribute__((always_inline)) {
    Vector rows[kRows];
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) rows[i] = Simd::load(a + i * kWidth);
#pragma GCC unroll 8
    for (int j = 0; j < kCols; ++j) {
      Vector col = Simd::load(b + j * stride, mask...);
      asm("" : "+v"(col));  // Loaded once, not again by each multiply.
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i) sums[i][j] = Simd::multiply_add(rows[i], col, sums[i][j]);
    }
    a += kRows * kWidth;
    b += kWidth;
  };

  int left = tile.depth;
  for (; left >= kLine; left -= kLine, upcoming += prefetch_step) {
#pragma GCC unroll 8
    for (int j = 0; j < kCols; ++j) __builtin_prefetch(upcoming + j * stride, 0, 2);
#pragma GCC unroll 2
    for (int k = 0; k < kLine; k += kWidth) step();
  }
  for (; left > 0; left -= kWidth) step(Simd::first(std::min(left, kWidth)));

#pragma GCC unroll 32
  for (int i = 0; i < kRows * kCols; ++i) {
    float& target = tile.c[i / kCols * tile.stride_c + i % kCols];
    const float sum = Simd::sum(sums[i / kCols][i % kCols]);
    target = tile.add ? target + sum : sum;
  }
}

// `kBlockK` is the most of K that is taken at once. Long runs of b stream best, but kMostRows rows
// of a must stay in L2.
template <class Simd, int kRows, int kCols, int kBlockK, int kMostRows>
class StreamedGemm {
 public:
  static bool takes(int m) { return m <= kMostRows; }

  template <class Operands>
  static void multiply(const Operands& g) {
    // Reading an element of b costs about as much as multiplying it by 8 rows.
    const double products = double(g.m + 8) * g.n * g.k;
    on_threads<kMostRows * kBlockK>(products, [&](int thread, int threads, float* buffer) {
      const Range cols = part({0, g.n}, thread, threads, kLine);
      const int blocks = ceil_div(g.k, kBlockK);
      for (int k = 0; k < blocks && cols.size() > 0; ++k)
        multiply_block(g, cols, part({0, g.k}, k, blocks, kLine), buffer);
    });
  }

 private:
  static constexpr int kWidth = Simd::kWidth;
  static_assert(kRows * (kCols + 1) + 1 <= Simd::kRegisters, "the tile does not fit in registers");
  static_assert(kBlockK % kLine == 0, "BLOCK_K must be a multiple of 16");

  // The smaller kernels serve the edges of c.
  static constexpr auto kKernels = []<int... i>(std::integer_sequence<int, i...>) {
    return std::array{&dot_kernel<Simd, i / kCols + 1, i % kCols + 1>...};
  }(std::make_integer_sequence<int, kRows * kCols>{});

  template <class Operands>
  static void multiply_block(const Operands& g, Range cols, Range depth, float* buffer) {
    const std::size_t stride = g.k;
    const int passes = ceil_div(g.m, kRows), padded = ceil_div(depth.size(), kWidth) * kWidth;
    Range rows_of[kMostRows];

    float* packed = buffer;
    for (int pass = 0; pass < passes; ++pass) {
      const Range rows = rows_of[pass] = part({0, g.m}, pass, passes, 1);
      for (int k = depth.begin; k < depth.end; k += kWidth) {
        const auto mask = Simd::first(std::min(kWidth, depth.end - k));
        for (int row = rows.begin; row < rows.end; ++row, packed += kWidth)
          Simd::store(packed, Simd::load(g.a + row * stride + k, mask));
      }
    }

    DotTile tile{.stride_b = stride,
                 .stride_c = std::size_t(g.n),
                 .depth = depth.size(),
                 .add = depth.begin > 0,
                 .prefetch_step = ceil_div(kLine, passes)};
    for (int left = cols.begin; left < cols.end; left += kCols) {
      const int width = std::min(kCols, cols.end - left);
      tile.b = g.b + left * stride + depth.begin;
      for (int pass = 0; pass < passes; ++pass) {
        const Range rows = rows_of[pass];
        tile.a = buffer + rows.begin * padded;
        tile.c = g.c + rows.begin * tile.stride_c + left;
        tile.upcoming = tile.b + kCols * stride + pass * depth.size() / passes;
        kKernels[(rows.size() - 1) * kCols + width - 1](tile);
      }
    }
  }
};

}  // namespace flopwatch::cpu
