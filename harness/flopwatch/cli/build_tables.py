"""How builds look in a terminal."""

from collections.abc import Sequence

from flopwatch.build.dynamic_lds import short_name
from flopwatch.cli.output import print_table, say
from flopwatch.core.formatting import format_shape
from flopwatch.core.records import Build, KernelResources

_NUMBERS = ("VGPRs", "AGPRs", "SGPRs", "spills", "scratch", "LDS", "waves/SIMD")


def _label(build: Build) -> str:
    return f"{build.variant} {format_shape(build.shape)}" if build.shape else build.variant


def _cells(kernel: KernelResources) -> list[object]:
    lds = "unknown" if kernel.lds_bytes is None else kernel.lds_bytes
    registers = [kernel.vgprs, kernel.agprs, kernel.sgprs, kernel.spills, kernel.scratch_bytes]
    code = kernel.code_hash and kernel.code_hash[:8]
    return [short_name(kernel.name), *registers, lds, kernel.occupancy, kernel.limiter, code]


def print_builds(builds: Sequence[Build]) -> None:
    columns = ["variant", "arch", "status", "kernel", *_NUMBERS, "limit", "code"]
    rows = [
        [_label(build), build.arch, build.status, *cells]
        for build in builds
        for cells in [*map(_cells, build.kernels)] or [[None] * (len(columns) - 3)]
    ]
    print_table(columns, rows, right=_NUMBERS)
    loops = [
        [_label(build), build.arch, ", ".join(f"{kind} {n}" for kind, n in kernel.instructions.items())]
        for build in builds
        for kernel in build.kernels
        if kernel.instructions
    ]
    if loops:
        say()
        print_table(["variant", "arch", "main loop"], loops)
    reasons = [f"{_label(build)} for {build.arch}: {build.reason}" for build in builds if build.reason]
    if reasons:
        say("\n" + "\n".join(reasons))
