// Stands in for HIP's runtime: a launch runs on the CPU, at once.
#pragma once

#include <emulator/device.h>

#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <cstring>

enum hipError_t { hipSuccess };
enum hipMemcpyKind {
  hipMemcpyHostToDevice = 1,
  hipMemcpyDeviceToHost,
  hipMemcpyDeviceToDevice,
  hipMemcpyDefault
};
enum hipFuncAttribute { hipFuncAttributeMaxDynamicSharedMemorySize };
enum hipDeviceAttribute_t { hipDeviceAttributeMultiprocessorCount };
using hipStream_t = struct ihipStream_t*;
#define hipStreamDefault 0

// Few, so that a persistent grid goes round its loop at a small shape.
#ifndef FLOPWATCH_EMULATOR_CUS
#define FLOPWATCH_EMULATOR_CUS 8
#endif

struct hipDeviceProp_t {
  int multiProcessorCount = FLOPWATCH_EMULATOR_CUS, warpSize = 64;
};

namespace emu {

struct Launch {
  dim3 grid, block;
  size_t dynamic_lds;

  Launch(dim3 grid, dim3 block, size_t dynamic_lds = 0, hipStream_t = nullptr)
      : grid(grid), block(block), dynamic_lds(dynamic_lds) {}

  // Given the kernel, it takes the arguments, which are evaluated once and copied for each lane.
  template <class Kernel>
  auto of(Kernel kernel) const {
    return [=, launch = *this](auto... arguments) {
      auto body = [&] { kernel(arguments...); };
      emu_launch(
          launch.grid, launch.block, launch.dynamic_lds, [](void* call) { (*(decltype(body)*)call)(); },
          &body);
    };
  }
};

}  // namespace emu

#define HIP_KERNEL_NAME(...) __VA_ARGS__
#define hipLaunchKernelGGL(kernel, grid, block, lds, stream, ...) \
  (kernel)<<<grid, block, lds, stream>>>(__VA_ARGS__)

// A launch that would fail is reported by the emulator itself, whether or not the source asks.
inline hipError_t hipGetLastError() { return hipSuccess; }
inline hipError_t hipPeekAtLastError() { return hipSuccess; }
inline const char* hipGetErrorName(hipError_t) { return "hipSuccess"; }
inline const char* hipGetErrorString(hipError_t) { return "no error"; }
inline hipError_t hipDeviceSynchronize() { return hipSuccess; }
inline hipError_t hipStreamSynchronize(hipStream_t) { return hipSuccess; }
inline hipError_t hipSetDevice(int) { return hipSuccess; }
inline hipError_t hipGetDevice(int* device) { return *device = 0, hipSuccess; }
inline hipError_t hipGetDeviceCount(int* count) { return *count = 1, hipSuccess; }
inline hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int) {
  return *properties = {}, hipSuccess;
}
inline hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t, int) {
  return *value = hipDeviceProp_t{}.multiProcessorCount, hipSuccess;
}
template <class Kernel>
hipError_t hipFuncSetAttribute(Kernel, hipFuncAttribute, int) {
  return hipSuccess;
}
template <class T>
hipError_t hipMalloc(T** memory, size_t bytes) {
  return *memory = (T*)emu_allocate(bytes), hipSuccess;
}
inline hipError_t hipFree(void* memory) { return emu_free(memory), hipSuccess; }
template <class T>
hipError_t hipMallocAsync(T** memory, size_t bytes, hipStream_t) {
  return hipMalloc(memory, bytes);
}
inline hipError_t hipFreeAsync(void* memory, hipStream_t) { return hipFree(memory); }
inline hipError_t hipMemsetAsync(void* to, int byte, size_t bytes, hipStream_t = nullptr) {
  return memset(to, byte, bytes), hipSuccess;
}
inline hipError_t hipMemcpyAsync(void* to, const void* from, size_t bytes, hipMemcpyKind,
                                 hipStream_t = nullptr) {
  return memcpy(to, from, bytes), hipSuccess;
}
#define hipMemset hipMemsetAsync
#define hipMemcpy hipMemcpyAsync
