"""The table of series, each with a sparkline and its changes."""

from collections.abc import Callable, Sequence
from urllib.parse import quote

from flopwatch.analysis.trend import DROP, LARGE_DROP
from flopwatch.charts import formatting, html, vega
from flopwatch.charts.html import Html, badge, dim, join, link, tag
from flopwatch.core.formatting import format_speed
from flopwatch.schemas.trend import SeriesTrend

_WIDTH, _HEIGHT = 120, 22
_NUMBERS = ("Since last", "Over window", "Speed", "Ratio")


def worst_change(item: SeriesTrend) -> float:
    return min(item.change or 1, item.window_change or 1)


def sparkline(item: SeriesTrend) -> Html | None:
    """An image, since Streamlit strips inline SVG, and a Vega chart in each row would take seconds."""
    known = {index: speed for index, speed in enumerate(item.speeds) if speed}
    if not known:
        return None
    low, high = vega.span(list(known.values()))
    places = [
        (3 + (_WIDTH - 6) * index / max(1, len(item.speeds) - 1), _HEIGHT * (high - speed) / (high - low))
        for index, speed in known.items()
    ]
    colour = vega.ALARM if worst_change(item) <= DROP else "#3D9BD4"
    drawing = (
        f"<svg xmlns='http://www.w3.org/2000/svg' width='{_WIDTH}' height='{_HEIGHT}'>"
        f"<polyline fill='none' stroke='{colour}' stroke-width='1.4' stroke-linejoin='round' "
        f"points='{' '.join(f'{x:.0f},{y:.1f}' for x, y in places)}'/>"
        f"<circle fill='{colour}' r='2.4' cx='{places[-1][0]:.0f}' cy='{places[-1][1]:.1f}'/></svg>"
    )
    source = "data:image/svg+xml," + quote(drawing, safe=" ',=/:")
    return tag("img", class_="fw-spark", src=source, alt=f"Speed at {formatting.count(len(known), 'commit')}")


def change_badge(factor: float | None) -> Html | None:
    """Coloured where it is beyond the usual noise."""
    if factor is None:
        return None
    if DROP < factor < 1 / DROP:
        return dim(formatting.change(factor))
    return badge(
        formatting.change(factor), "bad" if factor <= LARGE_DROP else "warn" if factor < 1 else "good"
    )


def _age(item: SeriesTrend) -> Html | None:
    if item.dirty:
        return badge("dirty", "warn")
    if item.commits_behind is None:
        return dim("not in the window")
    return dim(f"{formatting.count(item.commits_behind, 'sweep')} ago") if item.commits_behind else None


def series_table(
    items: Sequence[SeriesTrend],
    kernel_url: Callable[[SeriesTrend], str | None],
    history_url: Callable[[SeriesTrend], str | None],
) -> Html:
    """A variant is named in bold on the first of its rows."""
    protocols = len({item.protocol for item in items}) > 1
    rows = []
    for index, item in enumerate(items):
        repeated = index and items[index - 1].variant == item.variant
        url, spark = history_url(item), sparkline(item)
        speed = format_speed(item.rate, item.unit, item.time_s) if item.status == "ok" else None
        name = link(dim(item.variant) if repeated else tag("b", item.variant), kernel_url(item))
        rows.append(
            [
                join(name, tag("div", link(formatting.shape(item.shape), url), class_="fw-narrow")),
                join(link(formatting.shape(item.shape), url), dim(item.dtype)),
                spark and link(spark, url),
                change_badge(item.change) if item.status == "ok" else formatting.status(item.status),
                change_badge(item.window_change),
                speed and join(speed, item.load and dim(item.load)),
                item.ratio and tag("span", f"{item.ratio:.3f}", title=item.baseline),
                join(item.device, dim(item.protocol) if protocols else None, _age(item)),
            ]
        )
    columns = ["Variant", "Shape", "Trend", *_NUMBERS, "Device"]
    return html.table(columns, rows, right=_NUMBERS, minor=["Shape"], kind="fw-series")
