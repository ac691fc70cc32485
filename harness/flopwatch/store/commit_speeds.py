"""Keeps each commit's speeds on each device packed in one row, so that a trend reads no results.

Ingest marks a row out of date, and analysis packs it again. Until then a reader works it out from the
results, so a trend is never stale. No row holds the order of commits, which can change.
"""

import hashlib
import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic_core import from_json
from sqlalchemy import ColumnElement, Connection, Text, cast, delete, func, insert, select, update

from flopwatch.analysis.trend import SPEEDS, Speeds, series_keys
from flopwatch.core.records import Result, Retraction
from flopwatch.core.result_view import rates
from flopwatch.store.rows import chunks
from flopwatch.store.tables.results import results, runs
from flopwatch.store.tables.trend import commit_speeds

if TYPE_CHECKING:
    from flopwatch.store.database import Store

_DEVICE = func.coalesce(runs.c.device_name, "")
_MEASURES = ("series", "status", "unit", "flops", "bytes", "time_s", "reported_rate")
_NO_UNIT, _TFLOPS, _GBPS, _LAUNCHES = range(4)
_ROWS_A_TRANSACTION = 20


def _is(project: str, device: str, commit: str) -> list[ColumnElement[bool]]:
    row = commit_speeds.c
    return [row.project == project, row.device == device, row.commit == commit]


def mark_runs(connection: Connection, run_ids: Iterable[str]) -> None:
    """Marks the rows that these runs count towards as out of date."""
    places = select(runs.c.project, _DEVICE.label("device"), runs.c.commit).distinct()
    places = places.where(runs.c.tracked, runs.c.commit.is_not(None))
    for ids in chunks(set(run_ids)):
        for place in connection.execute(places.where(runs.c.id.in_(ids))).all():
            connection.execute(delete(commit_speeds).where(*_is(*place)))
            connection.execute(insert(commit_speeds), place._asdict())


def mark_records(connection: Connection, stored: Sequence[Result], retractions: Sequence[Retraction]) -> None:
    """The same for results and retractions that have just been stored."""
    touched = {result.run for result in stored}
    for ids in chunks(retraction.result for retraction in retractions):
        touched.update(connection.scalars(select(results.c.run).where(results.c.id.in_(ids))))
    mark_runs(connection, touched)


def _entry(result: dict[str, Any], baselines: str) -> tuple[float, float, int]:
    in_bytes = result["unit"] == "GB/s"
    rate = rates(result, result)[in_bytes]
    speed = rate or (result["time_s"] and 1 / result["time_s"])
    if result["status"] != "ok" or not speed or not 0 < speed < math.inf:
        return math.nan, math.nan, _NO_UNIT
    ratio = (from_json(baselines) or [{}])[0].get("ratio")
    return speed, ratio or math.nan, (_GBPS if in_bytes else _TFLOPS) if rate else _LAUNCHES


def _pack(connection: Connection, project: str, device: str, commit: str) -> tuple[str, bytes]:
    """The digest and the bytes of each series' latest clean sweep or import there."""
    its_runs = select(runs.c.id, runs.c.project, _DEVICE).where(runs.c.commit == commit, runs.c.tracked)
    run_ids = [row[0] for row in connection.execute(its_runs) if row[1:] == (project, device)]
    query = select(results.c.started_at, results.c.seq, cast(results.c.baselines, Text))
    query = query.add_columns(*(results.c[name] for name in _MEASURES)).where(
        results.c.retracted_at.is_(None)
    )
    rows: list[Any] = [
        row for ids in chunks(run_ids) for row in connection.execute(query.where(results.c.run.in_(ids)))
    ]
    latest = {row[3]: row for row in sorted(rows, key=lambda row: row[:2])}
    entries = [
        (key, *_entry(dict(zip(_MEASURES, row[3:], strict=True)), row[2]))
        for key, row in zip(series_keys(latest), latest.values(), strict=True)
    ]
    packed = np.array(sorted(entries), SPEEDS).tobytes()
    return hashlib.sha256(packed).hexdigest()[:20], packed


def refresh(store: "Store") -> None:
    """Packs the rows that are out of date."""
    stale = select(*commit_speeds.primary_key).where(commit_speeds.c.digest.is_(None))
    with store.read() as connection:
        places: Sequence[Any] = connection.execute(stale).all()
    for some in chunks(places, _ROWS_A_TRANSACTION):
        with store.write() as connection:
            for place in some:
                digest, packed = _pack(connection, *place)
                connection.execute(
                    update(commit_speeds).where(*_is(*place)), {"digest": digest, "packed": packed}
                )


def load(
    connection: Connection, project: str, device: str | None, shas: Sequence[str]
) -> dict[str, dict[str, Speeds]]:
    """The speeds of these commits, by commit and then by digest. `device` None is every device."""
    row = commit_speeds.c
    query = select(row.commit, row.device, row.digest, row.packed).where(row.project == project)
    query = query.where(*([] if device is None else [row.device == device]))
    found: dict[str, dict[str, Speeds]] = {sha: {} for sha in shas}
    for chunk in chunks(shas):
        for sha, its_device, digest, packed in connection.execute(query.where(row.commit.in_(chunk))).all():
            if packed is None:
                digest, packed = _pack(connection, project, its_device, sha)
            found[sha][digest] = np.frombuffer(packed, SPEEDS)
    return found
