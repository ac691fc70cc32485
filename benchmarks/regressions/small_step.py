"""Real nights on a GPU, with new code in each and one slowdown of about 0.25%.

    python -m benchmarks.regressions.small_step [cuda|rocm]

The slowdown is one idle step in a Triton main loop of 400. Exits with 1 unless its commit is named on its
own night, and nothing else is open or confirmed after any night.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.regressions.loop import write_triton
from flopwatch.analysis.finding_text import format_timing
from flopwatch.backends import get_backend
from flopwatch.measure.executor import Executor
from flopwatch.measure.protocol import Protocol
from flopwatch.schemas.findings import ACTIVE
from flopwatch.store.findings import load
from flopwatch.workflows.destination import open_database
from tests.support import planted
from tests.support.repository import Repository

NIGHTS, SLOW = 16, 13
SHAPES = ["2048x2048x25600", "1024x4096x25600"]


def main(name="cuda"):
    backend, commits, right = get_backend(name), [], True
    with tempfile.TemporaryDirectory() as scratch, Executor(backend) as executor:
        folder = Path(scratch) / "planted"
        os.environ.setdefault("FLOPWATCH_HOME", f"{scratch}/state")
        os.environ.pop("FLOPWATCH_WEBHOOK_URL", None)
        database = f"sqlite:///{scratch}/nights.db"
        subprocess.run(["git", "init", "-q", "-b", "main", folder], check=True)
        for night in range(NIGHTS):
            write_triton(name, folder, planted.Source(revision=night, slow=night >= SLOW))
            commits.append(Repository(folder).commit(f"Rework the entry, {night}", {}))
            planted.night(folder, commits[-1], executor, Protocol.of(backend), SHAPES, database)
            with open_database(database) as store, store.read() as connection:
                findings = load(connection)
            active = [(each.kind, each.commit) for each in findings if each.state in ACTIVE]
            right &= active == [("slower", commit) for commit in commits[SLOW : SLOW + 1]]
            print(f"night {night}: {len(active)} active, {len(findings) - len(active)} closed")
    for finding in findings:
        night = commits.index(finding.commit) if finding.commit else None
        timing = finding.outcome and format_timing(finding.outcome)
        print(f"{finding.state}, night {night}: {finding.headline}; measured again: {timing}")
    print(f"{executor.device.name}, planted on night {SLOW}: {'right' if right else 'MISSED'}")
    return 0 if right else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
