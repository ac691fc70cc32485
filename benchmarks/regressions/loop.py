"""The whole loop, on real clocks: sweep by night, suspect, confirm, bisect, and see the fix.

    python -m benchmarks.regressions.loop [cpu|cuda|rocm]

On a GPU the planted slowdown is one idle step in a Triton main loop of a hundred. Exits with 1 unless
the slow commit and the wrong one are each named once, and no other is.
"""

import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from flopwatch.analysis.finding_text import format_timing
from flopwatch.backends import get_backend
from flopwatch.core.paths import bundled
from flopwatch.measure.executor import Executor
from flopwatch.measure.protocol import Protocol
from flopwatch.store.findings import load
from flopwatch.workflows.destination import open_database
from tests.support import planted
from tests.support.variants import write_variant

_LOOP, _ENTRY = "range(tl.cdiv(k, block_k))", "    (m, k), n = a.shape, b.shape[0]\n"
_TUNE = {"BLOCK_M": [128], "BLOCK_N": [256], "BLOCK_K": [64], "WARPS": [8], "STAGES": [3]}


def write_triton(backend, folder, source):
    code = (bundled("kernels") / "cuda/triton/kernel.py").read_text()
    assert _LOOP in code and _ENTRY in code
    code = code.replace(_LOOP, _LOOP[:-1] + " + 1)" if source.slow else _LOOP)
    code = code.replace(_ENTRY, f"{_ENTRY}    revision = {source.revision}\n")
    code += "    c *= 2\n" * source.wrong + "# A comment.\n" * source.comments + "oops(\n" * source.broken
    write_variant(folder, "gemm", code, backend=backend, dtype="bf16", tune=_TUNE)


def main(name="cpu"):
    backend, started = get_backend(name), time.monotonic()
    write = partial(write_triton, name) if backend.is_gpu else planted.write_native
    shapes = ["4096x4096x6400", "2048x4096x6400"] if backend.is_gpu else ["96", "128"]
    protocol = Protocol.of(backend, budget_s=0.3)
    # On a busy machine, a BLAS whose threads wait for each other is no control.
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as scratch, Executor(backend) as executor:
        folder = Path(scratch) / "planted"
        os.environ["FLOPWATCH_HOME"] = f"{scratch}/state"
        os.environ.pop("FLOPWATCH_WEBHOOK_URL", None)
        commits = planted.plant(folder, write)
        for number in planted.NIGHTS:
            print(f"night of commit {number}, {commits[number][:12]}, at {time.monotonic() - started:.0f} s")
            planted.night(folder, commits[number], executor, protocol, shapes, None)
        with open_database(None) as store, store.read() as connection:
            findings = load(connection)
        print(f"\n{executor.device.name}, {time.monotonic() - started:.0f} s")
    named = []
    for finding in findings:
        number = commits.index(finding.commit) if finding.commit else None
        timing = finding.outcome and format_timing(finding.outcome)
        print(f"{finding.state}, commit {number}: {finding.headline}; measured again: {timing}")
        named += [(finding.kind, number, finding.state)] * (finding.state != "dismissed")
    right = sorted(named, key=str) == [("slower", planted.SLOW, "fixed"), ("wrong", planted.WRONG, "fixed")]
    print(f"planted: slower at {planted.SLOW}, wrong at {planted.WRONG}: {'right' if right else 'MISSED'}")
    return 0 if right else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
