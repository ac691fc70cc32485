"""How jobs and schedules look in a terminal."""

from collections.abc import Sequence

from flopwatch.cli.output import print_table
from flopwatch.schemas.fleet import Job, Schedule


def print_jobs(jobs: Sequence[Job]) -> None:
    rows = [
        [job.id, job.state, job.project, job.device, job.summary, job.runner, job.message] for job in jobs
    ]
    print_table(["job", "state", "project", "device", "work", "runner", "message"], rows)


def print_schedules(schedules: Sequence[Schedule]) -> None:
    rows = [
        [
            each.id,
            each.submission.project,
            f"{each.submission.sweep.protocol} sweep of {each.submission.sweep.revision}",
            ", ".join(each.submission.devices) or "all",
            f"{each.next_at:%Y-%m-%d %H:%M} UTC",
            each.message,
        ]
        for each in schedules
    ]
    print_table(["schedule", "project", "work", "devices", "next", "problem"], rows)
