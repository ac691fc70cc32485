"""Overview: each device's last sweep, the open findings and the failures."""

from collections import defaultdict

import streamlit as st

from flopwatch.schemas import DeviceStatus, LatestResult
from flopwatch_dashboard import charts, formatting, markup, pickers, views
from flopwatch_dashboard.context import Context
from flopwatch_dashboard.markup import Html, Tone, join
from flopwatch_dashboard.protocols import superseded
from flopwatch_dashboard.views.findings import overview_section

VIEW = views.View("Overview", 0)

_MOST_FAILURES = 500
_STATES: dict[str, tuple[str, Tone]] = {
    "fresh": ("✓ Reported", "good"),
    "stale": ("✕ No recent report", "bad"),
    "empty": ("✕ Measured nothing", "bad"),
    "unfinished": ("! Running, or cut short", "warn"),
    "imported": ("Imported only", "plain"),
}


def _device(context: Context, status: DeviceStatus) -> Html:
    state, tone = _STATES[status.state]
    if status.state == "fresh" and status.missing:
        state, tone = "! Reported in part", "warn"
    run = status.run
    behind = (
        f"({formatting.count(status.commits_behind, 'commit')} behind)" if status.commits_behind else None
    )
    return markup.card(
        status.device,
        state,
        join(
            formatting.ago(run.started_at), join(context.commit(run.commit, dirty=run.dirty), behind), by=", "
        ),
        join(
            context.link(formatting.count(status.results, "result"), "runs", id=run.id),
            markup.tag("b", f"{status.failures} failed") if status.failures else None,
            markup.tag(
                "span",
                f"{formatting.count(len(status.missing), 'variant')} not run",
                title=", ".join(status.missing),
            )
            if status.missing
            else None,
            by=", ",
        ),
        tone=tone,
    )


def _failures(context: Context, failed: list[LatestResult]) -> None:
    markup.heading("Failures")
    if not failed:
        markup.note("No variant's latest result is a failure.")
        return
    alike = defaultdict(list)
    for result in failed:
        alike[result.status, result.variant, result.device].append(result)
    rows = []
    for (status, variant, device), results in alike.items():
        shapes = [context.link(formatting.shape(each.shape), "result", id=each.id) for each in results[:4]]
        more = f"and {len(results) - 4} more" if len(results) > 4 else None
        first = results[0]
        rows.append(
            [
                formatting.status(status),
                context.history_link(variant, first),
                device,
                join(*shapes, more, by=", "),
                context.commit(first.commit, dirty=first.dirty),
                formatting.first_line(first.reason),
            ]
        )
    markup.table(["Status", "Variant", "Device", "Shapes", "Commit", "First error"], rows, kind="fw-tall")
    if len(failed) >= _MOST_FAILURES:
        markup.note(f"These are the first {_MOST_FAILURES} failed results; there may be more.")


def render(context: Context) -> None:
    client, project = context.client, context.project.name
    markup.cards(_device(context, status) for status in context.devices)
    overview_section(context)
    latest = client.latest(project=project, status="failed", limit=_MOST_FAILURES)
    old = superseded(context, context.groups)
    failed = [each for each in latest if not each.retired and (each.device, each.protocol) not in old]
    _failures(context, failed)

    markup.heading("Latest results across sizes")
    with st.container(horizontal=True):
        filters = pickers.pick_group(context)
    results = pickers.results_at(context, None, filters)
    pickers.say_origin(results)
    charts.across_shapes(context, results)
    context.offer_csv("overview", {result.id: result for result in [*failed, *results]}.values())
