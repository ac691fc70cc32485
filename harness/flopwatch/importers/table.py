"""A plain table with a row for each result, as a script or a spreadsheet saves it."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import IO, get_args

from flopwatch.core.errors import InputError
from flopwatch.core.records import Shape, Status
from flopwatch.importers import cells, columns
from flopwatch.importers.columns import RATES, SIZES, SPEEDS, TIMES
from flopwatch.importers.entries import BadValue, Entry, Source, Timing

NAME = "table"

_BLANKS = {"", "-", "--", "\u2013", "\u2014", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"}
_LONGEST_LINE = 1 << 20
_TITLE_LINES = 50
_REMEMBERED_ROWS = 10_000
_TRUTHS = dict.fromkeys(("1", "true", "yes", "y"), True) | dict.fromkeys(("0", "false", "no", "n"), False)
_CHECKS = dict.fromkeys(("ok", "pass", "passed", "success", "correct"), True)
_CHECKS |= dict.fromkeys(("wrong", "fail", "failed", "incorrect", "mismatch"), False)


@dataclass(frozen=True)
class _Header:
    line: int
    delimiter: str
    titles: list[str]
    places: dict[str, int]
    library: str | None


def _lines(file: IO[str]) -> Iterator[str]:
    while line := file.readline(_LONGEST_LINE):
        if len(line) == _LONGEST_LINE:
            raise InputError("it has a line of over a million characters, so it is no table")
        yield line.replace("\0", "")


def _find_header(source: Source) -> _Header:
    nearest: list[str] = []
    with source.open() as file:
        for number, line in enumerate(islice(_lines(file), _TITLE_LINES), start=1):
            for delimiter in ",;\t|":
                titles = next(csv.reader([line[:50_000]], delimiter=delimiter, skipinitialspace=True), [])
                known = [found.column for found in map(columns.meaning, titles) if found]
                if len(set(known)) > 1 and any(name in RATES or name in TIMES for name in known):
                    return _Header(
                        number, delimiter, titles, *columns.places_of(titles, source.options.baseline)
                    )
                nearest = max(nearest, known, key=len)
    found = f"its header has {', '.join(nearest)} and no speed" if len(nearest) > 1 else "it has no header"
    raise InputError(
        f"it is of no kind that flopwatch reads, and as a table {found}. A table needs columns such as "
        "variant, m, n, k, and one of tflops, gflops, gbps, time_s, time_ms or time_us"
    )


def _clean(cell: str) -> str:
    cell = cell.strip().strip("\ufeff\u200b\x1a")
    # Two ways to keep a spreadsheet from reading a cell as a number or a formula.
    cell = cell[2:-1] if re.fullmatch(r'=".*"', cell) else re.sub(r"^'(?=[=+@-]|\w+$)", "", cell)
    return "" if cell.lower() in _BLANKS else cell


def _rows(source: Source, header: _Header) -> Iterator[tuple[int, dict[str, str] | str]]:
    """Each row's first line, and its known cells that are filled, or else what is wrong with it."""
    last_line = ""

    def lines(file: IO[str]) -> Iterator[str]:
        nonlocal last_line
        for last_line in islice(_lines(file), header.line, None):  # noqa: UP028
            yield last_line

    width = max(index for index, title in enumerate(header.titles) if title.strip()) + 1
    first = next(iter(header.places.values()))
    with source.open() as file:
        reader = csv.reader(
            lines(file), delimiter=header.delimiter, skipinitialspace=header.delimiter != "\t"
        )
        while True:
            line = header.line + reader.line_num + 1
            try:
                row = next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                yield line, f"the row cannot be read ({error}): check its quotes"
                continue
            if not "".join(row).strip(" \t-:=\x1a") or row[0].lstrip().startswith(("# ", "```")):
                continue
            if "".join(row[len(header.titles) :]).strip():
                yield (
                    line,
                    f"the row has {len(row)} cells and the header {width}: quote a cell's delimiters",
                )
            elif len(row) < width and any("\n" in cell for cell in row):
                yield (
                    line,
                    f"a quote is not closed, so lines up to {header.line + reader.line_num} are not read",
                )
            elif len(row) < width and not last_line.endswith("\n"):
                yield line, f"the row has {len(row)} cells and the header {width}: the file seems cut off"
            elif len(row) <= first or columns.key(row[first]) != columns.key(header.titles[first]):
                found = {
                    name: _clean(row[place]) for name, place in header.places.items() if place < len(row)
                }
                found |= {name: columns.without_unit(found[name], name) for name in found.keys() & SPEEDS}
                yield line, {name: cell for name, cell in found.items() if cell}


def _habits(source: Source, header: _Header) -> cells.Habits:
    survey, line = cells.Survey(), header.line
    for line, row in _rows(source, header):
        if isinstance(row, dict):
            survey.see_date(line, row.get("committed_at", ""))
            for name in SPEEDS:
                if name in row:
                    survey.see_number(line, row[name], header.delimiter)
    if line == header.line:
        raise InputError("it has a header and no rows")
    return survey.settle(source.options.decimal, source.options.date_order, header.delimiter)


def _timing(row: dict[str, str], side: str, unit: str, habits: cells.Habits) -> Timing:
    timing = Timing()
    for name, factor in TIMES.items():
        if side + name in row:
            timing.time_s = habits.number(row[side + name], side + name) * factor
    for name, (its_unit, factor) in RATES.items():
        if side + name in row and its_unit == unit:
            timing.rate = habits.number(row[side + name], side + name) * factor
    return timing


def _truth(row: dict[str, str], name: str, words: dict[str, bool]) -> bool:
    if row[name].lower() not in words:
        raise BadValue(f"{name} is '{row[name][:40]}', and should be true or false")
    return words[row[name].lower()]


def _shape(row: dict[str, str], op: str) -> Shape:
    shape: Shape = cells.shape_or_label(row["shape"], op) if "shape" in row else {}
    shape |= {name: cells.size(row[name], name) for name in SIZES if name in row}
    if "causal" in row:
        shape["causal"] = _truth(row, "causal", _TRUTHS)
    return shape


def _status(row: dict[str, str]) -> str:
    """A row whose check failed is `wrong`, and so has no speed."""
    status = row.get("status", "ok").lower().replace(" ", "_")
    if status in _CHECKS:
        passed = _CHECKS[status] and ("correct" not in row or _truth(row, "correct", _TRUTHS | _CHECKS))
        return "ok" if passed else "wrong"
    if status not in get_args(Status):
        raise BadValue(f"the status '{status[:40]}' is none of {', '.join(get_args(Status))}")
    return status


def _commit(text: str | None) -> str | None:
    if text and not cells.is_sha(text):
        cause = ": a spreadsheet made a number of it" if re.fullmatch(r"[\d.,]+E\+\d+", text) else ""
        raise BadValue(f"the commit '{text[:70]}' is not a SHA{cause}")
    return text and text.lower()


def _entry(line: int, row: dict[str, str], habits: cells.Habits, header: _Header, source: Source) -> Entry:
    options = source.options
    if re.fullmatch(r"(?i)((cuda|hip|gpu)[: ]?)?\d?", row.get("device", "-")):
        if not options.device:
            raise BadValue(f"the device '{row['device']}' names no model: give one, as in --device MI325X")
        row["device"] = options.device
    for name in ("commit", "device", "variant", "op"):
        if name in header.places and name not in row and not getattr(options, name):
            raise BadValue(f"its {name} is empty: fill it in, or give --{name}")
    status = _status(row)
    unit = "GB/s" if "gbps" in row and not row.keys() & {"tflops", "gflops"} else "TFLOP/s"
    op = (row.get("op") or options.op or "gemm").lower()
    entry = Entry(
        line,
        row.get("variant") or options.variant or "kernel",
        op,
        _shape(row, op) or options.shape or {},
        _timing(row, "", unit, habits) if status == "ok" else Timing(),
        unit,
        commit=_commit(row.get("commit")),
        committed_at=habits.moment(row["committed_at"], "the date") if "committed_at" in row else None,
    )
    vars(entry).update(
        {name: row.get(name) for name in ("device", "dtype", "out_dtype", "layout", "reason", "branch")},
        status=status,
    )
    if entry.op == "gemm" and "case" not in entry.shape and not entry.shape.keys() >= {"m", "n", "k"}:
        raise BadValue("a GEMM needs m, n and k, or a shape; for another operation, give --op")
    if status == "ok" and entry.timing == Timing():
        raise BadValue("it has no speed")
    try:
        if re.fullmatch(r"[\d.,]+", row.get("baseline", "")):
            raise BadValue("its column holds a number: give it a unit, as in baseline_tflops")
        if (baseline := _timing(row, "baseline_", unit, habits)) != Timing():
            entry.baselines[header.library or row.get("baseline") or options.baseline or "baseline"] = (
                baseline
            )
    except BadValue as error:
        source.reject(line, f"only the baseline is left out: {error}")
    return entry


def read(source: Source) -> Iterator[Entry]:
    header = _find_header(source)
    habits = _habits(source, header)
    unread = [t.strip() for i, t in enumerate(header.titles) if t.strip() and i not in header.places.values()]
    if unread:
        source.options.note(f"{source.path.name}: columns that are not read: {', '.join(unread)[:500]}")
    # Only a column that is not read can make two rows look alike that are not.
    seen: dict[str, int] | None = {} if unread else None
    for line, row in _rows(source, header):
        if isinstance(row, str):
            source.reject(line, row)
            continue
        if seen is not None and len(seen) < _REMEMBERED_ROWS:
            twin = seen.setdefault(repr([pair for pair in row.items() if pair[0] not in SPEEDS]), line)
            if twin != line:
                seen = None
                source.options.note(
                    f"{source.path.name}: lines {twin} and {line} are read as one variant, measured twice. "
                    "If they are not, put what differs in the variant's name or in `shape`"
                )
        with source.entry(line):
            yield _entry(line, row, habits, header, source)
