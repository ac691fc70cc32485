// Hopper's tensor memory accelerator (TMA): one thread copies a whole box of a matrix.
//
// A box here is 128 bytes wide and swizzled. Outside the matrix, loads read zeros and stores
// are dropped, so ragged edges need no code.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <cuda/launch.cuh>

namespace flopwatch::cuda {

inline constexpr int kBoxBytes = 128;
inline constexpr int kBoxAlignment = 1024;  // the swizzle's period: eight rows

// Describes boxes of `box_rows` rows in a dense row-major matrix. A narrower box is not swizzled.
template <class T>
CUtensorMap tensor_map(const T* data, int rows, int cols, int box_rows, int box_bytes = kBoxBytes) {
  // Found through the runtime, so that building needs no driver library.
  static const auto encode = [] {
    void* function = nullptr;
#if CUDART_VERSION >= 12050
    const cudaError_t status = cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function,
                                                                12000, cudaEnableDefault);
#else
    const cudaError_t status =
        cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &function, cudaEnableDefault);
#endif
    check(status, "finding cuTensorMapEncodeTiled");
    if (!function) throw std::runtime_error("TMA needs a driver for CUDA 12 or later");
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();

  static_assert(sizeof(T) <= 2);
  const cuuint64_t size[] = {cuuint64_t(cols), cuuint64_t(rows)}, pitch[] = {cols * sizeof(T)};
  const cuuint32_t box[] = {cuuint32_t(box_bytes / sizeof(T)), cuuint32_t(box_rows)},
                   step[] = {1, 1};
  CUtensorMap map;
  const CUresult status = encode(
      &map, sizeof(T) == 2 ? CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 : CU_TENSOR_MAP_DATA_TYPE_UINT8, 2,
      const_cast<T*>(data), size, pitch, box, step, CU_TENSOR_MAP_INTERLEAVE_NONE,
      box_bytes == kBoxBytes ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE,
      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS)
    throw std::runtime_error("cuTensorMapEncodeTiled failed with CUresult " +
                             std::to_string(status));
  return map;
}

// True in one lane of a converged warp. Unlike a test of the lane's number, it tells the compiler
// so, which then issues each copy directly and not from a loop over the lanes.
__device__ inline bool elect_one() {
  uint32_t elected;
  asm volatile("{\n.reg .pred one;\nelect.sync _|one, 0xffffffff;\nselp.u32 %0, 1, 0, one;\n}"
               : "=r"(elected));
  return elected;
}

__device__ inline void tma_prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Loads the box at (row, col) to `target`, and counts its bytes on `barrier`.
//
// It gives no cache hint. One made by createpolicy's evict_normal is not the default: it slows a
// kernel that L2 or DRAM limits by a tenth or more.
__device__ inline void tma_load(uint32_t target, const CUtensorMap& map, int row, int col,
                                uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3}], [%4];" ::"r"(target),
      "l"(&map), "r"(col), "r"(row), "r"(barrier)
      : "memory");
}

// The same, with one read of L2, in each block of the cluster whose bit is set in `ranks`.
__device__ inline void tma_multicast(uint32_t target, const CUtensorMap& map, int row, int col,
                                     uint32_t barrier, uint16_t ranks) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(target),
      "l"(&map), "r"(col), "r"(row), "r"(barrier), "h"(ranks)
      : "memory");
}

// Shows this thread's writes to shared memory to the copy engine.
__device__ inline void tma_store_fence() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ inline void tma_store(const CUtensorMap& map, int row, int col, uint32_t source) {
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];\n"
      "cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(col), "r"(row), "r"(source)
      : "memory");
}

// Waits until at most `kPending` of this thread's stores still read shared memory.
template <int kPending>
__device__ void tma_store_wait() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

}  // namespace flopwatch::cuda
