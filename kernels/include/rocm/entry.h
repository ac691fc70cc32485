// The Python entry function that every HIP rung shares. Nothing here synchronises.
//
// It uses Python's own API, not pybind11 and flopwatch/tensor.h. Those would triple the time that a
// rung takes to build, and a tuning space is a hundred builds.
#pragma once

#include <rocm/mfma.h>
#include <rocm/operands.h>

namespace flopwatch::rocm {

// A kernel takes shapes that are multiples of m x n x k, and a workgroup computes m x n of C.
// With `persistent`, there is at most one workgroup a CU, and it goes on from tile to tile.
// With `any_shape`, the last tiles may hang over the edges.
struct Grid {
  unsigned m, n, k, threads;
  bool persistent = false, any_shape = false;

  template <class Block>
  static constexpr Grid of(bool persistent = false) {
    return {Block::kM, Block::kN, Block::kMostK, Block::kThreads, persistent};
  }
  template <class Tile>
  static constexpr Grid covering() {
    return {Tile::kM, Tile::kN, Tile::kMostK, Tile::kThreads, false, true};
  }
};

}  // namespace flopwatch::rocm

// Defines a module whose gemm(a, b, c) launches `kernel` on a Grid.
#define FLOPWATCH_GEMM(kernel, ...) \
  FLOPWATCH_GEMM_LAUNCHER(::flopwatch::rocm::on_grid<kernel, __VA_ARGS__>(kernel))

#ifdef __HIP_DEVICE_COMPILE__
#define FLOPWATCH_GEMM_LAUNCHER(...)
#else

#include <Python.h>

#include <algorithm>

namespace flopwatch::rocm {

// Thrown once a Python exception is set.
struct Raised {};

void require(bool holds, PyObject* kind, const char* format, auto... values) {
  if (holds) return;
  PyErr_Format(kind, format, values...);
  throw Raised{};
}

inline void check(hipError_t status, const char* action) {
  require(status == hipSuccess, PyExc_RuntimeError, "%s failed: %s", action, hipGetErrorName(status));
}

// Owns the result of a call into Python.
struct Object {
  PyObject* const pointer;

  explicit Object(PyObject* result) : pointer(result) {
    if (!pointer) throw Raised{};
  }
  Object(const Object&) = delete;
  ~Object() { Py_DECREF(pointer); }

  long long integer() const {
    const long long value = PyLong_AsLongLong(pointer);
    if (PyErr_Occurred()) throw Raised{};
    return value;
  }
};

// A checked view of a torch tensor.
template <class T>
struct Matrix {
  static constexpr const char* kType = std::is_same_v<T, bf16>   ? "torch.bfloat16"
                                       : std::is_same_v<T, fp16> ? "torch.float16"
                                       : std::is_same_v<T, fp32> ? "torch.float32"
                                                                 : "torch.float8_e4m3fn";
  T* data;
  unsigned rows, cols;

  Matrix(PyObject* tensor, const char* name, int device) {
    const auto ask = [=](const char* method) {
      return Object(PyObject_CallMethod(tensor, method, nullptr)).integer();
    };
    const auto size = [=](int i) { return Object(PyObject_CallMethod(tensor, "size", "i", i)).integer(); };
    require(PyObject_HasAttrString(tensor, "data_ptr"), PyExc_TypeError, "%s must be a torch tensor", name);
    const Object type(PyObject_Str(Object(PyObject_GetAttrString(tensor, "dtype")).pointer));
    require(!strncmp(PyUnicode_AsUTF8(type.pointer), kType, strlen(kType)), PyExc_TypeError,
            "%s must be %s, not %U", name, kType, type.pointer);
    require(ask("dim") == 2 && ask("is_contiguous"), PyExc_ValueError, "%s must be a dense, row-major matrix",
            name);
    require(ask("get_device") == device, PyExc_ValueError, "%s must be on the current GPU, %d", name, device);
    const long long height = size(0), width = size(1), address = ask("data_ptr");
    // A lane's offset within a tile has 32 bits.
    require(height > 0 && width > 0 && height <= 1 << 22 && width <= 1 << 22, PyExc_ValueError,
            "%s must have from 1 to 2^22 rows and columns", name);
    require(address % 16 == 0, PyExc_ValueError,
            "%s must start on a multiple of 16 bytes; call .clone() on it", name);
    data = reinterpret_cast<T*>(address), rows = height, cols = width;
  }
};

// Where kernels are launched.
struct Target {
  int device;
  hipStream_t stream;

  unsigned units() const {
    int count;
    check(hipDeviceGetAttribute(&count, hipDeviceAttributeMultiprocessorCount, device), "counting CUs");
    return count;
  }
  template <class Argument>
  void launch(void (*kernel)(Argument), dim3 grid, unsigned threads, Argument argument) const {
    hipLaunchKernelGGL(kernel, grid, dim3(threads), 0, stream, argument);
    check(hipGetLastError(), "the launch");
  }
};

// The current device, and torch's current stream on it.
inline Target current_target() {
#ifdef FLOPWATCH_EMULATOR
  return {-1, nullptr};
#else
  int device;
  check(hipGetDevice(&device), "finding the GPU");
  const Object torch(PyImport_ImportModule("torch._C"));
  const Object stream(PyObject_CallMethod(torch.pointer, "_cuda_getCurrentRawStream", "i", device));
  return {device, reinterpret_cast<hipStream_t>(stream.integer())};
#endif
}

// Device memory for the launches made while it lives. It comes from torch's allocator, which hands it
// on in stream order without synchronising, and works while a graph is captured.
struct Workspace {
  void* memory;

  Workspace(const Workspace&) = delete;
#ifdef FLOPWATCH_EMULATOR
  Workspace(size_t bytes, const Target&) { hipMalloc(&memory, bytes); }
  ~Workspace() { hipFree(memory); }
#else
  const Object torch{PyImport_ImportModule("torch._C")};

  Workspace(size_t bytes, const Target& target) {
    const Object address(PyObject_CallMethod(torch.pointer, "_cuda_cudaCachingAllocator_raw_alloc", "nK",
                                             Py_ssize_t(bytes), (unsigned long long)target.stream));
    memory = reinterpret_cast<void*>(address.integer());
  }
  ~Workspace() {
    // After a failed launch an exception is set, and Python must not be called with one.
    PyObject *kind, *error, *traceback;
    PyErr_Fetch(&kind, &error, &traceback);
    Py_XDECREF(PyObject_CallMethod(torch.pointer, "_cuda_cudaCachingAllocator_raw_delete", "K",
                                   (unsigned long long)memory));
    PyErr_Restore(kind, error, traceback);
  }
#endif
};

template <class In, class Out>
using Launcher = void (*)(const Operands<In, Out>&, const Target&);

// The launcher of a kernel with one workgroup a tile. The argument only gives the types.
template <auto kernel, Grid grid, class In, class Out>
Launcher<In, Out> on_grid(void (*)(Operands<In, Out>)) {
  return [](const Operands<In, Out>& p, const Target& target) {
    require(grid.any_shape || (p.m % grid.m == 0 && p.n % grid.n == 0 && p.k % grid.k == 0), PyExc_ValueError,
            "this kernel takes multiples of %ux%ux%u, not %ux%ux%u", grid.m, grid.n, grid.k, p.m, p.n, p.k);
    const unsigned tiles = ceil_div(p.m, grid.m) * ceil_div(p.n, grid.n);
    target.launch(kernel, grid.persistent ? std::min(tiles, target.units()) : tiles, grid.threads, p);
  };
}

template <class In, class Out>
PyObject* gemm(Launcher<In, Out> launcher, PyObject* const* tensors, Py_ssize_t count) {
  try {
    require(count == 3, PyExc_TypeError, "gemm takes a, b and c, not %zd arguments", count);
    const Target target = current_target();
    const Matrix<In> a(tensors[0], "a", target.device), b(tensors[1], "b", target.device);
    const Matrix<Out> c(tensors[2], "c", target.device);
    require(b.cols == a.cols && c.rows == a.rows && c.cols == b.rows, PyExc_ValueError,
            "c = a @ b.T needs a (m, k), b (n, k) and c (m, n)");
    launcher({a.data, b.data, c.data, a.rows, b.rows, a.cols}, target);
  } catch (Raised) {
    return nullptr;
  }
  Py_RETURN_NONE;
}

}  // namespace flopwatch::rocm

// Defines a module whose gemm(a, b, c) checks the tensors and calls a Launcher.
#define FLOPWATCH_GEMM_LAUNCHER(...)                                                                  \
  static PyObject* flopwatch_gemm(PyObject*, PyObject* const* tensors, Py_ssize_t count) {            \
    return ::flopwatch::rocm::gemm(__VA_ARGS__, tensors, count);                                      \
  }                                                                                                   \
  PyMODINIT_FUNC PyInit_kernel() {                                                                    \
    static PyMethodDef methods[] = {{"gemm", (PyCFunction)(void*)flopwatch_gemm, METH_FASTCALL}, {}}; \
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, "kernel", nullptr, 0, methods};               \
    return PyModuleDef_Init(&module);                                                                 \
  }
#endif
