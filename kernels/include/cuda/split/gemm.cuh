// Launches the split-K kernel.
#pragma once

#include <cuda/split/plan.h>

#include <bit>
#include <cuda/machine.cuh>
#include <cuda/split/kernel.cuh>
#include <utility>

namespace flopwatch::cuda::split {

template <class Operands>
static Problem make_problem(const Operands& g, const Partition& cut, dim3 clusters) {
  // TMA is slow to fill with zeros, so an unshared box has no more rows than its matrix.
  const int rows_a = cut.cluster_n == 1 ? std::min(cut.tile_m, g.m) : cut.tile_m;
  const int rows_b = cut.cluster_m == 1 ? std::min(cut.tile_n, g.n) : cut.tile_n;
  const int left_bytes = cut.left_rows() * kStepBytes, steps = ceil_div(g.k, kStep);
  const uint16_t across = cut.cluster_m == 1 ? (1 << cut.cluster_n) - 1 : 0b101;
  const uint16_t down = (1 << cut.cluster_m) - 1;
  const Operand a{reinterpret_cast<const char*>(g.a), cut.swapped ? left_bytes : 0,
                  rows_a * kStepBytes, rows_a / cut.cluster_n,
                  cut.cluster_n > 1 ? across : uint16_t(0)};
  const Operand b{reinterpret_cast<const char*>(g.b), cut.swapped ? 0 : left_bytes,
                  rows_b * kStepBytes, rows_b / cut.cluster_m,
                  cut.cluster_m > 1 ? down : uint16_t(0)};
  const bool vector_stores = has_aligned_rows(g.c, g.n);
  const unsigned vectors_per_row = cut.swapped ? cut.tile_n / 8 : cut.groups_per_split();
  return {
      .operands = {a, b},
      .c = g.c,
      .row_bytes = g.k * int64_t(sizeof(bf16)),
      .m = g.m,
      .n = g.n,
      .tile_m = cut.tile_m,
      .tile_n = cut.tile_n,
      .band = cut.band,
      .shift_m = std::countr_zero(unsigned(cut.cluster_m)),
      .shift_n = std::countr_zero(unsigned(cut.cluster_n)),
      .tiles = {int(clusters.x * clusters.z) * cut.cluster_m, int(clusters.y) * cut.cluster_n},
      .splits = cut.splits,
      .steps = steps / cut.splits,
      .longer_splits = steps % cut.splits,
      .warpgroups = cut.warpgroups(),
      .stages = cut.stages,
      .stage_bytes = cut.stage_bytes(),
      .left_bytes = left_bytes,
      .prefetch_shift = cut.prefetch_shift,
      .groups_per_split = cut.groups_per_split(),
      .received_bytes = cut.received_bytes(),
      .staging_pitch = cut.staging_pitch(),
      .copy_shift = vector_stores ? int(std::bit_width(vectors_per_row - 1)) : 5,
      .swapped = cut.swapped,
      .clustered = cut.cluster_size() > 1,
      .vector_stores = vector_stores,
      .maps = {tensor_map(g.a, g.m, g.k, a.slice_rows), tensor_map(g.b, g.n, g.k, b.slice_rows)}};
}

// `kWidths` is an ascending array of the wgmma widths to compile. `g` has the fields of
// flopwatch::Gemm.
template <const auto& kWidths, Techniques kAllowed = Techniques{}, class Operands>
static Plan plan(const Operands& g) {
  return plan_once(g, [&](const Extent& extent) {
    return best_plan(extent, current_machine<split_gemm<kWidths[0]>>(g.device), kWidths, kAllowed);
  });
}

// Launches c = a @ b.T on `stream`.
template <const auto& kWidths, class Operands>
static void launch_plan(const Operands& g, cudaStream_t stream, const Plan& plan) {
  if (plan.cycles == kNever)
    throw std::invalid_argument(
        "M or N is too large for one grid of this kernel: cut c into parts");
  const Partition& cut = plan.cut;
  const Extent extent{g.m, g.n};
  const dim3 clusters(cut.band, cut.clusters_across(extent), cut.clusters_down(extent) / cut.band);
  // All of shared memory, needed or not: two blocks on a multiprocessor would leave another idle.
  const ClusterLaunch grid(cut.cluster_size(), cut.warpgroups() * kWarpgroup + kProducerThreads,
                           kSharedLimit, stream, cut.early_start);
  const Problem problem = make_problem(g, cut, clusters);
  const auto run = [&]<int kWidth>(std::integral_constant<int, kWidth>) {
    if (kWidth != cut.width) return;
    allow_shared_memory<split_gemm<kWidth>, kSharedLimit>();
    grid.run(split_gemm<kWidth>, clusters, problem);
  };
  [&]<int... i>(std::integer_sequence<int, i...>) {
    (run(std::integral_constant<int, kWidths[i]>{}), ...);
  }(std::make_integer_sequence<int, std::size(kWidths)>{});
}

}  // namespace flopwatch::cuda::split
