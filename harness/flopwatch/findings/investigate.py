"""The measuring half of the loop: from a request to run files and an outcome. It needs no database."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from flopwatch.core.errors import InputError
from flopwatch.core.project import Project
from flopwatch.findings.inquiry import Inquiry
from flopwatch.findings.revisions import line_between, merged_line, source_diff
from flopwatch.findings.workshop import Record, Workshop
from flopwatch.measure.comparison import Margins
from flopwatch.measure.executor import Executor
from flopwatch.measure.protocol import Protocol
from flopwatch.measure.recorder import Recorder
from flopwatch.schemas.findings import Outcome, Request, Trial


def investigate(
    request: Request,
    project: Project,
    executor: Executor,
    record: Record = Recorder,
    told: Callable[[Trial], None] = lambda trial: None,
) -> Outcome:
    """Each commit that is run gets a run file, which `record` opens. `told` hears of each trial."""
    started = time.monotonic()
    if project.name != request.project:
        raise InputError(f"the finding is of the project {request.project}: run this in its checkout")
    repository = project.require_repository()
    line = line_between(repository, request.good, request.bad)
    protocol = replace(Protocol.named(request.protocol), budget_s=request.sampling_s)
    if request.device not in (None, executor.device.name):
        raise InputError(
            f"the finding is of {request.device}, and this device is {executor.device.name}: run this on one",
            code="other_device",
        )

    def has_time() -> bool:
        return request.budget_s is None or time.monotonic() - started < request.budget_s

    with ExitStack() as exports:
        workshop = Workshop(executor, project, protocol, record, exports)
        inquiry = Inquiry(workshop, Margins.of(executor.backend).floor, has_time, told)
        outcome = inquiry.follow(line, request.probes, partial(merged_line, repository))
        outcome.finding = request.finding
        if outcome.probe and outcome.verdict in ("pinned", "confirmed"):
            ends = (outcome.good, outcome.bad)
            paths = {path for commit in ends for path in workshop.build(commit, outcome.probe).paths}
            outcome.diff = source_diff(repository, *ends, paths)
    return outcome
