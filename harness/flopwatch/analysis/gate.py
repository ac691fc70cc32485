"""Judges a commit against its merge base, by a project's policy."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from flopwatch.schemas.gate import Policy, Report, Row


def trips(row: Row, policy: Policy) -> bool:
    names = (row.variant, row.variant.partition("[")[0])
    globs = [glob for pattern in policy.ignore for glob in (pattern, pattern.replace("[", "[[]"))]
    if any(fnmatchcase(name, glob) for name in names for glob in globs):
        return False
    if row.spills and "spills" in policy.fail_on:
        return True
    too_slow = (1 - (row.speedup or 1)) * 100 >= policy.slower_pct - 1e-9
    return row.verdict in policy.fail_on and (row.verdict != "slower" or too_slow)


def judged(project: str, base: str, head: str, rows: Sequence[Row], policy: Policy) -> Report:
    """The rows that trip the gate come first, then the other changes, the largest first."""
    for row in rows:
        row.trips = trips(row, policy)
    order = sorted(
        rows, key=lambda row: (not row.trips, row.verdict == "same", row.speedup or 0, row.variant)
    )
    passed = not any(row.trips for row in rows)
    return Report(project=project, head=head, base=base, passed=passed, policy=policy, rows=order)
