from collections.abc import Callable
from contextlib import ExitStack
from typing import Annotated, Literal

import typer

from flopwatch.cli.options import DbOption, JsonOption
from flopwatch.cli.output import emit_json, say
from flopwatch.core.access import LOCAL_TOKEN_VARIABLE, is_loopback, offering
from flopwatch.core.console import warn
from flopwatch.core.errors import InputError
from flopwatch.core.limits import REQUESTS_A_MINUTE
from flopwatch.workflows.destination import open_database


def command(
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="P", help="The API's; 0 for any.")] = 8000,
    dashboard_port: Annotated[int, typer.Option(min=0, max=65535, metavar="Q", help="0 for any.")] = 8501,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    dashboard: Annotated[bool, typer.Option(help="Without it, the API alone is served.")] = True,
    access: Annotated[
        Literal["local", "public", "private"],
        typer.Option(
            envvar="FLOPWATCH_ACCESS",
            help="local: for this machine's user. public: anyone reads, and writing needs a token. "
            "private: reading does too.",
        ),
    ] = "local",
    rate_limit: Annotated[
        int, typer.Option(min=0, metavar="N", help="Requests a minute, for each token or address; 0 for any.")
    ] = REQUESTS_A_MINUTE,
    lease: Annotated[
        float, typer.Option(metavar="SECONDS", help="A runner that is silent this long loses its job.")
    ] = 60,
    attempts: Annotated[int, typer.Option(min=1, max=100, metavar="N", help="The most for one job.")] = 3,
    db: DbOption = None,
    as_json: JsonOption = False,
) -> None:
    """Serve the API and the dashboard until Ctrl-C."""
    from flopwatch.store import tokens
    from flopwatch.store.leases import LeasePolicy
    from flopwatch_api import server
    from flopwatch_api.app import create_app
    from flopwatch_api.auth import AccessPolicy

    local = access == "local"
    if local and not is_loopback(host):
        raise InputError(
            f"--host {host} lets other machines in, so say who may read: --access public (anyone) "
            "or --access private (tokens only). Make tokens with `flopwatch token create`",
            code="no_access_control",
        )
    if not 0.5 <= lease <= 24 * 3600:
        raise InputError(f"--lease must be from 0.5 seconds to a day, not {lease}")
    policy = AccessPolicy(access != "private", local, tokens.new_secret() if local else None, rate_limit)
    if dashboard and port and port == dashboard_port:
        raise InputError(f"--port and --dashboard-port are both {port}: give each its own")
    with server.until_interrupted(), ExitStack() as stack:
        listener = stack.enter_context(server.listen(host, port, "--port"))
        urls: dict[str, str | None] = {
            "api": server.address(host, listener.getsockname()[1]),
            "dashboard": None,
        }
        if dashboard:
            with server.listen(host, dashboard_port, "--dashboard-port") as probe:
                dashboard_port = probe.getsockname()[1]
        store = stack.enter_context(open_database(db))
        if policy.local_token:
            stack.enter_context(offering(policy.local_token, listener.getsockname()[1]))
        else:
            with store.read() as connection:
                if all(token.revoked_at for token in tokens.list_tokens(connection)):
                    warn("this database has no tokens yet: make one with `flopwatch token create`")
        app = create_app(store, policy, LeasePolicy(lease, attempts))
        alive: dict[str, Callable[[], bool]] = {
            "API": stack.enter_context(server.running_api(app, listener)).is_alive
        }
        if dashboard:
            settings = {"FLOPWATCH_SERVER": str(urls["api"]), LOCAL_TOKEN_VARIABLE: policy.local_token or ""}
            child = stack.enter_context(server.running_dashboard(host, dashboard_port, settings))
            alive["dashboard"] = lambda: child.poll() is None
            urls["dashboard"] = server.address(host, dashboard_port)
        if as_json:
            emit_json(urls)
        else:
            if dashboard:
                say(f"Dashboard  {urls['dashboard']}")
            say(f"API        {urls['api']}/docs")
            say("Ctrl-C stops serving.")
        server.wait(alive)
