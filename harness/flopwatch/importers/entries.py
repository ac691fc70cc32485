"""What an importer reads from, and what it finds."""

import gzip
import io
import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import IO, Literal

from flopwatch.core import runfile
from flopwatch.core.errors import InputError
from flopwatch.core.records import Commit, Shape, Status
from flopwatch.core.text import SAMPLE_BYTES, encoding_of


@dataclass(frozen=True)
class Options:
    """Each supplies what a file lacks. `find_commit` gives all that is known of a SHA or a prefix.

    `note` hears of what a user should check, though nothing is rejected.
    """

    project: str
    commit: str | None = None
    date: datetime | None = None
    branch: str | None = None
    device: str | None = None
    variant: str | None = None
    op: str | None = None
    dtype: str | None = None
    shape: Shape | None = None
    baseline: str | None = None
    forge_url: str | None = None
    decimal: Literal["point", "comma"] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    find_commit: Callable[[str], Commit] = lambda sha: Commit(sha=sha)
    note: Callable[[str], None] = lambda text: None


@dataclass
class Timing:
    """A time, a rate in the entry's unit, or both."""

    time_s: float | None = None
    rate: float | None = None


@dataclass
class Entry:
    """One result as a file gives it. The first of `baselines` is the main one."""

    line: int | None
    variant: str
    op: str
    shape: Shape
    timing: Timing
    unit: str = "TFLOP/s"
    flops: float | None = None
    bytes: float | None = None
    samples_s: list[float] = field(default_factory=list)
    baselines: dict[str, Timing] = field(default_factory=dict)
    status: Status = "ok"
    reason: str | None = None
    dtype: str | None = None
    out_dtype: str | None = None
    layout: str | None = None
    device: str | None = None
    backend: str | None = None
    commit: str | None = None
    committed_at: datetime | None = None
    measured_at: datetime | None = None
    branch: str | None = None
    dirty: bool = False
    host: str | None = None
    environment: dict[str, str] = field(default_factory=dict)


class BadValue(ValueError):
    """Costs one entry, where an `InputError` costs the file."""


def positive(value: object, name: str) -> float:
    try:
        number = float(value) if isinstance(value, str | float) or type(value) is int else math.nan
    except (ValueError, OverflowError):
        number = math.nan
    if not 0 < number < math.inf:
        raise BadValue(f"{name} is {str(value)[:40]!r}, and should be a number above 0")
    return number


@dataclass(frozen=True)
class Source:
    path: Path
    options: Options
    reject: Callable[[int | None, str], None]

    @contextmanager
    def open(self) -> Iterator[IO[str]]:
        """The text, in whichever encoding it was saved, with every line ending as a newline."""
        try:
            with runfile.open_bytes(self.path) as file:
                # `read1` gives what there is of a cut-off gzip file, where `read` fails.
                sample = file.read1(SAMPLE_BYTES)
                if sample.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
                    raise InputError("it is a workbook or an archive: save the sheet as CSV")
                file.seek(0)
                yield io.TextIOWrapper(file, encoding_of(sample), errors="replace")
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError("its gzip data is cut off or damaged") from error

    @contextmanager
    def entry(self, line: int | None, name: object = None) -> Iterator[None]:
        """Rejects one entry if reading it fails. A JSON document may have any type at any key."""
        where = "" if name is None else f"{str(name)[:80]}: "
        try:
            yield
        except BadValue as error:
            self.reject(line, f"{where}{error}")
        except KeyError as error:
            self.reject(line, f"{where}it has no {error}")
        except (TypeError, AttributeError, IndexError, ValueError, OverflowError) as error:
            self.reject(
                line, f"{where}a value is not of the kind that this format has there ({str(error)[:80]})"
            )

    def line_finder(self) -> Callable[[str], int | None]:
        """For JSON, whose parser keeps no lines: finds the line of each string in turn, reading on."""
        with self.open() as file:
            text = file.read()
        offset, line = 0, 1

        def find(name: str) -> int | None:
            nonlocal offset, line
            found = text.find(f'"{name}"', offset, offset + (1 << 22))
            if found < 0:
                return None
            line += text.count("\n", offset, found)
            offset = found + 1
            return line

        return find
