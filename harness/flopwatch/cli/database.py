"""Opens the database for a command, and first stores the run files that have not reached it."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from flopwatch.core import runfile
from flopwatch.core.console import warn
from flopwatch.core.errors import InputError
from flopwatch.core.paths import make_state_dir, state_dir

if TYPE_CHECKING:
    from flopwatch.store import Store


def database_url(db: str | None) -> str:
    return db or f"sqlite:///{state_dir() / 'flopwatch.db'}"


def _suffix(db: str | None) -> str:
    # A hash, since the URL may hold a password.
    return ".pending-" + (hashlib.sha256(db.encode()).hexdigest()[:12] if db else "default")


def mark_pending(run_file: Path, db: str | None) -> None:
    """Leaves a marker beside a run file, until that database has all of it."""
    run_file.with_suffix(_suffix(db)).touch()


def pending(db: str | None) -> list[Path]:
    return sorted((state_dir() / "runs").glob(f"*{_suffix(db)}"))


def _report(path: Path, line: int, reason: str) -> None:
    warn(f"{path}:{line}: {reason}")


def store_pending(store: "Store", db: str | None) -> None:
    """Stores them, and analyses what they touched."""
    touched: set[str] = set()
    for marker in pending(db):
        path = marker.with_suffix(".jsonl")
        if path.exists():
            if runfile.is_being_written(path):
                continue
            try:
                touched |= store.add(runfile.read(path, partial(_report, path))).series
            except InputError as error:
                warn(f"{path} is not stored: {error.message}")
                continue
        marker.unlink(missing_ok=True)
    if touched:
        from flopwatch.findings.review import review

        for finding in review(store, touched):
            if finding.state == "open":
                warn(f"new finding {finding.id}: {finding.headline}")


@contextmanager
def connect(db: str | None) -> Iterator["Store"]:
    from flopwatch.store import open_store

    if not db:
        make_state_dir()
    with open_store(database_url(db)) as store:
        store_pending(store, db)
        yield store
