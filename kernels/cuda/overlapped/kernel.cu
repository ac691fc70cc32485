// Adds an overlapped epilogue: a finished tile waits in registers as bf16, and leaves a patch at a
// time during the products of the next. Its [tune] space is there to be searched for one shape.
#include <cuda/entry.cuh>
#include <cuda/hopper/gemm.cuh>

using namespace flopwatch;
using namespace flopwatch::cuda;

static void launch(const Gemm<bf16, bf16>& g, cudaStream_t stream) {
  constexpr hopper::Tiling kTiling{BLOCK_M, BLOCK_N, CLUSTER_M, CLUSTER_N, /*overlap=*/true};
  hopper::launch<kTiling>(g, stream, {.band_rows = BAND_ROWS});
}

PYBIND11_MODULE(overlapped, m) { define_gemm(m, Access::vectors, launch); }
