"""The assumptions, each tried through the same builds, workers and checker as a run."""

from collections.abc import Iterator
from pathlib import Path

from flopwatch.backends.base import Check
from flopwatch.backends.rocm.remarks import read_remarks
from flopwatch.build import build_all
from flopwatch.core.paths import bundled
from flopwatch.core.records import Shape
from flopwatch.measure.executor import Executor
from flopwatch.measure.job import Measurement
from flopwatch.measure.plan import Case
from flopwatch.measure.protocol import Protocol
from flopwatch.variants.discovery import discover

_RUNGS = {
    "swizzled": "bf16 MFMA lane layouts are as emulated",
    "direct-fp32": "fp32 MFMA and direct-to-LDS loads are as emulated",
    "pingpong": "conditional barriers are as emulated",
    "pingpong-fp16": "fp16 MFMA lane layouts are as emulated",
    "pingpong-fp8": "the matrix unit's fp8 format is PyTorch's",
}
_TILE: Shape = {"m": 256, "n": 256, "k": 256}
_TILES: Shape = {"m": 512, "n": 256, "k": 384}
# Bound by memory. Its 64 MiB overflow the L2 and fit the last-level cache.
_SKINNY: Shape = {"m": 16, "n": 8192, "k": 4096}
_COLD_SLOWDOWN = 1.05
_STALL_TIMEOUT_S = 5.0


def _outcome(measurement: Measurement) -> str:
    return f"{measurement.status}: {measurement.reason}" if measurement.reason else measurement.status


class Trials:
    """What each trial found is added to `evidence`."""

    def __init__(self, executor: Executor, evidence: dict[str, object]) -> None:
        self._executor, self._evidence = executor, evidence
        stock = [v for v in discover(bundled("kernels") / "rocm").variants if v.name in _RUNGS]
        variants = [*stock, *discover(Path(__file__).with_name("kernels")).variants]
        self._cases = {v.name: Case.of(v, _TILES, executor.backend, executor.device, {}) for v in variants}
        self._artifacts = build_all((case.recipe for case in self._cases.values()), executor.backend)

    def _measure(self, name: str, shape: Shape, protocol: Protocol | None = None) -> Measurement:
        recipe = self._cases[name].recipe
        artifact = self._artifacts[recipe]
        if artifact.status != "ok":
            self._evidence[f"build of {name}"] = artifact.log
            return Measurement(artifact.status, artifact.reason)
        return self._executor.measure(Case(recipe, shape, None).job(artifact, protocol))

    def _protocol(self, timer: str, cache: str, budget_s: float) -> Protocol:
        return Protocol.of(self._executor.backend, timer, cache, budget_s)

    def all(self) -> Iterator[Check]:
        device = self._executor.device
        yield Check(
            "the card is known by its PCI id", bool(device.peak_tflops), f"{device.name} at {device.card}"
        )
        yield self._resources()
        for name, assumption in _RUNGS.items():
            measurement = self._measure(name, _TILES, self._protocol("paired", "hot", 0.05))
            yield Check(assumption, measurement.status == "ok", f"{name}: {_outcome(measurement)}")
            if name != "pingpong":
                yield self._baseline(self._cases[name].variant.manifest.dtype, measurement)
        yield self._baseline(
            "bf16 to fp32", self._measure("torch-fp32-out", _TILE, self._protocol("paired", "hot", 0.05))
        )
        yield from self._cache_and_telemetry()
        yield from self._faults()

    def _resources(self) -> Check:
        artifact = self._artifacts[self._cases["pingpong"].recipe]
        self._evidence["build of pingpong"] = artifact.model_dump(mode="json")
        ours = [(k.vgprs, k.spills, k.occupancy) for k in artifact.kernels if k.instructions.get("mfma")]
        theirs = [(k.vgprs, k.spills, k.occupancy) for k in read_remarks(artifact.log or "")]
        detail = f"{artifact.compiler}: VGPRs, spills and occupancy are {ours}, and by its remarks {theirs}"
        return Check(
            "hipcc's code objects can be read", bool(ours) and ours == theirs, artifact.reason or detail
        )

    def _baseline(self, types: str, measurement: Measurement) -> Check:
        name = f"hipBLASLt runs for {types}, and names its version and solution"
        if not measurement.baselines:
            return Check(name, False, _outcome(measurement))
        baseline = measurement.baselines[0]
        self._evidence[f"baseline for {types}"] = baseline.model_dump(exclude={"samples_s"})
        proven = baseline.name == "hipBLASLt" and bool(baseline.version) and "solution" in baseline.details
        shown = ", ".join(f"{key} {value}" for key, value in baseline.details.items() if key != "command")
        return Check(name, proven, f"{baseline.name} {baseline.version or 'of unknown version'}, {shown}")

    def _cache_and_telemetry(self) -> Iterator[Check]:
        hot = self._measure("torch", _SKINNY, self._protocol("paired", "hot", 0.3))
        cold = self._measure("torch", _SKINNY, self._protocol("paired", "cold", 0.3))
        name = "a cold cache is cold beyond the L2"
        if hot.time_s and cold.time_s:
            detail = f"reading 64 MiB takes {hot.time_s * 1e6:.1f} us hot and {cold.time_s * 1e6:.1f} us cold"
            yield Check(name, cold.time_s > _COLD_SLOWDOWN * hot.time_s, detail)
        else:
            yield Check(name, False, _outcome(cold if hot.time_s else hot))
        long = self._measure("torch", _SKINNY, self._protocol("sustained", "hot", 3.0))
        complete = {"clock_mhz", "power_w", "power_capped_share"} <= long.telemetry.keys()
        yield Check(
            "amd-smi gives clock, power and throttling", complete, str(long.telemetry or _outcome(long))
        )
        yield Check(
            "the GPU is seen to be ours alone",
            long.status == "ok" and "shared_gpu" not in long.flags,
            f"flags: {long.flags}",
        )

    def _faults(self) -> Iterator[Check]:
        refused = self._measure("bad-launch", _TILE)
        yield Check(
            "a refused launch is a failure", "the launch failed" in (refused.reason or ""), _outcome(refused)
        )
        fault = self._measure("bad-address", _TILE)
        named = fault.status == "crashed" and "memory access" in (fault.reason or "")
        yield Check("a memory fault is a result, with its cause", named, _outcome(fault))
        patience, self._executor.timeout_s = self._executor.timeout_s, _STALL_TIMEOUT_S
        stall = self._measure("stall", _TILE)
        self._executor.timeout_s = patience
        yield Check("a hang is a result", stall.status == "timed_out", _outcome(stall))
        after = self._measure("swizzled", _TILE)
        yield Check("the GPU works after a fault and a hang", after.status == "ok", _outcome(after))
