"""Why is the baseline faster? A section of the result's page."""

from flopwatch.schemas import ResultDetail
from flopwatch.schemas.explanation import Limit
from flopwatch_dashboard import markup
from flopwatch_dashboard.context import Context
from flopwatch_dashboard.markup import join, tag


def _row(limit: Limit, backend: str | None) -> list[object]:
    rung = limit.rung and join("See", tag("code", f"kernels/{backend}/{limit.rung}"))
    return [
        tag("b", limit.title),
        f"{limit.share:.0%}",
        join(*(tag("div", line) for line in limit.evidence), by=""),
        join(limit.remedy, rung),
    ]


def result_section(context: Context, detail: ResultDetail) -> None:
    if detail.result.status != "ok":
        return
    explanation = context.client.explanation(detail.result.id)
    if not explanation.limits:
        return
    markup.heading("Likely limits")
    markup.note(explanation.summary)
    columns = ["Limit", "Of the time", "Evidence", "Remedy"]
    rows = [_row(limit, detail.result.backend) for limit in explanation.limits]
    markup.table(columns, rows, right=columns[1:2])
    markup.note(
        "Shares are estimates, and overlap because a GPU's units work side by side.", *explanation.notes
    )
