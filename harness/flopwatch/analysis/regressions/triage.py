"""What a confirmation is asked about a finding, and what its outcome does to the finding's state."""

from datetime import datetime

from flopwatch.analysis.regressions import findings
from flopwatch.analysis.regressions.points import AnalysisScope
from flopwatch.core.errors import InputError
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

_MOST_PROBES = 20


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


def apply_outcome(
    finding: Finding, outcome: Outcome, shapes: findings.Shapes, now: datetime
) -> list[Finding]:
    """Updates the finding in place. Returns the new findings of variants that the outcome splits from it."""
    split = []
    apart: tuple[tuple[list[str], State], ...] = (
        (outcome.unexplained, "open"),
        (outcome.cleared, "open" if finding.kind in BREAKAGES else "dismissed"),
    )
    for variants, state in apart:
        theirs = [change for change in finding.changes if change.variant in variants]
        if theirs and len(theirs) < len(finding.changes):
            finding.changes = [change for change in finding.changes if change.variant not in variants]
            other = findings.new_finding(AnalysisScope.of(finding), theirs, shapes, now, salt=finding.id)
            note = f"split from finding {finding.id}, whose commit does not change it"
            findings.add_event(other, Event(at=now, state=state, by="measurement", note=note))
            split.append(other)
    finding.outcome = outcome
    _set_state(finding, outcome, now)
    findings.summarise(finding, shapes)
    return split


def _set_state(finding: Finding, outcome: Outcome, now: datetime) -> None:
    state: State = "confirmed" if findings.is_proven(finding) else finding.state
    if outcome.verdict == "tie" and finding.kind not in BREAKAGES:
        # The commits are cleared. If something else changed that night, the step is its doing.
        explained = [change for change in finding.changes if change.kind in SPEEDS and change.environment]
        state = "open" if explained else "dismissed"
        for change in finding.changes if explained else ():
            change.kind = "environment" if change.kind in SPEEDS else change.kind
    said = findings.last_decision(finding)
    if finding.state == "fixed" or (said.by == "user" and said.state not in ACTIVE):
        state = finding.state
    if state == "fixed" and said.state != "fixed":
        # Should the level fall again, this is the state to return to.
        resumed: State = "confirmed" if findings.is_proven(finding) else "open"
        finding.events.append(Event(at=now, state=resumed, by="measurement", note=outcome.message))
        findings.add_event(finding, Event(at=now, state=state, by="analysis", note=finding.note))
    else:
        findings.add_event(finding, Event(at=now, state=state, by="measurement", note=outcome.message))
