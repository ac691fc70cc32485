"""The GPU clock's logic, on a made-up stream: a queue that a host fills and a device empties."""

from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import pytest

from flopwatch.backends import gpu_clock
from flopwatch.backends.runtime import Candidate

US = 1e-6


class Stream:
    """Stands where torch and time do. `host` is now, and `device` is when the queue will be empty."""

    int32 = None

    def __init__(self):
        self.host = self.device = 0.0
        self.flushes = 0
        self.event_s = 0.0
        self.cuda = SimpleNamespace(
            Event=lambda enable_timing: Event(self),
            _sleep=lambda cycles: self.queue(cycles / 2e9),
            synchronize=self.synchronize,
            current_stream=lambda: SimpleNamespace(query=lambda: self.device <= self.host),
        )
        self._C = SimpleNamespace(_cuda_synchronize=self.synchronize)

    def queue(self, device_s, host_s=4 * US):
        self.host += host_s
        self.device = max(self.device, self.host) + device_s

    def synchronize(self):
        self.host = max(self.host, self.device) + 15 * US

    def perf_counter(self):
        return self.host

    def empty(self, *_, **__):
        return self

    def zero_(self):
        self.flushes += 1
        self.queue(50 * US)


class Event:
    def __init__(self, stream):
        self.stream = stream

    def record(self, _=None):
        self.stream.queue(self.stream.event_s)
        self.at = self.stream.device

    def query(self):
        return self.at <= self.stream.host

    def synchronize(self):
        self.stream.synchronize()

    def elapsed_time(self, end):
        return 1e3 * (end.at - self.at)


@pytest.fixture
def stream(monkeypatch):
    stream = Stream()
    monkeypatch.setattr(gpu_clock, "torch", stream)
    monkeypatch.setattr(gpu_clock, "time", stream)
    return stream


@pytest.fixture
def clock(stream):
    return gpu_clock.GpuClock(None, 1 << 20, lambda: 0.0)


def candidate(stream, clock, device_s, host_s, *, blocking=False):
    def launch(_):
        stream.queue(device_s, host_s)
        if blocking:
            stream.synchronize()

    return Candidate(launch, clock.pace(launch, device_s + host_s))


@pytest.mark.parametrize("host_s", [5 * US, 80 * US, 3000 * US])
@pytest.mark.parametrize("cold", [True, False])
def test_the_hosts_time_stays_out_of_device_time(stream, clock, host_s, cold):
    kernel = candidate(stream, clock, 6 * US, host_s)
    assert not kernel.pace.blocking
    assert kernel.pace.call_s > host_s
    assert clock.each([(kernel, 0)] * 450, cold) == pytest.approx([6 * US] * 450)
    assert stream.flushes == 450 * cold
    assert [clock.burst(kernel, 0, 450, min_idle=each) for each in (False, True)] == pytest.approx(
        [6 * US] * 2
    )


@pytest.mark.parametrize("host_s", [5 * US, 80 * US])
@pytest.mark.parametrize("idle_s", [1 * US, 300 * US])
def test_idling_takes_the_devices_time_and_stays_out_of_the_launches(stream, clock, host_s, idle_s):
    kernel = candidate(stream, clock, 6 * US, host_s)
    started = stream.host
    assert clock.each([(kernel, 0)] * 450, False, idle_s) == pytest.approx([6 * US] * 450)
    assert stream.host - started > 450 * (idle_s + 6 * US)


@pytest.mark.parametrize("blocking", [False, True])
def test_an_observers_work_stays_out_of_the_launches(stream, clock, blocking):
    seen = []

    def queue(buffers, *_):
        seen.append(buffers)
        stream.queue(20 * US, 100 * US)

    plain = candidate(stream, clock, 6 * US, 5 * US, blocking=blocking)
    observed = replace(plain, observer=SimpleNamespace(before=queue, after=queue, host_s=200 * US))
    turns = [(observed, 1), (plain, 2), (plain, 3), (observed, 4)] * 100
    assert clock.each(turns, cold=True) == pytest.approx([6 * US] * 400)
    assert seen == [1, 1, 4, 4] * 100


def test_full_speed_is_the_highest_clock_seen_once_it_has_held(clock):
    readings = [1965, 1965, 1980, 1980, 1905, 1965, 1980]
    told = gpu_clock.GpuClock(None, 1 << 20, iter(readings).__next__)
    assert [told.at_full_speed() for _ in readings] == [False, True, False, True, False, False, True]
    assert clock.at_full_speed(), "a card that does not tell is not waited for"


def test_the_overhead_is_what_two_events_read_around_nothing(stream, clock):
    stream.event_s = 1.2 * US
    kernel = candidate(stream, clock, 6 * US, 5 * US)
    assert clock.overhead_s() == pytest.approx(1.2 * US)
    assert clock.each([(kernel, 0)], cold=True)[0] - clock.overhead_s() == pytest.approx(6 * US)


@pytest.mark.parametrize("device_s", [6 * US, 2000 * US])
def test_a_launch_that_synchronises_is_detected_and_timed_as_its_twin_is(stream, clock, device_s):
    plain, blocking = (candidate(stream, clock, device_s, 20 * US, blocking=each) for each in (False, True))
    assert (plain.pace.blocking, blocking.pace.blocking) == (False, True)
    turns = [(plain, 0), (blocking, 0), (blocking, 0), (plain, 0)] * 3
    assert clock.each(turns, cold=True) == pytest.approx([device_s] * 12)
    assert clock.burst(blocking, 0, 10) == pytest.approx(device_s)


def test_a_slow_launch_that_synchronises_is_detected(stream, clock):
    assert [
        candidate(stream, clock, 2.0, 20 * US, blocking=each).pace.blocking for each in (False, True)
    ] == [False, True]


def test_a_long_kernel_runs_with_no_pauses_when_sustained(stream, clock):
    kernel = candidate(stream, clock, 200 * US, 20 * US)
    started = stream.host
    clock.burst(kernel, 0, 500)
    assert stream.host - started == pytest.approx(500 * 200 * US, rel=2e-3)


def test_with_min_idle_the_load_does_not_jump_where_a_kernel_becomes_longer_than_its_call(stream, clock):
    def busy_share(device_us, min_idle):
        kernel = candidate(stream, clock, device_us * US, 20 * US)
        started = stream.host
        assert clock.burst(kernel, 0, 2000, min_idle=min_idle) == pytest.approx(device_us * US)
        return 2000 * device_us * US / (stream.host - started)

    shares = [busy_share(device_us, True) for device_us in range(4, 70)]
    assert max(later - earlier for earlier, later in pairwise(shares)) < 0.07 and min(shares[32:]) > 0.99
    assert busy_share(55, False) < 0.7 and busy_share(65, False) > 0.99
