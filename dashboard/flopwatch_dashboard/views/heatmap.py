"""Heatmap: each variant's ratio to a baseline at each shape."""

import math
from collections import Counter, defaultdict

import streamlit as st

from flopwatch.charts import formatting, html
from flopwatch.charts.html import Cell, join, tag
from flopwatch.core.records import FAILURES
from flopwatch.schemas import StoredResult
from flopwatch_dashboard import axes, controls, markup, pickers, views
from flopwatch_dashboard.context import Context

VIEW = views.View("Heatmap", 20)

# No variant's name starts with a bracket.
_MAIN, _FASTEST = "[main]", "[fastest]"


def shade(ratio: float) -> str:
    """Orange below the baseline and blue above, deepest at a quarter of its speed and at four times."""
    depth = min(1.0, abs(math.log2(max(ratio, 1e-9))) / 2) ** 0.7
    return f"background: rgba({'230, 120, 0' if ratio < 1 else '0, 114, 210'}, {0.05 + 0.6 * depth:.2f})"


def _cell(context: Context, result: StoredResult | None) -> Cell:
    if result is None:
        return Cell(tag("td", class_="fw-heat"))
    speed = formatting.speed(result)
    style = kind = None
    label: object
    if result.status in FAILURES:
        label, kind = f"✕ {result.status.replace('_', ' ')}", "fw-failed"
    elif result.ratio is None:
        label = html.dim(speed or "\u2013")
    else:
        label = f"{result.ratio:.2f}" if result.ratio >= 0.01 else f"{result.ratio:.1g}"
        label, style = f"{label}{'*' * bool(result.flags)}", shade(result.ratio)
    link = context.link(label, "result", id=result.id)
    return Cell(tag("td", link, class_=f"fw-heat {kind or ''}", style=style, title=speed or result.reason))


def _grid(context: Context, results: list[StoredResult]) -> None:
    axis = axes.ShapeAxis(results)
    shapes = axis.labels
    rows: dict[tuple[str, str | None, str | None], dict[str, StoredResult]] = defaultdict(dict)
    for result in results:
        rows[result.variant, result.layout, result.out_dtype][axis.label(result.shape)] = result

    def typical(cells: dict[str, StoredResult]) -> float:
        ratios = sorted(cell.ratio for cell in cells.values() if cell.ratio)
        return ratios[len(ratios) // 2] if ratios else 0

    names = Counter(variant for variant, _, _ in rows)
    body = [
        [
            join(
                html.link(variant, context.kernel_url(next(iter(cells.values())))),
                html.dim(layout, out_dtype) if names[variant] > 1 else None,
            ),
            *(_cell(context, cells.get(shape)) for shape in shapes),
        ]
        for (variant, layout, out_dtype), cells in sorted(rows.items(), key=lambda row: -typical(row[1]))
    ]
    if axis.title != "Shape":
        markup.note(axis.title)
    markup.table(
        ["Variant", *(shape.replace("\u00d7", "\u200b\u00d7") for shape in shapes)], body, kind="fw-heatmap"
    )


def _pick_baseline(results: list[StoredResult]) -> str:
    if all(len(result.baselines) < 2 for result in results):
        return _MAIN
    names = {each.name: each.name for result in results for each in result.baselines}
    options = {_MAIN: "The main baseline", _FASTEST: "The fastest baseline"} | names
    return controls.choose("against", "Against", options)


def render(context: Context) -> None:
    with st.container(horizontal=True):
        filters = pickers.pick_group(context)
        place = pickers.pick_place(context, filters["device"])
        results = pickers.results_at(context, place, filters)
        against = _pick_baseline(results)
    if not results:
        markup.note("This device has no such results there.")
        return
    pickers.say_origin(results)
    # Ratios to different baselines are not comparable, so each baseline has a grid of its own.
    usual = {result.variant: result.baseline for result in results if result.baseline}
    first = next(iter(usual.values()), None)
    grids = defaultdict(list)
    for result in results:
        if against == _MAIN:
            grids[result.baseline or usual.get(result.variant, first)].append(result)
        elif against == _FASTEST:
            grids["the fastest baseline"].append(result.model_copy(update={"ratio": result.best_ratio}))
        else:
            ratio = next((each.ratio for each in result.baselines if each.name == against), None)
            grids[against].append(result.model_copy(update={"ratio": ratio}))
    for baseline, members in grids.items():
        markup.heading(
            f"Speed over {'the baseline' if baseline == 'baseline' else baseline}"
            if baseline
            else "Speed (there is no baseline)"
        )
        _grid(context, members)
    scale = [
        tag("span", f"{r:g}", class_="fw-swatch", style=shade(r)) for r in (0.25, 0.5, 0.8, 1, 1.25, 2, 4)
    ]
    markup.note(
        "Slower",
        join(*scale, by=""),
        "faster. A cell opens its result; a dash is an unsupported shape, and * a flagged result.",
    )
    context.export("heatmap", results)
