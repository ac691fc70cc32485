// The warp-specialised GEMM behind the upper Hopper rungs. One thread keeps a ring of stages full
// by TMA, and consumer warpgroups empty it with wgmma. Tiling and Schedule switch on the rest.
#pragma once

#include <cuda/hopper/config.cuh>
#include <cuda/hopper/epilogue.cuh>
#include <cuda/hopper/partials.cuh>

namespace flopwatch::cuda::hopper {

// Loads one of `kSharers` slices of a tile of `kRows` rows, for all the blocks in `ranks`.
template <int kRows, int kSharers>
__device__ void load_slice(uint32_t tile, const CUtensorMap& map, int row, int col, int slice,
                           uint32_t barrier, uint16_t ranks) {
  const int offset = slice * (kRows / kSharers);
  if constexpr (kSharers == 1)
    tma_load(tile, map, row, col, barrier);
  else
    tma_multicast(tile + offset * kBoxBytes, map, row + offset, col, barrier, ranks);
}

template <class C>
__device__ void produce(const Problem& problem, Shared<C> shared, Worker<C> worker) {
  uint16_t same_rows = 0, same_cols = 0;
  for (int n = 0; n < C::kClusterN; ++n) same_rows |= 1 << (n * C::kClusterM + worker.rank_m);
  for (int m = 0; m < C::kClusterM; ++m) same_cols |= 1 << (worker.rank_n * C::kClusterM + m);

  Ring ring{C::kStages};
  bool backwards = false;
  do {
    const Position corner = worker.tile().corner;
    const Piece piece = worker.piece();
#pragma unroll 1
    for (int step = 0; step < piece.steps; ++step, ring.advance()) {
      const int done = (backwards ? piece.steps - 1 - step : step) * problem.work.peers;
      const int k = (piece.start + done) * C::kBlockK;
      const uint32_t full = shared.full(ring.stage);
      barrier_wait(shared.empty(ring.stage), ring.parity ^ 1);
      barrier_expect(full, C::kStageBytes);
      load_slice<C::kBlockM, C::kClusterN>(shared.a(ring.stage), problem.a, corner.row, k,
                                           worker.rank_n, full, same_rows);
      load_slice<C::kBlockN, C::kClusterM>(shared.b(ring.stage), problem.b, corner.col, k,
                                           worker.rank_m, full, same_cols);
    }
    backwards ^= problem.zigzag;
    worker.advance();
  } while (worker.busy());
  // The block must outlive the other blocks' last arrivals at its barriers.
  if constexpr (C::kCluster > 1) {
#pragma unroll 1
    for (int i = 0; i < C::kStages; ++i, ring.advance())
      barrier_wait(shared.empty(ring.stage), ring.parity ^ 1);
  }
}

// Tells every producer in the cluster that this warpgroup has finished with `stage`.
template <class C>
__device__ void release(Shared<C> shared, int stage) {
  const int thread = threadIdx.x % kWarpgroup;
  if constexpr (C::kCluster == 1) {
    if (thread == 0) barrier_arrive(shared.empty(stage));
  } else if (thread % 32 == 0 && thread / 32 < C::kCluster) {
    barrier_arrive_at(shared.empty(stage), thread / 32);
  }
}

template <class C>
__device__ void consume(const Problem& problem, Shared<C> shared, Worker<C> worker, int warp) {
  using In = typename C::In;
  const int first_row = warp / 4 * C::kSlabs * kWgmmaRows;
  Epilogue<C> epilogue(problem, shared.staging(warp));
  Ring ring{C::kStages};
  const auto slab_of_a = [&](int slab) {
    return shared.a(ring.stage) + (first_row + slab * kWgmmaRows) * kBoxBytes;
  };

  do {
    float sums[C::kSlabs][C::kSums];
    if constexpr (C::kPromote) {
#pragma unroll
      for (int i = 0; i < C::kSlabs * C::kSums; ++i) sums[i / C::kSums][i % C::kSums] = 0;
    }
    const Piece piece = worker.piece();
    int previous = 0;
#pragma unroll 1
    for (int step = 0; step < piece.steps; ++step, ring.advance()) {
      barrier_wait(shared.full(ring.stage), ring.parity);
      if constexpr (C::kPromote) {
        // While this warpgroup adds, the other one has the tensor cores.
#pragma unroll
        for (int slab = 0; slab < C::kSlabs; ++slab) {
          float products[C::kSums];
          wgmma_begin();
          wgmma_box<In>(products, slab_of_a(slab), shared.b(ring.stage), false);
          wgmma_commit();
          wgmma_wait<0>();
          wgmma_settle(products);
          if (slab == C::kSlabs - 1) release(shared, ring.stage);
#pragma unroll
          for (int i = 0; i < C::kSums; ++i) sums[slab][i] += products[i];
        }
      } else {
        wgmma_begin();
#pragma unroll
        for (int slab = 0; slab < C::kSlabs; ++slab)
          wgmma_box<In>(sums[slab], slab_of_a(slab), shared.b(ring.stage), step > 0);
        wgmma_commit();
        wgmma_wait<1>();
        if (step > 0) release(shared, previous);
        previous = ring.stage;
      }
      if constexpr (C::kOverlap) epilogue.send_one();
    }
    if constexpr (C::kOverlap) epilogue.send_rest();  // when K has fewer steps than c has patches

    Tile tile = worker.tile();
    worker.advance();
    tile.corner.row += first_row + warp % 4 * C::kPatchRows;
    if constexpr (!C::kPromote) {
      wgmma_wait<0>();
      release(shared, previous);
#pragma unroll
      for (auto& slab : sums) wgmma_settle(slab);
    }
    bool helping = false;
    if constexpr (C::kStreamK) helping = !exchange_partials<C>(problem, piece, sums, warp);
    if constexpr (C::kOverlap) {
      epilogue.hold(sums, tile);
      if (helping) epilogue.discard();
    } else if (!helping) {
      epilogue.hold(sums, tile);
      epilogue.send_rest();
    }
  } while (worker.busy());
  if constexpr (C::kOverlap) epilogue.send_rest();
  tma_store_wait<0>();
}

// Asks L2 for the start of this thread's share of the rows of a and b. A short kernel would
// otherwise spend much of its time waiting on DRAM, since all its blocks miss on the same lines in
// step.
template <class C>
__device__ void prefetch_operands(const Problem& problem) {
  constexpr int kThreads = C::kConsumers * kWarpgroup;
  const int rows = problem.m + problem.n;
  for (int row = threadIdx.x * gridDim.x + blockIdx.x; row < rows; row += kThreads * gridDim.x) {
    const char* start = row < problem.m ? problem.rows_a + row * problem.row_bytes
                                        : problem.rows_b + (row - problem.m) * problem.row_bytes;
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start),
                 "r"(problem.prefetch_bytes));
  }
}

template <class C>
__global__ void __launch_bounds__(C::kThreads, 1)
    specialised_gemm(const __grid_constant__ Problem problem) {
  extern __shared__ __align__(kBoxAlignment) uint8_t memory[];
  const Shared<C> shared{shared_address(memory)};
  // The shuffle shows the compiler that the value is the same across the warp.
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);

  constexpr int kProducer = C::kConsumers * kWarpgroup;
  if (threadIdx.x == kProducer) {
    tma_prefetch_map(problem.a);
    tma_prefetch_map(problem.b);
  } else if (threadIdx.x == 0) {
    for (int stage = 0; stage < C::kStages; ++stage) {
      barrier_init(shared.full(stage), 1);
      barrier_init(shared.empty(stage), C::kConsumers * C::kCluster);
    }
    barrier_publish();
  }
  __syncwarp();
  if constexpr (C::kCluster > 1) cluster_arrive();
  if (problem.prefetch_bytes > 0 && warp < kProducer / 32) prefetch_operands<C>(problem);
  const Worker<C> worker(problem);
  __syncwarp();
  if constexpr (C::kCluster > 1)
    cluster_wait();
  else
    __syncthreads();

  // All of the above may overlap the stream's previous kernel; what reads or writes a, b or c may
  // not.
  wait_for_previous_kernel();
  allow_next_kernel();

  if (warp >= kProducer / 32) {
    if constexpr (C::kRebalance)
      asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(C::kProducerRegisters));
    if (warp == kProducer / 32 && elect_one()) produce(problem, shared, worker);
  } else {
    if constexpr (C::kRebalance)
      asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(C::kConsumerRegisters));
    if (threadIdx.x == 0) tma_prefetch_map(problem.c);
    consume(problem, shared, worker, warp);
  }
}

}  // namespace flopwatch::cuda::hopper
