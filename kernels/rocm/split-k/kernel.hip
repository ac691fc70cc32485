// The skinny tile, with K split among workgroups where there are too few tiles for the CUs: see split.h.
#include <rocm/skinny.h>
#include <rocm/split.h>

using namespace flopwatch::rocm;
using Tile = SkinnyTile<bf16, BLOCK_M, BLOCK_N, WAVE_K, K_WAVES>;
using Split = SplitOperands<bf16, bf16>;

__global__ __launch_bounds__(Tile::kThreads) void split_k_gemm(Split p) { compute_run<Tile>(p); }
__global__ __launch_bounds__(kReduceThreads) void reduce_partials(Split p) { add_partials(p); }

#ifndef __HIP_DEVICE_COMPILE__
void launch_gemm(const Operands<bf16, bf16>& p, const Target& target) {
  launch_split<Tile>(split_k_gemm, reduce_partials, p, target, WORKGROUPS_PER_CU * target.units(), MIN_DEPTH);
}
#endif

FLOPWATCH_GEMM_LAUNCHER(launch_gemm)
