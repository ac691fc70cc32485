from typing import Annotated

import typer

from flopwatch.analysis.build_changes import compare_builds
from flopwatch.cli import options
from flopwatch.cli.build_tables import print_builds, print_changes
from flopwatch.cli.output import emit_json
from flopwatch.cli.tables import exit_status
from flopwatch.core.errors import InputError
from flopwatch.workflows.build import build_project
from flopwatch.workflows.destination import Destination
from flopwatch.workflows.report import gate_policy
from flopwatch.workflows.selection import open_catalogue


def command(
    kernels: options.KernelsOption = None,
    backend: options.BackendOption = None,
    only: options.OnlyOption = None,
    arch: options.ArchOption = None,
    shape: options.ShapeOption = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="REVISION", help="Show what changed since then, and exit as the [gate] says."),
    ] = None,
    fail_on: Annotated[
        list[str] | None,
        typer.Option(metavar="FAULT", help="Also fail on this, such as spills, unless [gate] sets fail_on."),
    ] = None,
    db: options.DbOption = None,
    as_json: options.JsonOption = False,
) -> int:
    """Compile the variants, with no GPU, and report and store what the compiler gave each kernel."""
    if fail_on and against is None:
        raise InputError("--fail-on judges a change: add --against REVISION")
    project, catalogue = open_catalogue(kernels)
    policy = gate_policy(project, fail_on or []) if against else None
    built = build_project(
        project,
        catalogue,
        Destination(db),
        backend_name=backend,
        only=only,
        archs=arch or [],
        shapes=shape or [],
        against=against,
    )
    shown = [b.model_dump(exclude={"record", "log" if b.status == "ok" else ""}) for b in built.builds]
    document: dict[str, object] = {
        "builds": shown,
        "problems": catalogue.problems,
        "run_files": [built.run_file],
    }
    status = exit_status([build.status for build in built.builds], catalogue.problems)
    if not as_json:
        print_builds(built.builds)
    if policy and built.base:
        changes = compare_builds(built.base_builds, built.builds, policy)
        status = int(bool(catalogue.problems) or any(change.trips for change in changes))
        document |= {"against": built.base, "passed": not status, "changes": changes}
        if not as_json:
            print_changes(changes, built.base, policy, catalogue.problems)
    if as_json:
        emit_json(document)
    return status
