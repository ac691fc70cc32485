"""Writes the gate's verdict, the trends and the findings of a project as one HTML file."""

from pathlib import Path

from flopwatch.charts import report_page, trend
from flopwatch.core.errors import NotFound, suggest
from flopwatch.schemas.gate import Report
from flopwatch.schemas.trend import TrendPoint
from flopwatch.workflows.destination import Destination
from flopwatch.workflows.history import device_trends

_WINDOW = 60


def write_report(path: Path, project: str, gate: Report | str, destination: Destination) -> None:
    """`gate` is its report, or why there is none."""
    with destination.open() as service:
        projects = {each.name: each for each in service.projects()}
        if project not in projects:
            raise NotFound(f"no results are stored for the project '{project}': {suggest(project, projects)}")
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
        current = [each for each in series if not each.retired]
    page = report_page.render(report_page.Contents(projects[project], gate, trends, findings, current))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, encoding="utf-8")
