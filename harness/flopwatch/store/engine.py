"""Turns a URL into an engine, and a database's failure into one line that holds no password."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_json
from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from flopwatch.core.errors import EnvironmentFailure, InputError, first_line

_EXAMPLES = "write sqlite:///path/to/file.db or postgresql://user:password@host/database"
_BUSY_TIMEOUT_S = 60
_WRITE_LOCK = int.from_bytes(b"flopwatc")


def _parse(text: str) -> URL:
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise InputError(f"the database URL is not valid: {_EXAMPLES}", code="bad_database_url") from None
    kind = url.drivername.partition("+")[0]
    if kind in ("postgres", "postgresql"):
        if "@" in f"{url.host}{url.database}":
            raise InputError("the database URL has a second @: write it as %40", code="bad_database_url")
        return url.set(drivername="postgresql+psycopg")
    if kind != "sqlite":
        raise InputError(f"'{kind}' databases are not supported: {_EXAMPLES}", code="bad_database_url")
    if url.host or url.username or url.database in (None, "", ":memory:"):
        raise InputError(f"the SQLite URL names no file: {_EXAMPLES}", code="bad_database_url")
    return url.set(drivername="sqlite", database=str(Path(url.database or "").expanduser()))


def describe(url: URL) -> str:
    """The database, for a message: without user, password or options."""
    if url.drivername == "sqlite":
        return str(url.database)
    return f"postgresql://{url.host or ''}{f':{url.port}' if url.port else ''}/{url.database or ''}"


def _prepare_sqlite(connection: sqlite3.Connection, _: object) -> None:
    # The driver's own transactions leave out reads and schema changes; `_begin_sqlite` covers them.
    connection.isolation_level = None
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute("PRAGMA cache_size = -16000")  # KiB; the usual 2 MB is less than one sweep touches.


def _prepare_postgres(connection: Any, _: object) -> None:
    # The default cost is a spinning disk's: it would scan all the runs rather than look up a page's hundred.
    connection.execute("SET random_page_cost = 1.1; SET jit = off")
    connection.commit()


def _begin_sqlite(connection: Connection) -> None:
    # A reader that turns writer is refused at once, whatever the timeout, so a writer says so first.
    writes = connection.get_execution_options().get("flopwatch_writes")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")


def _to_json(value: object) -> str:
    try:
        return to_json(value, inf_nan_mode="null").decode()
    except PydanticSerializationError:  # Half a surrogate pair, as in a file name that is not UTF-8.
        return json.dumps(value, ensure_ascii=False).encode(errors="replace").decode()


def make_engine(text: str) -> Engine:
    url = _parse(text)
    options: dict[str, Any] = {
        "json_serializer": _to_json,
        "json_deserializer": from_json,
        "hide_parameters": True,
        "pool_size": 10,
        "pool_use_lifo": True,
        "max_overflow": 40,
    }
    if url.drivername != "sqlite":
        defaults = {"connect_timeout": "10", "client_encoding": "utf8"}
        engine = create_engine(url.set(query={**defaults, **url.query}), pool_pre_ping=True, **options)
        event.listen(engine, "connect", _prepare_postgres)
        return engine
    folder = Path(url.database or "").parent
    if not folder.is_dir():
        raise InputError(f"the database's folder {folder} does not exist: create it", code="bad_database_url")
    engine = create_engine(url, connect_args={"timeout": _BUSY_TIMEOUT_S}, **options)
    event.listen(engine, "connect", _prepare_sqlite)
    event.listen(engine, "begin", _begin_sqlite)
    return engine


@contextmanager
def writing(engine: Engine) -> Iterator[Connection]:
    """A transaction that no other writer overlaps. Readers are not held up."""
    with engine.connect().execution_options(flopwatch_writes=True) as connection, connection.begin():
        if engine.name == "postgresql":
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})")
        yield connection


@contextmanager
def explained(url: URL) -> Iterator[None]:
    try:
        yield
    except (DBAPIError, sqlite3.Error) as error:
        cause = first_line(getattr(error, "orig", error))
        for secret in (url.password, url.query.get("password")):
            if isinstance(secret, str) and secret:
                cause = cause.replace(secret, "***")
        if cause == "database is locked":
            advice = "Another program is writing to it: try again when that has ended"
        elif url.drivername == "sqlite":
            advice = "Check that it is a flopwatch database, in a writable folder with free space"
        else:
            advice = "Check the URL, and that the server is running"
        raise EnvironmentFailure(
            f"cannot use the database {describe(url)}: {cause}. {advice}", code="database"
        ) from error
