"""Clocks, power and throttling, read through NVML. Nothing is ever set."""

from collections.abc import Callable
from typing import Any

import pynvml

from flopwatch.backends.runtime import DeviceState

# Bits of nvmlClocksEventReasons.
_POWER_CAP = 0x4
_THERMAL = 0x20 | 0x40


def _ask(function: Callable[..., Any], *arguments: object) -> Any:
    try:
        return function(*arguments)
    except pynvml.NVMLError:
        return None


class Nvml:
    def __init__(self, uuid: str) -> None:
        _ask(pynvml.nvmlInit)
        # By UUID, since NVML numbers GPUs without regard to CUDA_VISIBLE_DEVICES.
        self._handle = _ask(pynvml.nvmlDeviceGetHandleByUUID, uuid)

    def environment(self) -> dict[str, str | None]:
        if self._handle is None:
            return {}
        milliwatts = _ask(pynvml.nvmlDeviceGetEnforcedPowerLimit, self._handle)
        return {
            "driver": _ask(pynvml.nvmlSystemGetDriverVersion),
            "power_limit_w": milliwatts and str(milliwatts // 1000),
        }

    def clock_mhz(self) -> float | None:
        if self._handle is None:
            return None
        mhz: float | None = _ask(pynvml.nvmlDeviceGetClockInfo, self._handle, pynvml.NVML_CLOCK_SM)
        return mhz

    def read(self) -> DeviceState:
        handle = self._handle
        if handle is None:
            return DeviceState()
        milliwatts = _ask(pynvml.nvmlDeviceGetPowerUsage, handle)
        reasons = _ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, handle)
        values = {
            "clock_mhz": self.clock_mhz(),
            "power_w": milliwatts and milliwatts / 1000,
            "temperature_c": _ask(pynvml.nvmlDeviceGetTemperature, handle, pynvml.NVML_TEMPERATURE_GPU),
            "power_capped_share": None if reasons is None else bool(reasons & _POWER_CAP),
        }
        flags = {
            "thermal_throttle": (reasons or 0) & _THERMAL,
            # Counted, not matched by pid: in a container the pids are the host's.
            "shared_gpu": len(_ask(pynvml.nvmlDeviceGetComputeRunningProcesses, handle) or ()) > 1,
        }
        return DeviceState(
            {name: float(value) for name, value in values.items() if value is not None},
            frozenset(name for name, raised in flags.items() if raised),
        )
