"""Runs regression detection over newly stored results, and saves the findings."""

from datetime import UTC, datetime

from flopwatch.analysis.regressions.findings import update_findings
from flopwatch.schemas.findings import Finding
from flopwatch.store import Connection, Store, commit_speeds, findings, unanalysed
from flopwatch.store.histories import load_histories, shapes_of


def detect_regressions(store: Store) -> list[Finding]:
    """Updates the findings, and returns the new ones. Its backlog is stored, so a crash loses nothing."""
    commit_speeds.refresh(store)
    with store.read() as connection:
        waiting = unanalysed.backlog(connection)
        if not waiting:
            return []
        batches = unanalysed.changed_series(connection, waiting)
    made = []
    for batch in batches:
        with store.write() as connection:
            made += _analyse(connection, batch)
    with store.write() as connection:
        unanalysed.mark_analysed(connection, waiting)
    return made


def _analyse(connection: Connection, batch: unanalysed.SeriesBatch) -> list[Finding]:
    scope, histories = batch.scope, load_histories(connection, batch)
    start = min((history.points[0].position for history in histories if history.points), default=0)
    known = findings.in_scope(connection, scope, start)
    changes = [change for finding in known for change in finding.changes]
    marks = [mark.commit for change in changes for mark in (change.good, change.bad, change.ended) if mark]
    positions = unanalysed.positions_of(connection, scope.project, marks)
    positions |= {point.commit: point.position for history in histories for point in history.points}
    variants = {history.variant for history in histories} | {change.variant for change in changes}
    before = [finding.model_dump() for finding in known]
    made = update_findings(
        scope, histories, known, positions, shapes_of(connection, scope, variants), datetime.now(UTC)
    )
    for finding in [each for each, old in zip(known, before, strict=True) if each.model_dump() != old] + made:
        findings.save(connection, finding)
    return made
