"""The chart of a figure over commits."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

from flopwatch.analysis.trend import DROP
from flopwatch.charts import formatting, html, vega
from flopwatch.charts.vega import layer, tooltip
from flopwatch.core.formatting import format_number
from flopwatch.core.records import FAILURES
from flopwatch.schemas import Point
from flopwatch.schemas.findings import SPEEDS, Summary
from flopwatch_dashboard import axes, markup
from flopwatch_dashboard.context import Context

Values = tuple[float | None, float | None, float | None, Mapping[Any, float | None]]

_CROSS = "M-1,-.7L-.7,-1L0,-.3L.7,-1L1,-.7L.3,0L1,.7L.7,1L0,.3L-.7,1L-1,.7L-.3,0z"
FINDINGS_KEY = "▼ a regression\u2003▲ a speed-up"
SMALL_KEY = f"{FINDINGS_KEY}\u2003✕ a failure. A point opens its result."
_KEY = {
    "finding": FINDINGS_KEY,
    "failure": "✕ a failure",
    "change": "┆ card, host or versions changed",
    "apart": "╌ the baseline of the variant of that colour",
    "interval": "│ 95% interval",
}


def values(point: Point, figure: str) -> Values:
    """The point's value, the bounds of its interval, and the value of each baseline."""
    low, high, time_s = point.time_low_s, point.time_high_s, point.time_s
    if figure == "ratio":
        return point.ratio, point.ratio_low, point.ratio_high, {point.baseline: point.ratio and 1.0}
    if figure == "best_ratio":
        best = point.fastest_baseline
        return (best.ratio, best.ratio_low, best.ratio_high, {None: 1.0}) if best else (None, None, None, {})
    if figure == "roofline_share":
        return point.roofline_share and 100 * point.roofline_share, None, None, {}
    if figure == "time":
        times = {each.name: time_s and each.ratio and time_s * each.ratio * 1e6 for each in point.baselines}
        return time_s and time_s * 1e6, low and low * 1e6, high and high * 1e6, times
    if figure != "rate":
        return point.value, None, None, {point.baseline: point.baseline_value}
    rates = {each.name: each.rate for each in point.baselines}
    if point.rate and time_s and low and high:
        return point.rate, point.rate * time_s / high, point.rate * time_s / low, rates
    return point.rate, None, None, rates


def _slots(lines: Mapping[str, Sequence[Point]], by_time: bool) -> dict[str, str]:
    """Each point's place on the axis. Lines are oldest first, and may each lack some commits."""
    points = [point for line in lines.values() for point in line]
    if by_time:
        runs = {point.run: point for point in sorted(points, key=lambda point: point.started_at)}
        places = {run: vega.slot(i, f"{p.started_at:%b %d %H:%M}") for i, (run, p) in enumerate(runs.items())}
        return {point.id: places[point.run] for point in points}
    order = sorted(points, key=lambda point: point.order)
    shas = dict.fromkeys(point.commit or "" for point in order)
    places = {sha: vega.slot(index, sha[:7]) for index, sha in enumerate(shas)}
    return {point.id: places[point.commit or ""] for point in points}


def _is_gain(finding: Summary, before: Point | None, point: Point) -> bool:
    """A finding can hold changes both ways, so where this series plainly moved, that decides."""
    if finding.kind in SPEEDS and before and before.rate and point.rate:
        factor = point.rate / before.rate
        if not DROP < factor < 1 / DROP:
            return factor > 1
    return formatting.is_gain(finding)


def _rows(
    context: Context,
    name: str,
    point: Point,
    figure: str,
    x: str,
    finding: Summary | None,
    before: Point | None,
) -> list[dict[str, Any]]:
    if point.retraction is not None:
        return []
    value, low, high, of_baselines = values(point, figure)
    commit = f"{(point.commit or 'none')[:8]}{' (dirty)' if point.dirty else ''} {point.subject or ''}"
    date = formatting.moment(point.committed_at or point.started_at)
    row = {
        "x": x,
        "name": name,
        "url": context.url("result", id=point.id),
        "Variant": name,
        "Commit": commit,
        "Date": date,
    }
    rows: list[dict[str, Any]] = []
    if point.status in FAILURES:
        why = f"{point.status.replace('_', ' ')}: {formatting.first_line(point.reason) or ''}"
        rows.append(row | {"kind": "result", "Value": why, "failed": True})
    elif value is not None:
        bounds = f" ({format_number(low)} to {format_number(high)})" if low and high else ""
        rows.append(
            row | {"kind": "result", "y": value, "Value": f"{format_number(value)}{bounds}", "failed": False}
        )
        rows.append({"kind": "line", "x": x, "name": name, "y": value})
        if low and high:
            rows.append({"kind": "interval", "x": x, "name": name, "y": low, "high": high})
    rows += [
        {"kind": "baseline", "x": x, "name": axes.baseline_label(baseline), "y": y, "of": name, "main": not n}
        for n, (baseline, y) in enumerate(of_baselines.items())
        if y is not None
    ]
    if point.changes:
        rows.append(row | {"kind": "change", "Changed": "; ".join(point.changes)})
    if finding:
        told = {"Finding": f"{finding.headline} ({finding.state})", "gain": _is_gain(finding, before, point)}
        place = {"url": context.url("finding", id=finding.id), "y": value, "failed": value is None}
        rows.append(row | {"kind": "finding", **told, **place})
    return rows


def _chart(
    context: Context,
    lines: Mapping[str, Sequence[Point]],
    figure: str,
    title: str | None,
    findings: Mapping[str, Summary],
    *,
    by_time: bool = False,
    keyed_baselines: Sequence[str] | None = None,
) -> tuple[vega.Spec, set[str]] | None:
    """The chart and the kinds of mark in it. With `keyed_baselines` it is small, and has no legend."""
    slots = _slots(lines, by_time)
    rows = [
        row
        for name, line in lines.items()
        for before, point in zip([None, *line], line, strict=False)
        for row in _rows(context, name, point, figure, slots[point.id], findings.get(point.id), before)
    ]
    if not any(row["kind"] == "result" for row in rows):
        return None
    kinds = {row["kind"] for row in rows} | {"failure" for row in rows if row.get("failed")}
    heights = [row[key] for row in rows for key in ("y", "high") if row.get(key) is not None] or [0, 1]
    floor, ceiling = vega.span(heights)
    for row in rows:
        if row.get("failed"):
            row["y"] = floor

    if (
        figure not in ("ratio", "best_ratio")
        and "baseline" in kinds
        and axes.baselines_apart([line[0] for line in lines.values() if line])
    ):
        kinds.add("apart")
        rows = [row | {"name": row["of"]} if "of" in row else row for row in rows if row.get("main", True)]
    baselines = sorted({row["name"] for row in rows if row["kind"] == "baseline"} - lines.keys())
    colour, symbol = vega.by_name(list(lines), keyed_baselines or baselines)
    places = len(set(slots.values()))
    x = vega.commit_axis("Run (UTC)" if by_time else "Commit, oldest first", slots.values())
    y = vega.quantity("y", title, domain=[floor, ceiling], nice=False, zero=False)
    small = keyed_baselines is not None
    if small:
        colour, symbol = colour | {"legend": None}, symbol | {"legend": None}
        x, y["axis"]["tickCount"] = vega.commit_axis(None, slots.values(), 3), 4
    dot = {"type": "point", "filled": True, "opacity": 1}
    line = layer(
        "line", {"type": "line", "strokeWidth": 1.8}, x=x, y=y | {"aggregate": "median"}, color=colour
    )
    dashed = {"type": "line", "strokeDash": vega.DASH, "strokeWidth": 2}
    faint = {"type": "rule", "color": vega.GREY, "strokeDash": [2, 3], "strokeWidth": 2, "opacity": 0.7}
    median = y | {"aggregate": "median"}
    points = layer(
        "result",
        dot,
        x=x,
        y=y,
        color=colour,
        shape=symbol | {"condition": {"test": "datum.failed", "value": _CROSS}},
        size={
            "condition": {"test": "datum.failed", "value": 200},
            "value": 70 if places < 60 and not small else 25,
        },
        tooltip=tooltip("Variant", "Value", "Commit", "Date"),
    )
    optional = {
        "change": layer("change", faint, x=x, tooltip=tooltip("Changed", "Commit")),
        "baseline": layer("baseline", dashed, x=x, y=median, color=colour),
        "interval": layer(
            "interval",
            {"type": "rule", "strokeWidth": 2, "aria": False},
            x=x,
            y=y,
            y2={"field": "high"},
            color=colour,
        ),
    }
    layers = [spec for kind, spec in optional.items() if kind in kinds]
    if "baseline" in kinds and places == 1:
        layers.append(
            layer("baseline", dot | {"size": 160, "shape": vega.DASHES}, x=x, y=median, color=colour)
        )
    layers += [line, vega.clickable(points), vega.finding_marks(x, y)]
    return vega.chart(rows, layers, height=150 if small else 420), kinds


def small_chart(
    context: Context,
    points: Sequence[Point],
    figure: str,
    findings: Mapping[str, Summary],
    baselines: Sequence[str],
) -> vega.Spec | None:
    """One series, among others like it that share the `baseline_key`."""
    lines = {points[0].variant: points} if points else {}
    drawn = _chart(context, lines, figure, None, findings, keyed_baselines=baselines)
    return drawn[0] if drawn else None


def baseline_key(baselines: Sequence[str]) -> list[html.Html]:
    return [
        html.join(html.tag("b", "╌╌", style=f"color: {colour}"), f"{name}\u2003")
        for name, colour in zip(baselines, cycle(vega.BASELINE_COLOURS))
    ]


def draw(
    context: Context,
    lines: Mapping[str, Sequence[Point]],
    figure: str,
    title: str,
    findings: Mapping[str, Summary],
    *,
    by_time: bool,
) -> None:
    """`findings` are by the id of the result at which each begins."""
    drawn = _chart(context, lines, figure, title, findings, by_time=by_time)
    if drawn is None:
        markup.note("None of these results has that figure.")
        return
    spec, kinds = drawn
    markup.chart(spec)
    key = [meaning for kind, meaning in _KEY.items() if kind in kinds]
    markup.note("\u2003".join([*key, "A point opens its result, and a triangle its finding."]))
