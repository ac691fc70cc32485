"""Builds, which exist for commits that no GPU has measured too."""

from sqlalchemy import Connection, and_, select

from flopwatch.core.errors import NotFound
from flopwatch.schemas import BuildDetail, BuildTarget, BuildView, Page
from flopwatch.store.queries.commits import resolve
from flopwatch.store.queries.paging import AnySelect, Paging, cut, fetch
from flopwatch.store.tables.history import commits
from flopwatch.store.tables.results import builds, runs

_BUILDS: AnySelect = select(
    *(column for column in builds.c if column.name in BuildView.model_fields),
    *(runs.c[name] for name in ("project", "commit", "dirty", "started_at")),
    commits.c.position,
    commits.c.subject,
).select_from(
    builds.join(runs).outerjoin(
        commits, and_(commits.c.sha == runs.c.commit, commits.c.project == runs.c.project)
    )
)


def list_builds(
    connection: Connection,
    paging: Paging,
    *,
    project: str | None = None,
    variant: str | None = None,
    arch: str | None = None,
    commit: str | None = None,
    run: str | None = None,
) -> Page[BuildView]:
    """The last stored first."""
    wanted = [
        (runs.c.project, project),
        (builds.c.variant, variant),
        (builds.c.arch, arch),
        (runs.c.commit, resolve(connection, commit, project).sha if commit else None),
        (builds.c.run, run),
    ]
    query = _BUILDS.where(*(column == value for column, value in wanted if value))
    rows, after = fetch(connection, query, [builds.c.seq], paging, descending=True)
    return Page(items=[BuildView.model_validate(row._asdict()) for row in rows], next=after)


def list_targets(connection: Connection, project: str | None, paging: Paging) -> Page[BuildTarget]:
    """The variants and architectures of the project's last 2000 builds."""
    recent = select(builds.c.variant, builds.c.arch).order_by(builds.c.seq.desc()).limit(2000)
    if project:
        # As a subquery, so that the scan goes by the builds' own order and stops early.
        recent = recent.where(
            select(runs.c.project).where(runs.c.id == builds.c.run).scalar_subquery() == project
        )
    rows = connection.execute(select(recent.subquery()).distinct()).all()
    rows = sorted(rows, key=lambda row: (row.variant, row.arch or ""))
    return cut([BuildTarget(variant=variant, arch=arch) for variant, arch in rows], paging)


def find_build(connection: Connection, build: str | None) -> BuildDetail | None:
    query = _BUILDS.add_columns(builds.c.log, builds.c.sources).where(builds.c.id == build)
    row = connection.execute(query).first()
    return BuildDetail.model_validate(row._asdict()) if row else None


def get_build(connection: Connection, build: str) -> BuildDetail:
    found = find_build(connection, build)
    if found is None:
        raise NotFound(f"there is no build '{build}'")
    return found
