// Launches the persistent GEMM, with a given tiling or the best of several for the shape.
#pragma once

#include <algorithm>
#include <atomic>
#include <cuda/hopper/kernel.cuh>
#include <cuda/machine.cuh>
#include <cuda/scratch.cuh>
#include <random>
#include <utility>

namespace flopwatch::cuda::hopper {

// A number that no earlier launch has left in scratch memory; see exchange_partials.
inline uint64_t new_token() {
  static std::atomic<uint64_t> token = [] {
    std::random_device random;
    return uint64_t(random()) << 32 | random();
  }();
  return ++token;
}

// Launches c = a @ b.T on `stream`. `g` has the fields of flopwatch::Gemm.
template <Tiling kTiling, class Operands>
static void launch(const Operands& g, cudaStream_t stream, Schedule schedule = {}) {
  using C = Config<std::remove_cvref_t<decltype(*g.a)>, kTiling>;
  constexpr auto kernel = specialised_gemm<C>;
  const int resident = current_machine<kernel>(g.device).clusters[C::kCluster];
  if (resident == 0) throw std::runtime_error("this device has no room for one cluster");

  constexpr int kRows = C::kBlockM * C::kClusterM, kCols = C::kBlockN * C::kClusterN;
  const TileOrder order{ceil_div(g.m, kRows), ceil_div(g.n, kCols),
                        ceil_div(schedule.band_rows, kRows)};
  const int tiles = order.count();
  const int64_t row_bytes = g.k * sizeof(*g.a);
  Problem problem{.a = tensor_map(g.a, g.m, g.k, C::kBlockM / C::kClusterN),
                  .b = tensor_map(g.b, g.n, g.k, C::kBlockN / C::kClusterM),
                  .c = tensor_map(g.c, g.m, g.n, C::kPatchRows),
                  .order = order,
                  .m = g.m,
                  .n = g.n,
                  .work = {tiles, ceil_div(g.k, C::kBlockK),
                           schedule.persistent ? balanced_workers(tiles, resident) : tiles, tiles},
                  .zigzag = schedule.zigzag,
                  .rows_a = reinterpret_cast<const char*>(g.a),
                  .rows_b = reinterpret_cast<const char*>(g.b),
                  .row_bytes = row_bytes,
                  .prefetch_bytes = int(std::min<int64_t>(schedule.prefetch_bytes, row_bytes))};
  if constexpr (C::kNarrowCols > 0)
    problem.narrow_c = tensor_map(g.c, g.m, g.n, C::kPatchRows, C::kNarrowCols * sizeof(bf16));

  Scratch scratch;
  if (C::kStreamK && schedule.stream_k.is_shared()) {
    problem.work = schedule.stream_k;
    const size_t warps = problem.work.workers * C::kCluster * C::kConsumers * 4;
    const size_t vectors = warps * 32 * C::kSlabs * C::kSums / 4;
    scratch = Scratch(vectors * sizeof(float4) + warps * sizeof(uint64_t), g.device);
    problem.partials = scratch.as<float4>();
    problem.flags = reinterpret_cast<uint64_t*>(problem.partials + vectors);
    problem.token = new_token();
  }
  ClusterLaunch(C::kCluster, C::kThreads, C::kSharedBytes, stream)
      .run(kernel, problem.work.grid(), problem);
}

// Of `kCandidates`, an array of Candidate, the one that should finish this shape first.
template <const auto& kCandidates, class Operands>
static Plan plan(const Operands& g) {
  using C = Config<std::remove_cvref_t<decltype(*g.a)>, kCandidates[0].tiling>;
  return plan_once(g, [&](const Extent& extent) {
    return best_plan(kCandidates, extent, current_machine<specialised_gemm<C>>(g.device));
  });
}

template <const auto& kCandidates, class Operands>
static void launch_plan(const Operands& g, cudaStream_t stream, const Plan& plan) {
  [&]<int... i>(std::integer_sequence<int, i...>) {
    ((i == plan.candidate ? launch<kCandidates[i].tiling>(g, stream, plan.schedule) : void()), ...);
  }(std::make_integer_sequence<int, std::size(kCandidates)>{});
}

}  // namespace flopwatch::cuda::hopper
