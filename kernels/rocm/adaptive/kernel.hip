// Chooses the tile by the shape and the number of CUs, and splits K where that leaves CUs idle.
#include <rocm/ragged.h>
#include <rocm/skinny.h>
#include <rocm/split.h>

using namespace flopwatch::rocm;
using Split = SplitOperands<bf16, bf16>;
using Skinny16 = SkinnyTile<bf16, 16, 16, WAVE_K, K_WAVES>;
// Twice as wide, so that a wave loads two fragments of a for one of b, and not four.
using Skinny64 = SkinnyTile<bf16, 64, 32, WAVE_K, K_WAVES>;
using Small = RaggedTile<bf16, 128, 128, 64, 8, GROUP>;
using Large = RaggedTile<bf16, 256, 256, 64, 8, GROUP>;

__global__ __launch_bounds__(Large::kThreads) void gemm_256x256(Split p) { compute_run<Large>(p); }
__global__ __launch_bounds__(Small::kThreads) void gemm_128x128(Split p) { compute_run<Small>(p); }
__global__ __launch_bounds__(Skinny64::kThreads) void gemm_64x32(Split p) { compute_run<Skinny64>(p); }
__global__ __launch_bounds__(Skinny16::kThreads) void gemm_16x16(Split p) { compute_run<Skinny16>(p); }
__global__ __launch_bounds__(kReduceThreads) void reduce_partials(Split p) { add_partials(p); }

#ifndef __HIP_DEVICE_COMPILE__
// The elements of C that the busiest CU computes, counting the overhang of its tiles.
template <class Tile>
size_t busiest_cu(const Operands<bf16, bf16>& p, unsigned units) {
  return size_t(ceil_div(ceil_div(p.m, Tile::kM) * ceil_div(p.n, Tile::kN), units)) * Tile::kM * Tile::kN;
}

void launch_gemm(const Operands<bf16, bf16>& p, const Target& target) {
  const unsigned units = target.units();
  // A small tile loads twice as much for each product, so it is taken to run at SMALL_TILE_PCT of the rate.
  const bool small = 100 * busiest_cu<Small>(p, units) < SMALL_TILE_PCT * busiest_cu<Large>(p, units);
  if (p.m <= Skinny16::kM)
    launch_split<Skinny16>(gemm_16x16, reduce_partials, p, target, units, MIN_DEPTH);
  else if (p.m <= SKINNY_M)
    launch_split<Skinny64>(gemm_64x32, reduce_partials, p, target, units, MIN_DEPTH);
  else if (small)
    launch_split<Small>(gemm_128x128, reduce_partials, p, target, units, MIN_DEPTH);
  else
    launch_split<Large>(gemm_256x256, reduce_partials, p, target, units, MIN_DEPTH);
}
#endif

FLOPWATCH_GEMM_LAUNCHER(launch_gemm)
