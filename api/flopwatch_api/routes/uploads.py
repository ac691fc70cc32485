from typing import Annotated

from fastapi import APIRouter, Query

from flopwatch.core.limits import HOLD_S
from flopwatch.schemas.access import Caller
from flopwatch.schemas.findings import Finding
from flopwatch.schemas.fleet import Conclusion, Confirming, Suspicions, Uploaded
from flopwatch.service.uploads import Upload
from flopwatch_api.auth import CallerDep
from flopwatch_api.bodies import FILE_BODY, FileDep
from flopwatch_api.parameters import ServiceDep

router = APIRouter()


@router.get("/access")
async def get_caller(caller: CallerDep) -> Caller:
    """The name and scopes of the request's token."""
    return caller


@router.post("/uploads", openapi_extra=FILE_BODY)
def upload_run_file(
    service: ServiceDep,
    caller: CallerDep,
    body: FileDep,
    hold_s: Annotated[float, Query(ge=0, le=HOLD_S, description="Announcements wait so long.")] = 0,
) -> Uploaded:
    """Stores and analyses a run file, plain or gzip. Sending it twice changes nothing."""
    return service.receive_upload(Upload(body, may_triage="triage" in caller.scopes), hold_s)


@router.post("/confirmations")
def begin_confirming(service: ServiceDep, body: Confirming) -> Suspicions:
    """The findings that a device should measure again."""
    return Suspicions(requests=service.confirmations(body.project, body.device, body.hold_s))


@router.post("/outcomes")
def conclude_finding(service: ServiceDep, body: Conclusion) -> Finding:
    """Stores what measuring a finding again has shown."""
    return service.conclude(body.outcome)
