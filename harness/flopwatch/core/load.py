"""Whether a GPU is rested or under load while it is timed. The same kernel can read a sixth faster rested."""

from typing import Literal

Load = Literal["rested", "under load"]

# The longest that a GPU idles before a launch. A longer launch reaches the power limit by itself.
LONGEST_IDLE_S = 0.02
# Version 2 of `paired` does not idle for a problem that needs this long at the peak rate.
_LONG_PROBLEM_S = 0.5e-3


def idles(protocol: str, peak_s: float) -> bool:
    """Whether a GPU idles before each launch. `peak_s` is the problem's time at the peak rate, or 0."""
    if not protocol.startswith("paired/") or protocol.endswith("/v1"):
        return False
    return not protocol.endswith("/v2") or peak_s < _LONG_PROBLEM_S


def gpu_load(protocol: str, peak_s: float, time_s: float) -> Load:
    return "rested" if idles(protocol, peak_s) and time_s <= LONGEST_IDLE_S else "under load"
