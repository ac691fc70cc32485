"""A runner's own clone of a repository."""

import shutil
from pathlib import Path

from flopwatch.core.errors import EnvironmentFailure, InputError
from flopwatch.core.git import Repository


def _prepare(folder: Path, url: str) -> Repository:
    folder.mkdir(parents=True, exist_ok=True)
    repository = Repository(folder)
    repository.run("init", "--quiet")
    # Nothing else uses this clone, so a lock in it is that of a job that was killed.
    for lock in (folder / ".git").rglob("*.lock"):
        lock.unlink()
    repository.run("config", "remote.origin.url", url)
    repository.run("config", "remote.origin.fetch", "+refs/heads/*:refs/remotes/origin/*")
    repository.run("fetch", "--quiet", "--force", "--prune", "--prune-tags", "--tags", "origin")
    repository.ask("remote", "set-head", "origin", "--auto")
    return repository


def check_out(folder: Path, url: str, revision: str, *, submodules: bool) -> None:
    """Leaves exactly that commit in `folder`, on no branch.

    Only branches and tags are fetched. A forge would also hand out a stranger's pull request by its SHA.
    """
    try:
        repository = _prepare(folder, url)
    except EnvironmentFailure:
        if Repository(folder).ask("fsck", "--connectivity-only") is not None:
            raise
        shutil.rmtree(folder)
        repository = _prepare(folder, url)
    sha = repository.resolve(f"refs/remotes/origin/{revision}") or repository.resolve(revision)
    if not sha or not repository.run("for-each-ref", "--count=1", f"--contains={sha}"):
        raise InputError(
            f"no branch or tag of the runner's repository holds '{revision}': push it", code="unknown_commit"
        )
    repository.run("checkout", "--quiet", "--force", "--detach", sha)
    repository.run("clean", "--quiet", "-ffdx")
    if submodules:
        repository.run("submodule", "--quiet", "sync", "--recursive")
        repository.run("submodule", "--quiet", "update", "--init", "--force", "--recursive")
