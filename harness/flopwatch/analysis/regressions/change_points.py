"""Change-point detection: splits a series where its level steps."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from flopwatch.analysis.regressions.evidence import SMALLEST_STEP, Floats, noise_of, step_evidence

# The prior odds of a step at a point. The newest points have not been judged before.
USUAL_ODDS = 0.02
NEWEST_ODDS = 0.1
NEWEST = 5
LEAST_ODDS = 4.0

_NEAR = 2
_WINDOW = 120
_OVERLAP = 50
_FURTHER_LOG_ODDS = 1.0
_EXCURSION_LOG_ODDS = 3.0


@dataclass(frozen=True)
class Step:
    """`index` is the first point at the new level; it lies from `first` to `last` with 90% belief.

    A `gradual` step takes all the points from `first` to `last`, and its `index` is the last.
    """

    index: int
    first: int
    last: int
    log_odds: float
    gradual: bool = False

    @property
    def begin(self) -> int:
        """The first point that is no longer at the old level."""
        return self.first if self.gradual else self.index


@dataclass(frozen=True)
class Segmenter:
    """`prior[i]` is the odds of a step just before point i.

    A level that is left and then returned to counts if it holds `shortest` points.
    """

    levels: Floats
    prior: Floats
    noise: float
    errors: Floats
    shortest: int
    least_log_odds: float
    smallest: float = SMALLEST_STEP

    @property
    def _excursion_log_odds(self) -> float:
        return 2 * self.least_log_odds + _EXCURSION_LOG_ODDS

    def steps(self, cuts: Collection[int] = ()) -> list[Step]:
        """The steps between the `cuts`, which are taken as known, in order."""
        edges = sorted({0, *cuts, len(self.levels)})
        return [step for start, end in pairwise(edges) for step in self._scan(start, end)]

    def _scan(self, start: int, end: int) -> list[Step]:
        """In overlapping windows, so that time grows in proportion to length."""
        found: list[Step] = []
        settled = start
        while True:
            stop = min(start + _WINDOW, end)
            trusted = end if stop == end else stop - _OVERLAP // 2
            found += [step for step in self._refine(start, stop) if settled < step.index <= trusted]
            if stop == end:
                return found
            settled, start = trusted, max(stop - _OVERLAP, found[-1].index if found else 0)

    def _refine(self, start: int, end: int) -> list[Step]:
        """Weighs each cut again between its neighbours, since it was made with other steps in view."""
        cuts = self._split(start, end, self.least_log_odds)
        if len(cuts) < 2:
            return cuts
        kept: list[Step] = []
        for following in [*(cut.index for cut in cuts[1:]), end]:
            step = self._best(kept[-1].index if kept else start, following)
            if step:
                kept.append(step)
        return kept

    def _split(self, start: int, end: int, least: float) -> list[Step]:
        step = self._best(start, end)
        if step is None or step.log_odds < least:
            step = self._excursion(start, end)
        if step is None:
            return []
        # A part has lost sight of some of the series' outliers, so a further cut needs more evidence.
        least = self.least_log_odds + _FURTHER_LOG_ODDS
        return [*self._split(start, step.index, least), step, *self._split(step.index, end, least)]

    def _best(self, start: int, end: int) -> Step | None:
        levels = self.levels[start:end]
        if len(levels) < 2 or np.ptp(levels) < self.smallest:
            return None
        odds = step_evidence(levels, self.noise, self.errors[start:end], self.smallest)
        odds += np.log(self.prior[start + 1 : end])
        weights = np.exp(odds - odds.max())
        near = np.convolve(weights, np.ones(2 * _NEAR + 1))[_NEAR:-_NEAR]
        centre = int((near + weights / 20).argmax())
        log_odds = float(odds.max()) + math.log(near[centre])
        if log_odds < self.least_log_odds:
            return None
        belief = np.cumsum(weights) / weights.sum()
        first, last = (int(place) for place in np.searchsorted(belief, [0.05, 0.95]))
        index = min(max(centre, first), last)
        return Step(start + 1 + index, start + 1 + first, start + 1 + last, log_odds)

    def _excursion(self, start: int, end: int) -> Step | None:
        """The step into a level that is left again, which no single cut can explain."""
        levels, count = self.levels[start:end], end - start
        if count < self.shortest + 2:
            return None
        scale = np.maximum(self.errors[start:end], self.noise)
        scores = np.clip((levels - np.median(levels)) / scale, -5, 5)
        sums = np.cumsum(scores - scores.mean())[:-1]
        lengths = np.arange(count - 1)[None, :] - np.arange(count - 1)[:, None]
        spans = np.maximum(lengths, 1)
        squares = (sums[None, :] - sums[:, None]) ** 2 / (spans * (1 - spans / count))
        prior = np.log(self.prior[start + 1 : end])
        score = np.where(lengths >= self.shortest, squares / 2 + prior[None, :] + prior[:, None], -np.inf)
        enters, leaves = (start + 1 + place for place in divmod(int(score.argmax()), count - 1))
        if score.max() < 0:
            return None
        # A long one is weighed against its neighbours, a short one against all the outliers of the series.
        if leaves - enters > 2 * NEWEST:
            for reach in (leaves - enters, 2 * NEWEST):
                into = self._best(max(start, enters - reach), enters + reach)
                if into and into.log_odds >= self._excursion_log_odds:
                    return into
            return None
        into = self._best(start, leaves)
        out = into and self._best(enters, end)
        if not into or not out or out.index - into.index < self.shortest:
            return None
        return into if into.log_odds + out.log_odds >= self._excursion_log_odds else None


def plain_prior(count: int) -> Floats:
    return np.where(np.arange(count) >= count - NEWEST, NEWEST_ODDS, USUAL_ODDS)


def _as_levels(values: Floats) -> Floats:
    if values.min() > 0:
        return np.log(values)
    # With no logarithm to take, the series' range stands for a doubling.
    scaled = values / (np.abs(values).max() or 1)
    return np.asarray((scaled - scaled.min()) / (np.ptp(scaled) or 1) * math.log(2))


def detect(
    values: Sequence[float | None], higher_is_better: bool = True, least_odds: float = LEAST_ODDS
) -> list[int]:
    """The index of each first point at a new level, from the values alone. None and NaN are gaps."""
    given = np.array(values, dtype=float)
    present = np.flatnonzero(np.isfinite(given))
    if len(present) < 2:
        return []
    levels = _as_levels(given[present]) * (1 if higher_is_better else -1)
    differences = np.diff(levels)
    # Too few points cannot tell their own noise from a step; 1% stands in for the missing ones.
    noise = noise_of(np.append(differences, [0.01] * max(0, 5 - len(differences))))
    segmenter = Segmenter(
        levels, plain_prior(len(levels)), noise, np.zeros(len(levels)), 4, math.log(least_odds)
    )
    return [int(present[step.index]) for step in segmenter.steps()]
