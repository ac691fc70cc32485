"""The GPU that counters came from, as far as the profiler's file or the user names it."""

from dataclasses import dataclass, field

from flopwatch.core.errors import InputError, suggest
from flopwatch.core.records import Device
from flopwatch.hardware.devices import SPECS, DeviceSpec, find_spec


@dataclass(frozen=True)
class Hardware:
    """`name` is None where only the architecture is known."""

    arch: str
    name: str | None = None
    units: int | None = None
    chiplets: int | None = None
    max_clock_mhz: int | None = None
    peak_tflops: dict[str, float] = field(default_factory=dict, hash=False)
    peak_bytes_per_s: float | None = None


def of_spec(spec: DeviceSpec, units: int | None = None, chiplets: int | None = None) -> Hardware:
    device = spec.device(units)
    if spec.backend == "rocm":
        chiplets = chiplets or spec.chiplets(units)
    return Hardware(
        spec.arch,
        device.name,
        device.units,
        chiplets,
        spec.max_clock_mhz,
        device.peak_tflops,
        device.peak_bytes_per_s,
    )


def of_device(device: Device) -> Hardware:
    spec = find_spec(device.name)
    if spec and spec.arch == device.arch:
        return of_spec(spec, device.units)
    return Hardware(device.arch or "unknown", device.name, device.units)


def of_agent(arch: str, pci_id: int, units: int, chiplets: int, max_clock_mhz: int) -> Hardware:
    """By PCI id, since a product's name is often `AMD Radeon Graphics` or `unknown`."""
    for spec in SPECS.values():
        if pci_id in spec.pci_ids and spec.arch == arch:
            return of_spec(spec, units, chiplets)
    return Hardware(arch, None, units or None, chiplets or None, max_clock_mhz or None)


def named(text: str) -> Hardware:
    """A whole card, by its name or its architecture. Peaks are kept only if all such cards share them."""
    if spec := find_spec(text):
        return of_spec(spec)
    arch = text.lower().partition(":")[0]
    cards = [of_spec(spec) for spec in SPECS.values() if spec.arch == arch]
    if not cards:
        known = {spec.arch for spec in SPECS.values()} | {name.lower() for name in SPECS}
        raise InputError(f"unknown arch '{text}': {suggest(text, known)}", code="unknown_arch")
    first = cards[0]
    return Hardware(
        arch,
        None,
        first.units,
        first.chiplets,
        max(card.max_clock_mhz or 0 for card in cards),
        first.peak_tflops if all(card.peak_tflops == first.peak_tflops for card in cards) else {},
        first.peak_bytes_per_s if len({card.peak_bytes_per_s for card in cards}) == 1 else None,
    )
