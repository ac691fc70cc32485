// Host-side help for launching a kernel. Nothing here synchronises.
#pragma once

#include <cuda_bf16.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <stdexcept>
#include <string>

namespace flopwatch::cuda {

using bf16 = __nv_bfloat16;

__host__ __device__ constexpr int ceil_div(int x, int y) { return (x - 1) / y + 1; }

// Whether each row of a dense matrix starts on 16 bytes, as TMA and vector accesses need.
template <class T>
bool has_aligned_rows(const T* data, int cols) {
  return (reinterpret_cast<uintptr_t>(data) | cols * sizeof(T)) % 16 == 0;
}

// Raises RuntimeError, naming `action`, unless `status` is success.
inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next launch would be blamed for it
  throw std::runtime_error(std::string(action) + " failed: " + cudaGetErrorString(status));
}

// The value of `query()`, asked only when the calling thread's device changes. Each lambda has its
// own type, and so its own cache.
template <class Query>
static auto cached_for_device(Query query) {
  thread_local int cached_device = -1;
  thread_local decltype(query()) value{};
  int device;
  check(cudaGetDevice(&device), "cudaGetDevice");
  if (device != cached_device) {
    value = query();
    cached_device = device;
  }
  return value;
}

// Lets `kernel` use more dynamic shared memory than the default 48 KiB.
template <auto kernel, int bytes>
static void allow_shared_memory() {
  cached_for_device([] {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
          "reserving shared memory");
    return 0;
  });
}

// A grid of clusters. If `early`, it may start before the stream's previous kernel has ended.
class ClusterLaunch {
 public:
  ClusterLaunch(int cluster_size, int threads, int shared_bytes, cudaStream_t stream,
                bool early = true) {
    attributes_[0].id = cudaLaunchAttributeClusterDimension;
    attributes_[0].val.clusterDim = {unsigned(cluster_size), 1, 1};
    attributes_[1].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes_[1].val.programmaticStreamSerializationAllowed = early;
    config_ = {dim3(cluster_size), dim3(threads), size_t(shared_bytes), stream, attributes_, 1};
  }
  ClusterLaunch(const ClusterLaunch&) = delete;

  // How many clusters of `kernel` the device runs at once.
  template <class Argument>
  int resident(void (*kernel)(Argument)) const {
    int clusters;
    check(cudaOccupancyMaxActiveClusters(&clusters, kernel, &config_), "counting clusters");
    return clusters;
  }

  template <class Argument>
  void run(void (*kernel)(Argument), dim3 clusters, const Argument& argument) const {
    cudaLaunchConfig_t config = config_;
    const bool clustered = config.gridDim.x > 1;
    config.gridDim = {config.gridDim.x * clusters.x, clusters.y, clusters.z};
    config.attrs += !clustered;
    config.numAttrs += clustered;
    check(cudaLaunchKernelEx(&config, kernel, argument), "the launch");
  }

 private:
  cudaLaunchAttribute attributes_[2] = {};
  cudaLaunchConfig_t config_;
};

// Makes `device` current for a scope.
class DeviceGuard {
 public:
  explicit DeviceGuard(int device) : device_(device) {
    check(cudaGetDevice(&previous_), "cudaGetDevice");
    if (previous_ != device_) check(cudaSetDevice(device_), "cudaSetDevice");
  }
  ~DeviceGuard() {
    if (previous_ != device_) cudaSetDevice(previous_);
  }
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;

 private:
  int device_, previous_;
};

}  // namespace flopwatch::cuda
