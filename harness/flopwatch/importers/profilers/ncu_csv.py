"""`ncu --csv`: its details page (a row for each metric) and its raw page (a column for each)."""

import math
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from operator import itemgetter

from flopwatch.analysis.counters.dispatch import NCU, Dispatch, FileInfo, LaunchConfig
from flopwatch.analysis.counters.hardware import Hardware, of_spec
from flopwatch.analysis.counters.nvidia import DURATION
from flopwatch.hardware.devices import find_spec
from flopwatch.importers.profilers.numbers import NumberParser, whole
from flopwatch.importers.table_reader import TextTable

_NUMBER = re.compile(r"-?\d[\d.,\s'\u2019]*([eE][-+]?\d+)?")
# Units of which there are no fractions, unless the metric is a mean or a rate.
_COUNTED = {"byte", "ns", "nsecond", "cycle", "inst", "sector", "request", "warp", "thread"}
_TIMES_NS = {
    "ns": 1,
    "us": 1e3,
    "ms": 1e6,
    "s": 1e9,
    "nsecond": 1,
    "usecond": 1e3,
    "msecond": 1e6,
    "second": 1e9,
}
_PREFIXES = {"K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15}
# These describe the device and the profiler, and are hundreds.
_NOT_MEASURED = ("device__attribute", "profiler__", "numa__", "nvlink__", "c2clink__", "breakdown:", "group:")


def recognises(titles: list[str]) -> bool:
    return {"id", "process id"} <= set(map(str.lower, titles))


def least_cells(table: TextTable) -> int | None:
    """The details page leaves out the columns of rules, in rows that have none."""
    if table.column("Metric Name") is None:
        return None
    return max(map(table.required, ("Metric Name", "Metric Unit", "Metric Value", "Kernel Name"))) + 1


@lru_cache(256)
def _scale(unit: str) -> float:
    """To ns for a time, and otherwise to bytes, hertz and things a second."""
    what, _, per = unit.partition("/")
    if what in _TIMES_NS:
        return _TIMES_NS[what]
    scale = _PREFIXES.get(what[:1], 1) if what[1:] in ("byte", "hz") else 1
    return scale * 1e9 / _TIMES_NS[per] if per in _TIMES_NS else scale


def _value(text: str, name: str, unit: str, line: int, numbers: NumberParser) -> float | None:
    """None for what is no number, such as `n/a` or a policy's name."""
    if not _NUMBER.fullmatch(text):
        return None
    is_count = unit in _COUNTED and (name.endswith(".sum") or name in ("Duration", "Elapsed Cycles"))
    try:
        return numbers.parse(text, line, is_count=is_count) * _scale(unit)
    except ValueError:
        return None


def _sizes(cell: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d{1,10}", cell)[:3]))


def _cell(table: TextTable, row: list[str], name: str) -> str:
    place = table.column(name)
    return "" if place is None else row[place]


def _dispatch(table: TextTable, row: list[str], counters: dict[str, float], info: FileInfo) -> Dispatch:
    def first(*names: str) -> int | None:
        return next((round(counters[name]) for name in names if 0 <= counters.get(name, -1) < 1e18), None)

    agent = _cell(table, row, "Device")
    if agent not in info.agents:
        product = _cell(table, row, "device__attribute_display_name")
        spec, capability = find_spec(product), re.sub(r"\D", "", _cell(table, row, "CC")).ljust(2, "0")
        if spec or capability != "00":
            info.agents[agent] = of_spec(spec) if spec else Hardware(f"sm_{capability}", product or None)
    grid, block = _sizes(_cell(table, row, "Grid Size")), _sizes(_cell(table, row, "Block Size"))
    launch = LaunchConfig(
        math.prod(grid) if grid else first("launch__grid_size", "Grid Size"),
        math.prod(block) if block else first("launch__block_size", "Block Size"),
        first("launch__shared_mem_per_block_static", "Static Shared Memory Per Block"),
        reported_vgprs=first("launch__registers_per_thread", "Registers Per Thread"),
        grid=grid or None,
    )
    kernel, number, process = (row[table.required(name)] for name in ("Kernel Name", "ID", "Process ID"))
    return Dispatch(kernel, whole(number), process, agent, first(DURATION, "Duration"), launch, counters)


def _details(
    table: TextTable, rows: Iterator[list[str]], numbers: NumberParser, info: FileInfo
) -> Iterator[Dispatch]:
    name, unit, value = (table.required(f"Metric {part}") for part in ("Name", "Unit", "Value"))
    for _, its_rows in groupby(rows, itemgetter(table.required("ID"), table.required("Process ID"))):
        counters: dict[str, float] = {}
        units: dict[str, str] = {}
        for row in its_rows:
            if row[name].startswith(_NOT_MEASURED):
                continue
            number = _value(row[value], row[name], row[unit], table.line, numbers)
            if number is not None:
                # Two sections have a "Memory Throughput": a share, and then a rate.
                repeated = units.setdefault(row[name], row[unit]) != row[unit]
                counters[f"{row[name]} (rate)" if repeated else row[name]] = number
        yield _dispatch(table, row, counters, info)


def _raw(
    table: TextTable, rows: Iterator[list[str]], numbers: NumberParser, info: FileInfo
) -> Iterator[Dispatch]:
    metrics = [(at, name) for at, name in enumerate(table.titles) if "__" in name]
    metrics = [(at, name) for at, name in metrics if not name.startswith(_NOT_MEASURED)]
    units, number = [""] * len(table.titles), table.required("ID")
    for row in rows:
        if not row[number]:
            units = row
            continue
        values = ((name, _value(row[at], name, units[at], table.line, numbers)) for at, name in metrics)
        yield _dispatch(table, row, {name: value for name, value in values if value is not None}, info)


def read(
    table: TextTable, rows: Iterator[list[str]], numbers: NumberParser, info: FileInfo
) -> Iterator[Dispatch]:
    info.tool = NCU
    return (_raw if table.column("Metric Name") is None else _details)(table, rows, numbers, info)
