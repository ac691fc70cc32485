"""The overview's pair of trend charts."""

from collections.abc import Mapping, Sequence
from typing import Any

import streamlit as st

from flopwatch.charts import trend
from flopwatch.charts.html import tag
from flopwatch.schemas.findings import Summary
from flopwatch_dashboard import markup
from flopwatch_dashboard.context import Context


def show(
    context: Context, filters: Mapping[str, Any], last: int, findings: Sequence[Summary]
) -> trend.Trends:
    """Draws a line for each device that has series under the filters, and returns the lines."""
    client, project = context.client, context.project.name
    narrowed = {name: filters[name] for name in ("device", "op", "dtype", "protocol") if filters.get(name)}
    lines = {}
    for device in dict.fromkeys(
        group.device
        for group in context.groups
        if group.origin == filters["origin"] and all(getattr(group, k) == v for k, v in narrowed.items())
    ):
        if points := list(client.trend(**{**filters, "device": device}, limit=last)):
            lines[trend.device_name(device)] = points[::-1]
    if not lines:
        markup.note(
            f"There is no trend yet. It takes a clean sweep of {context.project.main_branch}:",
            "commit, then",
            tag("code", "flopwatch run"),
        )
        return lines
    theirs = [each for each in findings if each.origin == filters["origin"]]
    marks = trend.place_findings(lines, theirs, lambda sha: client.commit(sha, project=project).position)
    charts = {
        title: spec
        for figure, title in trend.TITLES.items()
        if (
            spec := trend.trend_chart(
                lines, marks, figure, context.commit_url, lambda finding: context.url("finding", id=finding)
            )
        )
    }
    columns = st.columns(len(charts), gap="medium")
    for column, (title, spec) in zip(columns, charts.items(), strict=True):
        with column:
            st.html(tag("p", title, class_="fw-chart-title"))
            markup.chart(spec)
    st.html(trend.legend(lines, marks))
    context.export(
        "trend", [{"device": name} | vars(p) for name, line in lines.items() for p in reversed(line)]
    )
    return lines
