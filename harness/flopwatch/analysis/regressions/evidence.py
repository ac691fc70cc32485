"""The Bayes factor of a step at each point of a series, under the series' own noise.

The noise model is the leave-one-out kernel density of the points, so outliers and second modes that a
series usually has count as normal. Levels are logarithms of speeds: lower is worse.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

SMALLEST_STEP = 0.005
# For a slowdown of a kernel that was timed with an interval, and can be timed again.
SMALLEST_SLOWDOWN = 0.0015
LEAST_NOISE = 2e-4
_WORSE_SHARE = 0.75
_BANDWIDTH = 0.7
_OUTLIER_SCALE = 0.05
_SIZES = 24
_FIT_NOISES = 3
_IMPOSSIBLE = -50.0


class _Prior(NamedTuple):
    """A step's size is `usual_step`, give or take a factor of e to the `spread`.

    `outliers` is the share of points that are of a sort that the series has not shown yet. A step of
    `clear_noises` or more has a prior of at least `clear_weight`: see `step_evidence`.
    """

    usual_step: float
    spread: float
    outliers: float
    clear_noises: float
    clear_weight: float


_OF_BARE_VALUES = _Prior(0.035, 1.0, 0.01, 10, 0.05)
# A level with an interval rests on many samples, so it is seldom wild; and kernels change by large steps.
_OF_MEASUREMENTS = _Prior(0.07, 1.3, 0.0005, 4, 0.2)


def noise_of(differences: Floats) -> float:
    """The standard deviation of one point, from differences of neighbours; steps hardly move it."""
    ordered = np.sort(np.abs(differences))
    quantile = np.interp(0.7 * (len(ordered) - 1), np.arange(len(ordered)), ordered)
    return max(float(quantile) / 1.466, LEAST_NOISE)


def _median_shifts(levels: Floats) -> Floats:
    """For each boundary, the median after it less the median before it."""
    order = np.argsort(levels)
    ordered = levels[order]
    before = order[None, :] < np.arange(1, len(levels))[:, None]

    def medians(members: NDArray[np.bool_]) -> Floats:
        counts = np.cumsum(members, axis=1)
        total = counts[:, -1:]
        lower, upper = (counts >= (total + 1) // 2).argmax(axis=1), (counts > total // 2).argmax(axis=1)
        return np.asarray((ordered[lower] + ordered[upper]) / 2)

    return medians(~before) - medians(before)


def _sizes(shifts: Floats, spacing: float, smallest: float) -> Floats:
    """The multiples of `spacing` around the likeliest steps: the others add nothing to the average."""
    count = len(shifts) + 1
    index = np.arange(1, count)
    score = np.abs(shifts) * np.sqrt(index * (count - index) / count)
    grid = (np.round(shifts / spacing)[np.argsort(-score)][:, None] + [0, -1, 1, -2, 2]).ravel()
    sizes = grid[np.sort(np.unique(grid, return_index=True)[1])] * spacing
    return np.asarray(sizes[np.abs(sizes) >= smallest][:_SIZES])


def _size_density(sizes: Floats, prior: _Prior) -> Floats:
    """Student's t with 4 degrees, over the logarithm of the size."""
    distance = np.log(np.abs(sizes) / prior.usual_step) / prior.spread
    direction = np.where(sizes < 0, _WORSE_SHARE, 1 - _WORSE_SHARE)
    return np.asarray(direction * 0.375 * (1 + distance**2 / 4) ** -2.5 / prior.spread / np.abs(sizes))


def _sums_before(terms: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.cumsum(terms[..., :-1], axis=-1)


def _sums_after(terms: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.cumsum(terms[..., :0:-1], axis=-1)[..., ::-1]


def step_evidence(levels: Floats, noise: float, errors: Floats, smallest: float) -> Floats:
    """The log Bayes factor of a step before each point but the first, averaged over the step's size.

    `errors` are the points' own standard errors: one that is above `noise` blurs its point.
    """
    count, spacing = len(levels), noise / 2
    shifts = _median_shifts(levels)
    sizes = _sizes(shifts, spacing, smallest)
    if not len(sizes):
        return np.full(count - 1, _IMPOSSIBLE)
    blur = np.maximum(errors**2 - noise**2, 0)
    width = np.sqrt((_BANDWIDTH * noise) ** 2 + blur[:, None] + blur[None, :]).astype(np.float32)
    prior = _OF_MEASUREMENTS if errors.all() else _OF_BARE_VALUES
    wide = max(_OUTLIER_SCALE, 4 * noise)

    def kernel(distances: Floats) -> NDArray[np.float32]:
        squares = np.square(distances.astype(np.float32))
        usual = (1 - prior.outliers) * 0.3676 / width / np.square(1 + squares / (3 * width * width))
        return np.asarray(usual + prior.outliers / math.pi / wide / (1 + squares / wide**2))

    distances = levels[:, None] - levels[None, :]
    plain, shifted = kernel(distances), kernel(distances - sizes[:, None, None])
    np.fill_diagonal(plain, 0)
    # A point's density is a sum over the others: as they are on its side, shifted on the other side.
    is_after = np.arange(count)[:, None] >= np.arange(1, count)
    density = np.where(
        is_after,
        _sums_after(plain) + _sums_before(shifted),
        _sums_before(plain) + _sums_after(shifted.transpose(0, 2, 1)),
    )
    gain = np.log(density / plain.sum(axis=1, keepdims=True)).sum(axis=1, dtype=np.float64)
    # Of two points each is the other's whole density, so their one distance would count twice.
    gain *= min(1, count / 4)
    weights = (_size_density(sizes, prior) * spacing)[:, None]
    # Two points far from the rest vouch for each other's place for nothing, so a step of two points or
    # more that stands clear of the noise does not pay in full for its size either.
    sides = np.minimum(np.arange(1, count), np.arange(count - 1, 0, -1))
    clear = (np.abs(sizes) > max(prior.clear_noises * noise, prior.usual_step / 2))[:, None] & (sides > 1)
    weights = np.where(clear, np.maximum(weights, prior.clear_weight), weights)
    # A step moves most of the points after it. Any other shift only trades one outlier for a second mode.
    fitting = np.abs(sizes[:, None] - shifts) < np.maximum(_FIT_NOISES * noise, np.abs(shifts) / 2)
    return np.asarray(np.logaddexp.reduce(np.where(fitting, gain + np.log(weights), _IMPOSSIBLE), axis=0))
