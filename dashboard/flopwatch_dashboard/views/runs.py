"""The runs, and what one of them measured."""

import streamlit as st

from flopwatch_dashboard import charts, controls, formatting, markup, pickers, provenance, tables, views
from flopwatch_dashboard.context import Context

VIEW = views.View("Runs", 70)


def _one(context: Context, run_id: str) -> None:
    run = context.client.run(run_id)
    context = context.of(run.project)
    results = list(context.client.run_results(run.id))
    device = run.device.name if run.device else None
    markup.line(
        markup.tag("b", device),
        f"{run.purpose} of",
        context.commit(run.commit, dirty=run.dirty),
        f"on {formatting.moment(run.started_at)}.",
        context.link(
            f"Compare with {context.project.main_branch}",
            "compare",
            base=context.project.main_branch,
            head=run.id,
        )
        if run.commit
        else None,
    )
    pickers.say_origin(results)
    if results:
        kinds = [f"{result.op} {result.dtype or ''}".strip() for result in results]
        kind = controls.choose("kind", "Chart", list(dict.fromkeys(kinds)), hide_single=True)
        kept = [r for r, its in zip(results, kinds, strict=True) if its == kind and not r.retraction]
        charts.across_shapes(context, kept)
        tables.results(context, sorted(results, key=lambda result: result.status in ("ok", "unsupported")))
        context.offer_csv("run", results)
    else:
        builds = list(context.client.builds(run=run.id))
        rows = [
            [
                b.variant,
                b.arch,
                context.link(formatting.status(b.status), "builds", id=b.id),
                formatting.first_line(b.reason),
            ]
            for b in builds
        ]
        markup.table(["Variant", "Architecture", "Build", "First error"], rows)
        context.offer_csv("run", builds)
    provenance.show(context, run)


def render(context: Context) -> None:
    if run_id := st.query_params.get("id"):
        _one(context, run_id)
        return
    project = context.project.name
    devices = sorted({group.device for group in context.groups if group.device})
    with st.container(horizontal=True):
        device = controls.choose("device", "Device", {"": "All"} | {name: name for name in devices})
        most = int(controls.choose("last", "Last", ["50", "300", "1000"], width=100))
    runs = list(context.client.runs(project=project, device=device or None, limit=most))
    tables.runs(context, runs)
    context.offer_csv("runs", runs)
