"""What users and measurements say of findings and results."""

from collections.abc import Collection
from dataclasses import fields
from datetime import UTC, datetime

from sqlalchemy import Connection, select

from flopwatch.analysis import findings as ledger
from flopwatch.analysis.scope import Scope
from flopwatch.core.errors import InputError
from flopwatch.core.records import Retraction
from flopwatch.findings.review import review
from flopwatch.schemas.findings import (
    ACTIVE,
    BREAKAGES,
    SETTINGS,
    SPEEDS,
    Event,
    Finding,
    Outcome,
    Probe,
    Request,
    State,
)
from flopwatch.store import Store
from flopwatch.store.findings import get_finding, load, save
from flopwatch.store.histories import shapes_of
from flopwatch.store.queries.results import result_seq
from flopwatch.store.tables.findings import findings
from flopwatch.store.tables.results import results

_MOST_PROBES = 20


def triage(store: Store, name: str, state: State, note: str | None) -> Finding:
    with store.write() as connection:
        finding = get_finding(connection, name)
        ledger.record(finding, Event(at=datetime.now(UTC), state=state, by="user", note=note or None))
        save(connection, finding)
    return finding


def results_of(store: Store, ids: Collection[str]) -> list[str]:
    """The ids, with those of runs replaced by their results'."""
    with store.read() as connection:
        query = select(results.c.id).order_by(results.c.seq)
        found = (connection.scalars(query.where(results.c.run == key)).all() or [key] for key in ids)
        return list(dict.fromkeys(result for each in found for result in each))


def retract(store: Store, result_ids: Collection[str], reason: str) -> list[str]:
    """Retracts all of them, or none if one is unknown. Returns those that were not retracted before."""
    if not reason.strip():
        raise InputError("a retraction needs a reason: say what was wrong with the result")
    with store.read() as connection:
        query = select(results.c.id).where(results.c.retracted_at.is_(None))
        standing = [
            key
            for key in dict.fromkeys(result_ids)
            if connection.scalar(query.where(results.c.seq == result_seq(connection, key)))
        ]
    review(store)
    now = datetime.now(UTC)
    review(
        store, store.add(Retraction(result=key, reason=reason, retracted_at=now) for key in standing).series
    )
    return standing


def request_for(finding: Finding) -> Request:
    """What a runner is to do about it. An investigation that ran out of time goes on from where it was."""
    if finding.origin != "measured" or not finding.backend or not finding.protocol:
        raise InputError(f"finding {finding.id} is of imported results, which flopwatch cannot measure again")
    if finding.kind in SETTINGS or finding.good == finding.bad:
        raise InputError(f"finding {finding.id} is no commit's doing, so there is nothing to bisect")
    probes: dict[str, Probe] = {}
    for change in [each for each in finding.changes if not each.withdrawn] or finding.changes:
        probes.setdefault(change.variant, Probe.model_validate(vars(change)))
    return Request(
        finding=finding.id,
        project=finding.project,
        backend=finding.backend,
        device=finding.device,
        protocol=finding.protocol,
        good=finding.good,
        bad=finding.bad,
        probes=list(probes.values())[:_MOST_PROBES],
    )


def waiting(connection: Connection, project: str, device: str | None = None) -> list[Finding]:
    """The active findings that measuring could confirm or pin, the weightiest first."""
    found = [
        finding
        for finding in load(connection, findings.c.project == project, findings.c.state.in_(ACTIVE))
        if device in (None, finding.device) and finding.origin == "measured" and finding.protocol
        if finding.kind not in SETTINGS and finding.good != finding.bad
        if finding.outcome is None or not finding.outcome.finished
    ]
    return sorted(found, key=lambda finding: ledger.weight(finding.changes[0]))


def conclude(store: Store, outcome: Outcome) -> Finding:
    """Stores an investigation's outcome. Doing so twice changes nothing."""
    now = datetime.now(UTC)
    with store.write() as connection:
        finding = get_finding(connection, outcome.finding or "")
        if finding.outcome == outcome or (outcome.verdict == "undecided" and ledger.is_proven(finding)):
            return finding
        scope = Scope(*(getattr(finding, each.name) for each in fields(Scope)))
        shapes = shapes_of(connection, scope, finding.variants)
        apart: tuple[tuple[list[str], State], ...] = (
            (outcome.unexplained, "open"),
            (outcome.cleared, "open" if finding.kind in BREAKAGES else "dismissed"),
        )
        for variants, state in apart:
            theirs = [change for change in finding.changes if change.variant in variants]
            if theirs and len(theirs) < len(finding.changes):
                finding.changes = [change for change in finding.changes if change not in theirs]
                other = ledger.found(scope, theirs, shapes, now, salt=finding.id)
                note = f"split from finding {finding.id}, whose commit does not change it"
                ledger.record(other, Event(at=now, state=state, by="measurement", note=note))
                save(connection, other)
        finding.outcome = outcome
        _judge(finding, outcome, now)
        ledger.describe(finding, shapes)
        save(connection, finding)
    return finding


def _judge(finding: Finding, outcome: Outcome, now: datetime) -> None:
    state: State = "confirmed" if ledger.is_proven(finding) else finding.state
    if outcome.verdict == "tie" and finding.kind not in BREAKAGES:
        # The commits are cleared. If something else changed that night, the step is its doing.
        explained = [change for change in finding.changes if change.kind in SPEEDS and change.environment]
        state = "open" if explained else "dismissed"
        for change in finding.changes if explained else ():
            change.kind = "environment" if change.kind in SPEEDS else change.kind
    said = ledger.decided(finding)
    if finding.state == "fixed" or (said.by == "user" and said.state not in ACTIVE):
        state = finding.state
    if state == "fixed" and said.state != "fixed":
        # Should the level fall again, this is the state to return to.
        resumed: State = "confirmed" if ledger.is_proven(finding) else "open"
        finding.events.append(Event(at=now, state=resumed, by="measurement", note=outcome.message))
        ledger.record(finding, Event(at=now, state=state, by="analysis", note=finding.note))
    else:
        ledger.record(finding, Event(at=now, state=state, by="measurement", note=outcome.message))
