"""A backup is one SQLite file, whichever database it is of, and can be restored to either kind."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from sqlalchemy import (
    JSON,
    BigInteger,
    Connection,
    Engine,
    Integer,
    MetaData,
    Table,
    delete,
    func,
    insert,
    select,
    update,
)

from flopwatch.core.errors import InputError
from flopwatch.store import open_store
from flopwatch.store.engine import describe, explained, make_engine, writing
from flopwatch.store.schema_version import ensure_current, known_versions, migrate, stored_version
from flopwatch.store.tables import metadata
from flopwatch.store.tables.fleet import jobs, leases

# A new database already has a row in these.
_SEEDED = ("alembic_version", "reviews")


@contextmanager
def opened(url: str) -> Iterator[Engine]:
    """A database as it is: neither set up nor upgraded."""
    engine = make_engine(url)
    try:
        if engine.name == "sqlite" and not Path(engine.url.database or "").is_file():
            raise InputError(
                f"there is no database at {describe(engine.url)}: check --db", code="no_database"
            )
        with explained(engine.url):
            yield engine
    finally:
        engine.dispose()


def _version(engine: Engine) -> str:
    with engine.connect() as connection:
        version = stored_version(connection)
    if version is None:
        raise InputError(f"{describe(engine.url)} is not a flopwatch database", code="no_database")
    if version not in known_versions():
        ensure_current(engine, upgrade=False)  # Refuses it.
    return version


def _tables(sqlite: Connection) -> list[Table]:
    """Read from the file, since the tables that the code declares are only those of the newest schema."""
    found = MetaData()
    found.reflect(sqlite)
    for table in found.tables.values():
        for column in table.columns:
            kind = column.type.as_generic()
            column.type = (
                JSON(none_as_null=True)
                if isinstance(kind, JSON)
                else BigInteger()
                if isinstance(kind, Integer)
                else kind
            )
    return [table for table in found.sorted_tables if table.name != "alembic_version"]


def _copy(source: Connection, target: Connection, tables: list[Table]) -> None:
    for table in tables:
        target.execute(delete(table))
        batch = 1 if table.name == "attachments" else 1000
        for rows in source.execute(select(table).execution_options(yield_per=batch)).mappings().partitions():
            target.execute(insert(table), [dict(row) for row in rows])


def _copy_file(source: Engine, path: Path) -> None:
    with closing(source.raw_connection()) as raw, closing(sqlite3.connect(path)) as copy:
        assert raw.driver_connection is not None
        raw.driver_connection.backup(copy)
        copy.execute("PRAGMA journal_mode = DELETE")


def _count(connection: Connection) -> int:
    return int(connection.exec_driver_sql("SELECT count(*) FROM results").scalar_one())


def back_up(url: str, path: Path) -> int:
    """Takes a snapshot while others write. The file appears whole or not at all. Returns its results."""
    with opened(url) as source, tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as scratch:
        version, draft = _version(source), Path(scratch) / "backup.db"
        if source.name == "sqlite" and path.exists() and path.samefile(source.url.database or ""):
            raise InputError(f"{path} is the database itself: name another file")
        draft.touch(0o600)
        with opened(f"sqlite:///{draft}") as target:
            if source.name == "sqlite":
                _copy_file(source, draft)
            else:
                migrate(target, version)
                snapshot = source.connect().execution_options(isolation_level="REPEATABLE READ")
                with snapshot, writing(target) as written:
                    _copy(snapshot, written, _tables(written))
            with target.connect() as connection:
                count = _count(connection)
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    return count


def _settle(target: Connection) -> None:
    # The queue itself is not in a backup.
    target.execute(update(leases).where(leases.c.ending.is_(None)).values(ending="lost"))
    cancelled = {"state": "cancelled", "message": "the database was restored", "ended_at": datetime.now(UTC)}
    target.execute(update(jobs).where(jobs.c.ticket.is_not(None)).values(ticket=None, **cancelled))
    if target.dialect.name == "postgresql":
        for table in metadata.tables.values():
            if (column := table.autoincrement_column) is not None:
                sequence = func.pg_get_serial_sequence(table.name, column.name)
                target.execute(select(func.setval(sequence, func.coalesce(func.max(column), 0) + 1, False)))


def restore(path: Path, url: str) -> int:
    """Into an empty database only, and in one transaction. The file is not changed. Returns its results."""
    with tempfile.TemporaryDirectory(prefix="flopwatch-restore-") as scratch:
        draft = Path(scratch) / "backup.db"
        with opened(f"sqlite:///{path}") as original:
            _version(original)
            _copy_file(original, draft)
        with open_store(f"sqlite:///{draft}") as backup, backup.read() as source:
            if (fault := source.exec_driver_sql("PRAGMA quick_check(1)").scalar()) != "ok":
                raise InputError(f"{path} is damaged ({fault}): restore another backup")
            tables = _tables(source)
            with open_store(url) as store, store.write() as target:
                if any(target.execute(select(t).limit(1)).first() for t in tables if t.name not in _SEEDED):
                    raise InputError(
                        f"the database {describe(store.engine.url)} is not empty, and was not changed: "
                        "restore into a new one, with --db",
                        code="not_empty",
                    )
                _copy(source, target, tables)
                _settle(target)
                return _count(target)
