"""Drops in the newest night that are too near the noise for a finding, and worth measuring again."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from flopwatch.analysis.regressions.cards import smallest_slowdown
from flopwatch.analysis.regressions.detect import History, change_between
from flopwatch.analysis.regressions.evidence import noise_of
from flopwatch.analysis.regressions.points import code_may_differ, level_of, setting_differences, timed_points
from flopwatch.analysis.regressions.signals import ENOUGH_POINTS, controlled_change
from flopwatch.schemas.findings import Change

# On an H100's real nights, reshuffled, this suspects one quiet night in twenty. Measuring it takes seconds.
_SIGMAS = 1.5
_NOISE_POINTS = 24
_REFERENCE_POINTS = 5


def _marginal_drop(history: History) -> Change | None:
    points = timed_points(history.points)[-_NOISE_POINTS:]
    if len(points) <= ENOUGH_POINTS or points[-1] is not history.points[-1]:
        return None
    good, bad = points[-2:]
    if not (bad.speed_error and code_may_differ(good, bad)) or setting_differences(good, bad):
        return None
    moves = np.array([controlled_change(old, new) for old, new in pairwise(points)])
    levels, noise = np.cumsum(moves), max(noise_of(moves[:-1]), bad.ratio_error)
    drop = float(np.median(levels[-1 - _REFERENCE_POINTS : -1]) - levels[-1])
    # Most of it must be new tonight, or last night's step would be suspected again.
    if drop < max(_SIGMAS * noise, smallest_slowdown(points[-_REFERENCE_POINTS:])) or -moves[-1] < drop / 2:
        return None
    before = level_of(points[-1 - _REFERENCE_POINTS : -1])
    return change_between(history, "slower", good, bad, speedup=math.exp(-drop), before=before, unproven=True)


def marginal_drops(histories: Sequence[History]) -> Iterator[Change]:
    """Those of the variants whose code changed, and of whose series at least half show one."""
    by_variant: dict[str, list[Change | None]] = defaultdict(list)
    for history in histories:
        by_variant[history.variant].append(_marginal_drop(history))
    for its in by_variant.values():
        if 2 * len(found := list(filter(None, its))) >= len(its):
            yield from found
