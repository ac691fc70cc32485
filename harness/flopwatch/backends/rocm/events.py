"""HIP timing events without the system-scope fence, which PyTorch's events cannot turn off.

The fence writes back and invalidates the caches: that lengthens a reading, and cools a hot cache.
"""

import ctypes
from typing import Self

import torch

from flopwatch.backends.programs import loaded_libraries
from flopwatch.core.errors import EnvironmentFailure

# hipEventDisableSystemFence and hipErrorNotReady, in hip_runtime_api.h.
_DISABLE_SYSTEM_FENCE = 0x20000000
_NOT_READY = 600


def hip_runtime() -> ctypes.CDLL:
    """The copy that PyTorch has loaded. Ask before a variant can load another."""
    paths = loaded_libraries("libamdhip64")
    if not paths:
        raise EnvironmentFailure("PyTorch has not loaded libamdhip64: reinstall its ROCm build")
    return ctypes.CDLL(paths[0])


class UnfencedEvent:
    """Has the methods of `torch.cuda.Event`. It is never destroyed: the clock reuses its events."""

    def __init__(self, hip: ctypes.CDLL) -> None:
        self._hip, self._handle = hip, ctypes.c_void_p()
        _check(hip.hipEventCreateWithFlags(ctypes.byref(self._handle), _DISABLE_SYSTEM_FENCE))

    def record(self, stream: torch.cuda.Stream | None = None) -> None:
        stream = torch.cuda.current_stream() if stream is None else stream
        _check(self._hip.hipEventRecord(self._handle, ctypes.c_void_p(stream.cuda_stream)))

    def query(self) -> bool:
        status = self._hip.hipEventQuery(self._handle)
        if status == _NOT_READY:
            self._hip.hipGetLastError()  # Else the next launch's error check would find it.
            return False
        _check(status)
        return True

    def synchronize(self) -> None:
        _check(self._hip.hipEventSynchronize(self._handle))

    def elapsed_time(self, end: Self) -> float:
        """In milliseconds."""
        elapsed = ctypes.c_float()
        _check(self._hip.hipEventElapsedTime(ctypes.byref(elapsed), self._handle, end._handle))
        return elapsed.value


def _check(status: int) -> None:
    if status:
        raise RuntimeError(f"a timing event failed with HIP error {status}")
