"""What the routes share: the service, filters, paging, and JSON or CSV.

These dependencies are coroutines because FastAPI gives each plain function a trip to another thread.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from fastapi import Depends, Query, Request, Response
from pydantic import BaseModel
from pydantic_core import to_json

from flopwatch.core.csvtext import to_csv
from flopwatch.core.records import Origin
from flopwatch.schemas import Page
from flopwatch.service.local import LocalService
from flopwatch.store import Store
from flopwatch.store.queries.filters import Filters, StatusFilter
from flopwatch.store.queries.paging import Paging

ProjectParam = Annotated[str | None, Query(description="A project's name.")]
BranchParam = Annotated[str | None, Query(description="Default: the main branch.")]
PlaceParam = Annotated[
    str | None, Query(description="A revision or a run's id. Default: each series' latest.")
]


async def _service(request: Request) -> LocalService:
    service: LocalService = request.app.state.service
    return service


async def _store(request: Request) -> Store:
    return (await _service(request)).store


async def _series_filters(
    project: ProjectParam = None,
    device: str | None = None,
    backend: str | None = None,
    op: str | None = None,
    dtype: str | None = None,
    variant: str | None = None,
    shape: Annotated[
        str | None, Query(description="Such as 4096x4096x4096, or causal=true,seq=1024.")
    ] = None,
    protocol: str | None = None,
    origin: Origin | None = None,
) -> Filters:
    return Filters(project, device, backend, op, dtype, variant, shape, protocol, origin)


async def _result_filters(
    filters: Annotated[Filters, Depends(_series_filters)],
    status: Annotated[StatusFilter | None, Query(description="`failed` is any failure.")] = None,
) -> Filters:
    return replace(filters, status=status)


@dataclass(frozen=True)
class PageRequest:
    """The page that was asked for, and the form in which to answer."""

    paging: Paging
    as_csv: bool
    request: Request

    def answer(self, page: Page[Any], kind: type[BaseModel]) -> Response:
        headers = {"X-Content-Type-Options": "nosniff"}
        if page.next:
            headers["Link"] = f'<{self.request.url.include_query_params(cursor=page.next)}>; rel="next"'
        if self.as_csv:
            return Response(
                to_csv(page.items, list(kind.model_fields)), headers=headers, media_type="text/csv"
            )
        body = to_json({"items": page.items, "next": page.next}, inf_nan_mode="null")
        return Response(body, headers=headers, media_type="application/json")


async def _listing(
    request: Request,
    cursor: Annotated[str | None, Query(description="The `next` of the page before.")] = None,
    limit: Annotated[int, Query(ge=1, le=1000, description="Items on a page.")] = 100,
    format: Annotated[
        Literal["json", "csv"] | None, Query(description="Default: by Accept, else JSON.")
    ] = None,
) -> PageRequest:
    as_csv = format == "csv" if format else request.headers.get("accept", "").startswith("text/csv")
    return PageRequest(Paging(cursor, limit), as_csv, request)


def paged(kind: type[BaseModel]) -> dict[str, Any]:
    """The options of a route that answers with a page of `kind`."""
    csv = {"content": {"text/csv": {"schema": {"type": "string"}}}}
    return {"response_model": Page.__class_getitem__(kind), "responses": {200: csv}}


ServiceDep = Annotated[LocalService, Depends(_service)]
StoreDep = Annotated[Store, Depends(_store)]
SeriesFiltersDep = Annotated[Filters, Depends(_series_filters)]
ResultFiltersDep = Annotated[Filters, Depends(_result_filters)]
ListingDep = Annotated[PageRequest, Depends(_listing)]
