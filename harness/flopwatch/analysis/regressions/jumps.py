"""Steps that one point shows, which change-point detection would find only nights later."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from flopwatch.analysis.regressions.cards import smallest_slowdown
from flopwatch.analysis.regressions.change_points import NEWEST, Step
from flopwatch.analysis.regressions.evidence import SMALLEST_SLOWDOWN
from flopwatch.analysis.regressions.points import HistoryPoint, timed_points
from flopwatch.analysis.regressions.signals import ENOUGH_POINTS, Signal, controlled_change

LARGE_JUMP = 0.15
# Once a series has shown its noise, a smaller jump is as plain if it stands further out of that noise.
_JUMP_IF_KNOWN = 0.02
_JUMP_LOG_ODDS = 7.0
_CORROBORATING_SERIES = 3
_DROP_SIGMAS = 4.5
_REFERENCE_POINTS = 8


def shared_drops(all_series: Iterable[Sequence[HistoryPoint]]) -> set[str]:
    """The commits at which several series each make a large jump down, to below all their earlier points."""
    counts: Counter[str] = Counter()
    for points in map(timed_points, all_series):
        level = lowest = 0.0
        for old, new in pairwise(points):
            jump = controlled_change(old, new)
            level += jump
            counts[new.commit] += jump < -LARGE_JUMP and level < lowest + jump / 2
            lowest = min(lowest, level)
    return {commit for commit, count in counts.items() if count >= _CORROBORATING_SERIES}


def large_jumps(signal: Signal, code: Sequence[bool], corroborated: Sequence[bool]) -> Iterator[Step]:
    """Jumps to where the series has never been, and their prompt returns. `code` says where it changed.

    A short series cannot tell these from a second mode, and nobody would want to wait until it can. In a
    long one, a value with no interval may be any wild outlier, unless other series corroborate it.
    """
    levels = signal.levels
    doubt = np.maximum(signal.errors[1:] + signal.errors[:-1], signal.noise)
    large = np.maximum(LARGE_JUMP, 6 * doubt)
    known = (np.arange(1, len(levels)) >= ENOUGH_POINTS) & (signal.errors[1:] > 0)
    least = np.where(known, np.minimum(large, np.maximum(_JUMP_IF_KNOWN, 8 * doubt)), large)
    least = np.where(corroborated[1:], np.minimum(least, LARGE_JUMP), least)
    for index in map(int, np.flatnonzero(np.abs(np.diff(levels)) > least) + 1):
        jump, earlier = levels[index] - levels[index - 1], levels[:index]
        beyond = max(levels[index] - earlier.max(), earlier.min() - levels[index])
        spike = jump > 0 and any(levels[index + 1 : index + 2] < levels[index] - jump * 2 / 3)
        counts = index < ENOUGH_POINTS or signal.errors[index] > 0 or corroborated[index]
        # A hash can miss a change, so it does not excuse a large drop.
        has_cause = code[index] or jump < -large[index - 1]
        if has_cause and beyond > abs(jump) / 2 and counts and not spike:
            back = np.flatnonzero((levels[index:][:NEWEST] - levels[index - 1]) / jump < 1 / 3)
            for each in (index, *(index + int(after) for after in back[:1])):
                yield Step(each, each, each, _JUMP_LOG_ODDS)


def small_drops(signal: Signal, code: Sequence[bool], points: Sequence[HistoryPoint]) -> Iterator[Step]:
    """Drops with a change of code that stand clear of a known noise, and of the points before them."""
    levels, errors = signal.levels, signal.errors
    doubt = np.maximum(errors[1:], signal.noise)
    for index in map(int, np.flatnonzero(np.diff(levels) < -np.maximum(SMALLEST_SLOWDOWN, 3 * doubt)) + 1):
        if index < ENOUGH_POINTS or not code[index] or not errors[index]:
            continue
        before, after = levels[index - _REFERENCE_POINTS : index], levels[index : index + 3]
        reference = min(np.median(before), np.median(before[-3:]))
        # It must last: of two points the higher counts, and of three the middle one.
        drop = reference - max(np.sort(after)[len(after) // 2], after[0])
        sigmas = drop / doubt[index - 1]
        if (
            drop >= smallest_slowdown(points[index - _REFERENCE_POINTS : index + 1])
            and sigmas >= _DROP_SIGMAS
            # Two earlier points as low are a second mode. One, such as a cold card's first night, is not.
            and np.count_nonzero(levels[:index][-3 * _REFERENCE_POINTS :] <= after[0]) < 2
        ):
            # Student's t, for a noise that is known from only so many points, and a prior of 1 in 50.
            degrees = len(levels) / 2
            yield Step(
                index, index, index, (degrees + 1) / 2 * math.log1p(sigmas**2 * len(after) / degrees) - 4
            )
