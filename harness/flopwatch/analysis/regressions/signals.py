"""A series' speed, ratio and baseline over commits, each with the noise that a step must exceed."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

import numpy as np

from flopwatch.analysis.regressions.change_points import Step
from flopwatch.analysis.regressions.evidence import Floats, noise_of
from flopwatch.analysis.regressions.points import HistoryPoint, code_may_differ, timed_points

# Between runs of identical code, until a device has shown its own.
_USUAL_NOISE = 0.003
_NOISE_WITHOUT_INTERVALS = 0.03
_ENOUGH_REPEATS = 10
ENOUGH_POINTS = 9


def controlled_change(old: HistoryPoint, new: HistoryPoint) -> float:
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
        (math.log(new.speed) - math.log(old.speed), controlled_change(old, new))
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
class Signal:
    """A series' speeds or ratios as logarithms, with their standard errors and the noise between runs."""

    levels: Floats
    errors: Floats
    noise: float

    @classmethod
    def of(cls, levels: Floats, errors: Floats, identical: Sequence[bool], expected: float) -> "Signal":
        differences = np.diff(levels)
        repeats = differences[np.array(identical)]
        if len(repeats) >= _ENOUGH_REPEATS:
            return cls(levels, errors, noise_of(repeats))
        guess = math.hypot(expected, float(np.median(errors)) or _NOISE_WITHOUT_INTERVALS)
        lacking = max(0, ENOUGH_POINTS - len(levels))
        noise = noise_of(np.append(differences, [1.466 * guess] * lacking))
        if lacking and len(differences) > 1:
            # A short series may be noisier than expected, though half of its moves may be steps.
            usual = float(median_low(np.abs(differences)))
            noise = max(noise, 1.5 * usual) if usual > 1.5 * guess else noise
            noise = noise if errors.all() else min(noise, max(guess, 1.5 * _NOISE_WITHOUT_INTERVALS))
        return cls(levels, errors, noise)

    def size(self, start: int, step: Step, end: int) -> float:
        return float(np.median(self.levels[step.index : end]) - np.median(self.levels[start : step.begin]))

    def moved(self, start: int, step: Step, end: int, of: float) -> bool:
        """Whether it shows a real part of a step of size `of`."""
        doubt = self.noise * math.sqrt(1 / (step.begin - start) + 1 / (end - step.index))
        return abs(self.size(start, step, end)) > max(3 * doubt, abs(of) / 3)
