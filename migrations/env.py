"""Alembic's entry point. flopwatch hands it a connection; the `alembic` command reads FLOPWATCH_DB."""

import os

from alembic import context
from sqlalchemy import Connection

from flopwatch.store.engine import make_engine, writing
from flopwatch.store.tables import metadata


def run(connection: Connection) -> None:
    context.configure(
        connection=connection, target_metadata=metadata, render_as_batch=True, transactional_ddl=True
    )
    with context.begin_transaction():
        context.run_migrations()


if "connection" in context.config.attributes:
    run(context.config.attributes["connection"])
else:
    with writing(make_engine(os.environ["FLOPWATCH_DB"])) as own:
        run(own)
