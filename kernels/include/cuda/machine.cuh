// Asks the device for what cost.h needs, and keeps the plans made from it.
#pragma once

#include <cuda/cost.h>

#include <cuda/launch.cuh>
#include <map>
#include <tuple>

namespace flopwatch::cuda {

// The current device. `kernel` is any that can be launched in clusters.
template <auto kernel>
static Machine current_machine(int device) {
  return cached_for_device([&] {
    const auto attribute = [&](cudaDeviceAttr name) {
      int value;
      check(cudaDeviceGetAttribute(&value, name, device), "describing the device");
      return value;
    };
    const double dram_bytes_per_clock = 2.0 * attribute(cudaDevAttrGlobalMemoryBusWidth) / 8;
    Machine machine{.dram_bytes_per_cycle = dram_bytes_per_clock *
                                            attribute(cudaDevAttrMemoryClockRate) /
                                            attribute(cudaDevAttrClockRate),
                    .l2_bytes = attribute(cudaDevAttrL2CacheSize)};
    allow_shared_memory<kernel, kSharedLimit>();
    for (int size = 1; size <= kLargestCluster; ++size)
      machine.clusters[size] = ClusterLaunch(size, 32, kSharedLimit, nullptr).resident(kernel);
    return machine;
  });
}

// The value of `plan(extent)`, worked out once for each shape and device: a search takes longer
// than a short launch. Each lambda has its own type, and so its own cache.
template <class Operands, class Planner>
static auto plan_once(const Operands& g, Planner plan) {
  constexpr size_t kMostPlans = 1 << 14;
  thread_local std::map<std::tuple<int, int, int, int>, decltype(plan(Extent{}))> plans;
  const std::tuple key{g.device, g.m, g.n, g.k};
  if (const auto found = plans.find(key); found != plans.end()) return found->second;
  if (plans.size() == kMostPlans) plans.clear();
  return plans[key] = plan(Extent{g.m, g.n, int64_t(g.k * sizeof(*g.a))});
}

}  // namespace flopwatch::cuda
