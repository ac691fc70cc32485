// Split K: where C has too few tiles for the CUs, several workgroups take a run of K each.
//
// They write fp32 partial sums, which a second kernel adds in a fixed order. So, unlike with atomics,
// the result is the same every time.
#pragma once

#include <rocm/edges.h>
#include <rocm/entry.h>

namespace flopwatch::rocm {

// `partials` is `runs` matrices of C's size rounded up to whole tiles, `plane` floats apart.
template <class In, class Out>
struct SplitOperands : Operands<In, Out> {
  unsigned runs, run_depth;
  float* partials;
  unsigned stride, plane;
};

// The body of a kernel whose workgroup (x, y) computes `Tile` x of C over run y of K.
template <class Tile, class In, class Out>
FLOPWATCH_DEVICE void compute_run(const SplitOperands<In, Out>& p) {
  auto part = Part<In>::template of<Tile>(p);
  const unsigned k = blockIdx.y * p.run_depth;
  part.a = part.a.from(0, k), part.b = part.b.from(0, k), part.depth = min(p.k - k, p.run_depth);
  Tile::multiply(part, [&](const auto& sums, unsigned row, unsigned col) __attribute__((always_inline)) {
    if (p.runs == 1) return store_inside(sums, p, part, row, col);
    const GlobalTile<float> own{p.partials + blockIdx.y * p.plane, p.stride};
    sums.store(own.from(part.row + row, part.col + col));
  });
}

inline constexpr unsigned kReduceThreads = 256;

// The body of the second kernel: a thread for each element of C.
template <class In, class Out>
FLOPWATCH_DEVICE void add_partials(const SplitOperands<In, Out>& p) {
  const unsigned index = blockIdx.x * kReduceThreads + threadIdx.x;
  if (index >= p.m * p.n) return;
  const float* const first = p.partials + (index / p.n * p.stride + index % p.n);
  float sum = 0;
#pragma unroll 4
  for (unsigned run = 0; run < p.runs; ++run) sum += first[run * p.plane];
  p.c[index] = Out(sum);
}

#ifndef __HIP_DEVICE_COMPILE__
// Cuts K into as many runs as keep the workgroups within `workgroups`, of at least `least_depth` each.
template <class Tile, class In, class Out>
void launch_split(void (*kernel)(SplitOperands<In, Out>), void (*reduce)(SplitOperands<In, Out>),
                  const Operands<In, Out>& operands, const Target& target, unsigned workgroups,
                  unsigned least_depth) {
  const unsigned down = ceil_div(operands.m, Tile::kM), across = ceil_div(operands.n, Tile::kN);
  const unsigned most = std::max(1u, std::min(workgroups / down / across, operands.k / least_depth));
  SplitOperands<In, Out> p{operands};
  p.run_depth = ceil_div(ceil_div(p.k, most), Tile::kMostK) * Tile::kMostK;
  p.runs = ceil_div(p.k, p.run_depth);
  const dim3 grid(down * across, p.runs);
  if (p.runs == 1) return target.launch(kernel, grid, Tile::kThreads, p);

  p.stride = across * Tile::kN, p.plane = down * Tile::kM * p.stride;
  const Workspace workspace(size_t(p.runs) * p.plane * sizeof(float), target);
  p.partials = static_cast<float*>(workspace.memory);
  target.launch(kernel, grid, Tile::kThreads, p);
  target.launch(reduce, ceil_div(p.m * p.n, kReduceThreads), kReduceThreads, p);
}
#endif

}  // namespace flopwatch::rocm
