"""An open database."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, Engine

from flopwatch.core.records import Record
from flopwatch.store.engine import explained, make_engine, writing
from flopwatch.store.ingest import add_batch
from flopwatch.store.rows import Added, chunks
from flopwatch.store.schema_version import ensure_current

_BATCH = 1000
# A writer that waits for SQLite tries again every 0.1 s, so it would never get between transactions that
# follow each other at once. A long streak of those leaves it a gap.
_GAP_S = 0.15
_STREAK_S = 5.0


class Store:
    """Threads may share one. Queries are functions that take a connection from `read` or `write`."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._streak_began = self._wrote = float("-inf")

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with explained(self.engine.url), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """One transaction, committed at the end. Writers take turns, so do not nest two."""
        if self.engine.name == "sqlite":
            self._give_way()
        with explained(self.engine.url), writing(self.engine) as connection:
            yield connection
        self._wrote = time.monotonic()

    def _give_way(self) -> None:
        now = time.monotonic()
        if now - self._wrote > _GAP_S:
            self._streak_began = now
        elif now - self._streak_began > _STREAK_S:
            time.sleep(_GAP_S)
            self._streak_began = time.monotonic()

    def add(self, records: Iterable[Record]) -> Added:
        """Stores the records that are new, a batch at a time. After a failure, add them all again."""
        added = Added()
        for batch in chunks(records, _BATCH):
            with self.write() as connection:
                add_batch(connection, batch, added)
        return added


@contextmanager
def open_store(url: str, *, upgrade: bool = False) -> Iterator[Store]:
    """Opens a SQLAlchemy URL. `upgrade` allows an older PostgreSQL database to be migrated."""
    engine = make_engine(url)
    try:
        with explained(engine.url):
            ensure_current(engine, upgrade=upgrade)
        yield Store(engine)
    finally:
        engine.dispose()
