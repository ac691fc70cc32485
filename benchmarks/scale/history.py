"""A made-up history: 1000 series (4 devices, 10 variants, 25 shapes), swept at every commit."""

import base64
import gzip
import random

from flopwatch.core import runfile
from flopwatch.core.records import Attachment, Build, End, KernelResources, Profile, new_id
from tests.support.records import line, make_result, make_run, sha

DEVICES = ("MI300X", "MI325X", "MI350X", "MI355X")
VARIANTS = [f"kernel{number}" for number in range(10)]
SIZES = range(512, 13312, 512)
SERIES = len(DEVICES) * len(VARIANTS) * len(SIZES)
TROUBLED_NIGHTS = 8


def records(start, stop, *, troubled=False):
    """If `troubled`, one more variant is 10% slower each night, and the first gives wrong results."""
    noise = random.Random(start)
    commits = line(stop)
    kernels = [KernelResources(name="gemm", vgprs=200, agprs=0, sgprs=40, spills=0, occupancy=2)]
    for index in range(start, stop):
        for device in DEVICES:
            near = commits[max(0, index - 3) : index + 1]
            run = make_run(
                index, near, on=index, device=device, environment={"rocm": "7.1"}, declared=VARIANTS
            )
            yield run
            for rank, variant in enumerate(VARIANTS):
                build = Build(
                    id=new_id(),
                    run=run.id,
                    variant=variant,
                    backend="rocm",
                    arch=run.device.arch,
                    status="ok",
                    kernels=kernels,
                )
                yield build
                level = (300 + 40 * rank) * (0.9 if troubled and rank <= index - start else 1)
                for size in SIZES:
                    its = {"variant": variant, "size": size, "build": build.id}
                    if troubled and rank == 0:
                        yield make_result(run, status="wrong", reason="made up", **its)
                        continue
                    result = make_result(run, level * noise.gauss(1, 0.002), **its)
                    result.samples_s = [
                        float(f"{result.time_s * noise.gauss(1, 0.01):.4g}") for _ in range(10)
                    ]
                    yield result
                    if size == 4096:
                        metrics = {"l1_hit_pct": 50.0, "l2_hit_pct": noise.gauss(77, 1)}
                        yield Profile(
                            id=new_id(), result=result.id, tool="made up", valid=True, metrics=metrics
                        )
                    if size == 4096 and troubled:
                        content = base64.b64encode(noise.randbytes(100_000)).decode()
                        yield Attachment(id=new_id(), result=result.id, name="trace", content_base64=content)
            yield End(run=run.id, finished_at=run.started_at)


def write_run_file(path, start, stop, *, troubled=False):
    with gzip.open(path, "wb", 1) as file:
        file.write(runfile.HEADER)
        file.writelines(map(runfile.encode, records(start, stop, troubled=troubled)))


def write_table(path, commits):
    with path.open("w") as file:
        file.write("commit,device,kernel,m,n,k,tflops\n")
        for index in range(commits):
            for device in DEVICES:
                file.writelines(
                    f"{sha(index)},{device},{v},{s},{s},{s},500\n" for v in VARIANTS for s in SIZES
                )
