"""The CPU as a device, with PyTorch's or NumPy's BLAS as its baseline."""

import hashlib
import math
import os
import re
import time
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from flopwatch.backends.cpu import processor
from flopwatch.backends.cpu.clock import CpuClock
from flopwatch.backends.runtime import DeviceState, Runtime
from flopwatch.backends.torch_gemm import torch_gemm
from flopwatch.core.paths import cache_dir
from flopwatch.core.records import Device
from flopwatch.ops.base import Library, Problem, Unsupported
from flopwatch.ops.dtypes import DTYPES
from flopwatch.ops.gemm import transposed

_BUSY_SHARE = 0.25
_BUSY_WINDOW_S = 0.15


def _torch_blas(problem: Problem) -> Library:
    threads, out_dtype = processor.threads(), getattr(torch, DTYPES[problem.out_dtype].torch_name)
    call = torch_gemm(problem, out_dtype, torch.device("cpu"))

    def launch(*tensors: Tensor) -> None:
        # A variant that sets the number of threads, in torch or in OpenMP, sets it for the library too.
        left = torch.get_num_threads()
        if left != threads:
            torch.set_num_threads(threads)
        call(*tensors)
        if left != threads:
            torch.set_num_threads(left)

    blas = re.search(r"BLAS_INFO=(\w+)", torch.__config__.show())
    return Library("PyTorch BLAS", launch, torch.__version__, {"blas": blas[1]} if blas else {})


def _numpy_blas(problem: Problem) -> Library:
    a_is_km, b_is_kn = transposed(problem)

    def launch(a: Tensor, b: Tensor, c: Tensor) -> None:
        np.matmul(a.numpy().T if a_is_km else a.numpy(), b.numpy() if b_is_kn else b.numpy().T, out=c.numpy())

    blas = np.show_config("dicts").get("Build Dependencies", {}).get("blas", {})
    return Library(
        "NumPy BLAS", launch, np.__version__, {"blas": f"{blas.get('name')} {blas.get('version')}"}
    )


_LIBRARIES = {"torch": _torch_blas, "numpy": _numpy_blas}


class CpuRuntime(Runtime):
    # Turbo clocks are often hidden from Linux, most of all in a virtual machine.
    peak_slack = 2.5

    def __init__(self) -> None:
        self.torch_device = torch.device("cpu")
        self.clock = CpuClock()
        self.flush_bytes = 2 * processor.last_level_cache_bytes()
        self._last_load = self._load()

    @cached_property
    def device(self) -> Device:
        threads, peak = processor.threads(), processor.peak_tflops()
        return Device(
            backend="cpu",
            name=f"{processor.model()}, {threads} thread{'s' * (threads != 1)}",
            arch=processor.archs()[0],
            units=threads,
            memory_bytes=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
            peak_tflops={"fp32": peak} if peak else {},
        )

    def environment(self) -> dict[str, str]:
        settings = {
            name: os.environ[name] for name in ("OPENBLAS_CORETYPE", "OMP_PROC_BIND") if name in os.environ
        }
        # Asking for the baseline here keeps the first race of the libraries out of any variant's deadline.
        return {"numpy": np.__version__, "blas": self._faster_blas, **settings}

    def free_bytes(self) -> int:
        return processor.available_bytes()

    def gemm(self, problem: Problem) -> Library:
        if problem.out_dtype != problem.dtype and not DTYPES[problem.dtype].is_narrow:
            raise Unsupported(f"no CPU BLAS turns {problem.dtype} inputs into {problem.out_dtype} outputs")
        is_raced = problem.dtype == "fp32" and problem.shape.keys() == set("mnk")
        return _LIBRARIES[self._faster_blas if is_raced else "torch"](problem)

    @cached_property
    def _faster_blas(self) -> str:
        """The faster BLAS. It is chosen once for each device, so that a series keeps one baseline."""
        path = cache_dir("baselines") / hashlib.sha256(self.device.name.encode()).hexdigest()[:16]
        if not path.is_file() or path.read_text() not in _LIBRARIES:
            draft = path.with_suffix(f".{os.getpid()}")
            draft.write_text(self._race())
            draft.replace(path)
        return path.read_text()

    def _race(self) -> str:
        best = {(name, size): math.inf for name in _LIBRARIES for size in (256, 512, 1024)}
        for _ in range(3):
            for name, size in best:
                launch = _LIBRARIES[name](Problem(dict.fromkeys("mnk", size), "fp32", "fp32", "nk")).launch
                tensors = [torch.randn(size, size) for _ in range(3)]
                self.clock.rest()
                for _ in range(4096 // size):
                    started = time.perf_counter()
                    launch(*tensors)
                    best[name, size] = min(best[name, size], time.perf_counter() - started)
        return min(_LIBRARIES, key=lambda name: math.prod(s for (who, _), s in best.items() if who == name))

    def _load(self) -> tuple[float, float, dict[int, float]]:
        return time.monotonic(), time.process_time(), processor.busy_s()

    def read(self) -> DeviceState:
        now, own_s, busy_s = load = self._load()
        then, own_then_s, busy_then_s = self._last_load
        if now - then < _BUSY_WINDOW_S:
            return DeviceState()
        self._last_load = load
        reach = processor.in_reach()
        work_s = sum(busy_s[n] - busy_then_s[n] for n in reach.intersection(busy_s, busy_then_s))
        cores = max(0.0, work_s - (own_s - own_then_s)) / (now - then)
        spare = max(0, len(reach) - processor.threads())
        busy = cores > spare + _BUSY_SHARE * processor.threads()
        return DeviceState({"other_load_cores": cores}, frozenset({"busy_cpu"} if busy else ()))
