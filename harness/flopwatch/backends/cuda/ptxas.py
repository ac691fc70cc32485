"""Reads the resource report of `ptxas -v`."""

import re

from flopwatch.core.records import KernelResources


def _number(pattern: str, text: str) -> int | None:
    match = re.search(pattern, text)
    return int(match[1]) if match else None


def read_report(log: str, arch: str) -> list[KernelResources]:
    """The kernels compiled for `arch`. Their shared memory is the static part, or None without one."""
    kernels = []
    for section in log.split("Compiling entry function '")[1:]:
        if not re.match(rf"[^']*' for '{arch}[af]?'", section):
            continue
        spilled = _number(r"\b(\d{1,9}) bytes spill stores", section)
        kernels.append(
            KernelResources(
                name=section.partition("'")[0],
                vgprs=_number(r"Used (\d{1,9}) registers", section),
                spills=None if spilled is None else spilled // 4,
                scratch_bytes=_number(r"\b(\d{1,9}) bytes stack frame", section),
                lds_bytes=_number(r"\b(\d{1,9}) bytes smem", section),
            )
        )
    return kernels
