"""Deletes the samples and logs of old runs. Their results, intervals, resources and counters stay."""

from datetime import datetime

from sqlalchemy import ColumnElement, Delete, Update, delete, func, select, update

from flopwatch.store import Store
from flopwatch.store.tables.results import attachments, builds, results, runs, samples


def prune(store: Store, before: datetime, *, traces: bool = False, dry_run: bool = False) -> dict[str, int]:
    """Counts the results' samples, the builds' logs and the attachments of runs that began before then."""
    old = select(results.c.id).where(results.c.started_at < before)
    logged = builds.c.log.is_not(None) & builds.c.run.in_(select(runs.c.id).where(runs.c.started_at < before))
    steps: dict[str, tuple[Delete | Update, ColumnElement[bool]]] = {
        "samples": (delete(samples), samples.c.result.in_(old)),
        "logs": (update(builds).values(log=None), logged),
        "attachments": (delete(attachments), attachments.c.result.in_(old)),
    }
    counts = dict.fromkeys(steps, 0)
    with store.write() as connection:
        for name, (change, condition) in steps.items():
            if traces or name != "attachments":
                query = select(func.count()).select_from(change.table).where(condition)
                counts[name] = connection.execute(query).scalar_one()
                if not dry_run:
                    connection.execute(change.where(condition))
    return counts


def compact(store: Store) -> None:
    """Gives a SQLite file's free pages back to the disk. PostgreSQL reuses its own by itself."""
    if store.engine.name == "sqlite":
        with store.read() as connection:
            cursor = connection.connection.cursor()
            cursor.execute("VACUUM")
            cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
