"""The timer's logic, on a clock whose numbers are made up."""

import itertools
import math
import random

import pytest

from flopwatch.backends import get_backend
from flopwatch.backends.runtime import Candidate, Clock, Pace
from flopwatch.core.errors import InputError
from flopwatch.measure.protocol import Protocol
from flopwatch.measure.timer import Timer

GPU, CPU = get_backend("cuda"), get_backend("cpu")


class MadeUpClock(Clock):
    """`slowdown` is the factor on every kernel, given the time and how long this kernel has run alone."""

    def __init__(self, slowdown=lambda now, alone_s: 1.0, noise=0.0, interleaves=True):
        self.interleaves, self.slowdown, self.noise = interleaves, slowdown, noise
        self.now, self.since, self.last, self.log = 0.0, 0.0, None, []
        self.random, self.host_times = random.Random(3), set()

    def _launch(self, candidate, buffers):
        if candidate is not self.last:
            self.last, self.since = candidate, self.now
        seconds = candidate.pace.device_s * self.slowdown(self.now, self.now - self.since)
        seconds *= self.random.lognormvariate(0, self.noise)
        self.now += seconds
        self.log.append((candidate.launch, buffers))
        return seconds

    def pace(self, launch, call_s):
        raise NotImplementedError

    def each(self, turns, cold, idle_s=0.0):
        times = []
        for turn in turns:
            self.now += idle_s
            times.append(self._launch(*turn))
        return times

    def burst(self, candidate, first, count, min_idle):
        self.host_times.add((candidate.pace.host_s, min_idle))
        return sum(self._launch(candidate, first + n) for n in range(count)) / count

    def rest(self):
        self.log.append(("rest", None))


def race(clock, protocol, a_s=1e-3, b_s=2e-3, peak_s=0.0):
    pair = [Candidate(name, Pace(seconds, 0.0, seconds)) for name, seconds in (("a", a_s), ("b", b_s))]
    return Timer(clock, protocol, lambda: clock.now, peak_s=peak_s).time(pair)


@pytest.mark.parametrize("timer", ["paired", "paired/v1"])
def test_a_drifting_clock_cancels_in_the_ratio(timer):
    timing = race(MadeUpClock(lambda now, _: 1 + now / 2), Protocol.of(GPU, timer))
    assert timing.figure.value == pytest.approx(2, rel=5e-4)
    assert timing.time(0).value > 1.05e-3


def test_a_race_of_many_tells_half_a_percent_through_a_swing_of_ten():
    clock = MadeUpClock(lambda now, _: 1 + 0.1 * math.sin(2 * math.pi * now), noise=0.003)
    kernels = [Candidate(n, Pace(2e-4 * 1.005**n, 0.0, 0.0)) for n in range(8)]
    times = Timer(clock, Protocol.of(GPU), lambda: clock.now).race(kernels, 0.5)
    assert [time / times[0] for time in times] == pytest.approx([1.005**n for n in range(8)], rel=2e-3)
    assert 0.5 <= clock.now < 0.55


def test_blocks_are_abba_or_baab_at_random_and_each_uses_one_set_of_buffers():
    clock = MadeUpClock()
    race(clock, Protocol("paired"))
    blocks = [
        "".join(name for name, _ in turns)[-4:] for _, turns in itertools.groupby(clock.log, lambda t: t[1])
    ]
    assert {block for block in blocks if len(block) == 4} == {"abba", "baab"}


def test_a_hot_cache_keeps_to_one_set_of_buffers():
    clock = MadeUpClock()
    race(clock, Protocol("paired", "hot"))
    assert {buffers for _, buffers in clock.log} == {0}


def test_sampling_stops_early_when_quiet_and_at_the_budget_when_noisy():
    quiet, noisy = MadeUpClock(noise=1e-4), MadeUpClock(noise=0.1)
    assert race(quiet, Protocol("paired", budget_s=2)).figure.half_width < 4e-4
    assert quiet.now < 0.5
    assert race(noisy, Protocol("paired", budget_s=2)).figure.half_width > 4e-4
    assert 2 <= noisy.now < 2.3


def test_a_clock_that_is_still_rising_is_left_out():
    timing = race(MadeUpClock(lambda now, _: 1 + max(0, 1 - now / 0.15)), Protocol("paired"))
    assert max(timing.samples(0)) == pytest.approx(1e-3, rel=0.01)


@pytest.mark.parametrize(("timer", "busy"), [("paired", 0.4), ("paired/v1", 1.0)])
@pytest.mark.parametrize("a_s", [10e-6, 200e-6, 4e-3])
def test_a_gpu_idles_between_launches(timer, busy, a_s):
    clock = MadeUpClock()
    race(clock, Protocol.of(GPU, timer), a_s, a_s)
    assert len(clock.log) * a_s / clock.now == pytest.approx(busy)


@pytest.mark.parametrize("peak_s", [1e-5, 0.49e-3, 0.51e-3, 8e-3])
def test_a_gpu_is_as_rested_at_every_size(peak_s):
    clock = MadeUpClock()
    race(clock, Protocol.of(GPU), 1.3 * peak_s, 1.3 * peak_s, peak_s)
    assert len(clock.log) * 1.3 * peak_s / clock.now == pytest.approx(0.4)


def test_version_2_runs_a_long_problem_at_the_power_limit_and_waits_for_no_clock():
    clock = MadeUpClock()
    clock.at_full_speed = lambda: False
    race(clock, Protocol.of(GPU, "paired/v2"), 2e-3, 2e-3, peak_s=1e-3)
    assert len(clock.log) * 2e-3 == pytest.approx(clock.now)
    assert clock.now < 0.6


def test_sampling_starts_again_until_the_clock_is_back_but_not_for_ever():
    def raced(until_s):
        """The card tells of its clock a fifth of a second late."""
        clock = MadeUpClock(lambda now, _: 1.005 if now < until_s else 1)
        clock.at_full_speed = lambda: not 0.2 < clock.now < until_s + 0.2
        return set(race(clock, Protocol.of(GPU)).samples(0)), clock.now

    assert raced(0.4)[0] == {1e-3}
    assert raced(0.0)[1] < 0.6 < raced(math.inf)[1] < 1.3


def test_what_the_events_add_is_taken_off_and_their_pattern_of_four_cancels_in_each_sample():
    class Events(MadeUpClock):
        def overhead_s(self):
            return 1.25e-6

        def each(self, *arguments):
            times = super().each(*arguments)
            return [seconds + (2e-6 if n % 4 == 2 else 1e-6) for n, seconds in enumerate(times)]

    timing = race(Events(), Protocol.of(GPU), 8e-6, 16e-6)
    assert (set(timing.samples(0)), set(timing.samples(1))) == ({8e-6}, {16e-6})
    assert set(race(Events(), Protocol.of(GPU, "paired/v1"), 8e-6, 16e-6).samples(0)) == {9e-6, 9.5e-6}


@pytest.mark.parametrize(("timer", "most"), [("paired", 3), ("sustained", 6)])
def test_a_slow_kernel_is_launched_a_few_times_only(timer, most):
    clock = MadeUpClock()
    assert race(clock, Protocol(timer), a_s=5.0).figure.value == pytest.approx(2e-3 / 5)
    assert 2 <= [name for name, _ in clock.log].count("a") <= most


def test_on_a_cpu_the_kernels_never_follow_each_other_without_a_rest():
    clock = MadeUpClock(interleaves=False)
    assert race(clock, Protocol("paired", "hot")).figure.value == pytest.approx(2)
    order = [name for name, _ in itertools.groupby(name for name, _ in clock.log)]
    assert len(order) > 10
    assert set(order[::2]) == {"rest"}


def test_sustained_waits_for_the_power_limit_and_paired_never_meets_it():
    def throttles(now, alone_s):
        return 1 + 0.2 * min(alone_s / 0.9, 1)

    assert race(MadeUpClock(throttles), Protocol("sustained")).time(0).value == pytest.approx(
        1.2e-3, rel=1e-3
    )
    assert race(MadeUpClock(throttles), Protocol("paired")).time(0).value == pytest.approx(1e-3, rel=1e-2)


@pytest.mark.parametrize("phase", [0.0, 0.3, 0.55, 0.8])
@pytest.mark.parametrize("a_s", [0.2e-3, 12e-3])
def test_sustained_cancels_the_swing_of_a_card_at_its_power_limit(phase, a_s):
    """The mean speed is 1/1.15 of the rested one, and swings about that once a second."""

    def swings(now, _):
        return 1.15 / (1 + 0.04 * math.sin(2 * math.pi * (now + phase)))

    timing = race(MadeUpClock(swings), Protocol("sustained"), a_s, 1.02 * a_s)
    assert timing.time(0).value == pytest.approx(1.15 * a_s, rel=5e-4)
    assert timing.figure.value == pytest.approx(1.02, rel=5e-4)
    assert timing.figure.half_width < 2e-3


def test_sustained_takes_a_second_round_only_if_windows_disagree_and_the_budget_allows():
    def blocks_and_seconds(noise, budget_s=None):
        clock = MadeUpClock(noise=noise)
        blocks = race(clock, Protocol("sustained", budget_s=budget_s)).blocks
        return len(blocks), round(clock.now)

    assert blocks_and_seconds(0.0) == (20, 6)
    assert blocks_and_seconds(0.2)[0] == 4
    assert blocks_and_seconds(0.2, budget_s=4)[0] == 20
    assert blocks_and_seconds(0.2, budget_s=16)[0] == 8


@pytest.mark.parametrize(
    ("timer", "expected"), [("sustained", {(2e-5, True)}), ("sustained/v2", {(1e-5, False), (2e-5, False)})]
)
def test_the_kernel_that_is_slower_to_call_gets_no_more_rest_when_sustained(timer, expected):
    clock = MadeUpClock()
    pair = [Candidate(host_s, Pace(1e-3, host_s, 1e-3)) for host_s in (1e-5, 2e-5)]
    Timer(clock, Protocol.of(GPU, timer), lambda: clock.now).time(pair)
    assert clock.host_times == expected


def test_a_gpu_takes_the_newest_version_unless_asked_and_a_cpu_keeps_its_series():
    assert Protocol.of(GPU).name == "paired/cold/normal/v3"
    timers = ("paired", "paired/v2", "sustained", "sustained/v2")
    assert [Protocol.of(GPU, timer).version for timer in timers] == [3, 2, 3, 2]
    assert [Protocol.of(get_backend("rocm"), timer).version for timer in timers] == [3, 2, 3, 2]
    assert Protocol.of(GPU, "paired/v1").name == "paired/cold/normal/v1"
    assert Protocol.of(CPU).name == Protocol.of(CPU, "paired/v1").name == "paired/hot/normal/v1"
    for backend, timer in (CPU, "paired/v2"), (GPU, "sustained/v1"), (GPU, "paired/v4"), (GPU, "pared"):
        with pytest.raises(InputError, match=f"unknown protocol '{timer}': did you mean"):
            Protocol.of(backend, timer)


def test_a_stored_protocol_is_repeated_only_at_its_own_version():
    assert [Protocol.named(f"paired/cold/normal/v{n}").refined for n in (1, 2)] == [False, True]
    assert Protocol.named("sustained/hot/normal/v2") == Protocol("sustained", "hot")
    with pytest.raises(InputError, match="not by paired/cold/normal/v9"):
        Protocol.named("paired/cold/normal/v9")
