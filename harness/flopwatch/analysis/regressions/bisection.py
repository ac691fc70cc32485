"""The bisection search, and the rules that call a commit good or bad. It measures nothing."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Literal

from flopwatch.analysis.estimate import Estimate

Answer = Literal["good", "bad", "skipped"]

# Two loads of one kernel differ a little, so a far smaller difference than was suspected confirms nothing.
_LEAST_SHARE = 1 / 3


@dataclass(frozen=True)
class Narrowed:
    """The last good and first bad commits, and those between them, which were skipped or not reached."""

    good: str
    bad: str
    between: Sequence[str]
    finished: bool


def bisect(
    line: Sequence[str],
    code_of: Callable[[str], Hashable | None],
    test: Callable[[str], Answer],
    inferred: Callable[[str, Answer, str], None],
    has_time: Callable[[], bool],
) -> Narrowed:
    """Narrows a line of commits whose first is good and whose last is bad.

    A commit with the `code_of` one of the two ends is not tested: `inferred` is told which. None is like
    no other code.
    """
    good, bad = 0, len(line) - 1
    skipped: set[int] = set()
    while (left := [index for index in range(good + 1, bad) if index not in skipped]) and has_time():
        middle = left[(len(left) - 1) // 2]
        code = code_of(line[middle])
        twin = next((end for end in (good, bad) if code is not None and code_of(line[end]) == code), None)
        answer: Answer = test(line[middle]) if twin is None else "good" if twin == good else "bad"
        if twin is not None:
            inferred(line[middle], answer, line[twin])
        if answer == "skipped":
            skipped.add(middle)
        good, bad = (middle if answer == "good" else good), (middle if answer == "bad" else bad)
    return Narrowed(line[good], line[bad], line[good + 1 : bad], finished=not left)


def confirms(timed: Estimate, suspected: float, floor: float) -> bool | None:
    """Whether a measured speedup shows the suspected one: True, False for a tie, None if it cannot tell."""
    size = math.log(suspected)
    sign = -1 if size < 0 else 1
    least, most = sorted((sign * math.log(timed.low), sign * math.log(timed.high)))
    if least > floor and sign * math.log(timed.value) > _LEAST_SHARE * abs(size):
        return True
    return False if most < max(abs(size) / 2, floor) else None


def side_of(timed: Estimate, whole: float) -> tuple[Answer, bool]:
    """Whether a speedup over the good end is nearer to none or to the `whole`, and if that is sure."""
    shares = [math.log(value) / math.log(whole) for value in (timed.value, timed.low, timed.high)]
    return ("bad" if shares[0] > 0.5 else "good"), (shares[1] > 0.5) == (shares[2] > 0.5)
