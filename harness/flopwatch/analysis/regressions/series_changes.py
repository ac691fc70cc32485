"""Detects one series' slowdowns, failures and spills, and updates those already known."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import Any, cast

from flopwatch.analysis.regressions.attribution import ExpectedNoise, find_shifts
from flopwatch.analysis.regressions.points import (
    HistoryPoint,
    Span,
    code_may_differ,
    overlap,
    setting_differences,
    span_of,
    timed_points,
)
from flopwatch.core.records import Shape
from flopwatch.schemas.findings import BREAKAGES, SETTINGS, Change, Kind, Level, Mark

Positions = Mapping[str, int]

LEFT_HISTORY = "its commit is no longer in the main branch's history"
NOT_BORNE_OUT = "the stored results no longer show it"
# The level has returned when no more than this share of the change is left.
_LEFT_OVER = 1 / 3
_CLEAR_LOG_ODDS = 3


@dataclass(frozen=True)
class History:
    """A series' newest points, in order. Unless it is `whole`, older ones were not read."""

    series: str
    variant: str
    op: str
    shape: Shape
    points: Sequence[HistoryPoint]
    whole: bool = True
    dtype: str | None = None


def span(change: Change, positions: Positions) -> Span | None:
    """None if a commit of it has left the history."""
    if change.good.commit not in positions or change.bad.commit not in positions:
        return None
    return span_of(*((positions[mark.commit], mark.at) for mark in (change.good, change.bad)))


def _change(history: History, kind: Kind, good: HistoryPoint, bad: HistoryPoint, **more: Any) -> Change:
    identity = {name: getattr(history, name) for name in ("series", "variant", "op", "dtype", "shape")}
    more.setdefault("environment", setting_differences(good, bad))
    return Change(**identity, kind=kind, good=good.mark(), bad=bad.mark(), **more)


def _breakages(history: History) -> Iterator[Change]:
    good = None
    reported: set[Kind] = set()
    for point in history.points:
        if point.status == "ok":
            good, reported = point, set()
            continue
        kind = cast(Kind, "missing" if point.status == "unsupported" else point.status)
        if good and kind not in reported:
            reported.add(kind)
            yield _change(history, kind, good, point, reason=point.reason)


def _spills(history: History) -> Iterator[Change]:
    for old, new in pairwise(point for point in history.points if point.spills is not None):
        if new.spills and not old.spills:
            yield _change(history, "spills", old, new, reason=f"{new.spills:g} registers spill")


def _remaining_share(change: Change, before: Level, point: HistoryPoint) -> float:
    """The share of a change of speed that a later point still has."""
    moved = math.log(point.speed) - math.log(before.speed)
    if before.ratio and point.ratio and change.kind != "environment":
        against = math.log(point.ratio) - math.log(before.ratio)
        if change.kind == "baseline":
            moved -= against
        elif point.control == before.baseline:
            moved = against
    return moved / (math.log(change.speedup or 1) or 1)


def _ending(change: Change, bad: HistoryPoint | None, later: Sequence[HistoryPoint]) -> Mark | None:
    """The first of the `later` points at which it is over."""

    def has_cause(point: HistoryPoint) -> bool:
        return bad is None or code_may_differ(bad, point) or bool(setting_differences(bad, point))

    if change.kind == "faster":
        return None
    if change.before is None:
        tests: dict[Kind, Callable[[HistoryPoint], bool]] = {
            "spills": lambda point: point.spills == 0,
            "missing": lambda point: point.status not in ("missing", "unsupported"),
            "build_failed": lambda point: point.status in ("ok", "wrong", "crashed", "timed_out"),
            # The same code passing once is a race that hid, and no repair.
            "wrong": lambda point: point.status == "ok" and has_cause(point),
        }
        over = tests.get(change.kind, lambda point: point.status == "ok")
        return next((point.mark() for point in later if over(point)), None)
    left = [_remaining_share(change, change.before, point) for point in later]
    for index, point in enumerate(later):
        if left[index] < _LEFT_OVER and (
            has_cause(point) or (change.kind in SETTINGS and later[index + 2 :])
        ):
            following = left[index + 1 : index + 4]
            if not following or median(following) < _LEFT_OVER:
                return point.mark()
    return None


def _alike(one: Change, other: Change) -> bool:
    """A shift that was first put down to one cause may be put down to another."""
    if one.before is None or other.before is None:
        return one.kind == other.kind
    return (_worse(one) == _worse(other)) or "baseline" in (one.kind, other.kind)


def _worse(change: Change) -> bool:
    return ((change.speedup or 1) < 1) != (change.kind == "baseline")


def _detect(history: History, expected: ExpectedNoise, settled: Sequence[Span]) -> list[Change]:
    timed = timed_points(history.points)
    boundaries = [span_of(old.place, new.place) for old, new in pairwise(timed)]
    cuts: set[int] = set()
    for known in settled:
        inside = [index for index, each in enumerate(boundaries, start=1) if overlap(each, known)]
        cuts.update(inside if len(inside) == 1 else ())
    shifts = [
        _change(
            history,
            shift.kind,
            timed[shift.good],
            timed[shift.bad],
            speedup=math.exp(max(-700, min(shift.size, 700))),
            before=shift.before,
            log_odds=round(shift.log_odds, 2),
            environment=shift.environment,
        )
        for shift in find_shifts(timed, expected, cuts)
    ]
    return [*shifts, *_breakages(history), *_spills(history)]


def _update_end(change: Change, history: History, positions: Positions) -> None:
    """Sets `ended`, unless it ended before the points that were read."""
    ended = change.ended
    if (
        ended
        and not history.whole
        and (positions.get(ended.commit, math.inf), ended.at) < history.points[0].place
    ):
        return
    place = (positions[change.bad.commit], change.bad.at)
    bad = next((point for point in history.points if point.place == place), None)
    points = timed_points(history.points) if change.before else history.points
    change.ended = _ending(change, bad, [point for point in points if point.place > place])


def _is_return(change: Change, earlier: Sequence[Change], positions: Positions) -> bool:
    """Whether it only ends an earlier change, or repeats a failure that has not ended."""
    start, end = (
        (positions[change.good.commit], change.good.at),
        (positions[change.bad.commit], change.bad.at),
    )
    for other in earlier:
        if other.withdrawn or (positions[other.bad.commit], other.bad.at) > start:
            continue
        ended = other.ended and (positions.get(other.ended.commit, -1), other.ended.at)
        if change.kind in BREAKAGES:
            if other.kind == change.kind and (not ended or ended > end):
                return True
        elif change.before and other.before and ended and start <= ended <= end:
            undone, size = abs(math.log(other.speedup or 1)), abs(math.log(change.speedup or 1))
            if _worse(other) != _worse(change) and size < undone * (1 + 2 * _LEFT_OVER):
                return True
    return False


def read_series(
    history: History, known: Sequence[tuple[Change, bool]], positions: Positions, expected: ExpectedNoise
) -> list[Change]:
    """Brings the `known` changes up to date, in place, and returns the new ones.

    Each comes with whether it is settled: measured again or accepted, so that it needs no proof.
    """
    placed = [(change, settled, span(change, positions)) for change, settled in known]
    fixed = [where for change, settled, where in placed if settled and where and change.before]
    seen = _detect(history, expected, fixed)
    results = {point.result for point in history.points}
    # Too near the start of what was read, a step has no points before it to be seen against.
    horizon = None if history.whole or not history.points else history.points[len(history.points) // 4].place
    for change, settled, where in placed:
        if where is None:
            change.withdrawn = LEFT_HISTORY
            continue
        twin = next(
            (c for c in seen if _alike(c, change) and overlap(span(c, positions) or where, where)), None
        )
        if twin:
            seen.remove(twin)
            if not settled:
                vars(change).update(vars(twin))
        in_view = horizon is None or where[0] >= horizon
        if history.points:
            _update_end(change, history, positions)
        if twin or settled:
            change.withdrawn = None
        elif in_view:
            # One slow point between two changes of code looks like an outlier, and may be a quick revert.
            clear = (change.log_odds or 0) > _CLEAR_LOG_ODDS and change.kind != "faster"
            reverted = clear and change.ended and {change.good.result, change.bad.result} <= results
            change.withdrawn = None if reverted else NOT_BORNE_OUT

    new: list[Change] = []
    earlier = [change for change, _, where in placed if where]
    for change in sorted(seen, key=lambda each: (positions[each.bad.commit], each.bad.at)):
        if not _is_return(change, [*earlier, *new], positions):
            _update_end(change, history, positions)
            new.append(change)
    return [c for c in new if horizon is None or (positions[c.bad.commit], c.bad.at) >= horizon]
