"""A build: its resources and its log."""

import streamlit as st

from flopwatch.charts.html import tag
from flopwatch_dashboard import markup, resources, views
from flopwatch_dashboard.context import Context

VIEW = views.View("Build", 100, listed=False)


def render(context: Context) -> None:
    if not (build_id := st.query_params.get("id")):
        markup.note("Choose one in", context.link("Builds", "builds"))
        return
    build = context.client.build(build_id)
    context = context.of(build.project)
    markup.line(
        tag("b", build.variant), "for", build.arch, "at", context.commit(build.commit, dirty=build.dirty)
    )
    resources.show(build, log_open=True)
    context.export("kernels", build.kernels)
