// Adds stream-K to `overlapped`: blocks that the last round would leave idle take the end of K for
// its tiles, and hand their sums over through L2.
#include <cuda/entry.cuh>
#include <cuda/hopper/gemm.cuh>

using namespace flopwatch;
using namespace flopwatch::cuda;

static constexpr hopper::Candidate kTile[] = {
    {{.cluster_m = 2, .overlap = true, .stream_k = true}}};

static void launch(const Gemm<bf16, bf16>& g, cudaStream_t stream) {
  hopper::launch_plan<kTile>(g, stream, hopper::plan<kTile>(g));
}

PYBIND11_MODULE(stream_k, m) { define_gemm(m, Access::vectors, launch); }
