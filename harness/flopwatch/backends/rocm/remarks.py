"""Reads clang's remarks under -Rpass-analysis=kernel-resource-usage."""

import re

from flopwatch.core.records import KernelResources

# The location comes before or after the word `remark`, by version.
_REMARK = re.compile(r"remark: (?:.*?:\d+:\d+: )? *([A-Z][^:\n]*): (\S+) \[-Rpass-analysis")


def read_remarks(log: str) -> list[KernelResources]:
    """Each function's resources, in the order printed. The LDS size is the static part only."""
    functions: list[dict[str, str]] = []
    for key, value in _REMARK.findall(re.sub(r"\x1b\[[\d;]*m", "", log)):
        if key == "Function Name":
            functions.append({})
        if functions:
            functions[-1][key.removeprefix("Total").partition(" [")[0]] = value
    return [_resources(function) for function in functions]


def _resources(function: dict[str, str]) -> KernelResources:
    numbers = {key: int(value) for key, value in function.items() if value.isdecimal() and len(value) < 10}
    spills = [numbers[key] for key in ("VGPRs Spill", "SGPRs Spill") if key in numbers]
    return KernelResources(
        name=function["Function Name"],
        vgprs=numbers.get("VGPRs"),
        agprs=numbers.get("AGPRs"),
        sgprs=numbers.get("SGPRs"),
        spills=sum(spills) if spills else None,
        scratch_bytes=numbers.get("ScratchSize"),
        lds_bytes=numbers.get("LDS Size"),
        occupancy=numbers.get("Occupancy"),
    )
