from typing import Annotated

import typer

from flopwatch.cli.job_text import print_jobs, print_schedules
from flopwatch.cli.options import JsonOption, ServerOption
from flopwatch.cli.output import emit_json, print_table, say
from flopwatch.workflows.destination import open_client


def command(
    server: ServerOption,
    cancel: Annotated[list[int] | None, typer.Option(metavar="JOB", help="Cancel it; repeatable.")] = None,
    unschedule: Annotated[
        int | None, typer.Option(metavar="SCHEDULE", help="End a nightly schedule.")
    ] = None,
    last: Annotated[int, typer.Option(min=1, metavar="N", help="How many jobs to show.")] = 20,
    as_json: JsonOption = False,
) -> None:
    """Show a server's runners, schedules and latest jobs, or cancel some."""

    with open_client(server) as client:
        cancelled = [client.cancel(job) for job in cancel or []]
        if unschedule is not None:
            client.unschedule(unschedule)
        runners, schedules = list(client.runners()), list(client.schedules())
        jobs = cancelled or list(client.jobs(limit=last))
    if as_json:
        emit_json({"runners": runners, "schedules": schedules, "jobs": jobs})
        return
    rows = [[each.name, each.state, each.device, ", ".join(each.projects), each.job] for each in runners]
    print_table(["runner", "state", "device", "projects", "job"], rows)
    if schedules:
        say()
        print_schedules(schedules)
    say()
    print_jobs(jobs)
