"""Learns each card's offset in a series and takes it out, so that a change of card is no step."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from flopwatch.analysis.regressions.evidence import SMALLEST_SLOWDOWN, Floats, noise_of
from flopwatch.analysis.regressions.points import HistoryPoint

# Between H100s, speeds differ by up to 3% and ratios by 0.5%.
CARD_DIFFERENCE = 0.03
# The standard deviation between cards of one model, until a series has shown a wider one.
_RATIO_SPREAD = 0.002
_SPEED_SPREAD = 0.012
# A reading this many standard deviations from what its card should give is a step of the series.
_STEP_SIGMAS = 2.7
# No card is further than this many spreads from the rest.
_MOST_SPREADS = 10
_USUAL_NOISE = 0.001
# An offset that is older is not relied on: both the card and the kernel have changed since.
_REMEMBERED_POINTS = 30


def _filter(levels: Floats, cards: Sequence[int], spreads: Floats, noise: float) -> tuple[Floats, Floats]:
    """A Kalman filter over the cards' offsets and, last, the level. Gives the offsets and the steps."""
    mean = np.append(np.zeros(len(spreads)), levels[0])
    covariance = np.diag(np.append(spreads**2, 1.0))
    steps = np.zeros(len(levels))
    for index, (level, card) in enumerate(zip(levels, cards, strict=True)):
        # The level may drift from night to night.
        covariance[-1, -1] += (noise / 4) ** 2
        surprise = level - mean[card] - mean[-1]
        for _ in range(2):
            gain = covariance[card] + covariance[-1]
            variance = gain[card] + gain[-1] + noise**2
            if steps[index] or surprise**2 <= _STEP_SIGMAS**2 * variance:
                break
            steps[index] = surprise
            covariance[-1, -1] += 1.0
        mean += gain * surprise / variance
        covariance -= np.outer(gain, gain) / variance
    return mean[:-1], steps


def _offsets(levels: Floats, cards: Sequence[int], usual_spread: float, *, has_steps: bool = True) -> Floats:
    """Each point's card's offset. Without `has_steps`, all of a new card's difference is put down to it."""
    last: dict[int, float] = {}
    repeats = []
    for level, card in zip(levels, cards, strict=True):
        repeats += [level - last[card]] if card in last else []
        last[card] = level
    noise = noise_of(np.array(repeats)) if len(repeats) >= 4 else _USUAL_NOISE
    changes = [index for index in range(1, len(cards)) if cards[index] != cards[index - 1]]
    jumps = np.diff(levels)[np.array(changes) - 1]
    spread = float(np.clip(noise_of(jumps) * (len(changes) >= 4), usual_spread, 2.5 * usual_spread))
    spreads = np.full(len(last), spread * (1 if has_steps else _MOST_SPREADS / _STEP_SIGMAS))
    offsets, steps = _filter(levels, cards, spreads, noise)
    # A step that comes with a card and leaves with it shows an unusual card, not two changes of the code.
    unusual = [
        cards[arrives]
        for arrives, leaves in pairwise(changes)
        if abs(steps[arrives] + jumps[changes.index(leaves)]) < abs(steps[arrives]) * 2 / 3
        if abs(steps[arrives]) < _MOST_SPREADS * usual_spread and cards[arrives] not in cards[:arrives]
    ]
    if unusual:
        spreads[unusual] = _MOST_SPREADS * usual_spread
        offsets, _ = _filter(levels, cards, spreads, noise)
    return offsets[cards]


def _numbered(points: Sequence[HistoryPoint]) -> list[int]:
    """A number for each point's card, from 0. A card that returns after a long time gets a new one."""
    numbers: list[int] = []
    last: dict[str | None, int] = {}
    for index, point in enumerate(points):
        known = point.card in last and index - last[point.card] <= _REMEMBERED_POINTS
        numbers.append(numbers[last[point.card]] if known else max(numbers, default=-1) + 1)
        last[point.card] = index
    return numbers


def without_card_offsets(points: Sequence[HistoryPoint]) -> Sequence[HistoryPoint]:
    """The points, with the speeds and ratios that an average card would have given."""
    timed = [point for point in points if point.status == "ok"]
    if len({point.card for point in timed}) < 2:
        return points
    cards, speeds = _numbered(timed), np.log([point.speed for point in timed])
    if all(point.ratio for point in timed):
        # A change of the kernel shows in the ratio, so the baseline's speed is the measure of the card.
        ratios = np.log([point.ratio or 1 for point in timed])
        of_ratio = _offsets(ratios, cards, _RATIO_SPREAD)
        of_machine = _offsets(speeds - ratios, cards, _SPEED_SPREAD, has_steps=False)
    else:
        of_ratio, of_machine = np.zeros(len(timed)), _offsets(speeds, cards, _SPEED_SPREAD)
    adjusted = (
        replace(
            point,
            speed=point.speed / math.exp(ratio + machine),
            ratio=point.ratio and point.ratio / math.exp(ratio),
            baseline_speed=point.baseline_speed and point.baseline_speed / math.exp(machine),
        )
        for point, ratio, machine in zip(timed, of_ratio, of_machine, strict=True)
    )
    return [next(adjusted) if point.status == "ok" else point for point in points]


def may_be_the_card(points: Sequence[HistoryPoint], index: int, size: float) -> bool:
    """Whether a step of that size comes with a card new to the series, and could be its offset."""
    point = points[index]
    limit = _MOST_SPREADS * (_RATIO_SPREAD if point.ratio else _SPEED_SPREAD)
    return abs(size) < limit and all(
        earlier.card != point.card for earlier in points[:index][-_REMEMBERED_POINTS:]
    )


def smallest_slowdown(points: Sequence[HistoryPoint]) -> float:
    """The least that these points can show. An offset is never known exactly, so across cards it is more."""
    return SMALLEST_SLOWDOWN * (1 if len({point.card for point in points}) == 1 else 2)
