// The ping-pong loop at any M, N and K: see ragged.h and edges.h.
#include <rocm/entry.h>
#include <rocm/ragged.h>

using namespace flopwatch::rocm;
using Tile = RaggedTile<bf16, BLOCK_M, BLOCK_N, BLOCK_K, XCDS, GROUP>;

__global__ __launch_bounds__(Tile::kThreads) void ragged_gemm(Operands<bf16, bf16> p) {
  compute_tile<Tile>(p);
}

FLOPWATCH_GEMM(ragged_gemm, Grid::covering<Tile>())
