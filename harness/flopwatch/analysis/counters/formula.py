"""What a vendor's formulas are written in."""

from collections.abc import Callable

from flopwatch.analysis.counters.hardware import Hardware
from flopwatch.analysis.counters.launch_means import Means


class Withheld(Exception):
    """Why a metric has no value."""


class Inputs:
    def __init__(self, means: Means, hardware: Hardware | None) -> None:
        self.means, self.known_hardware = means, hardware
        self.counters = means.counters

    def has(self, name: str) -> bool:
        return name in self.counters or name.removesuffix("_sum") in self.counters

    def __getitem__(self, name: str) -> float:
        """rocprofv3 sums a counter over its block's instances, so `X` serves for `X_sum`."""
        if not self.has(name):
            raise Withheld(f"{name} was not collected")
        return self.counters[name if name in self.counters else name.removesuffix("_sum")]

    @property
    def hardware(self) -> Hardware:
        if self.known_hardware is None:
            raise Withheld("the GPU is unknown: give --arch, or add its agent_info.csv or sysinfo.csv")
        return self.known_hardware

    @property
    def duration_ns(self) -> float:
        return known(self.means.duration_ns, "the file has no usable timestamps")


Formula = Callable[[Inputs], float]


def known(value: float | None, why_not: str) -> float:
    if value is None:
        raise Withheld(why_not)
    return value


def ratio(part: float, whole: float, why_zero: str) -> float:
    if whole == 0:
        raise Withheld(why_zero)
    return part / whole


def either(formula: Formula, *ready_made: str) -> Formula:
    """The formula; or, if its counters are missing, the tool's own figure under one of these names."""

    def evaluate(inputs: Inputs) -> float:
        try:
            return formula(inputs)
        except Withheld:
            for name in ready_made:
                if name in inputs.counters:
                    return inputs[name]
            raise

    return evaluate


def never(reason: str) -> Formula:
    return lambda inputs: known(None, reason)


def share_of_peak_flops(inputs: Inputs, flops_by_dtype: dict[str, float]) -> float:
    peaks, duration_s = inputs.hardware.peak_tflops, inputs.duration_ns / 1e9
    least_s = sum(
        flops / known(peaks.get(dtype), f"the card's {dtype} peak is unknown: name the card with --arch")
        for dtype, flops in flops_by_dtype.items()
        if flops
    )
    return 100 * least_s / 1e12 / duration_s


def share_of_peak_bytes(inputs: Inputs, moved: float) -> float:
    peak = known(inputs.hardware.peak_bytes_per_s, "the card's bandwidth is unknown: name it with --arch")
    return 100 * moved / (inputs.duration_ns / 1e9) / peak
