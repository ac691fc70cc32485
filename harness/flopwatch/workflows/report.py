"""Judges a commit's stored results against its merge base's, by the project's gate."""

from flopwatch.analysis.gate import judged
from flopwatch.core.console import warn
from flopwatch.core.project import Project
from flopwatch.core.revisions import main_tip, merge_base
from flopwatch.core.tomlfile import validate
from flopwatch.schemas.gate import MOST_BASES, Policy, Report
from flopwatch.workflows.destination import Destination


def gate_report(project: Project, head: str, base: str | None, destination: Destination) -> Report:
    """`base` is what the head will be merged into: by default, the main branch."""
    policy = validate(Policy, project.settings.gate, f"{project.root / 'flopwatch.toml'}: [gate]")
    repository = project.require_repository()
    sha = repository.require(head)
    fork = merge_base(repository, repository.require(base) if base else main_tip(project), sha)
    ancestors = repository.run("rev-list", "--first-parent", f"-{MOST_BASES}", fork, "--").split()
    if head == "HEAD" and repository.is_dirty(project.kernels):
        warn("the report is of HEAD, without uncommitted changes: `flopwatch compare` times those")
    with destination.open() as service:
        rows = service.report(project.name, sha, ancestors).rows
    return judged(project.name, fork, sha, rows, policy)
