"""Which results are usable, and whether one speed is faster than another, slower or the same.

The gate, comparisons, rankings, trends and regression detection all decide these here.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from flopwatch.core.code_identity import LARGE_CHANGE
from flopwatch.core.formatting import format_speedup
from flopwatch.core.records import Status
from flopwatch.schemas import Verdict

SpeedVerdict = Literal["faster", "slower", "same", "undecided"]
Basis = Literal["ratio", "time"]

# Flags that spoil a timing: its speed and its ratios alike.
DISTURBANCES = frozenset({"shared_gpu", "thermal_throttle"})
# A kernel and its baseline take turns under the same load, so this flag blurs the speed and spares the ratio.
BUSY_CPU = "busy_cpu"

# A result's own interval covers the noise within its process. These are how far two processes on one H100
# differ, and two H100s, in each figure.
_BETWEEN_RUNS = {"ratio": 0.005, "time": 0.01}
_BETWEEN_CARDS = {"ratio": 0.005, "time": 0.03}
_BETWEEN_CPU_RUNS = 0.02
_ON_A_BUSY_CPU = {"ratio": 0.0, "time": math.log(1.6)}
# When a kernel and its baseline move together, the machine is believed to be the cause up to this factor.
_MACHINE_DRIFT = 1 + LARGE_CHANGE
_MACHINE_DRIFT_WITH_SAME_CODE = 2.0


def is_usable(status: str | None, flags: Collection[str]) -> bool:
    """Whether a result's speed and ratios may be compared, ranked or drawn as a level."""
    return status == "ok" and DISTURBANCES.isdisjoint(flags)


@dataclass(frozen=True)
class Thresholds:
    """No change within `floor` of 1 is claimed, and an interval `within` this of 1 means the same.

    A threshold t reaches up to 1 + t, and down to 1 - t or, if `reciprocal`, to 1 / (1 + t).
    """

    floor: float
    within: float
    reciprocal: bool = False

    def judge(self, low: float, high: float) -> SpeedVerdict:
        slower, same = (1 / (1 + t) if self.reciprocal else 1 - t for t in (self.floor, self.within))
        if low > 1 + self.floor:
            return "faster"
        if high < slower:
            return "slower"
        return "same" if low >= same and high <= 1 + self.within else "undecided"


# Two results of different runs.
STORED = Thresholds(floor=0.01, within=0.03, reciprocal=True)


def side_by_side(is_gpu: bool) -> Thresholds:
    """For two kernels timed in one process. On a CPU, where code lands in memory moves it by about 1%."""
    return Thresholds(floor=0.001, within=0.01) if is_gpu else Thresholds(floor=0.01, within=0.03)


class Timed(Protocol):
    """As much of a stored result as a verdict needs."""

    status: Status
    flags: list[str]
    run: str
    backend: str | None
    card: str | None
    device: str | None
    dtype: str | None
    out_dtype: str | None
    layout: str | None
    rate: float | None
    time_s: float | None
    time_low_s: float | None
    time_high_s: float | None
    baseline: str | None
    baseline_version: str | None
    ratio: float | None
    ratio_low: float | None
    ratio_high: float | None


class Speed(NamedTuple):
    """The logarithm of a speed or of a change in it, and half the width of its 95% interval if known."""

    log: float
    margin: float | None

    @classmethod
    def of(cls, value: float | None, low: float | None, high: float | None) -> "Speed | None":
        """None unless the value is a positive number."""
        if not (value and 0 < value < math.inf):
            return None
        if low and high and 0 < low < math.inf and 0 < high < math.inf:
            return cls(math.log(value), abs(math.log(high) - math.log(low)) / 2)
        return cls(math.log(value), None)

    def over(self, other: "Speed") -> "Speed":
        if self.margin is None or other.margin is None:
            return Speed(self.log - other.log, None)
        return Speed(self.log - other.log, math.hypot(self.margin, other.margin))

    def differs(self) -> bool:
        return abs(self.log) > max(self.margin or 0, math.log1p(STORED.floor))

    def factor(self, margins: int = 0) -> float:
        return math.exp(min(self.log + margins * (self.margin or 0), 700))


def own_speeds(results: Collection[Timed]) -> list[Speed] | None:
    """The results' rates, or else their launches a second. None unless all have one or the other."""
    rates = [Speed.of(r.rate, r.time_low_s, r.time_high_s) for r in results]
    if not all(rates):
        rates = [Speed.of(r.time_s and 1 / r.time_s, r.time_low_s, r.time_high_s) for r in results]
    return [speed for speed in rates if speed] if all(rates) else None


def ratios(results: Collection[Timed]) -> list[Speed] | None:
    """The results' ratios, if all have one with an interval, and to the very same baseline."""
    if len({(r.device, r.baseline, r.baseline_version, r.dtype, r.out_dtype, r.layout) for r in results}) > 1:
        return None
    found = [Speed.of(r.ratio, r.ratio_low, r.ratio_high) for r in results]
    bounded = [speed for speed in found if speed and speed.margin is not None]
    return bounded if len(bounded) == len(found) else None


def kernel_change(own: Speed, ratio: Speed | None, *, same_code: bool = False) -> tuple[Basis, Speed]:
    """The change that is the kernel's, from the changes of its own speed and of its ratio to the baseline.

    The ratio cancels the machine's drift, and is the more precise while the baseline holds still. Once the
    baseline has moved, either figure can mislead, and only the change that both show is the kernel's. The
    exception is a change of its own speed that is too large for drift: whatever moved the baseline with it
    may be the commit too.
    """
    if ratio is None:
        return "time", own
    if not _baseline_moved(own, ratio):
        return "ratio", ratio
    drift = _MACHINE_DRIFT_WITH_SAME_CODE if same_code else _MACHINE_DRIFT
    if own.factor(1) < 1 / drift:
        return "time", own
    if own.differs() and ratio.differs() and own.log * ratio.log < 0:
        # They show no change in common, and the smaller of the two is in doubt.
        doubt = min(abs(own.log), abs(ratio.log), math.log(_MACHINE_DRIFT))
        return "time", Speed(0.0, doubt + (own.margin or 0))
    if own.factor(-1) > drift or abs(own.log) < abs(ratio.log):
        return "time", own
    return "ratio", ratio


def _baseline_moved(own: Speed, ratio: Speed) -> bool:
    return Speed(own.log - ratio.log, own.margin).differs()


class Judgement(NamedTuple):
    """How a head stands to a base. `change` is the kernel's, and `basis` the figure that it rests on.

    `own` and `ratio` are the changes of the two figures. `note` says what a reader must know beside them.
    """

    verdict: Verdict
    basis: Basis | None = None
    change: Speed | None = None
    own: Speed | None = None
    ratio: Speed | None = None
    note: str | None = None


def _between(base: Timed, head: Timed, speeds: list[Speed] | None, figure: Basis) -> Speed | None:
    """The change in one figure, with an interval that allows for two runs, two cards and a busy CPU."""
    change = speeds[1].over(speeds[0]) if speeds else None
    if change is None or change.margin is None or base.run == head.run:
        return change
    between_runs = _BETWEEN_CPU_RUNS if head.backend == "cpu" else _BETWEEN_RUNS[figure]
    between_cards = _BETWEEN_CARDS[figure] * (base.card != head.card)
    busy = _ON_A_BUSY_CPU[figure] * (BUSY_CPU in base.flags + head.flags)
    return Speed(change.log, math.hypot(change.margin, between_runs) + between_cards + busy)


def judge(base: Timed | None, head: Timed | None, *, same_code: bool = False) -> Judgement:
    """Compares two results that were timed apart. A disturbed timing gives `unsure`, and no figures."""
    if base is None or head is None:
        return Judgement("head_only" if base is None else "base_only")
    if base.status != "ok":
        return Judgement("mended" if head.status == "ok" else "failing")
    if head.status != "ok":
        return Judgement("broke")
    for name, side in (("head", head), ("base", base)):
        if flags := sorted(DISTURBANCES.intersection(side.flags)):
            return Judgement("unsure", note=f"the {name}'s timing was disturbed: {', '.join(flags)}")
    own = _between(base, head, own_speeds([base, head]), "time")
    ratio = _between(base, head, ratios([base, head]), "ratio")
    if own is None:
        return Judgement("unsure", note="the two have no speeds on one scale")
    basis, change = kernel_change(own, ratio, same_code=same_code)
    note = "the CPU was busy" if BUSY_CPU in base.flags + head.flags else None
    if ratio and _baseline_moved(own, ratio):
        note = f"the baseline ran {format_speedup(own.over(ratio).factor())}"
    if change.margin is None:
        return Judgement("unsure" if change.differs() else "same", basis, change, own, ratio, note)
    verdict = STORED.judge(change.factor(-1), change.factor(1))
    return Judgement("unsure" if verdict == "undecided" else verdict, basis, change, own, ratio, note)
