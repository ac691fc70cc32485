"""The timer: takes samples by a protocol, from any `Clock`.

Samples come in blocks. In each, the two kernels run in the order ABBA or BAAB, chosen at random, so that
a drift of the clock cancels and neither always follows the other.
"""

import itertools
import math
import random
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from flopwatch.analysis.estimate import estimate
from flopwatch.backends.runtime import Candidate, Clock
from flopwatch.core.load import LONGEST_IDLE_S, idles
from flopwatch.measure.protocol import Protocol
from flopwatch.measure.sustained import Sustained
from flopwatch.measure.timing import Block, Timing

_MOST_BLOCKS = 600
_FEWEST_BLOCKS = 3
# A block that would take longer than this has one launch of each kernel, and no warm-up.
_SLOW_BLOCK_S = 0.5
# A quicker kernel is launched twice there, and the second launch counts.
_QUICK_S = 0.1

_BATCH_S = 0.025
_BATCH_BLOCKS = 48
_FLUSH_S = 100e-6
_STEADY = 0.01

# At its power limit a card keeps changing its clock, and two kernels' ratio moves with it. Idling before each
# launch keeps it under the limit. After heavy work an H100 takes about 0.4 s to be back at its full clock.
_IDLE_SHARE = 1.5
_RECOVERY_S = 0.6
# On an H100, every fourth pair of events reads about 1 us more. Where that matters, a sample is a block
# and its mirror image, which puts each kernel in each of the four places.
_MIRRORED_BLOCK_S = 0.004

_TURN_S = 0.005


@dataclass(frozen=True)
class Stopping:
    """Stop when the interval's half-width is under `precision`, or when the budget ends."""

    precision: float
    blocks: int
    least_s: float
    budget_s: float

    def met(self, blocks: Sequence[Block], elapsed_s: float) -> bool:
        if len(blocks) < _FEWEST_BLOCKS:
            return False
        if elapsed_s >= self.budget_s or len(blocks) >= _MOST_BLOCKS:
            return True
        ready = len(blocks) >= self.blocks and elapsed_s >= self.least_s
        return ready and Timing(blocks).figure.half_width <= self.precision


class Timer:
    """`peak_s` is the time of the problem's arithmetic at the device's peak rate, if that is known."""

    def __init__(
        self,
        clock: Clock,
        protocol: Protocol,
        now: Callable[[], float] = time.perf_counter,
        *,
        peak_s: float = 0.0,
    ) -> None:
        self._clock, self._protocol, self._now = clock, protocol, now
        self._cold = protocol.cache == "cold"
        self._random = random.Random()
        self._next_set = 0
        self._idles = idles(protocol.name, peak_s)
        self.overhead_s = clock.overhead_s() if protocol.refined else 0.0

    def time(self, candidates: Sequence[Candidate]) -> Timing:
        """Times two kernels against each other, or one alone."""
        if self._protocol.timer == "sustained":
            order = self._order(len(candidates))
            sustained = Sustained(self._clock, self._burst, min_idle=self._protocol.min_idle)
            return Timing(sustained.blocks(candidates, order, self._protocol.budget_s))
        block_s = 2 * sum(candidate.pace.device_s for candidate in candidates)
        share = 1.0 if len(candidates) == 2 else 0.25
        budget_s, recovery_s = self._protocol.budget_s, 0.0
        if block_s > _SLOW_BLOCK_S:
            batches, stopping = self._one_each(candidates), Stopping(0.0, 0, 0.0, share * (budget_s or 0.0))
        elif self._clock.interleaves:
            stopping = Stopping(
                0.0004, 24, 0.25 * share, share * (budget_s or self._default_budget_s(block_s))
            )
            warm_up_s = min(0.2, stopping.budget_s / 3)
            batches = self._interleaved(candidates, block_s, min(_BATCH_S, warm_up_s))
            self._warm_up(batches, warm_up_s)
            if self._idles:
                recovery_s = min(_RECOVERY_S, budget_s or math.inf)
        else:
            batches = self._in_turns(candidates)
            stopping = Stopping(0.01, 6, 0.0, share * (budget_s or min(max(0.15, 100 * block_s), 2.0)))
        return Timing(self._sample(batches, stopping, recovery_s))

    def race(self, candidates: Sequence[Candidate], budget_s: float) -> list[float]:
        """The relative times of any number of GPU kernels, which take turns for `budget_s`."""
        block_s = 2 * sum(candidate.pace.device_s for candidate in candidates)
        batches, deadline = self._interleaved(candidates, block_s, _BATCH_S), self._now() + budget_s
        blocks: list[Block] = []
        while len(blocks) < 2 or self._now() < deadline:
            blocks += next(batches)
        # Each block is scaled by its own level, so that a drift of the clock cancels.
        levels = list(map(statistics.geometric_mean, blocks))
        return [
            estimate([seconds / level for seconds, level in zip(times, levels, strict=True)]).value
            for times in zip(*blocks, strict=True)
        ]

    def _default_budget_s(self, block_s: float) -> float:
        """Version 3 samples for longer, since its checks and its idling leave fewer blocks in a second."""
        return min(max(0.8, 250 * block_s), 2.0) if self._protocol.version >= 3 else 0.6

    def _sample(self, batches: Iterator[list[Block]], stopping: Stopping, recovery_s: float) -> list[Block]:
        """In the first `recovery_s`, it starts again whenever the device is not at its full speed."""
        blocks: list[Block] = []
        first = started = self._now()
        while not stopping.met(blocks, self._now() - started):
            blocks += next(batches)
            if self._now() - first < recovery_s and not self._clock.at_full_speed():
                blocks, started = [], self._now()
        return blocks

    def _order(self, count: int) -> list[int]:
        order = self._random.sample(range(count), count)
        return order + order[::-1]

    def _sets(self, count: int) -> int:
        """The first of the next `count` sets of buffers."""
        if not self._cold:
            return 0
        self._next_set += count
        return self._next_set - count

    def _each(self, turns: Sequence[tuple[Candidate, int]], idle_s: float = 0.0) -> list[float]:
        times = self._clock.each(turns, self._cold, idle_s)
        return [max(seconds - self.overhead_s, seconds / 10) for seconds in times]

    def _interleaved(
        self, candidates: Sequence[Candidate], block_s: float, batch_s: float
    ) -> Iterator[list[Block]]:
        length = 2 * len(candidates)
        idle_s = min(_IDLE_SHARE * block_s / length, LONGEST_IDLE_S) if self._idles else 0.0
        host_s = sum(2 * candidate.host_s for candidate in candidates)
        blocks = min(_BATCH_BLOCKS, batch_s / (block_s + host_s + length * (_FLUSH_S + idle_s)))
        mirrored = self._protocol.refined and block_s < _MIRRORED_BLOCK_S
        size = max(1, round(blocks / 2 if mirrored else blocks))
        while True:
            orders = [self._order(len(candidates)) for _ in range(size)]
            if mirrored:
                orders = [order + [len(candidates) - 1 - who for who in order] for order in orders]
            whos = list(itertools.chain(*orders))
            sets = [self._sets(1) for _ in range(len(whos) // length)]  # one for each block
            turns = [(candidates[who], sets[n // length]) for n, who in enumerate(whos)]
            # The first launch after a pause runs on a rested device, so it is not a sample.
            times = iter(self._each([self._random.choice(turns), *turns], idle_s)[1:])
            yield [_means(order, [next(times) for _ in order]) for order in orders]

    def _warm_up(self, batches: Iterator[list[Block]], longest_s: float) -> None:
        """Until two batches in a row agree: clocks rise from idle, then fall to the power limit."""
        started, last = self._now(), math.inf
        while (elapsed_s := self._now() - started) < longest_s:
            level = statistics.median(map(sum, next(batches)))
            if abs(level / last - 1) < _STEADY and elapsed_s >= longest_s / 2:
                return
            last = level

    def _in_turns(self, candidates: Sequence[Candidate]) -> Iterator[list[Block]]:
        """Each kernel for a few milliseconds at a time, once the other's threads have gone to sleep."""
        last = None
        while True:
            order, times = self._order(len(candidates)), []
            for who in order:
                count = math.ceil(_TURN_S / candidates[who].pace.device_s)
                if who != last:
                    self._clock.rest()
                    self._burst(candidates[who], math.ceil(count / 3))
                times.append(self._burst(candidates[who], count))
                last = who
            yield [_means(order, times)]

    def _one_each(self, candidates: Sequence[Candidate]) -> Iterator[list[Block]]:
        while True:
            order, times = self._order(len(candidates))[: len(candidates)], []
            for who in order:
                self._clock.rest()
                quick = candidates[who].pace.device_s < _QUICK_S
                turns = [(candidates[who], self._sets(1)) for _ in range(2 if quick else 1)]
                times.append(self._each(turns)[-1])
            yield [_means(order, times)]

    def _burst(self, candidate: Candidate, count: int) -> float:
        return self._clock.burst(candidate, self._sets(count), count, min_idle=self._protocol.min_idle)


def _means(order: Sequence[int], times: Sequence[float]) -> list[float]:
    return [
        statistics.fmean(seconds for turn, seconds in zip(order, times, strict=True) if turn == who)
        for who in range(max(order) + 1)
    ]
