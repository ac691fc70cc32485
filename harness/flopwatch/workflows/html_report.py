"""Writes the gate's verdict, the trends and the findings of a project as one HTML file."""

from collections.abc import Callable
from pathlib import Path

from flopwatch.charts import report_page, trend
from flopwatch.core.errors import EnvironmentFailure, FlopwatchError
from flopwatch.schemas import ProjectView
from flopwatch.schemas.gate import Report
from flopwatch.schemas.trend import TrendPoint
from flopwatch.workflows.destination import Destination
from flopwatch.workflows.history import device_trends

_WINDOW = 60


def _contents(project: str, gate: Report | str, destination: Destination) -> report_page.Contents:
    with destination.open() as service:
        view = next((each for each in service.projects() if each.name == project), None)
        if view is None:
            empty = ProjectView(name=project, main_branch="", forge_url=None, branches=[])
            return report_page.Contents(empty, gate, {}, [], [])
        findings = list(service.findings(project=project))
        by_origin: dict[str, dict[str, list[TrendPoint]]] = {}
        for (device, origin), points in device_trends(service, {"project": project}, _WINDOW).items():
            by_origin.setdefault(origin, {})[trend.device_name(device)] = points
        trends = {
            origin: (
                lines,
                trend.place_findings(
                    lines,
                    [each for each in findings if each.origin == origin],
                    lambda sha: service.commit(sha, project=project).position,
                ),
            )
            for origin, lines in by_origin.items()
        }
        series = service.series_trends(project=project, last=_WINDOW, limit=report_page.MOST_ROWS + 1)
        return report_page.Contents(
            view, gate, trends, findings, [each for each in series if not each.retired]
        )


def judge_and_write(
    judge: Callable[[], Report], path: Path, project: str, destination: Destination
) -> Report:
    """The page is written also when the gate has nothing to compare, as on a first night, and says so."""

    def write(gate: Report | str) -> None:
        page = report_page.render(_contents(project, gate, destination))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page, encoding="utf-8")

    try:
        report = judge()
    except FlopwatchError as error:
        if error.exit_status == EnvironmentFailure.exit_status:
            write(error.message)
        raise
    write(report)
    return report
