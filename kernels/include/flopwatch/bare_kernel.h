// The Python module around a bare __global__ function. The harness includes this, then the kernel's source.
// Like hiprtc and NVRTC, it gives the source the runtime's and the 16-bit types' headers.
#pragma once

#include <Python.h>

#if defined(__HIPCC__)
#include <hip/hip_runtime.h>
#include <hip/hip_fp16.h>
#define FLOPWATCH_BARE_API(name) hip##name
#else
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#define FLOPWATCH_BARE_API(name) cuda##name
#endif

#include <cstdint>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>

namespace flopwatch::bare {

template <class T>
constexpr bool is_fp16 = std::is_same_v<std::remove_cv_t<T>, __half>
#if defined(__HIPCC__)
                         || std::is_same_v<std::remove_cv_t<T>, __fp16> || std::is_same_v<std::remove_cv_t<T>, _Float16>
#endif
    ;

// The type of tensor that a pointer to T needs, or null where it does not tell, as for void or float4.
template <class T>
constexpr const char* dtype_name() {
  return std::is_same_v<std::remove_cv_t<T>, float> ? "float32" : is_fp16<T> ? "float16" : nullptr;
}

template <class T>
std::string describe() {
  if constexpr (std::is_pointer_v<T>) {
    const char* name = dtype_name<std::remove_pointer_t<T>>();
    return name ? std::string(name) + "*" : "pointer";
  } else {
    return (std::is_integral_v<T> ? "int" : "float") + std::to_string(8 * sizeof(T));
  }
}

inline bool has_dtype(PyObject* tensor, const char* name) {
  static PyObject* const torch = PyImport_ImportModule("torch");
  PyObject *found = PyObject_GetAttrString(tensor, "dtype"), *wanted = PyObject_GetAttrString(torch, name);
  Py_XDECREF(found);
  Py_XDECREF(wanted);
  return found == wanted;
}

template <class T>
bool convert(PyObject* object, T& value, int place) {
  static_assert(std::is_pointer_v<T> || std::is_arithmetic_v<T>,
                "a bare kernel takes only pointers and numbers: give this one a launcher that Python can call");
  bool fits = true;
  if constexpr (std::is_pointer_v<T>) {
    value = nullptr;
    if (object != Py_None) {
      PyObject* address = PyObject_CallMethod(object, "data_ptr", nullptr);
      const char* name = dtype_name<std::remove_pointer_t<T>>();
      fits = address && (!name || has_dtype(object, name));
      if (address) value = static_cast<T>(PyLong_AsVoidPtr(address));
      Py_XDECREF(address);
    }
  } else if constexpr (std::is_integral_v<T>) {
    const long long number = PyLong_Check(object) ? PyLong_AsLongLong(object) : 0;
    value = static_cast<T>(number);
    fits = PyLong_Check(object) && static_cast<long long>(value) == number;
  } else {
    fits = PyLong_Check(object) || PyFloat_Check(object);
    if (fits) value = static_cast<T>(PyFloat_AsDouble(object));
  }
  if (fits && !PyErr_Occurred()) return true;
  PyErr_Clear();
  PyErr_Format(PyExc_TypeError, "argument %d is no %s", place, describe<T>().c_str());
  return false;
}

template <class... Parameters, size_t... place>
PyObject* launch(void (*kernel)(Parameters...), PyObject* const* objects, std::index_sequence<place...>) {
  dim3 grid, block;
  unsigned shared = 0;
  if (!PyArg_ParseTuple(objects[0], "IIIIIII", &grid.x, &grid.y, &grid.z, &block.x, &block.y, &block.z, &shared))
    return nullptr;
  std::tuple<Parameters...> values;
  if (!(convert(objects[place + 1], std::get<place>(values), place + 1) && ...)) return nullptr;
  static unsigned allowed = 0;
  if (shared > allowed) {
    (void)FLOPWATCH_BARE_API(FuncSetAttribute)(reinterpret_cast<const void*>(kernel),
                                               FLOPWATCH_BARE_API(FuncAttributeMaxDynamicSharedMemorySize), shared);
    allowed = shared;
  }
  kernel<<<grid, block, shared>>>(std::get<place>(values)...);
  const auto status = FLOPWATCH_BARE_API(GetLastError)();
  if (status == FLOPWATCH_BARE_API(Success)) Py_RETURN_NONE;
  return PyErr_Format(PyExc_RuntimeError, "the launch failed: %s. Check grid, block and shared_bytes in variant.toml",
                      FLOPWATCH_BARE_API(GetErrorString)(status));
}

// The module has one function, `launch`: a tuple of grid, block and shared bytes, then the kernel's arguments.
template <class... Parameters>
PyObject* make_module(void (*kernel)(Parameters...)) {
  static const auto bound = kernel;
  const auto call = +[](PyObject*, PyObject* const* objects, Py_ssize_t count) -> PyObject* {
    if (count != sizeof...(Parameters) + 1)
      return PyErr_Format(PyExc_TypeError, "it takes %d arguments", int(sizeof...(Parameters)));
    return launch(bound, objects, std::index_sequence_for<Parameters...>());
  };
  static std::string signature;
  ((signature += (signature.empty() ? "" : ", ") + describe<Parameters>()), ...);
  signature = "kernel(" + signature + ")";
  static PyMethodDef methods[] = {{"launch", (PyCFunction)(void*)call, METH_FASTCALL, signature.c_str()}, {}};
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "bare_kernel", nullptr, -1, methods};
  return PyModule_Create(&definition);
}

}  // namespace flopwatch::bare
