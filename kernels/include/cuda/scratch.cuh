// Device memory for one launch, from torch's allocator.
#pragma once

#include <flopwatch/tensor.h>

namespace flopwatch::cuda {

// Uninitialised, and aligned to 256 bytes. It may be destroyed once the launch is queued on torch's
// current stream, since torch hands it out again only to later work on that stream.
class Scratch {
 public:
  Scratch() = default;
  Scratch(size_t bytes, int device) {
    using namespace pybind11::literals;
    const py::module_ torch = py::module_::import("torch");
    tensor_ = torch.attr("empty")(bytes, "dtype"_a = torch.attr("uint8"), "device"_a = device);
    data_ = reinterpret_cast<void*>(tensor_.attr("data_ptr")().cast<std::uintptr_t>());
  }

  template <class T>
  T* as() const {
    return static_cast<T*>(data_);
  }

 private:
  py::object tensor_;
  void* data_ = nullptr;
};

}  // namespace flopwatch::cuda
