import re
import time
from typing import TYPE_CHECKING, Annotated

import typer

from flopwatch.cli import options
from flopwatch.cli.output import emit_json
from flopwatch.cli.remote import ServerOption, connect_to
from flopwatch.core.console import warn
from flopwatch.core.errors import FlopwatchError, InputError
from flopwatch.core.project import Project

if TYPE_CHECKING:
    from flopwatch.client import Client
    from flopwatch.schemas.fleet import Job

_POLL_S = 2


def _pinned(here: Project, project: str, revision: str) -> str:
    """The SHA that this checkout has for it, so that every device measures the same commit."""
    sha = here.repository.resolve(revision) if here.repository and project == here.name else None
    if not sha and re.search(r"^HEAD$|^@|[~^]", revision):
        raise InputError(
            f"only a checkout of {project} can tell what '{revision}' is: name a SHA, branch or tag"
        )
    return sha or revision


def _wait_for(client: "Client", job: "Job") -> "Job":
    from flopwatch.fleet import calls
    from flopwatch.schemas.fleet import UNFINISHED

    while job.state in UNFINISHED:
        time.sleep(_POLL_S)
        try:
            job = calls.job(client, job.id)
        except FlopwatchError as error:
            if not calls.is_transient(error):
                raise
    return job


def command(
    server: ServerOption,
    revision: Annotated[str | None, typer.Argument(metavar="[REV]", help="A commit that is pushed.")] = None,
    project: Annotated[str | None, typer.Option(metavar="NAME", help="Default: this folder's.")] = None,
    device: Annotated[
        list[str] | None, typer.Option(metavar="MODEL", help="Such as MI325X; repeatable. Default: all.")
    ] = None,
    only: options.OnlyOption = None,
    shape: options.ShapeOption = None,
    protocol: options.ProtocolOption = "paired",
    cache: options.CacheOption = None,
    budget: options.BudgetOption = None,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="For one variant at one shape.")
    ] = None,
    counters: Annotated[str | None, typer.Option(metavar="SET", help="Also collect these counters.")] = None,
    confirm: Annotated[bool, typer.Option(help="Then confirm and bisect what it finds.")] = True,
    finding: Annotated[
        str | None, typer.Option(metavar="ID", help="Confirm and bisect this, with no sweep.")
    ] = None,
    nightly: Annotated[
        str | None, typer.Option(metavar="HH:MM", help="Not now, but every day at this time (UTC).")
    ] = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Until the jobs end; exit with 1 unless all succeed.")
    ] = False,
    as_json: options.JsonOption = False,
) -> int:
    """Queue a sweep of a commit for each device model that has a runner."""
    from flopwatch.cli.job_text import print_jobs, print_schedules
    from flopwatch.core.tomlfile import validate
    from flopwatch.fleet import calls
    from flopwatch.schemas.fleet import Nightly, Submission, Sweep

    if bool(revision) == bool(finding):
        raise InputError("name either a revision, as in `flopwatch submit main`, or a --finding")
    if finding and (device or only or shape or cache or budget or timeout or counters or nightly):
        raise InputError("a finding is measured once, and as it was found: drop the other options")
    if nightly is not None and (wait or not re.fullmatch(r"([01]?[0-9]|2[0-3]):[0-5][0-9]", nightly)):
        raise InputError("--nightly takes a time of day in UTC, such as 02:00, and no --wait")
    with connect_to(server) as client:
        if revision:
            here = Project.find()
            project = project or here.name
            if nightly and re.search(r"^HEAD$|^@|[~^]", revision):
                raise InputError(f"a schedule follows a branch, such as main, not '{revision}'")
            asked = {
                "revision": revision.removeprefix("origin/") if nightly else _pinned(here, project, revision),
                "only": only or [],
                "shapes": shape or [],
                "protocol": protocol,
                "cache": cache,
                "counters": counters,
                "budget_s": budget,
                "timeout_s": timeout,
                "confirm": confirm,
            }
            whole = {
                "project": project,
                "devices": device or [],
                "sweep": validate(Sweep, asked, "the sweep"),
            }
            submission = validate(Submission, whole, "the sweep")
            if nightly:
                schedule = calls.schedule(client, Nightly(at=nightly.zfill(5), submission=submission))
                emit_json({"schedules": [schedule]}) if as_json else print_schedules([schedule])
                return 0
            jobs = calls.submit(client, submission)
        else:
            jobs = [calls.submit_finding(client, finding or "")]
        if wait:
            warn(f"waiting for job {', '.join(str(job.id) for job in jobs)}")
            jobs = [_wait_for(client, job) for job in jobs]
    emit_json({"jobs": jobs}) if as_json else print_jobs(jobs)
    return int(wait and any(job.state != "succeeded" for job in jobs))
