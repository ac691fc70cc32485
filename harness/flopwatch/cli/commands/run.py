from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Annotated

import typer

from flopwatch.cli import options
from flopwatch.cli.finding_text import print_findings
from flopwatch.cli.output import emit_json, say
from flopwatch.cli.selection import choose_backend, open_catalogue
from flopwatch.cli.sweeping import Sweeper
from flopwatch.cli.tables import exit_status, print_results
from flopwatch.core.errors import FlopwatchError, InputError
from flopwatch.core.result_view import ResultView
from flopwatch.findings.announce import held
from flopwatch.findings.revisions import commits_of
from flopwatch.measure.executor import DEFAULT_TIMEOUT_S
from flopwatch.measure.multi_gpu import open_executors
from flopwatch.measure.protocol import Protocol


def command(
    kernels: options.KernelsOption = None,
    backend: options.BackendOption = None,
    only: options.OnlyOption = None,
    shape: options.ShapeOption = None,
    protocol: options.ProtocolOption = "paired",
    cache: options.CacheOption = None,
    budget: options.BudgetOption = None,
    timeout: options.TimeoutOption = DEFAULT_TIMEOUT_S,
    devices: Annotated[
        str, typer.Option("--devices", "--device", metavar="N,N", help="The GPUs to spread over, or all.")
    ] = "0",
    counters: Annotated[
        str | None,
        typer.Option(metavar="SET", help="Also collect counters: all, compute, lds, memory, or their names."),
    ] = None,
    commits: Annotated[
        str | None,
        typer.Option(metavar="A..B", help="Sweep each commit of this range, or this one revision."),
    ] = None,
    confirm: Annotated[
        bool, typer.Option("--confirm", help="Then confirm and bisect open findings.")
    ] = False,
    confirm_budget: Annotated[
        float, typer.Option(metavar="SECONDS", help="Begin no new step of confirming after this long.")
    ] = 600,
    note: Annotated[str | None, typer.Option(metavar="TEXT", help="Kept with the run.")] = None,
    server: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Upload the results there, with the token in FLOPWATCH_TOKEN."),
    ] = None,
    store: Annotated[bool, typer.Option(help="With --no-store, only the run file is written.")] = True,
    db: options.DbOption = None,
    as_json: options.JsonOption = False,
) -> int:
    """Build, check and time the variants against their baselines, and store the results."""
    project, catalogue = open_catalogue(kernels)
    chosen = choose_backend(backend, catalogue)
    method = Protocol.of(chosen, protocol, cache, budget)
    shas = commits_of(project, commits) if commits else None
    if not confirm_budget > 0:
        raise InputError(f"--confirm-budget must be a positive number of seconds, not {confirm_budget}")
    if server == "":
        raise InputError("--server is empty: give the server's URL, or leave the option out")
    if confirm and not (store or server):
        raise InputError("--confirm needs stored results: drop --no-store")
    if server:
        from flopwatch.cli import uploading
        from flopwatch.fleet import outbox

        uploading.check_server(server)
    with open_executors(chosen, devices, timeout) as executors:
        sweeper = Sweeper(
            executors, method, db, only, shape or [], store and bool(db or not server), counters, note, server
        )
        findings = None
        # A suspicion that ties when it is confirmed is never announced.
        with held() if confirm else nullcontext(), _sending(server, confirm_budget if confirm else None):
            if shas is None:
                sweeper.sweep(project, catalogue)
            else:
                sweeper.sweep_commits(project, shas)
        if confirm:
            findings = sweeper.confirm(project, confirm_budget)
    if as_json:
        made = {name: getattr(sweeper, name) for name in ("results", "profiles", "problems", "run_files")}
        waiting = {"waiting": outbox.waiting(server)} if server else {}
        emit_json(made | {"findings": findings} | waiting)
    else:
        _print(sweeper.results)
        if findings:
            say()
            print_findings(findings)
    return exit_status([view.status for view in sweeper.results], sweeper.problems)


@contextmanager
def _sending(server: str | None, confirm_s: float | None) -> Iterator[None]:
    """Uploads at the end, also what was finished before a failure such as a full disk."""
    if not server:
        yield
        return
    from flopwatch.cli.uploading import send_waiting

    try:
        yield
    except FlopwatchError:
        send_waiting(server)
        raise
    send_waiting(server, confirm_s)


def _print(views: list[ResultView]) -> None:
    for device, commit in dict.fromkeys((view.device, view.commit) for view in views):
        group = [view for view in views if (view.device, view.commit) == (device, commit)]
        at = f" at {commit[:8]}{' with changes' * group[0].dirty}" if commit else ""
        say(f"\nMeasured on {device}{at}, protocol {group[0].protocol}")
        print_results(group)
