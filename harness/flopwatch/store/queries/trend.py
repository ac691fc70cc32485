"""The trend of many series over commits, and each series' course over the newest of them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, and_, select

from flopwatch.analysis import trend as rules
from flopwatch.analysis.trend import SPEEDS, Speeds, TrendStep
from flopwatch.core.errors import NotFound
from flopwatch.core.formatting import short_sha
from flopwatch.core.records import FAILURES
from flopwatch.schemas import Page
from flopwatch.schemas.trend import SeriesTrend, TrendPoint
from flopwatch.store import commit_speeds as packed
from flopwatch.store.queries.commits import branch_commits, one_project, resolve
from flopwatch.store.queries.filters import Filters
from flopwatch.store.queries.paging import AnyRow, Paging, bad_cursor, cursor, cut
from flopwatch.store.queries.results import load, of_latest, retired
from flopwatch.store.rows import chunks
from flopwatch.store.tables.history import commits
from flopwatch.store.tables.results import results, runs, series
from flopwatch.store.tables.trend import commit_speeds

# The digests of a commit's rows, one for each device. An empty one stands for a row that is out of date.
Digests = frozenset[str]

_READ_AHEAD = 50
_NOTHING: Speeds = np.empty(0, SPEEDS)
_SEARCHED = ("variant", "device", "op", "dtype", "shape_text", "protocol")


def _swept(
    connection: Connection, project: str, device: str | None, branch: str | None
) -> list[tuple[int, str, Digests]]:
    """The branch's commits that have results, oldest first, each with its place in the branch."""
    row, shas = commit_speeds.c, branch_commits(connection, project, branch)
    query = select(row.commit, row.digest, commits.c.position).where(row.project == project)
    query = query.join(commits, and_(commits.c.project == row.project, commits.c.sha == row.commit))
    places = None if shas is None else {sha: index for index, sha in enumerate(shas)}
    found = defaultdict(list)
    for sha, digest, position in connection.execute(
        query if device is None else query.where(row.device == device)
    ).all():
        if (place := position if places is None else places.get(sha)) is not None:
            found[place, sha].append(digest or "")
    return [(*key, frozenset(found[key])) for key in sorted(found)]


def _joined(devices: Iterable[Speeds], keys: NDArray[np.uint64] | None = None) -> Speeds:
    speeds = np.concatenate([_NOTHING, *devices])
    kept: Speeds = speeds if keys is None else speeds[np.isin(speeds["key"], keys, assume_unique=True)]
    return kept


@lru_cache(maxsize=32)
def _remembered(filters: Filters) -> dict[tuple[Digests, Digests], TrendStep]:
    """The steps last worked out for these filters. They are keyed by content, so none is ever stale."""
    return {}


def _steps(
    connection: Connection, filters: Filters, swept: Sequence[tuple[int, str, Digests]]
) -> list[tuple[int, str, TrendStep]]:
    """A commit at which none of the series has a speed is passed over."""
    project, known = filters.project or "", _remembered(filters)
    if len(known) > 4 * len(swept) + 10_000:
        known.clear()

    @cache
    def keys() -> NDArray[np.uint64] | None:
        if filters == Filters(filters.project, filters.device):
            return None
        return rules.series_keys(connection.scalars(select(series.c.id).where(*filters.on_series())))

    steps: list[tuple[int, str, TrendStep]] = []
    loaded: dict[str, dict[str, Speeds]] = {}
    before, before_digests = None, Digests()
    for index, (place, sha, digests) in enumerate(swept):
        step = known.get((before_digests, digests))
        if step is None:
            if sha not in loaded or (before and before not in loaded):
                ahead = [each for _, each, _ in swept[index : index + _READ_AHEAD]]
                loaded = packed.load(connection, project, filters.device, [*ahead, *filter(None, [before])])
            old, new = loaded.get(before or "", {}), loaded[sha]
            digests = frozenset(new)
            step = rules.step(_joined(old.values(), keys()), _joined(new.values(), keys()))
            known[frozenset(old), digests] = step
        if step.series:
            steps.append((place, sha, step))
            before, before_digests = sha, digests
    return steps


def _end(connection: Connection, project: str, at: str, branch: str | None) -> int:
    """The place in the branch of a revision, or of a run's commit."""
    commit = resolve(
        connection, connection.scalar(select(runs.c.commit).where(runs.c.id == at)) or at, project
    )
    shas = branch_commits(connection, project, branch)
    place = commit.position if shas is None else shas.index(commit.sha) if commit.sha in shas else None
    if place is None:
        raise NotFound(f"{short_sha(commit.sha)} is not in {branch or 'the main branch'}: name its branch")
    return place


def trend(
    connection: Connection,
    filters: Filters,
    paging: Paging,
    *,
    branch: str | None = None,
    at: str | None = None,
) -> Page[TrendPoint]:
    """Newest first, from `at` back. The cursor names a commit, since places shift."""
    project = one_project(connection, filters.project)
    if filters.status not in (None, "ok"):
        return Page(items=[], next=None)
    filters = replace(filters, project=project, device=filters.device or None, status=None)
    steps = _steps(connection, filters, _swept(connection, project, filters.device, branch))
    if at:
        end = _end(connection, project, at, branch)
        steps = [each for each in steps if each[0] <= end]
    if key := paging.key(str):
        shas = [sha for _, sha, _ in steps]
        if key[0] not in shas:
            raise bad_cursor()
        steps = steps[: shas.index(key[0])]
    indices = np.cumprod([step.change or 1.0 for _, _, step in steps])[-paging.limit :]
    page = steps[-paging.limit :]
    about = select(commits.c.sha, commits.c.project, commits.c.subject, commits.c.committed_at)
    told = {
        sha: {"subject": subject, "committed_at": committed_at}
        for shas in chunks(sha for _, sha, _ in page)
        for sha, owner, subject, committed_at in connection.execute(about.where(commits.c.sha.in_(shas)))
        if owner == project
    }
    items = [
        TrendPoint.model_validate(
            step._asdict() | told[sha] | {"commit": sha, "index": index, "order": place}
        )
        for (place, sha, step), index in zip(page, indices.tolist(), strict=True)
    ]
    return Page(items=items[::-1], next=cursor(page[0][1]) if len(steps) > len(page) else None)


def _matching(connection: Connection, filters: Filters, search: str) -> list[AnyRow]:
    """The series that have a latest result, and hold every word of `search`; small shapes first."""
    query = of_latest(filters).add_columns(series.c.id, results.c.status, *(series.c[n] for n in _SEARCHED))
    rows = connection.execute(query.order_by(series.c.contest, series.c.id)).all()
    words = search.casefold().replace("\u00d7", "x").split()
    if not words:
        return list(rows)
    texts = (" ".join(filter(None, row[3:])).casefold() for row in rows)
    return [row for row, text in zip(rows, texts, strict=True) if all(word in text for word in words)]


def _window(connection: Connection, project: str, device: str, ids: list[str], last: int) -> rules.Window:
    """A commit whose results are all retracted does not count."""
    row = commit_speeds.c
    # A subquery of one value, so that the database walks the commits and stops.
    swept = select(row.commit).where(
        row.project == project, row.device == device, row.commit == commits.c.sha
    )
    query = select(commits.c.sha).where(commits.c.project == project, commits.c.position.is_not(None))
    query = query.where(swept.scalar_subquery().is_not(None)).order_by(commits.c.position.desc())
    found: list[Speeds] = []
    read = 0
    while len(found) < last and (
        shas := connection.scalars(query.offset(read).limit(last - len(found))).all()
    ):
        loaded = packed.load(connection, project, device, shas).values()
        found += [speeds for each in loaded for speeds in each.values() if len(speeds)]
        read += len(shas)
    return rules.window(rules.series_keys(ids), found[::-1])


def _number(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def series_trends(
    connection: Connection, filters: Filters, paging: Paging, *, last: int = 30, search: str = ""
) -> Page[SeriesTrend]:
    """Every series, in the order of `drops_first`. The window is each device's `last` swept commits."""
    project = one_project(connection, filters.project)
    by_device = defaultdict(list)
    for row in _matching(connection, replace(filters, project=project), search):
        by_device[row[4] or ""].append(row)
    entries: list[tuple[AnyRow, rules.Window, int]] = []
    worst: list[float] = []
    for device, rows in by_device.items():
        window = _window(connection, project, device, [row[1] for row in rows], last)
        entries += [(row, window, index) for index, row in enumerate(rows)]
        worst += np.fmin(window.change, window.window_change).tolist()
    kernels, failed = [row[3] for row, _, _ in entries], [row[2] in FAILURES for row, _, _ in entries]
    page = cut([entries[index] for index in rules.drops_first(kernels, worst, failed)], paging)
    items = load(connection, [row[0] for row, _, _ in page.items], SeriesTrend)
    gone = retired(connection, items)
    for item, (_, window, index) in zip(items, page.items, strict=True):
        item.retired = item.id in gone
        item.speeds = [_number(speed) for speed in window.speeds[index].tolist()]
        item.change, item.window_change = _number(window.change[index]), _number(window.window_change[index])
        behind = _number(window.commits_behind[index])
        item.commits_behind = None if behind is None else int(behind)
    return Page(items=items, next=page.next)
