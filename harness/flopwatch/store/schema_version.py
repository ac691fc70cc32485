"""Checks a database's schema version, and brings it up to date."""

import sqlite3
import time
from contextlib import closing

from sqlalchemy import Connection, Engine

from flopwatch.core.errors import EnvironmentFailure
from flopwatch.core.paths import bundled
from flopwatch.store.engine import describe, writing

_HAS_VERSION = {
    "sqlite": "SELECT name FROM sqlite_master WHERE name = 'alembic_version'",
    "postgresql": "SELECT to_regclass('alembic_version')",
}


def known_versions() -> list[str]:
    """Oldest first. They are read from the files' names, since importing Alembic is slow."""
    return sorted(path.name[:4] for path in (bundled("migrations") / "versions").glob("[0-9]*_*.py"))


def stored_version(connection: Connection) -> str | None:
    if connection.exec_driver_sql(_HAS_VERSION[connection.dialect.name]).scalar() is None:
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def ensure_current(engine: Engine, *, upgrade: bool) -> None:
    """Sets up an empty database and upgrades an old SQLite one; an old PostgreSQL one if `upgrade`."""
    with engine.connect() as connection:
        version = stored_version(connection)
    known = known_versions()
    if version is not None and version not in known:
        raise EnvironmentFailure(
            f"the database {describe(engine.url)} has schema {version}, and this flopwatch knows up to "
            f"{known[-1]}: upgrade flopwatch. The database was not changed",
            code="newer_schema",
        )
    if engine.name == "sqlite":
        _use_write_ahead_log(engine)
    if version == known[-1]:
        return
    if version is not None and engine.name != "sqlite" and not upgrade:
        raise EnvironmentFailure(
            f"the database {describe(engine.url)} has schema {version}, and this flopwatch needs "
            f"{known[-1]}: run `flopwatch db upgrade`",
            code="older_schema",
        )
    migrate(engine)


def _use_write_ahead_log(engine: Engine) -> None:
    # Of two processes that switch a new file at once, one is refused without SQLite's own waiting.
    deadline = time.monotonic() + 10
    with closing(engine.raw_connection()) as connection:
        while True:
            try:
                connection.cursor().execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.02)


def migrate(engine: Engine, version: str = "head") -> None:
    """All steps are one transaction, so a failure leaves the database as it was."""
    from alembic import command
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", str(bundled("migrations")).replace("%", "%%"))
    with writing(engine) as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, version)
