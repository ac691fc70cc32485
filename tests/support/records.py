"""Made-up records, for tests of what stores and shows them."""

import hashlib
from datetime import UTC, datetime, timedelta

from flopwatch.core.records import Baseline, Commit, Result, Run, new_id
from flopwatch.hardware.devices import SPECS

START = datetime(2025, 1, 1, tzinfo=UTC)


def sha(name):
    return hashlib.sha1(str(name).encode()).hexdigest()


def day(number):
    return START + timedelta(days=number)


def commit(name, *parents, on=0):
    return Commit(sha=sha(name), parents=[sha(p) for p in parents], committed_at=day(on), subject=str(name))


def line(length):
    """Commits named 0 to `length` - 1, a day apart."""
    return [commit(i, *([i - 1] if i else []), on=i) for i in range(length)]


def make_run(at=None, commits=(), *, on=0, device="MI325X", **fields):
    """A clean sweep of the commit named `at`, which is then the tip of its branch."""
    defaults = {
        "id": new_id(),
        "project": "demo",
        "purpose": "sweep",
        "origin": "measured",
        "started_at": day(on),
        "protocol": "paired/cold/normal/v1",
        "device": SPECS[device].device() if device else None,
        "commit": None if at is None else sha(at),
        "commits": list(commits),
        "branch": None if at is None else "main",
        "main_branch": "main",
        "host": "runner",
    }
    return Run(**defaults | fields)


def make_result(run, tflops=500.0, *, variant="tiled", size=4096, baseline=600.0, spread=0.01, **fields):
    """A GEMM at that speed, within `spread`. With a `status` other than ok it has none."""
    flops = 2.0 * size**3
    defaults = {
        "id": new_id(),
        "run": run.id,
        "variant": variant,
        "op": "gemm",
        "dtype": "bf16",
        "out_dtype": "bf16",
        "layout": "nk",
        "shape": {"m": size, "n": size, "k": size},
        "status": "ok",
        "flops": flops,
        "bytes": 6.0 * size**2,
    }
    if fields.get("status", "ok") == "ok":
        time_s = flops / tflops / 1e12
        defaults |= {
            "time_s": time_s,
            "time_low_s": time_s * (1 - spread),
            "time_high_s": time_s * (1 + spread),
        }
        if baseline:
            ratio = tflops / baseline
            bounds = {"ratio_low": ratio * (1 - spread), "ratio_high": ratio * (1 + spread)}
            defaults["baselines"] = [Baseline(name="hipBLASLt", time_s=time_s * ratio, ratio=ratio, **bounds)]
    return Result(**defaults | fields)


def sweeps(speeds, **fields):
    """The records of one sweep for each commit of a line, each with one result at that speed."""
    commits = line(len(speeds))
    for index, speed in enumerate(speeds):
        run = make_run(index, commits[max(0, index - 5) : index + 1], on=index, **fields)
        yield run
        yield make_result(run, speed)
