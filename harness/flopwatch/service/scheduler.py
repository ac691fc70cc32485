"""The server's background thread: submits due schedules, expires leases and retries announcements."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from flopwatch.core.errors import FlopwatchError
from flopwatch.service.local import LocalService
from flopwatch.store import leases, schedules

_ANNOUNCE_EVERY_S = 60
_log = logging.getLogger("flopwatch")


class Scheduler:
    def __init__(self, service: LocalService) -> None:
        self._service = service
        self._up_since: float | None = None

    def tick(self) -> None:
        """Submits the schedules that are due, and requeues the jobs of silent runners."""
        store, policy = self._service.store, self._service.lease_policy
        up_since, self._up_since = self._up_since, None
        with store.write() as connection:
            schedules.submit_due(connection, datetime.now(UTC))
            database_up_s = leases.database_uptime_s(connection)
        # While the server or its database was down no heartbeat could arrive, which is no runner's fault.
        up_since = time.monotonic() if up_since is None else up_since
        if min(time.monotonic() - up_since, database_up_s) > policy.lease_s:
            for job in leases.reap(store, policy):
                _log.warning("job %d is %s: %s", job.id, job.state, job.message)
        self._up_since = up_since

    def _loop(self, stop: threading.Event) -> None:
        announced, last_error = time.monotonic(), None
        while not stop.wait(self._service.lease_policy.heartbeat_s):
            try:
                if self._service.store.engine.name == "postgresql":
                    self.tick()
                if time.monotonic() - announced > _ANNOUNCE_EVERY_S:
                    announced = time.monotonic()
                    self._service.announcer.announce()
                last_error = None
            except FlopwatchError as error:
                if error.message != last_error:
                    _log.warning("%s", last_error := error.message)
            except Exception:
                _log.exception("the scheduler failed, and will try again")

    @contextmanager
    def running(self) -> Iterator[None]:
        stop = threading.Event()
        thread = threading.Thread(target=self._loop, args=(stop,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join(5)
