// The top rung for fp8. Its tiles are smaller, to leave registers for totals in true fp32.
#include <cuda/entry.cuh>
#include <cuda/hopper/gemm.cuh>

using namespace flopwatch;
using namespace flopwatch::cuda;

static constexpr hopper::Candidate kCandidates[] = {
    {{.block_m = 128, .block_n = 192, .cluster_m = 2}},
    {{.block_m = 256, .block_n = 128, .cluster_n = 2}, 0.95},
    {{.block_m = 128, .block_n = 128, .cluster_m = 2, .overlap = true}, 0.93},
    {{.block_m = 64, .block_n = 128, .cluster_m = 2}, 0.73},
};

static void launch(const Gemm<e4m3, bf16>& g, cudaStream_t stream) {
  hopper::launch_plan<kCandidates>(g, stream, hopper::plan<kCandidates>(g));
}

PYBIND11_MODULE(hopper_fp8, m) { define_gemm(m, Access::vectors, launch); }
