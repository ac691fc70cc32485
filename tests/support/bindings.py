"""Small kernels of our own, bound in the ways that other people's are."""

MAKEFILE = """
all: sums scales
sums scales: %: %.cpp
\t$(COMPILE) $< $(shell python3 -m pybind11 --includes) -o $@$(shell python3-config --extension-suffix)
"""
COMPILE = {
    "cpu": "$(CXX) -shared -fPIC",
    "cuda": "nvcc -x cu -std=c++17 -arch={arch} -shared -Xcompiler=-fPIC",
    "rocm": "$(HIPCXX) --offload-arch={arch} -shared -fPIC",
}

# The same source is a loop on a CPU and a kernel on a GPU. Like a pybind11 module, it takes no keywords.
_PRELUDE = """
#include <Python.h>
#if defined(__HIPCC__)
#include <hip/hip_runtime.h>
#endif
#if defined(__CUDACC__) || defined(__HIPCC__)
#define FOR_EACH(name, ...) __global__ void name(long count, __VA_ARGS__) { \\
  for (long i = blockIdx.x * 64 + threadIdx.x; i < count; i = count)
#define LAUNCH(name, count, ...) name<<<(count + 63) / 64, 64>>>(count, __VA_ARGS__)
#else
#define FOR_EACH(name, ...) void name(long count, __VA_ARGS__) { for (long i = 0; i < count; ++i)
#define LAUNCH(name, count, ...) name(count, __VA_ARGS__)
#endif
static float* data(PyObject* tensor) {
  PyObject* address = PyObject_CallMethod(tensor, "data_ptr", nullptr);
  float* pointer = (float*)PyLong_AsVoidPtr(address);
  Py_DECREF(address);
  return pointer;
}
"""
_MODULE = """
static PyMethodDef methods[] = {{"dispatch", dispatch, METH_VARARGS, nullptr}, {}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "NAME", nullptr, -1, methods};
PyMODINIT_FUNC PyInit_NAME() { return PyModule_Create(&definition); }
"""
SUMS = f"""{_PRELUDE}
FOR_EACH(add_products, long n, long k, const float* a, const float* b, float* sums)
  for (long l = 0; l < k; ++l) sums[i] += 2 * a[i / n * k + l] * b[i % n * k + l];
}}
static PyObject* dispatch(PyObject*, PyObject* args) {{
  long m, n, k;
  PyObject *a, *b, *sums;
  if (!PyArg_ParseTuple(args, "lllOOO", &m, &n, &k, &a, &b, &sums)) return nullptr;
  LAUNCH(add_products, m * n, n, k, data(a), data(b), data(sums));
  Py_RETURN_NONE;
}}
{_MODULE.replace("NAME", "sums")}"""
SCALES = f"""{_PRELUDE}
FOR_EACH(halve, const float* from, float* to) to[i] = from[i] / 2;
}}
static PyObject* dispatch(PyObject*, PyObject* args) {{
  long count;
  PyObject *from, *to;
  if (!PyArg_ParseTuple(args, "lOO", &count, &from, &to)) return nullptr;
  LAUNCH(halve, count, data(from), data(to));
  Py_RETURN_NONE;
}}
{_MODULE.replace("NAME", "scales")}"""
ADAPTER = """
import scales
import sums

def gemm(a, b, c, doubled):
    sums.dispatch(*c.shape, a.shape[1], a, b, doubled)
    scales.dispatch(c.numel(), doubled, c)
"""
ADAPTER_KEYS = {
    "source": None,
    "module": ["sums", "scales"],
    "adapter": "adapter.py",
    "scratch": {"doubled": {"shape": ["m", "n"]}},
    "initial": {"doubled": "zeros"},
}

# As given to hiprtc or NVRTC: no headers, no launcher, and it reads C even at beta = 0.
BARE = """
extern "C" __global__
void matmul_kernel(int M, int N, int K, float *A, float *B, float *C, float alpha, float beta) {
  extern __shared__ float sums[];
  const int row = blockIdx.y * blockDim.y + threadIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= M || column >= N) return;
  float& sum = sums[threadIdx.y * blockDim.x + threadIdx.x];
  sum = 0;
  for (int l = 0; l < K; ++l) sum += A[row * K + l] * B[l * N + column];
  C[row * N + column] = alpha * sum + beta * C[row * N + column];
}
"""
BARE_KEYS = {
    "source": "kernel.cpp",
    "entry": "matmul_kernel",
    "b_layout": "kn",
    "args": ["m", "n", "k", "a", "b", "c", 1.0, 0.0],
    "initial": {"c": "finite"},
    "grid": ["cdiv(n, 16)", "cdiv(m, 4)"],
    "block": [16, 4],
    "shared_bytes": "16 * 4 * 4",
}
