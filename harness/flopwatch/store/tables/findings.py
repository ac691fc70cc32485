"""Findings, and how far analysis has come."""

from sqlalchemy import BigInteger, Boolean, Column, ForeignKey, Index, Integer, Table

from flopwatch.store.tables.base import Json, Moment, Serial, Str, metadata

# `summary` is what a list shows, and `detail` the rest. Other columns repeat them, to search by.
# `last` is the newest commit that it names: where it ended, else where it was first seen.
findings = Table(
    "findings",
    metadata,
    Column("seq", Serial, primary_key=True),
    Column("id", Str, nullable=False, unique=True),
    Column("project", Str, ForeignKey("projects.name"), nullable=False),
    Column("device", Str),
    Column("kind", Str, nullable=False),
    Column("state", Str, nullable=False, index=True),
    Column("last", Str, nullable=False),
    Column("found_at", Moment, nullable=False),
    Column("announced", Boolean, nullable=False),
    Column("summary", Json, nullable=False),
    Column("detail", Json, nullable=False),
    Index(None, "project", "last"),
)

# `result` is the series' first with the change.
finding_series = Table(
    "finding_series",
    metadata,
    Column("finding", Str, ForeignKey("findings.id"), primary_key=True),
    Column("series", Str, primary_key=True, index=True),
    Column("result", Str),
)

# One row: the results numbered up to `through` have been analysed.
reviews = Table(
    "reviews",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("through", BigInteger, nullable=False),
)


# Series whose history changed with no new result, as by a retraction. Analysis deletes what it has read.
stale_series = Table(
    "stale_series",
    metadata,
    Column("seq", Serial, primary_key=True),
    Column("series", Str, nullable=False),
    sqlite_autoincrement=True,
)
