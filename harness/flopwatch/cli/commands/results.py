import sys
from dataclasses import asdict
from typing import Annotated

import typer

from flopwatch.cli import listing
from flopwatch.cli.database import connect
from flopwatch.cli.options import DbOption, JsonOption
from flopwatch.cli.output import emit_json, print_table, say
from flopwatch.cli.remote import ServerOrDbOption, connect_to, server_to_ask
from flopwatch.core.csvtext import to_csv
from flopwatch.core.formatting import format_shape
from flopwatch.schemas import StoredResult


def command(
    context: typer.Context,
    revision: Annotated[
        str | None,
        typer.Argument(help="A SHA or prefix, branch, tag or run id. Default: each series' latest."),
    ] = None,
    project: listing.ProjectOption = None,
    device: listing.DeviceNameOption = None,
    variant: Annotated[str | None, typer.Option(metavar="NAME", help="One variant.")] = None,
    shape: listing.OneShapeOption = None,
    op: listing.OpOption = None,
    dtype: listing.DtypeOption = None,
    failed: Annotated[bool, typer.Option("--failed", help="Failures only.")] = False,
    server: ServerOrDbOption = None,
    db: DbOption = None,
    as_csv: listing.CsvOption = False,
    as_json: JsonOption = False,
) -> None:
    """List stored results."""
    from flopwatch.store.queries.filters import Filters

    revision = listing.known_to_git(revision)
    filters = Filters(project, device, None, op, dtype, variant, shape, status="failed" if failed else None)
    if server := server_to_ask(context, server, db):
        with connect_to(server) as client:
            found = list(client.latest(at=revision, **asdict(filters)))
    else:
        from flopwatch.store.queries.paging import every
        from flopwatch.store.queries.results import latest_results

        with connect(db) as store, store.read() as connection:
            found = list(every(lambda paging: latest_results(connection, revision, filters, paging)))
    results = [result for result in found if not result.retired]

    if as_json:
        emit_json({"results": results})
    elif as_csv:
        sys.stdout.write(to_csv(results, list(StoredResult.model_fields)))
    elif not results:
        say("No results match. `flopwatch run` measures some, and `flopwatch import` brings in old ones.")
    else:
        columns = ("device", "op", "shape", "variant", *listing.SPEED_COLUMNS, "commit", "protocol", "")
        rows = (
            [
                result.device,
                f"{result.op} {result.dtype or ''}",
                format_shape(result.shape),
                result.variant,
                *listing.speed_cells(result),
                result.commit and result.commit[:8],
                result.protocol,
                listing.remarks(result),
            ]
            for result in results
        )
        print_table(columns, rows, right=listing.SPEED_COLUMNS)
