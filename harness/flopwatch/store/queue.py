"""The job queue, on Procrastinate. Each call is part of the caller's transaction."""

import asyncio
import hashlib
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from procrastinate.connector import BaseConnector
from procrastinate.jobs import Job, Status
from procrastinate.manager import JobManager
from psycopg.types.json import Jsonb
from sqlalchemy import Connection


def _adapted(value: Any) -> Any:
    if isinstance(value, dict):
        return Jsonb(value)
    if isinstance(value, list | tuple):
        items = [_adapted(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


class _Connector(BaseConnector):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def execute_query_all_async(self, query: str, **arguments: Any) -> list[dict[str, Any]]:
        answer = self._connection.exec_driver_sql(query, {k: _adapted(v) for k, v in arguments.items()})
        return [dict(row) for row in answer.mappings()] if answer.returns_rows else []

    async def execute_query_one_async(self, query: str, **arguments: Any) -> dict[str, Any]:
        return (await self.execute_query_all_async(query, **arguments))[0]

    async def execute_query_async(self, query: str, **arguments: Any) -> None:
        await self.execute_query_all_async(query, **arguments)


def _name(project: str, device: str) -> str:
    return hashlib.sha256(f"{project}\n{device}".encode()).hexdigest()[:32]


class Queue:
    """One queue for each project and device model. A ticket is a job's place in it."""

    def __init__(self, connection: Connection) -> None:
        self._manager = JobManager(_Connector(connection))

    def put(self, project: str, device: str, priority: int) -> int:
        job = Job(
            queue=_name(project, device), task_name="job", priority=priority, lock=None, queueing_lock=None
        )
        ticket = asyncio.run(self._manager.defer_job_async(job)).id
        assert ticket is not None
        return ticket

    def take(self, projects: Iterable[str], device: str) -> tuple[int, int] | None:
        """The next ticket, and the worker in whose name it is held."""
        worker = asyncio.run(self._manager.register_worker())
        job = asyncio.run(self._manager.fetch_job([_name(project, device) for project in projects], worker))
        if job is None or job.id is None:
            self.dismiss(worker)
            return None
        return job.id, worker

    def beat(self, worker: int) -> None:
        asyncio.run(self._manager.update_heartbeat(worker))

    def dismiss(self, worker: int) -> None:
        asyncio.run(self._manager.unregister_worker(worker))

    def stalled(self, silent_s: float) -> list[int]:
        found = asyncio.run(self._manager.get_stalled_jobs(seconds_since_heartbeat=silent_s))
        return [job.id for job in found if job.id is not None]

    def put_back(self, ticket: int, delay_s: float) -> None:
        asyncio.run(
            self._manager.retry_job_by_id_async(ticket, datetime.now(UTC) + timedelta(seconds=delay_s))
        )

    def drop(self, ticket: int) -> None:
        asyncio.run(self._manager.finish_job_by_id_async(ticket, Status.SUCCEEDED, delete_job=True))
