"""What the server does between requests, and after one that stored something."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

from flopwatch.core.errors import Conflict, FlopwatchError
from flopwatch.core.limits import HOLD_S
from flopwatch.findings import triage
from flopwatch.findings.announce import announce, held
from flopwatch.findings.review import review
from flopwatch.fleet import jobs, leases, schedules
from flopwatch.fleet.intake import Upload
from flopwatch.schemas.findings import Finding
from flopwatch.schemas.fleet import UNFINISHED, Job, Rejection, Sweep, Uploaded
from flopwatch.store import Store
from flopwatch.store.tables import fleet as tables

_ANNOUNCE_EVERY_S = 60
_log = logging.getLogger("flopwatch")


class Keeper:
    """Announcements wait while a runner is confirming, so that a false alarm is dropped unannounced."""

    def __init__(self, store: Store, terms: leases.Terms) -> None:
        self.store, self.terms = store, terms
        self._holds: dict[tuple[str, str], float] = {}
        self._lock = threading.Lock()
        self._up_since: float | None = None

    def hold(self, project: str, device: str, seconds: float) -> None:
        now = time.monotonic()
        with self._lock:
            holds = self._holds | {(project, device): now + seconds}
            self._holds = {key: until for key, until in holds.items() if until > now}

    def announce(self) -> None:
        if any(until > time.monotonic() for until in self._holds.values()):
            return
        columns = tables.jobs.c
        recent = columns.submitted_at > datetime.now(UTC) - timedelta(seconds=HOLD_S)
        with self.store.read() as connection:
            confirming = jobs.find(
                connection, columns.state.in_(UNFINISHED), columns.kind == "confirm", recent
            )
        if not confirming:
            announce(self.store)

    def _review(self, series: set[str]) -> list[Finding]:
        with held():
            return review(self.store, series)

    def take(self, upload: Upload, hold_s: float) -> Uploaded:
        upload.check()
        for run in upload.runs if hold_s else ():
            self.hold(run.project, run.device.name if run.device else "", hold_s)
        added = self.store.add(upload.records())
        found = self._review(added.series)
        self.announce()
        return Uploaded(
            imported=added.new,
            duplicates=added.duplicates,
            rejected=upload.rejected + [Rejection(line=None, reason=reason) for reason in added.rejected],
            findings=[f"{finding.id}: {finding.headline}" for finding in found if finding.state == "open"],
        )

    def take_report(self, key: str, upload: Upload) -> Job:
        """Every step may be repeated, so a runner that got no answer sends its report again."""
        report = upload.report()
        upload.check()
        job, added = leases.finish(self.store, key, report, upload, self.terms)
        if job.state in UNFINISHED:
            return job
        # Covers the moment between a finding's making and its job's.
        self.hold(job.project, key, _ANNOUNCE_EVERY_S)
        try:
            self._review(added.series)
            if report.outcome and report.ending == "succeeded":
                triage.conclude(self.store, report.outcome)
            if isinstance(job.work, Sweep) and job.work.confirm:
                # With the queue full they wait for the next sweep.
                with suppress(Conflict), self.store.write() as connection:
                    jobs.submit_waiting(connection, job)
        finally:
            self.hold(job.project, key, 0)
        self.announce()
        return job

    def tend(self) -> None:
        """Submits what is due, and requeues the jobs of silent runners."""
        up_since, self._up_since = self._up_since, None
        with self.store.write() as connection:
            schedules.submit_due(connection, datetime.now(UTC))
            started = connection.exec_driver_sql("SELECT now() - pg_postmaster_start_time()").scalar_one()
        # While the server or its database was away no heartbeat could arrive, which is no runner's fault.
        up_since = time.monotonic() if up_since is None else up_since
        if min(time.monotonic() - up_since, started.total_seconds()) > self.terms.lease_s:
            for job in leases.reap(self.store, self.terms):
                _log.warning("job %d is %s: %s", job.id, job.state, job.message)
        self._up_since = up_since

    def _work(self, stop: threading.Event) -> None:
        announced, complaint = time.monotonic(), None
        while not stop.wait(self.terms.heartbeat_s):
            try:
                if self.store.engine.name == "postgresql":
                    self.tend()
                if time.monotonic() - announced > _ANNOUNCE_EVERY_S:
                    announced = time.monotonic()
                    self.announce()
                complaint = None
            except FlopwatchError as error:
                if error.message != complaint:
                    _log.warning("%s", complaint := error.message)
            except Exception:
                _log.exception("the queue's upkeep failed, and will be tried again")

    @contextmanager
    def working(self) -> Iterator[None]:
        stop = threading.Event()
        thread = threading.Thread(target=self._work, args=(stop,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join(5)
