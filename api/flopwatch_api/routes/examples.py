from itertools import chain
from pathlib import Path

from fastapi import APIRouter, Response

from flopwatch.core import runfile
from flopwatch.core.errors import EnvironmentFailure
from flopwatch.core.paths import bundled
from flopwatch.schemas import Example, Imported
from flopwatch.store.queries.paging import cut
from flopwatch_api.parameters import ListingDep, ServiceDep, paged

router = APIRouter()


def _files() -> list[Path]:
    return runfile.find(bundled("examples"))


def _damaged(line: int, reason: str) -> None:
    raise EnvironmentFailure(f"line {line} of an example is damaged ({reason}): install flopwatch again")


@router.get("/examples", **paged(Example))
def list_examples(listing: ListingDep) -> Response:
    """The recorded runs that come with flopwatch."""
    files = [Example(name=path.name, bytes=path.stat().st_size) for path in _files()]
    return listing.answer(cut(files, listing.paging), Example)


@router.post("/examples")
def load_examples(service: ServiceDep) -> Imported:
    """Stores the recorded runs that come with flopwatch."""
    added = service.ingest(chain.from_iterable(runfile.read(path, _damaged) for path in _files()), [])
    return Imported(imported=added.imported, duplicates=added.duplicates)
