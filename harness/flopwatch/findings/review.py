"""Analyses what has been stored since the last time. Call `review` after storing anything."""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from sqlalchemy import Connection, and_, exists, func, or_, select, update

from flopwatch.findings.announce import announce
from flopwatch.store import Store
from flopwatch.store.tables.findings import findings, reviews
from flopwatch.store.tables.history import commits
from flopwatch.store.tables.results import results
from flopwatch.store.unreviewed import Touched, positions_of, touched

if TYPE_CHECKING:
    from flopwatch.schemas.findings import Finding


def review(store: Store, series: Collection[str] = ()) -> "list[Finding]":
    """Updates the findings, announces what is new, and returns the findings that it made.

    It takes in every result that has not been analysed, so a crash loses nothing. `series` names those
    whose history changed in another way: `Added.series` holds them.
    """
    with store.read() as connection:
        after = connection.scalar(select(reviews.c.through)) or 0
        through = connection.scalar(select(func.max(results.c.seq))) or 0
    if through <= after and not series:
        return []

    with store.read() as connection:
        batches = touched(connection, after, through, series)
    made = []
    for batch in batches:
        with store.write() as connection:
            made += _review_batch(connection, batch)
    with store.write() as connection:
        connection.execute(update(reviews).where(reviews.c.through < through).values(through=through))
    announce(store)
    return made


def _review_batch(connection: Connection, batch: Touched) -> "list[Finding]":
    from flopwatch.analysis import findings as ledger
    from flopwatch.schemas.findings import ACTIVE
    from flopwatch.store import findings as stored
    from flopwatch.store.histories import load_tracks, shapes_of

    scope, tracks = batch.scope, load_tracks(connection, batch)
    start = min((track.points[0].position for track in tracks if track.points), default=0)
    its_commit = and_(commits.c.project == findings.c.project, commits.c.sha == findings.c.last)
    long_ago = exists().where(its_commit, commits.c.position < start)
    matters = or_(findings.c.state.in_(ACTIVE), ~long_ago)
    known = [
        finding
        for finding in stored.load(
            connection, findings.c.project == scope.project, findings.c.device == scope.device, matters
        )
        if all(getattr(finding, name) == value for name, value in vars(scope).items())
    ]
    changes = [change for finding in known for change in finding.changes]
    marks = [mark.commit for change in changes for mark in (change.good, change.bad, change.ended) if mark]
    positions = positions_of(connection, scope.project, marks)
    positions |= {point.commit: point.position for track in tracks for point in track.points}
    variants = {track.variant for track in tracks} | {change.variant for change in changes}
    before = [finding.model_dump() for finding in known]
    shapes = shapes_of(connection, scope, variants)
    made = ledger.update(scope, tracks, known, positions, shapes, datetime.now(UTC))
    for finding in [each for each, old in zip(known, before, strict=True) if each.model_dump() != old] + made:
        stored.save(connection, finding)
    return made
