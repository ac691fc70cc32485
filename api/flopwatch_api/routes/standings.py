from fastapi import APIRouter, Response

from flopwatch.schemas import Comparison, Standing
from flopwatch.store.queries import comparison
from flopwatch.store.queries.comparison import CompareTarget
from flopwatch_api.parameters import ListingDep, PlaceParam, SeriesFiltersDep, StoreDep, paged

router = APIRouter()


@router.get("/leaderboard", **paged(Standing))
def leaderboard(
    store: StoreDep, listing: ListingDep, filters: SeriesFiltersDep, at: PlaceParam = None
) -> Response:
    """The correct variants at each shape, fastest first. A page runs on to the end of its last shape."""
    with store.read() as connection:
        return listing.answer(comparison.leaderboard(connection, at, filters, listing.paging), Standing)


@router.get("/compare", **paged(Comparison))
def compare(
    store: StoreDep,
    listing: ListingDep,
    filters: SeriesFiltersDep,
    base: PlaceParam = None,
    head: PlaceParam = None,
    base_variant: str | None = None,
    head_variant: str | None = None,
    base_device: str | None = None,
    head_device: str | None = None,
) -> Response:
    """Two commits, runs, variants or devices, result by result: changes first, the largest first."""
    before = CompareTarget(base or None, base_variant or None, base_device or None)
    after = CompareTarget(head or None, head_variant or None, head_device or None)
    with store.read() as connection:
        return listing.answer(
            comparison.compare(connection, before, after, filters, listing.paging), Comparison
        )
