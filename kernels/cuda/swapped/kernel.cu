// For a small M, swaps the operands: b fills wgmma's 64 rows, and a needs only 8. The tiles of b
// can then be so narrow that every multiprocessor streams its own share of the weights.
#include <cuda/entry.cuh>
#include <cuda/split/gemm.cuh>

using namespace flopwatch;
using namespace flopwatch::cuda;

static constexpr int kWidths[] = {8, 16, 32, 64, 96, 128, 192};

static void launch(const Gemm<bf16, bf16>& g, cudaStream_t stream) {
  constexpr split::Techniques kAllowed{.most_splits = 1, .early_start = false, .any_layout = false};
  split::launch_plan<kWidths>(g, stream, split::plan<kWidths, kAllowed>(g));
}

PYBIND11_MODULE(swapped, m) { define_gemm(m, Access::vectors, launch); }
