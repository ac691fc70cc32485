"""Investigates for a command: shows each trial, and stores the runs and the outcome."""

import time
from functools import partial

from flopwatch.analysis.wording import format_cause
from flopwatch.cli.database import connect
from flopwatch.cli.finding_text import show_trial
from flopwatch.cli.recording import recording
from flopwatch.core.console import warn
from flopwatch.core.errors import InputError
from flopwatch.core.project import Project
from flopwatch.findings import triage
from flopwatch.findings.announce import announce, held
from flopwatch.findings.investigate import investigate
from flopwatch.measure.executor import Executor
from flopwatch.schemas.findings import Finding, Outcome, Request


def pursue(
    request: Request, project: Project, executor: Executor, db: str | None
) -> tuple[Outcome, Finding | None]:
    with held():
        outcome = investigate(request, project, executor, partial(recording, db=db), show_trial)
    if request.finding is None:
        return outcome, None
    with connect(db) as store:
        return outcome, triage.conclude(store, outcome)


def confirm(project: Project, executor: Executor, db: str | None, budget_s: float) -> list[Finding]:
    """Investigates the device's waiting findings, the weightiest first, and returns them as they then are.

    No new step is begun once `budget_s` has passed. Then whatever has not been announced is.
    """
    deadline, tried, done = time.monotonic() + budget_s, set(), []
    while True:
        with connect(db) as store, store.read() as connection:
            waiting = [
                f for f in triage.waiting(connection, project.name, executor.device.name) if f.id not in tried
            ]
        if not waiting or (left_s := deadline - time.monotonic()) <= 0:
            break
        finding = waiting[0]
        tried.add(finding.id)
        warn(f"confirming finding {finding.id}: {finding.headline}")
        try:
            request = triage.request_for(finding).model_copy(update={"budget_s": left_s})
            finding = pursue(request, project, executor, db)[1] or finding
        except InputError as error:
            warn(f"finding {finding.id} cannot be confirmed: {error.message}")
            continue
        warn(f"finding {finding.id} is {finding.state}: {format_cause(finding)}")
        done.append(finding)
    if waiting:
        warn(f"the time for confirming ran out; still waiting: {', '.join(f.id for f in waiting)}")
    with connect(db) as store:
        announce(store)
    return done
