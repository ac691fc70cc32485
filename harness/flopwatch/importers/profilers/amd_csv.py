"""AMD's tables: long (a row for each counter), wide (a column for each), kernel traces, and GPU lists."""

import math
import re
from collections.abc import Iterator
from functools import lru_cache

from flopwatch.analysis.counters.dispatch import Dispatch, FileInfo, LaunchConfig
from flopwatch.analysis.counters.hardware import of_agent
from flopwatch.importers.profilers.numbers import NumberParser, whole
from flopwatch.importers.table_reader import TextTable

_SIGNS = {"kernel_name", "kernelname", "agent_type", "gpu_arch"}
# A wide table's columns that are not counters. Merged passes repeat some, numbered.
_NOT_A_COUNTER = re.compile(
    r"(index|kind|guid|(dispatch|gpu|agent|queue|stream|thread|process|kernel|correlation)[_-]id|kernel_?name"
    r"|queue[_-]index|pid|tid|grd|wgr|lds|scr|(arch_|accum_)?[vs]gpr(_count)?|fbar|sig|obj|wave_size|xcc_index"
    r"|(grid|workgroup)_size(_[xyz])?|lds_(per_workgroup|block_size)|scratch_(per_workitem|size)"
    r"|(private|group)_segment_size|(start|end)_timestamp|(dispatch|begin|end|complete|duration)ns|)([_.]\d+)?",
    re.IGNORECASE,
)
_RESOURCES = (
    ("LDS_Block_Size", "LDS_Per_Workgroup", "Group_Segment_Size", "lds"),
    ("Scratch_Size", "Scratch_Per_Workitem", "Private_Segment_Size", "scr"),
    ("VGPR_Count", "Arch_VGPR", "vgpr"),
    ("Accum_VGPR_Count", "Accum_VGPR"),
)


def recognises(titles: list[str]) -> bool:
    return not _SIGNS.isdisjoint(map(str.lower, titles))


def least_cells(table: TextTable) -> int | None:
    return None


@lru_cache(1024)
def _launch(grid: tuple[str, ...], workgroup: tuple[str, ...], resources: tuple[str, ...]) -> LaunchConfig:
    # A grid is given in work-items.
    items, size = (math.prod(map(whole, cells)) if cells and all(cells) else 0 for cells in (grid, workgroup))
    workgroups = -(-items // size) if items and size else None
    return LaunchConfig(workgroups, size or None, *(whole(cell) if cell else None for cell in resources))


class _Columns:
    def __init__(self, table: TextTable) -> None:
        self.table = table
        self.kernel = table.required("Kernel_Name", "KernelName")
        self.number = table.column("Dispatch_Id", "Index", "Correlation_Id")
        self.process = table.column("Process_Id", "pid", "GUID")
        self.agent = table.column("Agent_Id", "GPU_ID", "gpu-id")
        self.start = table.column("Start_Timestamp", "BeginNs")
        self.end = table.column("End_Timestamp", "EndNs")
        self.queued = table.column("DispatchNs")
        self.grid, self.workgroup = self._sizes("Grid_Size", "grd"), self._sizes("Workgroup_Size", "wgr")
        self.resources = [table.column(*names) for names in _RESOURCES]

    def _sizes(self, name: str, legacy: str) -> list[int]:
        place = self.table.column(name, legacy)
        places = [self.table.column(f"{name}_{axis}") for axis in "XYZ"] if place is None else [place]
        return [place for place in places if place is not None]

    def _duration_ns(self, row: list[str]) -> int | None:
        if self.start is None or self.end is None or not row[self.start] or not row[self.end]:
            return None
        start, end = whole(row[self.start]), whole(row[self.end])
        if end < start and self.table.ends_in_mid_line:
            raise ValueError("it ends before it starts")
        # With counters on, rocprof's timestamps can be another dispatch's.
        early = self.queued is not None and start < whole(row[self.queued])
        return None if early or end <= start else end - start

    def dispatch(self, row: list[str], place: int) -> Dispatch:
        return Dispatch(
            row[self.kernel],
            place if self.number is None else whole(row[self.number]),
            "" if self.process is None else row[self.process],
            "" if self.agent is None else row[self.agent].removeprefix("Agent "),
            self._duration_ns(row),
            _launch(
                tuple([row[at] for at in self.grid]),
                tuple([row[at] for at in self.workgroup]),
                tuple(["" if at is None else row[at] for at in self.resources]),
            ),
        )


def _long(table: TextTable, rows: Iterator[list[str]], numbers: NumberParser) -> Iterator[Dispatch]:
    columns = _Columns(table)
    name, value = table.required("Counter_Name"), table.required("Counter_Value")
    places = (columns.number, columns.process, columns.agent, columns.start, columns.end, columns.kernel)
    identity = [place for place in places if place is not None]
    dispatch, its_key = None, None
    for place, row in enumerate(rows):
        key = [row[at] for at in identity]
        if dispatch is None or key != its_key:
            if dispatch:
                yield dispatch
            dispatch, its_key = columns.dispatch(row, place), key
        # Rows of one counter in one dispatch are its instances.
        count = numbers.parse(row[value], table.line)
        dispatch.counters[row[name]] = dispatch.counters.get(row[name], 0.0) + count
    if dispatch:
        yield dispatch


def _wide(table: TextTable, rows: Iterator[list[str]], numbers: NumberParser) -> Iterator[Dispatch]:
    columns = _Columns(table)
    counters = [(at, name) for at, name in enumerate(table.titles) if not _NOT_A_COUNTER.fullmatch(name)]
    for place, row in enumerate(rows):
        dispatch = columns.dispatch(row, place)
        dispatch.counters = {name: numbers.parse(row[at], table.line) for at, name in counters if row[at]}
        yield dispatch


def _agents(table: TextTable, rows: Iterator[list[str]], info: FileInfo) -> None:
    """rocprofv3's agent_info.csv, or rocprof-compute's sysinfo.csv."""
    kind, node = table.column("Agent_Type"), table.column("Logical_Node_Id", "Node_Id")
    arch = table.required("gpu_arch", "Name")
    figures = [
        table.column(*names)
        for names in (
            ("Device_Id", "gpu_chip_id"),
            ("Cu_Count", "cu_per_gpu"),
            ("Num_Xcc", "num_xcd"),
            ("Max_Engine_Clk_Fcompute", "max_sclk"),
        )
    ]
    for row in rows:
        if kind is None or row[kind] == "GPU":
            values = [whole(row[at]) if at is not None and row[at] else 0 for at in figures]
            info.agents["" if node is None else row[node]] = of_agent(row[arch], *values)


def read(
    table: TextTable, rows: Iterator[list[str]], numbers: NumberParser, info: FileInfo
) -> Iterator[Dispatch]:
    if table.column("Kernel_Name", "KernelName") is None:
        _agents(table, rows, info)
        return
    if table.column("KernelName") is not None:
        info.tool = "rocprof"
    elif table.column("LDS_Per_Workgroup") is not None:
        info.tool = "rocprof-compute"
    yield from (_wide if table.column("Counter_Name") is None else _long)(table, rows, numbers)
