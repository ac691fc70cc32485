"""The charts of each device's trend over commits, with its findings marked."""

from collections.abc import Callable, Mapping, Sequence
from itertools import cycle
from typing import Any, Literal

from flopwatch.charts import formatting, vega
from flopwatch.charts.html import Html, tag
from flopwatch.schemas.findings import Summary
from flopwatch.schemas.trend import TrendPoint

# Each device's points, oldest first.
Trends = Mapping[str, Sequence[TrendPoint]]
Marks = Sequence[tuple[str, TrendPoint, Summary]]
Figure = Literal["index", "ratio"]

TITLES: dict[Figure, str] = {
    "index": "Speed: geometric mean, 1 at the oldest commit",
    "ratio": "Ratio to the baseline: geometric mean",
}


def device_name(device: str | None) -> str:
    return device or "No device"


def legend(trends: Trends, marks: Marks) -> Html:
    """One for both charts."""
    looks = zip(trends, cycle(vega.COLOURS), cycle(vega.SHAPES.values()))
    entries = [(glyph, colour, device) for device, colour, glyph in looks]
    if marks:
        entries += [("▼", vega.ALARM, "regression"), ("▲", vega.GAIN, "speed-up")]
    if any(point.change is None for points in trends.values() for point in points[1:]):
        entries.append(("○", vega.GREY, "no series in common with the commit before"))
    keys = (
        tag("span", tag("span", glyph, style=f"color: {colour}"), " ", name)
        for glyph, colour, name in entries
    )
    return tag("p", *keys, class_="fw-legend")


def place_findings(
    trends: Trends, findings: Sequence[Summary], order_of: Callable[[str], int | None]
) -> Marks:
    """Each finding that is not dismissed, at its device's first point that has it.

    `order_of` gives the place in the branch of a commit that a bisection named and no sweep measured.
    """
    marks = []
    for finding in findings:
        points = trends.get(device_name(finding.device))
        if not points or finding.state == "dismissed":
            continue
        point = next((each for each in points if each.commit == finding.bad), None)
        recent = finding.origin == "measured" and finding.found_at >= (
            points[0].committed_at or finding.found_at
        )
        if (
            point is None
            and recent
            and (order := order_of(finding.bad)) is not None
            and order > points[0].order
        ):
            point = next((each for each in points if each.order >= order), None)
        if point:
            marks.append((device_name(finding.device), point, finding))
    return marks


def _change(point: TrendPoint) -> str:
    if point.change is None:
        return "no series in common with the commit before"
    return f"{formatting.change(point.change)} over {point.shared:,} series"


def trend_chart(
    trends: Trends,
    marks: Marks,
    figure: Figure,
    commit_url: Callable[[str], str | None],
    finding_url: Callable[[str], str | None],
) -> vega.Spec | None:
    """None if no point has that figure."""
    commits = sorted({(point.order, point.commit) for points in trends.values() for point in points})
    slots = {sha: vega.slot(index, sha[:7]) for index, (_, sha) in enumerate(commits)}

    def row(kind: str, device: str, point: TrendPoint) -> dict[str, Any]:
        commit = f"{point.commit[:8]} {formatting.date(point.committed_at)} {point.subject or ''}"
        place = {"kind": kind, "name": device, "x": slots[point.commit], "y": getattr(point, figure)}
        return place | {"Device": device, "Commit": commit}

    rows: list[dict[str, Any]] = [
        row("point", device, point)
        | {"url": commit_url(point.commit), "Value": f"{value:.3f} ({point.series:,} series)"}
        | {"Speed": _change(point), "apart": point.change is None and point is not points[0]}
        for device, points in trends.items()
        for point in points
        if (value := getattr(point, figure))
    ]
    if not rows:
        return None
    low, high = vega.span([each["y"] for each in rows])
    # Losses are drawn last, so that a gain at the same commit does not cover one.
    rows += [
        row("finding", device, point)
        | {"url": finding_url(finding.id), "Finding": f"{finding.headline} ({finding.state})", "gain": gain}
        for gain in (True, False)
        for device, point, finding in marks
        if formatting.is_gain(finding) == gain and getattr(point, figure)
    ]
    x = vega.commit_axis(None, slots.values(), 6)
    x["scale"]["domain"] = list(slots.values())
    y = vega.quantity("y", None, domain=[low, high + 0.06 * (high - low)], nice=False, zero=False)
    y["axis"]["tickCount"] = 5
    colour, symbol = (channel | {"legend": None} for channel in vega.by_name(list(trends)))
    dot = {"type": "point", "filled": True, "opacity": 1, "size": 45 if len(slots) < 60 else 16}
    points = vega.layer(
        "point",
        dot | {"strokeWidth": 1.2},
        x=x,
        y=y,
        color=colour,
        stroke=colour,
        shape=symbol,
        fillOpacity={"condition": {"test": "datum.apart", "value": 0}, "value": 1},
        tooltip=vega.tooltip("Device", "Value", "Speed", "Commit"),
    )
    layers = [
        vega.layer("point", {"type": "line", "strokeWidth": 1.8, "aria": False}, x=x, y=y, color=colour),
        vega.clickable(points),
        vega.finding_marks(x, y),
    ]
    return vega.chart(rows, layers, height=200)
