"""The findings, one finding with its triage, and their part in other views."""

from collections.abc import Sequence
from typing import get_args

import streamlit as st

from flopwatch.analysis.wording import (
    format_change,
    format_course,
    format_sides,
    format_timing,
    format_trial,
    in_reading_order,
)
from flopwatch.core.formatting import format_shape
from flopwatch.schemas import Point, ResultDetail
from flopwatch.schemas.findings import ACTIVE, SETTINGS, STATES, Difference, Explained, Kind, State, Summary
from flopwatch_dashboard import controls, formatting, markup, views
from flopwatch_dashboard.context import Context
from flopwatch_dashboard.markup import Html, Tone

VIEW = views.View("Findings", 5)

_SHOWN: dict[str, Sequence[State]] = {"active": ACTIVE, "all": (), **{state: [state] for state in STATES}}
_ON_OVERVIEW = 8
_MOST_LISTED = 500
_MOST_SERIES = 100


def _state(finding: Summary) -> Html:
    tone: Tone = "bad" if finding.state == "confirmed" else "warn"
    if finding.state not in ACTIVE or finding.kind == "faster":
        tone = "good" if finding.state in ("fixed", *ACTIVE) else "plain"
    return markup.badge(finding.state, tone)


def _cause(context: Context, finding: Summary) -> Html:
    if finding.commit:
        return context.commit(finding.commit)
    if finding.kind in SETTINGS or finding.good == finding.bad:
        return markup.dim("the baseline" if finding.kind == "baseline" else "no commit")
    ends = markup.tag("code", f"{finding.good[:8]}..{finding.bad[:8]}")
    return context.forge_link(ends, "compare", f"{finding.good}...{finding.bad}")


def _table(context: Context, findings: Sequence[Summary]) -> None:
    rows = [
        [
            _state(finding),
            context.link(finding.headline, "findings", id=finding.id),
            _cause(context, finding),
            markup.dim(finding.protocol or finding.origin),
            formatting.date(finding.found_at),
            formatting.first_line(finding.note, 80),
        ]
        for finding in findings
    ]
    markup.table(["State", "Finding", "Cause", "Protocol", "Found", "Note"], rows)


def _differences(title: str, differences: Sequence[Difference]) -> None:
    if differences:
        markup.heading(title)
        rows = [[each.name, *format_sides(each)] for each in differences]
        markup.table(["", "Before", "After"], rows)


def _triage(context: Context, finding: Explained) -> None:
    with st.form(f"triage:{finding.id}:{len(finding.events)}", border=False):
        row = st.container(horizontal=True, vertical_alignment="bottom")
        state = row.selectbox("State", STATES, index=STATES.index(finding.state), width=180)
        note = row.text_input("Note", max_chars=10_000)
        if row.form_submit_button("Save", type="primary"):
            context.client.triage(finding.id, state, note)
            st.rerun()


def _series(context: Context, finding: Explained) -> None:
    markup.heading(formatting.count(len(finding.changes), "change"))
    group = {name: getattr(finding, name) for name in ("device", "protocol", "origin")}
    rows = [
        [
            context.link(
                change.variant,
                "history",
                **group,
                op=change.op,
                dtype=change.dtype,
                shape=format_shape(change.shape),
                variant=change.variant,
            ),
            formatting.shape(change.shape),
            formatting.first_line(format_change(change)),
            *(
                context.link(mark.commit[:8], "result", id=mark.result) if mark.result else mark.commit[:8]
                for mark in (change.good, change.bad)
            ),
            format_course(change),
        ]
        for change in in_reading_order(finding.changes[:_MOST_SERIES])
    ]
    markup.table(["Variant", "Shape", "Change", "Last good", "First bad", "Now"], rows)
    if len(finding.changes) > _MOST_SERIES:
        markup.note(f"The largest {_MOST_SERIES} are shown; the CSV has them all.")


def _measured(context: Context, finding: Explained) -> None:
    outcome = finding.outcome
    if outcome:
        markup.heading("Measured again")
        markup.line(markup.sentence(outcome.message), format_timing(outcome))
        rows = [[context.commit(t.commit), t.variant, t.answer, format_trial(t)] for t in outcome.trials]
        markup.table(["Commit", "Variant", "Answer", "Why"], rows)
    elif finding.origin == "measured" and finding.commits:
        command = markup.tag("code", f"flopwatch bisect {finding.id}")
        markup.note("It has not been measured again. On that device, in the project's checkout:", command)


def _one(context: Context, finding_id: str) -> None:
    finding = context.client.finding(finding_id)
    context = context.of(finding.project)
    markup.line(_state(finding), markup.tag("b", finding.headline))
    cause = _cause(context, finding)
    if finding.commit and finding.commits:
        cause = markup.join(cause, finding.commits[0].subject, markup.dim(finding.commits[0].author))
    found = formatting.moment(finding.found_at)
    results = markup.join(finding.origin, finding.protocol, by=", ")
    markup.facts({"Cause": cause, "Found": found, "Results": results, "Note": finding.note})
    _triage(context, finding)
    if finding.commits and not finding.commit:
        markup.heading("Commits that may have caused it")
        rows = [[context.commit(each.sha), each.subject, each.author] for each in finding.commits]
        markup.table(["Commit", "Subject", "Author"], rows)
    _series(context, finding)
    _differences("Build", finding.resources)
    _differences("Counters", finding.counters)
    _differences("Environment", finding.environment)
    if finding.diff:
        markup.heading("Source")
        st.code(finding.diff, language="diff")
    _measured(context, finding)
    markup.heading("Triage")
    events = [
        [formatting.moment(each.at), each.state, each.by, each.note] for each in reversed(finding.events)
    ]
    markup.table(["When", "State", "By", "Note"], events)
    named = {"series", "variant", "shape", "kind", "speedup", "reason", "withdrawn"}
    context.offer_csv("finding", [change.model_dump(include=named) for change in finding.changes])


def render(context: Context) -> None:
    if finding_id := st.query_params.get("id"):
        _one(context, finding_id)
        return
    labels = {name: name.capitalize() for name in _SHOWN} | {"active": "Open or confirmed"}
    shown = controls.choose("state", "State", labels)
    findings = list(
        context.client.findings(state=_SHOWN[shown], project=context.project.name, limit=_MOST_LISTED)
    )
    if findings:
        _table(context, findings)
    else:
        markup.note(
            "There are none. A finding is a change along the main branch, so it takes two clean sweeps."
        )
    if len(findings) == _MOST_LISTED:
        markup.note(f"The newest {_MOST_LISTED} are shown.")
    context.offer_csv("findings", findings)


def overview_section(context: Context) -> None:
    """Breakages first, then the largest slowdowns."""
    active = context.client.findings(state=ACTIVE, project=context.project.name, limit=_MOST_LISTED)
    findings = sorted(
        active, key=lambda each: (get_args(Kind).index(each.kind), -abs((each.speedup or 1) - 1))
    )
    markup.heading("Findings")
    if findings:
        _table(context, findings[:_ON_OVERVIEW])
    else:
        markup.note("None is open.", context.link("Past findings", "findings", state="all"))
    if len(findings) > _ON_OVERVIEW:
        markup.note(context.link("All findings", "findings"))


def history_marks(context: Context, points: Sequence[Point], marks: dict[str, str]) -> None:
    for series in {point.series for point in points}:
        for finding in context.client.findings(series=series):
            if finding.result and finding.state != "dismissed":
                marks[finding.result] = f"{finding.headline} ({finding.state})"


def result_section(context: Context, detail: ResultDetail) -> None:
    result = detail.result
    findings = [each for each in context.client.findings(series=result.series) if each.result == result.id]
    if findings:
        markup.heading("Findings that begin here")
        _table(context, findings)


def result_actions(context: Context, detail: ResultDetail) -> None:
    result = detail.result
    if result.retraction is not None:
        return
    box = st.expander("Retract this result", on_change="rerun")
    if box.open:
        with box, st.form(f"retract:{result.id}", border=False):
            markup.note("It stays stored, and leaves histories, rankings and analysis for good.")
            reason = st.text_input("Reason", max_chars=10_000)
            if st.form_submit_button("Retract"):
                if reason.strip():
                    context.client.retract([result.id], reason)
                    st.rerun()
                markup.alert("Say what was wrong with it.", tone="warn")
