"""Which series new results have touched. It imports no analysis, which a dirty tree's run has no use for."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from flopwatch.analysis.scope import Scope
from flopwatch.store.queries.paging import AnyRow
from flopwatch.store.rows import chunks
from flopwatch.store.tables.history import commits
from flopwatch.store.tables.results import results, runs, series

# A series is read back to this many points before the oldest new one.
CONTEXT = 60
_MOST_POINTS = 20_000
_SCOPE = ("project", "backend", "device", "protocol", "origin")


@dataclass
class Touched:
    """Series to analyse together, and the position of the oldest commit at which one changed."""

    scope: Scope
    series: dict[str, AnyRow]
    oldest: int


def positions_of(connection: Connection, project: str, shas: Iterable[str]) -> dict[str, int]:
    """Of those that are in the main branch's history."""
    found = {}
    for chunk in chunks(set(shas)):
        query = select(commits.c.sha, commits.c.project, commits.c.position).where(commits.c.sha.in_(chunk))
        for sha, owner, position in connection.execute(query):
            if owner == project and position is not None:
                found[sha] = position
    return found


def _oldest_new(connection: Connection, after: int, through: int) -> dict[str, int | None]:
    """For each series with such results, the oldest position among them; None if none is in the history."""
    oldest: dict[str, int | None] = {}
    query = select(results.c.series, results.c.commit, results.c.tracked, runs.c.project).join(runs)
    for start in range(after, through, _MOST_POINTS):
        numbered = results.c.seq.between(start + 1, min(start + _MOST_POINTS, through))
        rows = connection.execute(query.where(numbered)).all()
        shas = {row.commit for row in rows if row.commit}
        positions = {name: positions_of(connection, name, shas) for name in {row.project for row in rows}}
        for key, commit, tracked, project in rows:
            places = (oldest.get(key), positions[project].get(commit) if tracked else None)
            oldest[key] = min((place for place in places if place is not None), default=None)
    return oldest


def touched(connection: Connection, after: int, through: int, named: Collection[str]) -> list[Touched]:
    """By the results numbered in (`after`, `through`]. A `named` series with none is read whole.

    A scope's series are dealt into batches, which bound the memory and the time of one transaction.
    """
    oldest: dict[str, int | None] = dict.fromkeys(named, 0)
    oldest |= _oldest_new(connection, after, through)
    places = {key: place for key, place in oldest.items() if place is not None}
    scopes: dict[Scope, list[AnyRow]] = defaultdict(list)
    for ids in chunks(places):
        for row in connection.execute(select(series).where(series.c.id.in_(ids))):
            scopes[Scope(*(getattr(row, name) for name in _SCOPE))].append(row)
    batches = []
    for scope, rows in scopes.items():
        start = min(places[row.id] for row in rows)
        since = select(func.count()).where(commits.c.project == scope.project, commits.c.position >= start)
        size = _MOST_POINTS // (CONTEXT + (connection.scalar(since) or 0)) + 1
        for batch in chunks(sorted(rows, key=lambda row: (row.variant, row.id)), size):
            batches.append(Touched(scope, {row.id: row for row in batch}, start))
    return batches
