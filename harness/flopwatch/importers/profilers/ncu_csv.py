"""`ncu --csv`: its details page (a row for each metric) and its raw page (a column for each)."""

import math
import re
from collections.abc import Iterator
from functools import lru_cache

from flopwatch.analysis.counters.dispatch import NCU, Dispatch, Launch, Source
from flopwatch.analysis.counters.hardware import Hardware, of_spec
from flopwatch.analysis.counters.nvidia import DURATION
from flopwatch.hardware.devices import find_spec
from flopwatch.importers.profilers.table import Table, whole

_NUMBER = re.compile(r"-?(\d+|\d{1,3}(,\d{3})+)(\.\d+)?([eE][-+]?\d+)?")
_OTHER_LOCALE = re.compile(r"-?\d+(\.\d{3})*,\d+|-?\d{1,3}(\.\d{3}){2,}")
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


def recognises(line: str) -> bool:
    return line.replace('"', "").startswith("ID,Process ID,")


@lru_cache(256)
def _scale(unit: str) -> float:
    """To ns for a time, and otherwise to bytes, hertz and things a second."""
    what, _, per = unit.partition("/")
    if what in _TIMES_NS:
        return _TIMES_NS[what]
    scale = _PREFIXES.get(what[:1], 1) if what[1:] in ("byte", "hz") else 1
    return scale * 1e9 / _TIMES_NS[per] if per in _TIMES_NS else scale


def _value(text: str, unit: str) -> float | None:
    """None for what is no number, such as `n/a` or a policy's name."""
    if _NUMBER.fullmatch(text):
        return float(text.replace(",", "")) * _scale(unit)
    if _OTHER_LOCALE.fullmatch(text):
        raise ValueError(f"'{text}' is written in another locale: export again with LC_ALL=C")
    return None


def _size(cell: str) -> int | None:
    sizes = re.findall(r"\d{1,10}", cell)
    return math.prod(map(int, sizes[:3])) if sizes else None


def _cell(table: Table, row: list[str], name: str) -> str:
    place = table.column(name)
    return row[place] if place is not None and place < len(row) else ""


def _dispatch(table: Table, row: list[str], counters: dict[str, float], source: Source) -> Dispatch:
    def first(*names: str) -> int | None:
        return next((round(counters[name]) for name in names if 0 <= counters.get(name, -1) < 1e18), None)

    agent = _cell(table, row, "Device")
    if agent not in source.agents:
        product = _cell(table, row, "device__attribute_display_name")
        spec, capability = find_spec(product), _cell(table, row, "CC").replace(".", "")
        if spec or capability:
            source.agents[agent] = of_spec(spec) if spec else Hardware(f"sm_{capability}", product or None)
    launch = Launch(
        _size(_cell(table, row, "Grid Size")) or first("launch__grid_size", "Grid Size"),
        _size(_cell(table, row, "Block Size")) or first("launch__block_size", "Block Size"),
        first("launch__shared_mem_per_block_static", "Static Shared Memory Per Block"),
        reported_vgprs=first("launch__registers_per_thread", "Registers Per Thread"),
    )
    kernel, process = row[table.required("Kernel Name")], row[1]
    return Dispatch(kernel, whole(row[0]), process, agent, first(DURATION, "Duration"), launch, counters)


def _details(table: Table, source: Source) -> Iterator[Dispatch]:
    name, unit, value = (table.required(f"Metric {part}") for part in ("Name", "Unit", "Value"))
    least = max(name, unit, value, table.required("Kernel Name")) + 1
    first: list[str] = []
    counters: dict[str, float] = {}
    units: dict[str, str] = {}
    for row in table.rows(least):
        if row[:2] != first[:2]:
            if first:
                yield _dispatch(table, first, counters, source)
            first, counters, units = row, {}, {}
        number = _value(row[value], row[unit])
        if number is not None and not row[name].startswith(_NOT_MEASURED):
            # Two sections have a "Memory Throughput": a share, and then a rate.
            repeated = units.setdefault(row[name], row[unit]) != row[unit]
            counters[f"{row[name]} (rate)" if repeated else row[name]] = number
    if first:
        yield _dispatch(table, first, counters, source)


def _raw(table: Table, source: Source) -> Iterator[Dispatch]:
    metrics = [(at, name) for at, name in enumerate(table.header) if "__" in name]
    metrics = [(at, name) for at, name in metrics if not name.startswith(_NOT_MEASURED)]
    units = [""] * len(table.header)
    for row in table.rows():
        if not row[0]:
            units = row
            continue
        values = ((name, _value(row[at], units[at])) for at, name in metrics)
        yield _dispatch(table, row, {name: value for name, value in values if value is not None}, source)


def read(table: Table, source: Source) -> Iterator[Dispatch]:
    source.tool = NCU
    try:
        yield from (_raw if table.column("Metric Name") is None else _details)(table, source)
    except ValueError as error:
        raise table.bad_row(error) from error
