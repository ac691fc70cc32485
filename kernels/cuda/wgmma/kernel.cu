// Adds Hopper's instructions: TMA loads whole tiles, and wgmma multiplies them straight from shared
// memory. All warps still move in step, with a block-wide barrier between steps.
#include <cuda/barrier.cuh>
#include <cuda/entry.cuh>
#include <cuda/fragment.cuh>
#include <cuda/wgmma.cuh>

using namespace flopwatch;
using namespace flopwatch::cuda;

constexpr int kBlockM = 128, kBlockN = 256, kBlockK = kBoxBytes / sizeof(bf16), kStages = 4;
constexpr int kThreads = kBlockM / kWgmmaRows * kWarpgroup;
constexpr int kStageBytes = (kBlockM + kBlockN) * kBoxBytes;
constexpr int kSharedBytes = kStages * (kStageBytes + kBarrierBytes);

static __global__ void __launch_bounds__(kThreads, 1)
    wgmma_gemm(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b,
               Gemm<bf16, bf16> g) {
  extern __shared__ __align__(kBoxAlignment) uint8_t memory[];
  const uint32_t base = shared_address(memory);
  const auto tile_a = [&](int step) { return base + step % kStages * kStageBytes; };
  const auto tile_b = [&](int step) { return tile_a(step) + kBlockM * kBoxBytes; };
  const auto landed = [&](int step) {
    return base + kStages * kStageBytes + step % kStages * kBarrierBytes;
  };

  const int tiles_n = ceil_div(g.n, kBlockN), steps = ceil_div(g.k, kBlockK);
  const int top = blockIdx.x / tiles_n * kBlockM, left = blockIdx.x % tiles_n * kBlockN;
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);

  const auto prefetch = [&](int step) {
    if (threadIdx.x != 0 || step >= steps) return;
    barrier_expect(landed(step), kStageBytes);
    tma_load(tile_a(step), a, top, step * kBlockK, landed(step));
    tma_load(tile_b(step), b, left, step * kBlockK, landed(step));
  };
  if (threadIdx.x == 0) {
    for (int stage = 0; stage < kStages; ++stage) barrier_init(landed(stage), 1);
    barrier_publish();
  }
  __syncthreads();
  for (int step = 0; step < kStages - 1; ++step) prefetch(step);

  float sums[kBlockN / 2];
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    barrier_wait(landed(step), step / kStages % 2);
    wgmma_begin();
    wgmma_box<bf16>(sums, tile_a(step) + warp / 4 * kWgmmaRows * kBoxBytes, tile_b(step), step > 0);
    wgmma_commit();
    wgmma_wait<1>();
    __syncthreads();  // both warpgroups have finished with the last step's tiles
    prefetch(step + kStages - 1);
  }
  wgmma_wait<0>();
  wgmma_settle(sums);

#pragma unroll
  for (int j = 0; j < kBlockN / 8; ++j)
    store_fragment(g.c, g.m, g.n, top + 16 * warp, left + 8 * j, &sums[4 * j]);
}

static void launch(const Gemm<bf16, bf16>& g, cudaStream_t stream) {
  allow_shared_memory<wgmma_gemm, kSharedBytes>();
  const int blocks = ceil_div(g.m, kBlockM) * ceil_div(g.n, kBlockN);
  wgmma_gemm<<<blocks, kThreads, kSharedBytes, stream>>>(tensor_map(g.a, g.m, g.k, kBlockM),
                                                         tensor_map(g.b, g.n, g.k, kBlockN), g);
}

PYBIND11_MODULE(wgmma, m) { define_gemm(m, Access::vectors, launch); }
