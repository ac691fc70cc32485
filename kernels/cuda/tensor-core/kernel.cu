// Adds tensor cores (mma.sync, Ampere and later), and what it takes to feed them: tiles are copied
// asynchronously, STAGES - 1 steps ahead, and swizzled so that ldmatrix meets no bank conflict.
#include <cuda/entry.cuh>
#include <cuda/fragment.cuh>

using namespace flopwatch;
using namespace flopwatch::cuda;

// Warps form a grid over the block's tile, with more of them along its longer side.
constexpr int kWarpsM = BLOCK_M > BLOCK_N ? WARPS / 2 : 2, kWarpsN = WARPS / kWarpsM;
constexpr int kWarpRows = BLOCK_M / kWarpsM, kWarpCols = BLOCK_N / kWarpsN;
constexpr int kThreads = WARPS * 32;
constexpr int kRowBytes = BLOCK_K * sizeof(bf16);
constexpr int kStageBytes = (BLOCK_M + BLOCK_N) * kRowBytes;
constexpr int kSharedBytes = STAGES * kStageBytes;

static_assert(WARPS == 4 || WARPS == 8, "WARPS must be 4 or 8");
static_assert(STAGES >= 2, "the pipeline needs two stages");
static_assert(BLOCK_M % 64 == 0 && BLOCK_N % 64 == 0,
              "BLOCK_M and BLOCK_N must be multiples of 64");
static_assert(kWarpRows * kWarpCols / 32 <= 128, "a warp's tile does not fit in registers");
static_assert(kSharedBytes <= 227 * 1024, "the stages do not fit in shared memory");

// Starts copying kRows by BLOCK_K elements at (top, left), with zeros outside the matrix.
template <int kRows>
static __device__ void copy_tile(uint32_t tile, const bf16* matrix, int rows, int cols, int top,
                                 int left) {
  constexpr int kPieces = kRowBytes / 16;
  const int piece = threadIdx.x % kPieces, col = left + piece * 8;
#pragma unroll
  for (int i = 0; i < kRows; i += kThreads / kPieces) {
    const int row = i + threadIdx.x / kPieces;
    const bool inside = top + row < rows && col < cols;
    const bf16* source = inside ? matrix + size_t(top + row) * cols + col : matrix;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                     tile + swizzled<kRowBytes>(row, piece)),
                 "l"(source), "r"(inside ? 16 : 0)
                 : "memory");
  }
}

static __global__ void __launch_bounds__(kThreads) tensor_core_gemm(Gemm<bf16, bf16> g) {
  extern __shared__ __align__(128) uint8_t memory[];
  const auto tile_a = [&](int step) {
    return shared_address(memory) + step % STAGES * kStageBytes;
  };
  const auto tile_b = [&](int step) { return tile_a(step) + BLOCK_M * kRowBytes; };

  const int tiles_n = ceil_div(g.n, BLOCK_N), steps = ceil_div(g.k, BLOCK_K);
  const int top = blockIdx.x / tiles_n * BLOCK_M, left = blockIdx.x % tiles_n * BLOCK_N;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int warp_top = warp / kWarpsN * kWarpRows, warp_left = warp % kWarpsN * kWarpCols;

  // Past the end of K it commits an empty group, so that wait_group always counts alike.
  const auto prefetch = [&](int step) {
    if (step < steps) {
      copy_tile<BLOCK_M>(tile_a(step), g.a, g.m, g.k, top, step * BLOCK_K);
      copy_tile<BLOCK_N>(tile_b(step), g.b, g.n, g.k, left, step * BLOCK_K);
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
  };
  for (int step = 0; step < STAGES - 1; ++step) prefetch(step);

  float sums[kWarpRows / 16][kWarpCols / 8][4] = {};
  for (int step = 0; step < steps; ++step) {
    asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
    __syncthreads();  // this step's tiles have landed, and the last step's are free
    prefetch(step + STAGES - 1);
#pragma unroll
    for (int k = 0; k < BLOCK_K; k += 16) {
      const auto square = [&](int row) {
        return swizzled<kRowBytes>(row + lane % 16, k / 8 + lane / 16);
      };
      uint32_t a[kWarpRows / 16][4], b[4];
#pragma unroll
      for (int i = 0; i < kWarpRows / 16; ++i)
        load_matrices(a[i], tile_a(step) + square(warp_top + 16 * i));
#pragma unroll
      for (int j = 0; j < kWarpCols / 16; ++j) {
        load_matrices(b, tile_b(step) + square(warp_left + 16 * j));
#pragma unroll
        for (int i = 0; i < kWarpRows / 16; ++i) {
          mma(sums[i][2 * j], a[i], b[0], b[2]);
          mma(sums[i][2 * j + 1], a[i], b[1], b[3]);
        }
      }
    }
  }

#pragma unroll
  for (int i = 0; i < kWarpRows / 16; ++i)
#pragma unroll
    for (int j = 0; j < kWarpCols / 8; ++j)
      store_fragment(g.c, g.m, g.n, top + warp_top + 16 * i, left + warp_left + 8 * j, sums[i][j]);
}

static void launch(const Gemm<bf16, bf16>& g, cudaStream_t stream) {
  allow_shared_memory<tensor_core_gemm, kSharedBytes>();
  const int blocks = ceil_div(g.m, BLOCK_M) * ceil_div(g.n, BLOCK_N);
  tensor_core_gemm<<<blocks, kThreads, kSharedBytes, stream>>>(g);
}

PYBIND11_MODULE(tensor_core, m) { define_gemm(m, Access::vectors, launch); }
