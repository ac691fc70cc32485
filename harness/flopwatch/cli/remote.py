"""Options of the commands that work with a server."""

from typing import TYPE_CHECKING, Annotated

import typer

from flopwatch.core.errors import InputError

if TYPE_CHECKING:
    from flopwatch.client import Client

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


def server_to_ask(context: typer.Context, server: str | None, db: str | None) -> str | None:
    """None for the database. An option outranks the environment, and there the database comes first."""
    if not is_typed(context, "server"):
        return None if db else server
    if not server:
        raise InputError("--server is empty: give the server's URL, or leave the option out")
    if is_typed(context, "db"):
        raise InputError("give either --server or --db", code="usage")
    return server


def connect_to(server: str) -> "Client":
    from flopwatch.client import Client
    from flopwatch.core.access import token_for

    return Client(server, token_for(server))
