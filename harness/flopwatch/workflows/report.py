"""Judges a commit's stored results against its merge base's, by the project's gate."""

from collections.abc import Sequence
from typing import get_args

from flopwatch.analysis.gate import judged, slower_than
from flopwatch.core.console import warn
from flopwatch.core.errors import InputError, suggest
from flopwatch.core.project import Project
from flopwatch.core.revisions import main_tip, merge_base
from flopwatch.core.tomlfile import validate
from flopwatch.schemas.gate import MOST_BASES, Fault, Policy, Report
from flopwatch.workflows.destination import Destination


def gate_policy(project: Project, fail_on: Sequence[str] = ()) -> Policy:
    """The project's [gate]. `fail_on` adds to the default of that key, and yields to the project's own."""
    if unknown := [fault for fault in fail_on if fault not in get_args(Fault)]:
        raise InputError(f"--fail-on has no fault '{unknown[0]}': {suggest(unknown[0], get_args(Fault))}")
    default = {"fail_on": list(dict.fromkeys([*Policy().fail_on, *fail_on]))}
    return validate(Policy, default | project.settings.gate, f"{project.root / 'flopwatch.toml'}: [gate]")


def gate_report(
    project: Project, head: str, base: str | None, destination: Destination, against: Sequence[str] = ()
) -> Report:
    """`base` is what the head will be merged into, by default the main branch. `against` adds to [gate]."""
    policy = gate_policy(project)
    policy.against = list(dict.fromkeys([*policy.against, *against]))
    repository = project.require_repository()
    sha = repository.require(head)
    fork = merge_base(repository, repository.require(base) if base else main_tip(project), sha)
    releases = {name: repository.require(name) for name in policy.against if name != "best"}
    if head == "HEAD" and repository.is_dirty(project.kernels):
        warn("the report is of HEAD, without uncommitted changes: `flopwatch compare` times those")

    def line(start: str) -> list[str]:
        return repository.run("rev-list", "--first-parent", f"-{MOST_BASES}", start, "--").split()

    with destination.open() as service:
        found = service.report(project.name, sha, line(fork), best="best" in policy.against)
        for name, release in releases.items():
            other = service.report(project.name, sha, line(release))
            found.rows += slower_than(name, other.rows)
            found.problems += [problem for problem in other.problems if problem not in found.problems]
    return judged(project.name, fork, sha, found.rows, policy, found.problems, found.warnings)
