// Adds split K: the blocks of a cluster each take a part of one tile's K, and add up their sums
// through each other's shared memory. A narrow c with a long K then fills the device.
#include <cuda/entry.cuh>
#include <cuda/split/gemm.cuh>

using namespace flopwatch;
using namespace flopwatch::cuda;

static constexpr int kWidths[] = {8, 16, 32, 64, 96, 128, 192};

static void launch(const Gemm<bf16, bf16>& g, cudaStream_t stream) {
  constexpr split::Techniques kAllowed{
      .most_splits = MOST_SPLITS, .early_start = false, .any_layout = false};
  split::launch_plan<kWidths>(g, stream, split::plan<kWidths, kAllowed>(g));
}

PYBIND11_MODULE(split_k, m) { define_gemm(m, Access::vectors, launch); }
