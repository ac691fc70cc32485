"""A trimmed mean with its 95% confidence interval, from correlated samples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

_TRIM = 0.2
_MOST_CORRELATION = 0.9


@dataclass(frozen=True)
class Estimate:
    """A positive quantity and its 95% interval."""

    value: float
    low: float
    high: float

    @property
    def half_width(self) -> float:
        """Relative to the value."""
        return math.log(self.high / self.low) / 2


def estimate(samples: Sequence[float]) -> Estimate:
    """The 20% trimmed mean of the logarithms, with Yuen's standard error. Needs two samples or more.

    Neighbouring samples are correlated, so the error is widened by their lag-1 autocorrelation.
    """
    logs = np.log(np.asarray(samples, dtype=float))
    count = len(logs)
    cut = int(_TRIM * count)
    kept = np.sort(logs)[cut : count - cut]
    winsorised = np.clip(logs, kept[0], kept[-1])
    deviations = winsorised - winsorised.mean()
    squares = float(deviations @ deviations)
    error = math.sqrt(squares / (len(kept) * (len(kept) - 1)))
    if squares > 0:
        correlation = min(max(float(deviations[1:] @ deviations[:-1]) / squares, 0.0), _MOST_CORRELATION)
        error *= math.sqrt((1 + correlation) / (1 - correlation))
    level, reach = float(kept.mean()), float(stdtrit(len(kept) - 1, 0.975)) * error
    return Estimate(math.exp(level), math.exp(level - reach), math.exp(level + reach))
