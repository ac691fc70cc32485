"""The roofline chart."""

from typing import Any

from flopwatch.charts import vega
from flopwatch.core.formatting import format_number
from flopwatch.schemas import ResultDetail
from flopwatch_dashboard import axes, markup


def _moved_bytes(detail: ResultDetail, side: str) -> float | None:
    moved = [getattr(each, side) for each in detail.readings if each.name in ("read_bytes", "write_bytes")]
    return sum(moved) if len(moved) == 2 and None not in moved and sum(moved) > 0 else None


def draw(detail: ResultDetail) -> None:
    """Draws nothing unless the device's two peaks and the result's FLOPs and bytes are known."""
    result, device = detail.result, detail.run.device
    peak = device.peak_tflops.get(result.dtype or "") if device else None
    if not (device and peak and device.peak_bytes_per_s and detail.flops and detail.bytes and result.tflops):
        return
    counted = _moved_bytes(detail, "value")
    points = {result.variant: (detail.flops / (counted or detail.bytes), result.tflops)}
    if result.baseline_tflops:
        moved = (counted and _moved_bytes(detail, "baseline_value")) or detail.bytes
        points[axes.baseline_label(result.baseline)] = (detail.flops / moved, result.baseline_tflops)
    slope = device.peak_bytes_per_s / 1e12
    ridge = peak / slope
    intensities = [ridge, *(x for x, _ in points.values())]
    left, right = min(intensities) / 10, max(intensities) * 4
    rows: list[dict[str, Any]] = [
        {"kind": "roof", "x": x, "y": min(peak, x * slope)} for x in (left, ridge, right)
    ]
    rows += [
        {
            "kind": "point",
            "name": name,
            "x": x,
            "y": y,
            "FLOP/byte": format_number(x),
            "TFLOP/s": format_number(y),
        }
        for name, (x, y) in points.items()
    ]
    colour, symbol = vega.by_name(list(points))
    for channel in (colour, symbol):
        channel["legend"] = channel["legend"] | {"orient": "top"}
    x = vega.quantity("x", "Arithmetic intensity (FLOP/byte)", type="log", nice=False)
    y = vega.quantity("y", "TFLOP/s", type="log", nice=False, padding=14)
    for channel in (x, y):
        channel["axis"] |= {"tickCount": 5, "labelOverlap": True}
    dot = {"type": "point", "filled": True, "size": 130, "opacity": 0.9}
    layers = [
        vega.layer("roof", {"type": "line", "color": vega.GREY}, x=x, y=y),
        vega.layer(
            "point", dot, x=x, y=y, color=colour, shape=symbol, tooltip=vega.tooltip("FLOP/byte", "TFLOP/s")
        ),
    ]
    markup.heading("Roofline")
    markup.chart(vega.chart(rows, layers, height=300))
    markup.note(
        f"Roofs: {format_number(peak)} TFLOP/s and {slope:.2f} TB/s.",
        "Bytes are from the counters." if counted else "Bytes are the least that the operation must move.",
    )
