import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from flopwatch.cli import options
from flopwatch.cli.output import emit_json, print_table, say
from flopwatch.core.csvtext import to_csv
from flopwatch.core.errors import InputError
from flopwatch.schemas.trend import TrendPoint
from flopwatch.workflows.history import device_trends

_EIGHTHS = " ▁▂▃▄▅▆▇█"
_HEIGHT, _WIDTH, _LISTED = 6, 66, 5


def _draw(title: str, values: Sequence[float | None]) -> None:
    """A column for each commit. The axis spans at least 10%, so that noise looks like noise."""
    known = [value for value in values if value]
    if not known:
        return
    top = max(known)
    span = max((top - min(known)) * 1.15, top * 0.1)
    eighths = [round((1 - (top - value) / span) * _HEIGHT * 8) if value else 0 for value in values]
    width = max(1, min(3, _WIDTH // len(values)))
    say(title)
    for row in reversed(range(_HEIGHT)):
        label = f"{top:.3f}" if row == _HEIGHT - 1 else "" if row else f"{max(0, top - span):.3f}"
        say(f"{label:>8} │" + "".join(_EIGHTHS[min(8, max(0, each - 8 * row))] * width for each in eighths))


def _print(device: str | None, origin: str, points: Sequence[TrendPoint]) -> None:
    say(f"{device or 'No device'} ({origin}), {points[0].commit[:8]} to {points[-1].commit[:8]}")
    _draw("Speed: geometric mean, 1 at the oldest commit", [point.index for point in points])
    _draw("Ratio to the baseline: geometric mean", [point.ratio for point in points])
    rows = (
        [
            point.commit[:8],
            point.committed_at and f"{point.committed_at:%Y-%m-%d}",
            f"{point.index:.3f}",
            point.change and f"{point.change - 1:+.1%}",
            point.ratio and f"{point.ratio:.3f}",
            point.series,
            (point.subject or "")[:50],
        ]
        for point in points[-_LISTED:]
    )
    numbers = ("index", "change", "ratio", "series")
    print_table(("commit", "date", *numbers, "subject"), rows, right=numbers)
    say()


def command(
    context: typer.Context,
    device: options.DeviceNameOption = None,
    project: options.ProjectOption = None,
    variant: Annotated[str | None, typer.Option(metavar="NAME", help="Default: all.")] = None,
    op: options.OpOption = None,
    dtype: options.DtypeOption = None,
    shape: options.OneShapeOption = None,
    protocol: Annotated[str | None, typer.Option(metavar="P", help="Such as paired/cold/normal/v3.")] = None,
    branch: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the main branch.")] = None,
    last: Annotated[int, typer.Option(min=1, max=10**6, metavar="N", help="Commits of each device.")] = 60,
    server: options.ServerOrDbOption = None,
    db: options.DbOption = None,
    as_csv: options.CsvOption = False,
    as_json: options.JsonOption = False,
) -> None:
    """Draw each device's geometric mean of speed, and of the ratio to the baseline, over commits."""
    filters = {"project": project, "device": device, "variant": variant, "op": op, "dtype": dtype}
    with options.destination_of(context, server, db).open() as service:
        trends = device_trends(service, filters | {"shape": shape, "protocol": protocol}, last, branch)
    if not trends:
        raise InputError(
            "no clean sweep or import of this branch matches: `flopwatch results` lists what there is",
            code="not_found",
        )
    named = [({"device": name, "origin": origin}, points) for (name, origin), points in trends.items()]
    if as_json:
        emit_json({"trends": [names | {"points": points} for names, points in named]})
    elif as_csv:
        sys.stdout.write(to_csv(names | p.model_dump(mode="json") for names, points in named for p in points))
    else:
        for (name, origin), points in trends.items():
            _print(name, origin, points)
