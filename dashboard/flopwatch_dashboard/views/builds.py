"""Builds: registers, spills and occupancy over commits."""

from collections.abc import Sequence

import streamlit as st

from flopwatch.core.formatting import format_number
from flopwatch.core.result_view import build_figures
from flopwatch.schemas import BuildView
from flopwatch_dashboard import charts, controls, formatting, markup, resources, tables, views
from flopwatch_dashboard.context import Context
from flopwatch_dashboard.markup import Html, badge, join

VIEW = views.View("Builds", 60)

_WORSE_WHEN_MORE = {"spills": True, "scratch_bytes": True, "occupancy": False}


def _figures(build: BuildView) -> dict[str, float]:
    return build_figures([vars(kernel) for kernel in build.kernels])


def _with_step(name: str, value: float | None, before: float | None) -> Html | None:
    if value is None or before is None or value == before:
        return None if value is None else join(format_number(value))
    worse = _WORSE_WHEN_MORE.get(name)
    step = badge(
        f"{value - before:+,g}", "plain" if worse is None else "bad" if (value > before) == worse else "good"
    )
    return join(step, format_number(value))


def _chart(builds: Sequence[BuildView], name: str, title: str) -> None:
    rows = [
        {
            "kind": "build",
            "x": charts.slot(index, (build.commit or "none")[:7] + "*" * build.dirty),
            "y": figures[name],
            "Commit": f"{(build.commit or 'none')[:8]} {build.subject or ''}",
            "Value": format_number(figures[name]),
        }
        for index, build in enumerate(builds)
        if name in (figures := _figures(build))
    ]
    mark = {
        "type": "line",
        "interpolate": "step-after",
        "color": charts.COLOURS[0],
        "point": {"size": 60, "color": charts.COLOURS[0]},
    }
    x = charts.commit_axis("Commit, oldest first", (str(row["x"]) for row in rows))
    y = charts.quantity("y", title)
    charts.draw(
        rows, [charts.layer("build", mark, x=x, y=y, tooltip=charts.tooltip("Value", "Commit"))], height=280
    )


def _table(context: Context, builds: Sequence[BuildView], names: dict[str, str]) -> None:
    rows = []
    before: dict[str, float] = {}
    for build in builds:
        figures = _figures(build)
        commit = join(
            context.commit(build.commit, dirty=build.dirty), formatting.first_line(build.subject, 50)
        )
        steps = [_with_step(name, figures.get(name), before.get(name)) for name in names]
        rows.append([commit, context.link(formatting.status(build.status), "builds", id=build.id), *steps])
        before = figures or before
    markup.table(["Commit", "Build", *names.values()], rows[::-1][: tables.MOST_ROWS], right=names.values())
    tables.say_if_cut(len(rows))


def render(context: Context) -> None:
    client, project = context.client, context.project.name
    if build_id := st.query_params.get("id"):
        build = client.build(build_id)
        context = context.of(build.project)
        markup.line(
            markup.tag("b", build.variant),
            "for",
            build.arch,
            "at",
            context.commit(build.commit, dirty=build.dirty),
        )
        resources.show(build, log_open=True)
        context.offer_csv("build", build.kernels)
        return
    targets = list(client.build_targets(project=project))
    if not targets:
        markup.note("No builds are stored. `flopwatch build` and `flopwatch run` store theirs.")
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
        _chart(builds, name, labels[name])
    else:
        markup.note("This compiler reports no registers or occupancy.")
    _table(context, builds, {name: title for name, title in titles.items() if name in present})
    context.offer_csv(
        "builds", (build.model_dump(mode="json", exclude={"kernels"}) | _figures(build) for build in builds)
    )
