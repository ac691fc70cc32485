"""How many waves fit on a SIMD, and what limits them. On NVIDIA: warps on one of an SM's four schedulers."""

from dataclasses import dataclass

from flopwatch.hardware.architectures import ARCHITECTURES

SIMDS = 4


@dataclass(frozen=True)
class Occupancy:
    """`waves` is for one SIMD, as compilers state it. `limiter` is vgprs, sgprs, lds, workgroups or hardware.

    `workgroups` is how many whole ones a CU holds, if their size is known; 0 means that none fits.
    """

    waves: int
    limiter: str
    workgroups: int | None


def _ceil_div(x: int, y: int) -> int:
    return -(-x // y)


def allocated_registers(vgprs: int, agprs: int = 0) -> int:
    """AGPRs follow the VGPRs from a multiple of 4, and both vendors allocate in steps of 8."""
    return max(1, _ceil_div(_ceil_div(vgprs, 4) * 4 + agprs, 8)) * 8


def occupancy(
    arch: str,
    *,
    vgprs: int,
    agprs: int = 0,
    sgprs: int | None = None,
    lds_bytes: int | None = None,
    threads: int | None = None,
) -> Occupancy | None:
    """None for an unknown arch. LDS counts only if both it and `threads`, a workgroup's size, are known."""
    limits = ARCHITECTURES.get(arch)
    if limits is None:
        return None
    waves = {
        "hardware": limits.waves_per_simd,
        "vgprs": limits.registers // allocated_registers(vgprs, agprs),
    }
    if sgprs and limits.sgprs and sgprs > limits.sgprs:
        waves["sgprs"] = limits.waves_per_simd - 1
    workgroups = None
    if threads:
        size = _ceil_div(threads, limits.wave_size)
        fitting = {"workgroups": limits.workgroups}
        if lds_bytes:
            granules = _ceil_div(lds_bytes + limits.lds_reserved, limits.lds_granule)
            fitting["lds"] = limits.lds_bytes // (granules * limits.lds_granule)
        workgroups = min(min(waves.values()) * SIMDS // size, *fitting.values())
        waves |= {name: _ceil_div(count * size, SIMDS) for name, count in fitting.items()}
    limiter = min(waves, key=waves.__getitem__)
    return Occupancy(waves[limiter], limiter, workgroups)
