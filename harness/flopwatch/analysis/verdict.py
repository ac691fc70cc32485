"""Thresholds that call a comparison of two speeds faster, slower or the same. For histories, see
`regressions`.
"""

from dataclasses import dataclass
from typing import Literal

SpeedVerdict = Literal["faster", "slower", "same", "undecided"]


@dataclass(frozen=True)
class Thresholds:
    """No change within `floor` of 1 is claimed, and an interval `within` this of 1 means the same.

    A threshold t reaches up to 1 + t, and down to 1 - t or, if `reciprocal`, to 1 / (1 + t).
    """

    floor: float
    within: float
    reciprocal: bool = False

    def judge(self, low: float, high: float) -> SpeedVerdict:
        slower, same = (1 / (1 + t) if self.reciprocal else 1 - t for t in (self.floor, self.within))
        if low > 1 + self.floor:
            return "faster"
        if high < slower:
            return "slower"
        return "same" if low >= same and high <= 1 + self.within else "undecided"


# Two results of different runs. Swapping them mirrors the verdict.
STORED = Thresholds(0.01, 0.03, reciprocal=True)


def side_by_side(is_gpu: bool) -> Thresholds:
    """For two kernels timed in one process. On a CPU, where code lands in memory moves it by about 1%."""
    return Thresholds(0.001, 0.01) if is_gpu else Thresholds(0.01, 0.03)
