"""Confirms a destination's open findings by measuring them again, and stores what that shows."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from flopwatch.analysis.finding_text import format_cause, format_trial
from flopwatch.core.console import warn
from flopwatch.core.errors import FlopwatchError, InputError, retry
from flopwatch.core.formatting import short_sha
from flopwatch.core.limits import HOLD_S
from flopwatch.core.project import Project
from flopwatch.core.records import Run
from flopwatch.measure.executor import Executor
from flopwatch.measure.recorder import Recorder
from flopwatch.schemas.findings import Finding, Outcome, Request, Trial
from flopwatch.workflows.bisect.investigate import investigate
from flopwatch.workflows.destination import Destination
from flopwatch.workflows.recording import recording

# A step that is begun within the budget may end well after it.
_HOLD_MARGIN_S = 1800


def held(destination: Destination, budget_s: float) -> Destination:
    """The destination, with announcements held back for as long as confirming may take."""
    return replace(destination, hold_s=min(max(budget_s, 0) + _HOLD_MARGIN_S, HOLD_S))


def _show_trial(trial: Trial) -> None:
    warn(f"{trial.variant} at {short_sha(trial.commit)} is {trial.answer}: {format_trial(trial)}")


def bisect(
    request: Request, project: Project, executor: Executor, destination: Destination
) -> tuple[Outcome, Finding | None]:
    """Investigates one request, and stores its runs. If it is a finding's, stores the outcome on that."""

    @contextmanager
    def record(run: Run) -> Iterator[Recorder]:
        with recording(run, ()) as recorder:
            destination.outbox.add(recorder.path)
            yield recorder

    outcome = investigate(request, project, executor, record, _show_trial)
    destination.flush()
    if request.finding is None:
        return outcome, None
    with destination.open() as service:
        return outcome, retry(lambda: service.conclude(outcome))


def confirm_findings(
    project: Project, executors: Sequence[Executor], destination: Destination, budget_s: float
) -> list[Finding]:
    """Bisects the waiting findings, the most serious first, and returns them as they then are.

    One card of each model is used, and they share the budget. No new step is begun once it has passed.
    Then whatever has not been announced is. If a server goes down, the findings wait for the next run.
    """
    models = {executor.device.name: executor for executor in reversed(executors)}
    done: list[Finding] = []
    for executor in models.values():
        try:
            for finding in _confirm_on(executor, project, destination, budget_s / len(models)):
                warn(f"finding {finding.id} is {finding.state}: {format_cause(finding)}")
                done.append(finding)
        except FlopwatchError as error:
            if not error.transient:
                raise
            warn(f"confirming is left to the next run: {error.message}")
    return done


def _confirm_on(
    executor: Executor, project: Project, destination: Destination, budget_s: float
) -> Iterator[Finding]:
    def requests(at: Destination) -> list[Request]:
        with at.open() as service:
            return service.confirmations(project.name, executor.device.name, at.hold_s)

    deadline, tried = time.monotonic() + budget_s, set()
    while True:
        left_s = deadline - time.monotonic()
        holding = held(destination, left_s)
        waiting = [each for each in requests(holding) if each.finding not in tried]
        if not waiting or left_s <= 0:
            break
        request = waiting[0].model_copy(update={"budget_s": left_s})
        tried.add(request.finding)
        warn(f"confirming finding {request.finding}")
        try:
            if finding := bisect(request, project, executor, holding)[1]:
                yield finding
        except InputError as error:
            warn(f"finding {request.finding} cannot be confirmed: {error.message}")
    if waiting:
        warn(f"the time for confirming ran out; still waiting: {', '.join(str(r.finding) for r in waiting)}")
    requests(replace(destination, hold_s=0))
