// Copies operands that TMA cannot read, because their rows do not start on 16 bytes.
#pragma once

#include <cuda/cost.h>

#include <cuda/launch.cuh>
#include <cuda/scratch.cuh>

namespace flopwatch::cuda {

// Each thread writes 8 elements of the longer rows, with zeros past the end of the shorter.
static __global__ void pad_rows(const uint16_t* from, uint4* to, int64_t vectors, int cols,
                                int vectors_per_row) {
  const int64_t index = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (index >= vectors) return;
  const int col = index % vectors_per_row * 8;
  from += index / vectors_per_row * cols + col;
  const auto pair = [&](int i) {
    return (col + i < cols ? from[i] : 0u) | (col + i + 1 < cols ? from[i + 1] : 0u) << 16;
  };
  to[index] = {pair(0), pair(2), pair(4), pair(6)};
}

// A bf16 GEMM with the same result, whose a and b TMA can read. They are copied only if need be.
template <class Operands>
class Padded {
 public:
  Operands operands;

  Padded(const Operands& g, cudaStream_t stream) : operands(g) {
    if (g.k % 8) operands.k = round_up(g.k, kStepBytes / sizeof(bf16));
    operands.a = aligned(g.a, g.m, g.k, a_, stream);
    operands.b = aligned(g.b, g.n, g.k, b_, stream);
  }

 private:
  const bf16* aligned(const bf16* matrix, int rows, int cols, Scratch& copy,
                      cudaStream_t stream) const {
    if (has_aligned_rows(matrix, cols)) return matrix;
    constexpr int kThreads = 256;
    const int64_t vectors = int64_t(rows) * operands.k / 8;
    copy = Scratch(vectors * sizeof(uint4), operands.device);
    pad_rows<<<cover(vectors, kThreads), kThreads, 0, stream>>>(
        reinterpret_cast<const uint16_t*>(matrix), copy.as<uint4>(), vectors, cols, operands.k / 8);
    return copy.as<bf16>();
  }

  Scratch a_, b_;
};

}  // namespace flopwatch::cuda
