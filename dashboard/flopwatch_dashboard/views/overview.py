"""Overview: each device's state and trend over commits, every series, the open findings and the failures."""

from collections.abc import Mapping, Sequence
from typing import Any

import streamlit as st

from flopwatch.analysis.trend import DROP
from flopwatch.charts import formatting, html, trend
from flopwatch.charts.html import Html, Tone, badge, join, tag
from flopwatch.charts.series_table import change_badge, series_table, worst_change
from flopwatch.schemas import DeviceStatus
from flopwatch.schemas.findings import ACTIVE, Summary
from flopwatch.schemas.trend import SeriesTrend, TrendPoint
from flopwatch_dashboard import controls, failures, finding_parts, markup, pickers, tables, trends, views
from flopwatch_dashboard.context import Context
from flopwatch_dashboard.protocols import superseded

VIEW = views.View("Overview", 0)

_ROWS = {"25": "25 rows", "200": "200 rows", "1000": "1,000 rows", "10000": "10,000 rows"}
_FINDINGS = 8
_STATES: dict[str, tuple[str, Tone]] = {
    "fresh": ("✓ Reported", "good"),
    "stale": ("✕ No recent report", "bad"),
    "empty": ("✕ Measured nothing", "bad"),
    "unfinished": ("! Running, or cut short", "warn"),
    "imported": ("Imported only", "plain"),
}


def _card(
    context: Context, status: DeviceStatus, points: Sequence[TrendPoint], findings: Sequence[Summary]
) -> Html:
    state, tone = _STATES[status.state]
    if status.state == "fresh" and status.missing:
        state, tone = "! Reported in part", "warn"
    run, count = status.run, formatting.count
    behind = tag("b", f"({count(status.commits_behind, 'commit')} behind)") if status.commits_behind else None
    not_run = tag("span", f"{count(len(status.missing), 'variant')} not run", title=", ".join(status.missing))
    losses = sum(each.device == status.device and not formatting.is_gain(each) for each in findings)
    change = points and change_badge(points[-1].change)
    at = (
        context.commit(points[-1].commit) if points and points[-1].commit != run.commit else "its last commit"
    )
    return html.card(
        join(status.device, badge(state, tone)),
        join(change, tag("span", join("in speed at", at), class_="fw-aside")) if change else "",
        join(
            formatting.ago(run.started_at), join(context.commit(run.commit, dirty=run.dirty), behind), by=", "
        ),
        join(
            context.link(count(status.results, "result"), "run", id=run.id),
            tag("b", f"{status.failures} failed") if status.failures else None,
            not_run if status.missing else None,
            context.link(tag("b", count(losses, "open regression")), "findings") if losses else None,
            by=", ",
        ),
        tone=tone,
    )


def _current_series(context: Context, asked: Mapping[str, Any], most: int) -> list[SeriesTrend]:
    """One more than `most`, if there are so many. Retired variants and superseded protocols are left out."""
    old = set() if asked["protocol"] else superseded(context, context.groups)
    limit = most + 1
    while True:
        found = list(context.client.series_trends(**asked, limit=limit))
        kept = [each for each in found if not each.retired and (each.device, each.protocol) not in old]
        if len(kept) > most or len(found) < limit:
            return kept[: most + 1]
        limit *= 4


def _series(context: Context, filters: Mapping[str, Any], last: int) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        title = st.empty()
        search = controls.search("q", "Search variants, shapes, devices")
        most = int(controls.choose("rows", "Rows", _ROWS, width=130, bare=True))
    asked = {**filters, "last": last, "search": search}
    found = _current_series(context, asked, most)
    items, more = found[:most], len(found) > most
    drops = sum(worst_change(each) <= DROP for each in items)
    told = f"{drops}{'+' * (more and drops == most)} lost {1 - DROP:.0%} or more"
    marks = [
        badge(told, "bad") if drops else None,
        badge("imported") if filters["origin"] == "imported" else None,
    ]
    title.html(tag("h3", join("Series, largest drops first", *marks), class_="fw-heading"))
    if not items:
        markup.note("No series matches.")
        return
    st.html(series_table(items, context.kernel_url, context.history_url))
    protocols = tables.protocols_text(each.protocol for each in items)
    markup.note(
        f"These are the first {most:,} series: search, or ask for more rows. The CSV has them all." * more,
        protocols and f"{protocols}.",
    )
    context.export("series", lambda: context.client.series_trends(**asked))


def render(context: Context) -> None:
    with context.heading:
        filters = pickers.filter_series(context)
        last = pickers.pick_window()
    cards = st.container()
    findings = finding_parts.recent(context)
    lines = trends.show(context, filters, last, findings)
    active = formatting.worst_first(each for each in findings if each.state in ACTIVE)
    with cards:
        markup.cards(
            _card(context, status, lines.get(trend.device_name(status.device), ()), active)
            for status in context.devices
        )
    _series(context, filters, last)

    markup.heading("Open findings")
    if active:
        finding_parts.table(context, active[:_FINDINGS])
    more = f"{len(active) - _FINDINGS} more are open." if len(active) > _FINDINGS else None
    markup.note(more if active else "None is open.", context.link("All findings", "findings", state="all"))
    failures.show(context)
    context.export("findings", active)
    context.export(
        "devices", [each.model_dump(mode="json") | {"run": each.run.id} for each in context.devices]
    )
