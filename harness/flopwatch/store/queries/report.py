"""Loads a commit's results and its merge base's, for the gate."""

from collections import deque
from collections.abc import Sequence

from sqlalchemy import Connection, exists, select

from flopwatch.analysis.gate import Builds, compare_series, judged, slower_than
from flopwatch.core.errors import EnvironmentFailure
from flopwatch.core.formatting import short_sha
from flopwatch.core.records import is_other_version
from flopwatch.core.result_view import build_figures
from flopwatch.schemas import StoredResult
from flopwatch.schemas.gate import Policy, Report
from flopwatch.store.queries.commits import find_commit
from flopwatch.store.queries.filters import Filters
from flopwatch.store.queries.results import load, of_commit
from flopwatch.store.rows import chunks
from flopwatch.store.tables.findings import finding_series, findings
from flopwatch.store.tables.history import commits
from flopwatch.store.tables.results import builds, runs

_MOST_SWEEPS = 200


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


def _best(
    connection: Connection, project: str, head: dict[str, StoredResult], base: str
) -> dict[str, StoredResult]:
    """Each series' best level on the main branch up to `base`: the best median of three sweeps in a row.

    It looks no further back than a slowdown that was accepted.
    """
    found = find_commit(connection, project, base)
    any_run = exists().where(runs.c.commit == commits.c.sha, runs.c.tracked)
    query = select(commits.c.sha).where(
        commits.c.project == project, commits.c.position.is_not(None), any_run
    )
    if found and found.position is not None:
        query = query.where(commits.c.position <= found.position)
    accepted = (
        select(finding_series.c.result)
        .join(findings)
        .where(findings.c.project == project, findings.c.kind == "slower", findings.c.state == "accepted")
    )
    last, windows = set(connection.scalars(accepted)), {key: deque[StoredResult](maxlen=3) for key in head}
    best: dict[str, StoredResult] = {}

    def level(result: StoredResult) -> float:
        """On the head's scale; 0 if it is not on it."""
        ours = head[result.series]
        if (result.baseline, result.baseline_version) != (ours.baseline, ours.baseline_version):
            return 0
        return result.ratio or result.rate or (1 / result.time_s if result.time_s else 0)

    for sha in connection.scalars(query.order_by(commits.c.position.desc()).limit(_MOST_SWEEPS)).all():
        for key, result in _results(connection, project, sha).items():
            if key in windows and level(result):
                windows[key].append(result)
                if len(windows[key]) == 3:
                    median = sorted(windows[key], key=level)[1]
                    best[key] = max(best.get(key, median), median, key=level)
            if result.id in last:
                windows.pop(key, None)
    return best


def _unfinished(
    connection: Connection,
    project: str,
    head: str,
    after: dict[str, StoredResult],
    before: dict[str, StoredResult],
) -> list[str]:
    """A problem for each sweep of the head that was cut short of results, and has not been repeated."""
    query = select(runs).where(runs.c.commit == head, runs.c.tracked, runs.c.purpose == "sweep")
    sweeps = [run for run in connection.execute(query) if run.project == project]
    finished = {
        (run.device_name, run.protocol, run.command) for run in sweeps if run.finished_at and run.command
    }
    problems = []
    for run in sweeps:
        if run.finished_at or (run.device_name, run.protocol, run.command) in finished:
            continue
        setup = (run.device_name, run.protocol, run.origin)
        measured = {result.variant for result in after.values() if _setup(result) == setup}
        lacking = {r.variant for key, r in before.items() if key not in after and _setup(r) == setup}
        lacking = {name for name in lacking if name in (run.declared or lacking)} | set(
            run.declared or ()
        ) - measured
        if lacking or not measured:
            names = ", ".join(sorted(lacking)[:5]) + ", and more" * (len(lacking) > 5) or "any variant"
            problems.append(
                f"the sweep on {run.device_name} did not finish, and lacks results of {names}: run it again"
            )
    return problems


def _incomparable(
    connection: Connection,
    project: str,
    ancestors: Sequence[str],
    after: dict[str, StoredResult],
    before: dict[str, StoredResult],
) -> tuple[list[str], list[str]]:
    """Problems and warnings, for the devices and protocols that only one side has."""
    ours, theirs = ({_setup(result)[:2] for result in side.values()} for side in (after, before))
    query = select(runs.c.commit, runs.c.project, runs.c.device_name, runs.c.protocol).where(
        runs.c.tracked, runs.c.commit.in_(ancestors)
    )
    earlier = [row for row in connection.execute(query) if row.project == project]
    problems, warnings = [], []
    for device, protocol in sorted(ours - theirs, key=str):
        fix = f"`flopwatch run --commits {short_sha(ancestors[0])}` on it measures the base"
        older = {
            row.protocol
            for row in earlier
            if row.device_name == device and is_other_version(row.protocol, protocol)
        }
        if older:
            problems.append(
                f"{device} has nothing to compare with: the base is in {min(older)}, not {protocol}. {fix}"
            )
        else:
            warnings.append(f"{device} has no results at the base in {protocol}: {fix}")
    nearest = next((sha for sha in ancestors if any(row.commit == sha for row in earlier)), None)
    absent = {row.device_name for row in earlier if row.commit == nearest} - {device for device, _ in ours}
    return problems, warnings + [
        f"{device} has results at the base, and none at the head" for device in sorted(absent, key=str)
    ]


def compare(
    connection: Connection, project: str, head: str, ancestors: Sequence[str], *, best: bool = False
) -> Report:
    """By the default policy. `ancestors` are the merge base and then its first parents, which stand in.

    With `best`, it also has a row for each series that is slower than its best level.
    """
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
    peaks = _best(connection, project, after, ancestors[0]) if best else {}
    built = _built(connection, [*before.values(), *after.values(), *peaks.values()])
    rows = [
        compare_series(before.get(key), after.get(key), built, declared.get(_setup(result)))
        for key, result in (before | after).items()
        if any(side[key].status != "unsupported" for side in (before, after) if key in side)
    ]
    rows += slower_than(
        "best", (compare_series(peak, after[key], built, None) for key, peak in peaks.items())
    )
    problems, warnings = _incomparable(connection, project, ancestors, after, before)
    problems += _unfinished(connection, project, head, after, before)
    return judged(project, ancestors[0], head, rows, Policy(), problems, warnings)
