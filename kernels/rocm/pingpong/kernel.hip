// Two waves on each SIMD take turns to read and to multiply: see pingpong.h.
#include <rocm/entry.h>
#include <rocm/pingpong.h>

using namespace flopwatch::rocm;
using B = Block<ELEMENT, OUT_ELEMENT, BLOCK_M, BLOCK_N, BLOCK_K, 2, 4>;

__global__ __launch_bounds__(B::kThreads) void pingpong_gemm(B::Problem p) {
  __shared__ B::Stage even, odd;
  B next = B::at<XCDS, GROUP>(p, blockIdx.x);
  next.load_direct(even, 0);
  for (unsigned tile = blockIdx.x + gridDim.x;; tile += gridDim.x) {
    const B block = next;
    B::Sums sums;
    pingpong_loop(block, p.k, even, odd, sums);
    const bool more = PERSISTENT && tile < B::tiles(p);
    if (more) {
      // These loads travel while this tile is stored.
      next = B::at<XCDS, GROUP>(p, tile);
      next.load_direct(even, 0);
    }
    block.store(sums);
    if (!more) break;
  }
}

FLOPWATCH_GEMM(pingpong_gemm, Grid::of<B>(PERSISTENT))
