"""The database: SQLite or PostgreSQL, through SQLAlchemy."""

from sqlalchemy import Connection

from flopwatch.store.database import Store, open_store
from flopwatch.store.rows import Added

__all__ = ["Added", "Connection", "Store", "open_store"]
