from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Query, Response

from flopwatch import __version__
from flopwatch.schemas import DeviceStatus, Health
from flopwatch.store.queries import runs
from flopwatch.store.schema_version import stored_version
from flopwatch_api.parameters import ListingDep, ProjectParam, StoreDep, paged

router = APIRouter()


@router.get("/health")
def health(store: StoreDep) -> Health:
    """Answers 503 if the database does not."""
    with store.read() as connection:
        version = stored_version(connection)
    return Health(status="ok", version=__version__, database=store.engine.name, schema_version=version)


@router.get("/devices", **paged(DeviceStatus))
def list_devices(
    store: StoreDep,
    listing: ListingDep,
    project: ProjectParam = None,
    max_age_hours: Annotated[float, Query(gt=0, le=1e5, description="An older sweep is stale.")] = 36,
) -> Response:
    """Each device's last sweep, and whether it is fresh."""
    with store.read() as connection:
        page = runs.list_devices(connection, project, timedelta(hours=max_age_hours), listing.paging)
    return listing.answer(page, DeviceStatus)
