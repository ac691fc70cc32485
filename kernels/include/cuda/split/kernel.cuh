// The GEMM for shapes with too few large tiles to fill the device. Each block has one tile, or one
// split of its K. Only wgmma's width is compiled in; Partition sets the rest at each launch.
#pragma once

#include <cuda/split/epilogue.cuh>

namespace flopwatch::cuda::split {

// Keeps one operand's box in each stage full. Blocks that need the same box each load a slice of it
// for all of them.
__device__ inline void produce(const Problem& problem, const Block& block, int which) {
  const Operand& operand = problem.operands[which];
  const CUtensorMap& map = problem.maps[which];
  const int slice = (which ? block.rank_m : block.rank_n) * operand.slice_rows;
  const int row = (which ? block.corner.col : block.corner.row) + slice;
  const uint32_t first_target = block.data() + operand.offset + slice * kStepBytes;
  const uint16_t ranks = operand.ranks << (block.split * block.sharers +
                                           (which ? block.sharer - block.rank_m : block.rank_m));
  const int bytes = operand.bytes, stage_bytes = problem.stage_bytes, stages = problem.stages;
  const int end = (block.first_step + block.steps) * kStep;

  wait_for_previous_kernel();
  const auto run = [&](auto load) {
    int k = block.first_step * kStep;
#pragma unroll 1
    for (int lap = 0; k < end; ++lap) {
      const int lap_end = min(end, k + stages * kStep);
      uint32_t full = block.full(0), target = first_target;
#pragma unroll 1
      for (; k < lap_end; k += kStep, full += kBarrierBytes, target += stage_bytes) {
        if (lap > 0) barrier_wait(full + kFullToEmpty, ~lap & 1);
        barrier_expect(full, bytes);
        load(target, k, full);
      }
    }
  };
  if (ranks)
    run([&](uint32_t to, int k, uint32_t full) { tma_multicast(to, map, row, k, full, ranks); });
  else
    run([&](uint32_t to, int k, uint32_t full) { tma_load(to, map, row, k, full); });
}

// Asks L2 for the start of this block's rows, which needs neither the barriers nor the previous
// kernel's end.
__device__ inline void prefetch(const Problem& problem, const Block& block) {
  const int shift = problem.prefetch_shift, line = threadIdx.x & ((1 << shift) - 1);
  if (line >= block.steps) return;
  const int64_t offset = int64_t(block.first_step + line) * kStepBytes;
  const int first = threadIdx.x >> shift, stride = problem.warpgroups * kWarpgroup >> shift;
  // The `turns` blocks that read the same rows take one each in turn.
  const auto ask = [&](const Operand& operand, int top, int rows, int turn, int turns) {
#pragma unroll 1
    for (int row = turn + first * turns; row < rows; row += stride * turns)
      asm volatile("prefetch.global.L2 [%0];" ::"l"(operand.rows + (top + row) * problem.row_bytes +
                                                    offset));
  };
  ask(problem.operands[1], block.corner.col, min(problem.tile_n, problem.n), block.place.row,
      problem.tiles.row);
  ask(problem.operands[0], block.corner.row, min(problem.tile_m, problem.m), block.place.col,
      problem.tiles.col);
}

template <int kWidth>
__device__ void consume(const Problem& problem, const Block& block, int warp) {
  const int threads = problem.warpgroups * kWarpgroup;
  const Epilogue<kWidth> epilogue(problem, block, warp);
  // One lane of each warp tells one sharer that the warpgroup has finished with a stage. Only a
  // stage that will be filled again is released, so no arrival outlives the block it goes to.
  const bool releases = threadIdx.x % 32 == 0 && warp % 4 < block.sharers;
  int to_release = releases ? block.steps - problem.stages : 0;
  const uint32_t first_empty = address_at(
      block.full(0) + kFullToEmpty, block.split * block.sharers + (warp & (block.sharers - 1)));
  const uint64_t first_left = wgmma_tile(block.data() + warp / 4 * kWgmmaRows * kStepBytes);
  const uint64_t first_right = wgmma_tile(block.data() + problem.left_bytes);
  const uint32_t stride = problem.stage_bytes / 16;

  float sums[kWidth / 2] = {};
  wait_for_previous_kernel();
  allow_next_kernel();
  // Nothing hides this loop's own instructions when a tile is narrow, so it only adds and compares.
  uint32_t previous = 0;
#pragma unroll 1
  for (int left_over = block.steps, parity = 0; left_over > 0;
       left_over -= problem.stages, parity ^= 1) {
    uint64_t left = first_left, right = first_right;
    uint32_t full = block.full(0), empty = first_empty;
    const uint32_t end = block.full(min(left_over, problem.stages));
#pragma unroll 1
    do {
      barrier_wait(full, parity);
      wgmma_begin();
      wgmma<bf16>(sums, left, right, true);
      wgmma<bf16>(sums, left + 2, right + 2, true);
      wgmma<bf16>(sums, left + 4, right + 4, true);
      wgmma<bf16>(sums, left + 6, right + 6, true);
      wgmma_commit();
      wgmma_wait<1>();
      barrier_arrive_if(previous);
      previous = to_release-- > 0 ? empty : 0;
      left += stride, right += stride, empty += kBarrierBytes, full += kBarrierBytes;
    } while (full != end);
  }
  wgmma_wait<0>();
  wgmma_settle(sums);

  if (problem.clustered) cluster_arrive();
  if (problem.splits > 1) {
    cluster_wait();
    epilogue.reduce(sums);
  } else {
    sync_first(threads);
  }
  epilogue.stage(sums);
  sync_first(threads);
  epilogue.store();
  __syncwarp();
  if (problem.clustered && problem.splits == 1)
    cluster_wait();  // for this block's multicasts to land
}

template <int kWidth>
__global__ void __launch_bounds__(kMostWarpgroups* kWarpgroup + kProducerThreads, 1)
    split_gemm(const __grid_constant__ Problem problem) {
  extern __shared__ __align__(kBoxAlignment) uint8_t memory[];
  // The shuffle shows the compiler that the value is the same across the warp.
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  const int operand = warp - 4 * problem.warpgroups;  // the last two warps load a and b
  const Block block(problem, memory);
  if (operand < 0) {
    if (problem.prefetch_shift >= 0) prefetch(problem, block);
  } else if (elect_one()) {
    tma_prefetch_map(problem.maps[operand]);
    // mbarrier.init takes one address for a whole warp, so spreading it over lanes is far slower.
    const uint32_t first = block.full(0) + operand * kFullToEmpty;
    const int arrivals = operand ? problem.warpgroups * block.sharers : 2;
#pragma unroll
    for (int stage = 0; stage < kMostStages; ++stage)
      barrier_init(first + stage * kBarrierBytes, arrivals);
    if (operand) barrier_init(block.received(), 1);
    barrier_publish();
  }
  __syncwarp();
  // Splits first meet at the cluster barrier that precedes the epilogue.
  if (block.sharers > 1) {
    cluster_arrive();
    cluster_wait();
  } else {
    __syncthreads();
  }

  if (operand >= 0) {
    if (elect_one()) produce(problem, block, operand);
    __syncwarp();
    if (problem.clustered) cluster_arrive(), cluster_wait();
  } else {
    consume<kWidth>(problem, block, warp);
  }
}

}  // namespace flopwatch::cuda::split
