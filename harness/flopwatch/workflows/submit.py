"""Pins the revision of a job that is submitted, and waits for the job to end."""

import time

from flopwatch.client import Client
from flopwatch.core.errors import FlopwatchError, InputError
from flopwatch.core.project import Project
from flopwatch.core.revisions import is_relative
from flopwatch.schemas.fleet import UNFINISHED, Job

_POLL_S = 2


def pin_revision(here: Project, project: str, revision: str) -> str:
    """The SHA that this checkout has for it, so that every device measures the same commit."""
    sha = here.repository.resolve(revision) if here.repository and project == here.name else None
    if not sha and is_relative(revision):
        raise InputError(
            f"only a checkout of {project} can tell what '{revision}' is: name a SHA, branch or tag"
        )
    return sha or revision


def wait_for(client: Client, job: Job) -> Job:
    while job.state in UNFINISHED:
        time.sleep(_POLL_S)
        try:
            job = client.job(job.id)
        except FlopwatchError as error:
            if not error.transient:
                raise
    return job
