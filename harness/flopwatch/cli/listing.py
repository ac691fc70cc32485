"""What the commands that list stored results share."""

from pathlib import Path
from typing import Annotated

import typer

from flopwatch.core.formatting import format_duration, format_interval, format_number
from flopwatch.core.git import Repository
from flopwatch.core.result_view import ResultView
from flopwatch.core.revisions import is_relative

ProjectOption = Annotated[
    str | None, typer.Option("--project", metavar="NAME", help="Needed if the database holds several.")
]
DeviceNameOption = Annotated[str | None, typer.Option("--device", metavar="NAME", help="Such as MI325X.")]
OneShapeOption = Annotated[str | None, typer.Option("--shape", metavar="MxNxK", help="Or name=value,...")]
OpOption = Annotated[str | None, typer.Option("--op", metavar="OP", help="Such as gemm.")]
DtypeOption = Annotated[str | None, typer.Option("--dtype", metavar="DTYPE", help="Such as bf16.")]
CsvOption = Annotated[bool, typer.Option("--csv", help="Print CSV.")]

SPEED_COLUMNS = ("speed", "baseline", "ratio", "95% interval", "other baselines", "of roofline")


def speed_cells(result: ResultView) -> list[str | None]:
    speed = f"{format_number(result.rate)} {result.unit}" if result.rate else format_duration(result.time_s)
    return [
        speed if result.status == "ok" else result.status,
        format_number(result.baseline_rate),
        None if result.ratio is None else f"{result.ratio:.3f}",
        format_interval(result.ratio_low, result.ratio_high),
        ", ".join(f"{each.ratio:.3f} of {each.name}" for each in result.baselines[1:] if each.ratio) or None,
        f"{result.roofline_share:.1%}" if result.roofline_share else None,
    ]


def remarks(result: ResultView) -> str:
    marks = {"imported": result.origin == "imported", "dirty": result.dirty}
    reason = (result.reason or "").partition("\n")[0][:80]
    return ", ".join(filter(None, [*(name for name, holds in marks.items() if holds), *result.flags, reason]))


def known_to_git(revision: str | None) -> str | None:
    """A revision that only a checkout can resolve, such as `HEAD~2`, as its SHA; any other as it is."""
    if revision and is_relative(revision) and (repository := Repository.find(Path.cwd())):
        return repository.require(revision)
    return revision
