"""Builds: registers, spills and occupancy over commits."""

from collections.abc import Sequence

import streamlit as st

from flopwatch.charts import formatting, vega
from flopwatch.charts.html import join
from flopwatch.core.formatting import format_number
from flopwatch.core.result_view import build_figures
from flopwatch.schemas import BuildView
from flopwatch_dashboard import controls, markup, resources, tables, views
from flopwatch_dashboard.context import Context

VIEW = views.View("Builds", 60, item="build")


def _figures(build: BuildView) -> dict[str, float]:
    return build_figures([vars(kernel) for kernel in build.kernels])


def _chart(context: Context, builds: Sequence[BuildView], name: str, title: str) -> None:
    rows = [
        {
            "kind": "build",
            "x": vega.slot(index, (build.commit or "none")[:7] + "*" * build.dirty),
            "y": figures[name],
            "url": context.url("build", id=build.id),
            "Commit": f"{(build.commit or 'none')[:8]} {build.subject or ''}",
            "Value": format_number(figures[name]),
        }
        for index, build in enumerate(builds)
        if name in (figures := _figures(build))
    ]
    mark = {
        "type": "line",
        "interpolate": "step-after",
        "color": vega.COLOURS[0],
        "point": {"size": 60, "color": vega.COLOURS[0]},
    }
    x = vega.commit_axis("Commit, oldest first", (str(row["x"]) for row in rows))
    y = vega.quantity("y", title)
    markup.chart(
        vega.chart(
            rows,
            [vega.clickable(vega.layer("build", mark, x=x, y=y, tooltip=vega.tooltip("Value", "Commit")))],
            height=280,
        )
    )


def _table(context: Context, builds: Sequence[BuildView], names: dict[str, str]) -> None:
    rows = []
    before: dict[str, float] = {}
    for build in builds:
        figures = _figures(build)
        commit = join(
            context.commit(build.commit, dirty=build.dirty), formatting.first_line(build.subject, 50)
        )
        steps = [resources.with_step(name, figures.get(name), before.get(name)) for name in names]
        rows.append([commit, context.link(formatting.status(build.status), "build", id=build.id), *steps])
        before = figures or before
    markup.table(["Commit", "Build", *names.values()], rows[::-1][: tables.MOST_ROWS], right=names.values())
    tables.say_if_cut(len(rows))
    if (kernels := len(builds[-1].kernels)) > 1:
        markup.note(
            f"It has {kernels} kernels. Resources are the worst among them, and the main loop is the longest."
        )


def render(context: Context) -> None:
    client, project = context.client, context.project.name
    targets = list(client.build_targets(project=project))
    if not targets:
        markup.note("No builds are stored. The commands build and run store theirs.")
        return
    row = st.container(horizontal=True)
    with row:
        arch = controls.choose(
            "arch", "Architecture", sorted({each.arch or "" for each in targets}), width=170
        )
        variants = [each.variant for each in targets if (each.arch or "") == arch]
        variant = controls.choose("variant", "Variant", variants, width=380)
        found = list(client.builds(project=project, variant=variant, arch=arch, limit=150))[::-1]
        shapes = {formatting.shape(build.shape) if build.shape else "" for build in found}
        shape = controls.choose("shape", "Built for", sorted(shapes), hide_single=True)
    # The last build of each commit: the main branch in order, and then the rest by time.
    last = {(b.commit, b.dirty): b for b in found if (formatting.shape(b.shape) if b.shape else "") == shape}
    builds = sorted(
        last.values(), key=lambda b: (b.dirty or b.position is None, b.position or 0, b.started_at)
    )
    present = dict.fromkeys(name for build in builds for name in _figures(build))
    titles = resources.titles(builds[-1].backend)
    if present:
        labels = {name: resources.title(name, builds[-1].backend) for name in present}
        with row:
            name = controls.choose("figure", "Figure", labels, width=280)
        _chart(context, builds, name, labels[name])
    else:
        markup.note("This compiler reports no registers or occupancy.")
    _table(context, builds, {name: title for name, title in titles.items() if name in present})
    context.export(
        "builds", (build.model_dump(mode="json", exclude={"kernels"}) | _figures(build) for build in builds)
    )
