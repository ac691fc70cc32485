"""The server's background threads: submit due schedules, expire leases, and finish analyses and posts."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from flopwatch.core.errors import FlopwatchError
from flopwatch.service.local import LocalService
from flopwatch.store import leases, schedules

_ANALYSE_EVERY_S = 60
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

    @contextmanager
    def running(self) -> Iterator[None]:
        """Analysis has a thread of its own, so that a long one delays no lease."""
        stop = threading.Event()
        tasks: list[tuple[Callable[[], object], float]] = [(self._service.analyse, _ANALYSE_EVERY_S)]
        if self._service.store.engine.name == "postgresql":
            tasks.append((self.tick, self._service.lease_policy.heartbeat_s))
        threads = [threading.Thread(target=_repeat, args=(*task, stop), daemon=True) for task in tasks]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stop.set()
            for thread in threads:
                thread.join(5)


def _repeat(task: Callable[[], object], every_s: float, stop: threading.Event) -> None:
    last_error = None
    while not stop.is_set():
        try:
            task()
            last_error = None
        except FlopwatchError as error:
            if error.message != last_error:
                _log.warning("%s", last_error := error.message)
        except Exception:
            _log.exception("the scheduler failed, and will try again")
        stop.wait(every_s)
