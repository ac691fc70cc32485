"""The choices that several views share."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from flopwatch.core.errors import InputError
from flopwatch.schemas import Group, StoredResult
from flopwatch_dashboard import controls, formatting, markup, tables
from flopwatch_dashboard.context import GROUP_FIELDS, Context
from flopwatch_dashboard.protocols import superseded

_LABELS = {
    "device": "Device",
    "op": "Operation",
    "dtype": "Dtype",
    "protocol": "Protocol",
    "origin": "Origin",
}
_WIDTHS = {"op": 170, "dtype": 110, "origin": 140}


def groups_of(context: Context) -> list[Group]:
    if not context.groups:
        raise InputError("this project has builds but no results yet: measure some with `flopwatch run`")
    return context.groups


def pick_group(
    context: Context, groups: Sequence[Group] | None = None, fields: Sequence[str] = GROUP_FIELDS
) -> dict[str, Any]:
    """Narrows the project's series field by field. Returns the API's filters for what was picked."""
    groups = groups or groups_of(context)
    filters: dict[str, Any] = {"project": context.project.name}
    for name in fields:
        sizes: Counter[str] = Counter()
        for group in groups:
            sizes[getattr(group, name) or ""] += group.series
        measured = {getattr(group, name) or "" for group in groups if group.origin == "measured"}
        old = {protocol for _, protocol in superseded(context, groups)} if name == "protocol" else set()
        default = max(sizes, key=lambda v: (v in measured, v not in old, v == "gemm", sizes[v]))
        value = controls.choose(
            name,
            _LABELS[name],
            sorted(sizes),
            default=default,
            remember=True,
            width=min(380, max(_WIDTHS.get(name, 150), 60 + 7 * max(map(len, sizes)))),
            hide_single=name in ("protocol", "origin"),
        )
        groups = [group for group in groups if (getattr(group, name) or "") == value]
        filters[name] = value or None
    return filters


def places(context: Context, device: str | None = None) -> dict[str, str]:
    """Commits of the main branch, newest first, then other branches and the runs outside any history."""
    project = context.project
    found = {
        commit.sha: f"{commit.sha[:8]}  {commit.subject or formatting.date(commit.committed_at)}"
        for commit in context.client.commits(project=project.name, swept=True, limit=50)
    }
    found |= {branch: f"branch {branch}" for branch in project.branches if branch != project.main_branch}
    for run in context.client.runs(project=project.name, device=device, limit=20):
        if run.device and (run.dirty or run.commit is None or run.purpose in ("compare", "tune")):
            what = "uncommitted" if run.dirty else run.purpose
            found[run.id] = f"{what} run, {formatting.moment(run.started_at)}  {run.note or ''}"
    return found


def pick_place(context: Context, device: str | None) -> str | None:
    """A revision or a run's id, or None for each series' latest."""
    return controls.enter("at", "At", {"": "Latest"} | places(context, device), width=300) or None


def results_at(context: Context, place: str | None, filters: dict[str, Any]) -> list[StoredResult]:
    return [result for result in context.client.latest(at=place, **filters) if not result.retired]


def say_origin(results: Sequence[StoredResult]) -> None:
    """Names the protocol, and says when numbers are imported, not of a committed tree, or flagged."""
    tables.say_protocols(result.protocol for result in results)
    if any(result.origin == "imported" for result in results):
        markup.note(
            markup.badge("imported"), "These numbers come from a file. flopwatch did not check or time them."
        )
    if any(result.dirty for result in results):
        markup.note(markup.badge("dirty", "warn"), "Some of these results are of uncommitted changes.")
    for flag, count in Counter(flag for result in results for flag in result.flags).items():
        markup.note(
            markup.badge(flag.replace("_", " "), "warn"),
            f"{count} of these {len(results)} results have this flag.",
        )
