"""Makes a change of each step in a series' speed, and puts it down to the variant, baseline or machine."""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import accumulate, pairwise

from flopwatch.analysis.regressions.cards import MOST_SPREADS, RATIO_SPREAD, SPEED_SPREAD
from flopwatch.analysis.regressions.change_points import SMALLEST_STEP, USUAL_ODDS
from flopwatch.analysis.regressions.points import (
    History,
    HistoryPoint,
    code_may_differ,
    level_of,
    setting_differences,
    timed_points,
)
from flopwatch.analysis.regressions.steps import (
    LASTING,
    OBVIOUS_STEP,
    WINDOW,
    Search,
    Signal,
    Step,
    find_steps,
)
from flopwatch.analysis.verdict import Speed, kernel_change
from flopwatch.core.code_identity import LARGE_CHANGE
from flopwatch.schemas.findings import SPEED_KINDS, Change, Kind

# The least drop that is reported. Across cards, the offsets' error is added: twice, unless it is confirmed.
_SMALLEST_DROP = 0.0015
_OFFSET_ERROR = 0.0015
# The least step that names a commit before it has been measured again.
_SMALLEST_PROVEN_STEP = 0.007


def _controlled_step(old: HistoryPoint, new: HistoryPoint) -> float:
    """The change of speed, less the baseline's if both have the same one."""
    if old.ratio and new.ratio and old.baseline == new.baseline:
        return math.log(new.ratio) - math.log(old.ratio)
    return math.log(new.speed) - math.log(old.speed)


class SpeedSeries:
    """A history of two timed points or more, as three signals: its own speed, its ratio and its baseline."""

    def __init__(self, history: History) -> None:
        self._history, self._points = history, timed_points(history.points)
        points, pairs = self._points, list(pairwise(self._points))
        self._new_code = [False, *(code_may_differ(old, new) for old, new in pairs)]
        settings = [[], *(setting_differences(old, new) for old, new in pairs)]
        # What changes at every other run, such as the name of a throw-away host, explains nothing.
        counts = Counter(each.name for differences in settings for each in differences)
        self._settings = [[d for d in each if counts[d.name] <= max(2, len(pairs) / 3)] for each in settings]
        self._has_cause = [new or bool(its) for new, its in zip(self._new_code, self._settings, strict=True)]
        self._own = Signal([math.log(p.speed) for p in points], [p.speed_error for p in points])
        ratios = [0, *accumulate(_controlled_step(old, new) for old, new in pairs)]
        self._ratio = Signal(ratios, [p.ratio_error if p.ratio else p.speed_error for p in points])
        theirs = [own - ratio for own, ratio in zip(self._own.levels, self._ratio.levels, strict=True)]
        self._baseline = Signal(theirs, self._own.errors)
        # The ratio leads, unless the baseline brings more noise than it cancels.
        self._signals = [self._ratio, self._own] if any(point.ratio for point in points) else [self._own]
        if self._ratio.noise(len(pairs)) > 2 * self._own.noise(len(pairs)):
            self._signals.reverse()

    def changes(self, known: Collection[int], search: Search) -> Iterator[Change]:
        """Those between the `known` steps. The second signal shows what leaves the leading one level."""
        one_card = len({point.card for point in self._points[-WINDOW:]}) == 1
        smallest = _SMALLEST_DROP + _OFFSET_ERROR * (0 if one_card else 1 if search.confirming else 2)
        edges = {0, *known, len(self._points)}
        if not self._new_code[-1] or self._settings[-1]:
            search = search._replace(confirming=False)
        for signal in self._signals:
            steps = find_steps(signal, edges, self._has_cause, smallest, search)
            edges |= {index for step in steps for index in range(step.first, step.last + 1)}
            for step in steps:
                start = max(step.first - WINDOW, *(edge for edge in edges if edge < step.first))
                end = min(step.last + WINDOW, *(edge for edge in edges if edge > step.last))
                if abs(signal.size(start, step, end)) >= smallest:
                    yield from self._change(signal, start, step, end)
            smallest, search = SMALLEST_STEP, search._replace(confirming=False)

    def _blame(self, signal: Signal, around: tuple[int, Step, int], new_code: bool) -> tuple[Kind, float]:
        """Whose step it is, and its size. The step was found in `signal`: the own speed, or the ratio."""
        size, own = signal.size(*around), self._own.size(*around)
        baseline_moved, kernel_moved = (
            abs(each.size(*around)) > max(3 * each.standard_error(*around), abs(size) / 3)
            for each in (self._baseline, self._own)
        )
        # A step that the first signal did not show is in one figure only, so the baseline must have moved.
        suspects_baseline = baseline_moved or signal is not self._signals[0]
        if signal is self._own:
            if suspects_baseline and abs(self._ratio.size(*around)) < abs(own) / 2:
                return "environment", own
        elif suspects_baseline and not kernel_moved and abs(size) >= SMALLEST_STEP:
            return "baseline", -size
        elif baseline_moved and not new_code:
            size = own
        elif baseline_moved:
            _, shown_by_both = kernel_change(Speed(own, margin=0), Speed(size, margin=0))
            if shown_by_both.log == 0:
                return "baseline", own - size
            size = shown_by_both.log
        if not new_code:
            return "environment", size
        return "slower" if size < 0 else "faster", size

    def _change(self, signal: Signal, start: int, step: Step, end: int) -> Iterator[Change]:
        points, places = self._points, range(step.first, step.last + 1)
        good, bad = points[step.first - 1], points[step.last]
        environment = [each for index in places for each in self._settings[index]]
        new_code, seen = any(self._new_code[index] for index in places), signal.size(start, step, end)
        # A hash can miss a change of code, so it does not excuse a large drop that nothing else explains.
        doubts_hash = not new_code and not environment and seen < -OBVIOUS_STEP and good.commit != bad.commit
        kind, size = self._blame(signal, (start, step, end), new_code or doubts_hash)
        if kind not in SPEED_KINDS:
            # With no recorded cause, both levels must last, unless the baseline's step is obvious.
            is_lasting = min(end - step.last, step.first - start) >= LASTING
            is_plain = environment or is_lasting or (kind == "baseline" and abs(size) >= OBVIOUS_STEP)
            may_be_cards = not environment and len({point.card for point in points[start:end]}) > 1
            if not is_plain or abs(size) < (LARGE_CHANGE if may_be_cards else SMALLEST_STEP):
                return
        before = level_of(points[start : step.first])
        if kind != "baseline" and size == self._own.size(start, step, end):
            before.ratio = None
        is_new_card = all(point.card != bad.card for point in points[: step.last])
        at_once = (signal.levels[step.last] - signal.levels[step.last - 1]) / (seen or 1)
        unproven = (
            doubts_hash
            or abs(size) < _SMALLEST_PROVEN_STEP
            or at_once < 2 / 3
            or (is_new_card and abs(size) < MOST_SPREADS * (RATIO_SPREAD if bad.ratio else SPEED_SPREAD))
        )
        sigmas = seen / signal.standard_error(start, step, end)
        yield self._history.change(
            kind,
            good,
            bad,
            speedup=math.exp(max(-700, min(size, 700))),
            before=before,
            log_odds=round(sigmas**2 / 2 + math.log(USUAL_ODDS), 2),
            environment=environment,
            gradual=step.first != step.last,
            unproven=unproven and kind in SPEED_KINDS,
        )
