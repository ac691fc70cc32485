// For small M, the weights stream from global memory straight to the matrix unit: see skinny.h.
#include <rocm/entry.h>
#include <rocm/skinny.h>

using namespace flopwatch::rocm;
using Tile = SkinnyTile<bf16, BLOCK_M, BLOCK_N, WAVE_K, K_WAVES>;

__global__ __launch_bounds__(Tile::kThreads) void skinny_gemm(Operands<bf16, bf16> p) {
  compute_tile<Tile>(p);
}

FLOPWATCH_GEMM(skinny_gemm, Grid::covering<Tile>())
