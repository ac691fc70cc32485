"""Geometric means over commits, and each series' change over a window of them.

A commit's results are an array of `SPEEDS`, with one entry for each series, sorted by `key`.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# Speeds compare only within one `unit`. The speed of a failure is NaN, as is a ratio to no baseline.
# The store keeps these bytes, so a change of layout needs a migration.
SPEEDS = np.dtype([("key", "<u8"), ("speed", "<f8"), ("ratio", "<f8"), ("unit", "u1")])
Speeds = NDArray[Any]
Floats = NDArray[np.float64]

# Series are listed in bands: those that lost a quarter, a tenth, or more than noise; failures; the rest.
LARGE_DROP, DROP = 0.9, 0.97
_BANDS = (0.75, LARGE_DROP, DROP)


def series_keys(ids: Iterable[str]) -> NDArray[np.uint64]:
    """The first 64 bits of each series' id, which is a hash."""
    return np.array([int(each[:16], 16) for each in ids], np.uint64)


def timed(speeds: Speeds) -> Speeds:
    kept: Speeds = speeds[~np.isnan(speeds["speed"])]
    return kept


def geometric_mean(values: Sequence[float] | Floats) -> float | None:
    """Of those that are positive numbers."""
    given = np.asarray(values, float)
    usable = given[np.isfinite(given) & (given > 0)]
    return float(np.exp(np.log(usable).mean())) if usable.size else None


class TrendStep(NamedTuple):
    """A commit against the one before. `change` is over the `shared` series, and None if there are none."""

    series: int
    ratio: float | None
    shared: int
    change: float | None


def step(before: Speeds, after: Speeds) -> TrendStep:
    before, after = timed(before), timed(after)
    _, old, new = np.intersect1d(before["key"], after["key"], assume_unique=True, return_indices=True)
    alike = before["unit"][old] == after["unit"][new]
    factors = after["speed"][new[alike]] / before["speed"][old[alike]]
    return TrendStep(len(after), geometric_mean(after["ratio"]), len(factors), geometric_mean(factors))


class Window(NamedTuple):
    """A row for each series. `speeds` has a column for each commit. What is unknown is NaN."""

    speeds: Floats
    change: Floats
    window_change: Floats
    commits_behind: Floats


def window(keys: NDArray[np.uint64], commits: Sequence[Speeds]) -> Window:
    """`commits` are oldest first. A series whose last result is a failure has no change."""
    speeds, units = np.full((len(keys), len(commits)), np.nan), np.zeros((len(keys), len(commits)), "u1")
    behind, first, previous, last = (np.full(len(keys), np.nan) for _ in range(4))
    unit = np.zeros(len(keys), "u1")
    for column, commit in enumerate(commits):
        _, rows, found = np.intersect1d(keys, commit["key"], assume_unique=True, return_indices=True)
        speeds[rows, column], units[rows, column] = commit["speed"][found], commit["unit"][found]
        behind[rows], last[rows] = len(commits) - 1 - column, commit["speed"][found]
        unit[rows] = np.where(np.isnan(last[rows]), unit[rows], commit["unit"][found])
    speeds[units != unit[:, None]] = np.nan
    for column in range(len(commits)):
        earlier = ~np.isnan(speeds[:, column]) & (column < len(commits) - 1 - behind)
        previous[earlier] = speeds[earlier, column]
        first = np.where(np.isnan(first), previous, first)
    return Window(speeds, last / previous, last / first, behind)


def drops_first(kernels: Sequence[str], worst: Sequence[float], failed: Sequence[bool]) -> list[int]:
    """The order in which to list series: by band, in it by kernel, and the largest drops first.

    `worst` is the lesser of a series' two changes, or NaN.
    """
    bands = [
        bisect_left(_BANDS, w) if w <= DROP else len(_BANDS) + (not f)
        for w, f in zip(worst, failed, strict=True)
    ]
    drops = [each if each <= DROP else 1.0 for each in worst]
    deepest: dict[tuple[int, str], float] = {}
    for band, kernel, drop in zip(bands, kernels, drops, strict=True):
        deepest[band, kernel] = min(drop, deepest.get((band, kernel), drop))
    return sorted(
        range(len(bands)), key=lambda i: (bands[i], deepest[bands[i], kernels[i]], kernels[i], drops[i])
    )
