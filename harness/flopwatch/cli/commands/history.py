import sys
from dataclasses import asdict
from functools import partial
from typing import Annotated

import typer

from flopwatch.cli import listing
from flopwatch.cli.database import connect
from flopwatch.cli.options import DbOption, JsonOption
from flopwatch.cli.output import emit_json, print_table, say
from flopwatch.cli.remote import ServerOrDbOption, connect_to, server_to_ask
from flopwatch.core.csvtext import to_csv
from flopwatch.core.errors import InputError
from flopwatch.core.formatting import format_number, format_shape
from flopwatch.schemas import Point, SeriesView


def _print(series: SeriesView, points: list[Point], figure: str | None) -> None:
    say(
        f"{series.variant}: {series.op} {series.dtype or ''} {format_shape(series.shape)} "
        f"on {series.device} ({series.protocol})"
    )
    if not points:
        say("No clean sweep is in this branch's history; --all lists every run.\n")
        return
    numbers = (*listing.SPEED_COLUMNS, *([figure] if figure else []))
    rows = (
        [
            point.commit and point.commit[:8],
            f"{point.committed_at or point.started_at:%Y-%m-%d}",
            *listing.speed_cells(point),
            *([format_number(point.value)] if figure else []),
            (point.subject or "")[:50],
            "; ".join(
                filter(None, [point.retraction and "retracted", listing.remarks(point), *point.changes])
            ),
        ]
        for point in points
    )
    print_table(("commit", "date", *numbers, "subject", ""), rows, right=numbers)
    say()


def command(
    context: typer.Context,
    variant: Annotated[str, typer.Argument(help="The variant's name.")],
    shape: listing.OneShapeOption = None,
    device: listing.DeviceNameOption = None,
    project: listing.ProjectOption = None,
    op: listing.OpOption = None,
    dtype: listing.DtypeOption = None,
    branch: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the main branch.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every run by time, dirty ones too.")] = False,
    figure: Annotated[str | None, typer.Option(metavar="KIND:NAME", help="Such as build:vgprs.")] = None,
    last: Annotated[int, typer.Option(min=1, max=10**6, metavar="N", help="Points of each series.")] = 20,
    server: ServerOrDbOption = None,
    db: DbOption = None,
    as_csv: listing.CsvOption = False,
    as_json: JsonOption = False,
) -> None:
    """Show a variant's results over commits, oldest first."""
    from flopwatch.store.queries.filters import Filters

    filters = Filters(project, device, None, op, dtype, variant, shape)
    if server := server_to_ask(context, server, db):
        with connect_to(server) as client:
            lines = [
                (
                    each,
                    list(client.history(each.id, branch=branch, all=everything, figure=figure, limit=last)),
                )
                for each in client.series(**asdict(filters))
            ]
    else:
        from flopwatch.store.queries.paging import Paging, every
        from flopwatch.store.queries.series import history, list_series

        with connect(db) as store, store.read() as connection:
            ask = partial(
                history,
                connection,
                paging=Paging(limit=last),
                branch=branch,
                everything=everything,
                figure=figure,
            )
            lines = [(each, ask(each.id).items) for each in every(partial(list_series, connection, filters))]
    if not lines:
        raise InputError(
            f"no stored series of '{variant}' matches: `flopwatch results` lists what there is",
            code="not_found",
        )

    if as_json:
        emit_json({"series": [each.model_dump() | {"points": points[::-1]} for each, points in lines]})
    elif as_csv:
        sys.stdout.write(
            to_csv((p for _, points in lines for p in reversed(points)), list(Point.model_fields))
        )
    else:
        for each, points in lines:
            _print(each, points[::-1], figure)
