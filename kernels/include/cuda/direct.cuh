// The GEMM for up to 8 rows of a. Warps load b straight into mma's registers, so the first load
// waits for no barrier and no tensor map. Each block reads 8 whole rows of b, which lie together in
// DRAM.
#pragma once

#include <algorithm>
#include <bit>
#include <cuda/barrier.cuh>
#include <cuda/fragment.cuh>

namespace flopwatch::cuda::direct {

inline constexpr int kRows = 8;  // the most rows of a, and the rows of b in one block
// Four lanes share a row, and in one step each loads kDepth vectors of 16 bytes from it.
inline constexpr int kDepth = 4, kStepVectors = 4 * kDepth;
inline constexpr int kFewestWarps = 4, kMostWarps = 16, kResidentWarps = 32;

struct Problem {
  const uint4 *a, *b;
  bf16* c;
  int m, n, vectors;  // `vectors` is a row's length, in units of 16 bytes
};

// Gives zeros unless `wanted`. With no branch, all of a step's loads are under way at once.
__device__ inline uint4 load_if(const uint4* address, bool wanted) {
  uint4 v{};
  asm volatile(
      "{\n.reg .pred wanted;\nsetp.ne.u32 wanted, %5, 0;\n"
      "@wanted ld.global.v4.u32 {%0, %1, %2, %3}, [%4];\n}"
      : "+r"(v.x), "+r"(v.y), "+r"(v.z), "+r"(v.w)
      : "l"(address), "r"(int(wanted)));
  return v;
}

// The same, but past L1, so that b does not evict a.
__device__ inline uint4 stream_if(const uint4* address, bool wanted) {
  uint4 v{};
  asm volatile(
      "{\n.reg .pred wanted;\nsetp.ne.u32 wanted, %5, 0;\n"
      "@wanted ld.global.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];\n}"
      : "+r"(v.x), "+r"(v.y), "+r"(v.z), "+r"(v.w)
      : "l"(address), "r"(int(wanted)));
  return v;
}

// A block's warps take the steps of K in turn, and add up their sums in a fixed order.
//
// A lane's vector is not the eight elements that mma expects of it. But a and b are permuted alike
// along K, so the sums are the same.
static __global__ void __launch_bounds__(32 * kMostWarps, kResidentWarps / kMostWarps)
    direct_gemm(const Problem problem) {
  __shared__ float2 parts[kMostWarps][32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, warps = blockDim.x / 32;
  const int row = lane / 4, left = blockIdx.x * kRows;
  const uint4* a = problem.a + size_t(row) * problem.vectors;
  const uint4* b = problem.b + size_t(min(left + row, problem.n - 1)) * problem.vectors;
  float sums[4] = {};

  wait_for_previous_kernel();
  allow_next_kernel();
#pragma unroll 1
  for (int start = warp * kStepVectors; start < problem.vectors; start += warps * kStepVectors) {
    const int first = start + lane % 4, inside = problem.vectors - first;
    uint4 of_a[kDepth], of_b[kDepth];
#pragma unroll
    for (int i = 0; i < kDepth; ++i) of_b[i] = stream_if(b + first + 4 * i, 4 * i < inside);
#pragma unroll
    for (int i = 0; i < kDepth; ++i)
      of_a[i] = load_if(a + first + 4 * i, 4 * i < inside && row < problem.m);
    __syncwarp();  // or the compiler would start on the products before the last load
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      mma(sums, {of_a[i].x, 0, of_a[i].y, 0}, of_b[i].x, of_b[i].y);
      mma(sums, {of_a[i].z, 0, of_a[i].w, 0}, of_b[i].z, of_b[i].w);
    }
  }

  parts[warp][lane] = {sums[0], sums[1]};
  __syncthreads();
  if (warp > 0 || row >= problem.m) return;
  float2 total{};
#pragma unroll
  for (int other = 0; other < kMostWarps; ++other)
    if (other < warps) total.x += parts[other][lane].x, total.y += parts[other][lane].y;
  const int col = left + lane % 4 * 2;
  bf16* target = problem.c + size_t(row) * problem.n + col;
  if (col < problem.n) target[0] = __float2bfloat16(total.x);
  if (col + 1 < problem.n) target[1] = __float2bfloat16(total.y);
}

// A block's warps for this shape, or 0 if another kernel suits it better. `g` has the fields of
// flopwatch::Gemm.
template <class Operands>
static int warps_for(const Operands& g, int multiprocessors) {
  // Each block reads all of a, so L1 must keep it.
  constexpr int64_t kMostElementsOfA = 1 << 15;
  // Where blocks are fewer than multiprocessors, a longer K is better split among them.
  constexpr int kMostUnsplitSteps = 36;
  const int blocks = ceil_div(g.n, kRows), steps = ceil_div(g.k, 8 * kStepVectors);
  if (g.m > kRows || int64_t(g.m) * g.k > kMostElementsOfA) return 0;
  if (blocks < multiprocessors && steps > kMostUnsplitSteps) return 0;
  // As many as are resident at once. With more blocks than that, each is kept short, so that the
  // last ones do not leave DRAM idle for long.
  const int wanted = std::max(multiprocessors * kResidentWarps / blocks, steps / 2);
  return std::clamp<int>(std::bit_floor(unsigned(std::min(wanted, steps))), kFewestWarps,
                         kMostWarps);
}

// Launches c = a @ b.T on `stream`. Rows of a and b must start on 16 bytes.
template <class Operands>
static void launch(const Operands& g, cudaStream_t stream, int warps) {
  const Problem problem{reinterpret_cast<const uint4*>(g.a),
                        reinterpret_cast<const uint4*>(g.b),
                        g.c,
                        g.m,
                        g.n,
                        g.k / 8};
  ClusterLaunch(1, 32 * warps, 0, stream).run(direct_gemm, ceil_div(g.n, kRows), problem);
}

}  // namespace flopwatch::cuda::direct
