"""Says why a result is as fast as it is, from its timing, its build and its counters."""

from collections.abc import Mapping, Sequence
from functools import partial

from flopwatch.analysis.counters.bottlenecks import Facts, find_gap, find_limits, missing_metrics
from flopwatch.analysis.counters.catalogue import METRICS, in_vendors_words
from flopwatch.core.records import KernelResources
from flopwatch.schemas import ResultDetail, StoredResult
from flopwatch.schemas.explanation import Explanation, Limit, MetricRow, Roofline, RooflinePoint

_NOT_VALID = "the collection is not valid"
# A smaller gap is finer than the estimates of shares.
_BEHIND = 0.95
_MOST_KERNELS_LISTED = 3


def _rows(detail: ResultDetail) -> list[MetricRow]:
    return [
        MetricRow(
            name=each.name,
            label=metric.label,
            unit=metric.unit,
            reading=metric.reading,
            value=each.value,
            baseline_value=each.baseline_value,
            note=each.note,
        )
        for each in detail.readings
        if each.kind == "metric" and (metric := METRICS.get(each.name))
    ]


def _worded(limit: Limit, result: StoredResult) -> Limit:
    """In its vendor's terms, and with no rung to see if the result is of that rung."""
    word = partial(in_vendors_words, backend=result.backend)
    texts = {
        "title": word(limit.title),
        "remedy": word(limit.remedy),
        "evidence": list(map(word, limit.evidence)),
    }
    return limit.model_copy(
        update=texts | {"rung": None if limit.rung == result.variant.partition("[")[0] else limit.rung}
    )


def _roofline(detail: ResultDetail, sides: list[Mapping[str, float]]) -> Roofline | None:
    result, device = detail.result, detail.run.device
    peak = device.peak_tflops.get(result.dtype or "") if device else None
    if not (device and peak and device.peak_bytes_per_s and detail.flops and result.tflops):
        return None
    ridge, points = peak * 1e12 / device.peak_bytes_per_s, []
    speeds = [(result.variant, result.tflops), (result.baseline, result.baseline_tflops)]
    for (name, tflops), metrics in zip(speeds, sides, strict=True):
        counted = (
            metrics["read_bytes"] + metrics["write_bytes"]
            if {"read_bytes", "write_bytes"} <= set(metrics)
            else 0
        )
        if name and tflops and (moved := counted or detail.bytes):
            intensity = detail.flops / moved
            point = RooflinePoint(
                name=name,
                flops_per_byte=intensity,
                tflops=tflops,
                bytes_from="counters" if counted else "problem",
                side="compute" if intensity >= ridge else "memory",
                share_of_roof=tflops / (peak * min(1.0, intensity / ridge)),
            )
            points.append(point)
    return Roofline(
        peak_tflops=peak, peak_bytes_per_s=device.peak_bytes_per_s, ridge_flops_per_byte=ridge, points=points
    )


def _summary(detail: ResultDetail, limits: list[Limit], gap: Limit | None) -> str:
    result = detail.result
    if result.rate is None:
        return (
            f"It has no speed to explain, for it is {result.status}: {result.reason or 'no reason is stored'}"
        )
    against = f", {result.ratio:.2f} of {result.baseline}" if result.ratio else ""
    verdict = f" Likely limit: {limits[0].title}." if limits else ""
    loss = f" It loses most to {result.baseline} on: {gap.title}." if gap else ""
    return f"It runs at {result.rate:,.4g} {result.unit}{against}.{verdict}{loss}"


def _compiler_notes(kernels: Sequence[KernelResources]) -> list[str]:
    """The compiler's figures, since rocprofv3 halves the registers of gfx950."""
    notes, registers = [], []
    for kernel in kernels:
        if kernel.occupancy and kernel.vgprs:
            limiter = f", limited by {kernel.limiter}" if kernel.limiter else ""
            spills = f" It spills {kernel.spills} registers." if kernel.spills else ""
            # LDS that is sized at the launch can only lower it.
            waves = f"{'at most ' * (kernel.lds_bytes is None)}{kernel.occupancy} waves a SIMD"
            notes.append(f"By the compiler: {kernel.vgprs} VGPRs, {waves}{limiter}.{spills}")
            registers.append(kernel.vgprs)
    if len(set(notes)) <= _MOST_KERNELS_LISTED:
        return notes
    spilling = sum(bool(kernel.spills) for kernel in kernels)
    return [
        f"By the compiler: the build's {len(registers)} kernels have {min(registers)} to {max(registers)} "
        f"VGPRs, with spills in {spilling or 'none'}. flopwatch build lists them."
    ]


def _notes(detail: ResultDetail, metrics: Mapping[str, float], problems: list[str]) -> list[str]:
    result, notes = detail.result, list(dict.fromkeys(problems))
    if result.retraction:
        notes.append(f"This result was retracted: {result.retraction}")
    if result.status != "ok":
        return notes
    if not metrics:
        on_cpu = result.backend == "cpu"
        notes.append(
            "A CPU has no counters here." if on_cpu else "It has no counters: run flopwatch profile."
        )
    elif missing := missing_metrics(metrics):
        notes.append(f"Without {', '.join(missing)}, a limit may be missed. --counters all asks for them.")
    kernels = detail.build.kernels if detail.build else []
    notes += [in_vendors_words(note, result.backend) for note in _compiler_notes(kernels)]
    if "blocking_launch" in result.flags:
        notes.append("The launch synchronises: that slows every caller, though not this timing.")
    return list(dict.fromkeys(notes))


def explain(detail: ResultDetail) -> Explanation:
    """Uses whatever is stored. What it lacks is said in `notes`, and is never guessed."""
    result, device, rows = detail.result, detail.run.device, _rows(detail)
    ours = {row.name: row.value for row in rows if row.value is not None}
    theirs = {row.name: row.baseline_value for row in rows if row.baseline_value is not None}
    time_s = result.time_s or (result.status == "ok" and ours.get("duration_ns", 0) / 1e9)
    limits, gap = [], None
    if time_s and device and device.backend != "cpu":
        kernels = detail.build.kernels if detail.build else []
        facts = Facts(
            device, result.dtype, time_s, detail.flops, detail.bytes, kernels, ours, result.baseline, theirs
        )
        limits = find_limits(facts)
        if result.ratio and result.ratio < _BEHIND:
            gap = find_gap(facts, limits, time_s * result.ratio)
    limits, gap = [_worded(limit, result) for limit in limits], gap and _worded(gap, result)
    for row in rows:
        row.label, row.reading = (in_vendors_words(text, result.backend) for text in (row.label, row.reading))
    problems = [
        row.note[0].upper() + row.note[1:] for row in rows if row.note and row.note.startswith(_NOT_VALID)
    ]
    return Explanation(
        result=result,
        summary=_summary(detail, limits, gap),
        limits=limits,
        metrics=rows if ours or theirs else [],
        roofline=_roofline(detail, [ours, theirs]),
        notes=_notes(detail, ours, problems),
    )
