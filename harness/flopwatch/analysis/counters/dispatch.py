"""A kernel's dispatch as a profiler reports it, the checks on its counters, and how dispatches add up."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from flopwatch.analysis.counters.hardware import Hardware

NCU = "ncu"
CYCLES = "GRBM_GUI_ACTIVE"
# Counters that no kernel can leave at zero.
_NEVER_ZERO = (
    *(CYCLES, "GRBM_COUNT", "SQ_WAVES", "SQ_WAVE_CYCLES", "SQ_BUSY_CYCLES"),
    *("sm__cycles_elapsed.sum", "smsp__warps_launched.sum", "gpu__time_duration.sum", "Elapsed Cycles"),
)
# Days of counting on the whole chip stay under this. A counter that wrapped below zero does not.
_WRAPPED = 2.0**60
_COUNTS = ("SQ_", "SQC_", "TCC_", "TCP_", "TA_", "TD_", "GRBM_", "SPI_", "CPC_", "CPF_", "GDS_", "TCA_")


@dataclass(frozen=True)
class LaunchConfig:
    """A dispatch's grid and resources, as the profiler reports them.

    On gfx950 its register counts may be halved: use the compiler's. `grid` is Nsight Compute's, by axis.
    """

    workgroups: int | None = None
    workgroup_size: int | None = None
    static_lds_bytes: int | None = None
    scratch_bytes: int | None = None
    reported_vgprs: int | None = None
    reported_agprs: int | None = None
    grid: tuple[int, ...] | None = field(default=None, kw_only=True)


@dataclass(slots=True)
class Dispatch:
    """One run of one kernel, as one pass saw it. Another pass may yield the same `number` again."""

    kernel: str
    number: int
    process: str = ""
    agent: str = ""
    duration_ns: int | None = None
    launch: LaunchConfig = LaunchConfig()
    counters: dict[str, float] = field(default_factory=dict)


@dataclass
class FileInfo:
    """A profiler file's tool, GPUs and warnings. It is complete once all its dispatches have been read."""

    tool: str = "rocprofv3"
    agents: dict[str, Hardware] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def fault_in(dispatch: Dispatch) -> str | None:
    """How the counters of a dispatch are plainly broken, if they are."""
    counters = dispatch.counters
    for name, value in counters.items():
        if not 0 <= value < _WRAPPED and (name.startswith(_COUNTS) or name.endswith(".sum")):
            return f"{name} is {value:g}, which no counter can be"
        if not value and name.removesuffix("_sum") in _NEVER_ZERO:
            return f"{name} is 0 for a kernel that ran: the counters were not counting"
    launch, waves = dispatch.launch, counters.get("SQ_WAVES", counters.get("SQ_WAVES_sum"))
    if waves is not None and launch.workgroups and launch.workgroup_size:
        launched = launch.workgroups * -(-launch.workgroup_size // 64)
        if waves < launched / 2:
            return f"SQ_WAVES is {waves:g} where {launched} were launched: part of the chip was not counted"
    return None


def _adds_up(name: str) -> bool:
    if name.startswith(_COUNTS):
        return not name.endswith(("_avr", "_max", "_min"))
    return name.endswith(".sum") or name in ("FETCH_SIZE", "WRITE_SIZE")


def join(dispatches: Sequence[Dispatch]) -> Dispatch:
    """The kernels of one launch as one: counts add up, and rates are weighted by duration."""
    longest = max(dispatches, key=lambda dispatch: dispatch.duration_ns or 0)
    durations = [dispatch.duration_ns or 0 for dispatch in dispatches]
    weights: Iterable[int] = durations if all(durations) else [1] * len(dispatches)
    counters = {}
    for name in longest.counters:
        if all(name in dispatch.counters for dispatch in dispatches):
            values = [dispatch.counters[name] for dispatch in dispatches]
            if _adds_up(name):
                counters[name] = sum(values)
            elif name.startswith("launch__") or len(values) == 1:
                counters[name] = longest.counters[name]
            else:
                counters[name] = sum(v * w for v, w in zip(values, weights, strict=True)) / sum(weights)
    duration_ns = sum(durations) if all(durations) else None
    return Dispatch(longest.kernel, longest.number, "", longest.agent, duration_ns, longest.launch, counters)
