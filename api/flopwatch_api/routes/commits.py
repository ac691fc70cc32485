from typing import Annotated

from fastapi import APIRouter, Path, Query, Response

from flopwatch.schemas import CommitView, ProjectView, StoredResult
from flopwatch.store.queries import commits, results
from flopwatch_api.parameters import BranchParam, ListingDep, ProjectParam, ResultFiltersDep, StoreDep, paged

router = APIRouter()

RevisionParam = Annotated[
    str, Path(description="A SHA or a prefix of one, a tag, or a branch: its newest commit with results.")
]


@router.get("/projects", **paged(ProjectView))
def list_projects(store: StoreDep, listing: ListingDep) -> Response:
    """The projects, those with the newest runs first."""
    with store.read() as connection:
        return listing.answer(commits.list_projects(connection, listing.paging), ProjectView)


@router.get("/commits", **paged(CommitView))
def list_commits(
    store: StoreDep,
    listing: ListingDep,
    project: ProjectParam = None,
    branch: BranchParam = None,
    swept: Annotated[bool, Query(description="Only commits with a clean sweep or an import.")] = False,
) -> Response:
    """A branch's history by ancestry, newest first."""
    with store.read() as connection:
        page = commits.list_commits(connection, project, branch, swept, listing.paging)
    return listing.answer(page, CommitView)


@router.get("/commits/{revision:path}/results", **paged(StoredResult))
def list_commit_results(
    store: StoreDep,
    listing: ListingDep,
    revision: RevisionParam,
    filters: ResultFiltersDep,
    all: Annotated[
        bool, Query(description="Repeats, dirty trees, other purposes and retracted too.")
    ] = False,
) -> Response:
    """Each series' latest clean sweep or import at the commit."""
    with store.read() as connection:
        page = results.commit_results(connection, revision, filters, listing.paging, everything=all)
    return listing.answer(page, StoredResult)


@router.get("/commits/{revision:path}")
def get_commit(store: StoreDep, revision: RevisionParam, project: ProjectParam = None) -> CommitView:
    """The commit that a revision names."""
    with store.read() as connection:
        return commits.resolve(connection, revision, project)
