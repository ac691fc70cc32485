"""Runs, and how fresh each device's last sweep is."""

from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection, func, or_, select

from flopwatch.core.errors import NotFound
from flopwatch.core.records import FAILURES, Purpose
from flopwatch.schemas import DeviceStatus, Freshness, Page, RunView
from flopwatch.store import git_history
from flopwatch.store.queries.commits import find_commit, resolve
from flopwatch.store.queries.paging import AnyRow, Paging, cut, fetch
from flopwatch.store.tables.history import commits
from flopwatch.store.tables.results import results, runs, series

_RUNS = select(*(runs.c[name] for name in RunView.model_fields))


def list_runs(
    connection: Connection,
    paging: Paging,
    *,
    project: str | None = None,
    device: str | None = None,
    purpose: Purpose | None = None,
    commit: str | None = None,
) -> Page[RunView]:
    """Newest first."""
    sha = resolve(connection, commit, project).sha if commit else None
    wanted = {"project": project, "device_name": device, "purpose": purpose, "commit": sha}
    query = _RUNS.where(*(runs.c[name] == value for name, value in wanted.items() if value))
    rows, after = fetch(connection, query, [runs.c.started_at, runs.c.id], paging, descending=True)
    return Page(items=[RunView.model_validate(row._asdict()) for row in rows], next=after)


def get_run(connection: Connection, run: str) -> RunView:
    row = connection.execute(_RUNS.where(runs.c.id == run)).first()
    if row is None:
        raise NotFound(f"there is no run '{run}'")
    return RunView.model_validate(row._asdict())


def _last_sweep(connection: Connection, project: str, device: str, main: str) -> AnyRow | None:
    query = _RUNS.add_columns(runs.c.declared).where(runs.c.project == project, runs.c.device_name == device)
    query = query.order_by(runs.c.started_at.desc()).limit(1)
    sweeps = query.where(runs.c.purpose == "sweep")
    # Someone's experiment does not stand in for a nightly run that is missing.
    nightly = sweeps.where(runs.c.tracked, or_(runs.c.branch == main, runs.c.branch.is_(None)))
    # Nor does filling in an old commit: the sweep of the newest commit counts, whenever it ran.
    newest = (
        select(commits.c.sha)
        .where(commits.c.project == project, commits.c.position.is_not(None))
        .where(
            nightly.with_only_columns(runs.c.id)
            .where(runs.c.commit == commits.c.sha)
            .correlate(commits)
            .exists()
        )
        .order_by(commits.c.position.desc())
        .limit(1)
    )
    sha = connection.scalar(newest)
    at_newest = [nightly.where(runs.c.commit == sha)] if sha else []
    for choice in (*at_newest, nightly, sweeps, query.where(runs.c.purpose == "import")):
        if row := connection.execute(choice).first():
            return row
    return None


def _state(run: RunView, measured: int, max_age: timedelta) -> Freshness:
    if run.origin == "imported":
        return "imported"
    if datetime.now(UTC) - run.started_at > max_age:
        return "stale"
    if run.finished_at is None:
        return "unfinished"
    return "fresh" if measured else "empty"


def list_devices(
    connection: Connection, project: str | None, max_age: timedelta, paging: Paging
) -> Page[DeviceStatus]:
    query = select(series.c.project, series.c.device).distinct().where(series.c.device.is_not(None))
    pairs = connection.execute(query.where(*([series.c.project == project] if project else []))).all()
    page = cut(sorted(tuple(pair) for pair in pairs), paging)
    mains, tips = {}, {}
    for name in {name for name, _ in page.items}:
        mains[name] = git_history.main_branch(connection, name)
        tips[name] = connection.scalar(select(func.max(commits.c.position)).where(commits.c.project == name))
    items = []
    for name, device in page.items:
        row = _last_sweep(connection, name, device, mains[name])
        if row is None:
            continue
        run = RunView.model_validate(row._asdict())
        tally = select(series.c.variant, results.c.status, func.count()).join_from(results, series)
        tally = tally.where(results.c.run == run.id, results.c.retracted_at.is_(None))
        tally = tally.group_by(series.c.variant, results.c.status)
        counts = connection.execute(tally).all()
        commit = find_commit(connection, name, run.commit)
        status = DeviceStatus(
            project=name,
            device=device,
            state=_state(run, sum(n for _, status, n in counts if status == "ok"), max_age),
            run=run,
            commits_behind=None if not commit or commit.position is None else tips[name] - commit.position,
            results=sum(n for _, _, n in counts),
            failures=sum(n for _, status, n in counts if status in FAILURES),
            missing=sorted(set(row.declared or ()) - {variant for variant, _, _ in counts}),
        )
        items.append(status)
    return Page(items=items, next=page.next)
