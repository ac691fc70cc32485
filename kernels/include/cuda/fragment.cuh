// A warp's tensor-core fragments: multiplying them, and moving them between registers and memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cuda/launch.cuh>

namespace flopwatch::cuda {

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// The byte offset of a row's 16-byte `piece` in a tile of 64- or 128-byte rows. The XOR spreads the
// same piece of eight successive rows over all 32 banks. It is also TMA's swizzle of that width.
template <int kRowBytes>
__host__ __device__ constexpr uint32_t swizzled(int row, int piece) {
  static_assert(kRowBytes == 64 || kRowBytes == 128, "a row must be 64 or 128 bytes");
  return row * kRowBytes + (piece ^ (row * kRowBytes / 128 % (kRowBytes / 16))) * 16;
}

// sums (16x8) += a (16x16) @ b (8x16).T
__device__ inline void mma(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Rounds two sums to bf16, `low` at the lower address.
__device__ inline uint32_t pack_bf16(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// Both move four 8x8 matrices. Lanes 8i to 8i + 7 give the addresses of the rows of matrix i.
__device__ inline void load_matrices(uint32_t (&r)[4], uint32_t address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
               : "r"(address)
               : "memory");
}

__device__ inline void store_matrices(uint32_t address, const uint32_t* r) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
               "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3])
               : "memory");
}

// Rounds a warp's 16x8 accumulator and stores it as two 8x8 matrices, if the whole warp `wants` to.
template <bool kTransposed>
__device__ void stage_fragment(uint32_t address, const float* sums, bool wants) {
  const uint32_t top = pack_bf16(sums[0], sums[1]), bottom = pack_bf16(sums[2], sums[3]);
  if (!wants) return;
  if constexpr (kTransposed)
    asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};" ::"r"(address),
                 "r"(top), "r"(bottom)
                 : "memory");
  else
    asm volatile("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%0], {%1, %2};" ::"r"(address),
                 "r"(top), "r"(bottom)
                 : "memory");
}

// 16 bytes of shared memory if `wanted`, and else zeros. With no branch, several loads overlap.
__device__ inline float4 load_shared_if(uint32_t address, bool wanted) {
  float4 v{};
  asm volatile(
      "{\n.reg .pred wanted;\nsetp.ne.u32 wanted, %5, 0;\n"
      "@wanted ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];\n}"
      : "+f"(v.x), "+f"(v.y), "+f"(v.z), "+f"(v.w)
      : "r"(address), "r"(int(wanted))
      : "memory");
  return v;
}

// Writes the part of a warp's 16x8 accumulator at (row, col) that lies inside c. `n` must be even.
__device__ inline void store_fragment(bf16* c, int m, int n, int row, int col, const float* sums) {
  const int lane = threadIdx.x % 32;
  row += lane / 4;
  col += lane % 4 * 2;
#pragma unroll
  for (int half = 0; half < 2; ++half, row += 8)
    if (row < m && col < n)
      *reinterpret_cast<uint32_t*>(c + std::size_t(row) * n + col) =
          pack_bf16(sums[2 * half], sums[2 * half + 1]);
}

}  // namespace flopwatch::cuda
