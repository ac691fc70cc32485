"""Puts HTML on the page.

Streamlit reads labels, captions and messages as Markdown, so users' text never goes into one.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

import streamlit as st

from flopwatch.charts import html, vega
from flopwatch.charts.html import Html, Tone, join, tag


def title(*content: object) -> None:
    st.html(tag("h2", join(*content), class_="fw-title"))


def heading(*content: object) -> None:
    st.html(tag("h3", join(*content), class_="fw-heading"))


def line(*content: object) -> None:
    st.html(tag("p", join(*content), class_="fw-line"))


def note(*content: object) -> None:
    st.html(tag("p", join(*content), class_="fw-note"))


def alert(*content: object, tone: Tone = "bad") -> None:
    st.html(tag("div", join(*content), class_=f"fw-alert fw-{tone}", role="alert"))


def table(
    columns: Sequence[object],
    rows: Iterable[Sequence[object]],
    *,
    right: Collection[object] = (),
    minor: Collection[object] = (),
    kind: str = "",
) -> None:
    st.html(html.table(columns, rows, right=right, minor=minor, kind=kind))


def folded(summary: str, content: Html, *, opened: bool = False) -> None:
    st.html(tag("details", tag("summary", summary), content, class_="fw-folded", open="" if opened else None))


def facts(pairs: Mapping[str, object]) -> None:
    """Names and values. A pair whose value is None or empty is left out."""
    rows = [tag("dt", name) + tag("dd", value) for name, value in pairs.items() if value not in (None, "")]
    st.html(tag("dl", *map(Html, rows), class_="fw-facts"))


def cards(items: Iterable[Html]) -> None:
    st.html(tag("div", *items, class_="fw-cards"))


def command(line: str) -> None:
    """One click selects it all."""
    st.html(tag("pre", line, class_="fw-log fw-command"))


def chart(spec: vega.Spec) -> None:
    st.vega_lite_chart(spec=spec, width="stretch")
