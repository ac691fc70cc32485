"""The chart of speeds across shapes."""

from collections.abc import Sequence
from typing import Any

from flopwatch.charts import formatting, vega
from flopwatch.charts.vega import DASH, DASHES, by_name, clickable, layer, quantity, slot, slot_axis, tooltip
from flopwatch.schemas import StoredResult
from flopwatch_dashboard import axes, markup
from flopwatch_dashboard.context import Context


def draw(context: Context, results: Sequence[StoredResult], *, by: str = "variant") -> None:
    """Each variant (or device) over the shapes, and each baseline dashed. Lines join only ordered sizes."""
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
        place = {"x": slots[axis.label(result.shape)], "family": axis.lines[axis.label(result.shape)]}
        shown = {
            "url": context.url("result", id=result.id),
            "Variant": result.variant,
            "Shape": formatting.shape(result.shape),
            "Speed": formatting.speed(result),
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
    markup.chart(vega.chart(rows, layers, height=380 + min(60, len(best)) * 8))
    if apart and by == "variant":
        markup.note("A dashed line is the baseline of the variant of its colour.")
