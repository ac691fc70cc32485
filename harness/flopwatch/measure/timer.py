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
from flopwatch.backends.runtime import Candidate, Clock, Turn
from flopwatch.core.load import LONGEST_IDLE_S
from flopwatch.measure.protocol import Protocol
from flopwatch.measure.sustained import Sustained
from flopwatch.measure.timing import Block, Timing

_MOST_BLOCKS = 1200
_FEWEST_BLOCKS = 3
# A block that would take longer than this has one launch of each kernel, and no warm-up.
_SLOW_BLOCK_S = 0.5
# A quicker kernel is launched twice there, and the second launch counts.
_QUICK_S = 0.1
# The share of the budget for a timing that no verdict rests on: a kernel alone, or a second baseline.
_MINOR_SHARE = 0.2

# A GPU's ratio is sampled until it is known to this share. Each launch varies by some 300 ns, so a short
# launch needs many samples: unless a budget is given, less is asked of it.
_GPU_PRECISION = 0.0004
_SHORT_LAUNCH_PRECISION = 0.0028
SHORT_LAUNCH_S = 100e-6
# The default budget is the time of this many blocks' launches, within these limits.
_BUDGET_BLOCKS = 1200
_BUDGET_LIMITS_S = (0.6, 2.0)
_WARM_UP_SHARE = 0.1
_LEAST_S = 0.25
_BATCH_S = 0.04
# Roughly what the flush, the check and reading the records add to a launch.
_AROUND_LAUNCH_S = 150e-6
# At its power limit a card keeps changing its clock, and two kernels' ratio moves with it. Idling before each
# launch keeps it under the limit. After heavy work an H100 takes about 0.4 s to be back at its full clock.
_IDLE_SHARE = 1.5
_RECOVERY_S = 0.6
_STEADY = 0.02

_CPU_TURN_S = 0.005
_CPU_BUDGET_LIMITS_S = (0.15, 2.0)


@dataclass(frozen=True, kw_only=True)
class Stopping:
    """Stop when the interval's half-width is under `precision`, or when the budget ends."""

    budget_s: float
    precision: float = 0.0
    least_blocks: int = 0
    least_s: float = 0.0

    def met(self, blocks: Sequence[Block], elapsed_s: float) -> bool:
        if len(blocks) < _FEWEST_BLOCKS:
            return False
        if elapsed_s >= self.budget_s or len(blocks) >= _MOST_BLOCKS:
            return True
        ready = len(blocks) >= self.least_blocks and elapsed_s >= self.least_s
        return ready and Timing(blocks).figure.half_width <= self.precision


class Timer:
    def __init__(
        self, clock: Clock, protocol: Protocol, now: Callable[[], float] = time.perf_counter
    ) -> None:
        self._clock, self._protocol, self._now = clock, protocol, now
        self._cold = protocol.cache == "cold"
        self._random = random.Random()
        self._sets = itertools.count() if self._cold else itertools.repeat(0)

    def time(self, candidates: Sequence[Candidate], *, minor: bool = False) -> Timing:
        """Times two kernels against each other, or one alone. A `minor` timing gets fewer samples."""
        budget_s = self._protocol.budget_s
        if self._protocol.timer == "sustained":
            sustained = Sustained(self._clock, self._in_a_row, self._now)
            return Timing(sustained.blocks(candidates, self._order(len(candidates)), budget_s))
        block_s = _block_s(candidates)
        share = _MINOR_SHARE if minor or len(candidates) == 1 else 1.0
        if block_s > _SLOW_BLOCK_S:
            return self._sample(self._one_each(candidates), Stopping(budget_s=share * (budget_s or 0.0)))
        if not self._clock.interleaves:
            budget_s = share * (budget_s or _within(100 * block_s, _CPU_BUDGET_LIMITS_S))
            stopping = Stopping(budget_s=budget_s, precision=0.01, least_blocks=6)
            return self._sample(self._in_turns(candidates), stopping)
        wanted_s = _BUDGET_BLOCKS * block_s
        is_short = min(candidate.pace.device_s for candidate in candidates) < SHORT_LAUNCH_S
        precision = _SHORT_LAUNCH_PRECISION if is_short and not budget_s else _GPU_PRECISION
        stopping = Stopping(
            budget_s=share * (budget_s or _within(wanted_s, _BUDGET_LIMITS_S)),
            precision=precision / math.sqrt(share),
            least_blocks=round(24 * share),
            least_s=share * min(_LEAST_S, wanted_s / 3),
        )
        # Short launches and their checks do not heat the card, so there is little to wait for.
        waiting_s = 0.0 if minor else min(wanted_s, budget_s or math.inf)
        warm_up_s = _WARM_UP_SHARE * min(waiting_s, stopping.budget_s)
        if warm_up_s:
            _, turns, idle_s = self._plan(candidates, warm_up_s)
            self._clock.run(turns, self._cold, idle_s)
        batches = self._interleaved(candidates, min(_BATCH_S, stopping.budget_s / 3), halved=is_short)
        return self._sample(batches, stopping, min(_RECOVERY_S, waiting_s / 2))

    def race(self, candidates: Sequence[Candidate], budget_s: float) -> list[float]:
        """The relative times of any number of GPU kernels, which take turns for `budget_s`."""
        batches, deadline = self._interleaved(candidates, _BATCH_S), self._now() + budget_s
        blocks: list[Block] = []
        while len(blocks) < 2 or self._now() < deadline:
            blocks += next(batches)
        # Each block is scaled by its own level, so that a drift of the clock cancels.
        levels = list(map(statistics.geometric_mean, blocks))
        return [
            estimate([seconds / level for seconds, level in zip(times, levels, strict=True)]).value
            for times in zip(*blocks, strict=True)
        ]

    def _sample(self, batches: Iterator[list[Block]], stopping: Stopping, recovery_s: float = 0.0) -> Timing:
        """In the first `recovery_s`, it starts again whenever the device's speed is low or still moving."""
        blocks: list[Block] = []
        first = started = self._now()
        batch_s = 0.0
        # It stops at the batch that ends nearest to the budget.
        while not stopping.met(blocks, self._now() - started + batch_s / 2):
            before = self._now()
            batch = next(batches)
            batch_s = self._now() - before
            moved = bool(blocks) and abs(_level(batch) / _level(blocks) - 1) > _STEADY
            blocks += batch
            if self._now() - first < recovery_s and (moved or not self._clock.at_full_speed()):
                blocks, started = [], self._now()
        return Timing(blocks)

    def _order(self, count: int) -> list[int]:
        order = self._random.sample(range(count), count)
        return order + order[::-1]

    def _in_a_row(self, candidate: Candidate, count: int) -> list[Turn]:
        return [(candidate, buffers) for buffers in itertools.islice(self._sets, count)]

    def _plan(
        self, candidates: Sequence[Candidate], seconds: float
    ) -> tuple[list[list[int]], list[Turn], float]:
        """Blocks that take about that long: their orders, their launches, and the rest before each launch."""
        length, block_s = 2 * len(candidates), _block_s(candidates)
        idle_s = min(_IDLE_SHARE * block_s / length, LONGEST_IDLE_S)
        host_s = sum(2 * candidate.pace.host_s for candidate in candidates)
        count = max(1, round(seconds / (block_s + host_s + length * (_AROUND_LAUNCH_S + idle_s))))
        orders = [self._order(len(candidates)) for _ in range(count)]
        on_one_set = zip(orders, self._sets, strict=False)
        return orders, [(candidates[who], buffers) for order, buffers in on_one_set for who in order], idle_s

    def _interleaved(
        self, candidates: Sequence[Candidate], batch_s: float, *, halved: bool = False
    ) -> Iterator[list[Block]]:
        """If `halved`, each half of a block is a sample of its own.

        That suits short launches. They meet no drift, but an H100 stalls for 0.7 us every 100 us, and a
        trimmed mean can leave the stalled launches out only while they spoil few of the samples.
        """
        while True:
            orders, turns, idle_s = self._plan(candidates, batch_s)
            # The first launch after a pause runs on a more rested device, so it is not a sample.
            times = iter(self._clock.each([self._random.choice(turns), *turns], self._cold, idle_s)[1:])
            if halved:
                count = len(candidates)
                orders = [half for order in orders for half in (order[:count], order[count:])]
            yield [_means(order, [next(times) for _ in order]) for order in orders]

    def _in_turns(self, candidates: Sequence[Candidate]) -> Iterator[list[Block]]:
        """Each kernel for a few milliseconds at a time, once the other's threads have gone to sleep."""
        last = None
        while True:
            order, times = self._order(len(candidates)), []
            for who in order:
                count = math.ceil(_CPU_TURN_S / candidates[who].pace.device_s)
                if who != last:
                    self._clock.rest()
                    self._clock.run(self._in_a_row(candidates[who], math.ceil(count / 3)), cold=False)
                turns = self._in_a_row(candidates[who], count)
                times.append(statistics.median(self._clock.each(turns, cold=False)))
                last = who
            yield [_means(order, times)]

    def _one_each(self, candidates: Sequence[Candidate]) -> Iterator[list[Block]]:
        while True:
            order, times = self._order(len(candidates))[: len(candidates)], []
            for who in order:
                self._clock.rest()
                turns = self._in_a_row(candidates[who], 2 if candidates[who].pace.device_s < _QUICK_S else 1)
                times.append(self._clock.each(turns, self._cold)[-1])
            yield [_means(order, times)]


def _within(value: float, limits: tuple[float, float]) -> float:
    return min(max(value, limits[0]), limits[1])


def _block_s(candidates: Sequence[Candidate]) -> float:
    return 2 * sum(candidate.pace.device_s for candidate in candidates)


def _level(blocks: Sequence[Block]) -> float:
    return statistics.median(map(sum, blocks))


def _means(order: Sequence[int], times: Sequence[float]) -> list[float]:
    return [
        statistics.fmean(seconds for turn, seconds in zip(order, times, strict=True) if turn == who)
        for who in range(max(order) + 1)
    ]
