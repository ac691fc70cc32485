"""Reads any profiler's file as a stream of dispatches. The format is told by content, not by name."""

from collections.abc import Iterator
from pathlib import Path

from flopwatch.analysis.counters.dispatch import NCU, Dispatch, FileInfo
from flopwatch.core.errors import InputError
from flopwatch.core.runfile import open_bytes
from flopwatch.importers.cells import DecimalMark
from flopwatch.importers.profilers import amd_csv, ncu_csv, rocpd, rocprof_json
from flopwatch.importers.profilers.console import read_console
from flopwatch.importers.profilers.numbers import NumberParser, NumberSurveyor
from flopwatch.importers.table_reader import TextTable, open_text, read_tables

_FORMATS = "rocprofv3's CSV, JSON or rocpd, rocprof-compute's pmc_perf.csv, rocprof's CSV, or ncu --csv"
_HEAD = 1 << 16


def read_dispatches(path: Path, info: FileInfo, decimal: DecimalMark | None = None) -> Iterator[Dispatch]:
    """Fills in `info` as it goes. Raises `InputError`, naming the file, for one that it cannot read."""
    try:
        yield from _read(path, info, decimal)
    except InputError as error:
        raise InputError(f"{path}: {error.message}", code="bad_file") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}", code="bad_file") from error


def _read(path: Path, info: FileInfo, decimal: DecimalMark | None) -> Iterator[Dispatch]:
    if not path.is_file() and path.exists():
        raise InputError("it is not a plain file: save the profiler's output to one")
    with open_text(path) as text, open_bytes(path) as file:
        head, magic = text.read(_HEAD), file.read(16)
    if not head.strip():
        raise InputError("it is empty: the profiler wrote nothing")
    if magic.startswith(b"NVR\0"):
        raise InputError("it is Nsight Compute's own report: export it with ncu -i FILE --csv --page raw")
    if magic == b"SQLite format 3\0":
        yield from rocpd.read(path, info)
    elif rocprof_json.recognises(head):
        with open_text(path) as text:
            yield from rocprof_json.read(text, info)
    else:
        table = None
        numbers = NumberParser(lambda: decimal or _decimal_mark(path))
        for table in _tables(path):
            yield from _dispatches(table, numbers, info)
        if table is None:
            raise InputError(_why_no_table(head))


def _tables(path: Path) -> Iterator[TextTable]:
    return read_tables(
        path,
        lambda titles: ncu_csv.recognises(titles) or amd_csv.recognises(titles),
        # Nsight Compute's own messages can come between its rows.
        lambda line: line.startswith("=="),
    )


def _dispatches(table: TextTable, numbers: NumberParser, info: FileInfo) -> Iterator[Dispatch]:
    def refuse(line: int, problem: str) -> None:
        if table.ends_in_mid_line:
            raise InputError(f"it is cut off at line {line}: profile again, or delete that line")
        raise InputError(f"line {line}: {problem[:200]}")

    reader = ncu_csv if ncu_csv.recognises(table.titles) else amd_csv
    try:
        yield from reader.read(table, table.rows(refuse, reader.least_cells(table)), numbers, info)
    except ValueError as error:
        refuse(table.line, f"a cell is not the number that it should be: {error}")
    if table.ends_in_mid_line:
        info.notes.append("its last line has no end, so its last value may be cut short")


def _decimal_mark(path: Path) -> DecimalMark:
    surveyor, info, delimiter = NumberSurveyor(), FileInfo(), ","
    for table in _tables(path):
        delimiter = table.delimiter
        for _ in _dispatches(table, surveyor, info):
            pass
    # Nsight Compute itself writes thousands, and never three decimals.
    if info.tool == NCU and delimiter == "," and not surveyor.survey.marks:
        return "point"
    return surveyor.survey.decimal_mark(delimiter)


def _why_no_table(text: str) -> str:
    console = read_console(text)
    if console.result_files:
        return f"it is rocprofv3's console output: read {', '.join(console.result_files)} instead"
    if console.errors:
        return f"it holds no counters, for the profiler failed: {console.errors[0]}"
    return f"it is not a profiler's file: give {_FORMATS}"
