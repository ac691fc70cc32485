"""A CSV table, read a row at a time, whose columns are found by name."""

import csv
import math
from collections.abc import Iterator
from decimal import Decimal
from typing import IO

from flopwatch.analysis.counters.dispatch import Source

_LONGEST_LINE = 8 << 20


class BadFile(Exception):
    """What is wrong with a file. The caller adds its name."""


def lines_of(text: IO[str]) -> Iterator[str]:
    while line := text.readline(_LONGEST_LINE):
        if len(line) == _LONGEST_LINE:
            raise BadFile(f"it has a line of over {_LONGEST_LINE >> 20} MiB, so it is not a profiler's table")
        yield line


def whole(text: str) -> int:
    """Exactly, though it be past 2^53, or written as `8.1097E+14` or with a fraction."""
    try:
        value = int(text)
    except ValueError:
        if not math.isfinite(float(text)):
            raise
        value = int(Decimal(text)) if abs(float(text)) >= 1 else 0
    if not 0 <= value < 1 << 64:
        raise ValueError(f"{text} is out of range")
    return value


class Table:
    """`skipped` lines came before the header."""

    def __init__(self, lines: Iterator[str], skipped: int, source: Source) -> None:
        self._skipped, self._source, self._last = skipped, source, "\n"
        self._reader = csv.reader(self._watch(lines), strict=True)
        self.header = [name.strip() for name in next(self._rows(), [])]
        self._places = {name.lower(): place for place, name in reversed(list(enumerate(self.header)))}

    def _watch(self, lines: Iterator[str]) -> Iterator[str]:
        for self._last in lines:
            # Nsight Compute's own messages can come between its rows.
            yield "\n" if self._last.startswith("==") else self._last

    @property
    def ends_in_mid_line(self) -> bool:
        return not self._last.endswith(("\n", "\r"))

    def column(self, *names: str) -> int | None:
        return next((self._places[name.lower()] for name in names if name.lower() in self._places), None)

    def required(self, *names: str) -> int:
        place = self.column(*names)
        if place is None:
            raise BadFile(f"it has no column {names[0]}")
        return place

    def bad_row(self, problem: object) -> BadFile:
        line = self._skipped + self._reader.line_num
        if self.ends_in_mid_line:
            return BadFile(f"it is cut off at line {line}: profile again, or delete that line")
        return BadFile(f"line {line}: {str(problem)[:200]}")

    def _rows(self) -> Iterator[list[str]]:
        try:
            yield from self._reader
        except csv.Error as error:
            raise self.bad_row(error) from error

    def rows(self, least: int | None = None) -> Iterator[list[str]]:
        """Each has all the header's cells, or at `least` so many. A repeated header is passed over."""
        most = len(self.header)
        least = least or most
        for row in self._rows():
            if not least <= len(row) <= most:
                if "".join(row).strip():
                    raise self.bad_row(f"it has {len(row)} cells, and the header has {most}")
            elif row != self.header and any(row):
                yield row
        if self.ends_in_mid_line and not self._last.endswith('"'):
            self._source.notes.append("its last line has no end, so its last value may be cut short")
