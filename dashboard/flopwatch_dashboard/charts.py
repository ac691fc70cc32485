"""Vega-Lite charts. Users' text is only ever data in them, never a field's name or an expression."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import streamlit as st

from flopwatch.core.formatting import format_speed
from flopwatch.schemas import StoredResult
from flopwatch_dashboard import axes, formatting, markup
from flopwatch_dashboard.context import Context

Spec = dict[str, Any]

# Okabe and Ito's colours, less the yellow and the black that one of the two themes would lose.
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#8C6BD8"]
SHAPES = ["circle", "square", "triangle-up", "diamond", "triangle-down", "cross"]
GREY = "#8A8F98"
BASELINE_COLOURS = (GREY, "#A9825A", "#5F8F96", "#96709E")
ALARM = "#D55E00"
_MOST_LABELS = 16
DASH = [6, 4]
DASHES = "M-1.1,-.2h.8v.4h-.8zM.3,-.2h.8v.4h-.8z"


def slot(index: int, label: str) -> str:
    """A category of `slot_axis`, which sorts by its index and shows its label."""
    return f"{index:06d}{label}"


def commit_axis(title: str, slots: Iterable[str]) -> Spec:
    """A `slot_axis` for a history, which labels the newest and only as many others as fit."""
    newest_first = sorted(set(slots), reverse=True)
    spec = slot_axis(title, slanted=len(newest_first) > 10)
    spec["axis"]["values"] = newest_first[:: len(newest_first) // _MOST_LABELS + 1][::-1]
    return spec


def slot_axis(title: str, *, slanted: bool) -> Spec:
    axis = {"labelExpr": "slice(datum.value, 6)", "labelAngle": -35 if slanted else 0, "labelLimit": 260}
    return {
        "field": "x",
        "type": "ordinal",
        "title": title,
        "scale": {"type": "point", "padding": 0.4},
        "axis": axis | {"labelOverlap": slanted and "parity", "labelSeparation": 2},
    }


def quantity(field: str, title: str, **scale: object) -> Spec:
    return {"field": field, "type": "quantitative", "title": title, "scale": scale, "axis": {"format": ",~r"}}


def by_name(names: Sequence[str], baselines: Sequence[str] = ()) -> tuple[Spec, Spec]:
    """The colour and the shape of each `name`, under one legend. Baselines have muted colours."""
    legend = {
        "title": None,
        "labelLimit": 320,
        "symbolLimit": 60,
        "symbolOpacity": 1,
        "symbolStrokeWidth": 0,
        "rowPadding": 6,
    }
    base = {"field": "name", "type": "nominal", "legend": legend}
    domain = [*names, *baselines]
    colours = [COLOURS[index % len(COLOURS)] for index in range(len(names))]
    colours += [BASELINE_COLOURS[index % len(BASELINE_COLOURS)] for index in range(len(baselines))]
    shapes = [SHAPES[index % len(SHAPES)] for index in range(len(names))] + [DASHES] * len(baselines)
    return (
        base | {"scale": {"domain": domain, "range": colours}},
        base | {"scale": {"domain": domain, "range": shapes}},
    )


def layer(kind: str, mark: Spec, **encoding: object) -> Spec:
    """A layer of the rows of that `kind`."""
    return {"data": kind, "mark": mark, "encoding": encoding}


def tooltip(*titles: str) -> list[Spec]:
    return [{"field": title, "type": "nominal"} for title in titles]


def clickable(spec: Spec) -> Spec:
    """The layer whose points are links to their rows' `url`. A selection would spoil the Back button."""
    return spec | {"encoding": spec["encoding"] | {"href": {"field": "url"}}}


def draw(rows: Sequence[Mapping[str, Any]], layers: Sequence[Spec], *, height: int) -> None:
    """The rows go into the layers: given apart, Streamlit would draw the chart empty, and then again."""
    filled = [
        spec | {"data": {"values": values}}
        for spec in layers
        if (values := [row for row in rows if row["kind"] == spec["data"]])
    ]
    spec = {"layer": filled, "height": height, "padding": {"top": 6, "bottom": 2}}
    st.vega_lite_chart(spec=spec, width="stretch")


def across_shapes(context: Context, results: Sequence[StoredResult], *, by: str = "variant") -> None:
    """A line for each variant (or device) over the shapes, and a dashed one for each baseline."""
    timed = [result for result in results if result.status == "ok" and (result.rate or result.time_s)]
    if not timed:
        return
    rated = [result for result in timed if result.rate]
    timed = [result for result in rated if result.unit == rated[0].unit] or timed
    axis, apart = axes.ShapeAxis(timed), axes.baselines_apart(timed)
    slots = {label: slot(index, label) for index, label in enumerate(axis.labels)}
    rows: list[dict[str, Any]] = []
    best: dict[str, float] = {}
    for result in timed:
        name, value = getattr(result, by), result.rate or (result.time_s or 0) * 1e6
        best[name] = max(best.get(name, 0), value)
        place = {"x": slots[axis.label(result.shape)], "family": axis.family(result.shape)}
        shown = {
            "url": context.url("result", id=result.id),
            "Variant": result.variant,
            "Shape": formatting.shape(result.shape),
            "Speed": format_speed(result.rate, result.unit, result.time_s),
            "Ratio": f"{result.ratio:.3f} of {result.baseline}" if result.ratio else "no baseline",
        }
        rows.append({"kind": "result", "name": name, "y": value, **place, **shown})
        for baseline in result.baselines[: 1 if apart else None]:
            if baseline.rate and by == "variant":
                label = name if apart else axes.baseline_label(baseline.name)
                rows.append({"kind": "baseline", "name": label, "y": baseline.rate, **place})
    baselines = [] if apart else sorted({row["name"] for row in rows if row["kind"] == "baseline"})
    colour, symbol = by_name(sorted(best, key=lambda name: -best[name]), baselines)
    x = slot_axis(axis.title, slanted=max(map(len, slots)) * len(slots) > 125)
    y = quantity("y", timed[0].unit if rated else "Time (µs)")
    dot = {"type": "point", "filled": True, "size": 70, "opacity": 1}
    hint = tooltip("Variant", "Shape", "Speed", "Ratio")
    median, family = y | {"aggregate": "median"}, {"field": "family"}
    dashed = {"type": "line", "strokeDash": DASH, "strokeWidth": 1.2 if apart else 2.5}
    layers = [
        layer("result", {"type": "line", "strokeWidth": 1.5}, x=x, y=y, color=colour, detail=family),
        layer("baseline", dashed, x=x, y=median, color=colour, detail=family),
        layer("baseline", dot | {"size": 160, "shape": DASHES}, x=x, y=median, color=colour),
        clickable(layer("result", dot, x=x, y=y, color=colour, shape=symbol, tooltip=hint)),
    ]
    draw(rows, layers, height=max(400, min(60, len(best)) * 24 + 110))
    if apart and by == "variant":
        markup.note("A dashed line is the baseline of the variant of its colour.")
