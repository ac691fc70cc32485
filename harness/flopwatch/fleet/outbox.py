"""Sends run files to a server. A marker beside a file keeps it waiting until the server has all of it."""

import gzip
import hashlib
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from flopwatch.client import Client
from flopwatch.core import runfile
from flopwatch.core.errors import FlopwatchError
from flopwatch.core.limits import MIB
from flopwatch.core.paths import state_dir
from flopwatch.core.records import Record
from flopwatch.fleet import calls
from flopwatch.schemas.fleet import Rejection, Uploaded

T = TypeVar("T")

PART_BYTES = 8 * MIB
PAUSES_S = (1.0, 3.0)


def _suffix(server: str) -> str:
    address = server.rstrip("/").removesuffix("/api/v1")
    return ".unsent-" + hashlib.sha256(address.encode()).hexdigest()[:12]


def mark(run_file: Path, server: str) -> None:
    run_file.with_suffix(_suffix(server)).touch()


def unmark(run_file: Path, server: str) -> None:
    # If the marker cannot be removed the file is sent again, which does no harm.
    with suppress(OSError):
        run_file.with_suffix(_suffix(server)).unlink()


def waiting(server: str) -> list[Path]:
    """The files that are marked for the server and no longer being written, oldest first."""
    markers = sorted((state_dir() / "runs").glob(f"*{_suffix(server)}"))
    files = [marker.with_suffix(".jsonl") for marker in markers]
    return [file for file in files if file.exists() and not runfile.is_being_written(file)]


def persist(call: Callable[[], T]) -> T:
    """Tries again over a few seconds, which is enough for a server's restart."""
    for pause_s in PAUSES_S:
        try:
            return call()
        except FlopwatchError as error:
            if not calls.is_transient(error):
                raise
        time.sleep(pause_s)
    return call()


def _parts(records: Iterable[Record]) -> Iterator[bytes]:
    part = bytearray()
    for line in map(runfile.encode, records):
        if part and len(part) + len(line) > PART_BYTES:
            yield gzip.compress(runfile.HEADER + part, 3)
            part.clear()
        part += line
    if part:
        yield gzip.compress(runfile.HEADER + part, 3)


def send(client: Client, run_file: Path, hold_s: float = 0) -> Uploaded:
    """Sends a file of any size, in parts. Sending it again, whole or in part, stores nothing twice."""
    total = Uploaded()

    def reject(line: int, reason: str) -> None:
        total.rejected.append(Rejection(line=line, reason=reason))

    for part in _parts(runfile.read(run_file, reject)):
        answer = persist(lambda: calls.upload(client, part, hold_s))  # noqa: B023
        total.imported += answer.imported
        total.duplicates += answer.duplicates
        total.findings += answer.findings
        # The server counts the lines of a part, which are not the file's.
        total.rejected += [Rejection(line=None, reason=each.reason) for each in answer.rejected]
    return total
