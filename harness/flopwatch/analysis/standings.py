"""Compares stored results: two at a time, or all the variants at one shape."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from flopwatch.analysis.verdict import STORED
from flopwatch.core.records import Status
from flopwatch.schemas import Standing, Verdict

# A result's own interval covers the noise within its process. These are how far two processes on one H100
# differ, and two H100s, by the basis of the comparison.
_BETWEEN_RUNS = {"ratio": 0.005, "time": 0.01}
_BETWEEN_CARDS = {"ratio": 0.005, "time": 0.03}
_BETWEEN_CPU_RUNS = 0.02


class Timed(Protocol):
    status: Status
    run: str
    backend: str | None
    card: str | None
    device: str | None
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
    """The logarithm of a speed, and half the width of its 95% interval if that is known."""

    log: float
    margin: float | None

    def over(self, other: "Speed") -> "Speed":
        if self.margin is None or other.margin is None:
            return Speed(self.log - other.log, None)
        return Speed(self.log - other.log, math.hypot(self.margin, other.margin))

    def differs(self) -> bool:
        return abs(self.log) > max(self.margin or 0, math.log1p(STORED.floor))

    def factor(self, margins: int = 0) -> float:
        return math.exp(min(self.log + margins * (self.margin or 0), 700))


def _speed(value: float | None, low: float | None, high: float | None, sign: int = 1) -> Speed | None:
    """None unless the value is a positive number."""
    if not (value and 0 < value < math.inf):
        return None
    if low and high and 0 < low < math.inf and 0 < high < math.inf:
        return Speed(sign * math.log(value), abs(math.log(high) - math.log(low)) / 2)
    return Speed(sign * math.log(value), None)


def speeds(results: Sequence[Timed]) -> tuple[Literal["ratio", "time"], list[Speed]] | None:
    """The results' speeds on one scale, or None if they share none.

    Ratios cancel the drift of clocks between runs, so they serve where all have the very same baseline.
    """
    baselines = {(r.device, r.baseline, r.baseline_version, r.out_dtype, r.layout) for r in results}
    if len(baselines) == 1:
        found = [
            s for r in results if (s := _speed(r.ratio, r.ratio_low, r.ratio_high)) and s.margin is not None
        ]
        if len(found) == len(results):
            return "ratio", found
    found = [s for r in results if (s := _speed(r.rate, r.time_low_s, r.time_high_s))]
    if len(found) < len(results):
        found = [s for r in results if (s := _speed(r.time_s, r.time_low_s, r.time_high_s, -1))]
    return ("time", found) if len(found) == len(results) else None


def judge(
    base: Timed | None, head: Timed | None
) -> tuple[Verdict, Literal["ratio", "time"] | None, Speed | None]:
    """How the head stands to the base, on what basis, and by how much."""
    if base is None or head is None:
        return ("head_only" if base is None else "base_only"), None, None
    if base.status != "ok":
        return ("mended" if head.status == "ok" else "failing"), None, None
    if head.status != "ok":
        return "broke", None, None
    scale = speeds([base, head])
    if scale is None:
        return "unsure", None, None
    basis, (before, after) = scale
    change = after.over(before)
    if change.margin is not None and base.run != head.run:
        between_runs = _BETWEEN_CPU_RUNS if head.backend == "cpu" else _BETWEEN_RUNS[basis]
        between_cards = _BETWEEN_CARDS[basis] * (base.card != head.card)
        change = Speed(change.log, math.hypot(change.margin, between_runs) + between_cards)
    if change.margin is None:
        return ("unsure" if change.differs() else "same"), basis, change
    verdict = STORED.judge(change.factor(-1), change.factor(1))
    return ("unsure" if verdict == "undecided" else verdict), basis, change


def rank(entrants: Sequence[Standing]) -> list[Standing]:
    """Fills in the ranks, fastest first. One that cannot be told from its rank's fastest shares the rank."""
    timed = [each for each in entrants if each.status == "ok" and (each.rate or each.time_s)]
    scale = speeds(timed) if timed else None
    if scale is None:
        timed = [each for each in timed if _speed(each.rate, None, None)]
        scale = speeds(timed) if timed else None
    if scale is None:
        return []
    order = sorted(zip(scale[1], timed, strict=True), key=lambda pair: (-pair[0].log, pair[1].variant))
    leader_speed, leader = order[0]
    for place, (speed, entrant) in enumerate(order, start=1):
        if entrant is leader or speed.over(leader_speed).differs():
            leader_speed, leader = speed, entrant
            entrant.rank = place
        else:
            entrant.rank, entrant.tied, leader.tied = leader.rank, True, True
        entrant.of_best = speed.over(order[0][0]).factor()
    return [entrant for _, entrant in order]
