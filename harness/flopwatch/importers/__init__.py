"""Reads other tools' results as records. A file's kind is told from its content."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from flopwatch.core import runfile
from flopwatch.core.errors import InputError
from flopwatch.core.records import Record
from flopwatch.importers import (
    blas_bench,
    ckprofiler,
    google,
    hipkittens,
    nvbench,
    pytest_benchmark,
    table,
    tunableop,
)
from flopwatch.importers.entries import Entry, ImportFile, Options
from flopwatch.importers.recording import to_records
from flopwatch.importers.table_reader import open_text

__all__ = ["Options", "read"]

# Each has `NAME`, `recognises(document)` and `read(document, source)`.
_JSON_FORMATS = (pytest_benchmark, nvbench, google, hipkittens)
# Each has `kind_of(head)`, which gives its name or None, and `read(source)`.
_TEXT_FORMATS = (blas_bench, tunableop, ckprofiler)
_LARGEST_JSON = 256 << 20
_KNOWN = (
    "flopwatch reads run files, and the JSON of pytest-benchmark, Google Benchmark, nvbench and HipKittens"
)


def _load_json(source: ImportFile) -> Any:
    with open_text(source.path) as file:
        text = file.read(_LARGEST_JSON)
    if len(text) == _LARGEST_JSON:
        raise InputError(f"it is over {_LARGEST_JSON >> 20} MiB of JSON: split it")
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"it is not valid JSON at line {error.lineno}: {error.msg}") from error
    except (ValueError, RecursionError) as error:
        raise InputError("its JSON is nested too deeply, or holds an endless number") from error


def _entries(source: ImportFile, head: str) -> tuple[str, Iterator[Entry]]:
    for tool in _TEXT_FORMATS:
        if name := tool.kind_of(head):
            return name, tool.read(source)
    if not head.startswith("{") and not head.replace(" ", "").startswith(("[{", "[\n", "[]")):
        return table.NAME, table.read(source)
    document = _load_json(source)
    for kind in _JSON_FORMATS:
        if isinstance(document, dict) and kind.recognises(document):
            return kind.NAME, kind.read(document, source)
    raise InputError(f"it is JSON of no known kind: {_KNOWN}")


def read(path: Path, options: Options, reject: Callable[[int | None, str], None]) -> Iterator[Record]:
    """The file's records. A value that cannot be kept goes to `reject`, with its line and why.

    Raises `InputError` if the file as a whole cannot be read.
    """
    source = ImportFile(path, options, reject)
    with open_text(source.path) as file:
        first = file.readline(1000)
        is_run_file = first.startswith("{") and '"run file"' in first
        head = first if is_run_file else (first + file.read(1 << 20)).lstrip()
    if not head:
        raise InputError("it is empty")
    yield from runfile.read(path, reject) if is_run_file else to_records(*_entries(source, head), source)
