"""Tables of projects, commits and refs."""

from sqlalchemy import Column, ForeignKey, Index, Integer, Table, UniqueConstraint

from flopwatch.store.tables.base import Json, Moment, Serial, Str, metadata

projects = Table(
    "projects",
    metadata,
    Column("name", Str, primary_key=True),
    Column("main_branch", Str),
    Column("forge_url", Str),
    Column("seen_at", Moment, nullable=False),
)

# `position` is the commit's place in the main branch's history, from 0, or null if it is not in it.
# It shifts when older commits arrive, so nothing else may store it.
# `claims` names the branches on which the commit was swept: see `flopwatch.store.ancestry`.
commits = Table(
    "commits",
    metadata,
    Column("seq", Serial, primary_key=True),
    Column("project", Str, ForeignKey("projects.name"), nullable=False),
    Column("sha", Str, nullable=False),
    Column("parents", Json),
    Column("committed_at", Moment),
    Column("author", Str),
    Column("subject", Str),
    Column("seen_at", Moment, nullable=False),
    Column("claims", Json, nullable=False),
    Column("position", Integer),
    UniqueConstraint("sha", "project"),
    Index(None, "project", "position"),
)

refs = Table(
    "refs",
    metadata,
    Column("project", Str, ForeignKey("projects.name"), primary_key=True),
    Column("name", Str, primary_key=True),
    Column("sha", Str, nullable=False),
    Column("seen_at", Moment, nullable=False),
    Column("host", Str),
)
