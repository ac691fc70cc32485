"""Gets a finding from wherever a command was told to look."""

from flopwatch.cli.database import connect
from flopwatch.cli.remote import connect_to
from flopwatch.schemas.findings import Explained


def fetch_finding(name: str, server: str | None, db: str | None) -> Explained:
    if server:
        from flopwatch.findings import calls

        with connect_to(server) as client:
            return calls.finding(client, name)
    from flopwatch.findings.explain import explain
    from flopwatch.store.findings import get_finding

    with connect(db) as store, store.read() as connection:
        return explain(connection, get_finding(connection, name))
