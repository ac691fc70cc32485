"""Finds creep: a slowdown spread over many commits, which change-point detection cuts into small steps."""

import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from flopwatch.analysis.regressions.change_points import Step
from flopwatch.analysis.regressions.evidence import SMALLEST_STEP, Floats

# The most points between two steps of one creep, and between a step and the creep's end.
_GAP = 12
_REACH = 20
# What each further parameter of a fit must gain, in squared standard deviations.
_PARAMETER_COST = 5.0


def _best_ramp(levels: Floats, first: int, last: int) -> tuple[int, int, float]:
    """Fits a level, a straight slope down and a level, where the slope takes in the points `first` to `last`.

    Returns the last point before the slope, the first after it, and the sum of squared residuals.
    """
    starts = np.arange(max(0, first - _REACH), first)[:, None, None]
    ends = np.arange(last, min(len(levels), last + _REACH))[None, :, None]
    ramps = np.clip((np.arange(len(levels)) - starts) / (ends - starts), 0, 1)
    ramps -= ramps.mean(axis=2, keepdims=True)
    centred = levels - levels.mean()
    explained = np.minimum(ramps @ centred, 0) ** 2 / np.square(ramps).sum(axis=2)
    row, column = np.unravel_index(explained.argmax(), explained.shape)
    return int(starts[row, 0, 0]), int(ends[0, column, 0]), float(centred @ centred - explained.max())


def _runs(
    steps: Sequence[Step], edges: Sequence[int], levels: Floats, noise: float
) -> Iterator[tuple[bool, list[Step]]]:
    """Each run of neighbouring small steps down, with True; and every other step alone, with False."""
    run: list[Step] = []
    for step in steps:
        place = edges.index(step.index)
        before, after = levels[edges[place - 1] : step.index], levels[step.index : edges[place + 1]]
        size, jump = np.median(after) - np.median(before), after[0] - before[-1]
        # A step is small too if most of it came before or after its own commit.
        small = size < 0 and -jump < max(SMALLEST_STEP + 3 * noise, -size / 2)
        if run and not (small and edges[place - 1] == run[-1].index >= step.index - _GAP):
            yield True, run
            run = []
        if small:
            run.append(step)
        else:
            yield False, [step]
    if run:
        yield True, run


def merge_creeps(steps: Sequence[Step], cuts: Collection[int], levels: Floats, noise: float) -> list[Step]:
    """The steps, with those that make up one creep replaced by one gradual step. None spans a cut.

    Three small steps in a row are a creep. One or two are if a slope fits their points better.
    """
    edges = sorted({0, *cuts, *(step.index for step in steps), len(levels)})
    merged: list[Step] = []
    for small, run in _runs(steps, edges, levels, noise):
        if not small:
            merged += run
            continue
        inner = [step.index for step in run]
        start, end = edges[edges.index(inner[0]) - 1], edges[edges.index(inner[-1]) + 1]
        start = max(start, inner[0] - 2 * _REACH, merged[-1].index if merged else 0)
        window = levels[start : min(end, inner[-1] + 2 * _REACH)]
        if inner[0] <= start:
            continue
        good, bad, residual = _best_ramp(window, inner[0] - start, inner[-1] - start)
        as_steps = sum(np.var(part) * len(part) for part in np.split(window, np.array(inner) - start))
        fits = (as_steps - residual) / noise**2 > _PARAMETER_COST * (3 - 2 * len(run))
        if len(run) >= 3 or (fits and bad - good > 1):
            odds = math.fsum(max(step.log_odds, 0) for step in run)
            merged.append(Step(start + bad, start + good + 1, start + bad, odds, gradual=True))
        else:
            merged += run
    return merged
