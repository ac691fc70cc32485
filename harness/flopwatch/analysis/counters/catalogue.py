"""The derived metrics: one set of names for both vendors."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Metric:
    label: str
    unit: str
    reading: str


METRICS = {
    "duration_ns": Metric(
        "Duration under the profiler", "ns", "For the ratios below only; the result's time is the speed."
    ),
    "clock_ghz": Metric("Effective clock", "GHz", "Well under the maximum means a power or heat limit."),
    "compute_pct": Metric("Compute throughput", "%", "Matrix FLOP/s as a share of the published peak."),
    "memory_pct": Metric("Memory throughput", "%", "Bytes a second beyond L2, as a share of the peak."),
    "mfma_util_pct": Metric(
        "Matrix units busy", "%", "Share of cycles with MFMA or tensor cores at work; a top GEMM passes 80."
    ),
    "mfma_flops": Metric("Matrix FLOPs", "FLOP", "Above the problem's own count means padded tiles."),
    "mfma_flops_per_wave": Metric(
        "Matrix FLOPs per wave", "FLOP", "More means larger wave tiles, or a persistent kernel."
    ),
    "valu_util_pct": Metric(
        "Vector ALUs busy", "%", "Share of cycles of ordinary arithmetic, address arithmetic included."
    ),
    "valu_insts_per_wave": Metric(
        "VALU instructions per wave", "instructions", "Arithmetic beside the matrix instructions."
    ),
    "lds_util_pct": Metric(
        "LDS busy", "%", "Share of cycles in which LDS (shared memory) serves an access or a conflict."
    ),
    "lds_conflicts_per_access": Metric(
        "LDS bank conflicts per access", "ratio", "0 is ideal; at 0.5 an access takes half as long again."
    ),
    "load_util_pct": Metric(
        "Global load path busy", "%", "Share of cycles in which the L1's address stage is at work."
    ),
    "coalescing_pct": Metric(
        "Coalescing",
        "%",
        "NVIDIA: share of fetched bytes that lanes asked for. AMD: 25 to 100, and 25 is no fault by itself.",
    ),
    "l1_accesses_per_load": Metric(
        "L1 accesses per instruction",
        "ratio",
        "Of global loads and stores. Up to 16 is contiguous; one for each lane (64 or 32) is scattered.",
    ),
    "l1_hit_pct": Metric("L1 hit rate", "%", "Near 0 is normal where tiles are reused from LDS instead."),
    "l2_hit_pct": Metric("L2 hit rate", "%", "How well tiles that run together share their operands."),
    "read_bytes": Metric("Bytes read", "B", "From beyond L2. Far above the inputs' size means poor reuse."),
    "write_bytes": Metric("Bytes written", "B", "To beyond L2. Above the outputs' size suggests spills."),
    "scratch_bytes": Metric(
        "Scratch per lane", "B", "Private memory: spills, or arrays indexed at run time."
    ),
    "scratch_traffic_pct": Metric(
        "Scratch traffic", "%", "Share of the L1's loads and stores that go to private memory."
    ),
    "occupancy_pct": Metric(
        "Achieved occupancy", "%", "Share of wave slots in use. Low is no fault: top GEMMs run at 12 to 25."
    ),
    "wait_pct": Metric(
        "Waves waiting", "%", "Share of wave time at a wait or barrier. It matters only if no unit is busy."
    ),
    "busy_units_pct": Metric("CUs with work", "%", "Share of CU or SM time with any wave resident."),
    "workgroups": Metric("Workgroups", "workgroups", "Fewer than the device has CUs leaves some idle."),
    "dispatches": Metric("Kernels per launch", "kernels", "Each one pays for a start and a drain."),
}

_PREFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"))

# The texts here and in the remedies use AMD's terms. Longer phrases come first.
_ON_NVIDIA = {
    "LDS (shared memory)": "shared memory",
    "MFMA or tensor cores": "tensor cores",
    "CUs or SMs": "SMs",
    "CU or SM": "SM",
    ", on one chiplet,": "",
    "limited by vgprs": "limited by registers",
    "limited by lds": "limited by shared memory",
    "waves a SIMD": "warps a scheduler",
    # A wave of workgroups is one on NVIDIA too.
    "last wave": "last wave",
    "that wave's": "that wave's",
    "matrix units": "tensor cores",
    "VALU instructions": "other arithmetic instructions",
    "VGPRs": "registers",
    "LDS": "shared memory",
    "CUs": "SMs",
    "CU": "SM",
    "waves": "warps",
    "wave": "warp",
    "workgroups": "blocks",
    "workgroup": "block",
}
_BY_LOWER_CASE = {term.lower(): theirs for term, theirs in _ON_NVIDIA.items()}
_AMD_TERM = re.compile(
    "|".join(rf"(?:\b|(?=,)){re.escape(term)}(?!\w)" for term in _ON_NVIDIA), re.IGNORECASE
)


def in_vendors_words(text: str, backend: str | None) -> str:
    """One of our texts, with NVIDIA's terms if the backend is CUDA."""
    if backend != "cuda":
        return text
    worded = _AMD_TERM.sub(lambda match: _BY_LOWER_CASE[match[0].lower()], text)
    return worded[:1].upper() + worded[1:] if text[:1].isupper() else worded


def format_metric(name: str, value: float | None) -> str | None:
    """A value with its unit, for people."""
    if value is None:
        return None
    unit = METRICS[name].unit if name in METRICS else ""
    if unit == "%":
        return f"{value:.1f}%"
    if unit == "ns":
        return f"{value / 1e3:,.1f} us"
    if unit in ("B", "FLOP"):
        scale, prefix = next((pair for pair in _PREFIXES if value >= pair[0]), (1, ""))
        return f"{value / scale:.4g} {prefix}{unit}"
    number = f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.2f}"
    return f"{number} GHz" if unit == "GHz" else number
