"""HTML in which users' text stays text: all that is not an `Html` is escaped."""

from collections.abc import Collection, Iterable, Sequence
from html import escape
from pathlib import Path
from typing import Literal
from urllib.parse import quote

STYLE = f"<style>{(Path(__file__).parent / 'style.css').read_text()}</style>"

Tone = Literal["good", "bad", "warn", "plain"]


class Html(str):
    """Markup that is safe as it is."""


def text(content: object) -> Html:
    return content if isinstance(content, Html) else Html(escape("" if content is None else str(content)))


def join(*parts: object, by: str = " ") -> Html:
    """Parts that are None or empty are left out."""
    return Html(escape(by).join(text(part) for part in parts if part is not None and part != ""))


def tag(name: str, *content: object, **attributes: str | None) -> Html:
    """`class_` stands for `class`."""
    spelled = "".join(
        f' {key.rstrip("_")}="{escape(value)}"' for key, value in attributes.items() if value is not None
    )
    return Html(f"<{name}{spelled}>{join(*content, by='')}</{name}>")


def badge(label: object, tone: Tone = "plain", hint: str | None = None) -> Html:
    return tag("span", label, class_=f"fw-badge fw-{tone}", title=hint)


def dim(*content: object) -> Html:
    return tag("span", join(*content), class_="fw-dim")


def sentence(message: str) -> str:
    """An error's message, which starts small and has no full stop, as a sentence."""
    return message[:1].upper() + message[1:] + ("" if message.endswith((".", "?")) else ".")


class Cell(Html):
    """A whole `<td>`, for a cell with attributes of its own."""


def table(
    columns: Sequence[object],
    rows: Iterable[Sequence[object]],
    *,
    right: Collection[object] = (),
    minor: Collection[object] = (),
    kind: str = "",
) -> Html:
    """Columns named in `right` hold numbers. None is a dash.

    The column that names the rows stays in view as the others scroll. A phone leaves out the `minor` ones.
    """
    names = next(
        (column for column in columns if column in ("Variant", "Finding") and column not in right), columns[0]
    )
    marks = {"fw-number": right, "fw-minor": minor, "fw-names": [names]}
    classes = [" ".join(mark for mark in marks if column in marks[mark]) or None for column in columns]
    head = tag(
        "tr", *(tag("th", column, class_=style) for column, style in zip(columns, classes, strict=True))
    )
    body = [
        tag(
            "tr",
            *(
                cell
                if isinstance(cell, Cell)
                else tag("td", dim("\u2013") if cell is None else cell, class_=style)
                for cell, style in zip(row, classes, strict=True)
            ),
        )
        for row in rows
    ]
    return tag("div", tag("table", tag("thead", head), tag("tbody", *body)), class_=f"fw-table {kind}")


def card(name: object, value: object, *details: object, tone: Tone = "plain") -> Html:
    lines = [tag("div", detail, class_="fw-detail") for detail in details if detail]
    top = [tag("div", name, class_="fw-name"), tag("div", value, class_="fw-value")]
    return tag("div", *top, *lines, class_=f"fw-card fw-edge-{tone}")


def log(content: str) -> Html:
    return tag("pre", content, class_="fw-log")


def link(label: object, url: str | None) -> Html:
    return tag("a", label, href=url) if url else join(label)


def forge_url(forge: str | None, *route: str) -> str | None:
    """An address on a project's forge, if it has one on the web."""
    if not forge or not forge.startswith(("https://", "http://")):
        return None
    return "/".join([forge.rstrip("/"), *(quote(part, safe="") for part in route)])
