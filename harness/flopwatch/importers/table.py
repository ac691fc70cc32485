"""Tables with a row for each result: plain ones, and those of tools, which a `TableFormat` describes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from flopwatch.core.errors import InputError
from flopwatch.core.formatting import format_value
from flopwatch.core.records import Shape
from flopwatch.importers import aiter, cells, columns, cutlass, wide_table
from flopwatch.importers.columns import RATES, SIZES, SPEEDS, TIMES, TableFormat, key
from flopwatch.importers.entries import Entry, ImportFile, Options
from flopwatch.importers.rows import PlainRow, to_entries
from flopwatch.importers.table_reader import TextTable, read_tables

NAME = "table"

_PLAIN = TableFormat(recognises=lambda keys: True, has_short_rows=True)
_TOOLS = (cutlass.FORMAT, aiter.FORMAT)
# Only some values of these are read, such as `failed` and `gfx942`, so others may tell rows apart.
_PARTLY_READ = ("check", "matches", "arch", "cu_num")


@dataclass(frozen=True)
class _Header:
    """Where a table's plain columns and settings are. `library` is the baseline that its titles name."""

    places: dict[str, int]
    settings: dict[str, int]
    library: str | None
    unread: list[str]


@lru_cache(64)
def _header(titles: tuple[str, ...], form: TableFormat, baseline: str | None) -> _Header:
    keys = [key(title) for title in titles]
    described = {key(title) for title in (*form.columns, *form.settings)}
    others = ["" if key(t) in described or re.fullmatch(form.ignored, key(t)) else t for t in titles]
    places, library = columns.places_of(others, baseline)
    read = {place for name, place in places.items() if name not in _PARTLY_READ}
    places |= {name: keys.index(key(title)) for title, name in form.columns.items() if key(title) in keys}
    settings = {title: keys.index(key(title)) for title in form.settings if key(title) in keys}
    return _Header(places, settings, library, [t for at, t in enumerate(others) if t and at not in read])


def plain_rows(table: TextTable, form: TableFormat, source: ImportFile) -> Iterator[PlainRow]:
    header = _header(tuple(table.titles), form, source.options.baseline)
    keys, speeds = [key(title) for title in table.titles], header.places.keys() & SPEEDS
    chosen = {key(title or "") for title in (*source.options.shape_columns, source.options.variant_column)}
    listed = [title for title in header.unread if key(title) not in chosen and not _is_partly_read(title)]
    if form is _PLAIN and listed:
        source.note(f"columns that are not read: {', '.join(listed)[:500]}")
    for row in table.rows(source.reject, least=1 if form.has_short_rows else None):
        found = {name: cells.clean(row[place]) for name, place in header.places.items()}
        found |= {name: columns.without_unit(found[name], name) for name in speeds}
        found |= {"baseline": header.library} if header.library else {}
        for name, place in header.settings.items():
            value = format_value(cells.shape_value(cells.clean(row[place])))
            found[f"setting.{name}"] = "" if value.lower() == form.settings[name] else value
        if form is not _PLAIN:
            found |= form.derive(dict(zip(reversed(keys), reversed(row), strict=True)), source.options)
        by_title = dict(zip(table.titles, row, strict=True))
        yield PlainRow(table.line, found, by_title, header.unread, table.delimiter)


def _is_partly_read(title: str) -> bool:
    found = columns.meaning(title)
    return found is not None and found.column in _PARTLY_READ


def _known(titles: list[str]) -> list[str]:
    return list(dict.fromkeys(found.column for found in map(columns.meaning, titles) if found))


def _format_of(titles: list[str]) -> TableFormat | None:
    keys, known = set(map(key, titles)), _known(titles)
    is_plain = len(known) > 1 and any(name in RATES or name in TIMES for name in known)
    return next((form for form in _TOOLS if form.recognises(keys)), _PLAIN if is_plain else None)


def _why_no_table(nearest: list[str], options: Options) -> str:
    known = _known(nearest)
    unknown = [title for title in nearest if title and not columns.meaning(title)]
    found = f"its header has {', '.join(known)} and no speed" if known else "it has no header"
    if known and unknown and not options.unit:
        return (
            f"as a table, {found}. If {', '.join(unknown)[:200]} hold{'s' * (len(unknown) == 1)} speeds, "
            "give their unit, as in --unit tflops"
        )
    return (
        f"it is of no kind that flopwatch reads, and as a table {found}. A table needs columns such as "
        "variant, m, n, k, and one of tflops, gflops, gbps, time_s, time_ms or time_us"
    )


def _sizes_in(heading: str) -> Shape:
    """The sizes of a heading that is nothing else, such as `N=4096, K=4096`."""
    sizes = cells.shape(heading) if "=" in heading else {}
    return (
        sizes if all(name in SIZES and type(size) is int and size > 0 for name, size in sizes.items()) else {}
    )


def _rows(source: ImportFile) -> Iterator[PlainRow]:
    nearest: list[str] = []

    def is_header(titles: list[str]) -> bool:
        nonlocal nearest
        nearest = max(nearest, titles, key=lambda each: len(_known(each)))
        return _format_of(titles) is not None or wide_table.recognises(titles, source.options)

    table = None
    for table in read_tables(source.path, is_header):
        form, sizes = _format_of(table.titles), _sizes_in(table.heading)
        for row in plain_rows(table, form, source) if form else wide_table.plain_rows(table, source):
            row.given = sizes
            # Tables under different headings may have the same rows, of different things.
            if "heading" not in row.columns:
                row.columns["heading"] = table.heading
                row.unread = [*row.unread, "heading"] if table.heading else row.unread
            yield row
    if table is None:
        raise InputError(_why_no_table(nearest, source.options))


def read(source: ImportFile) -> Iterator[Entry]:
    return to_entries(_rows, source)
