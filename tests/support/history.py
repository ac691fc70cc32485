"""A small made-up history with one of everything that the API and the dashboard show."""

import base64
from datetime import UTC, datetime, timedelta

from flopwatch.core.records import Attachment, Build, End, KernelResources, Profile, Retraction
from tests.support.records import commit, day, line, make_result, make_run, sha

HOSTILE = "=<img src=x onerror=alert(1)> **b** [l](x) $x$ :red[r]"
SPEEDS = {"naive": 10.0, "tiled": 500.0, "twin": 501.0, HOSTILE: 300.0}
SIZES = (1024, 4096)


def _sweep(run, index):
    for number, (variant, speed) in enumerate(SPEEDS.items()):
        slowed = variant == "tiled" and index >= 4
        kernel = KernelResources(name=HOSTILE, vgprs=256 if slowed else 200, spills=12 * slowed, occupancy=2)
        build = Build(
            id=f"build-{run.id}-{number}",
            run=run.id,
            variant=variant,
            backend="rocm",
            arch=run.device.arch,
            status="ok",
            log=HOSTILE,
            kernels=[kernel],
        )
        yield build
        for size in SIZES:
            fields = {"id": f"{run.id}-{number}-{size}", "variant": variant, "size": size, "build": build.id}
            if variant == HOSTILE and index == 5 and size == 4096:
                yield make_result(run, status="wrong", reason=HOSTILE, **fields)
                continue
            factor = (0.8 if slowed else 1) * (1.5 if run.device.name == "MI350X" else 1)
            result = make_result(run, speed * factor, spread=0.005, telemetry={"clock_mhz": 1700.0}, **fields)
            result.samples_s = [result.time_s * step for step in (0.99, 1, 1.01)]
            result.baselines[0].samples_s = [result.baselines[0].time_s] * 3
            yield result
            for baseline, hits in ((None, 70.0 + index), ("hipBLASLt", 80.0)):
                yield Profile(
                    id=f"profile-{result.id}-{baseline}",
                    result=result.id,
                    baseline=baseline,
                    tool="rocprofv3",
                    valid=index != 2,
                    counters={"SQ_WAVES": 64.0},
                    metrics={"l2_hit_pct": hits, "l1_hit_pct": None},
                    withheld={"l1_hit_pct": "not collected"},
                )
    yield End(run=run.id, finished_at=run.started_at)


def demo():
    """Six commits. `tiled` loses 20% at the fifth, and ROCm changes at the fourth. The MI350X stops there.

    A result's id is DEVICE-COMMIT-VARIANT-SIZE, by their numbers, as in `MI325X-5-1-4096`.
    """
    commits = line(6)
    commits[5].subject = HOSTILE
    for device, nights in (("MI325X", 6), ("MI350X", 4)):
        for index in range(nights):
            run = make_run(
                index,
                commits[: index + 1],
                id=f"{device}-{index}",
                device=device,
                started_at=datetime.now(UTC) - timedelta(days=5 - index, hours=1),
                refs={"refs/heads/main": sha(index)} | ({"refs/tags/v1.0": sha(1)} if index else {}),
                environment={"rocm": "7.0" if index < 3 else "7.1"},
                forge_url="https://forge.invalid/team/kernels",
                declared=list(SPEEDS),
                note=HOSTILE,
            )
            yield run
            yield from _sweep(run, index)
    yield Attachment(
        id="trace",
        result="MI325X-5-1-4096",
        name='a"\r\n.att',
        content_base64=base64.b64encode(b"\0trace").decode(),
    )
    yield Retraction(result="MI325X-0-0-1024", reason=HOSTILE, retracted_at=day(9))
    branch = make_run("side", [commit("side", 3, on=4)], id="side", on=7, branch="feature/x")
    dirty = make_run(5, id="dirty", on=8, dirty=True)
    yield from (
        branch,
        make_result(branch, 550, id="side-tiled"),
        dirty,
        make_result(dirty, 560, id="dirty-tiled"),
    )
