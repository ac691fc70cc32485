"""For a command that measures here and stores on a server. Nothing here opens a database."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from flopwatch.analysis.wording import format_cause
from flopwatch.cli.finding_text import show_trial
from flopwatch.cli.remote import connect_to
from flopwatch.client import Unreachable
from flopwatch.core.access import TOKEN_VARIABLE
from flopwatch.core.console import warn
from flopwatch.core.errors import FlopwatchError, Forbidden, InputError
from flopwatch.core.limits import HOLD_S
from flopwatch.fleet import calls, outbox
from flopwatch.schemas.findings import Finding, Outcome, Request
from flopwatch.schemas.fleet import Uploaded

if TYPE_CHECKING:
    from flopwatch.core.project import Project
    from flopwatch.core.records import Run
    from flopwatch.measure.executor import Executor
    from flopwatch.measure.recorder import Recorder

# A step that is begun within the budget may end well after it.
_HOLD_MARGIN_S = 1800


def _hold_s(confirm_s: float | None) -> float:
    return 0 if confirm_s is None else min(confirm_s + _HOLD_MARGIN_S, HOLD_S)


def check_server(server: str) -> None:
    """Fails before anything is measured if the token will not do. A server that is away is no failure."""
    with connect_to(server) as client:
        try:
            caller = calls.caller(client)
        except FlopwatchError as error:
            if not calls.is_transient(error):
                raise
            warn(f"the results will wait here if the server stays away: {error.message}")
            return
    if "upload" not in caller.scopes:
        raise Forbidden(
            f"the token '{caller.name}' lacks the upload scope: set {TOKEN_VARIABLE} to one that has it",
        )


def tell(path: Path, answer: Uploaded) -> None:
    for each in answer.rejected[:50]:
        warn(f"{path}{f':{each.line}' if each.line else ''}: {each.reason}")
    for finding in answer.findings:
        warn(f"new finding {finding}")


def send_waiting(server: str, confirm_s: float | None = None) -> list[Path]:
    """Sends the run files that wait for the server, and returns those that still do. It does not fail.

    `confirm_s` is the time that `confirm` is about to be given: announcements wait for it.
    """
    with connect_to(server) as client:
        for path in outbox.waiting(server):
            try:
                answer = outbox.send(client, path, _hold_s(confirm_s))
            except FlopwatchError as error:
                warn(f"{path} waits, and goes with the next run or `flopwatch upload`: {error.message}")
                if isinstance(error, Unreachable) or error.code in ("no_token", "bad_token"):
                    break
            else:
                outbox.unmark(path, server)
                tell(path, answer)
                warn(f"uploaded {answer.imported:,} results to {client.url}")
    return outbox.waiting(server)


def pursue(
    request: Request, project: "Project", executor: "Executor", server: str, confirm_s: float | None = None
) -> tuple[Outcome, Finding]:
    """Investigates one of the server's findings, and sends it the runs and the outcome."""
    from flopwatch.findings.investigate import investigate
    from flopwatch.measure.recorder import Recorder

    @contextmanager
    def record(run: "Run") -> Iterator["Recorder"]:
        with Recorder(run) as recorder:
            outbox.mark(recorder.path, server)
            yield recorder

    outcome = investigate(request, project, executor, record, show_trial)
    send_waiting(server, confirm_s)
    with connect_to(server) as client:
        return outcome, outbox.persist(lambda: calls.conclude(client, outcome))


def confirm(project: "Project", executor: "Executor", server: str, budget_s: float) -> list[Finding]:
    """Investigates the server's waiting findings of this device, and returns them as they then are.

    If the server goes away they keep waiting, for the next run.
    """
    deadline, tried, done = time.monotonic() + budget_s, set(), []
    with connect_to(server) as client:
        try:
            while (left_s := deadline - time.monotonic()) > 0:
                requests = calls.suspicions(client, project.name, executor.device.name, _hold_s(left_s))
                request = next((each for each in requests if each.finding not in tried), None)
                if request is None:
                    break
                tried.add(request.finding)
                warn(f"confirming finding {request.finding}")
                try:
                    request.budget_s = left_s
                    finding = pursue(request, project, executor, server, left_s)[1]
                except InputError as error:
                    warn(f"finding {request.finding} cannot be confirmed: {error.message}")
                    continue
                warn(f"finding {finding.id} is {finding.state}: {format_cause(finding)}")
                done.append(finding)
            else:
                warn("the time for confirming ran out; the next run goes on")
            calls.suspicions(client, project.name, executor.device.name, 0)
        except FlopwatchError as error:
            if not calls.is_transient(error):
                raise
            warn(f"confirming is left to the next run: {error.message}")
    return done
