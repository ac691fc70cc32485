// The top rung. Adds a kernel for a few rows of a, and a choice by shape: of the kernel, its tile
// and its cluster, by the estimate in cost.h. It takes any M, N and K, at any address.
#include <cuda/direct.cuh>
#include <cuda/entry.cuh>
#include <cuda/hopper/gemm.cuh>
#include <cuda/padding.cuh>
#include <cuda/split/gemm.cuh>

using namespace flopwatch;
using namespace flopwatch::cuda;

// With so many widths, some tile nearly always fills its last wave.
static constexpr int kWidths[] = {8,  16, 24, 32,  40,  48,  56,  64,  72,
                                  80, 88, 96, 112, 128, 144, 160, 176, 192};

static constexpr hopper::Candidate tile(int width, int cluster_m = 1, int cluster_n = 1) {
  return {{.block_n = width,
           .cluster_m = cluster_m,
           .cluster_n = cluster_n,
           .overlap = true,
           .stream_k = true}};
}
static constexpr hopper::Candidate kCandidates[] = {
    // Over many rounds, single blocks drift apart and share less than cost.h expects.
    {tile(256, 2).tiling, 1.025},
    tile(256),
    // Outside a cluster, the widths 240 and 224 spill if they have stream-K.
    tile(240, 1, 2), tile(224, 1, 2), {{.block_n = 224, .overlap = true}},
    tile(208), tile(192), tile(176), tile(160), tile(144), tile(128), tile(128, 2)};

static void launch(const Gemm<bf16, bf16>& given, cudaStream_t stream) {
  const Padded padded(given, stream);
  const auto& g = padded.operands;
  const Machine machine = current_machine<split::split_gemm<kWidths[0]>>(g.device);
  if (const int warps = direct::warps_for(g, machine.multiprocessors()))
    return direct::launch(g, stream, warps);
  const split::Plan split = split::plan<kWidths>(g);
  const hopper::Plan persistent = hopper::plan<kCandidates>(g);
  // The persistent kernel stores by TMA.
  if (persistent.cycles < split.cycles && has_aligned_rows(g.c, g.n))
    hopper::launch_plan<kCandidates>(g, stream, persistent);
  else
    split::launch_plan<kWidths>(g, stream, split);
}

PYBIND11_MODULE(hopper, m) { define_gemm(m, Access::elements, launch); }
