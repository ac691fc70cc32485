"""Derives a kernel's metrics from its counters. A metric is right, or None with a reason."""

import math
from dataclasses import dataclass

from flopwatch.analysis.counters import amd, nvidia
from flopwatch.analysis.counters.catalogue import METRICS
from flopwatch.analysis.counters.dispatch import NCU
from flopwatch.analysis.counters.formula import Formula, Inputs, Withheld, known
from flopwatch.analysis.counters.hardware import Hardware
from flopwatch.analysis.counters.launch_means import LaunchMeans
from flopwatch.core.records import Profile

# A share's two counters may come from different passes, so it can stray a little out of range.
_STRAY_PCT = 3.0
# These set a rate against a published peak, which a boosted clock or a last-level cache can pass.
_CEILINGS_PCT = {"compute_pct": 110.0, "memory_pct": 300.0}
_SHARED: dict[str, Formula] = {
    "duration_ns": lambda inputs: inputs.duration_ns,
    "workgroups": lambda inputs: known(inputs.means.launch.workgroups, "the file does not give the grid"),
}


@dataclass(frozen=True)
class Derived:
    """A kernel's counters and metrics. With a `fault` it is not valid, and has no metric.

    `note` says which launches were left out of the means.
    """

    counters: dict[str, float]
    metrics: dict[str, float | None]
    withheld: dict[str, str]
    fault: str | None
    note: str | None = None

    def record(
        self, identity: str, result: str, baseline: str | None, tool: str, kernels: list[str]
    ) -> Profile:
        return Profile(
            id=identity,
            result=result,
            baseline=baseline,
            tool=tool,
            valid=self.fault is None,
            reason=self.fault or self.note,
            kernels=kernels,
            counters=self.counters,
            metrics=self.metrics,
            withheld=self.withheld,
        )


def _plausible(name: str, value: float) -> float:
    if METRICS[name].unit == "%":
        if name in _CEILINGS_PCT:
            if 0 <= value <= _CEILINGS_PCT[name]:
                return value
        elif -_STRAY_PCT <= value <= 100 + _STRAY_PCT:
            return min(100.0, max(0.0, value))
    elif 0 <= value < math.inf:
        return float(value)
    raise Withheld(f"its counters disagree: they give {value:.4g}")


def _all_zero(counters: dict[str, float]) -> str | None:
    """A kernel may leave one block untouched, but not several at once."""
    blocks = {name.partition("_")[0] for name in counters}
    if len(blocks) > 1 and not any(counters.values()):
        return "every counter is 0: the counters were not counting"
    return None


def derive(
    launch_means: LaunchMeans, tool: str, hardware: Hardware | None, dispatches: int | None = None
) -> Derived:
    """`dispatches` is the number of kernels in a launch, where the means are of whole launches."""
    inputs = Inputs(launch_means.means(hardware), hardware)
    formulas = _SHARED | (nvidia.FORMULAS if tool == NCU else amd.FORMULAS)
    formulas["dispatches"] = lambda _: known(dispatches, "the file does not say which kernels make a launch")
    fault = launch_means.fault or _all_zero(inputs.counters)
    metrics: dict[str, float | None] = dict.fromkeys(METRICS)
    withheld = {}
    for name in METRICS:
        try:
            if fault:
                raise Withheld("the collection is not valid")
            metrics[name] = _plausible(name, formulas[name](inputs))
        except Withheld as reason:
            withheld[name] = str(reason)
    return Derived(inputs.counters, metrics, withheld, fault, inputs.means.note)
