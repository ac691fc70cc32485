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
PAIRED, SUSTAINED = Protocol.of(GPU), Protocol.of(GPU, "sustained")


class MadeUpClock(Clock):
    """`slowdown` is the factor on every kernel, given the time and how long this kernel has run alone."""

    def __init__(self, slowdown=lambda now, alone_s: 1.0, noise=0.0, interleaves=True):
        self.interleaves, self.slowdown, self.noise = interleaves, slowdown, noise
        self.now, self.since, self.last, self.log = 0.0, 0.0, None, []
        self.random = random.Random(3)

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

    def rest(self):
        self.log.append(("rest", None))


def race(clock, protocol, a_s=1e-3, b_s=2e-3, **options):
    pair = [Candidate(name, Pace(seconds, 0.0, seconds)) for name, seconds in (("a", a_s), ("b", b_s))]
    return Timer(clock, protocol, lambda: clock.now).time(pair, **options)


def test_a_drifting_clock_cancels_in_the_ratio():
    timing = race(MadeUpClock(lambda now, _: 1 + now / 2), PAIRED)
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
    race(clock, PAIRED)
    blocks = [
        "".join(name for name, _ in turns)[-4:] for _, turns in itertools.groupby(clock.log, lambda t: t[1])
    ]
    assert {block for block in blocks if len(block) == 4} == {"abba", "baab"}


def test_a_hot_cache_keeps_to_one_set_of_buffers():
    clock = MadeUpClock()
    race(clock, Protocol.of(GPU, "paired", "hot"))
    assert {buffers for _, buffers in clock.log} == {0}


def test_sampling_stops_early_when_quiet_and_at_the_budget_when_noisy():
    quiet, noisy = MadeUpClock(noise=1e-4), MadeUpClock(noise=0.1)
    assert race(quiet, PAIRED).figure.half_width < 4e-4
    assert quiet.now < 1
    assert race(noisy, PAIRED).figure.half_width > 4e-4
    assert 2 <= noisy.now < 3


def test_a_short_kernel_and_a_second_baseline_get_less_time():
    def seconds(a_s, protocol=PAIRED, **options):
        clock = MadeUpClock(noise=0.02)
        race(clock, protocol, a_s, a_s, **options)
        return clock.now

    assert seconds(50e-6) < seconds(1e-3) / 10
    assert seconds(50e-6) < seconds(50e-6, Protocol.of(GPU, budget_s=1)) / 2
    assert seconds(1e-3, minor=True) < seconds(1e-3) / 3


def test_stalls_that_hit_a_seventh_of_short_launches_hardly_widen_the_interval():
    def samples(stall):
        clock = MadeUpClock(noise=0.02)
        clock.slowdown = lambda *_: 1 + stall * (clock.random.random() < 1 / 7)
        timing = race(clock, Protocol.of(GPU, budget_s=0.05), 10e-6, 20e-6)
        assert timing.figure.value == pytest.approx(2, rel=0.01)
        return timing.figure.half_width

    assert samples(0.5) < 2 * samples(0.0)


def test_a_clock_that_is_still_rising_is_left_out():
    timing = race(MadeUpClock(lambda now, _: 1 + max(0, 1 - now / 0.15)), PAIRED)
    assert max(timing.samples(0)) == pytest.approx(1e-3, rel=0.01)


@pytest.mark.parametrize("a_s", [10e-6, 200e-6, 0.7e-3, 10e-3])
def test_a_gpu_is_as_rested_at_every_size(a_s):
    clock = MadeUpClock()
    race(clock, PAIRED, a_s, a_s)
    assert len(clock.log) * a_s / clock.now == pytest.approx(0.4)


def test_sampling_starts_again_until_the_clock_is_back_but_not_for_ever():
    def raced(until_s):
        """The card tells of its clock a fifth of a second late."""
        clock = MadeUpClock(lambda now, _: 1.005 if now < until_s else 1)
        clock.at_full_speed = lambda: not 0.2 < clock.now < until_s + 0.2
        return set(race(clock, PAIRED).samples(0)), clock.now

    assert raced(0.4)[0] == {1e-3}
    assert raced(0.0)[1] + 0.3 < raced(math.inf)[1] < 1.5


@pytest.mark.parametrize(("timer", "most"), [("paired", 3), ("sustained", 6)])
def test_a_slow_kernel_is_launched_a_few_times_only(timer, most):
    clock = MadeUpClock()
    assert race(clock, Protocol.of(GPU, timer), a_s=5.0).figure.value == pytest.approx(2e-3 / 5)
    assert 2 <= [name for name, _ in clock.log].count("a") <= most


def test_on_a_cpu_the_kernels_never_follow_each_other_without_a_rest():
    clock = MadeUpClock(interleaves=False)
    assert race(clock, Protocol.of(CPU)).figure.value == pytest.approx(2)
    order = [name for name, _ in itertools.groupby(name for name, _ in clock.log)]
    assert len(order) > 10
    assert set(order[::2]) == {"rest"}


def test_sustained_waits_for_the_power_limit_and_paired_never_meets_it():
    def throttles(now, alone_s):
        return 1 + 0.2 * min(alone_s / 0.5, 1)

    assert race(MadeUpClock(throttles), SUSTAINED).time(0).value == pytest.approx(1.2e-3, rel=1e-3)
    assert race(MadeUpClock(throttles), PAIRED).time(0).value == pytest.approx(1e-3, rel=1e-2)


@pytest.mark.parametrize("phase", [0.0, 0.3, 0.55, 0.8])
@pytest.mark.parametrize("a_s", [0.2e-3, 12e-3])
def test_sustained_cancels_the_swing_of_a_card_at_its_power_limit(phase, a_s):
    """The mean speed is 1/1.15 of the rested one, and swings about that once a second."""

    def swings(now, _):
        return 1.15 / (1 + 0.04 * math.sin(2 * math.pi * (now + phase)))

    timing = race(MadeUpClock(swings), SUSTAINED, a_s, 1.02 * a_s)
    assert timing.time(0).value == pytest.approx(1.15 * a_s, rel=5e-4)
    assert timing.figure.value == pytest.approx(1.02, rel=5e-4)
    assert timing.figure.half_width < 2e-3


def test_sustained_takes_a_second_round_only_if_windows_disagree_and_the_budget_allows():
    def blocks_and_seconds(noise, budget_s=None):
        clock = MadeUpClock(noise=noise)
        blocks = race(clock, Protocol.of(GPU, "sustained", budget_s=budget_s)).blocks
        return len(blocks), round(clock.now)

    assert blocks_and_seconds(0.0) == (20, 6)
    assert blocks_and_seconds(0.2)[0] == 4
    assert blocks_and_seconds(0.2, budget_s=4)[0] == 20
    assert blocks_and_seconds(0.2, budget_s=16)[0] == 8


def test_a_kernel_too_short_to_load_the_card_is_not_left_to_settle():
    clock = MadeUpClock()
    assert race(clock, SUSTAINED, 5e-6, 10e-6).figure.value == pytest.approx(2)
    assert clock.now < 0.1


def test_a_gpu_has_one_version_of_each_timer_and_a_cpu_keeps_its_series():
    for backend in GPU, get_backend("rocm"):
        names = [Protocol.of(backend, timer).name for timer in ("paired", "paired/v4", "sustained")]
        assert names == ["paired/cold/normal/v4"] * 2 + ["sustained/cold/normal/v4"]
        for timer in "paired/v1", "paired/v2", "paired/v3", "sustained/v2":
            with pytest.raises(InputError, match=f"{timer} can no longer be measured.*use --protocol"):
                Protocol.of(backend, timer)
    assert Protocol.of(CPU).name == Protocol.of(CPU, "paired/v1").name == "paired/hot/normal/v1"
    assert Protocol.of(CPU, "sustained/v2").name == "sustained/hot/normal/v2"
    for backend, timer in (CPU, "paired/v2"), (GPU, "paired/v5"), (GPU, "pared"):
        with pytest.raises(InputError, match=f"unknown protocol '{timer}': did you mean"):
            Protocol.of(backend, timer)


def test_a_finding_of_an_older_version_is_measured_by_the_current_one():
    assert Protocol.successor(GPU, "sustained/hot/normal/v2").name == "sustained/hot/normal/v4"
    assert Protocol.successor(CPU, "paired/cold/normal/v1").name == "paired/cold/normal/v1"
