"""Loads a commit's results and its merge base's, for the gate."""

from collections.abc import Sequence

from sqlalchemy import Connection, select

from flopwatch.analysis.gate import Builds, compare_series
from flopwatch.core.errors import EnvironmentFailure
from flopwatch.core.formatting import short_sha
from flopwatch.core.result_view import build_figures
from flopwatch.schemas import StoredResult
from flopwatch.schemas.gate import Row
from flopwatch.store.queries.commits import find_commit
from flopwatch.store.queries.filters import Filters
from flopwatch.store.queries.results import load, of_commit
from flopwatch.store.rows import chunks
from flopwatch.store.tables.results import builds, runs


class NothingMeasured(EnvironmentFailure):
    code = "nothing_measured"
    http_status = 404


def _results(connection: Connection, project: str, sha: str) -> dict[str, StoredResult]:
    commit = find_commit(connection, project, sha)
    seqs = connection.scalars(of_commit(commit, Filters())).all() if commit and commit.swept else []
    return {result.series: result for result in load(connection, seqs, StoredResult)}


def _setup(result: StoredResult) -> tuple[str | None, ...]:
    return result.device, result.protocol, result.origin


def _references(
    connection: Connection, project: str, head: dict[str, StoredResult], ancestors: Sequence[str]
) -> dict[str, StoredResult]:
    """Each series' result at the nearest ancestor that has one, and all of each device's nearest sweep."""
    found: dict[str, StoredResult] = {}
    unseen, wanted = {_setup(result) for result in head.values()}, set(head)
    for sha in ancestors:
        theirs = _results(connection, project, sha)
        found = {key: r for key, r in theirs.items() if key in wanted or _setup(r) in unseen} | found
        unseen -= {_setup(result) for result in theirs.values()}
        # A variant that an older commit did not declare was added since, and has no reference before it.
        for run in {result.run: result for result in theirs.values()}.values():
            declared = connection.scalar(select(runs.c.declared).where(runs.c.id == run.run))
            if declared is not None:
                wanted -= {
                    k for k, r in head.items() if _setup(r) == _setup(run) and r.variant not in declared
                }
        wanted -= found.keys()
        if not wanted and not unseen:
            break
    return found


def _built(connection: Connection, results: Sequence[StoredResult]) -> Builds:
    query = select(builds.c.id, builds.c.code_hash, builds.c.kernels)
    return {
        key: (code_hash, build_figures(kernels).get("spills"))
        for ids in chunks({result.build for result in results if result.build})
        for key, code_hash, kernels in connection.execute(query.where(builds.c.id.in_(ids)))
    }


def compare(connection: Connection, project: str, head: str, ancestors: Sequence[str]) -> list[Row]:
    """`ancestors` are the merge base and then its first parents, which stand in where it was not swept."""
    after = _results(connection, project, head)
    if not after:
        raise NothingMeasured(
            f"{short_sha(head)} of {project} has no stored results: commit and run `flopwatch run`, since a "
            "dirty tree does not count. Give both commands the same --db or --server"
        )
    before = _references(connection, project, after, ancestors)
    if not before:
        raise NothingMeasured(
            f"the merge base {short_sha(ancestors[0])} has no results on this device and protocol, nor have "
            f"the commits before it: run `flopwatch run --commits {short_sha(ancestors[0])}`"
        )
    declared: dict[tuple[str | None, ...], set[str]] = {}
    for result in {result.run: result for result in after.values()}.values():
        if (names := connection.scalar(select(runs.c.declared).where(runs.c.id == result.run))) is not None:
            declared.setdefault(_setup(result), set()).update(names)
    built = _built(connection, [*before.values(), *after.values()])
    return [
        compare_series(before.get(key), after.get(key), built, declared.get(_setup(result)))
        for key, result in (before | after).items()
        if any(side[key].status != "unsupported" for side in (before, after) if key in side)
    ]
