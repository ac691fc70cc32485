from typing import Annotated

import typer

from flopwatch.cli import options
from flopwatch.cli.finding_source import fetch_finding
from flopwatch.cli.finding_text import print_finding, print_outcome
from flopwatch.cli.output import emit_json
from flopwatch.cli.recording import catch_up
from flopwatch.cli.remote import ServerOrDbOption, is_typed, server_to_ask
from flopwatch.cli.selection import choose_backend, open_catalogue
from flopwatch.core.errors import InputError
from flopwatch.core.project import Project
from flopwatch.findings.revisions import ends, line_between
from flopwatch.measure.executor import DEFAULT_TIMEOUT_S, Executor
from flopwatch.measure.plan import choose_shapes
from flopwatch.measure.protocol import Protocol
from flopwatch.schemas.findings import Probe, Request
from flopwatch.variants.discovery import discover


def _by_hand(
    project: Project,
    commits: str,
    backend: str | None,
    only: list[str],
    shapes: list[str],
    timer: str,
    cache: str | None,
) -> Request:
    repository = project.require_repository()
    good, bad = ends(repository, commits)
    line_between(repository, good, bad)
    with project.at(good) as then:
        catalogue = discover(then.kernels, then.tree)
        chosen = choose_backend(backend, catalogue)
        wanted = choose_shapes(catalogue.select(chosen.name, only), shapes, project.settings.shapes)
    if len(wanted) != 1:
        raise InputError(
            f"bisecting follows one variant at one shape, not {len(wanted)}: give --only and --shape"
        )
    ((variant, shape),) = wanted
    return Request(
        project=project.name,
        backend=chosen.name,
        protocol=Protocol.of(chosen, timer, cache).name,
        good=good,
        bad=bad,
        probes=[Probe(variant=variant.name, shape=shape, kind="slower")],
    )


def command(
    context: typer.Context,
    what: Annotated[
        str, typer.Argument(metavar="FINDING|GOOD..BAD", help="A finding's id, or two revisions.")
    ],
    kernels: options.KernelsOption = None,
    backend: options.BackendOption = None,
    only: options.OnlyOption = None,
    shape: options.ShapeOption = None,
    protocol: options.ProtocolOption = "paired",
    cache: options.CacheOption = None,
    budget: options.BudgetOption = None,
    limit: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Begin no new step after this long.")
    ] = None,
    timeout: options.TimeoutOption = DEFAULT_TIMEOUT_S,
    device: options.DeviceOption = 0,
    server: ServerOrDbOption = None,
    db: options.DbOption = None,
    as_json: options.JsonOption = False,
) -> int:
    """Time the two ends against each other, and find the commit that slowed or broke a variant."""
    from flopwatch.backends import get_backend
    from flopwatch.cli import investigating, uploading
    from flopwatch.findings.triage import request_for

    if limit is not None and not limit > 0:
        raise InputError(f"--limit must be a positive number of seconds, not {limit}")
    project = open_catalogue(kernels)[0]
    if ".." in what:
        if is_typed(context, "server"):
            raise InputError("--server is for one of its findings: give the finding's id, or drop the option")
        server, request = None, _by_hand(project, what, backend, only or [], shape or [], protocol, cache)
        catch_up(db)
    elif backend or only or shape or cache or protocol != "paired":
        raise InputError("a finding is measured as it was found: for other options, give GOOD..BAD")
    else:
        if server := server_to_ask(context, server, db):
            uploading.check_server(server)
        request = request_for(fetch_finding(what, server, db))
    request = request.model_copy(update={"budget_s": limit, "sampling_s": budget})
    with Executor(get_backend(request.backend), device, timeout) as executor:
        outcome, finding = (
            uploading.pursue(request, project, executor, server)
            if server
            else investigating.pursue(request, project, executor, db)
        )
    explained = fetch_finding(finding.id, server, db) if finding else None
    if as_json:
        commit = outcome.bad if outcome.verdict == "pinned" else None
        emit_json({"commit": commit, "outcome": outcome, "finding": explained})
    elif explained:
        print_finding(explained)
    else:
        print_outcome(outcome)
    return 3 if outcome.verdict == "undecided" else 0
