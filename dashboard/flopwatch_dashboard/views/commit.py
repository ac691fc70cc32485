"""A commit: its change against its parent on each device, its findings, builds and runs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice

import streamlit as st

from flopwatch.analysis.trend import geometric_mean
from flopwatch.charts import formatting, html
from flopwatch.charts.html import Html, dim, join, tag
from flopwatch.charts.series_table import change_badge
from flopwatch.client import ApiError
from flopwatch.core.result_view import build_figures
from flopwatch.schemas import BuildView, CommitView, Comparison
from flopwatch_dashboard import axes, finding_parts, markup, resources, tables, views
from flopwatch_dashboard.context import Context

VIEW = views.View("Commit", 100, listed=False)

_MOST_BASES, _MOST_ANCESTORS = 4, 50
_SECTIONS = {
    "Broke": ("broke",),
    "Slower": ("slower",),
    "Faster": ("faster",),
    "Mended": ("mended",),
    "Still failing": ("failing",),
}


def _parent(context: Context, commit: CommitView) -> CommitView | None:
    try:
        return context.client.commit(commit.parents[0], project=commit.project) if commit.parents else None
    except ApiError as error:
        if error.code != "not_found":
            raise
        return None


def _earlier(context: Context, commit: CommitView, device: str) -> Iterator[str]:
    """Earlier commits that may have results on the device, nearest first."""
    step: CommitView | None = commit
    for _ in range(_MOST_ANCESTORS):
        if step is None:
            return
        if step.position is not None:
            points = context.client.trend(
                project=step.project, device=device, at=step.sha, limit=_MOST_BASES + 1
            )
            yield from (point.commit for point in points if point.commit != commit.sha)
            return
        if step.swept and step is not commit:
            yield step.sha
        step = _parent(context, step)


def _last_measured(context: Context, commit: CommitView, device: str) -> Iterator[str]:
    """Where a few of its series were measured before, for a project that sweeps little at each commit."""
    for result in context.client.results(
        commit.sha, project=commit.project, device=device, limit=_MOST_BASES
    ):
        if result.position is not None:
            points = context.client.history(result.series)
            yield from islice((p.commit for p in points if p.commit and p.order < result.position), 1)


def _against_parent(context: Context, commit: CommitView, device: str) -> tuple[str | None, list[Comparison]]:
    """The nearest earlier commit with a series in common, if there is one, and the comparison with it."""
    nearest = islice(_earlier(context, commit, device), _MOST_BASES)
    for base in chain(nearest, _last_measured(context, commit, device)):
        items = list(
            context.client.compare(project=commit.project, base=base, head=commit.sha, device=device)
        )
        if any(item.base and item.head for item in items):
            return base, [item for item in items if item.head]
    return None, []


def _section(item: Comparison) -> str:
    """An imported change has no interval and so no verdict: it is listed by its direction."""
    if item.verdict == "unsure" and item.speedup and item.speedup_low is None:
        return "Slower" if item.speedup < 1 else "Faster"
    return next((title for title, verdicts in _SECTIONS.items() if item.verdict in verdicts), "Unchanged")


def _card(
    context: Context, commit: CommitView, device: str, base: str | None, items: Sequence[Comparison]
) -> Html:
    if base is None:
        return html.card(device, dim("Nothing to compare"), "No earlier result of its series was found.")
    factors = [factor for item in items if (factor := tables.speed_change(item))]
    counts = Counter(map(_section, items))
    standing_in = None if commit.parents and commit.parents[0] == base else "(the nearest with these series)"
    return html.card(
        device,
        change_badge(geometric_mean(factors)) or dim("No speeds in common"),
        join(f"Geometric mean of {len(factors):,} series, against", context.commit(base), standing_in),
        ", ".join(f"{counts[title]} {title.lower()}" for title in _SECTIONS if counts[title]),
    )


def _builds(context: Context, commit: CommitView, bases: Sequence[str]) -> None:
    def at(sha: str) -> dict[tuple[str, str | None, str], BuildView]:
        found = list(context.client.builds(project=commit.project, commit=sha, limit=1000))[::-1]
        return {
            (b.variant, b.arch, formatting.shape(b.shape) if b.shape else ""): b for b in found if not b.dirty
        }

    builds = at(commit.sha)
    if not builds:
        return
    parent = _parent(context, commit)
    earlier = dict.fromkeys([*bases, *([parent.sha] if parent else [])])
    before = {key: build for sha in earlier for key, build in at(sha).items()}
    rows = []
    for key, build in sorted(builds.items(), key=lambda pair: (pair[1].status == "ok", pair[1].variant)):
        new = build_figures([vars(kernel) for kernel in build.kernels])
        old = build_figures([vars(kernel) for kernel in before[key].kernels]) if key in before else {}
        figures = [
            join(dim(title), resources.with_step(name, new[name], old.get(name)))
            for name, title in resources.titles(build.backend).items()
            if name in new
        ]
        status = context.link(formatting.status(build.status), "build", id=build.id)
        told = join(*figures, formatting.first_line(build.reason), by=" · ")
        rows.append([join(build.variant, dim(key[2])), build.arch, status, told])
    markup.heading("Builds")
    markup.table(["Variant", "Architecture", "Build", "Resources"], rows, kind="fw-tall")
    context.export("builds", builds.values())


def render(context: Context) -> None:
    if not (revision := st.query_params.get("id")):
        markup.note("Choose a commit: click a point of a trend, or a SHA anywhere.")
        return
    client = context.client
    commit = client.commit(revision, project=st.query_params.get("project"))
    context = context.of(commit.project)
    markup.heading(tag("code", commit.sha[:8]), commit.subject)
    markup.line(
        join(
            commit.author,
            commit.committed_at and formatting.moment(commit.committed_at),
            join("parent", *map(context.commit, commit.parents)) if commit.parents else None,
            f"not in {context.project.main_branch}" if commit.position is None else None,
            context.forge_link("Open on the forge", "commit", commit.sha),
            by=" · ",
        )
    )
    runs = list(client.runs(project=commit.project, commit=commit.sha, limit=1000))
    swept = {
        run.device.name for run in runs if run.device and not run.dirty and run.purpose in ("sweep", "import")
    }
    compared = {device: _against_parent(context, commit, device) for device in sorted(swept)}
    markup.cards(_card(context, commit, device, *pair) for device, pair in compared.items())
    if not swept:
        markup.note(
            "It has no clean sweep.", tag("code", f"flopwatch run --commits {commit.sha[:12]}"), "makes one."
        )
    if findings := [each for each in finding_parts.recent(context) if commit.sha in (each.commit, each.bad)]:
        markup.heading("Findings")
        finding_parts.table(context, findings)
    items = [item for _, its in compared.values() for item in its]
    items.sort(key=lambda item: -max(item.speedup or 1, 1 / (item.speedup or 1)))
    for title in _SECTIONS:
        if its := [item for item in items if _section(item) == title]:
            markup.heading(title, dim(len(its)))
            tables.comparisons(context, its, "Before", "After", kind="fw-tall")
    if items:
        quiet = sum(_section(item) == "Unchanged" for item in items)
        markup.note(f"{quiet:,} other series are new, the same, or too noisy to tell.")
        tables.explain_verdicts(items)
    elif swept:
        markup.heading("Results")
        results = axes.in_order(list(client.results(commit.sha, project=commit.project)))
        tables.results(context, sorted(results, key=lambda result: result.variant))
        context.export("results", results)
    context.export("changes", items)
    context.export("findings", findings)
    _builds(context, commit, [base for base, _ in compared.values() if base])
    if runs:
        markup.heading("Runs")
        tables.runs(context, runs[: tables.MOST_ROWS])
        tables.say_if_cut(len(runs))
        context.export("runs", [run.model_dump(mode="json", exclude={"device"}) for run in runs])
