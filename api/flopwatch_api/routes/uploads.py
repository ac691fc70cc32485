from typing import Annotated

from fastapi import APIRouter, Query

from flopwatch.core.limits import HOLD_S
from flopwatch.findings import triage
from flopwatch.fleet.intake import Upload
from flopwatch.schemas.access import Caller
from flopwatch.schemas.findings import Finding
from flopwatch.schemas.fleet import Conclusion, Confirming, Suspicions, Uploaded
from flopwatch_api.bodies import FILE_BODY, FileDep
from flopwatch_api.guard import CallerDep
from flopwatch_api.upkeep import KeeperDep

router = APIRouter()


@router.get("/access")
async def get_caller(caller: CallerDep) -> Caller:
    """The name and scopes of the request's token."""
    return caller


@router.post("/uploads", openapi_extra=FILE_BODY)
def upload_run_file(
    keeper: KeeperDep,
    caller: CallerDep,
    body: FileDep,
    hold_s: Annotated[float, Query(ge=0, le=HOLD_S, description="Announcements wait so long.")] = 0,
) -> Uploaded:
    """Stores and analyses a run file, plain or gzip. Sending it twice changes nothing."""
    return keeper.take(Upload(body, may_triage="triage" in caller.scopes), hold_s)


@router.post("/confirmations")
def begin_confirming(keeper: KeeperDep, body: Confirming) -> Suspicions:
    """The findings that a device should measure again."""
    keeper.hold(body.project, body.device, body.hold_s)
    keeper.announce()
    with keeper.store.read() as connection:
        waiting = triage.waiting(connection, body.project, body.device)
    return Suspicions(requests=[triage.request_for(finding) for finding in waiting])


@router.post("/outcomes")
def conclude_finding(keeper: KeeperDep, body: Conclusion) -> Finding:
    """Stores what measuring a finding again has shown."""
    return triage.conclude(keeper.store, body.outcome)
