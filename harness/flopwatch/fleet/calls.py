"""The API's routes for uploads and the fleet, as calls on a client."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from flopwatch.client import ApiError, Client, Param, Unreachable, path
from flopwatch.core.errors import FlopwatchError
from flopwatch.schemas import fleet as model
from flopwatch.schemas.access import Caller
from flopwatch.schemas.findings import Finding, Outcome, Request

_GZIP = {"Content-Type": "application/gzip"}
# Storing and analysing a large upload takes longer than any other request.
_UPLOAD_TIMEOUT_S = 600


def is_transient(error: FlopwatchError) -> bool:
    """Whether the same request may well succeed later: the server, its proxy or its database is away."""
    if isinstance(error, ApiError):
        return error.status in (408, 429) or error.status >= 500
    return isinstance(error, Unreachable)


def caller(client: Client) -> Caller:
    return client.get("/access", Caller)


def upload(client: Client, packed: bytes, hold_s: float = 0) -> model.Uploaded:
    options = {"content": packed, "headers": _GZIP, "timeout": _UPLOAD_TIMEOUT_S}
    return client.call("POST", "/uploads", model.Uploaded, params={"hold_s": hold_s}, **options)


def suspicions(client: Client, project: str, device: str, hold_s: float) -> list[Request]:
    body = {"project": project, "device": device, "hold_s": hold_s}
    return client.call("POST", "/confirmations", model.Suspicions, json=body).requests


def conclude(client: Client, outcome: Outcome) -> Finding:
    return client.call("POST", "/outcomes", Finding, json={"outcome": outcome.model_dump(mode="json")})


def submit(client: Client, submission: model.Submission) -> list[model.Job]:
    return client.call("POST", "/jobs", model.Submitted, json=submission.model_dump(mode="json")).jobs


def submit_finding(client: Client, finding: str) -> model.Job:
    return client.call("POST", path("findings", finding, "job"), model.Job)


def jobs(client: Client, states: Sequence[model.JobState] = (), **params: Param) -> Iterator[model.Job]:
    """Newest first; with no `states`, in any."""
    repeated: Any = list(states) or None
    return client.items("/jobs", model.Job, state=repeated, **params)


def job(client: Client, job_id: int) -> model.Job:
    return client.get(path("jobs", job_id), model.Job)


def cancel(client: Client, job_id: int) -> model.Job:
    return client.call("POST", path("jobs", job_id, "cancellation"), model.Job)


def runners(client: Client) -> Iterator[model.RunnerView]:
    return client.items("/runners", model.RunnerView)


def schedules(client: Client) -> Iterator[model.Schedule]:
    return client.items("/schedules", model.Schedule)


def schedule(client: Client, nightly: model.Nightly) -> model.Schedule:
    return client.call("POST", "/schedules", model.Schedule, json=nightly.model_dump(mode="json"))


def unschedule(client: Client, schedule_id: int) -> model.Schedule:
    return client.call("DELETE", path("schedules", schedule_id), model.Schedule)


def claim(client: Client, key: str, offer: model.Offer) -> model.Lease:
    return client.call("PUT", path("leases", key), model.Lease, json=offer.model_dump())


def heartbeat(client: Client, key: str, timeout_s: float) -> None:
    client.request("POST", path("leases", key, "heartbeat"), timeout=timeout_s)


def report(client: Client, key: str, packed: Iterable[bytes]) -> model.Job:
    options = {"content": packed, "headers": _GZIP, "timeout": _UPLOAD_TIMEOUT_S}
    return client.call("POST", path("leases", key, "report"), model.Job, **options)
