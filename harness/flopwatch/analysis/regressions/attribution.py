"""Finds the steps in a series' speed, and attributes each to the variant, the baseline or the machine."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

import numpy as np

from flopwatch.analysis.regressions.change_points import NEWEST, NEWEST_ODDS, Segmenter, Step, plain_prior
from flopwatch.analysis.regressions.evidence import SMALLEST_STEP, Floats, noise_of
from flopwatch.analysis.regressions.points import (
    HistoryPoint,
    code_may_differ,
    level_of,
    setting_differences,
    timed_points,
)
from flopwatch.schemas.findings import Difference, Kind, Level

# Between runs of identical code, until a device has shown its own.
_USUAL_NOISE = 0.003
_NOISE_WITHOUT_INTERVALS = 0.03
_ENOUGH_REPEATS = 10
_ENOUGH_POINTS = 9
# Values with no interval are mostly imports, which cannot be measured again: they need more evidence.
_DOUBT_WITHOUT_INTERVALS = 3
# Where neither the code nor anything recorded changed, a step is unlikely, and has to last.
_UNEXPLAINED_ODDS = 1e-3
_UNEXPLAINED_POINTS = 5
_REFERENCE_POINTS = 20
_OBVIOUS = 0.15
# Once a series has shown its noise, a smaller leap is as plain if it stands further out of that noise.
_OBVIOUS_IF_KNOWN = 0.02
_OBVIOUS_LOG_ODDS = 7.0


@dataclass(frozen=True)
class Shift:
    """A step after the point `good` and no later than the point `bad`; `size` is a logarithm."""

    kind: Kind
    good: int
    bad: int
    size: float
    log_odds: float
    before: Level
    environment: list[Difference]


def _controlled(old: HistoryPoint, new: HistoryPoint) -> float:
    """The change of speed, less the baseline's if both have the same one."""
    if old.ratio and new.ratio and old.baseline == new.baseline:
        return math.log(new.ratio) - math.log(old.ratio)
    return math.log(new.speed) - math.log(old.speed)


class ExpectedNoise(NamedTuple):
    """The noise that a short series may expect, of its own speed and of its ratio."""

    own: float
    ratio: float


def shared_noise(all_series: Iterable[Sequence[HistoryPoint]]) -> ExpectedNoise:
    """From how far runs of identical code differ, in all of a device's series."""
    repeats = [
        (math.log(new.speed) - math.log(old.speed), _controlled(old, new))
        for points in all_series
        for old, new in pairwise(timed_points(points))
        if not code_may_differ(old, new)
    ]
    if not repeats:
        return ExpectedNoise(_USUAL_NOISE, _USUAL_NOISE)
    # A few repeats are likelier to show too little noise than too much, so the usual counts as one more.
    trust = len(repeats) / (len(repeats) + 1)
    shown = (noise_of(column) for column in np.array(repeats).T)
    return ExpectedNoise(*(max(noise, noise**trust * _USUAL_NOISE ** (1 - trust)) for noise in shown))


@dataclass(frozen=True)
class _Signal:
    levels: Floats
    errors: Floats
    noise: float

    @classmethod
    def of(cls, levels: Floats, errors: Floats, same_code: Sequence[bool], expected: float) -> "_Signal":
        differences = np.diff(levels)
        repeats = differences[np.array(same_code)]
        if len(repeats) >= _ENOUGH_REPEATS:
            return cls(levels, errors, noise_of(repeats))
        guess = math.hypot(expected, float(np.median(errors)) or _NOISE_WITHOUT_INTERVALS)
        lacking = max(0, _ENOUGH_POINTS - len(levels))
        noise = noise_of(np.append(differences, [1.466 * guess] * lacking))
        if lacking and len(differences) > 1:
            # A short series may be noisier than expected, though half of its moves may be steps.
            usual = float(median_low(np.abs(differences)))
            noise = max(noise, 1.5 * usual) if usual > 1.5 * guess else noise
            noise = noise if errors.all() else min(noise, max(guess, 1.5 * _NOISE_WITHOUT_INTERVALS))
        return cls(levels, errors, noise)

    def size(self, start: int, step: Step, end: int) -> float:
        return float(np.median(self.levels[step.index : end]) - np.median(self.levels[start : step.index]))

    def moved(self, start: int, step: Step, end: int, of: float) -> bool:
        """Whether it shows a real part of a step of size `of`."""
        doubt = self.noise * math.sqrt(1 / (step.index - start) + 1 / (end - step.index))
        return abs(self.size(start, step, end)) > max(3 * doubt, abs(of) / 3)


class _Series:
    def __init__(self, points: Sequence[HistoryPoint], expected: ExpectedNoise) -> None:
        self.points = points
        pairs = list(pairwise(points))
        self.code = [False, *(code_may_differ(old, new) for old, new in pairs)]
        settings = [[], *(setting_differences(old, new) for old, new in pairs)]
        # What changes at every other run, such as the name of a throw-away host, explains nothing.
        counts = Counter(each.name for differences in settings for each in differences)
        self.settings = [[d for d in each if counts[d.name] <= max(2, len(pairs) / 3)] for each in settings]

        same = [not changed for changed in self.code[1:]]
        errors = np.array([point.speed_error for point in points])
        self.own = _Signal.of(np.log([point.speed for point in points]), errors, same, expected.own)
        self.control = self.baseline = None
        if any(point.ratio for point in points):
            levels = np.cumsum([0, *(_controlled(old, new) for old, new in pairs)])
            ratio_errors = np.array([p.ratio_error if p.ratio else p.speed_error for p in points])
            self.control = _Signal.of(levels, ratio_errors, same, expected.ratio)
            alone = [point.baseline_speed for point in points if point.baseline_speed]
            # A partner can bend the baseline's time, so its time alone is the better witness.
            whole = len(alone) == len(points) and len({point.baseline for point in points}) == 1
            theirs = np.log(alone) if whole else self.own.levels - levels
            self.baseline = _Signal.of(theirs, errors, [True] * len(pairs), expected.own)
        # The ratio leads, unless the baseline brings more noise than it cancels.
        self.signals = [self.own] if self.control is None else [self.control, self.own]
        if self.signals[0].noise > 2 * self.own.noise:
            self.signals.reverse()

        explained = np.array(
            [code or bool(each) for code, each in zip(self.code, self.settings, strict=True)]
        )
        usual = np.maximum(plain_prior(len(points)), min(NEWEST_ODDS, 1 / max(explained.sum(), 1)))
        self.prior = np.where(explained, usual, _UNEXPLAINED_ODDS)
        self.prior /= 1 if errors.all() else _DOUBT_WITHOUT_INTERVALS

    def cut(self, signal: _Signal, cuts: Collection[int]) -> list[Step]:
        segmenter = Segmenter(signal.levels, self.prior, signal.noise, signal.errors, 1, least_log_odds=0)
        obvious = set(self._obvious_steps(signal)).difference(cuts)
        steps = [Step(index, index, index, _OBVIOUS_LOG_ODDS) for index in obvious]
        return sorted([*steps, *segmenter.steps([*cuts, *obvious])], key=lambda step: step.index)

    def _obvious_steps(self, signal: _Signal) -> Iterator[int]:
        """Leaps with a change of code, to where the series has never been, and their prompt returns.

        A short series cannot tell these from a second mode, and nobody would want to wait until it can.
        In a long one, a value with no interval may be any wild outlier, and is left to the evidence.
        """
        levels = signal.levels
        doubt = np.maximum(signal.errors[1:] + signal.errors[:-1], signal.noise)
        least = np.maximum(_OBVIOUS, 6 * doubt)
        known = (np.arange(1, len(levels)) >= _ENOUGH_POINTS) & (signal.errors[1:] > 0)
        least = np.where(known, np.minimum(least, np.maximum(_OBVIOUS_IF_KNOWN, 8 * doubt)), least)
        for index in np.flatnonzero(np.abs(np.diff(levels)) > least) + 1:
            leap, earlier = levels[index] - levels[index - 1], levels[:index]
            beyond = max(levels[index] - earlier.max(), earlier.min() - levels[index])
            spike = leap > 0 and any(levels[index + 1 : index + 2] < levels[index] - leap * 2 / 3)
            counts = index < _ENOUGH_POINTS or signal.errors[index] > 0
            if self.code[index] and beyond > abs(leap) / 2 and counts and not spike:
                yield int(index)
                back = np.flatnonzero((levels[index:][:NEWEST] - levels[index - 1]) / leap < 1 / 3)
                yield from (int(index + after) for after in back[:1])

    def _blame(
        self, around: tuple[int, Step, int], signal: _Signal, code: bool, updated: bool
    ) -> tuple[Kind, float]:
        """Whose step it is, and its size. `updated` says that the baseline's version changed there."""
        size = own = self.own.size(*around)
        if self.control and self.baseline:
            size = signal.size(*around)
            they_moved, we_moved = self.baseline.moved(*around, size), self.own.moved(*around, size)
            if signal is self.own:
                if they_moved and abs(self.baseline.size(*around) - own) < abs(own) / 2:
                    return "environment", own
            elif not we_moved and (they_moved or (updated and not code) or self.signals[0] is self.own):
                return "baseline", -size
            elif they_moved and not code:
                size = own
        return ("environment" if not code else "slower" if size < 0 else "faster"), size

    def judge(self, start: int, step: Step, end: int, signal: _Signal) -> Shift | None:
        start, end = max(start, step.index - _REFERENCE_POINTS), min(end, step.index + _REFERENCE_POINTS)
        code = any(self.code[step.first : step.last + 1])
        environment = [each for found in self.settings[step.first : step.last + 1] for each in found]
        updated = any(each.name == "baseline" for each in environment)
        kind, size = self._blame((start, step, end), signal, code, updated)
        unexplained = kind in ("environment", "baseline") and not environment
        lasting = min(end - step.index, step.index - start) >= _UNEXPLAINED_POINTS
        # A baseline that jumps beside a steady variant is no passing state of the machine.
        jumped = kind == "baseline" and abs(size) >= 10 * max(signal.noise, SMALLEST_STEP)
        if abs(size) < SMALLEST_STEP or (unexplained and not lasting and not jumped):
            return None
        before = level_of(self.points[start : step.index])
        if self.signals[0] is self.own and kind != "baseline":
            before.ratio = None
        return Shift(kind, step.first - 1, step.last, size, step.log_odds, before, environment)


def _is_spike(signal: _Signal, start: int, index: int, end: int) -> bool:
    """Whether one point stands above the levels on both its sides, and the fall undoes most of the rise."""
    peak = signal.levels[index]
    rise, fall = (
        peak - np.median(signal.levels[start:index]),
        peak - np.median(signal.levels[index + 1 : end]),
    )
    return bool(rise > 0 and fall > rise * 2 / 3)


def find_shifts(
    points: Sequence[HistoryPoint], expected: ExpectedNoise, cuts: Collection[int] = ()
) -> list[Shift]:
    """The steps among `ok` points, in order, but for those at the known `cuts`."""
    if len(points) < 2:
        return []
    series = _Series(points, expected)
    main = series.signals[0]
    steps = series.cut(main, cuts)
    edges = sorted({0, *cuts, *(step.index for step in steps), len(points)})
    for start, index, following, end in zip(edges, edges[1:], edges[2:], edges[3:], strict=False):
        if following == index + 1 and index not in cuts and _is_spike(main, start, index, end):
            rest = [*points[:index], *points[following:]]
            again = find_shifts(rest, expected, [cut - (cut > index) for cut in cuts])
            return [_with_gap(shift, index) for shift in again]
    # The ratio does not show what moves both alike, nor the variant's own speed what moves the baseline.
    others = [(step, signal) for signal in series.signals[1:] for step in series.cut(signal, edges[1:-1])]
    shifts = []
    for step, signal in sorted([*((step, main) for step in steps), *others], key=lambda each: each[0].index):
        near = edges if signal is main else sorted({*edges, *(each.index for each, _ in others)})
        place = near.index(step.index)
        if shift := series.judge(near[place - 1], step, near[place + 1], signal):
            shifts.append(shift)
    return shifts


def _with_gap(shift: Shift, index: int) -> Shift:
    """Its place among the points before one was taken out at `index`."""
    return replace(shift, good=shift.good + (shift.good >= index), bad=shift.bad + (shift.bad >= index))
