"""Summarises profilers' files by kernel and grid. Several files are passes or repeats of one program."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from flopwatch.analysis.counters.dispatch import NCU, Dispatch, FileInfo, LaunchConfig
from flopwatch.analysis.counters.hardware import Hardware, named
from flopwatch.analysis.counters.launch_means import LaunchMeans
from flopwatch.analysis.counters.metrics import derive
from flopwatch.core.errors import InputError
from flopwatch.importers.cells import DecimalMark
from flopwatch.importers.profilers import read_dispatches

_SUFFIXES = ("counter_collection.csv", "pmc_perf.csv", "_results.db", "_results.json", "kernel_trace.csv")
_PAGE_BITS = 12


def is_helper(kernel: str) -> bool:
    """Whether it is one of PyTorch's or the runtime's own, which set a test up."""
    return kernel.removeprefix("void ").startswith(
        ("at::", "__amd_rocclr_", "_ZN2at", "rocprim::", "vectorized_elementwise")
    )


class LaunchKey(NamedTuple):
    """What launches must share to be averaged: those of one kernel on two grids do different work."""

    kernel: str
    workgroups: int | None
    workgroup_size: int | None
    grid: tuple[int, ...] | None


@dataclass(frozen=True)
class KernelSummary:
    """One kernel on one grid. `counters` are means for one dispatch, and `note` says what they leave out."""

    name: str
    dispatches: int
    valid: bool
    reason: str | None
    launch: LaunchConfig
    counters: dict[str, float]
    metrics: dict[str, float | None]
    withheld: dict[str, str]
    note: str | None


@dataclass
class CounterSummary:
    """The dispatches of a set of files, tallied."""

    tool: str
    device: Hardware | None
    means_by_kernel: dict[LaunchKey, LaunchMeans]
    dispatches: dict[LaunchKey, int]
    notes: list[str] = field(default_factory=list)

    def kernels(self) -> list[KernelSummary]:
        """The one that took the most time first, and helpers last."""
        kernels = []
        for key, launch_means in self.means_by_kernel.items():
            found = derive(launch_means, self.tool, self.device)
            kernel = KernelSummary(
                name=key.kernel,
                dispatches=self.dispatches[key],
                valid=found.fault is None,
                reason=found.fault,
                launch=launch_means.launch,
                counters=found.counters,
                metrics=found.metrics,
                withheld=found.withheld,
                note=found.note,
            )
            kernels.append(kernel)
        return sorted(
            kernels, key=lambda k: (is_helper(k.name), -k.dispatches * (k.metrics["duration_ns"] or 0))
        )


class _Seen:
    """The dispatches met so far, at a bit each."""

    def __init__(self) -> None:
        self._pages: dict[tuple[str, str, int], int] = {}

    def is_new(self, dispatch: Dispatch) -> bool:
        key = (dispatch.process, dispatch.agent, dispatch.number >> _PAGE_BITS)
        page, bit = self._pages.get(key, 0), 1 << (dispatch.number % (1 << _PAGE_BITS))
        self._pages[key] = page | bit
        return not page & bit


def _files(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.is_dir():
            yield path
            continue
        # One run may have been written in several formats, and is read in one.
        found = next(filter(None, (sorted(path.rglob(f"*{suffix}")) for suffix in _SUFFIXES)), None)
        if not found:
            raise InputError(f"{path} holds no profiler's file: none ends in {', '.join(_SUFFIXES)}")
        yield from found


def _agents_beside(path: Path) -> dict[str, Hardware]:
    name = path.name.removesuffix(".gz")
    lists = [
        path.with_name(name.removesuffix(suffix) + "agent_info.csv")
        for suffix in ("counter_collection.csv", "kernel_trace.csv")
        if name.endswith(suffix)
    ]
    info = FileInfo()
    for beside in lists or [path.with_name("sysinfo.csv")] * (name == "pmc_perf.csv"):
        if beside.is_file():
            list(read_dispatches(beside, info))
    return info.agents


def _one_device(found: set[Hardware], given: Hardware | None, notes: list[str]) -> Hardware | None:
    if len(found) > 1:
        names = ", ".join(sorted(device.name or device.arch for device in found))
        raise InputError(f"the files come from different GPUs ({names}): read each GPU's files apart")
    device = next(iter(found), None)
    if device and given and device.arch != given.arch:
        raise InputError(f"the counters come from {device.arch}, not from {given.arch}: leave out --arch")
    if given and not (device and device.units):
        notes.append(f"a whole card of {given.units} CUs or SMs is assumed, since the files do not say")
        return given
    return device


def summarise(
    paths: Sequence[Path], arch: str | None = None, decimal: DecimalMark | None = None
) -> CounterSummary:
    """Reads files, or folders of them. `arch` is an architecture or a card, for files that name none."""
    given = named(arch) if arch else None
    means_by_kernel: dict[LaunchKey, LaunchMeans] = defaultdict(LaunchMeans)
    # Files with the same counters hold different dispatches; other files hold the same ones again.
    passes: dict[frozenset[str], Counter[LaunchKey]] = defaultdict(Counter)
    tools: dict[str, None] = {}
    devices: set[Hardware] = set()
    notes: list[str] = []
    for path in {path.resolve(): path for path in _files(paths)}.values():
        info, seen = FileInfo(), _Seen()
        counts: Counter[LaunchKey] = Counter()
        names: set[str] = set()
        agents: set[str] = set()
        for dispatch in read_dispatches(path, info, decimal):
            launch = dispatch.launch
            key = LaunchKey(dispatch.kernel, launch.workgroups, launch.workgroup_size, launch.grid)
            means_by_kernel[key].add(dispatch)
            counts[key] += seen.is_new(dispatch)
            names.update(dispatch.counters)
            agents.add(dispatch.agent)
        if counts:
            passes[frozenset(names)].update(counts)
            tools[info.tool] = None
        elif not info.agents:
            raise InputError(f"{path}: it holds no dispatch: no kernel ran, or none passed the filter")
        known = info.agents or _agents_beside(path)
        devices |= {known[agent] for agent in agents if agent in known} or set(known.values())
        notes += [f"{path}: {note}" for note in info.notes]
    if NCU in tools and len(tools) > 1:
        raise InputError("the files come from both AMD's and NVIDIA's profilers: read them apart")
    dispatches = {key: max(1, *(counts[key] for counts in passes.values())) for key in means_by_kernel}
    device = _one_device(devices, given, notes)
    return CounterSummary(next(iter(tools), "rocprofv3"), device, dict(means_by_kernel), dispatches, notes)
