"""The failures among each series' latest results, with the commits at which they began."""

from collections import defaultdict

from flopwatch.charts import formatting
from flopwatch.charts.html import Html, dim, join
from flopwatch.core.records import FAILURES
from flopwatch.schemas import LatestResult
from flopwatch_dashboard import markup
from flopwatch_dashboard.context import Context
from flopwatch_dashboard.protocols import superseded

_MOST_RESULTS, _MOST_TRACED, _SHAPES = 200, 20, 4


def _since(context: Context, result: LatestResult) -> Html:
    """The first commit of its unbroken run of failures."""
    for limit in (20, 1000):
        points = (
            list(context.client.history(result.series, limit=limit)) if result.position is not None else []
        )
        good = next((index for index, point in enumerate(points) if point.status not in FAILURES), None)
        if good:
            first = points[good - 1]
            return join(context.commit(first.commit), dim(formatting.first_line(first.subject, 50)))
        if len(points) < limit:
            break
    return join(
        context.commit((points[-1] if points else result).commit, dirty=result.dirty), dim("or before")
    )


def show(context: Context) -> None:
    old = superseded(context, context.groups)
    asked = {"project": context.project.name, "status": "failed"}
    latest = list(context.client.latest(**asked, limit=_MOST_RESULTS))
    failed = [each for each in latest if not each.retired and (each.device, each.protocol) not in old]
    markup.heading("Failures")
    if not failed:
        markup.note("No variant's latest result is a failure.")
        return
    alike = defaultdict(list)
    for result in failed:
        alike[result.status, result.variant, result.device].append(result)
    rows = []
    for index, ((status, variant, device), results) in enumerate(alike.items()):
        first, more = results[0], len(results) - _SHAPES
        shapes = [
            context.link(formatting.shape(each.shape), "result", id=each.id) for each in results[:_SHAPES]
        ]
        rows.append(
            [
                formatting.status(status),
                context.history_link(variant, first),
                device,
                join(*shapes, f"and {more} more" if more > 0 else None, by=", "),
                _since(context, first)
                if index < _MOST_TRACED
                else context.history_link("see its history", first),
                formatting.first_line(first.reason),
            ]
        )
    markup.table(
        ["Status", "Variant", "Device", "Shapes", "Failing since", "First error"], rows, kind="fw-tall"
    )
    if len(latest) == _MOST_RESULTS:
        markup.note(f"These are the first {_MOST_RESULTS} failed results. The CSV has them all.")
    context.export("failures", lambda: context.client.latest(**asked))
