"""The API's routes for findings, as calls on a client."""

from collections.abc import Iterator, Sequence
from typing import Any

from flopwatch.client import ApiError, Client, Param, path
from flopwatch.core.errors import EnvironmentFailure
from flopwatch.schemas import StoredResult
from flopwatch.schemas.findings import Explained, Listed, State
from flopwatch.schemas.gate import Report


def findings(client: Client, states: Sequence[State] = (), **params: Param) -> Iterator[Listed]:
    """Newest first; with no `states`, in any. `params` are project, device, kind, series and limit."""
    repeated: Any = list(states) or None
    return client.items("/findings", Listed, state=repeated, **params)


def finding(client: Client, finding_id: str) -> Explained:
    return client.get(path("findings", finding_id), Explained)


def triage(client: Client, finding_id: str, state: State, note: str | None = None) -> Explained:
    body = {"state": state, "note": note}
    return client.call("POST", path("findings", finding_id, "triage"), Explained, json=body)


def report(client: Client, project: str, head: str, ancestors: Sequence[str]) -> Report:
    """`ancestors` are the merge base and then its first parents. The verdict is the default policy's."""
    params = {"project": project, "head": head, "base": list(ancestors)}
    try:
        return client.call("GET", "/report", Report, params=params)
    except ApiError as error:
        if error.code == "nothing_measured":
            raise EnvironmentFailure(f"on {client.url}, {error.message}", code=error.code) from error
        raise


def results_of(client: Client, ids: Sequence[str]) -> list[StoredResult]:
    """The results of these ids, and those of the runs among them."""
    found: list[StoredResult] = []
    for key in ids:
        try:
            found += client.run_results(key)
        except ApiError as error:
            if error.status != 404:
                raise
            found.append(client.result(key).result)
    return list({result.id: result for result in found}.values())


def retract(client: Client, result_id: str, reason: str) -> StoredResult:
    return client.call(
        "POST", path("results", result_id, "retraction"), StoredResult, json={"reason": reason}
    )
