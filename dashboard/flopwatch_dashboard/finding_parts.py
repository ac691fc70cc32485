"""Findings as other views show them."""

from collections.abc import Iterable, Sequence

from flopwatch.charts import formatting
from flopwatch.charts.html import Html, dim, join
from flopwatch.schemas.findings import ACTIVE, SETTINGS, Listed, Summary
from flopwatch_dashboard import markup
from flopwatch_dashboard.context import Context

MOST_LISTED = 500


def recent(context: Context) -> list[Listed]:
    """The project's newest findings, and its older ones that are still open."""
    project = context.project.name
    found = list(context.client.findings(project=project, limit=MOST_LISTED))
    if len(found) == MOST_LISTED:
        found += context.client.findings(project=project, state=ACTIVE, limit=MOST_LISTED)
    return list({finding.id: finding for finding in found}.values())


def cause(context: Context, finding: Summary) -> Html:
    if finding.commit:
        return context.commit(finding.commit)
    if finding.kind in SETTINGS or finding.good == finding.bad:
        return dim("the baseline" if finding.kind == "baseline" else "no commit")
    return join(context.commit(finding.good), "to", context.commit(finding.bad))


def table(context: Context, findings: Sequence[Summary]) -> None:
    rows = [
        [
            formatting.finding_state(finding),
            context.link(finding.headline, "finding", id=finding.id),
            cause(context, finding),
            dim(finding.protocol or finding.origin),
            formatting.date(finding.found_at),
            formatting.first_line(finding.note, 80),
        ]
        for finding in findings
    ]
    markup.table(
        ["State", "Finding", "Cause", "Protocol", "Found", "Note"], rows, minor=["Protocol", "Found"]
    )


def by_first_result(context: Context, series: Iterable[str]) -> dict[str, Listed]:
    """The findings of these series that are not dismissed, by the result at which each begins."""
    found = (finding for each in series for finding in context.client.findings(series=each))
    return {each.result: each for each in found if each.result and each.state != "dismissed"}
