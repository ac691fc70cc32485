"""Turns counters that were collected by hand into a stored result's profile."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace

from flopwatch.analysis.counters.dispatch import NCU
from flopwatch.analysis.counters.hardware import of_device
from flopwatch.analysis.counters.metrics import derive
from flopwatch.core.errors import InputError, suggest
from flopwatch.core.records import Profile
from flopwatch.importers.profilers.summary import CounterSummary, LaunchKey, is_helper
from flopwatch.schemas import ResultDetail

_LIBRARIES = ("Cijk_", "nvjet_", "cutlass", "xmma_gemm")


def _launch(summary: CounterSummary, *, for_baseline: bool, filtered: bool) -> LaunchKey:
    every = names = list(dict.fromkeys(key.kernel for key in summary.means_by_kernel))
    if len(names) > 1 and not filtered:
        names = [name for name in names if not is_helper(name)]
        names = [name for name in names if any(sign in name for sign in _LIBRARIES) == for_baseline]
    if len(names) != 1:
        listed = "; ".join(name[:60] for name in (names or every)[:8])
        raise InputError(f"one kernel's counters can be stored: choose with --kernel from {listed or 'none'}")
    keys = [key for key in summary.means_by_kernel if key.kernel == names[0]]
    if len(keys) > 1:
        raise InputError(
            f"{names[0][:60]} ran on several grids: choose with --workgroups from {_grids(keys)}"
        )
    return keys[0]


def _grids(keys: Iterable[LaunchKey]) -> str:
    return ", ".join(list(dict.fromkeys(str(key.workgroups) for key in keys))[:20])


def to_profile(
    summary: CounterSummary, detail: ResultDetail, baseline: str | None, *, filtered: bool
) -> Profile:
    """The profile of the result's variant, or of the named baseline. Storing it twice changes nothing."""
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
    key = _launch(summary, for_baseline=baseline is not None, filtered=filtered)
    derived = derive(summary.means_by_kernel[key], summary.tool, hardware)
    side = baseline and baselines[baseline.lower()]
    identity = hashlib.sha256(repr((result.id, side, key.kernel, derived.counters)).encode()).hexdigest()[:32]
    return derived.record(identity, result.id, side, summary.tool, [key.kernel])


def select_kernels(summary: CounterSummary, text: str = "", workgroups: int | None = None) -> CounterSummary:
    """Keeps the kernel of this name, or else those whose names hold the text; on one grid, if given."""
    keys = [key for key in summary.means_by_kernel if key.kernel == text]
    keys = keys or [key for key in summary.means_by_kernel if text in key.kernel]
    if not keys:
        hint = suggest(text, {key.kernel.partition("(")[0][:60] for key in summary.means_by_kernel})
        raise InputError(f"no kernel's name holds '{text}': {hint[:600]}")
    chosen = [key for key in keys if workgroups in (None, key.workgroups)]
    if not chosen:
        raise InputError(f"no launch has {workgroups} workgroups: choose from {_grids(keys)}")
    return replace(summary, means_by_kernel={key: summary.means_by_kernel[key] for key in chosen})
