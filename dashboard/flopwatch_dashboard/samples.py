"""The chart of raw timings."""

from collections.abc import Mapping, Sequence

from flopwatch.charts import vega
from flopwatch_dashboard import markup

_MOST_POINTS = 500


def draw(timings: Mapping[str, Sequence[float]]) -> None:
    """Times in the order they were taken, which shows drift and two humps as a histogram would not."""
    timings = {name: times for name, times in timings.items() if times}
    if not timings:
        markup.note("No samples are stored.")
        return
    scale, unit = (1e3, "ms") if min(map(max, timings.values())) > 2e-3 else (1e6, "µs")
    rows = [
        {"kind": "sample", "name": name, "x": index + 1, "y": times[index] * scale}
        for name, times in timings.items()
        for index in range(0, len(times), len(times) // _MOST_POINTS + 1)
    ]
    colour, symbol = vega.by_name(list(timings))
    for channel in (colour, symbol):
        channel["legend"] = channel["legend"] | {"orient": "top"}
    mark = {"type": "point", "filled": True, "size": 28 if len(rows) > 60 else 60, "opacity": 0.8}
    x = vega.quantity("x", "Sample, in order") | {"axis": {"tickMinStep": 1, "format": "d"}}
    y = vega.quantity("y", f"Time ({unit})", zero=False)
    markup.chart(
        vega.chart(rows, [vega.layer("sample", mark, x=x, y=y, color=colour, shape=symbol)], height=300)
    )
