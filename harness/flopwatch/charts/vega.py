"""Parts of Vega-Lite charts. Users' text is only ever data in them, never a field's name or an expression."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Spec = dict[str, Any]

# Okabe and Ito's colours, less the yellow and the black that one of the two themes would lose.
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#8C6BD8"]
# Triangles are for findings.
SHAPES = {"circle": "●", "square": "■", "diamond": "◆", "cross": "✚"}
GREY = "#8A8F98"
BASELINE_COLOURS = (GREY, "#A9825A", "#5F8F96", "#96709E")
ALARM, GAIN = "#D55E00", "#009E73"
DASH = [6, 4]
DASHES = "M-1.1,-.2h.8v.4h-.8zM.3,-.2h.8v.4h-.8z"


def slot(index: int, label: str) -> str:
    """A category of `slot_axis`, which sorts by its index and shows its label."""
    return f"{index:06d}{label}"


def commit_axis(title: str | None, slots: Iterable[str], most: int = 16) -> Spec:
    """A `slot_axis` for a history, which labels the newest and no more than `most` in all."""
    newest_first = sorted(set(slots), reverse=True)
    spec = slot_axis(title, slanted=min(most, len(newest_first)) > 8)
    spec["axis"]["labelOverlap"] = "parity"
    spec["axis"]["values"] = newest_first[:: len(newest_first) // most + 1][::-1]
    return spec


def slot_axis(title: str | None, *, slanted: bool) -> Spec:
    axis = {"labelExpr": "slice(datum.value, 6)", "labelAngle": -35 if slanted else 0, "labelLimit": 260}
    return {
        "field": "x",
        "type": "ordinal",
        "title": title,
        "scale": {"type": "point", "padding": 0.4},
        "axis": axis | {"labelOverlap": slanted and "parity", "labelSeparation": 2},
    }


def quantity(field: str, title: str | None, **scale: object) -> Spec:
    return {"field": field, "type": "quantitative", "title": title, "scale": scale, "axis": {"format": ",~r"}}


def by_name(names: Sequence[str], baselines: Sequence[str] = ()) -> tuple[Spec, Spec]:
    """The colour and the shape of each `name`, under one legend. Baselines have muted colours."""
    domain = [*names, *baselines]
    legend = {
        "title": None,
        "orient": "bottom",
        "offset": 6,
        # As many as fit: beside the chart, a legend would leave it no room on a phone.
        "columns": {"expr": f"max(1, floor(width / {40 + 7 * max(map(len, domain), default=0)}))"},
        "labelLimit": 320,
        "symbolLimit": 60,
        "symbolOpacity": 1,
        "symbolStrokeWidth": 0,
        "rowPadding": 6,
    }
    base = {"field": "name", "type": "nominal", "legend": legend}
    colours = [COLOURS[index % len(COLOURS)] for index in range(len(names))]
    colours += [BASELINE_COLOURS[index % len(BASELINE_COLOURS)] for index in range(len(baselines))]
    shapes = [list(SHAPES)[index % len(SHAPES)] for index in range(len(names))] + [DASHES] * len(baselines)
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


def chart(rows: Sequence[Mapping[str, Any]], layers: Sequence[Spec], *, height: int) -> Spec:
    """The rows go into the layers: given apart, Streamlit would draw the chart empty, and then again."""
    filled = [
        spec | {"data": {"values": values}}
        for spec in layers
        if (values := [row for row in rows if row["kind"] == spec["data"]])
    ]
    return {"layer": filled, "height": height, "padding": {"top": 6, "bottom": 2, "right": 4}}


def span(values: Sequence[float]) -> list[float]:
    """An axis for these values. It covers at least 10%, so that noise does not look like a cliff."""
    low, high = min(values), max(values)
    margin = max((high - low) * 0.12, abs(high) * 0.05) or 1
    return [max(low - margin, 0) if low >= 0 else low - margin, high + margin]


def finding_marks(x: Spec, y: Spec) -> Spec:
    """A link at each row of the kind `finding`: ▲ if it is `gain`, else ▼."""

    def either(gain: object, loss: object) -> Spec:
        return {"condition": {"test": "datum.gain", "value": gain}, "value": loss}

    mark = {"type": "point", "filled": True, "opacity": 1, "size": 150, "yOffset": -13}
    look = {"shape": either("triangle-up", "triangle-down"), "color": either(GAIN, ALARM)}
    return clickable(layer("finding", mark, x=x, y=y, **look, tooltip=tooltip("Finding", "Commit")))
