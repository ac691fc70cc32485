// Tiles that may hang over the edges of the matrices, for kernels that take any M, N and K.
//
// A row past the edge of a or b is read from inside the matrix instead: it only feeds sums that are
// never stored. What lies past the end of K must count as zero.
#pragma once

#include <rocm/operands.h>
#include <rocm/order.h>
#include <rocm/tile.h>

namespace flopwatch::rocm {

// One workgroup's work: rows x cols of C from (row, col), over `depth` of K. a and b start there.
template <class In>
struct Part {
  GlobalTile<const In> a, b;
  unsigned row, col, rows, cols, depth;

  // This workgroup's tile of a kernel of the type `Tile`, over all of K.
  template <class Tile, class Out>
  static FLOPWATCH_DEVICE Part of(const Operands<In, Out>& p) {
    const Place place =
        place_of<Tile::kXcds, Tile::kGroup>(blockIdx.x, ceil_div(p.m, Tile::kM), ceil_div(p.n, Tile::kN));
    const unsigned row = place.row * Tile::kM, col = place.col * Tile::kN;
    return {
        GlobalTile<const In>{p.a, p.k}.from(row, 0), GlobalTile<const In>{p.b, p.k}.from(col, 0), row, col,
        min(p.m - row, unsigned(Tile::kM)),          min(p.n - col, unsigned(Tile::kN)),          p.k};
  }
};

// A wave's operands for one matrix instruction, loaded from global memory with no stop in LDS.
template <class In, int rows, int cols>
struct GlobalSlice {
  static_assert(Fragment<In>::kChunks == 1, "a lane's fragment must be one chunk");
  static constexpr unsigned kChunk = sizeof(Chunk) / sizeof(In), kDepth = 4 * kChunk;
  RegisterTile<In, rows> a = {};
  RegisterTile<In, cols> b = {};

  // Each lane loads `count` elements of its rows, from `k` + count * (lane / 16). They need no alignment.
  template <unsigned count = kChunk>
  FLOPWATCH_DEVICE void load(const Part<In>& part, unsigned row, unsigned col, unsigned k) {
    const auto fill = [&](auto& tile, GlobalTile<const In> source, unsigned first, unsigned inside) {
#pragma unroll
      for (unsigned i = 0; i < sizeof tile / sizeof(Chunk); ++i) {
        const unsigned offset = source.offset(min(first + 16 * i + lane_id() % 16, inside - 1),
                                              lane_id() / 16 * count * sizeof(In));
        __builtin_memcpy(&tile.fragments[i], (const In*)((const char*)(source.corner + k) + offset),
                         count * sizeof(In));
      }
    };
    fill(b, part.b, col, part.cols);
    fill(a, part.a, row, part.rows);
  }
};

// Adds what is left of the part's K from `k` on: whole chunks first, and then single elements.
template <class In, int rows, int cols>
FLOPWATCH_DEVICE void add_remainder(Accumulator<rows, cols>& sums, const Part<In>& part, unsigned row,
                                    unsigned col, unsigned k) {
  using Slice = GlobalSlice<In, rows, cols>;
  const auto add = [&]<unsigned count>(unsigned begin, unsigned end) __attribute__((always_inline)) {
#pragma nounroll
    for (unsigned at = begin; at < end; at += 4 * count) {
      Slice slice;
      if (at + lane_id() / 16 * count < end) slice.template load<count>(part, row, col, at);
      sums.add_product(slice.a, slice.b);
    }
  };
  const unsigned chunks_end = part.depth - part.depth % Slice::kChunk;
  add.template operator()<Slice::kChunk>(k, chunks_end);
  add.template operator()<1>(chunks_end, part.depth);
}

// Stores those of a wave's sums that lie inside C. They start at (row, col) of the part.
template <class In, class Out, int rows, int cols>
FLOPWATCH_DEVICE void store_inside(const Accumulator<rows, cols>& sums, const Operands<In, Out>& p,
                                   const Part<In>& part, unsigned row, unsigned col) {
  const GlobalTile<Out> c = GlobalTile<Out>{p.c, p.n}.from(part.row, part.col);
#pragma unroll
  for (int i = 0; i < rows / 16; ++i) {
    const unsigned y = row + 16 * i + lane_id() % 16;
    if (y >= part.rows) continue;
#pragma unroll
    for (int j = 0; j < cols / 16; ++j) {
      const unsigned x = col + 16 * j + lane_id() / 16 * 4;
      const auto four = __builtin_convertvector(sums.sums[i][j], Vector<Out, 4>);
      Out* const to = c.template at<Out>(y, x * sizeof(Out));
      if (x + 4 <= part.cols) {
        __builtin_memcpy(to, &four, sizeof four);
      } else {
#pragma nounroll
        for (unsigned e = 0; x + e < part.cols; ++e) to[e] = four[e];
      }
    }
  }
}

// The body of a kernel whose workgroups each compute one `Tile` of C, over all of K.
template <class Tile, class In, class Out>
FLOPWATCH_DEVICE void compute_tile(const Operands<In, Out>& p) {
  const auto part = Part<In>::template of<Tile>(p);
  Tile::multiply(part, [&](const auto& sums, unsigned row, unsigned col)
                           __attribute__((always_inline)) { store_inside(sums, p, part, row, col); });
}

}  // namespace flopwatch::rocm
