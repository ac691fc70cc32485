"""The tables that several views share."""

from collections.abc import Iterable, Sequence

from flopwatch.core.formatting import format_speed
from flopwatch.schemas import Comparison, RunView, Side, StoredResult, Verdict
from flopwatch_dashboard import formatting, markup
from flopwatch_dashboard.context import Context
from flopwatch_dashboard.markup import Html, Tone, badge, dim, join

MOST_ROWS = 100
TONES: dict[Verdict, Tone] = {
    "broke": "bad",
    "slower": "bad",
    "faster": "good",
    "mended": "good",
    "failing": "warn",
}


def say_if_cut(total: int, shown: int = MOST_ROWS) -> None:
    if total > shown:
        markup.note(f"The first {shown} of {total:,} rows. The CSV has them all.")


def say_protocols(protocols: Iterable[str | None]) -> None:
    if named := sorted(set(filter(None, protocols))):
        markup.note(f"Timing protocol{'s' * (len(named) > 1)}: {', '.join(named)}")


def outcome(context: Context, result: StoredResult) -> Html:
    """The result's speed, or else its status, as a link to it."""
    speed = format_speed(result.rate, result.unit, result.time_s) if result.status == "ok" else None
    link = context.link(speed or formatting.status(result.status), "result", id=result.id)
    return join(badge("retracted", "warn") if result.retraction else None, link)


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
            context.link(formatting.moment(run.started_at), "runs", id=run.id),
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


def _side(context: Context, side: Side | None, unit: str) -> Html | None:
    if side is None:
        return None
    speed = format_speed(side.rate, unit, side.time_s)
    return context.link(speed or formatting.status(side.status), "result", id=side.id)


def _change(item: Comparison) -> Html | None:
    if item.speedup is None:
        return None
    low, high = item.speedup_low, item.speedup_high
    bounds = dim(f"({formatting.change(low)} to {formatting.change(high)})") if low and high else None
    return join(markup.tag("b", formatting.change(item.speedup)), bounds)


def comparisons(
    context: Context, items: Sequence[Comparison], base: str, head: str, *, omit: str = ""
) -> None:
    """`base` and `head` title the two sides. `omit` is the column that they make needless."""
    columns = ["Verdict", "Variant", "Device", "Operation", "Shape", base, head, "Change in speed (95%)"]
    protocols = {item.protocol for item in items}
    say_protocols(protocols)
    rows = []
    for item in items[:MOST_ROWS]:
        side = item.head or item.base
        rows.append(
            [
                badge(item.verdict.replace("_", " "), TONES.get(item.verdict, "plain")),
                side and side.variant,
                side and side.device,
                join(item.op, item.dtype, dim(item.protocol) if len(protocols) > 1 else None),
                formatting.shape(item.shape),
                _side(context, item.base, item.unit),
                _side(context, item.head, item.unit),
                _change(item),
            ]
        )
    keep = [index for index, column in enumerate(columns) if index > 2 or column != omit]
    markup.table([columns[i] for i in keep], [[row[i] for i in keep] for row in rows], right=columns[5:])
    say_if_cut(len(items))
    if any(item.origin == "imported" for item in items):
        markup.note(
            badge("imported"), "Imported numbers have no interval, so a change in one is \u201cunsure\u201d."
        )
    if any(item.basis == "ratio" for item in items):
        markup.note(
            "Faster and slower mean that the whole interval is beyond 1%. "
            "Where both sides have the same baseline, the change is that of their ratios to it, "
            "which cancels the drift of clocks between runs."
        )
