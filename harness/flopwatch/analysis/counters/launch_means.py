"""Means over a kernel's launches, with outliers left out: a slow first launch, an impossible clock.

Launches are summed in narrow bins of duration and clock, so memory does not grow with their number.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from operator import add

from flopwatch.analysis.counters.dispatch import CYCLES, Dispatch, LaunchConfig, fault_in
from flopwatch.analysis.counters.hardware import Hardware
from flopwatch.core.formatting import format_duration

# How far a measured clock may pass the card's highest.
CLOCK_SLACK = 1.02
_BIN_WIDTH = math.log(1.03)
# An outlier is further from the median than both this share and this many median absolute deviations.
_OUTLIER_SHARE, _OUTLIER_DEVIATIONS = 0.25, 7.5


@dataclass(frozen=True)
class Means:
    """A kernel's means for one launch. `note` says which launches they leave out.

    `cycles_per_ns` is AMD's cycles, summed over chiplets, over the time of the very passes that counted them.
    """

    launch: LaunchConfig
    counters: dict[str, float]
    duration_ns: float | None
    cycles_per_ns: float | None
    note: str | None


@dataclass(eq=False, slots=True)
class _Bin:
    """Sums over launches of one pass that are alike. A time or cycle count that is not known is 0."""

    sums: list[float]
    launches: int = 0
    time_ns: int = 0
    cycles: float = 0


def _duration_ns(each: _Bin) -> float:
    return each.time_ns / each.launches


def _clock(each: _Bin) -> float:
    """Cycles a nanosecond; without timestamps, cycles a launch."""
    return each.cycles / (each.time_ns or each.launches)


def _count(bins: list[_Bin]) -> int:
    return sum(each.launches for each in bins)


def _without(bins: list[_Bin], others: list[_Bin]) -> list[_Bin]:
    left_out = set(others)
    return [each for each in bins if each not in left_out]


def _lower_median(bins: list[_Bin], value: Callable[[_Bin], float]) -> float:
    left = _count(bins) / 2
    for each in sorted(bins, key=value):
        if (left := left - each.launches) <= 0:
            break
    return value(each)


def _outliers(bins: list[_Bin], value: Callable[[_Bin], float]) -> list[_Bin]:
    known = [each for each in bins if value(each) > 0]
    if not known:
        return []
    centre = math.log(_lower_median(known, value))

    def distance(each: _Bin) -> float:
        return abs(math.log(value(each)) - centre)

    # A few launches show little of their usual spread, so more is allowed: of two, a factor of 2.
    share = max(_OUTLIER_SHARE, 2 / _count(known))
    limit = max(math.log1p(share), _OUTLIER_DEVIATIONS * _lower_median(known, distance))
    return [each for each in known if distance(each) > limit]


def _odd_clocks(bins: list[_Bin], highest: float) -> list[_Bin]:
    """If most launches pass the highest clock, they stay: the kernel is too short to have one."""
    timed = [each for each in bins if each.time_ns]
    impossible = [each for each in timed if _clock(each) > highest]
    if 2 * _count(impossible) > _count(timed):
        impossible = []
    return impossible + _outliers(_without(timed or bins, impossible), _clock)


def _bin_number(value: float) -> int | None:
    return round(math.log(value) / _BIN_WIDTH) if value > 0 else None


class LaunchMeans:
    """Accumulates the dispatches of one kernel. `fault` says how the first broken one was broken."""

    def __init__(self) -> None:
        self.launch = LaunchConfig()
        self.fault: str | None = None
        # A pass is told by its counters' names. Passes differ in overhead, so each has its own outliers.
        self._passes: dict[tuple[str, ...], dict[tuple[int | None, int | None], _Bin]] = defaultdict(dict)

    def add(self, dispatch: Dispatch) -> None:
        self.launch = dispatch.launch
        self.fault = self.fault or fault_in(dispatch)
        counters = {name: value for name, value in dispatch.counters.items() if math.isfinite(value)}
        time_ns, cycles = dispatch.duration_ns or 0, min(max(0, counters.get(CYCLES, 0)), 1e19)
        bins, key = (
            self._passes[tuple(counters)],
            (_bin_number(time_ns), _bin_number(cycles / (time_ns or 1))),
        )
        each = bins.get(key) or bins.setdefault(key, _Bin([0.0] * len(counters)))
        each.sums = list(map(add, each.sums, counters.values()))
        each.launches += 1
        each.time_ns += time_ns
        each.cycles += cycles

    def means(self, hardware: Hardware | None) -> Means:
        chiplets, most_mhz = (hardware.chiplets, hardware.max_clock_mhz) if hardware else (None, None)
        highest = chiplets * most_mhz / 1e3 * CLOCK_SLACK if chiplets and most_mhz else math.inf
        kept: list[_Bin] = []
        odd_times: list[_Bin] = []
        odd_clocks: list[_Bin] = []
        sums: dict[str, float] = defaultdict(float)
        counts: dict[str, int] = defaultdict(int)
        for names, by_key in self._passes.items():
            bins = list(by_key.values())
            by_time = _outliers(bins, _duration_ns)
            by_clock = _odd_clocks(_without(bins, by_time), highest)
            bins = _without(bins, by_time + by_clock)
            odd_times += by_time
            odd_clocks += by_clock
            kept += bins
            for each in bins:
                for name, total in zip(names, each.sums, strict=True):
                    sums[name] += total
                    counts[name] += each.launches
        launches = _count(kept + odd_times + odd_clocks)
        # A pass whose every launch is slow keeps its counters, which no other has, but gives no duration.
        slow_passes = set(_outliers(kept, _duration_ns) if len(self._passes) > 1 else ())
        timed = [each for each in kept if each.time_ns and each not in slow_passes]
        duration_ns = sum(each.time_ns for each in timed) / _count(timed) if timed else None
        clocked = [each for each in kept if each.time_ns and each.cycles]
        clocked_ns = sum(each.time_ns for each in clocked)
        return Means(
            self.launch,
            {name: total / counts[name] for name, total in sums.items() if math.isfinite(total)},
            duration_ns,
            sum(each.cycles for each in clocked) / clocked_ns if clocked else None,
            _note(launches, odd_times + list(slow_passes), odd_clocks, chiplets),
        )


def _note(launches: int, odd_times: list[_Bin], odd_clocks: list[_Bin], chiplets: int | None) -> str | None:
    def span(values: list[float], spell: Callable[[float], str | None]) -> str:
        return " to ".join(dict.fromkeys(spell(value) or "" for value in (min(values), max(values))))

    parts = []
    if odd_times:
        times = span([_duration_ns(each) / 1e9 for each in odd_times], format_duration)
        parts.append(f"{_count(odd_times)} that took {times}")
    if odd_clocks:
        ghz = [_clock(each) / chiplets for each in odd_clocks if each.time_ns and chiplets]
        what = f"imply {span(ghz, '{:.2f}'.format)} GHz" if ghz else "are unlike the others'"
        parts.append(f"{_count(odd_clocks)} whose cycles {what}")
    return f"outliers left out, of {launches} launches: {', and '.join(parts)}" if parts else None
