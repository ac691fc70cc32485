"""A repository of 30 commits with faults planted in it, and the nightly loop that is to find them."""

import subprocess
from dataclasses import dataclass, replace

from flopwatch.core.project import Project
from flopwatch.measure.plan import choose_shapes
from flopwatch.measure.recorder import new_run
from flopwatch.measure.sweep import sweep
from flopwatch.variants.discovery import discover
from flopwatch.workflows.confirm import confirm_findings, held
from flopwatch.workflows.destination import Destination
from flopwatch.workflows.recording import recording
from tests.support.repository import Repository
from tests.support.variants import NATIVE_GEMM, write_variant

NIGHTS = (0, 2, 4, 6, 9, 19, 20, 22, 24, 29)
BROKEN, SLOW, WRONG, REVERT = 14, 17, 21, 26


@dataclass(frozen=True)
class Source:
    """What is in the kernel at a commit. Each `revision` is other code that does the same."""

    revision: int = 0
    comments: int = 0
    broken: bool = False
    slow: bool = False
    wrong: bool = False


STORY = {
    5: ("Rework the entry", {"revision": 1}),
    11: ("Add a comment", {"comments": 1}),
    12: ("Rework the entry again", {"revision": 2}),
    BROKEN: ("Break the build", {"broken": True}),
    15: ("Mend the build", {"broken": False}),
    16: ("Rework the entry once more", {"revision": 3}),
    SLOW: ("Slow the main loop", {"slow": True}),
    18: ("Add another comment", {"comments": 2}),
    WRONG: ("Scale the output", {"wrong": True}),
    23: ("Mend the output", {"wrong": False}),
    REVERT: ("Revert the slowdown", {"slow": False}),
}


def plant(folder, write):
    """`write(folder, source)` writes the variant. Returns the commits, oldest first."""
    subprocess.run(["git", "init", "-q", "-b", "main", folder], check=True)
    repository, source, commits = Repository(folder), Source(), []
    for number in range(30):
        subject, changes = STORY.get(number, (f"Write note {number}", {}))
        source = replace(source, **changes)
        write(folder, source)
        commits.append(repository.commit(subject, {"notes.txt": f"{number}\n"}))
    return commits


def night(folder, commit, executor, protocol, shapes, db):
    """What `flopwatch run --confirm` does once the main branch has reached the commit."""
    Repository(folder).git("reset", "-q", "--hard", commit)
    project = Project.find(folder / "kernels")
    variants = discover(project.kernels, project.tree).select(executor.backend.name)
    details = {"protocol": protocol.name, "device": executor.device, "environment": executor.environment}
    run = new_run(project, "sweep", declared=[variant.name for variant in variants], **details)
    executor.stop_worker()
    with recording(run, [held(Destination(db), 600)], len(shapes)) as recorder:
        sweep(executor, choose_shapes(variants, shapes), protocol, recorder)
    confirm_findings(project, [executor], Destination(db), 600)


def write_native(folder, source):
    """A C++ kernel for the CPU; the slow one does its work twice."""
    code = NATIVE_GEMM.replace("Py_RETURN_NONE;", f"calls += {source.revision + 1};\n  Py_RETURN_NONE;")
    code = code.replace("REPEATS 1", f"REPEATS {1 + source.slow}").replace("1.0f", f"{1 + source.wrong}.0f")
    code += '__attribute__((used)) const char* about = "does it twice";\n' * source.slow
    code = "volatile int calls;" + code + "// A comment.\n" * source.comments + "oops\n" * source.broken
    write_variant(folder, "gemm", code)
