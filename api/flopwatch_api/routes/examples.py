from itertools import chain
from pathlib import Path

from fastapi import APIRouter, Response

from flopwatch.core import runfile
from flopwatch.core.errors import EnvironmentFailure
from flopwatch.core.paths import bundled
from flopwatch.findings.review import review
from flopwatch.schemas import Example, Imported
from flopwatch.store.queries.paging import cut
from flopwatch_api.parameters import ListingDep, StoreDep, paged

router = APIRouter()


def _files() -> list[Path]:
    folder = bundled("examples")
    return sorted(chain(folder.rglob("*.jsonl"), folder.rglob("*.jsonl.gz")))


def _damaged(line: int, reason: str) -> None:
    raise EnvironmentFailure(f"line {line} of an example is damaged ({reason}): install flopwatch again")


@router.get("/examples", **paged(Example))
def list_examples(listing: ListingDep) -> Response:
    """The recorded runs that come with flopwatch."""
    files = [Example(name=path.name, bytes=path.stat().st_size) for path in _files()]
    return listing.answer(cut(files, listing.paging), Example)


@router.post("/examples")
def load_examples(store: StoreDep) -> Imported:
    """Stores the recorded runs that come with flopwatch."""
    added = store.add(chain.from_iterable(runfile.read(path, _damaged) for path in _files()))
    review(store, added.series)
    return Imported(imported=added.new, duplicates=added.duplicates)
