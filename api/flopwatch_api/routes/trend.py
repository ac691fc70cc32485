from typing import Annotated

from fastapi import APIRouter, Query, Response

from flopwatch.schemas.trend import SeriesTrend, TrendPoint
from flopwatch.store.queries import trend
from flopwatch_api.parameters import BranchParam, ListingDep, ResultFiltersDep, StoreDep, paged

router = APIRouter()


@router.get("/trend", **paged(TrendPoint))
def list_trend(
    store: StoreDep,
    listing: ListingDep,
    filters: ResultFiltersDep,
    branch: BranchParam = None,
    at: Annotated[
        str | None, Query(description="The revision or run to end at. Default: the newest.")
    ] = None,
) -> Response:
    """The geometric means of speed and of the ratio to the baseline, newest commit first."""
    with store.read() as connection:
        return listing.answer(
            trend.trend(connection, filters, listing.paging, branch=branch, at=at), TrendPoint
        )


@router.get("/trend/series", **paged(SeriesTrend))
def list_series_trends(
    store: StoreDep,
    listing: ListingDep,
    filters: ResultFiltersDep,
    last: Annotated[
        int, Query(ge=2, le=1000, description="The window: so many commits of each device.")
    ] = 30,
    search: Annotated[str, Query(max_length=200, description="Words that a series' names must hold.")] = "",
) -> Response:
    """Each series' latest result with its recent speeds: the largest drops first, and grouped by variant."""
    with store.read() as connection:
        page = trend.series_trends(connection, filters, listing.paging, last=last, search=search)
    return listing.answer(page, SeriesTrend)
