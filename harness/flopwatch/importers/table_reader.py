"""The one reader of text tables: CSV, TSV, Markdown and aligned columns, in any encoding, gzip or not.

It finds headers and splits rows. What the titles and cells mean is left to its callers.
"""

import csv
import gzip
import io
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from flopwatch.core.errors import InputError
from flopwatch.core.runfile import open_bytes
from flopwatch.core.text import SAMPLE_BYTES, encoding_of

# As pandas and tabulate print a table: two or more spaces between cells.
_ALIGNED = "  "
_DELIMITERS = (",", ";", "\t", "|", _ALIGNED)
_LONGEST_LINE = 8 << 20
_COMMENT = re.compile(r"\s*(#+ |```)")


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    """The file's text, with every line ending as a newline."""
    try:
        with open_bytes(path) as file:
            # `read1` gives what there is of a cut-off gzip file, where `read` fails.
            sample = file.read1(SAMPLE_BYTES)
            if sample.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
                raise InputError("it is a workbook or an archive: save the sheet as CSV")
            file.seek(0)
            yield io.TextIOWrapper(file, encoding_of(sample), errors="replace")
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError("its gzip data is cut off or damaged") from error


def read_lines(path: Path) -> Iterator[str]:
    with open_text(path) as file:
        while line := file.readline(_LONGEST_LINE):
            if len(line) == _LONGEST_LINE:
                raise InputError(f"it has a line of over {_LONGEST_LINE >> 20} MiB, so it is no table")
            # Files that were joined keep their byte-order marks.
            yield unicodedata.normalize("NFC", line.replace("\0", "").lstrip("\ufeff"))


def _rows(lines: Iterator[str], delimiter: str) -> Iterator[list[str]]:
    if delimiter == _ALIGNED:
        return (re.split(r"\s{2,}", line.strip()) for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != "\t")


def split(line: str, delimiter: str) -> list[str]:
    """One line's cells; none if it cannot be split."""
    try:
        return [cell.strip() for cell in next(_rows(iter([line]), delimiter), [])]
    except csv.Error:
        return []


class _Lines:
    """A file's lines, counted. Those that `is_text` takes, and comments, come out empty."""

    def __init__(self, path: Path, is_text: Callable[[str], bool]) -> None:
        self.number, self.last, self.heading = 0, "\n", ""
        self.stream = self._stream(path, is_text)

    def _stream(self, path: Path, is_text: Callable[[str], bool]) -> Iterator[str]:
        for self.number, self.last in enumerate(read_lines(path), start=1):
            if is_text(self.last):
                yield "\n"
            elif _COMMENT.match(self.last):
                self.heading = self.last.strip("#` \n") or self.heading
                yield "\n"
            else:
                yield self.last


class TextTable:
    """A header and the rows under it. `line` is that of the row last read; `heading` the text above."""

    def __init__(
        self, titles: list[str], delimiter: str, lines: _Lines, is_header: Callable[[list[str]], bool]
    ) -> None:
        self.titles, self.delimiter, self.line, self.heading = titles, delimiter, lines.number, lines.heading
        self.following: TextTable | None = None
        self._lines, self._is_header = lines, is_header
        self._places = {title.lower(): place for place, title in reversed(list(enumerate(titles)))}
        self._width = max(place for place, title in enumerate(titles) if title) + 1

    @property
    def ends_in_mid_line(self) -> bool:
        """Whether the line last read has no end, so that its last cell may be cut short."""
        last = self._lines.last
        return not last.endswith("\n") and not (last.endswith('"') and last.count('"') % 2 == 0)

    def column(self, *titles: str) -> int | None:
        """The place of the first of these that the header has, in any letter case."""
        return next((self._places[title.lower()] for title in titles if title.lower() in self._places), None)

    def required(self, *titles: str) -> int:
        place = self.column(*titles)
        if place is None:
            raise InputError(f"it has no column {titles[0]}")
        return place

    def _fault(self, row: list[str], least: int | None) -> str | None:
        counts = f"the row has {len(row)} cells and the header {self._width}"
        if any(row[len(self.titles) :]):
            return f"{counts}: quote a cell's delimiters"
        if len(row) >= self._width:
            cut = self.ends_in_mid_line and self._lines.last.count('"') % 2
            return "a quote is not closed: the file seems cut off" if cut else None
        if self._lines.number > self.line:
            return f"a quote is not closed, so lines up to {self._lines.number} are not read"
        if self.ends_in_mid_line:
            return f"{counts}: the file seems cut off"
        return counts if self.delimiter == _ALIGNED or len(row) < (least or self._width) else None

    def rows(self, reject: Callable[[int, str], None], least: int | None = None) -> Iterator[list[str]]:
        """Each row up to the next header, as wide as the titles, with its cells stripped of spaces.

        A row may leave out its last cells if it has at `least` so many. Any other goes to `reject`.
        """
        lines, width = self._lines, len(self.titles)
        reader = _rows(lines.stream, self.delimiter)
        while True:
            self.line = lines.number + 1
            try:
                row = list(map(str.strip, next(reader)))
            except StopIteration:
                return
            except csv.Error as error:
                reject(self.line, f"the row cannot be read ({error}): check its quotes")
                continue
            if not any(cell[:1].isdigit() for cell in row):
                if not "".join(row).strip("-:=+ \x1a"):
                    continue
                self.following = _table_at(lines, self._is_header)
                if self.following:
                    return
                if self.delimiter == _ALIGNED and len(row) == 1:
                    continue
            if self.delimiter == _ALIGNED and len(row) == width + 1 and row[0].isdecimal():
                del row[0]  # pandas' index has no title.
            if fault := self._fault(row, least):
                reject(self.line, fault)
            else:
                yield row if len(row) == width else (row + [""] * width)[:width]


def _table_at(lines: _Lines, is_header: Callable[[list[str]], bool]) -> TextTable | None:
    """The table whose header is the line last read. Any other line may be the next table's heading."""
    for delimiter in _DELIMITERS:
        if delimiter in lines.last and any(titles := split(lines.last, delimiter)) and is_header(titles):
            return TextTable(titles, delimiter, lines, is_header)
    lines.heading = lines.last.strip(',;|":\t \n')[:200] or lines.heading
    return None


def read_tables(
    path: Path, is_header: Callable[[list[str]], bool], is_text: Callable[[str], bool] = lambda line: False
) -> Iterator[TextTable]:
    """A table for each header in the file, whose rows are to be read before the next is asked for.

    What comes before the first header is passed over. `is_text` sees every line in turn, and says whether
    it is no part of a table, as a log's messages are not.
    """
    lines = _Lines(path, is_text)
    table = next(filter(None, (_table_at(lines, is_header) for line in lines.stream if line.strip())), None)
    while table:
        yield table
        table = table.following
