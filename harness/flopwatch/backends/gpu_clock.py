"""GPU timing by device events. Launches are queued behind a spin kernel, which hides host latency."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import torch

from flopwatch.backends.runtime import HOST_MARGIN, Candidate, Clock, Launch, Pace

_SLOW_S = 0.1
# Host time to queue a flush and two events, and to queue a hold.
_BOOKKEEPING_S = 25e-6
_HOLD_HOST_S = 8e-6
# The most that a blocking launch is given to reach its kernel.
_BLOCKING_HOST_S = 300e-6
# A stream takes about a thousand commands before the host has to wait for it.
_QUEUED_LAUNCHES = 200
# The most by which a launch in a row of them is quicker than one between events.
_LAUNCH_GAP_S = 5e-6
# For a host that stalls before it is ahead of the device.
_HOST_STALL_S = 200e-6
_CALIBRATION_CYCLES = 2_000_000

Turn = tuple[Candidate, int]


class GpuClock(Clock):
    """Times launches between pairs of events. `new_event` makes an event with the methods of PyTorch's."""

    interleaves = True

    def __init__(
        self,
        device: torch.device,
        flush_bytes: int,
        read_mhz: Callable[[], float],
        new_event: Callable[[], Any] = lambda: torch.cuda.Event(enable_timing=True),
    ) -> None:
        self._device = device
        self._new_event = new_event
        self._read_mhz = read_mhz
        self._highest_mhz = 0.0
        self._flush_bytes = flush_bytes
        self._pool: list[torch.cuda.Event] = []

    def _events(self, count: int) -> list[torch.cuda.Event]:
        while len(self._pool) < count:
            self._pool.append(self._new_event())
            self._pool[-1].record()  # An event is created when first recorded.
        return self._pool[:count]

    @cached_property
    def _flush(self) -> torch.Tensor:
        return torch.empty(self._flush_bytes // 4, dtype=torch.int32, device=self._device)

    @cached_property
    def _cycles_per_s(self) -> float:
        start, end = self._new_event(), self._new_event()
        torch.cuda._sleep(_CALIBRATION_CYCLES)
        start.record()
        torch.cuda._sleep(_CALIBRATION_CYCLES)
        end.record()
        end.synchronize()
        return _CALIBRATION_CYCLES / (float(start.elapsed_time(end)) / 1e3)

    @cached_property
    def _sync_latency_s(self) -> float:
        """The host latency that a synchronise inside a launch adds between its events."""
        cycles = int(50e-6 * self._cycles_per_s)

        def waiting(_: int) -> None:
            torch.cuda._sleep(cycles)
            torch._C._cuda_synchronize()

        plain = Candidate(lambda _: torch.cuda._sleep(cycles), Pace(50e-6, 10e-6, 70e-6))
        blocking = Candidate(waiting, Pace(50e-6, 70e-6, 70e-6, blocking=True))
        times = self._between_events([(plain, 0), (blocking, 0)] * 40, cold=False)
        return max(0.0, statistics.median(times[1::2]) - statistics.median(times[::2]))

    @cached_property
    def _overhead_s(self) -> float:
        """The event overhead: the time between two events, around nothing or around an empty kernel."""

        def reading(launch: Launch) -> float:
            times = self._between_events([(Candidate(launch, Pace(0.0, 10e-6, 10e-6)), 0)] * 96, cold=False)
            # Readings repeat in a pattern of four.
            return statistics.median(statistics.fmean(times[n : n + 4]) for n in range(0, len(times), 4))

        return min(reading(lambda _: None), reading(lambda _: torch.cuda._sleep(0)))

    def overhead_s(self) -> float:
        return self._overhead_s

    def at_full_speed(self) -> bool:
        highest, now = self._highest_mhz, self._read_mhz()
        self._highest_mhz = max(highest, now)
        return now == highest

    def hold(self, seconds: float) -> None:
        # A spin that ends by itself, so a launch that synchronises cannot deadlock on it.
        torch.cuda._sleep(int(min(seconds, 1.0) * self._cycles_per_s))

    def pace(self, launch: Launch, call_s: float) -> Pace:
        if call_s > _SLOW_S:
            launch(0)
            blocking = bool(torch.cuda.current_stream().query())
            torch.cuda.synchronize()
            return Pace(call_s, 0.0, call_s, blocking)
        hosts, calls = [], []
        for _ in range(max(2, min(15, int(0.01 / call_s)))):
            torch.cuda.synchronize()
            started = time.perf_counter()
            launch(0)
            hosts.append(time.perf_counter() - started)
            torch.cuda.synchronize()
            calls.append(time.perf_counter() - started)
        host_s, call_s = statistics.median(hosts), statistics.median(calls)
        blocking = all(self._outlasts_hold(launch, 2e-3 + 2 * host_s) for _ in range(3))
        rough = Candidate(launch, Pace(0.0, host_s, call_s, blocking))
        return Pace(min(self.each([(rough, 0)] * 2, cold=False)), host_s, call_s, blocking)

    def _outlasts_hold(self, launch: Launch, seconds: float) -> bool:
        (held,) = self._events(1)
        self.hold(seconds)
        held.record()
        launch(0)
        over = bool(held.query())
        torch.cuda.synchronize()
        return over

    def each(self, turns: Sequence[Turn], cold: bool, idle_s: float = 0.0) -> list[float]:
        times = self._between_events(turns, cold, idle_s)
        return [
            max(seconds - self._sync_latency_s, seconds / 10) if candidate.pace.blocking else seconds
            for (candidate, _), seconds in zip(turns, times, strict=True)
        ]

    def _between_events(self, turns: Sequence[Turn], cold: bool, idle_s: float = 0.0) -> list[float]:
        events = self._events(2 * len(turns))
        marks = iter(events)
        stream = torch.cuda.current_stream()
        flush = self._flush if cold else None
        for batch in _batches(turns):
            self.hold(_head_start_s([candidate for candidate, _ in batch], idle_s))
            for candidate, buffers in batch:
                start, end = next(marks), next(marks)
                if candidate.observer:
                    candidate.observer.before(buffers)
                if idle_s:
                    self.hold(idle_s)
                if flush is not None:
                    flush.zero_()
                start.record(stream)
                returned = candidate.launch(buffers)
                end.record(stream)
                if candidate.observer:
                    candidate.observer.after(buffers, returned)
                del returned  # The next launch may need its memory.
        torch.cuda.synchronize()
        return [start.elapsed_time(end) / 1e3 for start, end in zip(events[::2], events[1::2], strict=True)]

    def burst(self, candidate: Candidate, first: int, count: int, *, min_idle: bool = False) -> float:
        pace = candidate.pace
        # A kernel that outruns the host is queued a part at a time, behind a hold of `lag_s` for each launch.
        host_s = HOST_MARGIN * pace.host_s
        if min_idle:
            lag_s = max(0.0, host_s - max(0.0, pace.device_s - _LAUNCH_GAP_S))
        else:
            lag_s = host_s if 2 * host_s > pace.device_s else 0.0
        part = _QUEUED_LAUNCHES if lag_s or pace.blocking else count
        total = 0.0
        for offset in range(0, count, part):
            sets = range(first + offset, first + min(count, offset + part))
            if pace.blocking:
                total += sum(self.each([(candidate, buffers) for buffers in sets], cold=False))
                continue
            start, end = self._events(2)
            self.hold(max(lag_s * len(sets), host_s) + _BOOKKEEPING_S + _HOST_STALL_S * min_idle)
            start.record()
            for buffers in sets:
                candidate.launch(buffers)
            end.record()
            torch.cuda.synchronize()
            total += start.elapsed_time(end) / 1e3
        return total / count


def _batches(turns: Sequence[Turn]) -> Iterator[list[Turn]]:
    """Batches of launches that can be queued ahead. A blocking launch empties the queue, so it ends one."""
    batch: list[Turn] = []
    # An observer queues about as many commands as the launch that it observes.
    most = _QUEUED_LAUNCHES // (1 + any(candidate.observer for candidate, _ in turns))
    for turn in turns:
        batch.append(turn)
        if turn[0].pace.blocking or len(batch) == most:
            yield batch
            batch = []
    if batch:
        yield batch


def _head_start_s(candidates: Sequence[Candidate], idle_s: float) -> float:
    """How long to stall the stream so that the host queues each launch before the GPU reaches it."""
    bookkeeping_s = _BOOKKEEPING_S + _HOLD_HOST_S * bool(idle_s)
    behind = lead = 0.0
    for candidate in candidates:
        pace = candidate.pace
        host_s = min(candidate.host_s, _BLOCKING_HOST_S) if pace.blocking else candidate.host_s
        behind += HOST_MARGIN * (host_s + bookkeeping_s)
        lead = max(lead, behind)
        behind -= idle_s + pace.device_s
    return lead + 100e-6
