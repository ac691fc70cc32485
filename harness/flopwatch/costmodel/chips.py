"""Finds the card, or the partition of one, that the cost model predicts for."""

from dataclasses import dataclass, replace

from flopwatch.core.errors import InputError, suggest
from flopwatch.core.records import Device
from flopwatch.hardware.architectures import ARCHITECTURES, Architecture
from flopwatch.hardware.devices import SPECS, DeviceSpec, find_spec


@dataclass(frozen=True)
class Chip:
    """A card, or a partition of one with `units` CUs."""

    spec: DeviceSpec
    arch: Architecture
    units: int


def chip_of(device: Device) -> Chip | None:
    spec = find_spec(device.name)
    if spec is None or spec.arch != device.arch:
        return None
    arch, units = ARCHITECTURES[spec.arch], device.units or spec.units
    return Chip(spec, replace(arch, chiplets=spec.chiplets(units)), units)


def chip_named(name: str) -> Chip:
    spec = find_spec(name)
    chip = chip_of(spec.device()) if spec else None
    if chip is None:
        hint = suggest(name, [known.lower() for known in SPECS])
        raise InputError(f"the cost model does not know '{name}': {hint}", code="unknown_device")
    return chip
