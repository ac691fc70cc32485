"""Judges a commit against its merge base, by a project's policy."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from flopwatch.core.records import Shape
from flopwatch.schemas import Document

Fault = Literal["slower", "broke", "failing", "missing", "spills"]
Verdict = Fault | Literal["unmeasured", "unsure", "faster", "mended", "added", "same"]

# The merge base and the commits that may stand in for it. So many fit a URL of 8 kB, which proxies accept.
MOST_BASES = 150


class Policy(BaseModel):
    """The [gate] table of flopwatch.toml."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)

    slower_pct: float = Field(2.0, ge=0, lt=100, examples=["2.5"])
    fail_on: list[Fault] = Field(["slower", "broke"], examples=['["slower", "broke", "spills"]'])
    ignore: list[str] = Field([], examples=['["experimental-*"]'])


class Row(Document):
    """A series at the two commits. `speedup` is the head's speed over the base's, with its 95% interval."""

    variant: str
    device: str | None
    op: str
    dtype: str | None
    shape: Shape
    protocol: str | None
    unit: str
    verdict: Verdict
    base_commit: str | None = None
    base_rate: float | None = None
    head_rate: float | None = None
    speedup: float | None = None
    speedup_low: float | None = None
    speedup_high: float | None = None
    identical: bool = Field(False, description="whether the built code is the same")
    spills: bool = Field(False, description="whether it has started to spill")
    note: str | None = None
    trips: bool = False


class Report(Document):
    project: str
    head: str
    base: str = Field(description="the merge base")
    passed: bool
    policy: Policy
    rows: list[Row]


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
