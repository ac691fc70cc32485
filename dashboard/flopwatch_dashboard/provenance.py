"""A result's commit, host, versions and command."""

from collections.abc import Mapping

import streamlit as st

from flopwatch.charts import formatting
from flopwatch.charts.html import join, tag
from flopwatch.core.formatting import format_number
from flopwatch.schemas import RunView
from flopwatch_dashboard import markup
from flopwatch_dashboard.context import Context


def show(context: Context, run: RunView, more: Mapping[str, object] | None = None) -> None:
    device = run.device
    left, right = st.columns(2, gap="large")
    with left:
        markup.heading("Run")
        markup.facts(
            {
                "Started": context.link(formatting.moment(run.started_at), "run", id=run.id),
                "Origin": join(run.origin, None if run.origin == "imported" else f"({run.purpose})"),
                "Protocol": run.protocol,
                "Commit": join(
                    context.commit(run.commit, dirty=run.dirty), run.branch and f"on {run.branch}"
                ),
                "Device": device and join(device.name, device.arch, device.card, by=", "),
                "Host": run.host,
                "Command": run.command and tag("code", run.command),
                "Note": run.note,
            }
        )
    figures = {name: format_number(v) if isinstance(v, float) else v for name, v in (more or {}).items()}
    if run.environment or figures:
        with right:
            markup.heading("Versions and conditions")
            markup.facts({**run.environment, **figures})
