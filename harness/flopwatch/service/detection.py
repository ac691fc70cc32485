"""Runs regression detection over newly stored results, and saves the findings."""

from collections.abc import Iterable
from datetime import UTC, datetime

from flopwatch.analysis.regressions.grouping import FindingUpdater
from flopwatch.schemas.findings import Finding
from flopwatch.store import Store, commit_speeds, findings, unanalysed
from flopwatch.store.histories import HistoryLoader, shapes_of
from flopwatch.store.rows import chunks


def detect_regressions(store: Store, *, confirming: bool = False) -> list[Finding]:
    """Updates the findings, and returns the new ones. Its backlog is stored, so a crash loses nothing."""
    commit_speeds.refresh(store)
    with store.read() as connection:
        waiting = unanalysed.backlog(connection)
        if not waiting:
            return []
        scopes = unanalysed.changed_series(connection, waiting)
    made = []
    for changed in scopes:
        while (new := _analyse(store, changed, confirming)) is None:
            pass
        made += new
    with store.write() as connection:
        unanalysed.mark_analysed(connection, waiting)
    return made


def _snapshot(stored: Iterable[Finding]) -> dict[str, str]:
    return {finding.id: finding.model_dump_json() for finding in stored}


def _commits_of(stored: Iterable[Finding]) -> set[str]:
    changes = (change for finding in stored for change in finding.changes)
    return {mark.commit for change in changes for mark in (change.good, change.bad, change.ended) if mark}


def _analyse(store: Store, changed: unanalysed.ChangedSeries, confirming: bool) -> list[Finding] | None:
    """None if the findings were changed meanwhile. Other writers wait only while they are saved."""
    scope, updater, start = changed.scope, FindingUpdater(changed.scope, confirming=confirming), None
    known: list[Finding] = []
    before: dict[str, str] = {}
    with store.read() as connection:
        loader = HistoryLoader(connection, scope, changed.oldest)
        rows = sorted((changed.series | loader.vanished()).values(), key=lambda row: (row.variant, row.id))
        for batch in chunks(rows, changed.batch_size):
            histories = loader.load(batch)
            earliest = min((each.points[0].position for each in histories if each.points), default=0)
            if start is None or earliest < start:
                start = earliest
                more = [each for each in findings.in_scope(connection, scope, start) if each.id not in before]
                updater.add_stored(
                    more, unanalysed.positions_of(connection, scope.project, _commits_of(more))
                )
                known += more
                before |= _snapshot(more)
            updater.read(histories)
        made = updater.finish(shapes_of(connection, scope, updater.variants), datetime.now(UTC))
    updated = [each for each in known if each.model_dump_json() != before[each.id]]
    if updated or made:
        with store.write() as connection:
            if _snapshot(findings.in_scope(connection, scope, start or 0)) != before:
                return None
            for finding in updated + made:
                findings.save(connection, finding)
    return made
