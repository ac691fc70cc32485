from typing import Annotated

import typer

from flopwatch.cli.options import DbOption, JsonOption, ServerOrDbOption, destination_of
from flopwatch.cli.output import answer
from flopwatch.workflows.retract import retract


def command(
    context: typer.Context,
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="Results, or runs for all of theirs.")],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="What was wrong with them.")],
    server: ServerOrDbOption = None,
    db: DbOption = None,
    as_json: JsonOption = False,
) -> None:
    """Take results out of histories, rankings and analysis. They stay stored, with the reason."""
    with destination_of(context, server, db).open() as service:
        retracted, already = retract(service, ids, reason)
    answer(
        as_json,
        {"retracted": retracted, "already_retracted": already},
        f"{len(retracted)} retracted, {already} already were.",
    )
