"""The figures of a GPU that the cost model needs, beyond its published peaks."""

from dataclasses import dataclass, replace

from flopwatch.core.errors import InputError, suggest
from flopwatch.core.records import Device
from flopwatch.hardware.devices import MIB, SPECS, DeviceSpec, find_spec

KIB = 1 << 10


@dataclass(frozen=True)
class Architecture:
    """Rates are for one CU and one clock. The fields with defaults shape estimates only, never bounds."""

    wave_size: int
    chiplets: int
    l2_bytes_per_chiplet: int
    lds_bytes_per_workgroup: int
    most_registers: int
    lds_bytes_per_clock: int
    flops_per_clock: dict[str, int]
    l2_bytes_per_clock: float = 32
    # The share of the matrix units' rate that a wave's own instructions (MFMA, mma.sync) can reach.
    matrix_efficiency: float = 1.0
    # The share of the highest clock that is held under matrix work.
    sustained_clock: float = 0.8
    load_latency_clocks: int = 700
    barrier_clocks: int = 120
    launch_s: float = 4e-6


_CDNA3 = {"fp32": 256, "fp16": 2048, "bf16": 2048, "fp8": 4096}
_CDNA4 = {"fp32": 256, "fp16": 4096, "bf16": 4096, "fp8": 8192}
_HOPPER = {"fp32": 256, "fp16": 4096, "bf16": 4096, "fp8": 8192}
ARCHITECTURES = {
    "gfx942": Architecture(64, 8, 4 * MIB, 64 * KIB, 512, 128, _CDNA3),
    "gfx950": Architecture(64, 8, 4 * MIB, 160 * KIB, 512, 256, _CDNA4),
    # Each half of Hopper's L2 keeps its own copy of what its SMs read.
    "sm_90": Architecture(
        32, 1, 25 * MIB, 227 * KIB, 255, 128, _HOPPER, 40, matrix_efficiency=0.65, sustained_clock=0.9
    ),
}


@dataclass(frozen=True)
class Chip:
    """A card, or a partition of one with `units` CUs."""

    spec: DeviceSpec
    arch: Architecture
    units: int


def chip_of(device: Device) -> Chip | None:
    spec = find_spec(device.name)
    if spec is None or spec.arch != device.arch or spec.arch not in ARCHITECTURES:
        return None
    arch, units = ARCHITECTURES[spec.arch], device.units or spec.units
    return Chip(spec, replace(arch, chiplets=max(1, arch.chiplets * units // spec.units)), units)


def chip_named(name: str) -> Chip:
    spec = find_spec(name)
    chip = chip_of(spec.device()) if spec else None
    if chip is None:
        hint = suggest(name, [known.lower() for known in SPECS])
        raise InputError(f"the cost model does not know '{name}': {hint}", code="unknown_device")
    return chip
