"""The list of runs."""

import streamlit as st

from flopwatch_dashboard import controls, markup, tables, views
from flopwatch_dashboard.context import Context

VIEW = views.View("Runs", 70, item="run")


def render(context: Context) -> None:
    project = context.project.name
    devices = sorted({group.device for group in context.groups if group.device})
    with st.container(horizontal=True):
        device = controls.choose("device", "Device", {"": "All"} | {name: name for name in devices})
        most = int(controls.choose("last", "Last", ["50", "300", "1000"], width=100))
    runs = list(context.client.runs(project=project, device=device or None, limit=most + 1))
    if len(runs) > most:
        markup.note(f"These are the newest {most:,} runs: Last shows more. The CSV has them all.")
    tables.runs(context, runs[:most])
    context.export("runs", lambda: context.client.runs(project=project, device=device or None))
