from typing import Annotated

import typer

from flopwatch.analysis.gate import judged
from flopwatch.cli.database import connect
from flopwatch.cli.options import DbOption, JsonOption, KernelsOption
from flopwatch.cli.output import emit_json, say
from flopwatch.cli.remote import ServerOrDbOption, connect_to, server_to_ask
from flopwatch.core.console import warn
from flopwatch.core.errors import InputError
from flopwatch.core.project import Project
from flopwatch.core.tomlfile import validate
from flopwatch.findings.markdown import render
from flopwatch.findings.revisions import merge_base
from flopwatch.schemas.gate import MOST_BASES, Policy


def _base_branch(project: Project) -> str:
    """Of the local main branch and origin's, the one that is further on."""
    repository, main = project.require_repository(), project.main_branch()
    names = (f"refs/heads/{main}", f"refs/remotes/origin/{main}") if main else ()
    tips = [sha for name in names if (sha := repository.resolve(name))]
    if not tips:
        raise InputError(
            "this clone has no main branch: fetch it (in CI, with fetch-depth: 0), or name it by --base",
            code="no_merge_base",
        )
    return tips[-1] if repository.ask("merge-base", tips[0], tips[-1]) == tips[0] else tips[0]


def command(
    context: typer.Context,
    head: Annotated[str, typer.Argument(metavar="[REVISION]", help="The commit to judge.")] = "HEAD",
    base: Annotated[
        str | None, typer.Option(metavar="REVISION", help="What it will be merged into. Default: main.")
    ] = None,
    kernels: KernelsOption = None,
    server: ServerOrDbOption = None,
    db: DbOption = None,
    as_json: JsonOption = False,
) -> int:
    """Compare a commit's results with its merge base's, in Markdown. Exits with 1 if the gate trips."""
    server = server_to_ask(context, server, db)
    project = Project.find(kernels)
    policy = validate(Policy, project.settings.gate, f"{project.root / 'flopwatch.toml'}: [gate]")
    repository = project.require_repository()
    sha = repository.require(head)
    fork = merge_base(repository, repository.require(base) if base else _base_branch(project), sha)
    ancestors = repository.run("rev-list", "--first-parent", f"-{MOST_BASES}", fork, "--").split()
    if head == "HEAD" and repository.is_dirty(project.kernels):
        warn("the report is of HEAD, without uncommitted changes: `flopwatch compare` times those")
    if server:
        from flopwatch.findings import calls

        with connect_to(server) as client:
            rows = calls.report(client, project.name, sha, ancestors).rows
    else:
        from flopwatch.findings.report import compare

        with connect(db) as store, store.read() as connection:
            rows = compare(connection, project.name, sha, ancestors)
    report = judged(project.name, fork, sha, rows, policy)
    if as_json:
        emit_json(vars(report) | {"markdown": render(report)})
    else:
        say(render(report))
    return 0 if report.passed else 1
