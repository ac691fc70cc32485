"""Samples telemetry (clock, power, throttling) in a thread during a timing."""

import statistics
import threading
import time
from collections.abc import Callable
from typing import Self

from flopwatch.backends.runtime import DeviceState

_PERIOD_S = 0.1
# A measurement during which one of these was raised is taken again, and flagged if it is raised again.
DISTURBANCES = frozenset({"shared_gpu", "thermal_throttle"})


class Monitor:
    def __init__(self, read: Callable[[], DeviceState]) -> None:
        self._read = read
        self._readings: list[DeviceState] = []
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def _watch(self) -> None:
        while not self._done.wait(_PERIOD_S):
            self._readings.append(self._read())

    def __enter__(self) -> Self:
        self._first = self._read()
        self._started = time.monotonic()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._elapsed_s = time.monotonic() - self._started
        self._done.set()
        self._thread.join()
        self._readings.append(self._read())

    def values(self) -> dict[str, float]:
        """Means over the timing."""
        names = sorted({name for reading in self._readings for name in reading.values})
        means = {
            name: statistics.fmean(r.values[name] for r in self._readings if name in r.values)
            for name in names
        }
        before, after = self._first.capped_s, self._readings[-1].capped_s
        if before is not None and after is not None:
            means["power_capped_share"] = min(1.0, (after - before) / self._elapsed_s)
        return {name: round(mean, 2) for name, mean in means.items()}

    def flags(self) -> set[str]:
        last = self._readings[-1].counters
        moved = {name for name, count in self._first.counters.items() if last.get(name, count) > count}
        return moved.union(*(reading.flags for reading in self._readings))
