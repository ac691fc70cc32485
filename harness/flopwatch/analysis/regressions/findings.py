"""Groups changes into findings by cause, controls false discoveries, and updates findings' states."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from itertools import pairwise
from typing import get_args

from flopwatch.analysis.regressions.attribution import shared_noise
from flopwatch.analysis.regressions.points import (
    AnalysisScope,
    Span,
    code_may_differ,
    overlap,
    span_of,
    timed_points,
)
from flopwatch.analysis.regressions.series_changes import History, Positions, read_series, span
from flopwatch.analysis.wording import headline
from flopwatch.core.records import Shape
from flopwatch.schemas.findings import (
    ACTIVE,
    BREAKAGES,
    SETTINGS,
    SPEEDS,
    Change,
    Course,
    Event,
    Finding,
    Kind,
    State,
)

_SEVERITY = {kind: index for index, kind in enumerate(get_args(Kind))}
Shapes = Mapping[str, Sequence[Shape]]


def severity(change: Change) -> tuple[object, ...]:
    """Sorts the most serious first."""
    size = abs(math.log(change.speedup or 1))
    return bool(change.withdrawn), _SEVERITY[change.kind], -size, change.variant, change.series


def is_proven(finding: Finding) -> bool:
    return bool(finding.outcome and finding.outcome.verdict in ("pinned", "confirmed"))


def last_decision(finding: Finding) -> Event:
    """The last event by a user or a measurement, else the first event."""
    return next((event for event in reversed(finding.events) if event.by != "analysis"), finding.events[0])


def add_event(finding: Finding, event: Event) -> None:
    finding.events.append(event)
    finding.state, finding.note = event.state, event.note


def summarise(finding: Finding, shapes: Shapes) -> None:
    """Sets the fields that follow from its changes and its outcome."""
    finding.changes.sort(key=severity)
    live = [change for change in finding.changes if not change.withdrawn] or finding.changes
    lead = live[0]
    finding.kind, finding.speedup = lead.kind, lead.speedup
    finding.variants = list(dict.fromkeys(change.variant for change in live))
    finding.headline = headline(live, finding.device, shapes)
    if finding.outcome and is_proven(finding):
        finding.good, finding.bad = finding.outcome.good, finding.outcome.bad
        alone = finding.outcome.verdict == "pinned"
    else:
        finding.good, finding.bad = lead.good.commit, lead.bad.commit
        cleared = finding.outcome and finding.outcome.verdict == "tie"
        alone = lead.bad.parent == lead.good.commit and lead.kind not in SETTINGS and not cleared
    finding.commit = finding.bad if alone else None


def _follow_results(finding: Finding, now: datetime) -> None:
    """Follows the stored results when they change, unless somebody has closed the finding."""
    live = [change for change in finding.changes if not change.withdrawn]
    endings = [change.ended for change in live if change.kind != "faster"]
    course: Course = "withdrawn" if not live else "ended" if endings and all(endings) else "going"
    if course == finding.course:
        return
    finding.course = course
    standing = last_decision(finding).state
    if standing not in ACTIVE:
        return
    state: State
    if course == "ended":
        last = max((mark for mark in endings if mark), key=lambda mark: mark.at)
        state, note = "fixed", f"it is gone at {last.commit[:12]}"
    elif course == "withdrawn":
        state, note = "dismissed", finding.changes[0].withdrawn or ""
    else:
        state, note = standing, "the stored results show it again"
    add_event(finding, Event(at=now, state=state, by="analysis", note=note))


def new_finding(
    scope: AnalysisScope, changes: list[Change], shapes: Shapes, now: datetime, salt: str = ""
) -> Finding:
    """A new finding. Its id is the same in every database that finds it in the same results."""
    lead = min(changes, key=severity)
    key = f"{lead.series} {lead.kind} {lead.bad.commit} {lead.bad.result} {salt}"
    finding = Finding(
        id=hashlib.sha256(key.encode()).hexdigest()[:10],
        **vars(scope),
        kind=lead.kind,
        state="open",
        headline="",
        variants=[],
        good=lead.good.commit,
        bad=lead.bad.commit,
        commit=None,
        speedup=None,
        note=None,
        found_at=now,
        changes=changes,
        events=[Event(at=now, state="open", by="analysis")],
    )
    summarise(finding, shapes)
    _follow_results(finding, now)
    return finding


def _family(kind: Kind) -> str:
    return "setting" if kind in SETTINGS else "breakage" if kind in BREAKAGES else "speed"


def _share_cause(change: Change, group: Sequence[Change], positions: Positions) -> bool:
    """Whether it goes with a group, whose first is its lead."""
    lead = group[0]
    mine, theirs = span(change, positions), span(lead, positions)
    if _family(change.kind) != _family(lead.kind) or not mine or not theirs or not overlap(mine, theirs):
        return False
    # Imports come from scattered commits, so their wide ranges overlap by chance.
    if lead.bad.parent is None and change.bad.commit != lead.bad.commit:
        return False
    return change.kind not in BREAKAGES or any(
        change.kind == other.kind or change.variant == other.variant for other in group
    )


def _belongs_to(finding: Finding, change: Change, positions: Positions) -> bool:
    """What was decided of one variant says nothing of another, unless only one commit can have done both."""
    if change.variant in finding.variants and finding.kind in SETTINGS and finding.outcome:
        # A tie has shown that the commits were not the cause.
        change = change.model_copy(update={"kind": finding.kind}) if change.kind in SPEEDS else change
    if not _share_cause(change, finding.changes, positions):
        return False
    if change.variant in finding.variants or finding.kind in SETTINGS:
        return True
    if finding.commit == change.bad.commit and change.bad.parent == change.good.commit:
        return True
    return last_decision(finding).by == "analysis"


def _tested(histories: Sequence[History], where: Span, kind: Kind) -> int:
    """How many series could have shown a change of this kind there."""
    count = 0
    for history in histories:
        count += any(
            kind in SETTINGS or code_may_differ(old, new)
            for old, new in pairwise(timed_points(history.points))
            if old.position <= where[1][0] and new.position >= where[0][0]
            if overlap(span_of(old.place, new.place), where)
        )
    return count


def discoveries(log_odds: Sequence[float], tested: int) -> int:
    """How many of the largest odds stand, by the Benjamini-Hochberg rule for e-values.

    Odds over their prior, which is at most a tenth, bound a Bayes factor from below; so this asks for
    a false discovery rate of 5% among all that were tested, however they depend on each other.
    """
    ranked = sorted(log_odds, reverse=True)
    tested = max(tested, len(ranked))
    return max((k for k, odds in enumerate(ranked, start=1) if odds >= math.log(2 * tested / k)), default=0)


def _significant(group: list[Change], histories: Sequence[History], positions: Positions) -> list[Change]:
    """The changes of the variants that have a discovery, or a change that needs no statistics."""
    steps = sorted((c for c in group if c.log_odds is not None), key=lambda c: -(c.log_odds or 0))
    where = span(group[0], positions)
    if not steps or not where:
        return group
    standing = discoveries([step.log_odds or 0 for step in steps], _tested(histories, where, group[0].kind))
    variants = {c.variant for c in steps[:standing]} | {c.variant for c in group if c.log_odds is None}
    return [change for change in group if change.variant in variants]


def _groups(changes: Sequence[Change], positions: Positions) -> list[list[Change]]:
    """The narrowest lead, so that a change of uncertain place does not tie two causes together."""
    groups: list[list[Change]] = []
    for change in sorted(
        changes, key=lambda c: (positions[c.bad.commit] - positions[c.good.commit], severity(c))
    ):
        owner = next((group for group in groups if _share_cause(change, group, positions)), None)
        if owner is None:
            groups.append([change])
        else:
            owner.append(change)
    return groups


def _remove_unrelated(finding: Finding, positions: Positions) -> Iterator[Change]:
    """Takes out the changes that further results have put down to another commit or cause."""
    finding.changes.sort(key=severity)
    for change in finding.changes[1:]:
        if not change.withdrawn and not _share_cause(change, finding.changes, positions):
            finding.changes.remove(change)
            yield change


def update_findings(
    scope: AnalysisScope,
    histories: Sequence[History],
    findings: Sequence[Finding],
    positions: Positions,
    shapes: Shapes,
    now: datetime,
) -> list[Finding]:
    """Brings `findings` up to date with the tracks, in place, and returns the new ones.

    `positions` places every commit that the tracks and findings name, if it is in the history.
    """
    known = defaultdict(list)
    for finding in findings:
        settled = is_proven(finding) or last_decision(finding).state in ("confirmed", "accepted")
        settled |= bool(finding.outcome) and finding.kind in SETTINGS
        for change in finding.changes:
            known[change.series].append((change, settled))
    noise = shared_noise(history.points for history in histories)
    new = [c for history in histories for c in read_series(history, known[history.series], positions, noise)]
    for finding in findings:
        if last_decision(finding).by == "analysis":
            new += _remove_unrelated(finding, positions)

    unassigned: list[Change] = []
    for change in new:
        owner = next(
            (f for f in findings if change.variant in f.variants and _belongs_to(f, change, positions)), None
        )
        (owner.changes if owner else unassigned).append(change)
    created = []
    taken = {finding.id for finding in findings}
    for group in _groups(unassigned, positions):
        rest: list[Change] = []
        for change in _significant(group, histories, positions):
            owner = next((finding for finding in findings if _belongs_to(finding, change, positions)), None)
            (owner.changes if owner else rest).append(change)
        if rest:
            finding = new_finding(scope, rest, shapes, now)
            created.append(
                new_finding(scope, rest, shapes, now, now.isoformat()) if finding.id in taken else finding
            )
    for finding in findings:
        summarise(finding, shapes)
        _follow_results(finding, now)
    return created
