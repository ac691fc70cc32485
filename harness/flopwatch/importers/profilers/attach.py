"""Turns counters that were collected by hand into a stored result's profile."""

import hashlib
from dataclasses import replace

from flopwatch.analysis.counters.dispatch import NCU
from flopwatch.analysis.counters.hardware import of_device
from flopwatch.analysis.counters.metrics import derive
from flopwatch.core.errors import InputError, suggest
from flopwatch.core.records import Profile
from flopwatch.importers.profilers.summary import Summary, is_helper
from flopwatch.schemas import ResultDetail

_LIBRARIES = ("Cijk_", "nvjet_", "cutlass", "xmma_gemm")


def _kernel(summary: Summary, *, for_baseline: bool, filtered: bool) -> str:
    names = list(summary.tallies)
    if len(names) > 1 and not filtered:
        names = [name for name in names if not is_helper(name)]
        names = [name for name in names if any(sign in name for sign in _LIBRARIES) == for_baseline]
    if len(names) != 1:
        listed = "; ".join(name[:60] for name in (names or list(summary.tallies))[:8])
        raise InputError(f"one kernel's counters can be stored: choose with --kernel from {listed or 'none'}")
    return names[0]


def adopt(summary: Summary, detail: ResultDetail, baseline: str | None, *, filtered: bool) -> Profile:
    """Of the variant, or of the named baseline. Storing it twice changes nothing."""
    result, device = detail.result, detail.run.device
    if result.status != "ok":
        raise InputError(f"result {result.id} is {result.status}, so its counters would mislead")
    baselines = {each.name.lower(): each.name for each in detail.baselines}
    if baseline is not None and baseline.lower() not in baselines:
        raise InputError(f"result {result.id} has no baseline '{baseline}': {suggest(baseline, baselines)}")
    hardware = summary.device
    if device:
        its_own = of_device(device)
        backend = "cuda" if summary.tool == NCU else "rocm"
        differs = hardware and (
            hardware.arch != (device.arch or hardware.arch) or hardware.name not in (None, its_own.name)
        )
        if device.backend != backend or differs:
            source = (hardware.name or hardware.arch) if hardware else summary.tool
            raise InputError(f"the counters come from {source}, and result {result.id} from {device.name}")
        hardware = its_own if its_own.units else hardware
    name = _kernel(summary, for_baseline=baseline is not None, filtered=filtered)
    derived = derive(summary.tallies[name], summary.tool, hardware)
    side = baseline and baselines[baseline.lower()]
    identity = hashlib.sha256(repr((result.id, side, name, derived.counters)).encode()).hexdigest()[:32]
    return derived.record(identity, result.id, side, summary.tool, [name])


def only(summary: Summary, text: str) -> Summary:
    """Keeps the kernel of exactly this name, or else those whose names hold the text."""
    names = [text] if text in summary.tallies else [name for name in summary.tallies if text in name]
    if not names:
        hint = suggest(text, {name.partition("(")[0][:60] for name in summary.tallies})
        raise InputError(f"no kernel's name holds '{text}': {hint[:600]}")
    return replace(summary, tallies={name: summary.tallies[name] for name in names})
