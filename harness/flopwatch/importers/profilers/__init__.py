"""Reads any profiler's file as a stream of dispatches. The format is told by content, not by name."""

import gzip
import io
import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from flopwatch.analysis.counters.dispatch import Dispatch, Source
from flopwatch.core.errors import InputError
from flopwatch.core.runfile import open_bytes
from flopwatch.core.text import encoding_of
from flopwatch.importers.profilers import amd_csv, ncu_csv, rocpd, rocprof_json
from flopwatch.importers.profilers.console import read_console
from flopwatch.importers.profilers.table import BadFile, Table, lines_of

_FORMATS = "rocprofv3's CSV, JSON or rocpd, rocprof-compute's pmc_perf.csv, rocprof's CSV, or ncu --csv"


def read_dispatches(path: Path, source: Source) -> Iterator[Dispatch]:
    """Fills in `source` as it goes. Raises `InputError`, naming the file, for one that it cannot read."""
    try:
        yield from _read(path, source)
    except BadFile as error:
        raise InputError(f"{path}: {error}", code="bad_file") from error
    except (EOFError, gzip.BadGzipFile, zlib.error, UnicodeError) as error:
        raise InputError(f"{path}: it is cut off or damaged ({error})", code="bad_file") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}", code="bad_file") from error


def _read(path: Path, source: Source) -> Iterator[Dispatch]:
    if not path.is_file() and path.exists():
        raise BadFile("it is not a plain file: save the profiler's output to one")
    with open_bytes(path) as file:
        start = file.read(4096)
        file.seek(0)
        if not start.strip():
            raise BadFile("it is empty: the profiler wrote nothing")
        if start.startswith(b"SQLite format 3\0"):
            yield from rocpd.read(path, source)
            return
        if start.startswith(b"NVR\0"):
            raise BadFile("it is Nsight Compute's own report: export it with ncu -i FILE --csv --page raw")
        with io.TextIOWrapper(file, encoding_of(start), "replace", newline="") as text:
            if rocprof_json.recognises(start):
                yield from rocprof_json.read(text, source)
            else:
                yield from _read_text(lines_of(text), source)


def _read_text(lines: Iterator[str], source: Source) -> Iterator[Dispatch]:
    """What the profiled program printed may come before the table."""
    said = ""
    for skipped, line in enumerate(lines):
        for reader in (ncu_csv, amd_csv):
            if reader.recognises(line):
                yield from reader.read(Table(chain([line], lines), skipped, source), source)
                return
        if len(said) < 1 << 16:
            said += line
    console = read_console(said)
    if console.result_files:
        raise BadFile(f"it is rocprofv3's console output: read {', '.join(console.result_files)} instead")
    if console.errors:
        raise BadFile(f"it holds no counters, for the profiler failed: {console.errors[0]}")
    raise BadFile(f"it is not a profiler's file: give {_FORMATS}")
