"""Options of the commands that work with a server."""

from typing import Annotated

import typer

from flopwatch.core.errors import InputError
from flopwatch.workflows.destination import Destination

ServerOption = Annotated[
    str,
    typer.Option(
        "--server", envvar="FLOPWATCH_SERVER", metavar="URL", help="The API. Its token is in FLOPWATCH_TOKEN."
    ),
]
ServerOrDbOption = Annotated[
    str | None,
    typer.Option("--server", envvar="FLOPWATCH_SERVER", metavar="URL", help="Ask this API, not a database."),
]


def is_typed(context: typer.Context, parameter: str) -> bool:
    source = context.get_parameter_source(parameter)
    return source is not None and source.name == "COMMANDLINE"


def destination_of(context: typer.Context, server: str | None, db: str | None) -> Destination:
    """An option outranks the environment, and there the database comes first."""
    if not is_typed(context, "server"):
        return Destination(db, None if db else server)
    if not server:
        raise InputError("--server is empty: give the server's URL, or leave the option out")
    if is_typed(context, "db"):
        raise InputError("give either --server or --db", code="usage")
    return Destination(server=server)
