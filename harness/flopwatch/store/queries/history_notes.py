"""Says why a sweep's results will not be analysed, or have nothing to be compared with."""

from collections.abc import Collection
from datetime import UTC, datetime

from sqlalchemy import Connection, select

from flopwatch.core.formatting import short_sha
from flopwatch.core.records import is_other_version
from flopwatch.store.git_history import CLOCK_SKEW, main_branch
from flopwatch.store.queries.commits import find_commit
from flopwatch.store.queries.paging import AnyRow
from flopwatch.store.tables.results import results, runs


def _left_out(connection: Connection, run: AnyRow) -> str | None:
    if run.commit is None:
        return "they have no commit: measure in a git checkout, or set FLOPWATCH_COMMIT"
    if run.dirty:
        return "the tree has uncommitted changes"
    commit, main = find_commit(connection, run.project, run.commit), main_branch(connection, run.project)
    if commit and commit.position is not None:
        return None
    where = (
        f"is on {run.branch}"
        if run.branch not in (None, main)
        else "is not in its history as the database knows it"
    )
    return f"the main branch is {main}, and {short_sha(run.commit)} {where}. `flopwatch report` judges it"


def _new_protocol(connection: Connection, run: AnyRow) -> str | None:
    query = select(runs.c.protocol, runs.c.commit).where(
        runs.c.project == run.project,
        runs.c.device_name == run.device_name,
        runs.c.tracked,
        runs.c.commit != run.commit,
    )
    earlier = connection.execute(query.order_by(runs.c.started_at.desc()).limit(200)).all()
    older = next((row for row in earlier if is_other_version(row.protocol, run.protocol)), None)
    if older is None or any(row.protocol == run.protocol for row in earlier):
        return None
    return (
        f"{run.device_name} was timed by {older.protocol} until now, so these results in {run.protocol} have "
        f"nothing to be compared with: run `flopwatch run --commits {short_sha(older.commit)}` on it"
    )


def history_notes(connection: Connection, sweeps: Collection[str]) -> list[str]:
    notes: list[str | None] = []
    has_results = select(results.c.run).where(results.c.run == runs.c.id).exists()
    for run in connection.execute(
        select(runs).where(runs.c.id.in_(list(sweeps)), has_results).order_by(runs.c.started_at)
    ).all():
        if run.started_at > datetime.now(UTC) + CLOCK_SKEW:
            notes.append(
                f"the clock of {run.host or 'the runner'} is ahead: it dates a run {run.started_at:%Y-%m-%d}"
            )
        why = _left_out(connection, run)
        notes.append(
            f"these results join no history that is searched for regressions: {why}"
            if why
            else _new_protocol(connection, run)
        )
    return list(dict.fromkeys(filter(None, notes)))[:10]
