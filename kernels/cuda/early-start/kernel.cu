// Adds an early start: a block sets up, and asks L2 for its first rows, while the stream's previous
// kernel ends. DRAM then works through the gap between two short launches.
#include <cuda/entry.cuh>
#include <cuda/split/gemm.cuh>

using namespace flopwatch;
using namespace flopwatch::cuda;

static constexpr int kWidths[] = {8, 16, 32, 64, 96, 128, 192};

static void launch(const Gemm<bf16, bf16>& g, cudaStream_t stream) {
  constexpr split::Techniques kAllowed{.any_layout = false};
  split::launch_plan<kWidths>(g, stream, split::plan<kWidths, kAllowed>(g));
}

PYBIND11_MODULE(early_start, m) { define_gemm(m, Access::vectors, launch); }
