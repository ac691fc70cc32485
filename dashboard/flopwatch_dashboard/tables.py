"""The tables that several views share."""

from collections.abc import Iterable, Sequence

from flopwatch.charts import formatting
from flopwatch.charts.html import Html, Tone, badge, dim, join, tag
from flopwatch.core.formatting import format_speed
from flopwatch.schemas import Comparison, RunView, Side, StoredResult, Verdict
from flopwatch_dashboard import markup
from flopwatch_dashboard.context import Context

MOST_ROWS = 100
_TONES: dict[Verdict, Tone] = {
    "broke": "bad",
    "slower": "bad",
    "faster": "good",
    "mended": "good",
    "failing": "warn",
}


def say_if_cut(total: int, shown: int = MOST_ROWS) -> None:
    if total > shown:
        markup.note(f"The first {shown} of {total:,} rows. The CSV has them all.")


def protocols_text(protocols: Iterable[str | None]) -> str | None:
    named = sorted(set(filter(None, protocols)))
    return f"Timing protocol{'s' * (len(named) > 1)}: {', '.join(named)}" if named else None


def say_protocols(protocols: Iterable[str | None]) -> None:
    if text := protocols_text(protocols):
        markup.note(text)


def outcome(context: Context, result: StoredResult) -> Html:
    """The result's speed, or else its status, as a link to it."""
    speed = format_speed(result.rate, result.unit, result.time_s) if result.status == "ok" else None
    link = context.link(speed or formatting.status(result.status), "result", id=result.id)
    return join(
        badge("retracted", "warn") if result.retraction else None, link, result.load and dim(result.load)
    )


def results(context: Context, items: Sequence[StoredResult]) -> None:
    rows = [
        [
            context.history_link(result.variant, result),
            join(result.op, result.dtype),
            formatting.shape(result.shape),
            outcome(context, result),
            formatting.ratio(result),
            join(*result.flags, formatting.first_line(result.reason, 100), by=", "),
        ]
        for result in items[:MOST_ROWS]
    ]
    columns = ["Variant", "Operation", "Shape", "Speed", "Ratio to baseline (95%)", "Remarks"]
    markup.table(columns, rows, right=columns[3:5])
    say_if_cut(len(items))


def runs(context: Context, items: Sequence[RunView]) -> None:
    rows = [
        [
            context.link(formatting.moment(run.started_at), "run", id=run.id),
            join(
                badge("imported") if run.origin == "imported" else run.purpose,
                None if run.finished_at else badge("unfinished", "warn"),
            ),
            run.device.name if run.device else None,
            run.protocol,
            context.commit(run.commit, dirty=run.dirty),
            run.branch,
            run.host,
            formatting.first_line(run.note, 100) or "",
        ]
        for run in items
    ]
    markup.table(["Started", "Purpose", "Device", "Protocol", "Commit", "Branch", "Host", "Note"], rows)


def _side(context: Context, item: Comparison, side: Side | None) -> Html | None:
    """Its speed, and below it what else the verdict rests on."""
    if side is None:
        return None
    speed = format_speed(side.rate, item.unit, side.time_s)
    cards = {each.card for each in (item.base, item.head) if each}
    details = join(
        side.ratio and dim(f"ratio {side.ratio:.3f}"),
        tag("span", f"card {side.card[-8:]}", class_="fw-dim", title=side.card)
        if side.card and len(cards) > 1
        else None,
    )
    flags = (tag("div", badge(flag.replace("_", " "), "warn")) for flag in side.flags)
    link = context.link(speed or formatting.status(side.status), "result", id=side.id)
    return join(link, tag("div", details), *flags)


def speed_change(item: Comparison) -> float | None:
    """The head's speed over the base's as they were timed, whatever the baseline did."""
    base, head = item.base, item.head
    if base and head and base.rate and head.rate:
        return head.rate / base.rate
    return base.time_s / head.time_s if base and head and base.time_s and head.time_s else None


def verdict(item: Comparison) -> tuple[str, Tone]:
    """A ratio that moved against the speed is the baseline's doing, or the clock's, and is named so."""
    factor = speed_change(item)
    if factor and item.verdict in ("slower", "faster") and (factor < 1) != (item.verdict == "slower"):
        return ("baseline gained" if item.verdict == "slower" else "baseline lost"), "warn"
    return item.verdict.replace("_", " "), _TONES.get(item.verdict, "plain")


def _change(item: Comparison) -> Html | None:
    if item.speedup is None:
        return None
    factor = speed_change(item)
    timed = (
        factor
        and item.basis == "ratio"
        and tag("div", dim(f"of the ratio; speed {formatting.change(factor)}"))
    )
    return join(formatting.change_within(item.speedup, item.speedup_low, item.speedup_high), timed or None)


def comparisons(
    context: Context, items: Sequence[Comparison], base: str, head: str, *, omit: str = "", kind: str = ""
) -> None:
    """`base` and `head` title the two sides. `omit` is the column that they make needless."""
    columns = ["Verdict", "Variant", "Device", "Operation", "Shape", base, head, "Change (95%)"]
    several = len({item.protocol for item in items}) > 1
    rows = []
    for item in items[:MOST_ROWS]:
        side = item.head or item.base
        group = {name: getattr(item, name) for name in ("op", "dtype", "protocol", "origin")}
        rows.append(
            [
                badge(*verdict(item)),
                side
                and join(
                    context.link(side.variant, "kernel", id=side.variant, device=side.device, **group),
                    tag("div", join(formatting.shape(item.shape), side.device, by=", "), class_="fw-narrow"),
                    by="",
                ),
                side and side.device,
                join(item.op, item.dtype, dim(item.protocol) if several else None),
                formatting.shape(item.shape),
                _side(context, item, item.base),
                _side(context, item, item.head),
                _change(item),
            ]
        )
    keep = [index for index, column in enumerate(columns) if index > 2 or column != omit]
    kept = [[row[i] for i in keep] for row in rows]
    markup.table(
        [columns[i] for i in keep], kept, right=columns[5:], minor=columns[2:6], kind=f"fw-wide {kind}"
    )
    say_if_cut(len(items))


def explain_verdicts(items: Sequence[Comparison]) -> None:
    say_protocols(item.protocol for item in items)
    if any(item.origin == "imported" for item in items):
        markup.note(
            badge("imported"), "Imported numbers have no interval, so a change in one is \u201cunsure\u201d."
        )
    if any(item.basis == "ratio" for item in items):
        markup.note(
            "Faster and slower mean that the whole interval is beyond 1%. Where both sides have the same",
            "baseline, the change is that of their ratios to it, which cancels the drift of clocks",
            "between runs. \u201cBaseline gained\u201d is a ratio that fell while the speed rose.",
        )
