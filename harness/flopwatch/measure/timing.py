"""The samples of one timing, and the estimates of time and ratio from them."""

from collections.abc import Sequence
from dataclasses import dataclass

from flopwatch.analysis.estimate import Estimate, estimate

# One time for each candidate.
Block = Sequence[float]


@dataclass(frozen=True)
class Timing:
    blocks: Sequence[Block]

    def samples(self, who: int) -> list[float]:
        return [float(f"{block[who]:.6g}") for block in self.blocks]

    def time(self, who: int) -> Estimate:
        return estimate([block[who] for block in self.blocks])

    @property
    def figure(self) -> Estimate:
        """The first candidate's speed over the second's; for one alone, its time."""
        if len(self.blocks[0]) == 1:
            return self.time(0)
        return estimate([second / first for first, second in self.blocks])
