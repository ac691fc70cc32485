"""Filters for lists of series and of results."""

import re
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import ColumnElement

from flopwatch.core.records import FAILURES, Origin, Status
from flopwatch.store.tables.results import results, series

StatusFilter = Status | Literal["failed"]


@dataclass(frozen=True)
class Filters:
    """Each is matched exactly. `shape` is spelled as in tables; the status `failed` is any failure."""

    project: str | None = None
    device: str | None = None
    backend: str | None = None
    op: str | None = None
    dtype: str | None = None
    variant: str | None = None
    shape: str | None = None
    protocol: str | None = None
    origin: Origin | None = None
    status: StatusFilter | None = None

    def on_series(self) -> list[ColumnElement[bool]]:
        wanted = {name: value for name, value in vars(self).items() if value and name != "status"}
        if shape := wanted.pop("shape", None):
            named = re.sub(r"^\s*(\d+)x(\d+)x(\d+)\s*,", r"m=\1,n=\2,k=\3,", shape)
            spelled = re.sub(r"\s*=\s*", "=", named).split(",")
            parts = sorted((part.strip() for part in spelled), key=lambda part: part.partition("=")[0])
            wanted["shape_text"] = ",".join(parts) if "=" in shape else shape.strip().lower()
        return [series.c[name] == value for name, value in wanted.items()]

    def on_results(self) -> list[ColumnElement[bool]]:
        """For a query that joins results to their series."""
        statuses = FAILURES if self.status == "failed" else [self.status]
        return self.on_series() + ([results.c.status.in_(statuses)] if self.status else [])
