from typing import Annotated

import typer

from flopwatch.analysis.gate_markdown import render
from flopwatch.cli.options import DbOption, JsonOption, KernelsOption, ServerOrDbOption, destination_of
from flopwatch.cli.output import answer
from flopwatch.core.project import Project
from flopwatch.workflows.report import gate_report


def command(
    context: typer.Context,
    head: Annotated[str, typer.Argument(metavar="[REVISION]", help="The commit to judge.")] = "HEAD",
    base: Annotated[
        str | None, typer.Option(metavar="REVISION", help="What it will be merged into. Default: main.")
    ] = None,
    against: Annotated[
        list[str] | None,
        typer.Option(
            metavar="REVISION",
            help="Also hold it against a release, or `best`: the best level so far. Repeatable.",
        ),
    ] = None,
    kernels: KernelsOption = None,
    server: ServerOrDbOption = None,
    db: DbOption = None,
    as_json: JsonOption = False,
) -> int:
    """Compare a commit's results with its merge base's, in Markdown. Exits with 1 if the gate trips."""
    report = gate_report(
        Project.find(kernels), head, base, destination_of(context, server, db), against or ()
    )
    answer(as_json, vars(report) | {"markdown": render(report)}, render(report))
    return 0 if report.passed else 1
